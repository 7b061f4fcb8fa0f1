"""Monthly beer sales of 350 agency and product pairs, as a pytorch-forecasting user prepares them.

    python train.py -m data.dataset=examples/stallion.py:build ddp.nproc=2 hydra.sweep.dir=runs/stallion

Only `build` is there for tftexp. The data is the Stallion set that pytorch-forecasting distributes. The library
downloads it, unless stallion.parquet is in the working folder.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_forecasting import GroupNormalizer, TimeSeriesDataSet
from pytorch_forecasting.data.examples import get_stallion_data

SERIES = ["agency", "sku"]
EVENTS = [
    *("new_year", "good_friday", "easter_day", "labor_day", "independence_day", "revolution_day_memorial"),
    *("christmas", "regional_games", "fifa_u_17_world_cup", "football_gold_cup", "beer_capital", "music_fest"),
]
MONTHS_AHEAD, MONTHS_BACK = 6, 24


def read_sales() -> pd.DataFrame:
    sales = pd.read_parquet("stallion.parquet") if Path("stallion.parquet").exists() else get_stallion_data()
    return sales.assign(
        time_idx=sales["date"].rank(method="dense").astype(int) - 1,
        month=sales["date"].dt.month.astype(str),
        log_volume=np.log1p(sales["volume"]),
        sku_volume=sales.groupby(["date", "sku"], observed=True)["volume"].transform("mean"),
        agency_volume=sales.groupby(["date", "agency"], observed=True)["volume"].transform("mean"),
        **{event: np.where(sales[event] == 1, event, "-") for event in EVENTS},
    )


def training_set(sales: pd.DataFrame) -> TimeSeriesDataSet:
    return TimeSeriesDataSet(
        sales[sales["time_idx"] <= sales["time_idx"].max() - MONTHS_AHEAD],
        time_idx="time_idx",
        target="volume",
        group_ids=SERIES,
        min_encoder_length=MONTHS_BACK // 2,
        max_encoder_length=MONTHS_BACK,
        min_prediction_length=1,
        max_prediction_length=MONTHS_AHEAD,
        static_categoricals=SERIES,
        static_reals=["avg_population_2017", "avg_yearly_household_income_2017"],
        time_varying_known_categoricals=["events", "month"],
        variable_groups={"events": EVENTS},
        time_varying_known_reals=["time_idx", "price_regular", "discount_in_percent"],
        time_varying_unknown_reals=[
            *("volume", "log_volume", "sku_volume", "agency_volume"),
            *("industry_volume", "soda_volume", "avg_max_temp"),
        ],
        target_normalizer=GroupNormalizer(groups=SERIES, transformation="softplus"),
        add_relative_time_idx=True,
        add_target_scales=True,
        add_encoder_length=True,
    )


def build() -> tuple[pd.DataFrame, TimeSeriesDataSet]:
    sales = read_sales()
    return sales, training_set(sales)
