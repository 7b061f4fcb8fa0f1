"""The data of the report's fan charts, packed so that thousands of series fit in one page."""

import base64
import json
from typing import Any

import numpy as np

from tftexp.data.panel import Panel
from tftexp.evaluate.backtest import CHOSEN, SEASONAL, Backtest, finite
from tftexp.evaluate.forecast import DECILES

BUDGET = 8_500_000
"""Bytes for all series together."""
MISSING = 0xFFFF
"""Values are stored as 16-bit steps across their series' range, finer than any screen. This code marks a gap."""
MAX_NAME = 200
MAX_WINDOWS = 3


def pack_fan_charts(
    panel: Panel, backtest: Backtest | None, future: dict[int, np.ndarray], metric: str
) -> dict[str, Any]:
    """Pack each series' recent history, its latest test forecasts and the deciles of its forecast in `future`.

    With many series, each gets less history and one band. If that is still too much, series are left out, but never
    the featured ones: the best, the typical and the worst.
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
    for series, forecast in future.items():
        windows[series].append((int(panel.lengths[series]), forecast))
    ranked = sorted(scores, key=scores.__getitem__)
    featured = {"best": ranked[0], "typical": ranked[len(ranked) // 2], "worst": ranked[-1]} if len(ranked) > 1 else {}

    context = min(max(3 * horizon, 2 * panel.schema.season, 24), 500)
    levels = [0.1, 0.3, 0.5, 0.7, 0.9]
    values = len(panel) * context + sum(map(len, windows)) * horizon * (1 + len(levels))
    if values * 8 / 3 + 150 * len(panel) > BUDGET:
        context, levels = context // 2, [0.1, 0.5, 0.9]
    columns = [DECILES.index(level) for level in levels]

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
        packed[series] = {
            "name": panel.labels[series][:MAX_NAME],
            "axis": axes[span],
            "history": length - first,
            "origins": [origin - first for origin, _ in windows[series]],
            "scores": scores.get(series),
            **_quantise(np.concatenate([panel.actual(panel.offsets[series] + np.arange(first, length)), *fans])),
        }
        # In the page, each of these characters takes six.
        size += len(json.dumps(packed[series])) + 5 * sum(map(packed[series]["name"].count, "<>&'"))
    order = sorted(packed)
    return {
        "horizon": horizon,
        "season": panel.schema.season,
        "levels": levels,
        "missing": MISSING,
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
    low = float(np.nanmin(values))
    step = float(np.nanmax(values) - low) / (MISSING - 1)
    codes = np.nan_to_num(np.rint((values - low) / (step or 1.0)), nan=MISSING).astype("<u2")
    return {"low": low, "step": float(f"{step:.8g}"), "values": base64.b64encode(codes.tobytes()).decode()}
