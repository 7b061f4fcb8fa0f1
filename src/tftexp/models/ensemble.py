"""The model that users get: its members' forecasts averaged, calibrated and bounded.

This is the only place where forecasts are post-processed. Selection, the backtest, forecast.csv and serving all call
`Ensemble.predict`, so a served forecast cannot differ from a backtested one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.evaluate.bounds import bounded, lower_bounds
from tftexp.evaluate.calibration import Calibration
from tftexp.evaluate.forecast import Forecast
from tftexp.files import atomic, write_json
from tftexp.models.base import MANIFEST, VERSION, ForecastModel, LoadOptions
from tftexp.models.registry import load_model

if TYPE_CHECKING:
    from tftexp.data.panel import Panel


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[ForecastModel]
    calibration: Calibration = field(default_factory=Calibration)
    median: ForecastModel | None = None
    """A model whose median replaces that of the members. They then give only the spread around it."""

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        forecast = _average([member.predict(panel, series, origins) for member in self.members])
        if self.median is not None:
            forecast = _recentred(forecast, self.median.predict(panel, series, origins).median)
        # The factors were fitted to bounded forecasts, and stretching can cross the bound again.
        lower = lower_bounds(panel, series, origins)
        return bounded(self.calibration.apply(bounded(forecast, lower)), lower)

    def save(self, folder: Path) -> None:
        with atomic(folder) as scratch:
            write_json(scratch / MANIFEST, {"family": "ensemble", **self.save_parts(scratch)}, version=VERSION)

    def save_parts(self, folder: Path) -> dict[str, Any]:
        """Save each model into a subfolder, and return the manifest that `load` needs."""
        for index, member in enumerate(self.members):
            member.save(folder / "members" / str(index))
        if self.median is not None:
            self.median.save(folder / "median")
        return {
            "members": len(self.members),
            "median": self.median is not None,
            "calibration": self.calibration.to_json(),
        }


def member_folders(folder: Path, manifest: dict[str, Any]) -> list[Path]:
    return [folder / "members" / str(index) for index in range(manifest["members"])]


def load(folder: Path, manifest: dict[str, Any], options: LoadOptions) -> Ensemble:
    members = [load_model(member, options) for member in member_folders(folder, manifest)]
    median = load_model(folder / "median", options) if manifest["median"] else None
    return Ensemble(members, Calibration.from_json(manifest["calibration"]), median)


def _average(forecasts: Sequence[Forecast]) -> Forecast:
    if len({forecast.levels for forecast in forecasts}) > 1:
        raise ValueError("Forecasts with different quantile levels cannot be averaged.")
    means = [forecast.mean for forecast in forecasts if forecast.mean is not None]
    quantiles = sum(np.sort(forecast.quantiles, axis=-1) for forecast in forecasts) / len(forecasts)
    mean = np.mean(means, axis=0) if len(means) == len(forecasts) else None
    return Forecast(np.asarray(quantiles), forecasts[0].levels, mean)


def _recentred(forecast: Forecast, median: np.ndarray) -> Forecast:
    mean = None if forecast.mean is None else forecast.mean - forecast.median + median
    return Forecast(forecast.quantiles - forecast.median[..., None] + median[..., None], forecast.levels, mean)
