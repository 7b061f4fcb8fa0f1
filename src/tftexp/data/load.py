"""Read a table into a panel."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tftexp.data.builtin import built_in_table
from tftexp.data.calendar import calendar_categories, calendar_values, choose_calendar
from tftexp.data.config import DataConfig
from tftexp.data.panel import Panel
from tftexp.data.periods import cut_periods
from tftexp.data.schema import BLOCKS, Schema
from tftexp.data.timeline import HOUR, Timeline


def load_panel(config: DataConfig, frame: pd.DataFrame | None = None) -> Panel:
    built_in = frame is None and config.path is None
    if built_in:
        frame, horizon, season = built_in_table(config.name)
        config = replace(config, time="step", ids="series", target="value", freq="step", season=season)
        config = replace(config, horizon=config.horizon or horizon)
    frame = _read(config.path if frame is None else frame)
    timeline = {
        "step": Timeline("step"),
        "h": Timeline("tick", HOUR),
        "D": Timeline("day"),
        "B": Timeline("weekday"),
        "MS": Timeline("month"),
    }[config.freq]
    season, ids = config.season or timeline.season, config.names("ids") or []
    calendar = choose_calendar(timeline, season, len(frame), None, frame.columns)
    categories = calendar_categories(calendar, season)
    blocks = {block: [] for block in BLOCKS}
    for role in ("static", "known", "past"):
        for name in (ids if role == "static" and not built_in else []) + (config.names(role) or []):
            real = name not in ids and pd.api.types.is_numeric_dtype(frame[name])
            blocks[f"{role}_{'real' if real else 'cat'}"].append(name)
            if not real:
                categories[name] = sorted(set(frame[name].dropna().astype(str)))
    for name in calendar:
        blocks["known_cat" if name in categories else "known_real"].append(name)
    schema = Schema(
        timeline,
        season,
        config.horizon,
        config.time,
        ids,
        config.target,
        **blocks,
        calendar=calendar,
        categories=categories,
    )
    panel = load_like(schema, frame)
    panel.facts["built_in"] = built_in
    periods = cut_periods(panel, config)
    panel.facts["periods"] = periods.summary
    panel.notices.extend(periods.notices)
    return panel


def load_like(
    schema: Schema, source: pd.DataFrame | str | Path, future: pd.DataFrame | str | Path | None = None
) -> Panel:
    frame = _read(source) if future is None else pd.concat([_read(source), _read(future)], ignore_index=True)
    time = frame[schema.time]
    instants = time.to_numpy() if schema.freq == "step" else pd.to_datetime(time).to_numpy("M8[us]").astype(np.int64)
    frame = frame.assign(_point=schema.timeline.points(instants))
    groups = list(frame.groupby(schema.ids, observed=True)) if schema.ids else [((), frame)]
    parts, starts = [], []
    for _, group in groups:
        seen = group["_point"][group[schema.target].notna()]
        starts.append(seen.min())
        parts.append(group.set_index("_point").reindex(range(seen.min(), seen.max() + 1 + schema.horizon)))
    rows, firsts = pd.concat(parts), pd.concat([part.iloc[:1] for part in parts])
    sizes = np.array([len(part) for part in parts])
    arrays = {}
    for block in BLOCKS:
        table = firsts if block.startswith("static") else rows
        arrays[block] = np.zeros((len(table), len(getattr(schema, block))), np.int32 if "cat" in block else np.float32)
        for index, name in enumerate(getattr(schema, block)):
            if name in schema.calendar:
                values = calendar_values(name, schema.timeline, rows.index.to_numpy(), schema.season, None)
            elif name in schema.categories:
                values = pd.Index(schema.categories[name]).get_indexer(table[name].astype(str)) + 1
            else:
                values = table[name]
            arrays[block][:, index] = values
    target, lengths = rows[schema.target].to_numpy(np.float64), sizes - schema.horizon
    facts = {
        "source": "table",
        "first": schema.timeline.label(min(starts)),
        "last": schema.timeline.label(frame["_point"].max()),
        "series": len(parts),
        "shortest": int(lengths.min()),
        "longest": int(lengths.max()),
        "missing_steps": max(0, int(lengths.sum()) - len(frame)),
        "missing_values": int(frame[schema.target].isna().sum()),
        "target_sum": float(np.nansum(target)),
    }
    ids = {name: pd.Index([key[i] for key, _ in groups]).tolist() for i, name in enumerate(schema.ids)}
    return Panel(schema, ids, np.append(0, np.cumsum(sizes)), lengths, np.array(starts), target, **arrays, facts=facts)


def _read(source: pd.DataFrame | str | Path) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    return pd.read_parquet(source) if str(source).endswith(".parquet") else pd.read_csv(source)
