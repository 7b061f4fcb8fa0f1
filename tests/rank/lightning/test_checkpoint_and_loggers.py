"""What a study learns from `trial.trainer`, and what it leaves on disk."""

import csv
import json
import sys

import cloudpickle
import lightning.pytorch as pl
import optuna
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from omegaconf import OmegaConf
from optuna.trial import TrialState
from torch.utils.data import DataLoader

import tftexp
from tftexp.runner.task import Task

cloudpickle.register_pickle_by_value(sys.modules[__name__])

CURVES = [[5.0, 2.0, 4.0], [5.0, 9.0, 1.0], [3.0, float("nan"), 1.0], [1.0, 1.5, 1.2]]


class Scripted(pl.LightningModule):
    """Its weight is the validation loss, so a checkpoint scores what its epoch did."""

    def __init__(self, curve):
        super().__init__()
        self.save_hyperparameters()
        self.loss = torch.nn.Parameter(torch.tensor(0.0))

    def on_train_epoch_start(self):
        self.loss.data.fill_(self.hparams.curve[self.current_epoch])

    def training_step(self, batch):
        self.log("train_loss", batch.double().mean())
        return self.loss * 0

    def validation_step(self, batch):
        self.log("val_loss", self.loss)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def task(cfg, trial):
    shared = CSVLogger(trial.dir.parent, name="shared", version="fixed")
    loggers = ["csv", "tensorboard", "wandb"] if trial.number == 0 else []
    trainer = trial.trainer(max_epochs=3, num_sanity_val_steps=2, loggers=loggers, logger=shared, log_every_n_steps=1)
    try:
        trainer.fit(Scripted(CURVES[cfg.curve]), DataLoader(range(5), 5), DataLoader(range(3), 2))
    finally:
        (trial.dir / f"steps{trial.rank}").write_text(str(trainer.global_step))
    return trainer.best_value


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    options = {"pruner": optuna.pruners.ThresholdPruner(upper=8), "mlflow": {"enabled": False}}
    return tftexp.tune(task, lambda trial: {"curve": trial.number}, n_trials=4, nproc=2, dir=folder, **options), folder


@pytest.mark.slow
def test_the_value_is_that_of_the_checkpoint_kept(sweep):
    trial = sweep[0].trials[0]
    assert trial.intermediate_values == {0: 5, 1: 2, 2: 4}
    assert trial.value == 2
    assert Scripted.load_from_checkpoint(trial.user_attrs["checkpoint"]).loss == 2
    summary = json.loads((sweep[1] / "summary.json").read_text())
    assert (summary["best_trial"], summary["best_value"]) == (3, 1)
    assert Scripted.load_from_checkpoint(summary["best_checkpoint"]).loss == 1


@pytest.mark.slow
def test_pruning_and_divergence_stop_all_ranks_at_one_step(sweep):
    study, folder = sweep
    states = [TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL, TrialState.COMPLETE]
    assert [trial.state for trial in study.trials] == states
    assert [(folder / "1" / f"steps{rank}").read_text() for rank in range(2)] == ["2", "2"]
    assert "diverged" in study.trials[2].user_attrs["failure"]


@pytest.mark.slow
def test_each_logger_has_the_config_once_in_its_own_run_folder(sweep):
    folder = sweep[1] / "0"
    for pattern in ("csv/*/config*.yaml", "tensorboard/*/config*.yaml", "wandb/offline-run-*/files/resolved_config*"):
        (config,) = folder.glob(pattern)
        assert OmegaConf.load(config).curve == 0
    assert list(folder.glob("tensorboard/version_0/events.*")) and list(folder.glob("wandb/offline-run-*/*.wandb"))


@pytest.mark.slow
def test_loggers_get_global_values(sweep):
    with (sweep[1] / "0/csv/version_0/metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["val_loss"]) for row in rows if row["val_loss"]] == [5, 2, 4]
    assert [float(row["train_loss"]) for row in rows if row["train_loss"]] == [2, 2, 2]


@pytest.mark.slow
def test_runs_that_share_a_folder_keep_each_others_configs(sweep):
    configs = (sweep[1] / "shared/fixed").glob("config*.yaml")
    assert sorted(OmegaConf.load(config).curve for config in configs) == [0, 1, 2, 3]


def test_an_unknown_logger_is_refused():
    with pytest.raises(tftexp.InputError, match="csv, tensorboard, wandb"):
        Task.check_loggers(["comet"])
