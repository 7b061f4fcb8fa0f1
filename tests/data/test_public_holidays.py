from dataclasses import replace

import holidays
import numpy as np
import pandas as pd
import pytest

from tftexp import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.ingest.load import load_like, load_panel

DAYS = pd.date_range("2021-01-01", "2023-12-31")
US = holidays.US(years=range(2020, 2025))
DAILY = pd.DataFrame({"date": DAYS, "y": [1000 if day in US else 1 for day in DAYS]})


def read(frame, **settings):
    return load_panel(DataConfig(**{"horizon": 4, "holidays": "US"} | settings), frame)


def names(panel):
    schema, steps = panel.schema, np.arange(len(panel.target))
    codes = panel.known_cat[:, schema.known_cat.index("holiday")]
    return pd.Series(np.array(schema.categories["holiday"])[codes - 1], panel.times(0 * steps, steps))


@pytest.mark.parametrize(
    ("rule", "side", "given", "label"),
    [
        ("W-SAT", "right", None, "end"),
        ("W-SUN", "right", None, "end"),
        ("W-MON", "left", None, "start"),
        ("W-SUN", "left", "start", "start"),
        ("W-MON", "right", "end", "end"),
    ],
)
def test_every_holiday_week_is_flagged_and_a_guess_is_shown(rule, side, given, label):
    panel = read(DAILY.resample(rule, on="date", label=side, closed=side).sum().reset_index(), week_label=given)
    whole_weeks = slice(1, panel.lengths[0] - 1)
    flagged = panel.known_real[whole_weeks, panel.schema.known_real.index("public holidays")] > 0
    assert flagged.tolist() == (panel.target[whole_weeks] > 500).tolist()
    assert (f"taken as the {label} of its week" in panel.describe()) == (given is None)


def test_a_week_label_is_refused_for_daily_data():
    with pytest.raises(InputError, match="week_label is for weekly data"):
        read(DAILY, week_label="end")


def test_each_holiday_has_its_name_and_its_days_around_it_also_in_a_later_table():
    panel = read(DAILY)
    around = ["two days before Thanksgiving Day", "the day before Thanksgiving Day", "Thanksgiving Day"]
    around = ["none", *around, "the day after Thanksgiving Day", "none"]
    assert names(panel)["2023-11-20":"2023-11-25"].tolist() == around
    later = load_like(panel.schema, DAILY.assign(date=DAYS + pd.Timedelta(days=3640)))
    assert names(later)["2032-11-22":"2032-11-27"].tolist() == around


@pytest.mark.parametrize(("old_name", "has_dates"), [("Turkey Feast", True), ("Thanksgiving", False)])
def test_a_holiday_that_the_package_has_renamed_keeps_its_code(old_name, has_dates):
    panel = read(DAILY)
    schema = panel.schema
    renamed = [name.replace("Thanksgiving Day", old_name) for name in schema.categories["holiday"]]
    reading = {key: value for key, value in schema.reading.items() if has_dates or key != "holiday_dates"}
    later = load_like(replace(schema, categories=schema.categories | {"holiday": renamed}, reading=reading), DAILY)
    assert names(later)["2023-11-23"] == old_name
    np.testing.assert_array_equal(later.known_cat, panel.known_cat)
