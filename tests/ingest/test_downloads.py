"""Invented tables in the shapes in which statistical offices and others publish theirs."""

import calendar
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from data_tables import column_of, noted, read

from tftexp.errors import InputError
from tftexp.forecast.ingest.load import load_like

MONTHS = pd.date_range("2015-01-01", periods=72, freq="MS")
VALUES = [100.0 + index * 7 % 31 for index in range(72)]
ROWS = [(month.year, month.month, value) for month, value in zip(MONTHS, VALUES, strict=True)]
PLAIN = [f"{year}-{month:02},{value}" for year, month, value in ROWS]


def text(*parts):
    return "".join(f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part))


def workbook_of(content):
    book = openpyxl.Workbook()
    for line in content.splitlines():
        book.active.append([float(cell) if re.fullmatch(r"[\d.]+", cell) else cell for cell in line.split(",")])
    book.save("table.xlsx")
    return Path("table.xlsx")


def is_the_monthly_series(panel):
    found = panel.schema.freq, panel.facts["first"][:7], len(panel), panel.history(0).tolist()
    return found == ("MS", "2015-01", 1, VALUES)


@pytest.mark.parametrize(
    ("content", "target"),
    [
        (text(f"{y};{m:02};{v}" for y, m, v in ROWS), "column 3"),
        (text(f"{y};{m:02};{v}" for y, m, v in ROWS), None),
        (text(f"{y} {m} {y + (m - 0.5) / 12:.3f} {v} -1" for y, m, v in ROWS), "column 4"),
        (text(f"ST1,{y},{m},{v}" for y, m, v in ROWS), "column 4"),
        (
            text(
                "Table 1",
                "Widgets;;",
                ";;Index",
                ";;2015=100",
                [f"{y};{calendar.month_name[m]};{v}" for y, m, v in ROWS],
            ),
            "Index",
        ),
        (text(",,Index", [f"{y if m == 1 else ''},{calendar.month_abbr[m]},{v}" for y, m, v in ROWS]), "Index"),
        (text("Year,Month,Index", [f"{y if m == 1 else ''},{m},{v}" for y, m, v in ROWS]), None),
        (text("Y,M,Index", [f"{y},{calendar.month_abbr[m]},{v}" for y, m, v in ROWS]), None),
    ],
)
def test_a_year_and_a_month_are_found_without_their_names(content, target):
    assert is_the_monthly_series(read(content, target=target))


@pytest.mark.parametrize(
    ("freq", "count", "parts"),
    [
        ("QS", 24, lambda t: [t.year, t.quarter]),
        ("W-MON", 120, lambda t: t.isocalendar()[:2]),
        ("D", 400, lambda t: [t.year, t.month, t.day]),
        ("h", 24 * 200, lambda t: [t.year, t.month, t.day, t.hour]),
    ],
)
def test_other_parts_of_a_year_are_told_by_their_values(freq, count, parts):
    times = pd.date_range("2014-10-01", periods=count, freq=freq)
    lines = [",".join(map(str, [*parts(time), index + 0.5])) for index, time in enumerate(times)]
    panel = read(text(lines), horizon=2)
    assert (len(panel), panel.times(np.array([0]), np.array([0]))[0]) == (1, times[0])
    assert panel.history(0).tolist() == [index + 0.5 for index in range(len(times))]
    assert noted(panel, "By their values")
    # The first few weeks alone would pass for months.
    Path("later.csv").write_text(text(lines[:5]))
    later = load_like(panel.schema, "later.csv")
    assert (later.starts.tolist(), later.lengths.tolist()) == (panel.starts.tolist(), [5])


def test_small_whole_values_are_not_taken_for_days():
    panel = read(text(f"{y},{m},{1 + int(v) % 31}" for y, m, v in ROWS))
    assert (panel.schema.freq, len(panel.history(0))) == ("MS", 72)


def us_weeks(first, last):
    wednesdays = pd.date_range(first, last, freq="W-WED")
    return [f"{day.year},{(day.dayofyear - 1) // 7 + 1},{index}.5" for index, day in enumerate(wednesdays)]


def test_a_week_53_shows_us_weeks():
    lines = us_weeks("2013-01-06", "2016-12-31")
    panel = read(text("YEAR,WEEK,cases", lines), horizon=2)
    assert (panel.facts["first"], panel.facts["missing_steps"], panel.lengths[0]) == ("2013-01-07", 0, len(lines))
    assert "data.week_numbering=us" in panel.facts["pin"]
    # These weeks are valid ISO weeks too, a week earlier.
    later = pd.DataFrame({"YEAR": 2015, "WEEK": [1, 2, 3], "cases": 1.0})
    assert panel.schema.timeline.label(load_like(panel.schema, later).starts[0]) == "2015-01-05"


def test_weeks_that_fit_both_numberings_take_the_one_without_a_gap():
    content = text("YEAR,WEEK,cases", us_weeks("2015-01-04", "2017-12-31"))
    assert [read(content, week_numbering=one).facts["missing_steps"] for one in (None, "us", "iso")] == [0, 0, 1]


def test_a_week_53_in_every_year_is_refused():
    lines = [f"{year},{week},1.5" for year in (2016, 2017) for week in range(1, 54)]
    with pytest.raises(InputError, match=r"2016 W53.*no week of its year"):
        read(text("YEAR,WEEK,cases", lines))


DESCRIPTION = ["Title,Widgets", "CDID,AB1C", "Source,MM23", "PreUnit,", "Unit,%", "Release date,21-04-2021"]
MIXED = text(
    [*DESCRIPTION, "Next release,19 May 2021", "Important notes,"],
    [f"{year},110" for year in range(2015, 2021)],
    [f"{year} Q{quarter},111" for year in range(2015, 2021) for quarter in (1, 2, 3, 4)],
    [f"{y} {calendar.month_abbr[m].upper()},{v}" for y, m, v in ROWS],
)


def test_of_mixed_periods_the_shortest_are_read():
    panel = read(MIXED)
    assert is_the_monthly_series(panel)
    assert panel.schema.target == "Widgets"
    assert noted(panel, "mixes periods", "data.freq=QS")
    assert not noted(panel, "no time")
    assert read(MIXED, freq="QS").history(0).tolist() == [111] * 24
    assert read(MIXED, freq="YS").history(0).tolist() == [110] * 6


def test_a_thirteenth_month_is_the_year():
    lines = [f"{y},M{m:02},{v}" + f"\n{y},M13,5.5" * (m == 12) for y, m, v in ROWS]
    assert is_the_monthly_series(read(text("year,period,value", lines)))
    assert read(text("year,period,value", lines), freq="YS").history(0).tolist() == [5.5] * 6


def test_mixed_periods_along_the_header():
    header = ["Country", *(name for y, m, _ in ROWS for name in [str(y)] * (m == 1) + [f"{y}M{m:02}"])]
    cells = ["Aland", *(cell for _, m, v in ROWS for cell in ["9"] * (m == 1) + [str(v)])]
    assert is_the_monthly_series(read(text(",".join(header), ",".join(cells))))


@pytest.mark.parametrize("as_workbook", [False, True])
@pytest.mark.parametrize(
    "below",
    [
        ["", "Annual figures", "month,A", *(f"{year},5" for year in range(2015, 2021))],
        [",", "region,share,rank", *(f"R{index},0.5,{index}" for index in range(90))],
        ["", "Special value", ":,not available", "Available flags:", "p,provisional"],
        ["__________", "An office, Berlin", "Stand: 21.04.2021 / 10:00:00"],
    ],
)
def test_what_stands_below_the_table_is_left_out(below, as_workbook):
    content = text("month,A", PLAIN, below)
    panel = read(workbook_of(content) if as_workbook else content)
    assert is_the_monthly_series(panel)
    assert noted(panel, "Left out", "75 on")


def test_the_override_in_the_note_reads_the_second_table():
    days = [f"{day:%Y-%m-%d},1.5" for day in pd.date_range("2020-01-01", periods=300)]
    content = text("day,A", days, "", "Months", "month,B", PLAIN)
    assert noted(read(content), "data.header_row=304")
    assert is_the_monthly_series(read(content, header_row=304))


@pytest.mark.parametrize("between", [[""], ["", "month,A"], ["", "Page 2", "month,A"]])
def test_a_table_goes_on_after_a_page_break(between):
    assert is_the_monthly_series(read(text("month,A", PLAIN[:40], between, PLAIN[40:])))


def test_rows_without_values_after_a_gap_do_not_end_the_table():
    header = ",".join(["Land", *map(str, range(2010, 2020))])
    row = ",1.5" * 10
    panel = read(text(header, f"A{row}", f"B{row}", "", f"C{',:' * 10}", "Group 2", f"D{row}"))
    assert panel.labels == ["A", "B", "D"]


def test_flag_columns_are_left_out():
    header = ",".join(["TIME", *(f"{year}," for year in range(2012, 2022))])
    rows = [f"Land {name},{'7,,' * 9}8,{flag}" for name, flag in zip("ABC", "pe ", strict=True)]
    panel = read(workbook_of(text("Dataset:,Widgets", "", header, "GEO (Labels)", rows, "", "p,provisional")))
    assert (panel.labels, panel.history(1).tolist()) == (["Land A", "Land B", "Land C"], [7] * 9 + [8])
    assert panel.schema.static_cat == panel.schema.ids


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        (["<1", "<1", "<1", "3", "12"], [0.5, 0.5, 0.5, 3, 12], "half of that bound"),
        (["1.5", "< 0.2", "2.5"], [1.5, 0.1, 2.5], "half of that bound"),
        (["12.5", "13.5 p", ": c", "14.5 bp"], [12.5, 13.5, np.nan, 14.5], "flags"),
        (["12.5*", "13.5#", "14.5", "1.5 (p)"], [12.5, 13.5, 14.5, 1.5], "flags"),
    ],
)
def test_bounds_and_flags_in_a_cell(cells, values, note):
    panel = read(column_of("y", cells))
    np.testing.assert_array_equal(panel.history(0), values)
    assert noted(panel, note)


def test_a_bound_can_be_masked_and_a_unit_is_no_flag():
    assert np.isnan(read(column_of("y", ["2", "<1", "3"]), na_values="<1").history(0)[1])
    for cells in (["900", "1.2 k", "800"], ["£1.20", "95 p", "£1.10"]):
        with pytest.raises(InputError, match="cannot be read as a number"):
            read(column_of("y", cells * 2), target="y")


@pytest.mark.parametrize("remark", ["Provisional", "Site moved in 1998", "(estimated)"])
def test_words_after_the_last_column_are_left_out(remark):
    lines = [f"  {y} {m:3} {v:6}  51.0" + f"  {remark}" * (y == 2020 and m > 9) for y, m, v in ROWS]
    panel = read(text("A station", "  yyyy  mm  tmax  rain", lines), target="tmax")
    assert is_the_monthly_series(panel)
    assert noted(panel, "words after the last column of 3 lines")


def test_a_displaced_cell_is_no_remark():
    lines = [f"{line.split(',')[0]},{'Smith, J' if index == 9 else 'Jones'},5,ok" for index, line in enumerate(PLAIN)]
    with pytest.raises(InputError, match="more fields"):
        read(text("month,name,y,state", lines), target="y")


@pytest.mark.parametrize("as_workbook", [False, True])
@pytest.mark.parametrize(
    "between",
    [["", "{}", "month,A"], ["{}", "month,A"], ["", "{}"], ["{}"], ["", "Printed,today", "{}", "", "month,A"]],
)
def test_a_titled_block_for_each_series_is_read_whole(between, as_workbook):
    later = [line for name in ("Store 2", "West") for line in (*(one.format(name) for one in between), *PLAIN)]
    content = text("Sales report", "", "Store 1", "month,A", PLAIN, later)
    panel = read(workbook_of(content) if as_workbook else content)
    assert panel.labels == ["Store 1", "Store 2", "West"]
    assert [panel.history(series).tolist() for series in range(3)] == [VALUES] * 3
    Path("later.csv").write_text(text("West", "month,A", PLAIN))
    assert load_like(panel.schema, "later.csv").labels == ["West"]


def test_blocks_that_have_an_id_need_no_title():
    blocks = [[f"Store {name}", "month,A,shop", *(f"{line},{name}" for line in PLAIN), ""] for name in "AB"]
    panel = read(text(*blocks))
    assert (panel.labels, panel.schema.inputs, panel.facts["target_sum"]) == (["A", "B"], [], 2 * sum(VALUES))


@pytest.mark.parametrize(
    "lines",
    [
        [f"{line[:7] * (shop == 'A')},{shop}{line[7:]}" for line in PLAIN for shop in "ABC"],
        [f"{line[:7]},{shop * (line == PLAIN[0])}{line[7:]}" for shop in "ABC" for line in PLAIN],
    ],
    ids=["date", "id"],
)
def test_a_value_on_its_groups_first_row_holds_for_the_group(lines):
    panel = read(text("month,shop,y", lines))
    assert panel.labels == ["A", "B", "C"] and [panel.history(one).tolist() for one in range(3)] == [VALUES] * 3
    assert load_like(panel.schema, "table.csv").fingerprint() == panel.fingerprint()


def test_a_value_without_a_time_is_refused_unless_it_is_the_total():
    with pytest.raises(InputError, match="a value but no time in 1 row, first on line 12"):
        read(text("month,A", PLAIN[:10], PLAIN[10][7:], PLAIN[11:]))
    assert is_the_monthly_series(read(text("month,A", PLAIN, f",{sum(VALUES)}")))


@pytest.mark.parametrize(
    ("spelling", "settings"),
    [
        ("{y}.{m:02}", {}),
        ("{y}.{m}", {}),
        ("{hundredths:g}", {}),
        ("{hundredths:g}", {"time_format": "%Y.%m"}),
        ("{start:.3f}", {}),
        ("{middle:.4f}", {}),
    ],
)
def test_a_year_with_decimals_is_a_month(spelling, settings):
    forms = [
        spelling.format(y=y, m=m, hundredths=y + m / 100, start=y + (m - 1) / 12, middle=y + (m - 0.5) / 12)
        for y, m, _ in ROWS
    ]
    lines = [f"{form},{value}" for form, value in zip(forms, VALUES, strict=True)]
    panel = read(text("Date,price", lines), **settings)
    assert is_the_monthly_series(panel)
    Path("later.csv").write_text(text("Date,price", lines[8:12]))
    assert load_like(panel.schema, "later.csv").starts == panel.starts + 8


@pytest.mark.parametrize(("freq", "within_day"), [("D", 0), ("D", 0.5), ("W-FRI", 0.5)])
def test_a_share_of_the_year_is_a_day(freq, within_day):
    days = pd.date_range("2019-11-01", periods=150, freq=freq)
    years = days.year + (days.dayofyear - 1 + within_day) / (365 + days.is_leap_year)
    panel = read(text("year,y", [f"{year:.4f},1.5" for year in years]))
    assert (panel.schema.freq, panel.facts["first"], panel.lengths[0]) == (freq, "2019-11-01", 150)


@pytest.mark.parametrize("zone", [None, "Europe/London"])
@pytest.mark.parametrize(("first", "name"), [("2023-03-20", "Settlement Period"), ("2023-10-23", "okres")])
def test_a_date_and_its_half_hour_are_one_series_also_when_the_clock_changes(first, name, zone):
    times = pd.date_range(first, periods=48 * 12, freq="30min", tz="Europe/London")
    clock = times.hour + times.minute / 60
    frame = pd.DataFrame({"date": times.date, "load": 100 + 30 * np.sin(clock * np.pi / 12)})
    frame.insert(1, name, frame.groupby("date").cumcount() + 1)
    panel = read(frame.to_csv(index=False), timezone=zone)
    assert (panel.schema.freq, len(panel)) == ("30min", 1)
    read_at = panel.times(np.zeros(panel.lengths[0], int), np.arange(panel.lengths[0]))
    found = pd.Series(panel.history(0), read_at).dropna()
    assert len(found) == len(set(times if zone else times.tz_localize(None)))
    np.testing.assert_allclose(found, 100 + 30 * np.sin((found.index.hour + found.index.minute / 60) * np.pi / 12))
    assert load_like(panel.schema, frame[:5]).history(0).tolist() == frame.load[:5].tolist()


def test_48_numbered_branches_are_no_half_hours():
    sizes = np.random.default_rng(0).integers(10, 900, 48)
    for ordered in (sizes, np.sort(sizes)):
        lines = [f"2024-01-{day:02},{at + 1},{size}.{day}" for day in range(1, 21) for at, size in enumerate(ordered)]
        assert len(read(text("date,Filiale,y", lines), target="y")) == 48


@pytest.mark.parametrize("as_workbook", [False, True])
def test_rows_that_describe_each_column_are_skipped(as_workbook):
    about = ["Unit" + ",Index" * 4, "Month" + ",3" * 4, "First" + "".join(f",201{year}-01-01" for year in range(1, 5))]
    lines = [f"{y}-{m:02}-01" + f",{v}" * 4 for y, m, v in ROWS]
    content = text(",North,South,East,West", about, "Count" + ",72" * 4, "Code,X1A,X2A,X3A,X4A", lines)
    panel = read(workbook_of(content) if as_workbook else content)
    assert (panel.labels, panel.facts["target_sum"]) == (["X1A", "X2A", "X3A", "X4A"], 4 * sum(VALUES))


def test_labelled_rows_above_the_data_name_its_column():
    about = ["Titre;Indice;Codes", "Numéro;000123456;", "Mis à jour;04/02/2021 09:00;", "Période;;"]
    panel = read(text(about, [f"{y}-{m:02};{v};A" for y, m, v in ROWS]))
    assert is_the_monthly_series(panel) and panel.schema.target == "Indice"


def test_a_word_that_repeats_among_numbers_is_missing_also_in_a_later_table():
    panel = read(column_of("y", [1, "ND", 3, 4, "ND", 6, 7, 8, 9, 10, 11, 12]))
    assert (panel.facts["missing_values"], panel.facts["target_sum"]) == (2, 71)
    Path("later.csv").write_text(column_of("y", [1, "ND", 3]))
    np.testing.assert_array_equal(load_like(panel.schema, "later.csv").history(0), [1, np.nan, 3])


def test_a_first_column_that_counts_the_rows_is_the_time_whatever_its_name():
    panel = read(text("Nth day,Visitors", [f"{step:04},{value}" for step, value in enumerate(VALUES)]))
    assert (panel.schema.freq, panel.history(0).tolist()) == ("step", VALUES)


def test_sparse_columns_before_the_time_are_not_filled_down():
    sparse = [index % 12 == 0 for index in range(72)]
    lines = [f"{'fair' * on},{f'{at}.5' * on},{line}" for at, (on, line) in enumerate(zip(sparse, PLAIN, strict=True))]
    panel = read(text("event,bonus,month,y", lines), target="y")
    assert np.isfinite(panel.past_real[:, 0]).tolist() == (panel.past_cat[:, 0] > 0).tolist() == sparse
