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


def ragged(s2_days=130):
    """s1 ends before the test, s2 within it, and s3 begins after the cutoff."""
    frame = weekly((150, 100, s2_days, 150))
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
def test_an_origin_ends_every_current_history_at_once(fill):
    schema = panel_of(weekly(), fill=fill).schema
    for origin, last in (("latest", "2021-06-02"), ("2021-05-20", "2021-05-20"), ("2021-06-04", "2021-06-04")):
        panel = load_like(schema, ragged(145), origin=origin)
        assert {schema.timeline.label(end - 1) for end in (panel.starts + panel.lengths)[[0, 2, 3]]} == {last}
        assert panel.current.tolist() == [0, 2, 3]
        assert np.isnan(panel.target[panel.offsets[1:, None] - np.arange(1, 7)]).all()
    # A series' absent rows may be zeros, but not the days that the whole table lacks.
    np.testing.assert_array_equal(panel.history(2)[-3:], [0 if fill == "zero" else np.nan, np.nan, np.nan])


@pytest.mark.parametrize(("days", "kept"), [(100, []), (200, ["day"]), (400, ["day", "time", "time"])])
def test_a_cycle_that_the_training_split_does_not_span_is_no_input(days, kept):
    reals = fit_preprocessor(panel_of(weekly((800,))), np.array([days])).reals
    assert [real.name.split()[0] for real in reals] == kept


def comes_and_goes(seed):
    random = np.random.default_rng(seed)
    frame = weekly([400] * 12, seed=seed)
    first, step = random.integers(0, 250, 12).repeat(400), np.tile(np.arange(400), 12)
    return frame[(step >= first) & (step < first + random.integers(30, 400, 12).repeat(400))]


DEFAULTS = {"test_origins": None, "validation_origins": None}


@pytest.mark.parametrize("seed", range(10))
def test_by_default_no_split_shares_a_date_with_a_later_one_and_each_has_windows(seed):
    panel = panel_of(comes_and_goes(seed), **DEFAULTS)
    splits = split_panel(panel, data_config(**DEFAULTS))
    for scored, ends in ((splits.validation, splits.train_end), (splits.test, splits.test_start)):
        assert (panel.starts + ends)[ends > 0].max() <= (panel.starts[scored.series] + scored.origin).min()
        assert len(scored.series) >= 20
    assert splits.train_end.sum() > 0.6 * panel.lengths.sum()
    points = panel.starts[splits.validation.series] + splits.validation.origin
    assert np.ptp(points + 6 * splits.validation_periods(6)) == 0


def test_one_series_that_outlasts_the_rest_is_not_the_whole_test():
    panel = panel_of(weekly([300] * 30 + [420]), **DEFAULTS)
    splits = split_panel(panel, data_config(**DEFAULTS))
    assert len(set(splits.test.series)) == len(set(splits.validation.series)) == 31


def test_series_that_run_together_are_split_alike_by_either_rule():
    by_date, by_series = (
        split_panel(panel_of(weekly([400] * 40), split=rule, **DEFAULTS), data_config(**DEFAULTS))
        for rule in ("date", "series")
    )
    for name in ("train_end", "test_start", "validation", "test"):
        np.testing.assert_array_equal(getattr(by_date, name), getattr(by_series, name))


def test_series_that_share_no_calendar_are_told_of_the_other_rule():
    frame = weekly([30] * 3)
    frame["day"] += pd.to_timedelta(30 * frame["shop"].str[1:].astype(int), "D")
    frame = frame[(frame["shop"] != "s2") | (frame["day"] < "2021-03-17")]
    with pytest.raises(InputError, match=r"data\.split=series"):
        panel_of(frame)
    settings = {"split": "series"}
    assert split_panel(panel_of(frame, **settings), data_config(**settings)).test.series.tolist() == [0, 1]
