"""Share the work of forecasting among a trial's ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.evaluate.forecast import Forecast

if TYPE_CHECKING:
    from tftexp import Trial
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.models.base import Predictor


def predict_on_ranks(
    model: Predictor, trial: Trial, panel: Panel, series: np.ndarray, origins: np.ndarray, chunk: int, of: str = ""
) -> Forecast:
    """Collective: every rank gets the whole forecast.

    The chunks do not depend on the number of ranks, so neither do the batches, nor any bit of the result. `of` ends the
    line that shows the progress.
    """
    firsts = np.array_split(np.arange(0, len(series), chunk), trial.world_size)[trial.rank]
    parts = [model.predict(panel, series[:0], origins[:0])]
    for first in firsts:
        parts.append(model.predict(panel, series[first : first + chunk], origins[first : first + chunk]))
        trial.processed["windows"] += len(parts[-1])
        trial.status(f"{(len(parts) - 1) / len(firsts):.0%} of {len(series):,} forecasts{of}")
    own = Forecast.concatenate(parts)
    mean = None if own.mean is None else trial.gather(own.mean).numpy()
    return Forecast(trial.gather(own.quantiles).numpy(), own.levels, mean)


def map_on_ranks(trial: Trial, function: Callable[[Any], float], scenarios: Sequence[Any]) -> list[float]:
    """Collective: every rank gets the function's value for each scenario, in order."""
    own, values = np.array_split(np.arange(len(scenarios)), trial.world_size)[trial.rank], []
    for index in own:
        values.append(function(scenarios[index]))
        trial.status(f"{len(values) / len(own):.0%} of {len(scenarios)} scenarios")
    return trial.gather(np.array(values, np.float64)).tolist()
