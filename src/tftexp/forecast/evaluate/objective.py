"""What a trial minimises. The driver imports this module, so it imports no torch."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals, pinball, score

if TYPE_CHECKING:
    from omegaconf import DictConfig

LOSSES = ("blend", "wql", "mase", "rmse")
STOCK, SIZE = "stock", "parameters"


def objectives(cfg: DictConfig) -> list[str]:
    """`task.objective` as a list. The first is the validation loss, which prunes, stops early and picks the epoch.

    `stock` comes with its level, as in "stock 0.95".
    """
    value = cfg.task.objective
    names = [str(name) for name in value] if hasattr(value, "append") else [str(value)]
    known = (*LOSSES, STOCK)
    if not names or names[0] not in known or not set(names) <= {*known, SIZE} or len(set(names)) < len(names):
        raise InputError(
            f"task.objective is {value!r}, but it must be one of {', '.join(known)}, or a list that starts with one "
            f"of them and may go on with the others and {SIZE}, such as [blend,{SIZE}]."
        )
    level = _service_level(cfg.task, STOCK in names)
    return [f"{STOCK} {level}" if name == STOCK else name for name in names]


def stock_level(objective: str) -> float | None:
    return float(objective.removeprefix(STOCK)) if objective.startswith(STOCK) else None


def _service_level(task: DictConfig, needed: bool) -> float | None:
    """Ordering the quantile at ratio / (1 + ratio) has the least expected cost, as in the newsvendor problem."""
    given = {key: value for key in ("service_level", "cost_ratio") if (value := task.get(key)) is not None}
    if given and not needed:
        raise InputError(f"task.{next(iter(given))} has no effect on this objective. Add task.objective={STOCK}.")
    if not needed:
        return None
    if len(given) != 1:
        raise InputError(
            f"task.objective={STOCK} needs exactly one of task.service_level, such as 0.95, and task.cost_ratio, the "
            "cost of a unit short over that of a unit too many."
        )
    ((key, value),) = given.items()
    is_level = key == "service_level"
    if type(value) not in (int, float) or not 0.001 <= value <= (0.999 if is_level else 999):
        raise InputError(f"task.{key}={value} must be {'a share from 0.001 to 0.999' if is_level else '0.001 to 999'}.")
    return float(value) if is_level else round(value / (1 + value), 3)


def losses(actuals: Actuals, forecast: Forecast, *wanted: str) -> dict[str, float]:
    """Each of `LOSSES`, and a stock objective that is `wanted`; all NaN if any forecast is not finite.

    The blend is the geometric mean of MASE and WQL, so a gain of 1% in either counts the same. MASE is undefined when
    no series ever changed, and WQL when all actuals are zero; the other then stands in, or else the MAE. Which one
    does depends on the data alone, so trials stay comparable.

    The stock loss is the cost of ordering the quantile at its level. Like WQL, it is a share of the demand.
    """
    if not forecast.is_finite:
        return dict.fromkeys((*LOSSES, *wanted), math.nan)
    scores = score(actuals, forecast)
    mase, wql = (
        next(scores[name] for name in (*order, "mae") if not math.isnan(scores[name]))
        for order in (("mase", "wql"), ("wql", "mase"))
    )
    stock = {name: _stock_loss(actuals, forecast, level) for name in wanted if (level := stock_level(name))}
    return {"blend": math.sqrt(mase * wql), "wql": wql, "mase": mase, "rmse": scores["rmse"], **stock}


def _stock_loss(actuals: Actuals, forecast: Forecast, level: float) -> float:
    # Only a point forecast lacks the level.
    ordered = forecast.at(level) if level in forecast.levels.values else forecast.median
    demand = actuals.values[actuals.observed]
    short = demand - ordered[actuals.observed]
    return float(2 * pinball(short, level).sum() / (np.abs(demand).sum() or len(demand)))
