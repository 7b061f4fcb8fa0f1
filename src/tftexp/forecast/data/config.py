"""The `data` config group. A field left at None is worked out from the table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tftexp.errors import InputError

BUILT_IN = {"tourism_monthly": (24, 12), "tourism_quarterly": (8, 4), "m3_monthly": (18, 12)}
"""Each set's horizon and season in its competition."""
LISTS = ("target", "time", "ids", "static", "known", "past", "categorical", "na_values")
"""The fields that take one value or a list."""
_CHOICES = {
    "name": tuple(BUILT_IN),
    "layout": ("long", "columns", "rows", "grid"),
    "fill": ("mask", "zero", "closed"),
    "duplicates": ("error", "sum", "mean", "last"),
    "spellings": ("merge", "keep"),
    "decimal": ("point", "comma"),
    "week_label": ("start", "end"),
    "week_numbering": ("iso", "us"),
    "split": ("date", "series"),
}
_BATCH_STEPS = 64 * 192
_LEAST = {
    "horizon": 1,
    "season": 1,
    "batch_size": 1,
    "test_origins": 0,
    "validation_origins": 1,
    "header_row": 0,
    **dict.fromkeys(("max_steps", "split_windows", "split_points", "max_validation_windows", "max_test_points"), 1),
    **dict.fromkeys(("held_out_share", "held_out_year_share"), 0),
}


@dataclass
class DataConfig:
    name: str | None = None
    """A built-in set. It brings its own horizon, season and test origin, and is ignored once `path` is set."""
    path: str | None = None
    """A table, or a folder of Parquet files; relative to the working directory."""
    dataset: str | None = None
    """file.py:function, which returns a DataFrame and a pytorch-forecasting TimeSeriesDataSet with its roles."""
    future: str | None = None
    """A second table with the ids, the time and the `known` columns for the steps to forecast."""
    horizon: int | None = None
    """How many steps to forecast. A user's table needs it."""

    target: Any = None
    """The column to forecast, or a list of columns that each become a series."""
    time: Any = None
    """The time column, or a list of its parts such as [date, hour] or [year, month]."""
    ids: Any = None
    """The columns that tell series apart; [] for a single series."""
    static: Any = None
    """Columns with one value per series. By default, every such column."""
    known: Any = None
    """Columns whose future values are known in advance. By default, those filled in for the horizon."""
    past: Any = None
    """Columns known only up to the present. By default, every varying column without another role."""
    categorical: Any = None
    """Covariates that are categories although they look like numbers, such as a month from 1 to 12."""
    censored: str | None = None
    """A column that is 1 where the target is only a lower bound, such as the sales of a day that sold out."""
    holidays: str | None = None
    """A country code such as US, or DE-BY with a region: adds public holidays as known covariates."""

    freq: str | None = None
    """A pandas alias such as 15min, h, D, B, W-FRI, MS, QE or YS; `step` for whole-number steps."""
    season: int | None = None
    """Steps in a cycle, for seasonal features, the look-back, MASE and seasonal naive. By default, inferred."""
    dayfirst: bool | None = None
    """Whether 01/02/2024 is 1 February. Needed only when both readings fit the whole column."""
    time_format: str | None = None
    """A strptime format, for a spelling that is not recognised."""
    timezone: str | None = None
    """A zone such as Europe/Berlin: times without an offset are read in it, and calendar covariates follow it."""

    na_values: Any = None
    """Further markers of a missing value, such as -200. With [], no number is recognised as one."""
    fill: str | None = None
    """What a step without a row is: `zero`, not observed (`mask`), or `closed` at times that never occur."""
    ends_in_zeros: bool = False
    """Whether a last horizon of zeros in every series is real. Rows that only carry a plan may look the same."""
    duplicates: str = "error"
    """What to do with rows that share a series and a step: error, sum, mean or last."""

    layout: str | None = None
    """long, columns (one column per series), rows (one row per series) or grid (such as years by months)."""
    separator: str | None = None
    """The character between the fields of a text file, or `tab`."""
    decimal: str | None = None
    """The decimal mark of numbers written as text: point or comma."""
    encoding: str | None = None
    """The encoding of a text file, by Python's name for it."""
    header_row: int | None = None
    """The line or sheet row with the column names, from 1; 0 when there is none."""
    sheet: str | None = None
    """The sheet of a workbook."""
    max_steps: int | None = None
    """The most steps, gaps included, that all series may span together. Replaces the built-in limits."""

    batch_size: int | None = None
    """Windows in a training step, over all devices together. By default 64, or fewer beyond a horizon of 192."""
    split: str | None = None
    """`date` cuts all series at the same times, and `series` each from its own end. By default `date`, given dates."""
    test_origins: int | None = None
    """Back-to-back horizons held out at the end. By default several, or 1 for a built-in set."""
    test_start: Any = None
    """The first time of the test period, for all series. It runs to the table's end, or for `test_origins` horizons."""
    validation_origins: int | None = None
    """Back-to-back horizons before the test split. By default, origins spread over up to a year."""
    held_out_share: float = 0.15
    """The most of a typical series that validation takes by default, and the test too. Each has a horizon or more."""
    held_out_year_share: float = 0.21
    """Each takes a whole year instead, if that is at most this share."""
    split_windows: int = 120
    """About how many windows each of the two gets when there are few series."""
    split_points: int = 20_000
    """They get fewer if those would hold more steps than this."""
    max_validation_windows: int = 2048
    """Of more, validation takes a sample."""
    max_test_points: int = 1_000_000
    """Every series is tested, but on further origins only within this many steps."""
    max_covariates: int = 300
    """A table with more is refused, since a sweep's time and memory grow with each."""

    bounds: Any = None
    """The least and the greatest possible target, such as [0,100] or [null,100]. Forecasts keep within them."""
    week_label: str | None = None
    """Whether the date of a week is its start or its end, for `holidays`. By default, guessed from the weekday."""
    week_numbering: str | None = None
    """How a year's weeks are numbered: iso, or us for MMWR weeks. By default iso, unless a week 53 rules it out."""
    spellings: str | None = None
    """Whether ids and categories such as Nord and NORD are one label (`merge`) or two (`keep`)."""

    def __post_init__(self) -> None:
        for key, choices in _CHOICES.items():
            value = getattr(self, key)
            if value is not None and value not in choices:
                raise InputError(f"data.{key} must be one of {', '.join(map(str, choices))}, not {value!r}.")
        for key, least in _LEAST.items():
            value = getattr(self, key)
            if value is not None and value < least:
                raise InputError(f"data.{key} must be at least {least}, not {value}.")
        for key in LISTS:
            self.names(key)
        self.limits()
        if self.test_start is not None and self.test_origins == 0:
            raise InputError("data.test_start sets a test period, but data.test_origins=0 skips it. Remove one.")
        if self.test_start is not None and self.split == "series":
            raise InputError("data.test_start cuts all series at one time, but data.split=series does not. Remove one.")
        if self.name is not None and self.path is None and self.dataset is None:
            horizon, season = BUILT_IN[self.name]
            self.horizon, self.season = self.horizon or horizon, self.season or season
            if self.test_origins is None and self.test_start is None:
                self.test_origins = 1

    @property
    def windows_per_batch(self) -> int:
        return self.batch_size or default_batch_size(self.horizon)

    def limits(self) -> tuple[float | None, float | None]:
        """`bounds` as a pair."""
        if self.bounds is None:
            return None, None
        pair = list(self.bounds) if isinstance(self.bounds, Sequence) else []
        given = [bound for bound in pair if bound is not None]
        numbers = all(type(bound) in (int, float) and not math.isnan(bound) for bound in given)
        if len(pair) != 2 or not numbers or (len(given) == 2 and given[0] >= given[1]):
            raise InputError(
                f"data.bounds must be [LEAST,GREATEST], such as [0,100] or [null,100], not {self.bounds!r}."
            )
        low, high = (None if bound is None else float(bound) for bound in pair)
        return low, high

    def names(self, key: str) -> list[str] | None:
        """A field that takes one name or a list, as a list of text; None when it is not set."""
        value = getattr(self, key)
        if value is None:
            return None
        items = [value] if isinstance(value, str | int | float) else value
        if hasattr(items, "keys") or not all(isinstance(item, str | int | float) for item in items):
            raise InputError(f"data.{key} must be a name or a list such as [a,b], not {value!r}.")
        return [str(item) for item in items]


def default_batch_size(horizon: int | None) -> int:
    """A long window holds many examples, so a step's cost need not grow with the horizon."""
    return next((size for size in (64, 32, 16, 8) if size * (horizon or 1) <= _BATCH_STEPS), 4)
