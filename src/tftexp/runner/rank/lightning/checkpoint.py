"""The callback that ties a fit to its trial: reports, curves, the best checkpoint and the one to resume from."""

from __future__ import annotations

import hashlib
import math
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from omegaconf import OmegaConf
from typing_extensions import override

from tftexp.errors import InputError
from tftexp.files import check_version
from tftexp.runner.rank.context import FitRecord, RankContext
from tftexp.runner.rank.lightning.base import RankTrainer

_FORMAT_VERSION = 1
_EARLIER, _UNFINISHED = "earlier-best.ckpt", "unfinished-best.ckpt"


class _Damaged(Exception):
    pass


class TrialCheckpoint(Checkpoint):
    def __init__(self, trial: RankContext, monitor: str | None, mode: str, saves: bool) -> None:
        self.monitor, self.mode = monitor, mode
        self.best_value: float | None = None
        self.best_epoch: int | None = None
        self.folder = trial.checkpoint_dir
        self._trial, self._saves = trial, saves
        self._fit, self._first_step = FitRecord(saves), 0
        self._identity = ""
        self._resumed: dict[str, Any] = {}
        self._progress: dict[str, Any] = {}

    @property
    @override
    def state_key(self) -> str:
        return "tftexp"

    @property
    def best_model_path(self) -> str:
        """Under Lightning's name, for `ckpt_path="best"`."""
        return str(self.folder / "best.ckpt") if self._saves and self.best_epoch is not None else ""

    @property
    def best_model_score(self) -> torch.Tensor | None:
        return None if self.best_value is None else torch.tensor(self.best_value, dtype=torch.float64)

    def before_fit(self, trainer: RankTrainer, model: LightningModule) -> Path | None:
        """Collective, before a fit: the checkpoint to resume from, if any."""
        earlier = self._trial._helper_state.fits
        if self._fit in earlier:
            return None
        # Several fits in a trial, such as folds, must not resume from each other.
        if self._saves and (count := sum(fit.saves_checkpoints for fit in earlier)):
            self.folder = self._trial.checkpoint_dir / f"fit{count + 1}"
        self._first_step = self._trial._helper_state.add_fit(self._fit)
        self._identity = self._identify(model)
        if not self._saves:
            return None
        self._resumed = trainer.strategy.broadcast(self._resumable() if trainer.is_global_zero else {})
        if not self._resumed:
            return None
        self.best_value, self.best_epoch = self._resumed["best_value"], self._resumed["best_epoch"]
        self._fit.next_report_step = self._resumed["next_step"]
        if not trainer.reload_dataloaders_every_n_epochs:
            trainer.strategy.draws_to_replay = self._resumed["draws"]
        return self.folder / "last.ckpt"

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Send a ModelCheckpoint that would write our `last.ckpt` or `best.ckpt` to a folder of its own."""
        default = None if trainer.loggers else Path(trainer.default_root_dir, "checkpoints")
        ours = {self.folder.resolve(), self._trial.checkpoint_dir.resolve()}
        for other in trainer.checkpoint_callbacks:
            if isinstance(other, ModelCheckpoint) and (other.save_last or other.filename in ("best", "last")):
                folder = other.dirpath or default
                if folder is not None and Path(folder).resolve() in ours:
                    other.dirpath = str(self.folder / "lightning")

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(trainer, RankTrainer)
        resumed, self._resumed = self._resumed, {}
        if resumed:
            trainer.should_stop = resumed["should_stop"]
            trainer.callback_metrics.update(resumed["metrics"])
        elif trainer.has_time_limit and trainer.global_step == 0:
            trainer.should_stop = False  # Even with no time left, take one step, so that the fit has a value.

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(trainer, RankTrainer)
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if self.monitor is not None and self.monitor not in trainer.callback_metrics:
            raise InputError(
                f"trial.trainer monitors {self.monitor!r}, but the module logged {sorted(trainer.callback_metrics)}. "
                "Pass one of those as monitor=, or None."
            )
        once_an_epoch = isinstance(trainer.val_check_interval, float) and trainer.val_check_interval == 1.0
        step = self._first_step + trainer.current_epoch if once_an_epoch else self._fit.next_report_step
        self._trial.log(trainer.logged_values.metrics(on_step=False)["log"], step)
        self._report_and_save_best(trainer, step)

    @override
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(trainer, RankTrainer)
        logged, step = trainer.logged_values, self._first_step + trainer.current_epoch
        logged.sync(pl_module)
        last_step = {k: v for k, v in logged.metrics(on_step=True)["log"].items() if not k.endswith("_step")}
        values = {**last_step, **logged.metrics(on_step=False)["log"]}
        self._trial.log({name.removesuffix("_epoch"): value for name, value in values.items()}, step)
        validates = trainer.enable_validation and any(trainer.num_val_batches)
        if not validates and self.monitor in trainer.callback_metrics:
            if not trainer.enable_validation and trainer.weight_averaging is not None:
                raise InputError(
                    f"StochasticWeightAveraging's average has no {self.monitor!r}, since it is never trained on. "
                    "Monitor a validation metric, or pass monitor=None."
                )
            self._report_and_save_best(trainer, step)

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trial._check_weights("at the end of the fit")

    def save_last(self, trainer: RankTrainer) -> None:
        if not self._saves or self not in trainer.callbacks:  # Lightning's Tuner takes the callbacks away.
            return
        self._progress = {
            "finished": trainer.fit_loop.done,
            "should_stop": trainer.should_stop,
            "draws": trainer.strategy.train_loader.batches.draws,
            "metrics": {name: value.cpu() for name, value in trainer.callback_metrics.items()},
        }
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
        self._progress = {}

    def after_fit(self, trainer: RankTrainer) -> None:
        """Collective, after a fit: leave the module with the weights that the trial's value belongs to."""
        if self.best_model_path:
            trainer.strategy.load_model_state_dict(trainer.strategy.load_checkpoint(self.best_model_path))
            self._trial.set_user_attr("checkpoint", self.best_model_path)
            for name in (_EARLIER, _UNFINISHED) if trainer.is_global_zero else ():
                (self.folder / name).unlink(missing_ok=True)

    @override
    def state_dict(self) -> dict[str, Any]:
        return {
            "format_version": _FORMAT_VERSION,
            "identity": self._identity,
            "best_value": self.best_value,
            "best_epoch": self.best_epoch,
            "next_step": self._fit.next_report_step,
            **self._progress,
        }

    def _report_and_save_best(self, trainer: RankTrainer, step: int) -> None:
        if self.monitor is None:
            return
        # A step's value, or one that a callback wrote, may be this rank's own, and saving is collective.
        value = self._trial.mean(trainer.callback_metrics[self.monitor])
        self._fit.next_report_step = step + 1
        best = self.best_value
        if math.isfinite(value) and (best is None or (value < best if self.mode == "min" else value > best)):
            self.best_value, self.best_epoch = value, trainer.current_epoch
            if self._saves:
                trainer.save_checkpoint(self.best_model_path, weights_only=False)
        self._trial.report(value, step)

    def _identify(self, model: LightningModule) -> str:
        """What a run outside a study must share with a checkpoint in its folder. A trial's folder is its own."""
        if self._trial.number is not None:
            return ""
        config = OmegaConf.to_container(self._trial.config)
        assert isinstance(config, dict)
        settings = {key: value for key, value in config.items() if key not in ("ddp", "mlflow")}
        shapes = [p.shape for p in model.parameters() if not torch.nn.parameter.is_lazy(p)]
        return hashlib.sha256(repr((settings, self._trial.seed, type(model).__name__, shapes)).encode()).hexdigest()

    def _resumable(self) -> dict[str, Any]:
        try:
            state, best = self._read("last.ckpt"), self._read("best.ckpt")
        except _Damaged as damaged:
            self._trial._warn(
                f"{damaged} is damaged, so this fit starts again. The file is kept as .damaged beside it."
            )
            state = best = {}
        # Running again in the same folder, as a notebook's cell does, means training again.
        if not state or state["identity"] != self._identity or (state["finished"] and self._trial.number is None):
            (self.folder / "last.ckpt").unlink(missing_ok=True)
            if (self.folder / "best.ckpt").exists():  # An earlier result stays until this fit has one.
                (self.folder / "best.ckpt").replace(self.folder / (_EARLIER if state.get("finished") else _UNFINISHED))
            return {}
        # best.ckpt may be from the epoch that was lost, and the value must stay that of the file.
        return {**state, "best_value": best.get("best_value"), "best_epoch": best.get("best_epoch")}

    def _read(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        if not path.exists():
            return {}
        try:
            checkpoint = torch.load(path, "cpu", weights_only=False)
        except Exception as error:
            path.replace(path.with_suffix(".damaged"))
            raise _Damaged(path) from error
        try:
            state: dict[str, Any] = checkpoint["callbacks"][self.state_key]
        except (KeyError, TypeError, IndexError) as error:
            raise InputError(f"{path} is not from trial.trainer. Move it away to train afresh.") from error
        check_version(str(path), state["format_version"], _FORMAT_VERSION)
        return state
