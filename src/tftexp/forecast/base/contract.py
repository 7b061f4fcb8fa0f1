"""What every base forecast is, and what it tells a model of each window."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.base.history import History
from tftexp.forecast.base.profile import Profile, WindowStats, fill_seasons
from tftexp.forecast.data.panel import observe
from tftexp.forecast.stage import Stage
from tftexp.forecast.windows.cycles import CycleRules

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.schema import Schema

_BATCH_WINDOWS, _BATCH_POINTS = 128, 100_000


class Lookback(NamedTuple):
    """Some windows, and what each may read."""

    panel: Panel
    series: np.ndarray
    origins: np.ndarray
    known_ends: np.ndarray
    """Known covariates are read before this step."""
    firsts: np.ndarray
    """Nothing is read before this step."""

    @classmethod
    def whole(cls, panel: Panel, series: np.ndarray, origins: np.ndarray, ends: np.ndarray | None = None) -> Lookback:
        """With all of their history. In training, `ends[series]` is the first step that must not be read."""
        known_ends = origins + panel.schema.horizon
        known_ends = known_ends if ends is None else np.minimum(known_ends, ends[series])
        return cls(panel, series, origins, known_ends, np.zeros_like(origins))

    def take(self, part: slice | np.ndarray) -> Lookback:
        return Lookback(self.panel, self.series[part], self.origins[part], self.known_ends[part], self.firsts[part])

    def past(self, row: int) -> np.ndarray:
        return self.panel.history(self.series[row])[self.firsts[row] : self.origins[row]]


@dataclass(frozen=True)
class Summary:
    """Of n windows. All but `offset`, `base` and `scale` are free of the known covariates' effects."""

    history: History
    stats: WindowStats
    expected: np.ndarray
    """[n, horizon]: the seasonal profile."""
    adjusted: np.ndarray
    """[n, horizon]: the base forecast of the adjusted target."""
    regressors: np.ndarray
    """[n, horizon, k]"""
    long_cycle: np.ndarray
    """[n, horizon]: the mean deviation at the same point of earlier long cycles."""
    step_scale: np.ndarray
    """[n, horizon]: the unit of a model's output."""
    observations: np.ndarray
    """[n, 1]: how many steps the statistics rest on."""
    offset: np.ndarray
    """[n, horizon]: the forecast is `factor` times `adjusted`, plus this."""
    centre: np.ndarray
    """[n, 1]: the zero of a network's inputs."""
    input_scale: np.ndarray
    """[n, 1]: their unit."""

    @property
    def factor(self) -> np.ndarray:
        return self.history.factor[:, -self.expected.shape[1] :]

    @property
    def base(self) -> np.ndarray:
        """[n, horizon]: the base forecast."""
        return self.factor * self.adjusted + self.offset

    @property
    def scale(self) -> np.ndarray:
        """[n, horizon]: the typical error in the target's units. Zero where the forecast is certain."""
        return self.factor * self.step_scale


@dataclass
class Base(Stage):
    """Base class of the forecasts that a model corrects. Implement `forecast`, and choose it with `base=custom`.

    Its dataclass fields are its config keys, and a saved model keeps them. They may be numbers, text or lists.

    Example:
        >>> import dataclasses, numpy as np, tftexp
        >>> @dataclasses.dataclass
        ... class RecentMean(tftexp.Base):
        ...     steps: int = 6
        ...
        ...     def forecast(self, history, horizon, season):
        ...         return np.full(horizon, history[~np.isnan(history)][-self.steps :].mean())
    """

    group: ClassVar[str] = "base"
    title: ClassVar[str] = "base forecast"
    cycles: CycleRules = field(default_factory=CycleRules)
    """How much history is read, and which cycles it is taken to have."""
    profile: Profile = field(default_factory=Profile)
    """Each window's level, seasonal profile and typical error."""

    def learn(self, histories: list[np.ndarray], horizon: int, season: int) -> None:
        """Set fields from the training period. It is called again for each refit. By default it does nothing.

        Args:
            histories: Each series' target, with NaN for gaps.
            horizon: The steps to forecast.
            season: The steps in a seasonal cycle; 1 if there is none.
        """

    def forecast(self, history: np.ndarray, horizon: int, season: int) -> np.ndarray:
        """The next `horizon` values of one series.

        Args:
            history: All of its target before the origin, with NaN for gaps. It has at least one value.
            horizon: The steps to forecast.
            season: The steps in a seasonal cycle; 1 if there is none.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forecast(self, history, horizon, season).")

    # tftexp's own options replace the methods below, and so work on whole batches.

    def season_of(self, schema: Schema) -> int:
        return self.cycles.of(schema).short

    def for_fit(self, effects: str | None = None) -> Self:
        """The settings to fit with, given `model.effects`. With None, those that give the same kind of forecast."""
        return self

    def fitted_to(self, panel: Panel, ends: np.ndarray) -> Self:
        """On the steps of each series before `ends[series]`."""
        fitted = copy.deepcopy(self)
        histories = [np.array(panel.history(series)[:end]) for series, end in enumerate(ends) if end]
        fitted.learn(histories, panel.schema.horizon, panel.schema.season)
        return fitted

    def shown_inputs(self) -> set[str]:
        """Which of `features.inputs` say something with this base."""
        return {"base"}

    def summarise(self, windows: Lookback, length: int) -> Summary:
        """The summary's history has at least `length` steps."""
        summary, panel = self._plain_summary(windows, length), windows.panel
        forecasts, horizon = np.empty(summary.expected.shape), panel.schema.horizon
        for row, series in enumerate(windows.series):
            history = np.array(windows.past(row))
            forecast = np.asarray(self.forecast(history, horizon, panel.schema.season), np.float64)
            if forecast.shape != (horizon,) or not np.isfinite(forecast).all():
                raise InputError(
                    f"{type(self).__name__}.forecast must return {horizon} finite numbers, but after {len(history)} "
                    f"steps of {panel.labels[series]} it returned {np.array2string(forecast, threshold=6)}."
                )
            forecasts[row] = forecast
        return replace(summary, adjusted=forecasts)

    def summaries(self, windows: Lookback) -> Iterator[Summary]:
        """Of any number of windows, a batch at a time."""
        size = min(_BATCH_WINDOWS, math.ceil(_BATCH_POINTS / windows.panel.schema.horizon))
        for start in range(0, len(windows.series), size):
            yield self.summarise(windows.take(slice(start, start + size)), 0)

    def _plain_summary(self, windows: Lookback, length: int) -> Summary:
        """Of the target as it is, with its seasonal profile as the forecast."""
        panel, series, origins, _, firsts = windows
        season, horizon = self.season_of(panel.schema), panel.schema.horizon
        span, length = self.cycles.span(season, horizon), max(length, self.cycles.of(panel.schema).history)
        steps = origins[:, None] + np.arange(-max(length, span), 0)
        values = np.where(steps >= firsts[:, None], observe(panel, series, steps, origins), np.nan)
        raw = values[:, -span:].copy()
        for row in np.flatnonzero(np.isnan(raw).all(axis=1)):
            earlier = panel.history(series[row])[: origins[row]]
            earlier = earlier[~np.isnan(earlier)]
            raw[row, -1] = earlier[-1] if len(earlier) else 0.0
        stats = self.profile.statistics(raw, fill_seasons(raw.reshape(len(raw), -1, season)))
        whole, expected = (len(series), length + horizon), stats.seasonal(np.arange(horizon))
        return Summary(
            History(values[:, -length:], np.ones(whole), np.zeros(whole), None),
            stats,
            expected,
            adjusted=expected,
            regressors=np.zeros((*expected.shape, 0)),
            long_cycle=np.zeros_like(expected),
            step_scale=np.broadcast_to(self._least_scale(windows, stats), expected.shape),
            observations=(~np.isnan(raw)).sum(axis=1, keepdims=True),
            offset=np.zeros_like(expected),
            centre=stats.level,
            input_scale=stats.input_scale,
        )

    def _least_scale(self, windows: Lookback, stats: WindowStats) -> np.ndarray:
        """The output scale, raised after a flat stretch: a series that has moved before may move again."""
        scale = stats.output_scale.copy()
        for row in np.flatnonzero(np.fmax.reduce(stats.raw, axis=1) == np.fmin.reduce(stats.raw, axis=1)):
            earlier = windows.past(int(row))
            changes = np.abs(np.diff(earlier[~np.isnan(earlier)]))
            scale[row] = max(scale[row, 0], self.profile.flat_share * changes.mean() if len(changes) else 0)
        return scale
