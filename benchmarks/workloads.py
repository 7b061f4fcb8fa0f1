"""The two reference workloads, as a TimeSeriesDataSet and as overrides for train.py."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

TRAIN = Path(__file__).absolute().parents[1] / "train.py"
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


@dataclass(frozen=True)
class Workload:
    name: str
    file: str
    look_back: int
    horizon: int
    batch_size: int
    model: dict[str, Any]
    """Under pytorch-forecasting's names, which are also those of the `model` config group."""
    target: str
    ids: list[str]
    static_reals: list[str]
    known_categoricals: list[str]
    known_reals: list[str]
    past_reals: list[str]
    ragged: bool
    """Whether the TimeSeriesDataSet also holds shorter windows. Those of train.py always have the full length."""

    def table(self, folder: Path | None) -> pd.DataFrame:
        if folder is None:
            return self._random_table()
        return {"stallion": _stallion, "hourly": _hourly}[self.name](folder / self.file)

    def _random_table(self) -> pd.DataFrame:
        """It costs a step as much as the real table does, and there is nothing in it to learn."""
        random, series, steps = np.random.default_rng(0), np.arange(100), 3 * self.look_back
        table = pd.DataFrame({"time_idx": np.tile(np.arange(steps), len(series))})
        table["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["time_idx"], "h")
        for name in (*self.ids, *self.static_reals):
            table[name] = np.repeat(series, steps).astype(str if name in self.ids else float)
        for name in self.known_categoricals:
            table[name] = (table["time_idx"] % 12).astype(str)
        for name in (self.target, *self.known_reals, *self.past_reals):
            table[name] = table.get(name, 1 + random.random(len(table)))
        return table

    def loaders(self, folder: Path | None, workers: int = 0) -> tuple[Any, Any]:
        """For training, and for validation on the last horizon of each series."""
        from pytorch_forecasting import GroupNormalizer, TimeSeriesDataSet

        table = self.table(folder)
        training = TimeSeriesDataSet(
            table[table.time_idx <= table.time_idx.max() - self.horizon],
            time_idx="time_idx",
            target=self.target,
            group_ids=self.ids,
            min_encoder_length=self.look_back // 2 if self.ragged else self.look_back,
            max_encoder_length=self.look_back,
            min_prediction_length=1 if self.ragged else self.horizon,
            max_prediction_length=self.horizon,
            static_categoricals=self.ids,
            static_reals=list(self.static_reals),
            time_varying_known_categoricals=self.known_categoricals,
            time_varying_known_reals=list(self.known_reals),
            time_varying_unknown_reals=[self.target, *self.past_reals],
            target_normalizer=GroupNormalizer(groups=self.ids, transformation="softplus" if self.ragged else None),
            add_relative_time_idx=True,
            add_target_scales=True,
            add_encoder_length=self.ragged,
        )
        validation = TimeSeriesDataSet.from_dataset(training, table, predict=True, stop_randomization=True)
        return (
            training.to_dataloader(True, self.batch_size, num_workers=workers, persistent_workers=workers > 0),
            validation.to_dataloader(False, self.batch_size),
        )

    def overrides(self, folder: Path | None, scratch: Path, of_library: bool = False) -> list[str]:
        """The same columns, sizes and periods for train.py, which makes its own calendar inputs and a few more."""
        path = scratch / f"{self.name}.parquet"
        roles = {"ids": self.ids, "static": self.static_reals, "known": self.known_reals, "past": self.past_reals}
        columns = ["date", self.target, *(column for columns in roles.values() for column in columns)]
        self.table(folder)[columns].to_parquet(path)
        data = {"path": f"'{path}'", "time": "date", "target": self.target, "horizon": self.horizon}
        data |= {role: f"[{','.join(columns)}]" for role, columns in roles.items()}
        data |= {"batch_size": self.batch_size, "validation_origins": 1, "test_origins": 0}
        context = "dataset.max_encoder_length" if of_library else "max_encoder_length"
        groups = {"data": data, "model": {**self.model, context: self.look_back}}
        return [f"{group}.{key}={value}" for group, values in groups.items() for key, value in values.items()]


WORKLOADS = {
    "stallion": Workload(
        "stallion",
        "stallion.parquet",
        look_back=24,
        horizon=6,
        batch_size=128,
        model={"hidden_size": 16, "attention_head_size": 2, "hidden_continuous_size": 8, "dropout": 0.1},
        target="volume",
        ids=["agency", "sku"],
        static_reals=["avg_population_2017", "avg_yearly_household_income_2017"],
        known_categoricals=["month"],
        known_reals=["time_idx", "price_regular", "discount_in_percent"],
        past_reals=["log_volume", "industry_volume", "soda_volume", "avg_max_temp", "by_sku", "by_agency"],
        ragged=True,
    ),
    "hourly": Workload(
        "hourly",
        "ETTh1.csv",
        look_back=168,
        horizon=24,
        batch_size=64,
        model={"hidden_size": 64, "attention_head_size": 4, "hidden_continuous_size": 16, "dropout": 0.1},
        target="value",
        ids=["series"],
        static_reals=[],
        known_categoricals=["hour", "weekday"],
        known_reals=["time_idx"],
        past_reals=[],
        ragged=False,
    ),
}


def _stallion(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path)
    months = table.date.dt.year * 12 + table.date.dt.month
    return table.assign(
        time_idx=months - months.min(),
        month=table.date.dt.month.astype(str),
        log_volume=np.log(table.volume + 1e-8),
        by_sku=table.groupby(["date", "sku"], observed=True).volume.transform("mean"),
        by_agency=table.groupby(["date", "agency"], observed=True).volume.transform("mean"),
    )


def _hourly(path: Path) -> pd.DataFrame:
    wide = pd.read_csv(path, parse_dates=["date"]).rename_axis("time_idx").reset_index()
    table = wide.melt(["date", "time_idx"], var_name="series")
    return table.assign(hour=table.date.dt.hour.astype(str), weekday=table.date.dt.weekday.astype(str))
