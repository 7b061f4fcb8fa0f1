"""The default validation and test origins cover the seasons, at a bounded cost."""

import numpy as np
import pandas as pd
import pytest

from tftexp import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.ingest.load import load_panel


def split(count, length, freq, **settings):
    times = pd.date_range("2015-01-01", periods=length, freq=freq)
    frame = pd.DataFrame({"id": np.arange(count).repeat(length), "time": np.tile(times, count)})
    config = DataConfig(ids=["id"], time="time", target="y", **settings)
    panel = load_panel(config, frame.assign(y=np.arange(len(frame)) % 11))
    return panel, split_panel(panel, config)


def test_five_years_of_hours_are_judged_on_every_month_and_weekday():
    panel, splits = split(1, 5 * 8760, "h", horizon=24)
    for origins in (splits.validation, splits.test):
        times = panel.times(*origins)
        assert (times.month.nunique(), times.dayofweek.nunique(), times.hour.nunique()) == (12, 7, 1)
        assert 100 <= len(times) <= 130
    assert (
        splits.train_end[0] <= splits.validation.origin[0] and splits.validation.origin[-1] + 24 <= splits.test_start[0]
    )
    assert splits.test_start[0] <= splits.test.origin[0] and splits.test.origin[-1] + 24 == panel.lengths[0]
    assert "(122 forecasts)" in splits.summary


def test_many_series_take_turns_so_that_every_period_is_validated():
    panel, splits = split(1500, 300, "D", horizon=7)
    assert len(splits.validation.series) == 2048
    assert set(splits.validation_periods(7)) == {1, 2, 3, 4, 5, 6}
    assert np.unique(panel.lengths[splits.test.series] - splits.test.origin).tolist() == [7, 14, 21]


def test_counts_that_were_given_are_back_to_back():
    panel, splits = split(1, 5 * 8760, "h", horizon=24, test_origins=20, validation_origins=30)
    origins = np.append(splits.validation.origin, splits.test.origin)
    assert len(splits.test.origin) == 20
    assert origins.tolist() == list(range(panel.lengths[0] - 24 * 50, panel.lengths[0], 24))


def test_bounds_that_the_history_breaks_are_pointed_out_and_refused_if_most_values_do():
    assert "9 values outside data.bounds" in split(1, 100, "D", horizon=5, bounds=[0, 9])[0].describe()
    with pytest.raises(InputError, match=r"runs from 0 to 10.* in the target's own units"):
        split(1, 100, "D", horizon=5, bounds=[0, 1])
