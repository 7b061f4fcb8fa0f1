"""Small seeded tables for the model's tests, and their panels."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.features.preprocessor import Preprocessor, Stages
from tftexp.forecast.ingest.load import load_panel
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.models.trainer_config import TrainerConfig

WEEK = np.array([10.0, 12, 11, 14, 20, 30, 25])


def table(series: dict[str, np.ndarray]) -> pd.DataFrame:
    """A long daily table with the columns shop, day and sales."""
    parts = [
        pd.DataFrame({"shop": name, "day": pd.date_range("2021-01-04", periods=len(values)), "sales": values})
        for name, values in series.items()
    ]
    return pd.concat(parts, ignore_index=True)


def weekly(lengths=(100, 100, 100), noise=1.0, seed=0) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    return table(
        {f"s{i}": (i + 1) * (np.resize(WEEK, n) + noise * random.normal(size=n)) for i, n in enumerate(lengths)}
    )


def every_kind(seed=0) -> tuple[pd.DataFrame, dict]:
    """A table with all six kinds of input, of which only `promo.depth` drives the sales; and its roles."""
    random = np.random.default_rng(seed)
    frame = weekly((160, 160, 130, 160), noise=0.1)
    n, shop = len(frame), frame["shop"].str[1:].astype(int)
    frame["area"], frame["region"] = 100.0 + 7 * shop, np.where(shop % 2, "north", "south")
    frame["promo.depth"], frame["price"] = random.normal(size=n), random.normal(size=n)
    frame["event"], frame["sky"] = random.choice(["none", "fair"], n), random.choice(["sun", "rain"], n)
    frame["visits"] = np.where(random.random(n) < 0.1, np.nan, random.normal(size=n))
    frame["sales"] += 4 * (shop + 1) * frame["promo.depth"]
    return frame, {"static": ["area", "region"], "known": ["promo.depth", "price", "event"], "past": ["visits", "sky"]}


def hard_series() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    ordinary = np.resize(WEEK, 90) + random.normal(size=90)
    return {
        "constant": np.full(90, 7.0),
        "zeros": np.zeros(90),
        "intermittent": random.poisson(0.15, 90).astype(float),
        "spike": np.where(np.arange(90) == 40, 1e6, 0.0),
        "negative": -ordinary,
        "huge": 1e15 * ordinary,
        "tiny": 1e-12 * ordinary,
        "long gap": np.where((np.arange(90) > 4) & (np.arange(90) < 80), np.nan, ordinary),
        "short": ordinary[:8],
        "one value": ordinary[:1],
    }


def data_config(**settings) -> DataConfig:
    defaults = {"time": "day", "ids": ["shop"], "target": "sales", "freq": "D", "horizon": 6, "batch_size": 16}
    return DataConfig(**defaults | {"test_origins": 1, "validation_origins": 1} | settings)


def panel_of(frame: pd.DataFrame, **settings):
    return load_panel(data_config(**settings), frame)


def fit_preprocessor(panel, ends, effects="auto", **groups):
    stages = Stages.read(groups, effects)
    return Preprocessor.fit(panel, ends, replace(stages, base=stages.base.fitted_to(panel, ends)))


SMALL_MODELS = {
    "tft": {"hidden_size": 8, "hidden_continuous_size": 4},
    "nhits": {"hidden_size": 16},
    "lightgbm": {"num_iterations": 20, "num_leaves": 7},
    "chronos": {"learning_rate": 0.01, "lora_rank": 2},
    "chronos2": {},
    "knn": {},
    "none": {},
    "custom": {"_target_": "examples.custom_network.Perceptron", "width": 8},
    "plain_tft": {"hidden_size": 8, "hidden_continuous_size": 4},
    "deepar": {"hidden_size": 8, "samples": 20},
    "tide": {"hidden_size": 8},
    "timexer": {"hidden_size": 8, "d_ff": 8},
    "nbeats": {"widths": [8, 8], "num_blocks": [1, 1]},
    "pytorch_forecasting": {"_target_": "pytorch_forecasting.NHiTS", "hidden_size": 8},
}


def model_config(family="tft", **settings) -> dict:
    return get_family(family).read_config({"family": family, **SMALL_MODELS[family], **settings}).to_json()


def config(data=(), model=(), trainer=(), objective="blend", callbacks=(), **stages) -> dict:
    """A whole config for a fit of a few steps."""
    return {
        "data": asdict(data_config(**dict(data))),
        "model": model_config(**dict(model)),
        "trainer": asdict(TrainerConfig(**{"max_epochs": 2, "limit_train_batches": 3, **dict(trainer)})),
        "callbacks": dict(callbacks),
        **stages,
        "finish": {},
        "task": {"objective": objective},
    }
