"""A DataFrame as a file in the sweep's folder, from which it is read like any table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tftexp.errors import InputError
from tftexp.files import atomic
from tftexp.forecast.ingest.formats.arrow import from_frame
from tftexp.forecast.ingest.formats.source import Source
from tftexp.forecast.pipeline.stored import digest


def stored_table(table: Source, folder: Path) -> Path:
    """A DataFrame is named by its content, so that a resume with other data, which is refused, overwrites nothing."""
    if isinstance(table, str | Path):
        return Path(table).expanduser().absolute()
    if isinstance(table, pd.Series):
        table = table.to_frame(table.name or "value")
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"A table must be a pandas DataFrame or a path, not {type(table).__name__}.")
    columns = {
        # Parquet would turn a Categorical of numbers into plain numbers.
        name: column.cells.cast(pa.string()) if pa.types.is_dictionary(column.cells.type) else column.cells
        for name, column in from_frame(table, "the DataFrame").columns.items()
    }
    stream = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), stream)
    content = np.frombuffer(stream.getvalue(), np.uint8)
    file = folder / "input" / f"{digest(content)}.parquet"
    try:
        if not file.exists():
            with atomic(file) as scratch:
                content.tofile(scratch)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}. Give another dir=.") from error
    return file
