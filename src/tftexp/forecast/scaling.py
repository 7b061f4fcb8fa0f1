"""The `scaler` group: the zero and the unit in which a model sees each window. No scaler is fitted to the table."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tftexp.forecast.base import Base, Summary
from tftexp.forecast.stage import Stage


@dataclass
class Scaler(Stage):
    """Base class of the scalers. Implement `measure`, and choose it with `scaler=custom`.

    Its dataclass fields are its config keys, and a saved model keeps them.

    Example:
        >>> import numpy as np, tftexp
        >>> class Range(tftexp.Scaler):
        ...     def measure(self, context):
        ...         low, high = np.nanmin(context, axis=1), np.nanmax(context, axis=1)
        ...         return low, high - low
    """

    group: ClassVar[str] = "scaler"
    input_limit: float | None = 10.0
    """Scaled inputs are cut off here, so that a spike can neither overflow half precision nor swamp the others."""
    target_limit: float | None = 100.0
    """A network's scaled target is cut off here. The quantile loss's gradient depends only on the error's sign."""

    def measure(self, context: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each window's centre and scale. Where the scale is 0, the base's typical error takes its place.

        Args:
            context: [window, step]: the target before the origin, with NaN for gaps. Each row has a value.
        """
        raise NotImplementedError(f"{type(self).__name__} must define measure(self, context).")

    def apply(self, summary: Summary, base: Base, context_length: int) -> Summary:
        context = summary.history.adjusted[:, -context_length:].copy()
        empty = np.isnan(context).all(axis=1)
        context[empty, -1] = summary.stats.level[empty, 0]
        centre, scale = (np.reshape(values, (-1, 1)) for values in self.measure(context))
        return replace(
            summary,
            centre=centre,
            input_scale=np.where(scale > 0, scale, summary.input_scale),
            step_scale=np.where(scale > 0, scale, summary.step_scale),
            adjusted=summary.adjusted
            if "base" in base.shown_inputs()
            else np.broadcast_to(centre, summary.adjusted.shape),
        )


@dataclass
class ErrorScaler(Scaler):
    """Inputs are measured from the last season's mean, and the output in units of the base's typical error."""

    name: ClassVar[str] = "error"

    def apply(self, summary: Summary, base: Base, context_length: int) -> Summary:
        return summary


@dataclass
class StandardScaler(Scaler):
    """The mean and the standard deviation of each window's context."""

    name: ClassVar[str] = "standard"

    def measure(self, context: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        varies = np.nanmax(context, axis=1) > np.nanmin(context, axis=1)  # Rounding gives a constant some deviation.
        return np.nanmean(context, axis=1), np.nanstd(context, axis=1) * varies


@dataclass
class RobustScaler(Scaler):
    """The median of each window's context, and the mean distance from it."""

    name: ClassVar[str] = "robust"

    def measure(self, context: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        median = np.nanmedian(context, axis=1)
        return median, np.nanmean(np.abs(context - median[:, None]), axis=1)


@dataclass
class NoScaler(Scaler):
    """The target as it is. This suits only series that lie near zero and vary by about one."""

    name: ClassVar[str] = "none"
    input_limit: float | None = None
    target_limit: float | None = None

    def measure(self, context: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(context)), np.ones(len(context))
