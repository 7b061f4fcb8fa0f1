"""Short trials that between them take every CUDA path. Each runs on every rank, and returns its value."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pandas as pd
import torch
from omegaconf import OmegaConf
from panels import config, every_kind
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, TensorDataset

import tftexp
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.models.registry import family_names
from tftexp.forecast.pipeline import jobs

STEPS = 6
BASELINE = {"max_epochs": 1, "limit_train_batches": STEPS}
TABLE, ROLES = every_kind()
UPSTREAM = ("plain_tft", "deepar", "tide", "timexer", "nbeats", "pytorch_forecasting")
PRETRAINED = ("chronos", "chronos2")
STAGES = {
    "tft": {"base": "linear", "scaler": "error", "features": "default"},
    "nhits": {"base": "seasonal_naive", "scaler": "standard"},
    "custom": {"base": "none", "scaler": "robust", "features": "none"},
    "lightgbm": {"base": "last_value"},
    "none": {"scaler": "none"},
    "not fused": {"base": "linear_v1", "features": "v1"},
}
"""By case. The stages ride on the families' cases, since a case of their own would cost a trial."""


def forecaster(trial, panel_dir, model=(), trainer=(), stages=(), finish=False):
    """A trial of train.py. With `finish`, also what finishing runs on the ranks."""
    model = dict(model)
    if model.get("family") in UPSTREAM:
        model |= {"dataset": {"max_encoder_length": 4}}
    elif model.get("family") not in ("knn", "lightgbm", "none", *PRETRAINED):
        model["max_encoder_length"] = 4
    groups = {group: {"name": name} for group, name in dict(stages).items()}
    cfg = OmegaConf.create(config(ROLES, model, BASELINE | dict(trainer), **groups))
    value, saved = jobs.train(cfg, trial, panel_dir=panel_dir), trial.checkpoint_dir / "model"
    if finish:
        trial.mean(0)  # Rank 0 has saved the model.
        splits = split_panel(Panel.load(panel_dir), DataConfig(**OmegaConf.to_container(cfg.data)))
        windows = dict(zip(("series", "origins"), splits.validation, strict=True), panel_dir=panel_dir)
        jobs.forecast(cfg, trial, panel_dir=panel_dir, into=trial.dir, requests=[(saved, *splits.validation)])
        trial.set_user_attr("explanations", len(jobs.explain(cfg, trial, **windows, models=[saved])))
    return value


def family_case(family, **model):
    trainer = (
        {} if family in ("tft", "nhits", "custom") else {"limit_train_batches": 2}
    )  # Only their steps are counted.
    return partial(
        forecaster, model={"family": family, **model}, trainer=trainer, stages=STAGES.get(family, {}), finish=True
    )


def planted(trial, panel_dir, fault):
    from tftexp.forecast.models import network

    pinball = network.pinball
    faulty = {
        "cpu": lambda output, target, levels: pinball(output, target, torch.tensor(levels.tolist())),
        "first gpu": lambda output, target, levels: pinball(output, target, levels.to("cuda:0")),
        "item": lambda output, target, levels: pinball(output, target, levels) * output.isfinite().all().item(),
    }
    network.pinball = faulty[fault]
    return forecaster(trial, panel_dir, {"family": "custom"})


def drop_in(trial, panel_dir, finder=None, **options):
    from pytorch_forecasting import GroupNormalizer, TimeSeriesDataSet

    from tftexp.dropin import task

    frame = pd.DataFrame({"shop": np.repeat(list("abc"), 24), "day": np.tile(range(24), 3)})
    frame["units"] = 50 + np.random.default_rng(0).normal(size=len(frame))
    roles = {"static_categoricals": ["shop"], "time_varying_unknown_reals": ["units"], "add_relative_time_idx": True}
    lengths = {
        "max_encoder_length": 4,
        "max_prediction_length": 2,
        "target_normalizer": GroupNormalizer(groups=["shop"]),
    }
    dataset = TimeSeriesDataSet(frame, "day", "units", ["shop"], **roles, **lengths)
    task._FINDER_STEPS = STEPS
    loaders = dataset.to_dataloader(True, 8), dataset.to_dataloader(False, 64)
    drop_in = task.DropInTask(*loaders, {}, BASELINE | {"callbacks": []} | options, finder, trial.dir, trial.dir)
    sizes = {"hidden_size": 8, "hidden_continuous_size": 4, "attention_head_size": 1}
    return drop_in(OmegaConf.create(sizes | {"dropout": 0.1, "learning_rate": 0.01, "gradient_clip_val": 1.0}), trial)


def loader():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(8 * STEPS, 9, generator=generator, device="cpu")
    return DataLoader(TensorDataset(rows[:, :8], rows[:, 8:]), 8)


def plain_loop(trial, panel_dir, width=4):
    model = trial.wrap(nn.Sequential(nn.Linear(8, width), nn.Linear(width, width), nn.Linear(width, 1)))
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for batch in trial.shard(loader()):
        inputs, targets = (one.to(trial.device, non_blocking=True) for one in batch)
        optimizer.zero_grad()
        (loss := nn.functional.mse_loss(model(inputs), targets)).backward()
        optimizer.step()
    return trial.report(loss, step=0)


class Regressor(pl.LightningModule):
    def __init__(self, skips, crash_marker):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
        self.skips, self.crash_marker = skips, crash_marker

    def on_train_epoch_start(self):
        if self.crash_marker and self.current_epoch == 1 and self.global_rank == 0 and not self.crash_marker.exists():
            self.crash_marker.touch()
            raise RuntimeError("a passing fault")

    def training_step(self, batch, index):
        if self.skips and index == 1:
            return None
        self.log("train_loss", loss := nn.functional.mse_loss(self.net(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch):
        self.log("val_loss", nn.functional.mse_loss(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def lightning(trial, panel_dir, skips=False, crashes=False, **options):
    trainer = trial.trainer(max_epochs=2, **options)
    trainer.fit(Regressor(skips, crashes and trial.dir / "crashed"), loader(), loader())
    return trainer.best_value


def stock_trainer(trial, panel_dir):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(max_epochs=1, callbacks=[tftexp.PruningCallback("val_loss")], **quiet)
    assert (trainer.world_size, trainer.strategy.root_device) == (trial.world_size, trial.device)
    if "PRETEND_CUDA_LIBRARY" in os.environ:  # Torch's DDP is native code, which pretend devices cannot carry.
        return 0.0
    trainer.fit(Regressor(False, None), loader(), loader())


def default_device(trial, panel_dir):
    batches = loader()
    torch.set_default_device(trial.device)
    return trial.report(trial.gather(sum(len(inputs) for inputs, _ in trial.shard(batches))).sum(), step=0)


FP16 = {"precision": "16-mixed"}
CASES = {
    **{name: family_case(name) for name in family_names() if name not in PRETRAINED},
    "fp16": partial(forecaster, trainer=FP16),
    "bf16": partial(forecaster, trainer={"precision": "bf16-mixed"}),
    "tf32 and graphs": partial(forecaster, trainer={"tf32": True, "cuda_graphs": True}),
    "not fused": partial(
        forecaster, model={"fused": False}, trainer={"limit_train_batches": 2}, stages=STAGES["not fused"]
    ),
    "drop-in": drop_in,
    "drop-in, diverging in fp16": partial(drop_in, finder=(1e-3, 1e12), **FP16),
    "wrap": plain_loop,
    "wrap, large": partial(plain_loop, width=1500),
    "default device": default_device,
    "lightning": lightning,
    "stock Trainer": stock_trainer,
    "lightning in fp16": partial(lightning, **FP16),
    "skipped step in fp16": partial(lightning, skips=True, **FP16),
    "resumed in fp16": partial(lightning, crashes=True, **FP16),
}
PLANTED = {f"planted {fault}": partial(planted, fault=fault) for fault in ("cpu", "first gpu", "item")}


@dataclass
class Cases(tftexp.Task):
    cases: dict
    panel_dir: Path
    counted: bool
    """If so, the attribute `step` says what happened between the fourth optimiser step and the fifth."""

    preload = (
        "tftexp.forecast.models.training",
        "tftexp.forecast.models.tft.explain",
        "tftexp.dropin.task",
        "tftexp.forecast.models.pytorch_forecasting.preload",
    )

    def __call__(self, cfg, trial):
        marks = []
        if self.counted:
            from pretend_cuda.counts import operations, waits

            register_optimizer_step_post_hook(lambda *_: marks.append((waits.copy(), operations.copy())))
        value = self.cases[cfg.case](trial, self.panel_dir)
        if len(marks) > 4:
            (waits_before, before), (waits_after, after) = marks[3:5]
            trial.set_user_attr("step", {"waits": waits_after - waits_before, **(after - before)})
        return value
