"""Read a table into a panel: for training, or as a saved model's training table was read."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.ingest.build.assemble import KEPT_SETTINGS, assemble
from tftexp.forecast.ingest.builtin import built_in_table
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.source import Source, read_table
from tftexp.forecast.ingest.infer.time_column import trained_time
from tftexp.forecast.ingest.table import Table, coded_column
from tftexp.text import format_list, pluralize

_FILE_SETTINGS = ("name", "separator", "encoding", "header_row", "sheet", "decimal", "dayfirst")


def load_panel(config: DataConfig, frame: pd.DataFrame | None = None) -> Panel:
    """Read `frame`, or else `config.path`, or else the built-in set, and check that it can be trained on."""
    if config.horizon is None and (frame is not None or config.path is not None):
        raise InputError("data.horizon is not set. Say how many steps to forecast, such as data.horizon=14.")
    return inspect_table(config, frame)


def inspect_table(config: DataConfig, frame: pd.DataFrame | None = None) -> Panel:
    """As `load_panel`, but a horizon is optional. Without one the panel has no future rows and no splits."""
    context = ReadContext(config)
    panel = assemble(_table(config.path if frame is None else frame, context), config.future, context)
    panel = replace(panel, notices=panel.notices + _outside_bounds(panel, config))
    if not panel.schema.horizon:
        return panel
    splits = split_panel(panel, config)
    return replace(panel, facts={**panel.facts, "periods": splits.summary}, notices=panel.notices + splits.notices)


def load_like(
    schema: Schema, source: Source, future: Source | None = None, origin: object = None, *, learn: bool = False
) -> Panel:
    """Read a later table with the columns, grid and category codes of `schema`. Any length and any series will do.

    The table has the layout trained on, or is long with the columns that results have. Its format may differ.
    With an `origin`, every history ends at that time. To `learn` is to add new categories to the schema.
    """
    context = ReadContext(_settings_of(schema), schema, learn=learn, origin=origin)
    return _assemble_like(schema, read_table(source, context), future, context)


def load_again(schema: Schema, config: DataConfig) -> Panel:
    """Read the table that `config` names, as it was read when it gave `schema`."""
    settings = replace(_settings_of(schema), **{key: getattr(config, key) for key in _FILE_SETTINGS})
    context = ReadContext(settings, schema)
    return _assemble_like(schema, _table(config.path, context), config.future, context)


def _settings_of(schema: Schema) -> DataConfig:
    kept = {key: schema.reading[key] for key in (*KEPT_SETTINGS, "censored") if key in schema.reading}
    return DataConfig(known=schema.inputs, target=schema.target, **kept)


def _assemble_like(schema: Schema, table: Table, future: Source | None, context: ReadContext) -> Panel:
    config, covariates, layout = context.config, schema.inputs, schema.reading.get("layout", "long")
    if table.get(schema.target) and all(map(table.get, schema.ids)):
        layout = "long"
    ids = schema.ids[:-1] if layout == "columns" else schema.ids
    table = _with_constant_ids(table, ids, schema)
    required = [*ids, *covariates, schema.target] if layout == "long" else [*ids, *covariates]
    if lacking := [name for name in required if not table.get(name)]:
        raise InputError(
            f"{table.source} lacks columns that the model was trained with: {format_list(lacking, 20)}. Its columns: "
            f"{format_list(list(table.columns), 20)}.{table.format_hint}"
        )
    time = [column.name for column in trained_time(table, schema, context)] if layout in ("long", "columns") else None
    context = replace(context, config=replace(config, layout=layout, ids=ids, time=time, static=covariates))
    return assemble(table, future, context)


def _outside_bounds(panel: Panel, config: DataConfig) -> list[str]:
    if config.bounds is None:
        return []
    low, high = config.limits()
    outside = (panel.target < (-np.inf if low is None else low)) | (panel.target > (np.inf if high is None else high))
    if not outside.any():
        return []
    cause = (
        f"{panel.schema.target} runs from {np.nanmin(panel.target):g} to {np.nanmax(panel.target):g}, with "
        f"{pluralize(outside.sum(), 'value')} outside data.bounds."
    )
    if 2 * outside.sum() > np.count_nonzero(~np.isnan(panel.target)):
        raise InputError(f"{cause} That is most of them. Give the bounds in the target's own units.")
    return [f"{cause} Forecasts keep within the bounds all the same."]


def _with_constant_ids(table: Table, ids: list[str], schema: Schema) -> Table:
    """Supply an id column that the table lacks, if it had only one value in training."""
    constant = schema.reading.get("lone_ids", {})
    added = {
        name: coded_column(
            name, np.zeros(len(table), np.int32), [str(constant[name])], typed=isinstance(constant[name], str)
        )
        for name in ids
        if name in constant and not table.get(name)
    }
    return replace(table, columns={**table.columns, **added})


def _table(source: Source | None, context: ReadContext) -> Table:
    """`source`, or else the built-in set."""
    config = context.config
    if source is not None:
        return read_table(source, context)
    if config.name is None:
        raise InputError(
            "There is no data. Set data.path to a table, or choose a built-in set such as data=m3_monthly."
        )
    hint = " To read a table of your own, set data.path."
    return replace(read_table(built_in_table(config.name)[0], context), source=config.name, format_hint=hint)
