"""Trainer arguments and callbacks through `trial.trainer` on two ranks, against Lightning in one process."""

import copy
import csv
import time
from datetime import timedelta

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
    TQDMProgressBar,
)
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tftexp

pytestmark = pytest.mark.slow


class Recorder(pl.LightningModule):
    """It notes each validation's step and loss, and the weights with which training ended."""

    def __init__(self, batch_norm=False, trial=None):
        super().__init__()
        torch.manual_seed(0)
        self.net, self.trial = nn.Linear(3, 1).double(), trial
        self.norm = nn.BatchNorm1d(3, affine=False).double() if batch_norm else None
        self.validations, self.final = [], None

    def loss(self, batch):
        if self.norm is not None:
            self.norm(batch[0])
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def training_step(self, batch):
        self.log("train_loss", loss := self.loss(batch), prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch), prog_bar=True)

    def on_validation_end(self):
        step = "sanity" if self.trainer.sanity_checking else self.global_step
        self.validations.append((step, float(self.trainer.callback_metrics["val_loss"])))

    def on_train_end(self):
        self.final = self.weights()

    def weights(self):
        return nn.utils.parameters_to_vector(self.parameters()).tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.2)


def loaders():
    """Five training batches, and three validation batches of which the last is short."""
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.randn(25, width, dtype=torch.float64, generator=generator) for width in (3, 1))
    training = DataLoader(TensorDataset(x[:20], y[:20]), 4, shuffle=True, generator=generator)
    return training, DataLoader(TensorDataset(x[20:], y[20:]), 2)


def stops_at_once():
    return EarlyStopping("val_loss", min_delta=100, patience=1)


def averaging():
    return StochasticWeightAveraging(0.1, swa_epoch_start=2, annealing_epochs=1)


# The options, the steps at which Lightning validates, and those at which a trial does besides.
CASES = {
    "accumulation": ({"max_epochs": 2, "accumulate_grad_batches": 2}, [3, 6], []),
    "interval in batches": ({"max_epochs": 2, "val_check_interval": 2}, [2, 4, 7, 9], []),
    "interval as a fraction": ({"max_epochs": 2, "val_check_interval": 0.6}, [3, 8], []),
    "interval over epochs": ({"max_epochs": 3, "val_check_interval": 7, "check_val_every_n_epoch": None}, [7, 14], []),
    "every second epoch": ({"max_epochs": 5, "check_val_every_n_epoch": 2}, [10, 20], []),
    "too few epochs to validate": ({"max_epochs": 1, "check_val_every_n_epoch": 2}, [], [5]),
    "max_steps at an epoch's end": ({"max_steps": 10}, [5, 10], []),
    "max_steps within an epoch": ({"max_steps": 7}, [5], [7]),
    "max_steps before any validation": ({"max_steps": 3}, [], [3]),
    "max_steps with accumulation": ({"max_steps": 4, "accumulate_grad_batches": 2}, [3], [4]),
    "early stopping": ({"max_epochs": 9, "callbacks": [stops_at_once()]}, [5, 10], []),
    "min_epochs": ({"max_epochs": 9, "min_epochs": 4, "callbacks": [stops_at_once()]}, [5, 10, 15, 20], []),
    "fast_dev_run": ({"fast_dev_run": 2}, [2], []),
    "overfit_batches": ({"max_epochs": 2, "overfit_batches": 2}, [2, 4], []),
    "one validation batch": ({"max_epochs": 1, "limit_val_batches": 1}, [5], []),
    "a fraction of the validation batches": ({"max_epochs": 1, "limit_val_batches": 0.7}, [5], []),
    "sanity check": ({"max_epochs": 1, "num_sanity_val_steps": 2}, ["sanity", 5], []),
    "detect_anomaly": ({"max_epochs": 1, "detect_anomaly": True}, [5], []),
    "progress bar": ({"max_steps": 7, "enable_progress_bar": True, "num_sanity_val_steps": 1}, ["sanity", 5], [7]),
    "EMA": ({"max_epochs": 2, "callbacks": [EMAWeightAveraging(decay=0.5)]}, [5, 10], []),
    "SWA": ({"max_epochs": 4, "callbacks": [averaging()], "enable_progress_bar": True}, [5, 10, 15, 20], [20]),
    "SWA with batch norm": ({"max_epochs": 3, "callbacks": [averaging()]}, [5, 10, 15, 16], [16]),
}


def fit(make_trainer, name, trial=None):
    module, trainer = Recorder("batch norm" in name, trial), make_trainer(**copy.deepcopy(CASES[name][0]))
    trainer.fit(module, *loaders())
    return module, trainer


def fits(trial):
    found = {}
    for name in CASES:
        module, trainer = fit(trial.trainer, name, trial)
        validation = loaders()[1].dataset.tensors
        found[name] = {
            "validations": module.validations,
            "final": module.final,
            "kept": module.weights(),
            "kept loss": module.eval().loss(validation).item(),
            "best_value": trainer.best_value,
            "saved": trainer.strategy.broadcast(trainer.best_path is not None and trainer.best_path.exists()),
        }
    return found


def short_fit(trial, module=None, **options):
    module, trainer = module or Recorder(), trial.trainer(**{"max_epochs": 2, **options})
    trainer.fit(module, *loaders())
    return module, trainer


class SlowThirdStep(pl.Callback):
    def on_train_batch_start(self, trainer, *_):
        time.sleep(2 * (trainer.global_step == 2 and trainer.is_global_zero))


def max_time(trial):
    options = {"stop_within_epoch": False, "check_val_every_n_epoch": 2, "max_epochs": 9}
    runs = [
        short_fit(trial, max_time=timedelta(seconds=2), callbacks=SlowThirdStep(), **options),
        short_fit(trial, max_time="00:00:00:00", patience=2, **options),
    ]
    return [
        (trainer.global_step, module.validations, trainer.best_value, trainer.best_path) for module, trainer in runs
    ]


def steps_and_patience(trial):
    return short_fit(trial, max_steps=3, patience=1)[1].best_value


def profiled(trial):
    short_fit(trial, profiler="simple", loggers=["csv"])
    return (trial.dir / f"fit-profile-{trial.rank}.txt").read_text()


def own_progress_bar(trial):
    return dict(short_fit(trial, callbacks=TQDMProgressBar())[1].progress_bar_metrics)


def rate_monitor(trial):
    short_fit(trial, callbacks=LearningRateMonitor(), log_every_n_steps=1)
    return trial.dir / "csv/version_0/metrics.csv"


def model_checkpoints(trial):
    last = ModelCheckpoint(save_last=True, save_weights_only=True)
    worst = ModelCheckpoint(filename="best", monitor="val_loss", mode="max", enable_version_counter=False)
    _, trainer = short_fit(trial, callbacks=[last, worst], max_epochs=3)
    return trial.checkpoint_dir, last.last_model_path, worst.best_model_path, trainer.best_value


class BadGradient(Recorder):
    def training_step(self, batch):
        return (self.loss(batch) * 0).sqrt()


def anomaly(trial):
    with pytest.raises(RuntimeError) as caught:
        short_fit(trial, BadGradient(), detect_anomaly=True)
    return str(caught.value)


REFUSED = {
    "Count batches": {"val_check_interval": "00:00:01:00"},
    "DD:HH:MM:SS": {"max_time": 60},
    "barebones": {"barebones": True},
    "remove logger=False": {"callbacks": [LearningRateMonitor()], "logger": False},
    "monitor=None": {"callbacks": [averaging()], "monitor": "train_loss", "limit_val_batches": 0},
}


def refusals(trial):
    found = {}
    for fix, options in REFUSED.items():
        with pytest.raises(tftexp.InputError) as caught:
            short_fit(trial, **options)
        found[fix] = str(caught.value)
    return found


CALLBACKS = [own_progress_bar, rate_monitor, model_checkpoints]
ON_RANKS = {2: [fits, max_time, steps_and_patience, profiled, *CALLBACKS, anomaly, refusals]}


@pytest.fixture(scope="module")
def ranks(on_ranks):
    return on_ranks(2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_an_option_trains_and_validates_as_in_lightning(ranks, name):
    def lightning(**options):
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
        return pl.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, **quiet | options)

    expected, _ = fit(lightning, name)
    _, steps, added = CASES[name]
    assert [step for step, _ in expected.validations] == steps
    for rank in ranks["fits"]:
        found = rank[name]
        assert found["final"] == pytest.approx(expected.final, rel=1e-9)
        assert [step for step, _ in found["validations"]] == steps + added
        losses = [loss for _, loss in found["validations"]]
        assert losses[: len(steps)] == pytest.approx([loss for _, loss in expected.validations], rel=1e-6)
        assert found["saved"] == (name != "fast_dev_run")
        assert found["best_value"] == min(losses[steps.count("sanity") :])
        if name.startswith("SWA"):  # The average is scored. It is the best in one of the two cases.
            assert losses[-1] == pytest.approx(expected.eval().loss(loaders()[1].dataset.tensors).item(), rel=1e-6)
            assert (found["kept"] == pytest.approx(expected.weights(), rel=1e-9)) == ("batch norm" in name)
        if not {"limit_val_batches", "overfit_batches", "fast_dev_run"} & set(CASES[name][0]):
            assert found["kept loss"] == pytest.approx(found["best_value"], rel=1e-6)


def test_max_time_stops_all_ranks_within_the_epoch_and_validates(ranks):
    first, second = ranks["max_time"]
    assert first == second
    for (step, validations, best_value, best_path), latest in zip(first, [3, 1], strict=True):
        assert 1 <= step <= latest
        assert validations == [(step, best_value)]
        assert best_path.exists()


def test_patience_finds_its_value_when_max_steps_ends_the_first_epoch(ranks):
    assert ranks["steps_and_patience"] == [ranks["fits"][0]["max_steps before any validation"]["best_value"]] * 2


def test_each_rank_writes_the_profilers_report_into_the_trials_folder(ranks):
    assert all("training_step" in report for report in ranks["profiled"])


def test_a_progress_bar_callback_shows_the_logged_values(ranks):
    assert set(ranks["own_progress_bar"][0]) == {"train_loss", "val_loss"}


def test_a_learning_rate_monitor_gets_a_csv_logger(ranks):
    with ranks["rate_monitor"][0].open() as file:
        assert {row["lr-SGD"] for row in csv.DictReader(file)} - {""} == {"0.2"}


def test_a_model_checkpoint_does_not_overwrite_the_trials_files(ranks):
    folder, last, worst, best_value = ranks["model_checkpoints"][0]
    assert (last, worst) == (str(folder / "lightning/last.ckpt"), str(folder / "lightning/best.ckpt"))
    assert "optimizer_states" not in torch.load(last, weights_only=False)
    for name in ("last.ckpt", "best.ckpt"):
        assert torch.load(folder / name, weights_only=False)["callbacks"]["tftexp"]["best_value"] == best_value


def test_detect_anomaly_names_the_operation(ranks):
    assert all("Backward0' returned nan" in message for message in ranks["anomaly"])


@pytest.mark.parametrize("fix", REFUSED)
def test_an_option_that_cannot_work_is_refused_with_the_fix(ranks, fix):
    assert all(fix in found[fix] for found in ranks["refusals"])
