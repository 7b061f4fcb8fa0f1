"""The train, validation and test splits, cut from the end of each series or at a common date."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.text import format_list, pluralize

# By default, each held-out split takes at most this share of a typical series, and at least one horizon.
_HELD_OUT = 0.15
_HELD_OUT_FOR_A_YEAR = 0.21
"""It may take this share if it then covers a whole year."""
_WINDOWS, _POINTS = 120, 20_000
"""A split of few series gets about this many windows, or fewer if they would hold more than this many points."""
_MAX_VALIDATION_WINDOWS = 2048
_MAX_TEST_POINTS = 1_000_000
"""Every series is tested, but on further origins only within this many points."""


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
    """Names the series too short for a split. `load_panel` has already put these among the panel's notices."""

    def validation_periods(self, horizon: int) -> np.ndarray:
        """For each validation window, how many horizons before its series' test split it begins."""
        return (self.test_start[self.validation.series] - self.validation.origin) // horizon


def split_panel(panel: Panel, config: DataConfig) -> Splits:
    """Split each series. The cutoffs depend on its length, the horizon and the counts of origins, not on a model."""
    horizon, lengths = panel.schema.horizon, np.asarray(panel.lengths)
    if config.test_start is not None:
        return _split_by_date(panel, config)
    most_origins = max(1, int(_HELD_OUT * np.median(lengths) / horizon))
    built_in = panel.facts.get("built_in", False)
    # Few series need more origins for a steady score.
    n_test = 1 if built_in else min(most_origins, max(3, 12 // len(panel)))
    n_test = n_test if config.test_origins is None else config.test_origins
    n_validation = config.validation_origins or min(most_origins, max(2, 24 // len(panel)))

    if panel.schema.recipe > 1 and config.test_origins is None:
        n_test = min(n_test, max(1, _MAX_TEST_POINTS // (len(panel) * horizon)))

    # From here on these count the horizons that a split spans. Only every so many of them is forecast.
    test_stride = validation_stride = 1
    if (spread := panel.schema.recipe > 1 and not built_in) and config.test_origins is None:
        n_test, test_stride = _spread(panel, n_test, least_origins=8)
    if spread and config.validation_origins is None:
        n_validation, validation_stride = _spread(panel, n_validation, least_origins=0)

    least_train = max(horizon, 2)
    spare = np.maximum(lengths - least_train, 0) // horizon
    # Unless the user sets the counts, origins beyond the first of each split take at most half of a series.
    optional = np.minimum(spare, lengths // 2 // horizon)
    tests = np.minimum(
        n_test, spare - 1 if config.test_origins else np.maximum(optional - 1, np.where(spare > 1, 1, 0))
    ).clip(0)
    validations = np.minimum(
        n_validation,
        spare - tests if config.validation_origins else np.maximum(optional - tests, np.where(spare > 0, 1, 0)),
    )

    asked_test, asked_validation = min(n_test, config.test_origins or 1), config.validation_origins or 1
    needed = least_train + (asked_test + asked_validation) * horizon
    if lengths.max() < needed:
        raise InputError(
            f"The longest series, {panel.labels[lengths.argmax()]}, has {pluralize(lengths.max(), 'step')}, but "
            f"data.horizon={horizon} needs {needed}: {least_train} to train, {asked_validation * horizon} to validate "
            f"and {asked_test * horizon} to test. Lower data.horizon, data.validation_origins or data.test_origins "
            "(0 skips the test)."
        )
    test_start = lengths - tests * horizon
    train_end = test_start - validations * horizon
    test = _origins(panel, test_start, tests, test_stride, staggered=False)
    validation = _origins(panel, train_end, validations, validation_stride, staggered=True)
    if spread and config.validation_origins is None:
        validation = thinned(validation)
    if not len(validation.series):
        raise InputError(
            "The validation period holds no observed target. Raise data.validation_origins, or set data.fill=zero "
            "if absent steps are zeros."
        )

    notices = []
    if len(short := np.flatnonzero(lengths < needed)):
        names = format_list([f"{panel.labels[series]} ({lengths[series]})" for series in short])
        notices.append(
            f"Too short to be scored in full, with {needed} steps needed: {pluralize(len(short), 'series')}, "
            f"still trained on and forecast. Steps found: {names}."
        )

    def describe(origins: Origins, horizons: np.ndarray, forecasts: str) -> str:
        most = np.bincount(origins.series, minlength=1).max()
        over = (
            f" spread over {horizons.max() * horizon:,} steps"
            if test_stride + validation_stride > 2 and most < horizons.max()
            else ""
        )
        return f"up to {pluralize(most if over else horizons.max(), 'origin')}{over} ({forecasts})"

    summary = (
        f"horizon {horizon}; from each series' end, test on "
        f"{describe(test, tests, pluralize(len(test.series), 'forecast'))}, validate on "
        f"{describe(validation, validations, f'{len(validation.series):,}')}, "
        f"train on the {pluralize(train_end.sum(), 'step')} before"
    )
    return Splits(train_end, test_start, validation, test, summary, notices)


def _split_by_date(panel: Panel, config: DataConfig) -> Splits:
    """All series share the dates of each split, so none trains on a date on which another is scored."""
    horizon, timeline, starts = panel.schema.horizon, panel.schema.timeline, np.asarray(panel.starts)
    cutoff, end = timeline.point(config.test_start, "data.test_start"), int((starts + panel.lengths).max())
    n_test, least_train = config.test_origins or (end - cutoff) // horizon, max(horizon, 2)
    earliest = int(starts.min()) + least_train + (config.validation_origins or 1) * horizon
    latest = end - max(n_test if config.test_origins else 1, 1) * horizon
    if not earliest <= cutoff <= latest:
        room = f"Give a time from {timeline.label(earliest)} to {timeline.label(latest)}, or lower"
        raise InputError(
            f"data.test_start={config.test_start} leaves too few steps {'before' if cutoff < earliest else 'after'} "
            f"it. {room if earliest <= latest else 'Lower'} data.horizon, data.test_origins or data.validation_origins."
        )
    test_start = np.clip(cutoff - starts, 0, panel.lengths)
    typical, stride = float(np.median(test_start[test_start > 0])), 1
    n_validation = config.validation_origins or min(
        max(1, int(_HELD_OUT * typical / horizon)), max(2, 24 // len(panel))
    )
    if config.validation_origins is None:
        n_validation, stride = _spread(panel, n_validation, least_origins=0, typical=typical)
    first = cutoff - n_validation * horizon
    # Whole periods are skipped, and not single series, so that each has every series for the totals.
    validation = origins_at(panel, np.arange(cutoff - horizon, first - 1, -stride * horizon)[::-1], least_train)
    validation = validation if config.validation_origins else thinned(validation)
    test = origins_at(panel, cutoff + horizon * np.arange(n_test), 1)
    for name, origins in (("validation", validation), ("test", test)):
        if not len(origins.series):
            raise InputError(f"With data.test_start={config.test_start}, the {name} period has no target. Move it.")
    train_end = np.clip(first - starts, 0, panel.lengths)
    notices = []
    if len(late := np.flatnonzero(train_end == 0)):
        notices.append(
            f"Starting after the training period, so forecast as new series until the refit: "
            f"{pluralize(len(late), 'series')} ({format_list([panel.labels[one] for one in late])})."
        )
    summary = (
        f"horizon {horizon}; test from {timeline.label(cutoff)} on {pluralize(n_test, 'origin')} "
        f"({pluralize(len(test.series), 'forecast')}), validate from {timeline.label(first)} "
        f"({len(validation.series):,}), train on the {pluralize(train_end.sum(), 'step')} before"
    )
    return Splits(train_end, test_start, validation, test, summary, notices)


def origins_at(panel: Panel, points: np.ndarray, least_history: int) -> Origins:
    """The windows that begin at these ascending points of the timeline, and have something to score."""
    steps = points - np.asarray(panel.starts)[:, None]
    series, place = np.nonzero((steps >= least_history) & (steps < np.asarray(panel.lengths)[:, None]))
    return _scored(panel, series, steps[series, place])


def thinned(origins: Origins) -> Origins:
    """A fixed sample, if there are more windows than validation needs."""
    kept = np.sort(np.random.default_rng(0).permutation(len(origins.series))[:_MAX_VALIDATION_WINDOWS])
    return Origins(origins.series[kept], origins.origin[kept])


def _spread(panel: Panel, least: int, least_origins: int, typical: float | None = None) -> tuple[int, int]:
    """The horizons in a split that covers the seasons if it can, and every how many of them to forecast.

    It has `least` back-to-back horizons instead if a series would get fewer origins than `least_origins`.
    """
    horizon, days, typical = panel.schema.horizon, panel.schema.timeline.days, typical or np.median(panel.lengths)
    horizons = int(_HELD_OUT * typical / horizon)
    if days and (year := math.ceil(364 / (days * horizon))) * horizon <= _HELD_OUT_FOR_A_YEAR * typical:
        horizons = year
    origins = max(least, min(_WINDOWS, _POINTS // horizon) // len(panel))
    if horizons <= least or origins < least_origins:
        return least, 1
    stride = max(1, round(horizons / origins))
    # Origins that are whole weeks apart would all fall on the same weekday.
    whole_weeks = days and round(stride * horizon * days, 6) % 7 == 0 and round(horizon * days, 6) % 7 != 0
    return horizons, stride + bool(whole_weeks)


def _origins(panel: Panel, first: np.ndarray, counts: np.ndarray, stride: int, staggered: bool) -> Origins:
    """Of `counts` back-to-back origins from `first`, every `stride`-th, without those whose whole horizon is a gap.

    They include each series' last one. If `staggered`, the series take turns, so that every period has some.
    """
    horizon = panel.schema.horizon
    series = np.repeat(np.arange(len(panel)), counts)
    from_last = np.cumsum(counts)[series] - 1 - np.arange(len(series))
    chosen = (from_last - staggered * series) % np.minimum(stride, counts[series]) == 0
    series, origin = series[chosen], (first[series] + (counts[series] - 1 - from_last) * horizon)[chosen]
    return _scored(panel, series, origin)


def _scored(panel: Panel, series: np.ndarray, origin: np.ndarray) -> Origins:
    rows = (panel.offsets[series] + origin)[:, None] + np.arange(panel.schema.horizon)
    scored = ~np.isnan(panel.actual(rows)).all(axis=1)
    return Origins(series[scored], origin[scored])
