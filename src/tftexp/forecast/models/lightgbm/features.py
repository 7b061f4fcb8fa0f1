"""The table that the trees read: one row for each step of each window.

Trees cannot extrapolate, so they correct the base forecast, and values of the target are given as their distance
from it, on the window's own scale. Covariates are given as they are, relative to their recent values, and relative to
their values at the target's lags. Saved trees depend on the order and meaning of these columns.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.base.profile import nan_mean
from tftexp.forecast.data.panel import observe
from tftexp.forecast.data.public_holidays import HOLIDAYS

if TYPE_CHECKING:
    from tftexp.forecast.base import Lookback
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.features.preprocessor import Preprocessor


@dataclass(frozen=True)
class Table:
    """The trees predict `(target - base) / scale`."""

    features: np.ndarray
    """float32[window, step, feature]; NaN where a value does not exist."""
    base: np.ndarray
    """float64[window, step]"""
    scale: np.ndarray
    """float64[window, step]; 0 where the target is certain."""


def make_table(preprocessor: Preprocessor, windows: Lookback, ahead: np.ndarray) -> Table:
    """The steps `ahead[window]` of each window's horizon."""
    rows, panel = _Rows(preprocessor, windows, ahead), windows.panel
    known, similarity = rows.known_columns()
    columns = [*rows.summary_columns(), *rows.other_covariates(), *known, *rows.target_columns(similarity)]
    if 0 < panel.schema.timeline.days < 1 and rows.short > 1 and rows.rules.within_day:
        columns += rows.within_day_columns()
    extra = preprocessor.extra_inputs(rows.summary, preprocessor.stages.base.season_of(panel.schema))
    columns += [rows.pick(values[:, -panel.schema.horizon :]) for values in extra]
    features = [np.broadcast_to(np.clip(column, -1e30, 1e30, dtype=np.float64), ahead.shape) for column in columns]
    return Table(np.stack(features, axis=-1, dtype=np.float32), rows.base, rows.scale)


class _Rows:
    """Each method gives some columns, as arrays that broadcast to [window, step]."""

    def __init__(self, preprocessor: Preprocessor, windows: Lookback, ahead: np.ndarray) -> None:
        panel, series, origins, self.ends, firsts = windows
        self.panel, self.series, self.origins, self.ahead, self.firsts = panel, series, origins, ahead, firsts
        self.covariates = _Covariates(panel, preprocessor, series, firsts)
        self.summary = summary = preprocessor.summarise(windows, 0)
        self.rules, self.full_history = preprocessor.stages.features.trees, preprocessor.stages.features.full_history
        self.adjusted_base = self.pick(summary.adjusted)
        self.base = self.pick(summary.factor) * self.adjusted_base + self.pick(summary.offset)
        # The forecast without a long cycle that training could not show.
        self.seen_base = self.pick(summary.factor) * self.adjusted_base + self.pick(
            summary.history.offset[:, -panel.schema.horizon :]
        )
        self.scale = self.pick(summary.scale)
        self.unit = self.pick(np.where(summary.step_scale > 0, summary.step_scale, np.nan))

        cycles = preprocessor.stages.base.cycles.of(panel.schema)
        self.short = short = cycles.short
        self.long = long = cycles.long + cycles.skipped or 2 * short
        recent = long if 0 < panel.schema.timeline.days < 1 else 8 * short if short <= 7 else 2 * short
        self.recent = origins[:, None] - np.arange(
            1, np.clip(recent, self.rules.least_recent, self.rules.most_recent) + 1
        )
        self.steps = origins[:, None] + ahead
        # The latest steps before the origin that are whole short cycles, and whole long cycles, before each step.
        back = short * np.arange(self.rules.seasons_back)
        self.same_phase = (self.steps - (ahead // short + 1) * short)[..., None] - back
        self.long_lag = self.steps - (ahead // long + 1) * long

    def pick(self, values: np.ndarray) -> np.ndarray:
        """Of `values[window, horizon, ...]`, the steps that the table has."""
        return values[np.arange(len(self.ahead))[:, None], self.ahead]

    def adjusted(self, steps: np.ndarray) -> np.ndarray:
        """The target without the covariates' effects."""
        history = self.summary.history.adjusted
        places = steps.reshape(len(steps), -1) - self.origins[:, None] + history.shape[1]
        return np.where(places >= 0, np.take_along_axis(history, places.clip(0), axis=1), np.nan).reshape(steps.shape)

    def actual(self, steps: np.ndarray) -> np.ndarray:
        flat = steps.reshape(len(steps), -1)
        flat = np.where(flat >= self.firsts[:, None], flat, -1)
        return observe(self.panel, self.series, flat, self.origins).reshape(steps.shape)

    def from_base(self, values: np.ndarray) -> np.ndarray:
        return (values - self.seen_base) / np.where(self.scale > 0, self.scale, np.nan)

    def summary_columns(self) -> list[np.ndarray]:
        summary, unit, short = self.summary, self.unit, self.short
        latest = self.adjusted(self.recent[:, : 2 * max(short, 3)])
        regressors = self.pick(summary.regressors) / unit[..., None]
        return [
            self.ahead,
            np.minimum(summary.observations, self.full_history),
            self.adjusted_base / unit,
            summary.stats.input_scale / unit,
            nan_mean(np.abs(latest[:, short:] - latest[:, :-short]), axis=1)[:, None] / unit,
            (self.adjusted(self.recent) == 0).mean(axis=1, keepdims=True),
            self.pick(summary.factor),
            (self.seen_base - self.adjusted_base) / unit,
            *(regressors[..., k] for k, name in enumerate(summary.stats.regressors) if not name.endswith("growth")),
        ]

    def other_covariates(self) -> list[np.ndarray]:
        read = self.covariates.read
        past = [one[:, :1] - nan_mean(one, axis=1)[:, None] for one in read("past", self.recent, self.origins)]
        static = read("static", self.origins[:, None], self.origins + 1)
        return [*static, *read("plain", self.steps, self.ends), *past]

    def known_columns(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Also how much each step of `same_phase` is like the step to forecast, by the known covariates."""
        around = self.steps[..., None] + np.array(self.rules.neighbours, np.int64)
        at = (self.steps, self.recent, self.same_phase, self.long_lag, around)
        known = zip(
            self.covariates.deviations, *(self.covariates.read("known", one, self.ends) for one in at), strict=True
        )
        columns, distance = [], np.zeros(self.same_phase.shape)
        for spread, now, recent, at_phase, at_long_lag, nearby in known:
            usual = nan_mean(recent, axis=1)[:, None]
            columns += [now, usual, now - usual, now / np.where(usual == 0, np.nan, np.abs(usual))]
            columns += [now - at_phase[..., 0], now - at_long_lag, now - nan_mean(at_phase, axis=-1)]
            columns += [*np.moveaxis(nearby, -1, 0)]
            distance += np.nan_to_num((at_phase - now[..., None]) / (spread or np.inf)) ** 2
        return columns, np.exp(-distance) + 1e-4

    def target_columns(self, similarity: np.ndarray) -> list[np.ndarray]:
        def lags(in_phase: np.ndarray) -> list[np.ndarray]:
            weights = np.where(np.isnan(in_phase), np.nan, similarity)
            alike = nan_mean(weights * in_phase, axis=-1) / nan_mean(weights, axis=-1)
            return [in_phase[..., 0], nan_mean(in_phase, axis=-1), alike]

        summary, in_phase = self.summary, self.adjusted(self.same_phase)
        adjusted = [
            nan_mean(self.adjusted(self.recent), axis=1)[:, None],
            summary.stats.level,
            self.pick(summary.expected),
            nan_mean(summary.history.adjusted, axis=1)[:, None],
            *lags(in_phase),
            in_phase[..., 1],
            self.adjusted(self.long_lag),
            self.adjusted(self.long_lag - self.long),
        ]
        # The values as they were too, in case the base has misjudged the effects.
        actual = [*lags(self.actual(self.same_phase)), self.actual(self.long_lag)]
        return [*((one - self.adjusted_base) / self.unit for one in adjusted), *map(self.from_base, actual)]

    def within_day_columns(self) -> list[np.ndarray]:
        """The range of the last day and week, and the covariates over whole days. Longer steps overfit these."""
        day, columns = self.short, []
        for values in self.covariates.read(
            "known", self.origins[:, None] + np.arange(-day, self.panel.schema.horizon), self.ends
        ):
            sums, coming = np.cumsum(np.nan_to_num(values), axis=1), values[:, day:]
            now, over_a_day = self.pick(coming), self.pick(sums[:, day:] - sums[:, :-day]) / day
            change = nan_mean(coming, axis=1) - nan_mean(values[:, :day], axis=1)
            columns += [over_a_day, change[:, None], now - values[:, [day - 1]], now - over_a_day]
        recent, in_phase = self.actual(self.recent)[:, None], self.actual(self.same_phase)
        ranges = [
            end.reduce(one, axis=-1) for one in (recent[..., :day], recent, in_phase) for end in (np.fmin, np.fmax)
        ]
        columns += map(self.from_base, [recent[..., 0], nan_mean(recent[..., :day], axis=-1), *ranges])
        return [*columns, (recent[..., 0] - recent[..., 1]) / self.unit]


class _Covariates:
    """Reads covariates as numbers. A category is its embedding row, so that one not met in training is missing."""

    def __init__(self, panel: Panel, preprocessor: Preprocessor, series: np.ndarray, firsts: np.ndarray) -> None:
        self._panel, self._series, self._firsts = panel, series, firsts
        # Holidays stay with the user's own known covariates, so that the days around them are features too.
        plain = {*preprocessor.minor, *(name for name, kind in panel.schema.calendar.items() if kind != HOLIDAYS)}
        self._reals = [("plain" if one.name in plain else one.role, one) for one in preprocessor.reals]
        self._categoricals = [("plain" if one.name in plain else one.role, one) for one in preprocessor.categoricals]
        self.deviations = [real.deviation for kind, real in self._reals if kind == "known"]
        """Of the known covariates, in the order of `read`. Two categories count as far apart."""
        self.deviations += [0.5 for kind, _ in self._categoricals if kind == "known"]

    def read(self, kind: str, steps: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
        """Each covariate of this kind at `steps[window, ...]`; NaN before the series' start and from `ends` on."""
        panel, shape = self._panel, (-1, *[1] * (steps.ndim - 1))
        inside = (steps >= self._firsts.reshape(shape)) & (steps < ends.reshape(shape))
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
