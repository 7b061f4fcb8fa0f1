"""`tftexp.optimize_hyperparameters` against the original's signature and the upstream model."""

import inspect
import pickle
import shutil
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from pytorch_forecasting import (
    MAE,
    EncoderNormalizer,
    MultiLoss,
    QuantileLoss,
    TemporalFusionTransformer,
    TimeSeriesDataSet,
)
from pytorch_forecasting.models.temporal_fusion_transformer import tuning
from torch.utils.data import DataLoader, DistributedSampler

import tftexp
from tftexp.dropin.task import steepest_rate

SMALL = {"hidden_size_range": (4, 8), "hidden_continuous_size_range": (2, 4), "max_epochs": 2}
NAMES = {"gradient_clip_val", "hidden_size", "dropout", "hidden_continuous_size", "attention_head_size"}


def loaders(target="a", scale=1.0, **options):
    """Windows whose histories and horizons differ in length, and no input that is known ahead."""
    rows = [(s, t, scale * (s + 2 + np.sin(t)), s + np.cos(t)) for s in range(4) for t in range(20)]
    frame = pd.DataFrame(rows, columns=["id", "time", "a", "b"])
    lengths = {"min_encoder_length": 3, "max_encoder_length": 6, "min_prediction_length": 1, "max_prediction_length": 3}
    train = TimeSeriesDataSet(
        frame[frame.time < 16], "time", target, ["id"], time_varying_unknown_reals=["a", "b"], **lengths
    )
    validation = TimeSeriesDataSet.from_dataset(train, frame, min_prediction_idx=16, stop_randomization=True)
    return train.to_dataloader(batch_size=9, **options), validation.to_dataloader(train=False, batch_size=7)


def upstream_score(trial, validation):
    (path,) = Path(f"models/trial_{trial.number}").glob("epoch=*.ckpt")
    model = TemporalFusionTransformer.load_from_checkpoint(path)
    assert {name: model.hparams[name] for name in ("hidden_size", "dropout", "learning_rate")}.items() <= (
        trial.params.items()
    )
    return pl.Trainer(accelerator="cpu", logger=False).validate(model, validation, verbose=False)[0]["val_loss"]


def test_the_drop_in_has_the_originals_arguments_and_defaults():
    ours, theirs = (inspect.signature(one.optimize_hyperparameters).parameters for one in (tftexp, tuning))
    assert [name for name in ours if name != "n_jobs"] == list(theirs)
    assert ours["n_jobs"].kind == inspect.Parameter.KEYWORD_ONLY
    assert [name for name in theirs if ours[name].default != theirs[name].default] == ["trainer_kwargs"]


@pytest.mark.slow
def test_a_given_study_gets_more_trials_with_several_targets_and_callbacks(tmp_path, new_store):
    new_store(tmp_path)
    train, validation = loaders(["a", "b"], num_workers=2, pin_memory=True)
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=50))
    study.add_trial(optuna.create_trial(value=99.0))
    study.enqueue_trial({"learning_rate": 0.01})
    study.enqueue_trial({"learning_rate": 90.0, "gradient_clip_val": 100.0})

    def peek(trainer, model):
        Path(f"layers{trainer.global_rank}").write_text(str(model.lstm_encoder.num_layers))

    callbacks = [
        EarlyStopping("val_loss"),
        ModelCheckpoint("own", monitor="val_loss"),
        LambdaCallback(on_fit_start=peek),
    ]
    returned = tftexp.optimize_hyperparameters(
        train,
        validation,
        "models",
        n_trials=2,
        study=study,
        use_learning_rate_finder=False,
        learning_rate_range=(1e-3, 100),
        trainer_kwargs={
            "devices": 2,
            "strategy": "ddp",
            "callbacks": callbacks,
            "deterministic": True,
            "limit_train_batches": 3,
        },
        loss=MultiLoss([QuantileLoss(), MAE()]),
        lstm_layers=2,
        **SMALL,
    )
    assert returned is study
    _, good, bad = study.trials
    assert (good.state.name, bad.state.name) == ("COMPLETE", "PRUNED")
    assert set(good.params) == {*NAMES, "learning_rate"}
    assert (
        good.value
        == min(good.intermediate_values.values())
        == pytest.approx(upstream_score(good, validation), rel=1e-5)
    )
    assert list(Path("models/trial_2").glob("*.ckpt")) and list(Path("own").glob("*.ckpt"))
    assert Path("layers0").read_text() == Path("layers1").read_text() == "2"
    assert list(Path("lightning_logs/optuna/version_1").glob("events.*"))


@pytest.mark.slow
def test_the_finders_rate_is_a_parameter_and_mixed_precision_survives_large_targets(tmp_path, new_store):
    new_store(tmp_path)
    train, validation = loaders(scale=1e6)
    options = {"accelerator": "cpu", "devices": 2, "precision": "bf16-mixed", "limit_train_batches": 3}
    study = tftexp.optimize_hyperparameters(train, validation, "models", n_trials=1, trainer_kwargs=options, **SMALL)
    assert 1e-4 < study.best_params["learning_rate"] < 1
    assert study.best_value == pytest.approx(upstream_score(study.best_trial, validation), rel=0.05)
    shutil.rmtree("lightning_logs")  # The study outlives its logs, and travels.
    copy = pickle.loads(pickle.dumps(study))
    assert copy.best_trial == study.best_trial and isinstance(copy.pruner, optuna.pruners.SuccessiveHalvingPruner)


def test_the_finder_takes_the_descent_and_not_the_recovery_from_a_spike():
    rates, steps = np.geomspace(1e-5, 1, 100), np.arange(100)
    losses = 2 - np.tanh((steps - 45) / 8) + 50 * np.exp(-(((steps - 88) / 2) ** 2))
    assert rates[40] < steepest_rate(rates, losses) < rates[50]
    assert steepest_rate(rates, losses[:2]) == rates[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"hidden_size_range": (64, 8)}, "hidden_size_range"),
        ({"hidden_size_range": (8.5, 16)}, "whole numbers"),
        ({"dropout_range": 0.1}, "dropout_range"),
        ({"learning_rate_range": (0, 1)}, "above 0"),
        ({"n_trials": 0}, "n_trials"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"max_epochs": 0}, "max_epochs"),
        ({"pruner": "median"}, "optuna.pruners"),
        ({"study": optuna.create_study(direction="maximize")}, "minimize"),
        ({"val_dataloaders": DataLoader(torch.arange(4))}, "TimeSeriesDataSet"),
        ({"val_dataloaders": DataLoader(range(4), sampler=DistributedSampler(range(4), 2, 0))}, "DistributedSampler"),
        ({"hidden_size": 16}, "equal ends"),
        ({"lstm_layer": 2}, "lstm_layer"),
        ({"model_path": __file__}, "Cannot write to .* another model_path"),
        ({"trainer_kwargs": {"gpus": 2}}, "gpus"),
        ({"trainer_kwargs": {"strategy": "fsdp"}}, "strategy"),
        ({"trainer_kwargs": {"accelerator": "tpu"}}, "accelerator"),
        ({"trainer_kwargs": {"devices": 0}}, "devices"),
        ({"trainer_kwargs": {"precision": "16-true"}}, "precision"),
        ({"trainer_kwargs": {"limit_val_batches": 0}}, "limit_val_batches"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(arguments, cause):
    train, validation = loaders()
    given = {"train_dataloaders": train, "val_dataloaders": validation, "model_path": "models", **arguments}
    with pytest.raises(tftexp.InputError, match=cause):
        tftexp.optimize_hyperparameters(**given)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("transformation", ["log", "softplus"])
def test_negative_targets_under_a_positive_transformation_are_counted_before_any_trial(transformation):
    frame = pd.DataFrame({"id": 0, "time": range(20), "units": [3.0] * 8 + [-2.0] * 2 + [4.0] * 10})
    normalizer = EncoderNormalizer(transformation=transformation)
    dataset = TimeSeriesDataSet(frame, "time", "units", ["id"], max_encoder_length=6, target_normalizer=normalizer)
    with pytest.raises(tftexp.InputError, match=f"'units' has 2 values, such as -2, .*{transformation}"):
        tftexp.optimize_hyperparameters(dataset.to_dataloader(), dataset.to_dataloader(train=False), "models")
