"""The networks' variable weights and attention as tables, averaged over the members of an ensemble."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tftexp.forecast.data.config import default_batch_size
from tftexp.forecast.data.panel import Panel

GROUPS = {"past": "From the past", "future": "Known in advance", "static": "Fixed for a series"}
_BATCHES, _MAX_BARS = 4, 8
_PLAIN_NAMES = {
    "{target}": "its recent values",
    "{target}, a season earlier": "its value a season earlier",
    "{target}, in earlier cycles": "its longer cycle, such as the year",
    "{target}, noise against level": "how much it fluctuates",
    "{target}, not observed": "gaps in its history",
    "{target}, length of history": "the length of its history",
    "{target}, linear forecast": "the linear forecast",
    "steps from the origin": "how far back or ahead a step is",
    "time of year (sine)": "time of year",
    "time of year (cosine)": "time of year",
}


def recent_windows(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """A fixed sample of series and origins from the later half of the history, where known covariates are all given."""
    generator = np.random.default_rng(0)
    series = generator.integers(len(panel), size=_BATCHES * default_batch_size(panel.schema.horizon))
    last = np.maximum(panel.lengths[series] - panel.schema.horizon, 1)
    return series, generator.integers((last + 1) // 2, last, endpoint=True)


def importance_table(explanations: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """`group`, `input` and `weight`, heaviest first within each group. A group's weights add up to 1."""
    rows = []
    for group in GROUPS:
        weights = pd.DataFrame([explanation[group] for explanation in explanations]).fillna(0).mean()
        rows += [(group, name, weight) for name, weight in weights.sort_values(ascending=False, kind="stable").items()]
    return pd.DataFrame(rows, columns=["group", "input", "weight"])


def drivers(importances: pd.DataFrame, target: str) -> dict[str, list[tuple[str, float]]]:
    """Under each group's heading, its heaviest inputs in plain words."""
    names = {name.format(target=target): plain for name, plain in _PLAIN_NAMES.items()}
    groups = {}
    for group, rows in importances.groupby("group", sort=False):
        weights = rows["weight"].groupby(rows["input"].replace(names)).sum().sort_values(ascending=False, kind="stable")
        bars = list(weights.items())
        if len(rest := weights.iloc[_MAX_BARS - 1 :]) > 1:
            bars[_MAX_BARS - 1 :] = [(f"{len(rest)} other inputs", rest.sum())]
        groups[GROUPS[str(group)]] = bars
    return groups


def attention_table(explanations: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """`lag` and `weight`; lag 1 is the last step of history. Beyond its own context, a member gives no weight."""
    weights = pd.DataFrame([list(explanation["attention"]) for explanation in explanations]).fillna(0).mean()
    return pd.DataFrame({"lag": np.arange(1, len(weights) + 1), "weight": weights.to_numpy()})
