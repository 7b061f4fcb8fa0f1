"""Each refusal that names a setting: follow its advice, and the table reads as a clean one does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_tables import read

from tftexp.errors import InputError

DAYS = pd.date_range("2024-01-01", periods=40)
CLEAN = pd.DataFrame(
    {"shop": np.repeat(["a", "b"], 40), "date": np.tile(DAYS, 2), "units": 1000.0 + 37 * np.arange(80)}
)
TEXT, FEW = CLEAN.to_csv(index=False), CLEAN[CLEAN.date < "2024-01-11"]
STEPS = CLEAN.assign(date=np.tile(np.arange(40), 2))
HALVES = pd.concat([CLEAN.assign(units=CLEAN.units / 2)] * 2)
LOCAL = CLEAN.assign(date=(CLEAN.date + pd.Timedelta(days=70)).dt.tz_localize("Europe/Berlin"))
TWICE = pd.concat([CLEAN, CLEAN.assign(date=CLEAN.date + pd.to_timedelta(np.arange(80) ** 3 % 80000 + 1, "s"))]).assign(
    units=HALVES.units
)
ORDERS = HALVES.assign(order_id=np.arange(160))
TIMED = CLEAN.assign(date=CLEAN.date + pd.to_timedelta(np.arange(80) // 40, "h"))
GAP = CLEAN.assign(units=CLEAN.units.mask(CLEAN.index == 5))
WEEKS = "Year,Week,units\n" + "".join(
    f"{year},{week},1.5\n" for year in (2014, 2015) for week in range(1, 53 + (year == 2014))
)
WIDE = CLEAN.pivot(index="date", columns="shop", values="units")
PRICED = CLEAN.assign(price=np.arange(80) % 7 + 0.5)
ONE = CLEAN[:40].drop(columns="shop")
PARTS = ONE[:20].to_csv(index=False) + "\n" + ONE[20:].assign(note="x").to_csv(index=False)


def spelt(form, frame=CLEAN):
    return frame.to_csv(index=False, date_format=form)


# The table, its settings, what the refusal must say, the settings that follow it, and the clean table.
CASES = {
    "target": (PRICED, {}, "data.target=units", {"target": "units"}, CLEAN),
    "misspelt": (CLEAN, {"target": "unit"}, "Did you mean 'units'", {"target": "units"}, CLEAN),
    "day first": (spelt("%d/%m/%Y", FEW), {}, "data.dayfirst=true", {"dayfirst": True}, FEW),
    "month first": (spelt("%m/%d/%Y", FEW), {}, "data.dayfirst=false", {"dayfirst": False}, FEW),
    "decimal": (
        CLEAN.assign(units=[f"{one / 1000:.3f}" for one in CLEAN.units]).to_csv(sep=";", index=False),
        {},
        "data.decimal=comma",
        {"decimal": "comma"},
        CLEAN,
    ),
    "spelling": (spelt("day %j of %Y"), {}, "data.time_format", {"time": "date", "time_format": "day %j of %Y"}, CLEAN),
    "two dates": (
        CLEAN.rename(columns={"date": "sold"}).assign(
            paid=np.roll(CLEAN.date, 40) + pd.to_timedelta(np.arange(80) % 3, "D")
        ),
        {},
        "data.time=",
        {"time": "sold"},
        CLEAN,
    ),
    "sum": (HALVES, {}, "data.duplicates=sum", {"duplicates": "sum"}, CLEAN),
    "orders": (ORDERS, {"target": "units"}, "data.ids=[sku]", {"ids": "shop", "duplicates": "sum"}, CLEAN),
    "merged shops": (TIMED, {"freq": "D", "duplicates": "sum"}, "data.ids=[shop]", {"ids": "shop"}, CLEAN),
    "ids": (CLEAN, {"ids": []}, "data.ids", {"ids": ["shop"]}, CLEAN),
    "empty id": (
        CLEAN.assign(till=np.where(CLEAN.index == 7, None, CLEAN.shop)),
        {"ids": "till"},
        "choose others with data.ids",
        {"ids": "shop"},
        CLEAN,
    ),
    "frequency": (TWICE, {}, "data.freq", {"freq": "D", "duplicates": "sum"}, CLEAN),
    "weekend": (CLEAN, {"freq": "B"}, "data.freq=D", {"freq": "D"}, CLEAN),
    "alias": (CLEAN, {"freq": "each day"}, "D, B", {"freq": "D"}, CLEAN),
    "steps": (STEPS, {"freq": "D"}, "data.season=7", {"freq": None, "season": 7}, STEPS),
    "dates": (CLEAN, {"freq": "step"}, "Remove it", {"freq": None}, CLEAN),
    "zone": (
        LOCAL.assign(date=LOCAL.date.dt.tz_convert("UTC")),
        {},
        "data.timezone=Europe/Berlin",
        {"timezone": "Europe/Berlin"},
        LOCAL,
    ),
    "zone name": (LOCAL, {"timezone": "Berlin"}, "Europe/Berlin", {"timezone": "Europe/Berlin"}, LOCAL),
    "word": (GAP.to_csv(index=False, na_rep="fault"), {}, "data.na_values", {"na_values": "fault"}, GAP),
    "encoding": (
        TEXT.replace("a,", "ä,").encode("cp850"),
        {"encoding": "utf-8"},
        "data.encoding",
        {"encoding": "cp850"},
        CLEAN,
    ),
    "encoding name": (TEXT, {"encoding": "unicode8"}, "utf-8", {"encoding": "utf-8"}, CLEAN),
    "separator": (TEXT.replace(",", "~"), {}, "data.separator", {"separator": "~"}, CLEAN),
    "separator name": (TEXT.replace(",", "\t"), {"separator": "tabs"}, "tab or space", {"separator": "tab"}, CLEAN),
    "second part": (PARTS, {}, "data.header_row=23", {"header_row": 23}, ONE[20:]),
    "layout": (WIDE, {"layout": "long", "target": ["a", "b"]}, "Remove data.layout", {"layout": None}, CLEAN),
    "static": (PRICED, {"target": "units", "static": "price"}, "data.past", {"static": None, "past": "price"}, CLEAN),
    "two roles": (PRICED, {"known": "price", "past": "price"}, "one role", {"past": None}, CLEAN),
    "id and target": (CLEAN, {"ids": "units", "target": "units"}, "Change data.ids", {"ids": "shop"}, CLEAN),
    "time and target": (CLEAN, {"time": "units", "target": "units"}, "Set data.time", {"time": "date"}, CLEAN),
    "holidays": (STEPS, {"holidays": "US"}, "Remove it", {"holidays": None}, STEPS),
    "country": (CLEAN, {"holidays": "Atlantis"}, "such as US", {"holidays": "US"}, CLEAN),
    "week label": (CLEAN, {"week_label": "end"}, "Remove it", {"week_label": None}, CLEAN),
    "week numbers": (WEEKS, {"week_numbering": "iso"}, "data.week_numbering=iso", {"week_numbering": "us"}, WEEKS),
    "limit": (CLEAN, {"max_steps": 50}, "raise data.max_steps", {"max_steps": 80}, CLEAN),
    "horizon": (CLEAN, {"horizon": 15}, "data.test_origins (0 skips", {"test_origins": 0}, CLEAN),
    "test start": (
        CLEAN,
        {"horizon": 5, "test_start": "2024-01-03"},
        "from 2024-01-11",
        {"test_start": "2024-01-11"},
        CLEAN,
    ),
    "bounds": (CLEAN, {"bounds": [0, 1]}, "own units", {"bounds": [0, 5000]}, CLEAN),
}


def contents(panel):
    histories = [panel.history(series) for series in range(len(panel))]
    return panel.schema.freq, panel.facts["first"], panel.facts["last"], sorted(histories, key=np.nansum)


@pytest.mark.parametrize("name", CASES)
def test_the_advice_of_a_refusal_leads_to_the_right_result(name):
    table, settings, advice, followed, clean = CASES[name]
    with pytest.raises(InputError) as refusal:
        read(table, **settings)
    assert advice in str(refusal.value)
    np.testing.assert_equal(contents(read(table, **settings | followed)), contents(read(clean)))


def test_a_plan_without_a_known_column_names_the_setting_that_uses_it():
    Path("plan.csv").write_text("date,price\n2024-02-10,9\n2024-02-11,8\n")
    settings = {"target": "units", "horizon": 2, "future": "plan.csv"}
    with pytest.raises(InputError, match=r"data\.known"):
        read(PRICED, known=[], **settings)
    assert read(PRICED, known="price", **settings).known_real[40:42, 0].tolist() == [9, 8]
