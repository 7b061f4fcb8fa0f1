import numpy as np
import pandas as pd
import pytest
from data_tables import noted, read

from tftexp.errors import InputError


def table(times, **columns) -> pd.DataFrame:
    return pd.DataFrame({"when": times, "y": np.arange(len(times)) + 0.5, **columns})


def times_of(panel, steps=None):
    steps = np.arange(steps or panel.lengths[0])
    return list(panel.times(np.zeros_like(steps), steps))


@pytest.mark.parametrize(
    "freq",
    [
        "30s",
        "min",
        "15min",
        "h",
        "6h",
        "D",
        "2D",
        "B",
        "W-SUN",
        "W-WED",
        "2W-MON",
        "4W-FRI",
        "MS",
        "ME",
        "BME",
        "BMS",
        "2MS",
        "QS",
        "QE",
        "QS-FEB",
        "2QS",
        "YS",
        "YE",
        "YE-JUN",
        "5YS",
    ],
)
def test_the_grid_is_found_and_continued_despite_gaps_and_disorder(freq):
    full = pd.date_range("1901-01-01" if "Y" in freq else "2021-01-01", periods=45, freq=freq)
    text = table(full[:40].delete([7, 20, 21])).sample(frac=1, random_state=0).to_csv(index=False)
    panel = read(text)
    assert (panel.schema.freq, panel.facts["missing_steps"]) == (freq, 3)
    assert times_of(panel, 45) == list(full)
    assert read(text, freq=freq).schema.timeline == panel.schema.timeline


@pytest.mark.parametrize(
    ("spelling", "freq"),
    [
        *((form, "D") for form in ("%d-%b-%y", "%A, %d %B %Y", "%y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d%b%Y")),
        *((form, "MS") for form in ("%Y-%m", "%b-%y", "%B %Y", "%m/%Y", "%YM%m", "%Y %b", "%m/%d/%Y", "%d/%m/%Y")),
        *((form, "h") for form in ("%d/%m/%Y %H.%M.%S", "%m/%d/%Y %I:%M %p", "%Y%m%dT%H%M%S", "%d.%m.%Y, %H:%M")),
        ("%Y-%m-%d %H:%M:%S.%f", "h"),
        ("%Y%m%d%H", "h"),
        ("%Y%m", "MS"),
        ("%G-W%V", "W-MON"),
        ("%Y", "YS"),
    ],
)
def test_date_spellings_are_parsed(spelling, freq):
    times = pd.date_range("1998-01-01", periods={"h": 400, "YS": 25}.get(freq, 70), freq=freq)
    assert times_of(read(table(times.strftime(spelling)).to_csv(index=False))) == list(times)


@pytest.mark.parametrize(
    ("cells", "first", "freq"),
    [
        (["2023Q4", "2024Q1", "2024Q2"], "2023-10-01", "QS"),
        (["Q4 2023", "Q1 2024", "Q2 2024"], "2023-10-01", "QS"),
        (["Dez 2023", "Jan 2024", "Februar 2024", "März 2024"], "2023-12-01", "MS"),
        (["Dec-49", "Jan-50", "Feb-50"], "1949-12-01", "MS"),
        (["2010/11", "2011/12", "2012/13"], "2010-01-01", "YS"),
        (["1949.917", "1950", "1950.083"], "1949-12-01", "MS"),
        (["45292", "45293", "45294"], "2024-01-01", "D"),
        (["1704067200", "1704070800", "1704074400"], "2024-01-01 00:00:00", "h"),
        (["2023-12-31 23:00", "2023-12-31 24:00", "2024-01-01 01:00"], "2023-12-31 23:00:00", "h"),
        (["2024-01-01/2024-01-07", "2024-01-08/2024-01-14"], "2024-01-01", "W-MON"),
        (["202352", "202401", "202402"], "2023-12-25", "W-MON"),
        (["10", "15", "20"], "10", "5step"),
    ],
)
def test_other_ways_to_write_a_time(cells, first, freq):
    facts = read(table(cells).rename(columns={"when": "period"}).to_csv(index=False)).facts
    assert (facts["first"], facts["freq"], facts["missing_steps"]) == (first, freq, 0)


@pytest.mark.parametrize(
    ("parts", "freq"),
    [
        ({"Date": "%d/%m/%Y", "Time": "%H:%M"}, "30min"),
        ({"date": "%Y-%m-%d", "hour": "%H"}, "h"),
        ({"Year": "%Y", "Month": "%B"}, "MS"),
        ({"month": "%m", "year": "%Y"}, "MS"),
        ({"Year": "%Y", "Period": "M%m"}, "MS"),
        ({"year": "%G", "week": "%V"}, "W-MON"),
        ({"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}, "h"),
    ],
)
def test_a_time_in_several_columns(parts, freq):
    times = pd.date_range("2020-01-13", periods=120, freq=freq)
    text = pd.DataFrame({**{name: times.strftime(form) for name, form in parts.items()}, "sold": 1.5}).to_csv(
        index=False
    )
    panel = read(text)
    assert times_of(panel) == list(times)
    assert read(text, time=panel.schema.reading["time"]).fingerprint() == panel.fingerprint()


def test_day_first_is_asked_for_when_both_fit():
    text = table([f"{day:02}/03/2024" for day in range(1, 13)]).to_csv(index=False)
    with pytest.raises(InputError, match=r"2024-03-01 or 2024-01-03.*data\.dayfirst=true"):
        read(text)
    assert [read(text, dayfirst=first).schema.freq for first in (True, False)] == ["D", "MS"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/01/2024", "14/01/2024", "01/15/2024"], "'01/15/2024'.*line 4.*day first"),
        (["2024-02-28", "2024-02-29", "2024-02-30"], "'2024-02-30'.*line 4"),
        (["2024-01-01", "2024-01-02", "soon"], "'soon'.*line 4"),
        (["2024-01-01 00:00Z", "2024-01-01 01:00Z", "2024-01-01 02:00"], "line 4.*UTC offset"),
        (["2024-11-01", "2024-12-01", "13/01/2024", "14/01/2024"], "swapped"),
        (["Jan-29", "Jan-30", "Jan-31", "Feb-01", "Feb-02"], "no year"),
        (["2024-01-01", "2024-01-09", "2024-01-20", "2024-02-13"], r"cannot be worked out.*data\.freq"),
        ([f"2024-01-01 {clock}" for clock in ("01:00", "02:00", "03:00", "03:17", "04:00", "05:00")], "03:17.* off"),
    ],
)
def test_ambiguous_or_invalid_times_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read(table(cells).to_csv(index=False), time="when")


def test_an_unusual_spelling_takes_a_format():
    times = pd.date_range("2024-01-01", periods=20)
    assert times_of(read(table(times.strftime("day %j of %Y")), time="when", time_format="day %j of %Y")) == list(times)


def test_two_columns_of_dates_need_a_choice():
    times = pd.date_range("2024-01-01", periods=40)
    frame = table(times.repeat(2), shipped=times.repeat(2) + pd.to_timedelta([1, 2] * 40, "D"))
    with pytest.raises(InputError, match=r"several columns of dates.*data\.time="):
        read(frame)


AUTUMN = pd.date_range("2023-10-28", periods=72, freq="h", tz="Europe/Berlin")


def test_offsets_make_a_clock_change_no_gap_and_no_duplicate():
    text = table(AUTUMN).to_csv(index=False)
    for panel, zone in ((read(text), "UTC"), (read(text, timezone="Europe/Berlin"), "Europe/Berlin")):
        assert times_of(panel) == list(AUTUMN) and str(times_of(panel)[0].tz) == zone
        assert panel.history(0).tolist() == (np.arange(72) + 0.5).tolist()
    assert read(table(AUTUMN)).known_cat[:72, 0].tolist() == (AUTUMN.hour + 1).tolist()


def test_a_row_without_a_time_is_a_gap_only_where_the_clock_changes():
    times = pd.date_range("2023-09-01", periods=3000, freq="h", tz="Europe/Berlin")
    ambiguous = times.tz_localize(None).tz_localize("Europe/Berlin", ambiguous="NaT")
    panel = read(table(ambiguous).to_csv(index=False))
    assert panel.facts["missing_steps"] == 2 and noted(panel, "clock change", "2 rows")
    with pytest.raises(InputError, match="no time in 1 row, first on line 502"):
        read(table(ambiguous.where(np.arange(3000) != 500)).to_csv(index=False))


def test_local_midnights_with_offsets_are_days():
    panel = read(table(pd.date_range("2023-10-20", periods=20, tz="Europe/Berlin")).to_csv(index=False))
    assert (panel.schema.freq, panel.facts["first"], panel.facts["missing_steps"]) == ("D", "2023-10-20", 0)


def test_the_repeated_hour_is_averaged_only_when_clocks_go_back():
    local = AUTUMN.tz_localize(None)
    panel = read(table(local))
    assert panel.history(0)[25:28].tolist() == [25.5, 27, 28.5] and noted(panel, "clocks go back")
    with pytest.raises(InputError, match=r"Duplicate.*2023-07-09 02:00"):
        read(table(local - pd.Timedelta(weeks=16)))


def test_timestamp_jitter_and_a_moved_week_are_put_on_the_grid():
    hours, weeks = (pd.date_range("2024-01-05", periods=30, freq=freq) for freq in ("h", "W-FRI"))
    wobble = pd.to_timedelta(np.random.default_rng(0).integers(-20, 20, 30), "s")
    for exact, moved in ((hours, hours + wobble), (weeks, weeks - pd.to_timedelta(np.eye(30)[12], "D"))):
        panel = read(table(moved))
        assert times_of(panel) == list(exact) and noted(panel, "Moved onto")


@pytest.mark.parametrize("freq", ["D", "W", "W-WED", "MS", "ME", "QE", "4h"])
def test_a_coarser_frequency_sums_as_pandas_does(freq):
    seconds = np.sort(np.random.default_rng(0).integers(0, 200 * 86400, 3000))
    frame = table(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"))
    panel, expected = read(frame, freq=freq, duplicates="sum", fill="zero"), frame.resample(freq, on="when").y.sum()
    expected = expected if freq in ("D", "4h") else expected[:-1]  # Unfinished.
    assert times_of(panel) == list(expected.index) and panel.history(0).tolist() == expected.tolist()


@pytest.mark.parametrize(("days", "unfinished"), [(70, False), (73, True)])
def test_an_unfinished_last_sum_is_forecast_and_not_taken_for_a_drop(days, unfinished):
    panel = read(table(pd.date_range("2024-01-01", periods=days)), freq="W", duplicates="sum")
    assert (panel.lengths[0], noted(panel, "2024-03-17 stop before")) == (10, unfinished)


def test_a_mistyped_year_is_refused_before_the_grid_is_built():
    cells = pd.date_range("2024-01-01", periods=200, freq="h").astype(str).tolist()
    cells[50] = cells[50].replace("2024", "2042")
    with pytest.raises(InputError, match=r"2042-01-03 02:00:00 \(y, row 51 .*data\.max_steps=") as refusal:
        read(table(cells))
    assert read(table(cells), max_steps=int(str(refusal.value).split("=")[-1].rstrip("."))).lengths[0] > 150_000


def test_holidays_are_a_known_covariate_into_the_future():
    daily = read(table(pd.date_range("2024-11-01", "2024-12-20")), holidays="DE-BY", horizon=7)
    flags = daily.known_real[:, daily.schema.known_real.index("public holidays")]
    assert [time.strftime("%m-%d") for time, flag in zip(times_of(daily, 57), flags, strict=True) if flag] == [
        "11-01",
        "12-25",
        "12-26",
    ]
    monthly = read(table(pd.date_range("2023-01-01", periods=12, freq="MS")), holidays="de")
    assert monthly.known_real[:, 0].tolist() == [1, 0, 0, 2, 3, 0, 0, 0, 0, 1, 0, 2]
    with pytest.raises(InputError, match="ISO code"):
        read(table(pd.date_range("2024-01-01", periods=9)), holidays="Atlantis")


def test_local_midnights_written_in_utc_need_their_zone():
    frame = table(pd.date_range("2021-03-01", periods=24, freq="MS", tz="Europe/Berlin").tz_convert("UTC"))
    with pytest.raises(InputError, match=r"data\.timezone"):
        read(frame)
    assert read(frame, timezone="Europe/Berlin").facts["first"] == "2021-03-01"


def test_one_time_of_day_for_each_date_is_no_part_of_the_time():
    frame = table(pd.date_range("2024-01-01", periods=30), sunrise=[f"07:{59 - day}" for day in range(30)])
    assert read(frame, target="y").schema.time == "when"


def test_calendar_covariates_of_series_far_apart():
    times = pd.date_range("1990-03-01", periods=30).append(pd.date_range("2024-01-01", periods=30))
    panel = read(table(times, store=np.repeat(["old", "new"], 30)), ids="store")
    assert panel.known_cat[:, 0].tolist() == np.roll(times.dayofweek + 1, 30).tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("count", "length"), [(1, 600), (30, 200)])
@pytest.mark.parametrize("season", [1, 4, 7, 12, 24])
def test_the_cycle_of_plain_steps_is_found_in_their_values(season, count, length, seed):
    random = np.random.default_rng(seed)
    steps = np.tile(np.arange(length), count)
    drift = random.normal(0, 0.2, (count, length)).cumsum(axis=1).ravel()
    values = 50 + drift + 6 * np.sin(2 * np.pi * steps / season) + random.normal(0, 1, len(steps))
    frame = pd.DataFrame({"id": np.arange(count).repeat(length), "step": steps, "y": values})
    assert read(frame).schema.season == season
