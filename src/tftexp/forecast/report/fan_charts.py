"""The data of the report's fan charts, packed so that thousands of series fit in one page."""

import base64
import json
import math
from typing import Any, NamedTuple

import numpy as np

from tftexp.forecast.data.panel import Panel, id_prefix
from tftexp.forecast.evaluate.backtest import CHOSEN, SEASONAL, Backtest, finite
from tftexp.forecast.evaluate.forecast import DECILES, Forecast

BUDGET = 7_600_000
"""Bytes for all series together."""
MISSING = 0xFFFF
"""Values are stored as 16-bit multiples of a power of ten that suits their series. This code marks a gap."""
MAX_WINDOWS = 3


class Future(NamedTuple):
    """The forecast of the steps after the history, for the series that have one."""

    series: np.ndarray
    forecast: Forecast


def pack_fan_charts(panel: Panel, backtest: Backtest | None, future: Future | None, metric: str) -> dict[str, Any]:
    """Pack each series' recent history, its latest test forecasts and its future.

    With many series, each gets less history and one test forecast. If that is still too much, series are left
    out, but never the featured ones: the best, the typical and the worst.
    """
    horizon = panel.schema.horizon
    windows: list[list[tuple[int, np.ndarray]]] = [[] for _ in range(len(panel))]
    scores: dict[int, list[float]] = {}
    if backtest is not None:
        actuals = backtest.actuals
        for series, origin, forecast in zip(
            actuals.series, actuals.origins, backtest.forecasts[CHOSEN].deciles, strict=True
        ):
            windows[series] = [*windows[series], (int(origin), forecast)][-MAX_WINDOWS:]
        pairs = np.column_stack([backtest.by_series(model)[metric] for model in (CHOSEN, SEASONAL)])
        for series, pair in zip(backtest.series.tolist(), pairs, strict=True):
            if finite(pair[0]) is not None:
                scores[series] = [float(f"{score:.6g}") for score in pair]
    ahead = {}
    if future is not None:  # A step that never occurs has no forecast.
        occurs = np.where(panel.closed_steps(future.series, panel.lengths[future.series]), np.nan, 1)
        forecasts = zip(future.forecast.deciles * occurs[..., None], future.forecast.expected * occurs, strict=True)
        ahead = dict(zip(future.series.tolist(), forecasts, strict=True))
    ranked = sorted(scores, key=scores.__getitem__)
    featured = {"best": ranked[0], "typical": ranked[len(ranked) // 2], "worst": ranked[-1]} if len(ranked) > 1 else {}

    context = min(max(3 * horizon, panel.schema.season + horizon, 24), 500)
    values = len(panel) * context + (sum(map(len, windows)) + len(ahead)) * horizon * 4
    if values * 8 / 3 + 150 * len(panel) > BUDGET:
        context, windows = context // 3, [own[-1:] for own in windows]
    for series, (deciles, _) in ahead.items():
        windows[series].append((int(panel.lengths[series]), deciles))
    columns = [DECILES.index(level) for level in (0.1, 0.5, 0.9)]

    packed: dict[int, dict[str, Any]] = {}
    axes: dict[tuple[int, int], int] = {}
    labels: list[list[str]] = []
    size = 0
    for series in dict.fromkeys([*featured.values(), *range(len(panel))]):
        if size > BUDGET and series not in featured.values():
            break
        length = int(panel.lengths[series])
        first = max(0, min([length, *(origin for origin, _ in windows[series])]) - context)
        span = (int(panel.starts[series]) + first, length - first + horizon)
        if span not in axes:
            axes[span] = len(labels)
            labels.append(_labels(panel, series, first, span[1]))
            size += len(json.dumps(labels[-1]))
        fans = [forecast[:, columns].T.reshape(-1) for _, forecast in windows[series]]
        fans += [ahead[series][1]] if series in ahead else []
        packed[series] = {
            "ids": [str(values[series]) for values in panel.ids.values()],
            "axis": axes[span],
            "history": length - first,
            "origins": [origin - first for origin, _ in windows[series]],
            "scores": scores.get(series),
            **_quantise(np.concatenate([panel.actual(panel.offsets[series] + np.arange(first, length)), *fans])),
        }
        # In the page, each of these characters takes six.
        size += len(json.dumps(packed[series])) + 5 * sum(map("".join(packed[series]["ids"]).count, "<>&'"))
    order = sorted(packed)
    return {
        "horizon": horizon,
        "dated": panel.schema.freq != "step",
        "missing": MISSING,
        "keys": [*panel.schema.ids, panel.schema.time],
        "prefixes": [id_prefix(name) for name in panel.ids],
        "target": panel.schema.target,
        "axes": labels,
        "series": [packed[series] for series in order],
        "featured": {name: order.index(series) for name, series in featured.items()},
    }


def _labels(panel: Panel, series: int, first: int, count: int) -> list[str]:
    times = panel.times(np.full(count, series), first + np.arange(count))
    if panel.schema.freq == "step":
        return [str(time) for time in times]
    days = panel.schema.timeline.days
    pattern = "%Y-%m-%d" if days >= 1 else "%Y-%m-%d %H:%M" if days >= 1 / 1440 else "%Y-%m-%d %H:%M:%S"
    return list(times.strftime(pattern))


def _quantise(values: np.ndarray) -> dict[str, Any]:
    """To about four digits of the range. A series that hardly moves gets up to ten digits of its size."""
    low, high = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)]).tolist()
    span = max(high - low, 1e-6 * max(-low, high)) if high > low else abs(high)
    power = math.ceil(math.log10(span / 5000)) if span else 0
    units = np.rint(values / 10.0**power)
    least = int(np.rint(low / 10.0**power))
    codes = np.nan_to_num(units - least, nan=MISSING).astype("<u2")
    return {"low": least, "power": power, "values": base64.b64encode(codes.tobytes()).decode()}
