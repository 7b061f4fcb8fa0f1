"""The table that the trees read: one row for each step of each window.

Trees cannot extrapolate, so values of the target are given relative to the window's own level and scale. Covariates are
given as they are, relative to their recent values, and relative to their values at the target's lags. Saved trees
depend on the order and meaning of these columns; see `models.base.VERSION`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.data.calendar import HOLIDAYS
from tftexp.features.window_stats import long_cycle, observe, span, summarise

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.data.schema import Schema
    from tftexp.features.preprocessor import Preprocessor

_SAME_PHASE_LAGS = 8
_NEIGHBOURS = (-2, -1, 1, 2)
_MAX_RECENT_STEPS = 672
_LEVEL_SHARE, _LONG_RUN_SHARE = 0.1, 0.02
"""These shares of the level and of the long-run size are added to the scale, so that it is not tiny on calm data."""


@dataclass(frozen=True)
class Table:
    features: np.ndarray
    """float32[window, step, feature]; NaN where a value does not exist."""
    level: np.ndarray
    """float64[window, 1]"""
    scale: np.ndarray
    """float64[window, 1]: the trees predict `(target - level) / scale`. Zero only if the past is all zeros."""


def make_table(
    panel: Panel,
    preprocessor: Preprocessor,
    series: np.ndarray,
    origins: np.ndarray,
    ahead: np.ndarray,
    ends: np.ndarray,
) -> Table:
    """The steps `origins[i] + ahead[i]` of `series[i]`. No known covariate is read from `ends[i]` on."""
    short, long, length = _cycles(panel.schema)
    steps, recent_steps = origins[:, None] + ahead, origins[:, None] - np.arange(1, length + 1)

    def target(at: np.ndarray) -> np.ndarray:
        return observe(panel, series, at.reshape(len(at), -1), origins).reshape(at.shape)

    stats, recent = summarise(panel, series, origins), target(recent_steps)
    long_run = target(origins[:, None] - np.arange(1, span(panel.schema) + 1))
    level = _mean(recent, axis=1)[:, None]
    level = np.where(np.isnan(level), stats.level, level)
    deviation, size = np.sqrt(_mean((recent - level) ** 2, axis=1)), _mean(np.abs(long_run), axis=1)
    scale = np.nan_to_num(deviation + _LONG_RUN_SHARE * size)[:, None] + _LEVEL_SHARE * np.abs(level)
    divisor = np.where(scale > 0, scale, np.nan)

    # The latest steps before the origin that are whole short cycles, and whole long cycles, before each step.
    same_phase = (steps - (ahead // short + 1) * short)[..., None] - short * np.arange(_SAME_PHASE_LAGS)
    long_lag = steps - (ahead // long + 1) * long
    in_phase, long_ago = target(same_phase), target(long_lag)
    linear = np.take_along_axis(stats.linear_forecast(np.array(preprocessor.linear_weights)), ahead, axis=1)
    values = [
        linear,
        *(recent[:, [lag]] for lag in range(3)),
        _mean(recent[:, : max(short, 4)], axis=1)[:, None],
        _mean(long_run, axis=1)[:, None],
        in_phase[..., 0],
        in_phase[..., 1],
        _mean(in_phase, axis=-1),
        _median(in_phase),
        long_ago,
        target(long_lag - long),
    ]
    columns = [
        ahead,
        level / divisor,
        stats.output_scale / divisor,
        (recent == 0).mean(axis=1, keepdims=True),
        # How the series moved from its recent level at this point of the last long cycle.
        (long_ago - _mean(target(recent_steps - long), axis=1)[:, None]) / divisor,
    ]

    covariates = _Covariates(panel, preprocessor, series)
    columns += [*covariates.read("static", origins[:, None], origins + 1), *covariates.read("calendar", steps, ends)]
    for past in covariates.read("past", recent_steps, origins):
        columns += [past[:, :1], past[:, :1] - _mean(past, axis=1)[:, None]]
    distance = np.zeros(same_phase.shape)
    at = (steps, recent_steps, same_phase, long_lag, steps[..., None] + np.array(_NEIGHBOURS))
    known_ends = np.minimum(ends, origins + panel.schema.horizon)
    known = zip(covariates.deviations, *(covariates.read("known", one, known_ends) for one in at), strict=True)
    for spread, now, before, at_phase, at_long_lag, nearby in known:
        usual = _mean(before, axis=1)[:, None]
        columns += [now, usual, now - usual, now / np.where(usual == 0, np.nan, np.abs(usual))]
        columns += [
            now - at_phase[..., 0],
            now - at_long_lag,
            now - _mean(at_phase, axis=-1),
            *np.moveaxis(nearby, -1, 0),
        ]
        distance += np.nan_to_num((at_phase - now[..., None]) / (spread or np.inf)) ** 2
    # The target on those recent steps of the same phase whose known covariates were most like this step's.
    similarity = np.where(np.isnan(in_phase), np.nan, np.exp(-distance) + 1e-4)
    values.append(_mean(similarity * in_phase, axis=-1) / _mean(similarity, axis=-1))

    columns += [(value - level) / divisor for value in values]
    features = np.stack([np.broadcast_to(column, steps.shape) for column in columns], axis=-1)
    return Table(features.clip(-1e30, 1e30).astype(np.float32), level, scale)


def _cycles(schema: Schema) -> tuple[int, int, int]:
    """The short cycle, the long one, and the number of steps that count as recent."""
    weekly = schema.timeline.days == 7 and schema.season >= 52
    short = 1 if weekly else schema.season
    long = long_cycle(schema) or (schema.season if weekly else 2 * short)
    if 0 < schema.timeline.days < 1:
        return short, long, int(np.clip(long, 13, _MAX_RECENT_STEPS))
    return short, long, int(np.clip(8 * short if short <= 7 else 2 * short, 13, _MAX_RECENT_STEPS))


class _Covariates:
    """Reads covariates as numbers. A category is its embedding row, so that one not met in training is missing."""

    def __init__(self, panel: Panel, preprocessor: Preprocessor, series: np.ndarray) -> None:
        self._panel, self._series = panel, series
        # Holidays stay with the user's own known covariates, so that the days around them are features too.
        calendar = {name for name, kind in panel.schema.calendar.items() if kind != HOLIDAYS}
        self._reals = [("calendar" if one.name in calendar else one.role, one) for one in preprocessor.reals]
        self._categoricals = [
            ("calendar" if one.name in calendar else one.role, one) for one in preprocessor.categoricals
        ]
        self.deviations = [real.deviation for kind, real in self._reals if kind == "known"]
        """Of the known covariates, in the order of `read`. Two categories count as far apart."""
        self.deviations += [0.5 for kind, _ in self._categoricals if kind == "known"]

    def read(self, kind: str, steps: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
        """Each covariate of this kind at `steps[window, ...]`; NaN before the series' start and from `ends` on."""
        panel, shape = self._panel, (-1, *[1] * (steps.ndim - 1))
        inside = (steps >= 0) & (steps < ends.reshape(shape))
        rows = panel.offsets[self._series].reshape(shape) + np.where(inside, steps, 0)
        if kind == "static":
            rows = self._series.reshape(shape)
        found = []
        for real in (one for its_kind, one in self._reals if its_kind == kind):
            values = getattr(panel, f"{real.role}_real")[rows, real.column].astype(np.float64)
            found.append(np.where(inside & np.isfinite(values), values, np.nan))
        for categorical in (one for its_kind, one in self._categoricals if its_kind == kind):
            codes = categorical.rows(getattr(panel, f"{categorical.role}_cat")[rows, categorical.column])
            found.append(np.where(inside & (codes > 0), codes, np.nan))
        return found


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    """As `np.nanmean`, but with no warning where there is no value."""
    counts = (~np.isnan(values)).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(counts > 0, counts, np.nan)


def _median(values: np.ndarray) -> np.ndarray:
    """As `np.nanmedian` over the last axis, which is slow for many short rows."""
    ordered, counts = np.sort(values, axis=-1), (~np.isnan(values)).sum(axis=-1, keepdims=True)
    middle = np.concatenate([np.maximum(counts - 1, 0) // 2, counts // 2], axis=-1)
    return np.take_along_axis(ordered, middle, axis=-1).mean(axis=-1)
