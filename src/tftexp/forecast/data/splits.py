"""The train, validation and test splits, cut at common dates or from the end of each series."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.text import format_list, pluralize


class Origins(NamedTuple):
    """The forecast origins (cutoffs) of a split, in order of series and then of time."""

    series: np.ndarray
    origin: np.ndarray
    """The index, within its series, of the first forecast step."""


@dataclass(frozen=True, eq=False)
class Splits:
    """Series s trains on steps before `train_end[s]`, is validated up to `test_start[s]`, and is tested on the rest."""

    train_end: np.ndarray
    test_start: np.ndarray
    validation: Origins
    test: Origins
    summary: str
    notices: list[str]
    """Names the series that a split lacks. `load_panel` has put these and the summary into the panel already."""
    ends_before_test: np.ndarray | int = 0
    """The steps from each series' end to a later test date."""

    def validation_periods(self, horizon: int) -> np.ndarray:
        """For each validation window, how many horizons before the test split it begins."""
        return ((self.test_start + self.ends_before_test)[self.validation.series] - self.validation.origin) // horizon

    def test_sample(self) -> Origins:
        """As many of the test windows as validation has."""
        drawn = np.sort(np.random.default_rng(0).permutation(len(self.test.series))[: len(self.validation.series)])
        return Origins(self.test.series[drawn], self.test.origin[drawn])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in vars(self).items() if name not in ("summary", "notices")}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Splits":
        validation, test = Origins(*arrays["validation"]), Origins(*arrays["test"])
        return cls(arrays["train_end"], arrays["test_start"], validation, test, "", [], arrays["ends_before_test"])


class _Span(NamedTuple):
    horizons: int
    """How many horizons a held-out split covers."""
    stride: int = 1
    """Every how many of them are forecast."""


def split_panel(panel: Panel, config: DataConfig) -> Splits:
    """The cutoffs depend on where the series begin and end, on the horizon and on `config`, but not on a model."""
    horizon, lengths = panel.schema.horizon, np.asarray(panel.lengths)
    n_test, n_validation = 1 if config.test_origins is None else config.test_origins, config.validation_origins or 1
    needed = _least_history(panel) + (n_test + n_validation) * horizon
    if lengths.max() < needed and config.test_start is None:
        raise InputError(
            f"The longest series, {panel.labels[lengths.argmax()]}, has {pluralize(lengths.max(), 'step')}, but "
            f"data.horizon={horizon} needs {needed}: {_least_history(panel)} to train, {n_validation * horizon} to "
            f"validate and {n_test * horizon} to test. Lower data.horizon, data.validation_origins or "
            "data.test_origins (0 skips the test)."
        )
    if panel.schema.shares_calendar or config.test_start is not None:
        return _split_by_date(panel, config)
    return _split_by_series(panel, config, needed)


def _split_by_series(panel: Panel, config: DataConfig, needed: int) -> Splits:
    horizon, lengths = panel.schema.horizon, np.asarray(panel.lengths)
    test_span, validation_span = _spans(panel, config, float(np.median(lengths)))
    tests, validations = _horizons_that_fit(panel, config, lengths, test_span, validation_span)
    test_start = lengths - tests * horizon
    train_end = test_start - validations * horizon
    test = _origins(panel, test_start, tests, test_span.stride, 1)
    validation = _origins(panel, train_end, validations, validation_span.stride, _least_history(panel), staggered=True)
    if not len(validation.series):
        raise InputError("The validation period holds no observed target. Raise data.validation_origins.")
    validation = validation if config.validation_origins else thinned(validation, config.max_validation_windows)

    notices = []
    if len(short := np.flatnonzero(lengths < needed)):
        names = format_list([f"{panel.labels[series]} ({lengths[series]})" for series in short])
        notices.append(
            f"Too short to be scored in full, with {needed} steps needed: {pluralize(len(short), 'series')}, "
            f"still trained on and forecast. Steps found: {names}. A lower data.horizon needs fewer."
        )
    test_period, validation_period = (pluralize(counts.max() * horizon, "step") for counts in (tests, validations))
    summary = _summary(
        panel, f"on each series' last {test_period}", test, f"on the {validation_period} before", validation, train_end
    )
    return Splits(train_end, test_start, validation, test, summary, notices)


def _split_by_date(panel: Panel, config: DataConfig) -> Splits:
    """All series share the dates of each split, so none trains on a date on which another is scored."""
    horizon, label, least = panel.schema.horizon, panel.schema.timeline.label, _least_history(panel)
    starts, lengths = np.asarray(panel.starts), np.asarray(panel.lengths)
    begin, end = int(starts.min()), int((starts + lengths).max())
    if config.test_start is None:
        test_span, validation_span = _spans(panel, config, float(np.median(lengths)))
        tests, validations = _horizons_that_fit(panel, config, np.array(end - begin), test_span, validation_span)
        test_span = _Span(int(tests), test_span.stride)
        validation_span = _Span(int(validations), validation_span.stride)
        if config.test_origins is None:
            test_span = _widened(panel, config, test_span, end)
        cutoff = end - test_span.horizons * horizon
    else:
        cutoff = _given_cutoff(panel, config, begin, end)
        test_span = _Span(config.test_origins or (end - cutoff) // horizon)
        lengths_before = np.minimum(cutoff - starts, lengths)[starts < cutoff]
        _, validation_span = _spans(panel, config, float(np.median(lengths_before)))
    if config.validation_origins is None:
        validation_span = _widened(panel, config, validation_span, cutoff)
    first = cutoff - validation_span.horizons * horizon

    every = np.ones(len(panel), np.int64)
    test = _origins(panel, cutoff - starts, every * test_span.horizons, test_span.stride, 1)
    # A user who names the date gets whole periods, each with every series.
    counts, staggered = every * validation_span.horizons, config.test_start is None
    validation = _origins(panel, first - starts, counts, validation_span.stride, least, staggered=staggered)
    validation = validation if config.validation_origins else thinned(validation, config.max_validation_windows)
    if not len(validation.series) or (config.test_start is not None and not len(test.series)):
        period = (
            f"test period from {label(cutoff)}" if len(validation.series) else f"validation period from {label(first)}"
        )
        raise InputError(
            f"No series has both a history and a target in the {period}. Choose another data.test_start, or set "
            "data.split=series if the series share no calendar."
        )
    train_end, notices = np.clip(first - starts, 0, lengths), []
    if len(late := np.flatnonzero(train_end == 0)):
        notices.append(
            f"Starting after the training period, so forecast as new series until the refit: "
            f"{pluralize(len(late), 'series')} ({format_list([panel.labels[series] for series in late])})."
        )
    summary = _summary(panel, f"from {label(cutoff)}", test, f"from {label(first)}", validation, train_end)
    test_start, ends_before_test = np.clip(cutoff - starts, 0, lengths), np.maximum(cutoff - starts - lengths, 0)
    return Splits(train_end, test_start, validation, test, summary, notices, ends_before_test)


def _given_cutoff(panel: Panel, config: DataConfig, begin: int, end: int) -> int:
    horizon, timeline = panel.schema.horizon, panel.schema.timeline
    cutoff = timeline.point(config.test_start, "data.test_start")
    earliest = begin + _least_history(panel) + (config.validation_origins or 1) * horizon
    latest = end - (config.test_origins or 1) * horizon
    if not earliest <= cutoff <= latest:
        room = f"Give a time from {timeline.label(earliest)} to {timeline.label(latest)}, or lower"
        raise InputError(
            f"data.test_start={config.test_start} leaves too few steps {'before' if cutoff < earliest else 'after'} "
            f"it. {room if earliest <= latest else 'Lower'} data.horizon, data.test_origins or data.validation_origins."
        )
    return cutoff


def _least_history(panel: Panel) -> int:
    return max(panel.schema.horizon, 2)


def _spans(panel: Panel, config: DataConfig, typical_length: float) -> tuple[_Span, _Span]:
    """Of the test and of validation. Few series get more origins, for a steady score."""
    horizon, days, size = panel.schema.horizon, panel.schema.timeline.days, len(panel)
    most = whole_span = max(1, int(config.held_out_share * typical_length / horizon))
    if days and (year := math.ceil(364 / (days * horizon))) * horizon <= config.held_out_year_share * typical_length:
        whole_span = year

    def spread(back_to_back: int, least_origins: int) -> _Span:
        origins = max(back_to_back, _wanted_windows(panel, config) // size)
        if whole_span <= back_to_back or origins < least_origins:
            return _Span(back_to_back)
        stride = max(1, round(whole_span / origins))
        # Origins that are whole weeks apart would all fall on the same weekday.
        whole_weeks = days and round(stride * horizon * days, 6) % 7 == 0 and round(horizon * days, 6) % 7 != 0
        return _Span(whole_span, stride + bool(whole_weeks))

    tests = min(most, max(3, 12 // size), max(1, config.max_test_points // (size * horizon)))
    test = spread(tests, least_origins=8) if config.test_origins is None else _Span(config.test_origins)
    if config.validation_origins:
        return test, _Span(config.validation_origins)
    return test, spread(min(most, max(2, 24 // size)), least_origins=0)


def _wanted_windows(panel: Panel, config: DataConfig) -> int:
    return min(config.split_windows, config.split_points // panel.schema.horizon)


def _horizons_that_fit(
    panel: Panel, config: DataConfig, lengths: np.ndarray, test: _Span, validation: _Span
) -> tuple[np.ndarray, np.ndarray]:
    """Unless the user sets the counts, origins beyond the first of each split take at most half of a length."""
    horizon = panel.schema.horizon
    spare = np.maximum(lengths - _least_history(panel), 0) // horizon
    optional = np.minimum(spare, lengths // 2 // horizon)
    tests = np.minimum(test.horizons, spare - 1 if config.test_origins else np.maximum(optional - 1, spare > 1)).clip(0)
    room = spare - tests if config.validation_origins else np.maximum(optional - tests, spare > 0)
    return tests, np.minimum(validation.horizons, room)


def _widened(panel: Panel, config: DataConfig, span: _Span, end: int) -> _Span:
    """Where few series run in the span before `end`, go further back until it has the windows that all would give.

    That stops at `data.split_windows`, and before the split holds more than its share of all observed steps.
    """
    horizon, begin = panel.schema.horizon, int(panel.starts.min())
    wanted = min(span.horizons * len(panel), _wanted_windows(panel, config) * span.stride)

    def windows_within(periods: int) -> np.ndarray:
        """How many lie in the last 0, 1, ... `periods` horizons."""
        series, origins = origins_at(panel, end - horizon * np.arange(periods, 0, -1), _least_history(panel))
        return np.cumsum(np.bincount((end - panel.starts[series] - origins) // horizon, minlength=periods + 1))

    if windows_within(span.horizons)[-1] >= wanted:
        return span
    periods = max((end - begin - _least_history(panel)) // horizon - 1, span.horizons)
    held, allowed = windows_within(periods), config.held_out_share * panel.lengths.sum() / horizon
    enough, most = np.searchsorted(held, wanted), np.searchsorted(held, allowed, side="right") - 1
    with_a_window = np.searchsorted(held, 1)
    return _Span(int(max(span.horizons, min(periods, max(with_a_window, min(enough, most))))), span.stride)


def _summary(
    panel: Panel, test_period: str, test: Origins, validation_period: str, validation: Origins, train_end: np.ndarray
) -> str:
    tested = f"test {test_period} ({pluralize(len(test.series), 'forecast')})" if len(test.series) else "no test"
    return (
        f"horizon {panel.schema.horizon}; {tested}, validate {validation_period} ({len(validation.series):,}), "
        f"train on the {pluralize(train_end.sum(), 'step')} before"
    )


def origins_at(panel: Panel, points: np.ndarray, least_history: int) -> Origins:
    """The windows that begin at these ascending points of the timeline, and have something to score."""
    steps = points - np.asarray(panel.starts)[:, None]
    series, place = np.nonzero((steps >= least_history) & (steps < np.asarray(panel.lengths)[:, None]))
    return _scored(panel, series, steps[series, place])


def thinned(origins: Origins, most: int = DataConfig.max_validation_windows) -> Origins:
    """A fixed sample, if there are more windows than validation needs."""
    kept = np.sort(np.random.default_rng(0).permutation(len(origins.series))[:most])
    return Origins(origins.series[kept], origins.origin[kept])


def _origins(
    panel: Panel, first: np.ndarray, counts: np.ndarray, stride: int, least_history: int, staggered: bool = False
) -> Origins:
    """Of `counts` back-to-back origins from `first`, every `stride`-th that has a history and something to score.

    They include each series' last one. If `staggered`, the series take turns, so that every period has some.
    """
    series = np.repeat(np.arange(len(panel)), counts)
    from_last = np.cumsum(counts)[series] - 1 - np.arange(len(series))
    origin = first[series] + (counts[series] - 1 - from_last) * panel.schema.horizon
    chosen = (from_last - staggered * series) % np.minimum(stride, counts[series]) == 0
    chosen &= (origin >= least_history) & (origin < panel.lengths[series])
    return _scored(panel, series[chosen], origin[chosen])


def _scored(panel: Panel, series: np.ndarray, origin: np.ndarray) -> Origins:
    rows = (panel.offsets[series] + origin)[:, None] + np.arange(panel.schema.horizon)
    scored = ~np.isnan(panel.actual(rows)).all(axis=1)
    return Origins(series[scored], origin[scored])
