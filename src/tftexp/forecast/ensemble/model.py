"""The model that users get: its members' forecasts averaged, calibrated and bounded.

This is the only place where forecasts are post-processed. Selection, the backtest, forecast.csv and serving all call
`Ensemble.predict`, so a served forecast cannot differ from a backtested one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.ensemble.calibration import Calibration, Calibrator
from tftexp.forecast.ensemble.dependence import Dependence, TotalRules
from tftexp.forecast.ensemble.updating import Updating, WindowSet
from tftexp.forecast.ensemble.weights import Weighting
from tftexp.forecast.evaluate.bounds import Bounds, bounded, exact_zeros, lower_bounds, never_falling
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.models.base import ForecastModel, LoadOptions
from tftexp.forecast.models.registry import get_family, load_model
from tftexp.forecast.stage import from_data, to_data

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel


@dataclass
class Rules:
    weights: Weighting = field(default_factory=Weighting)
    """Which models are averaged, and with which weights."""
    calibration: Calibrator = field(default_factory=Calibrator)
    """How the intervals are fitted to the validation period."""
    updating: Updating = field(default_factory=Updating)
    """How a saved model follows its own errors on rows that it has not trained on."""
    totals: TotalRules = field(default_factory=TotalRules)
    """How errors are taken to move together, for the intervals of totals."""
    peers: list[int] = field(default_factory=lambda: [5, 20])
    """The least and the most similar series whose forecasts are pooled for a series without history."""
    running_total: int = 10
    """A series that has not fallen in this many horizons, and at least 100 steps, is forecast never to. 0 is off."""
    sparse_steps: int = 365
    """A quantile near zero becomes zero if it was so over this many steps of the series' history. 0 is off."""
    stray: float = 1.0
    """A refit is dropped if it moves the median by more than this many half-widths of the validated 80% interval."""
    refit_harm: float = 0.1
    """Or if its loss is this share above the validated model's, on held-out windows that it has now trained on."""


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[ForecastModel]
    calibration: Calibration = field(default_factory=Calibration)
    median: ForecastModel | None = None
    """In some stored models: its median replaces that of the members, which then give only the spread around it."""
    weights: Sequence[float] | None = None
    """Of the members. They add up to 1; None is equal weights."""
    bounds: Bounds = (None, None)
    trained_until: int | None = None
    """The first point of the timeline that no member has trained on. Errors from there on update weights and widths."""
    dependence: Dependence | None = None
    """The errors from which totals get their intervals."""
    rules: Rules = field(default_factory=Rules)

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        forecast = self._updated(panel, series, origins)
        if (self.bounds[0] or 0) <= 0:
            forecast = exact_zeros(forecast, panel, series, origins, self.rules.sparse_steps)
        return never_falling(forecast, panel, series, origins, self.rules.running_total)

    def _updated(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        windows = self.windows(panel, series, origins)
        every = (panel, windows.series, windows.origins)
        forecasts = [member.predict(*every) for member in self.members]
        median = None if self.median is None else self.median.predict(*every).median
        weights, lower = self.weights or [1.0] * len(forecasts), lower_bounds(*every)
        forecast = self._calibrated(_average(forecasts, np.array(weights)[:, None]), median, lower)
        if not windows.updates:
            return forecast

        asked, factors = windows.asked, windows.width_factors(panel, forecast)[:, None, None]
        if len(forecasts) > 1:
            updated = windows.member_weights(panel, forecasts, weights)
            forecast = _average([one.take(asked) for one in forecasts], updated)
            forecast = self._calibrated(forecast, None if median is None else median[asked], lower[asked])
        else:
            forecast = forecast.take(asked)
        centre = forecast.median[..., None]
        stretched = replace(forecast, quantiles=centre + factors * (forecast.quantiles - centre))
        return self._within_bounds(forecast, stretched, lower[asked])

    def _calibrated(self, forecast: Forecast, median: np.ndarray | None, lower: np.ndarray) -> Forecast:
        # The factors were fitted to bounded forecasts, and stretching can cross a bound again.
        forecast = bounded(forecast if median is None else _recentred(forecast, median), lower, self.bounds)
        return self._within_bounds(forecast, self.calibration.apply(forecast), lower)

    def _within_bounds(self, before: Forecast, stretched: Forecast, lower: np.ndarray) -> Forecast:
        if self.calibration.keeps_bounds:
            least = lower[:, None, None] if self.bounds[0] is None else self.bounds[0]
            most = np.inf if self.bounds[1] is None else self.bounds[1]
            on_bound = (before.quantiles == least) | (before.quantiles == most)
            stretched = replace(stretched, quantiles=np.where(on_bound, before.quantiles, stretched.quantiles))
        return bounded(stretched, lower, self.bounds)

    def windows(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> WindowSet:
        """The windows that the members must forecast for these."""
        return WindowSet.of(panel, series, origins, self.trained_until, self.rules.updating)

    def save_parts(self, folder: Path) -> dict[str, Any]:
        """Save each model into a subfolder, and return the manifest that `load` needs."""
        for index, member in enumerate(self.members):
            member.save(folder / "members" / str(index))
        if self.median is not None:
            self.median.save(folder / "median")
        if self.dependence is not None:
            self.dependence.save(folder / "errors")
        return {
            "members": len(self.members),
            "median": None if self.median is None else "median",
            "calibration": self.calibration.to_json(),
            "weights": self.weights and list(self.weights),
            "bounds": list(self.bounds),
            "trained_until": self.trained_until,
            "errors": self.dependence is not None,
            "rules": to_data(self.rules),
        }


def member_folders(folder: Path, manifest: dict[str, Any]) -> list[Path]:
    return [folder / "members" / str(index) for index in range(manifest["members"])]


def load(folder: Path, manifest: dict[str, Any], options: LoadOptions) -> Ensemble:
    members = [load_model(member, options) for member in member_folders(folder, manifest)]
    rules = from_data(Rules, manifest["rules"])
    return Ensemble(
        members,
        Calibration.from_json(manifest["calibration"]),
        manifest["median"] and _base_alone(load_model(folder / manifest["median"], options)),
        manifest["weights"],
        tuple(manifest["bounds"]),
        manifest["trained_until"],
        Dependence.load(folder / "errors", rules.totals) if manifest["errors"] else None,
        rules,
    )


def _base_alone(model: Any) -> ForecastModel:
    none: Any = get_family("none")
    return model if isinstance(model, none.model) else none.model(none.config(), model.preprocessor.stages.base)


def _average(forecasts: Sequence[Forecast], weights: np.ndarray) -> Forecast:
    """`weights` is [member, window] or [member, 1]."""
    if len({forecast.levels for forecast in forecasts}) > 1:
        raise ValueError("Forecasts with different quantile levels cannot be averaged.")
    pairs, total = list(zip(weights[..., None], forecasts, strict=True)), weights.sum(axis=0)[:, None]
    quantiles = sum(weight[..., None] * np.sort(forecast.quantiles, axis=-1) for weight, forecast in pairs)
    means = [weight * forecast.mean for weight, forecast in pairs if forecast.mean is not None]
    mean = sum(means) / total if len(means) == len(forecasts) else None
    return Forecast(quantiles / total[..., None], forecasts[0].levels, mean)


def _recentred(forecast: Forecast, median: np.ndarray) -> Forecast:
    mean = None if forecast.mean is None else forecast.mean - forecast.median + median
    return Forecast(forecast.quantiles - forecast.median[..., None] + median[..., None], forecast.levels, mean)
