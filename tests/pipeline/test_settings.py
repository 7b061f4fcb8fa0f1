"""Settings that are refused before any trial, and the objective."""

import math

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf
from panels import config

from tftexp import InputError
from tftexp.app import App
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.objective import losses
from tftexp.forecast.ingest.load import load_panel
from tftexp.forecast.pipeline.limits import check_covariates
from tftexp.forecast.pipeline.settings import Settings
from tftexp.forecast.pipeline.task import ForecastTask
from tftexp.text import as_override_value


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.hidden_size", 0),
        ("model.hidden_continuous_size", 1),
        ("model.attention_head_size", 9),
        ("model.lstm_layers", 0),
        ("model.dropout", 1.0),
        ("model.max_encoder_length", 0),
        ("model.optimizer", "lion"),
        ("model.learning_rate", math.nan),
        ("model.momentum", 1.0),
        ("model.weight_decay", -1.0),
        ("model.hiden_size", 8),
        ("trainer.max_epochs", 0),
        ("trainer.limit_train_batches", 0),
        ("trainer.limit_train_batches", 2.5),
        ("trainer.patience", 0),
        ("trainer.gradient_clip_val", -1.0),
        ("trainer.precision", "64-true"),
        ("trainer.precision", "16-mixed"),
        ("model.quantiles", [0.95, 95]),
        ("model.optimizer", {"_target_": "no_such_package.Lion"}),
        ("model.optimizer", {"_target_": "torch.optim.Adam", "lr": 0.1}),
        ("model.scheduler", "cosine"),
        ("model.loss", {"delta": 1}),
        ("trainer.max_steps", 0),
        ("trainer.max_time", "5 minutes"),
        ("trainer.max_time", {"weeks_": 1}),
        ("trainer.accumulate_grad_batches", 0),
        ("trainer.val_check_interval", 4),
        ("trainer.limit_val_batches", 0),
        ("trainer.barebones", True),
        ("trainer.profiler", "quick"),
        ("callbacks.mine", {"_target_": "no_such_package.Callback"}),
        ("callbacks.mine", "EarlyStopping"),
        ("task.objective", "mape"),
        ("task.objective", ["parameters", "wql"]),
    ],
)
def test_an_impossible_setting_is_named(key, value):
    cfg = OmegaConf.create(config() | {"ddp": {"accelerator": "cpu"}})
    ForecastTask().check(cfg)
    OmegaConf.update(cfg, key, value)
    with pytest.raises(InputError, match=key):
        ForecastTask().check(cfg)


@pytest.mark.parametrize(
    ("actual", "scale", "expected"),
    [
        (10.0, 4.0, {"mase": 0.5, "wql": 0.2, "blend": math.sqrt(0.1)}),
        (10.0, math.nan, {"mase": 0.2, "wql": 0.2, "blend": 0.2}),
        (0.0, 4.0, {"mase": 0.5, "wql": 0.5, "blend": 0.5}),
        (0.0, math.nan, {"mase": 2, "wql": 2, "blend": 2}),
    ],
)
def test_a_score_that_the_data_leaves_undefined_has_a_stand_in(actual, scale, expected):
    actuals = Actuals(np.array([0]), np.array([5]), np.array([[actual]]), np.array([scale]))
    assert losses(actuals, Forecast(np.full((1, 1, 9), actual + 2))) == pytest.approx(expected | {"rmse": 2})


def test_a_forecast_that_is_not_finite_has_no_score_even_over_a_gap():
    actuals = Actuals(np.array([0]), np.array([5]), np.array([[1.0, math.nan]]), np.array([1.0]))
    forecast = np.ones((1, 2, 9))
    forecast[0, 1, 8] = math.inf
    assert all(map(math.isnan, losses(actuals, Forecast(forecast)).values()))


def test_too_many_covariates_are_refused_with_the_fix():
    columns = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 302))).add_prefix("x").assign(step=range(30))
    schema = load_panel(DataConfig(target="x0", horizon=2), columns).schema
    with pytest.raises(InputError, match=r"301 covariates, and the limit is 300.*data\.past.*data\.max_covariates"):
        check_covariates(schema, DataConfig.max_covariates)
    check_covariates(schema, 301)


@pytest.mark.parametrize("multirun", [False, True])
def test_a_name_that_looks_like_an_interpolation_stays_text(planned, multirun):
    name = r"y ${oc.env:HOME} \${x}"
    overrides = [
        f"data.{key}={as_override_value(value, literal=True)}" for key, value in (("target", name), ("known", [name]))
    ]
    planned(
        "data.path=a.csv", "data.horizon=2", *overrides, "data.sheet=${data.target}", multirun=multirun, check=False
    )
    data = Settings.read(planned.plan.compose(0, {}).cfg).data
    assert (data.target, data.known, data.sheet) == (name, [name], name)


@pytest.mark.parametrize(("horizon", "windows"), [(1, 64), (192, 64), (193, 32), (720, 16), (4800, 4)])
def test_a_default_batch_has_fewer_windows_of_a_long_horizon(horizon, windows):
    assert DataConfig(horizon=horizon).windows_per_batch == windows
    assert DataConfig(horizon=horizon, batch_size=100).windows_per_batch == 100


@pytest.mark.parametrize(("horizon", "windows"), [(2, 64), (720, 16)])
def test_other_settings_can_refer_to_the_default_batch_size(planned, horizon, windows):
    planned("data.path=a.csv", f"data.horizon={horizon}", "model.hidden_size=${data.batch_size}", check=False)
    assert planned.plan.compose(0, {}).cfg.model.hidden_size == windows


@pytest.mark.parametrize(("key", "size"), [("horizon", 64), ("batch_size", "${late:}")])
def test_deriving_the_batch_size_needs_no_resolver_that_a_task_registers_later(key, size):
    cfg = OmegaConf.create({"data": OmegaConf.structured(DataConfig)})
    cfg.data[key] = "${late:}"
    App().derive_defaults(cfg)
    assert OmegaConf.to_container(cfg)["data"]["batch_size"] == size
