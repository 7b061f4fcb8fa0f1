"""`data.test_start`, and a forecast's common origin."""

import numpy as np
import pandas as pd
import pytest
from panels import data_config, fit_preprocessor, panel_of, weekly

from tftexp import InputError
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.data.timeline import HOUR, Timeline
from tftexp.forecast.ingest.load import load_like

BY_DATE = {"test_start": "2021-05-03", "test_origins": None, "validation_origins": None}


def ragged():
    """s1 ends before the test, s2 within it, and s3 begins after the cutoff."""
    frame = weekly((150, 100, 130, 150))
    return frame[(frame["shop"] != "s3") | (frame["day"] >= "2021-05-06")]


def test_no_series_trains_on_a_date_on_which_another_is_scored():
    panel = panel_of(ragged(), **BY_DATE)
    splits, cutoff = split_panel(panel, data_config(**BY_DATE)), panel.schema.timeline.point("2021-05-03", "")
    validated, tested = (panel.starts[series] + origins for series, origins in (splits.validation, splits.test))
    assert (panel.starts + splits.train_end)[splits.train_end > 0].max() == validated.min()
    assert (panel.starts + splits.test_start)[splits.test_start > 0].max() == validated.max() + 6 == cutoff
    assert sorted(set(tested - cutoff)) == [0, 6, 12, 18, 24]
    assert np.bincount(splits.test.series).tolist() == [5, 0, 2, 4]
    assert "1 series (s3)" in splits.notices[0] and splits.train_end[3] == 0
    assert np.isfinite(fit_preprocessor(panel, splits.train_end).stages.base.learnt.weights).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test_start": "2021-01-10"}, "too few steps before it. Give a time from 2021-01-16 to 2021-05-28"),
        ({"test_start": "2021-05-30"}, "too few steps after"),
        ({"test_origins": 6}, "too few steps after"),
        ({"test_origins": 0}, "skips it"),
        ({"test_start": "3/5/2021"}, "Write a time as"),
        ({"test_start": "2021-02-30"}, "Write a time as"),
    ],
)
def test_a_test_period_that_does_not_fit_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        panel_of(ragged(), **BY_DATE | settings)


@pytest.mark.parametrize(
    ("timeline", "time", "label"),
    [
        (Timeline("tick", HOUR, zone="Europe/Berlin"), "2024-07-01T09:00", "2024-07-01 09:00:00+02:00"),
        (Timeline("tick", HOUR, zone="Europe/Berlin"), "2024-07-01T09:00Z", "2024-07-01 11:00:00+02:00"),
        (Timeline("month", day=31), "2024-02", "2024-02-29"),
        (Timeline("day"), pd.Timestamp("2024-02-03"), "2024-02-03"),
        (Timeline("step"), 17, "17"),
    ],
)
def test_a_time_is_read_on_the_table_s_own_clock(timeline, time, label):
    assert timeline.label(timeline.point(time, "The origin")) == label


@pytest.mark.parametrize("fill", ["mask", "zero"])
def test_an_origin_ends_every_history_at_once(fill):
    schema = panel_of(weekly(), fill=fill).schema
    for origin, last in (("latest", "2021-06-02"), ("2021-05-20", "2021-05-20"), ("2021-06-04", "2021-06-04")):
        panel = load_like(schema, ragged(), origin=origin)
        assert {schema.timeline.label(end - 1) for end in panel.starts + panel.lengths} == {last}
        assert np.isnan(panel.target[panel.offsets[1:, None] - np.arange(1, 7)]).all()
    # A series' absent rows may be zeros, but not the days that the whole table lacks.
    np.testing.assert_array_equal(panel.history(1)[-3:], [0 if fill == "zero" else np.nan, np.nan, np.nan])


@pytest.mark.parametrize(("days", "kept"), [(100, []), (200, ["day"]), (400, ["day", "time", "time"])])
def test_a_cycle_that_the_training_split_does_not_span_is_no_input(days, kept):
    reals = fit_preprocessor(panel_of(weekly((800,))), np.array([days])).reals
    assert [real.name.split()[0] for real in reals] == kept
