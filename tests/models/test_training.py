"""Fits on real ranks. Each case is a trial, and one sweep holds them all, since a launch costs an import."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import optuna
import pytest
import torch
import yaml
from omegaconf import OmegaConf
from optuna.trial import TrialState
from panels import config, every_kind, hard_series, panel_of, table, weekly
from support import ROOT

import tftexp
import tftexp.forecast.models.tft.network  # The fork server then imports Lightning once, and not each trial.
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals, score
from tftexp.forecast.evaluate.objective import losses
from tftexp.forecast.models.base import LoadOptions
from tftexp.forecast.models.cuda import configure_cuda
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.models.registry import load_model
from tftexp.forecast.pipeline.data import store_data
from tftexp.forecast.windows.sampling import whole_windows

pytestmark = pytest.mark.slow


class Case:
    def __init__(self, frame, data=(), **settings):
        self.config = config(data, **settings)
        self.panel = panel_of(frame, **dict(data))
        self.splits = split_panel(self.panel, DataConfig(**self.config["data"]))
        self.actuals = Actuals.cut(self.panel, *self.splits.validation)

    def load(self, name="model"):
        return load_model(self.dir / "checkpoints" / name, LoadOptions(trust_code=True))

    def rescore(self):
        return losses(self.actuals, self.load().predict(self.panel, *self.splits.validation))


def sweep(cases, nproc, folder, then_refit=()):
    """Run the cases, and give each its `trial` and `dir`."""
    for name, case in cases.items():
        store_data(folder / name, case.panel, case.splits, DataConfig(**case.config["data"]))
    configs = {name: case.config for name, case in cases.items()}
    ends = {name: {"test": case.splits.test_start, "end": case.panel.lengths} for name, case in cases.items()}

    def task(cfg, trial):
        from tftexp.forecast.pipeline import jobs

        own, kept = OmegaConf.create(configs[cfg.case]), trial.checkpoint_dir
        value = jobs.train(own, trial, panel_dir=folder / cfg.case)
        trial.set_user_attr("values", value)
        for until in ("test", "end") if cfg.case in then_refit else ():
            trial.mean(0)  # Rank 0 has saved the model.
            trial.checkpoint_dir = kept / until
            jobs.refit(own, trial, panel_dir=folder / cfg.case, source=kept / "model", ends=ends[cfg.case][until])
        return value[0] if isinstance(value, list) else value

    study = optuna.create_study(pruner=optuna.pruners.NopPruner())
    for name in cases:
        study.enqueue_trial({"case": name})
    options = {"nproc": nproc, "dir": folder / "sweep", "mlflow": {"enabled": False}, "verbose": False}
    for trial in tftexp.tune(task, {"case": list(cases)}, study=study, n_trials=len(cases), **options).trials:
        case = cases[trial.params["case"]]
        case.trial, case.dir = trial, folder / "sweep" / str(trial.number)
    return cases


def five_windows():
    frame = weekly((40,) * 5)
    frame.loc[30, "sales"] = 1e4
    return Case(frame, model={"learning_rate": 1e-30})


def target(name, **arguments):
    return {"_target_": name, **arguments}


def custom(name, **arguments):
    return {"model": {"family": "custom", "_target_": name, **arguments}}


SCHEDULERS = "torch.optim.lr_scheduler"
FLAT = {"zeros": {"a": np.zeros(40)}, "hard series": hard_series(), "shortest": {"a": np.arange(18.0)}}
CONFIGURED = {
    "accumulation": {"trainer": {"accumulate_grad_batches": 2, "limit_train_batches": 4}},
    "val_check_interval": {"trainer": {"val_check_interval": 2, "limit_train_batches": 4, "num_sanity_val_steps": 1}},
    "max_steps": {"trainer": {"max_steps": 7, "max_epochs": -1}},
    "max_time": {"trainer": {"max_time": {"microseconds": 1}, "max_epochs": None, "patience": None}},
    "fast_dev_run": {"trainer": {"fast_dev_run": True}},
    "overfit_batches": {"trainer": {"overfit_batches": 1, "profiler": "simple"}},
    "no checkpoints": {"model": {"learning_rate": 3.0}, "trainer": {"enable_checkpointing": False}},
    "callbacks": {
        "callbacks": {
            name: node
            for file in sorted(ROOT.glob("conf/callbacks/*.yaml"))
            for name, node in yaml.safe_load(file.read_text()).items()
        },
        "trainer": {
            "max_epochs": 3,
            "log_every_n_steps": 1,
            "callbacks": [target("lightning.pytorch.callbacks.ModelCheckpoint", save_last=True)],
        },
    },
    "optimizer": {
        "model": {
            "optimizer": target("torch.optim.Adafactor", d=2.0),
            "scheduler": target(f"{SCHEDULERS}.StepLR", step_size=1, gamma=0.5),
            "loss": target("torch.nn.HuberLoss", delta=0.5),
        }
    },
    "one cycle": {"model": {"family": "nhits", "scheduler": target(f"{SCHEDULERS}.OneCycleLR", max_lr=0.01)}},
    "plateau": {"model": {"family": "nhits", "scheduler": target(f"{SCHEDULERS}.ReduceLROnPlateau")}},
    "nhits in bf16": {"model": {"family": "nhits", "max_encoder_length": 1}, "trainer": {"precision": "bf16-mixed"}},
    "misspelt optimizer": {"model": {"optimizer": target("torch.optim.Adamm")}},
    "misspelt argument": custom("examples.custom_network.Perceptron", depth=2),
    "no network": custom("torch.nn.Identity"),
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    frame, roles = every_kind()
    later = frame.copy()
    later.loc[later["day"] >= later["day"].iloc[-6], ["sales", "price", "event"]] = [1e6, 1e6, "a fire"]
    bare = {"time": "step", "freq": "step", "ids": []}
    lone = weekly((60,)).assign(step=range(60))[["step", "sales"]]
    millions = weekly((100, 40, 9)).assign(sales=lambda rows: 1e5 * rows["sales"])
    holes = frame.assign(sky=frame["sky"].mask(frame.index % 7 == 0), event=frame["event"].mask(frame.index % 5 == 0))
    holes.loc[20, "price"] = np.inf
    longer = {"max_epochs": 3, "limit_train_batches": 30}
    cases = {
        "five windows": five_windows(),
        "one window": Case(lone, bare),
        "batch of one": Case(lone, bare | {"batch_size": 1}),
        "no static columns": Case(
            frame[frame["shop"] == "s0"].drop(columns=["shop"]), {**roles, "ids": [], "static": []}
        ),
        "every kind": Case(frame, roles),
        "null categories": Case(holes, roles),
        "other test period": Case(later, roles),
        "look-back 3": Case(weekly((100, 100, 8)), model={"max_encoder_length": 3}),
        "look-back 120": Case(weekly((100, 100, 8)), model={"max_encoder_length": 120}),
        "in parts": Case(weekly(), {"batch_size": 160}, model={"max_encoder_length": 240, "hidden_size": 64}),
        "hard series": Case(table(hard_series())),
        "only zeros": Case(table({"a": np.zeros(40)})),
        "only a constant": Case(table({"a": np.full(40, -3.0)})),
        "bf16": Case(millions, trainer={"precision": "bf16-mixed", "limit_train_batches": 10}),
        "bf16, not fused": Case(millions, model={"fused": False}, trainer={"precision": "bf16-mixed"}),
        "options": Case(
            weekly(),
            model={"optimizer": "sgd", "momentum": 0.5, "lstm_layers": 2, "dropout": 0.1},
            trainer={"deterministic": True, "limit_train_batches": 0.1, "loggers": ["csv"]},
            objective=["wql", "mase", "parameters"],
        ),
        "diverges": Case(weekly(), model={"optimizer": "sgd", "learning_rate": 1e30}),
        "gets worse": Case(weekly(), model={"learning_rate": 3.0}, trainer={"max_epochs": 8, "patience": 1}),
        "weekly": Case(weekly(), {"validation_origins": 3}, trainer={"limit_train_batches": 15}),
        "one driver": Case(frame, roles | {"validation_origins": 3}, model={"hidden_size": 16}, trainer=longer),
    }
    cases |= {name: Case(weekly(), {"validation_origins": 4}, **settings) for name, settings in CONFIGURED.items()}
    cases |= {f"lightgbm, {name}": Case(table(series), model={"family": "lightgbm"}) for name, series in FLAT.items()}
    refitted = ["every kind", "other test period", "callbacks", "max_time", "plateau", "lightgbm, zeros"]
    return sweep(cases, 2, tmp_path_factory.mktemp("two_ranks"), then_refit=refitted)


@pytest.mark.parametrize(
    "name",
    [
        "one window",
        "batch of one",
        "no static columns",
        "every kind",
        "null categories",
        "look-back 3",
        "look-back 120",
        "in parts",
        "hard series",
        "only zeros",
        "only a constant",
        "gets worse",
        *("accumulation", "val_check_interval", "max_steps", "max_time", "no checkpoints", "callbacks"),
        *("optimizer", "one cycle", "plateau", *(f"lightgbm, {name}" for name in FLAT)),
    ],
)
def test_the_value_is_the_score_of_the_kept_model_on_all_validation_points(cases, name):
    case = cases[name]
    assert case.trial.state == TrialState.COMPLETE, case.trial.user_attrs
    assert case.trial.value == pytest.approx(case.rescore()["blend"], rel=1e-5)
    stored = Forecast(np.load(case.dir / "checkpoints" / "validation.npy"))
    assert case.trial.value == pytest.approx(losses(case.actuals, stored)["blend"], rel=1e-5)


def test_a_large_batch_is_divided_on_each_rank(cases):
    assert cases["in parts"].load().network._windows_per_pass < 160 / 2


def test_the_ranks_share_the_forecasts_for_the_mean_and_do_not_repeat_those_of_validation(cases):
    case = cases["look-back 3"]
    model, ends = case.load(), case.splits.train_end
    counts = [int(re.search(r"(\d+) windows", line)[1]) for line in case.trial.user_attrs["ranks"].values()]
    assert len(counts) == 2 and min(counts) > len(case.actuals.series)
    assert sum(counts) == len(whole_windows(case.panel, ends)[0])
    windows = case.panel, *whole_windows(case.panel, ends)
    alone = MeanRegression.fit_to(*windows, model.predict(*windows), model.mean.rules)
    assert model.mean.weights == pytest.approx(alone.weights, abs=1e-4)


def test_the_rank_count_does_not_change_a_score(cases, tmp_path):
    runs = [sweep({"five": five_windows()}, nproc, tmp_path / str(nproc))["five"] for nproc in (1, 3)]
    expected = cases["five windows"].rescore()["blend"]
    assert len(runs[0].actuals.series) == 5 and len(cases["one window"].actuals.series) == 1
    assert [case.trial.value for case in (*runs, cases["five windows"])] == pytest.approx([expected] * 3, rel=1e-7)


def test_early_stopping_keeps_the_best_epoch(cases):
    trial = cases["gets worse"].trial
    curve = trial.intermediate_values
    assert len(curve) < 8
    assert trial.value == min(curve.values()) == curve[trial.user_attrs["best_epoch"]] < curve[len(curve) - 1]


def test_the_checkpoint_holds_the_kept_weights_under_their_upstream_names(cases):
    case = cases["gets worse"]
    checkpoint = torch.load(case.trial.user_attrs["checkpoint"], weights_only=False)
    torch.testing.assert_close(checkpoint["state_dict"], case.load().network.state_dict(), atol=0, rtol=0)


def test_the_test_period_reaches_only_the_last_refit(cases):
    pair = cases["every kind"], cases["other test period"]
    assert pair[0].trial.intermediate_values == pair[1].trial.intermediate_values

    def weights(name):
        return [(case.dir / "checkpoints" / name / "weights.safetensors").read_bytes() for case in pair]

    assert len(set(weights("model"))) == len(set(weights("test/model"))) == 1
    assert len({*weights("model"), *weights("test/model"), *weights("end/model")}) == 4
    assert pair[1].load("end/model").predict(pair[1].panel, *pair[1].splits.test).is_finite


@pytest.mark.parametrize("name", ["bf16", "bf16, not fused"])
def test_bfloat16_keeps_the_digits_of_targets_in_the_millions(cases, name):
    case = cases[name]
    assert case.trial.value == pytest.approx(case.rescore()["blend"], rel=0.02)


def test_several_objectives_describe_the_same_model(cases):
    case = cases["options"]
    scores = case.rescore()
    assert case.trial.user_attrs["values"] == pytest.approx(
        [scores["wql"], scores["mase"], case.load().parameter_count]
    )
    assert "val_mase" in next(case.dir.rglob("metrics.csv")).read_text()
    assert json.loads((case.dir / "checkpoints/model/model.json").read_text())["config"]["optimizer"] == "sgd"
    (optimizer,) = torch.load(case.dir / "checkpoints/last.ckpt", weights_only=False)["optimizer_states"]
    assert optimizer["param_groups"][0]["momentum"] == 0.5


def test_a_diverged_trial_fails_and_leaves_no_model(cases):
    case = cases["diverges"]
    assert case.trial.state == TrialState.FAIL
    assert "diverged" in case.trial.user_attrs["failure"].lower()
    assert not (case.dir / "checkpoints" / "model").exists()


def test_weekly_data_beats_the_last_value(cases):
    case = cases["weekly"]
    last = case.panel.target[case.panel.offsets[case.actuals.series] + case.actuals.origins - 1]
    baseline = score(case.actuals, Forecast.point(last[:, None].repeat(6, axis=1)))
    assert case.rescore()["mase"] < min(1, baseline["mase"] / 4)


def test_a_known_driver_is_learnt_and_ranks_first_among_the_columns(cases):
    case = cases["one driver"]
    # Without the driver, the best possible MASE is about 0.7.
    assert case.rescore()["mase"] < 0.45
    weights = case.load().explain(case.panel, *case.splits.validation).future
    assert weights["promo.depth"] == max(weights.values())


@pytest.mark.parametrize(
    ("name", "steps", "reports"),
    [
        ("accumulation", 4, 2),
        ("val_check_interval", 8, 4),
        ("max_steps", 7, 3),
        ("fast_dev_run", 1, 1),
        ("overfit_batches", 2, 2),
        ("nhits in bf16", 6, 2),
    ],
)
def test_a_trainer_argument_sets_the_steps_and_the_reports(cases, name, steps, reports):
    trial = cases[name].trial
    assert trial.state == TrialState.COMPLETE, trial.user_attrs
    assert f" {steps} optimizer steps" in trial.user_attrs["ranks"]["1"]
    assert len(trial.intermediate_values) == reports


def test_the_default_schedule_ends_with_the_last_optimiser_step(cases):
    for name in ("accumulation", "max_steps"):
        (optimizer,) = torch.load(cases[name].dir / "checkpoints/last.ckpt", weights_only=False)["optimizer_states"]
        assert optimizer["param_groups"][0]["lr"] == pytest.approx(0.02 * 0.01)


def test_callbacks_and_the_profiler_leave_their_files(cases):
    assert "lr-Adam" in next(cases["callbacks"].dir.rglob("metrics.csv")).read_text()
    assert "run_training_batch" in next(cases["overfit_batches"].dir.glob("*profile*.txt")).read_text()


def test_an_optimiser_and_a_scheduler_by_target_get_their_arguments(cases):
    (optimizer,) = torch.load(cases["optimizer"].dir / "checkpoints/last.ckpt", weights_only=False)["optimizer_states"]
    (group,) = optimizer["param_groups"]
    assert (group["d"], group["lr"]) == (2, 0.01 / 4)
    # Adafactor treats each tensor as a whole, so the weights must not have been fused into one.
    assert len(group["params"]) > 100


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("misspelt optimizer", "model.optimizer cannot be built: .*Adamm"),
        ("misspelt argument", "Perceptron cannot be built: .*'depth'"),
        ("no network", "must be a subclass of tftexp.Network"),
    ],
)
def test_a_target_that_cannot_be_built_fails_with_its_cause(cases, name, message):
    assert re.search(message, cases[name].trial.user_attrs["failure"])


def test_a_forecast_that_follows_a_fit_in_tf32_is_exact_again():
    configure_cuda(torch.device("cuda"), tf32=True)
    configure_cuda(torch.device("cuda"))
    assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("highest", False)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_each_gpu_setting_trains_a_model_that_scores_the_same_on_the_cpu(tmp_path):
    millions = weekly((100, 40, 9)).assign(sales=lambda rows: 1e5 * rows["sales"])
    settings = [{}, {"precision": "16-mixed"}, {"tf32": True}, {"cuda_graphs": True}, {"deterministic": True}]
    cases = {f"gpu{i}": Case(millions, trainer={"limit_train_batches": 10, **one}) for i, one in enumerate(settings)}
    torch.ones(1, device="cuda")  # As in a notebook, the caller has used the GPU already.
    for case in sweep(cases, "auto", tmp_path).values():
        assert "cuda" in case.trial.user_attrs["ranks"]["0"]
        assert case.trial.value == pytest.approx(case.rescore()["blend"], rel=0.02)
    load = (
        f"from tftexp.forecast.models.registry import load_model; load_model({str(case.dir / 'checkpoints/model')!r})"
    )
    subprocess.run([sys.executable, "-c", load], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
