"""What a trial minimises. The driver imports this module, so it imports no torch."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tftexp.errors import InputError
from tftexp.evaluate.forecast import Forecast
from tftexp.evaluate.metrics import Actuals, score

if TYPE_CHECKING:
    from omegaconf import DictConfig

LOSSES = ("blend", "wql", "mase")
SIZE = "parameters"


def objectives(cfg: DictConfig) -> list[str]:
    """`task.objective` as a list. The first is the validation loss, which prunes, stops early and picks the epoch."""
    value = cfg.task.objective
    names = [str(name) for name in value] if hasattr(value, "append") else [str(value)]
    if not names or names[0] not in LOSSES or not set(names) <= {*LOSSES, SIZE} or len(set(names)) < len(names):
        raise InputError(
            f"task.objective is {value!r}, but it must be one of {', '.join(LOSSES)}, or a list that starts with one "
            f"of them and may go on with the others and {SIZE}, such as [blend,{SIZE}]."
        )
    return names


def losses(actuals: Actuals, forecast: Forecast) -> dict[str, float]:
    """Each of `LOSSES`; all NaN if any forecast is not finite.

    The blend is the geometric mean of MASE and WQL, so a gain of 1% in either counts the same. MASE is undefined when
    no series ever changed, and WQL when all actuals are zero; the other then stands in, or else the MAE. Which one
    does depends on the data alone, so trials stay comparable.
    """
    if not forecast.is_finite:
        return dict.fromkeys(LOSSES, math.nan)
    scores = score(actuals, forecast)
    mase, wql = (
        next(scores[name] for name in (*order, "mae") if not math.isnan(scores[name]))
        for order in (("mase", "wql"), ("wql", "mase"))
    )
    return {"blend": math.sqrt(mase * wql), "wql": wql, "mase": mase}
