import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_forecasting import EncoderNormalizer, GroupNormalizer, MultiNormalizer, TimeSeriesDataSet
from pytorch_forecasting.data import TorchNormalizer
from scipy.stats import chi2_contingency

from tftexp.forecast.models.pytorch_forecasting.loader import unsupported_reason, vectorised
from tftexp.runner.rank.seeding import seeded

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def table():
    random = np.random.default_rng(0)
    rows = [
        (shop, step)
        for shop, (first, last) in {"b": (0, 24), "a": (5, 22), "c": (9, 27)}.items()
        for step in range(first, last)
    ]
    frame = pd.DataFrame(rows, columns=["shop", "step"])
    numbers = {name: random.gamma(5, size=len(frame)) for name in ("sales", "visits", "price", "importance")}
    codes = {name: random.choice(["x", "y", "z"], len(frame)) for name in ("kind", "easter", "new_year")}
    return frame.assign(**numbers, **codes)


def dataset(frame=None, **options):
    defaults = {
        "time_idx": "step",
        "target": "sales",
        "group_ids": ["shop"],
        "min_encoder_length": 3,
        "max_encoder_length": 8,
        "min_prediction_length": 1,
        "max_prediction_length": 3,
        "static_categoricals": ["shop"],
        "time_varying_known_reals": ["price"],
        "time_varying_unknown_reals": ["sales", "visits"],
        "target_normalizer": GroupNormalizer(groups=["shop"], transformation="softplus"),
        "add_relative_time_idx": True,
        "add_encoder_length": True,
        "add_target_scales": True,
    }
    return TimeSeriesDataSet(table() if frame is None else frame, **defaults | options)


def assert_same_batches(loader, tolerance=0.0):
    quick = pickle.loads(pickle.dumps(vectorised(loader)))
    assert unsupported_reason(loader) is None
    assert len(quick) == len(loader)
    passes = []
    for one in (quick, loader):
        torch.manual_seed(0)
        passes.append(list(one))
    torch.testing.assert_close(*passes, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "min_encoder_length": 8,
            "min_prediction_length": 3,
            "add_relative_time_idx": False,
            "add_encoder_length": False,
        },
        {"min_encoder_length": 0, "static_categoricals": []},
        {"weight": "importance", "lags": {"sales": [1, 3]}, "min_prediction_idx": 18},
        {"time_varying_known_categoricals": ["kind", "days"], "variable_groups": {"days": ["easter", "new_year"]}},
        {"target_normalizer": TorchNormalizer()},
        {"target": "kind", "target_normalizer": "auto", "add_target_scales": False},
        {"predict_mode": True},
    ],
)
def test_batches_equal_the_upstream_loaders(options):
    assert_same_batches(dataset(**options).to_dataloader(batch_size=16, drop_last=False))


@pytest.mark.parametrize(
    "options",
    [
        {"target_normalizer": EncoderNormalizer(transformation="log")},
        {"target_normalizer": EncoderNormalizer(method="robust", max_length=4), "lags": {"sales": [2]}},
        {"target": ["sales", "visits"], "target_normalizer": MultiNormalizer([EncoderNormalizer(), GroupNormalizer()])},
    ],
)
def test_batches_scaled_by_window_equal_the_upstream_loaders_but_for_rounding(options):
    assert_same_batches(dataset(**options).to_dataloader(batch_size=16), tolerance=1e-5)


def test_the_users_batch_sampler_is_followed():
    assert_same_batches(dataset().to_dataloader(train=False, batch_size=2, batch_sampler="synchronized"))
    assert_same_batches(dataset().to_dataloader(batch_sampler=[[3, 3, -1], [0]]))
    with pytest.raises(IndexError):
        list(vectorised(dataset().to_dataloader(batch_sampler=[[1000]])))


def test_random_lengths_give_the_upstream_windows_as_often():
    loader = dataset(randomize_length=(0.8, 0.5)).to_dataloader(batch_sampler=[[0] * 400])
    torch.manual_seed(0)
    batches = [next(iter(one))[0] for one in (vectorised(loader), loader)]
    assert chi2_contingency([x["encoder_lengths"].bincount()[3:] for x in batches]).pvalue > 0.01
    for length in range(3, 9):
        windows = [{name: x[name][x["encoder_lengths"] == length][0] for name in x} for x in batches]
        torch.testing.assert_close(*windows, atol=0, rtol=0)


def test_random_lengths_do_not_depend_on_how_a_batch_is_divided():
    loader = vectorised(dataset(randomize_length=(0.8, 0.5)).to_dataloader(batch_size=16))
    keys = next(iter(loader.batch_sampler))

    def lengths(part):
        with seeded(len(part)):
            return loader.dataset.__getitems__(part)[0]["encoder_lengths"].tolist()

    assert lengths(keys) == lengths(keys[:5]) + lengths(keys[5:])
    assert lengths(keys) != lengths([key % len(loader.dataset) for key in keys])


def test_what_is_not_covered_stays_on_the_upstream_path():
    overwritten = dataset()
    overwritten.set_overwrite_values(1.0, "price")
    loaders = {
        "missing steps": dataset(table().drop(index=10), allow_missing_timesteps=True).to_dataloader(),
        "covariate": dataset(scalers={"price": EncoderNormalizer()}).to_dataloader(),
        "no history": dataset(min_encoder_length=0, randomize_length=True).to_dataloader(),
        "its own way": dataset().to_dataloader(collate_fn=list),
        "overwritten": overwritten.to_dataloader(),
    }
    for reason, loader in loaders.items():
        assert reason in unsupported_reason(loader)
        assert vectorised(loader) is loader
