"""Small tables for the data tests."""

from pathlib import Path

import numpy as np
import pandas as pd

from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.ingest.load import inspect_table


def sales(days=40, stores=("north", "south"), freq="D", start="2024-01-01") -> pd.DataFrame:
    """A long table with a static, a numeric and a categorical covariate."""
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product(
        [stores, pd.date_range(start, periods=days, freq=freq)], names=["store", "date"]
    ).to_frame(index=False)
    return frame.assign(
        units=rng.integers(4, 8000, len(frame)) / 4,
        area=np.repeat(120.5 + 30 * np.arange(len(stores)), days),
        price=rng.integers(100, 900, len(frame)) / 100,
        weather=rng.choice(["sun", "rain"], len(frame)),
    )


def read(source, **settings) -> Panel:
    """Read a DataFrame, a path, or the text or bytes of a file."""
    if isinstance(source, pd.DataFrame):
        return inspect_table(DataConfig(**settings), source)
    if not isinstance(source, Path):
        Path("table.csv").write_bytes(source if isinstance(source, bytes) else source.encode())
        source = Path("table.csv")
    return inspect_table(DataConfig(path=str(source), **settings))


def column_of(header: str, cells, separator=",") -> str:
    """The text of a daily table with one column of values."""
    days = pd.date_range("2024-01-01", periods=len(cells)).strftime("%Y-%m-%d")
    rows = [f'{day}{separator}"{cell}"' for day, cell in zip(days, cells, strict=True)]
    return "\n".join([f"date{separator}{header}", *rows]) + "\n"


def noted(panel: Panel, *phrases: str) -> bool:
    return any(all(phrase in notice for phrase in phrases) for notice in panel.notices)
