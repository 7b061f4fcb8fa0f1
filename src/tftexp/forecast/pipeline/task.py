"""The task behind `python train.py`. The driver imports this module, so torch is imported only inside the ranks."""

from __future__ import annotations

import importlib
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tftexp import Sweep, Task
from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.features.prepared import fitted_base, prepared
from tftexp.forecast.features.preprocessor import STAGES
from tftexp.forecast.models.config import ModelConfig
from tftexp.forecast.models.family import NeuralFamily
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.pipeline import jobs, preflight
from tftexp.forecast.pipeline.budget import Budget
from tftexp.forecast.pipeline.cache import FinishCache
from tftexp.forecast.pipeline.data import open_data, prepare_data
from tftexp.forecast.pipeline.limits import check_horizon
from tftexp.forecast.pipeline.settings import Settings
from tftexp.forecast.serving.bundle import PARTS
from tftexp.forecast.stage import CUSTOM
from tftexp.ownership import OwnedFolder

if TYPE_CHECKING:
    from omegaconf import DictConfig

    from tftexp import Trial
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.splits import Splits


class ForecastTask(Task):
    preload: Sequence[str] = ("tftexp.forecast.pipeline.task",)
    free_on_resume = ("finish", *(f"data.{field.name}" for field in fields(DataConfig) if field.name != "batch_size"))
    always_reports = logs_checkpoint = False
    panel_dir: Path

    def __init__(self) -> None:
        self._training_deadline = math.inf
        self._gpu_precision: str | None = None
        """A precision of the search that only a GPU has."""
        self._models: dict[str, ModelConfig] = {}
        """A config of each family that the search holds. `check` sees them all before anything starts."""
        self._configs: list[ModelConfig] = []
        """Every one that it has seen."""
        self._reading: dict[str, Any] = {}
        self._cache: FinishCache | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": None}  # It is the driver's, and the task is sent to the ranks.

    def check(self, cfg: DictConfig) -> None:
        settings = Settings.read(cfg)
        settings.check_targets()
        check_horizon(settings)
        settings.family.check(settings.model)
        self.check_loggers(settings.trainer.loggers)
        if settings.trainer.lightning_precision == "16-mixed":
            self._gpu_precision = settings.trainer.precision
            if cfg.ddp.accelerator == "cpu":
                raise _needs_gpu(self._gpu_precision)
        self._models.setdefault(settings.model.family, settings.model)
        self._configs += [] if settings.model in self._configs else [settings.model]
        preload = [*self.preload, *settings.family.preload]
        for config in settings.challengers():
            config.check_targets()
            get_family(config.family).check(config)
            preload += get_family(config.family).preload
        self.preload = tuple(dict.fromkeys(preload))

    def result_files(self, cfg: DictConfig) -> Sequence[str]:
        return [*(f"best/{part}" for part in PARTS), *Settings.read(cfg).finish.result_files()]

    def recorded(self, config: dict[str, Any]) -> dict[str, Any]:
        data = config["data"]
        data |= {key: value for key, value in self._reading.items() if data[key] is None or key == "name"}
        family = get_family(config["model"]["family"])
        unused = {*STAGES, *(() if isinstance(family, NeuralFamily) else ("trainer", "callbacks"))} - {*family.stages}
        return {name: group for name, group in config.items() if name not in unused}

    def prepare(self, cfg: DictConfig, sweep: Sweep) -> Mapping[str, Any]:
        OwnedFolder(sweep.dir).claim(["finish"])
        _refuse_searching(key.lstrip("+") for key in sweep.searched)
        if self._gpu_precision and not sweep.uses_gpus:
            raise _needs_gpu(self._gpu_precision)
        settings = Settings.read(cfg)
        names = settings.objectives
        if [direction.name for direction in sweep.study.directions] != ["MINIMIZE"] * len(names):
            wanted = "minimize" if len(names) == 1 else f"[{','.join(['minimize'] * len(names))}], with -m"
            raise InputError(f"task.objective={cfg.task.objective} needs hydra.sweeper.direction={wanted}.")
        self._scoring = _scoring_settings(settings)
        table, own_dataset = preflight.with_dataset(settings.data, cfg, sweep)
        data = prepare_data(table, sweep, own_dataset)
        self.panel_dir, self._table, self._reading = data.folder, data.dataset, data.reading
        panel, splits = open_data(self.panel_dir)
        self._cache = FinishCache(cfg, sweep, panel, self.panel_dir, splits)
        if settings.finish.forecast and (missing := panel.describe_missing()):
            sweep.say(f"Warning: {missing} To forecast them, stop now and add those rows, or data.future=FILE.")
        self._rivals = [config for config in settings.challengers() if config.family not in self._models]
        _use_the_wait(settings, panel, self.panel_dir, splits)
        preflight.rehearse([*self._configs, *self._rivals], cfg, sweep, self.panel_dir)
        self._started = time.time()
        for config in self._rivals:
            get_family(config.family).prepare(config)
        trainer = settings.trainer
        if trainer.limit_train_batches is None:
            batches = trainer.batches_per_epoch(panel, splits.train_end, settings.data.windows_per_batch)
            trainer = replace(trainer, limit_train_batches=batches)
        notices = [get_family(name).prepare(config) for name, config in self._models.items()]
        for notice in filter(None, [*notices, trainer.notice]):
            sweep.say(notice)
        return {**data.facts, "task.objective": names, "model.quantiles": list(settings.model.levels.extra)}

    def describe_dataset(self) -> Mapping[str, Any]:
        return self._table

    def __call__(self, cfg: DictConfig, trial: Trial) -> float | list[float] | None:
        # A space that is a function does not name its keys beforehand.
        scoring = _scoring_settings(Settings.read(cfg))
        _refuse_searching(key for key, value in scoring.items() if value != self._scoring[key])
        return jobs.train(cfg, trial, panel_dir=self.panel_dir, deadline=self._training_deadline)

    def start_early(self, cfg: DictConfig, sweep: Sweep) -> None:
        from tftexp.forecast.pipeline.finish import start_challengers

        assert self._cache is not None
        start_challengers(self._cache, self._rivals)

    def seconds_to_finish(self, sweep: Sweep) -> float:
        """It also fixes the time at which the next trial must stop training."""
        reserve = self._budget(sweep).reserve
        self._training_deadline = sweep.deadline - reserve
        return reserve

    def finish(self, cfg: DictConfig, sweep: Sweep) -> Mapping[str, Any]:
        from tftexp.forecast.pipeline.finish import finish

        assert self._cache is not None
        return finish(replace(self._cache, cfg=cfg, budget=self._budget(sweep)), self._rivals)

    def _budget(self, sweep: Sweep) -> Budget:
        return Budget.of(self._started, sweep.deadline, [trial.seconds for trial in sweep.best])


def _use_the_wait(settings: Settings, panel: Panel, panel_dir: Path, splits: Splits) -> None:
    """While the ranks' libraries are imported, do what they would otherwise wait for later."""
    stages = settings.stages
    # A fault in a user's own stage should fail a trial, and not the driver.
    if all(getattr(stages, name).name != CUSTOM for name in STAGES):
        if {*settings.family.stages} == {*STAGES}:
            prepared(panel, panel_dir, splits.train_end, stages)
        else:  # The base is a candidate beside any family.
            fitted_base(panel, panel_dir, splits.train_end, stages.base)
    for module in ("tftexp.forecast.pipeline.finish", *(["optuna.importance"] if settings.finish.report else [])):
        importlib.import_module(module)


def _needs_gpu(precision: str) -> InputError:
    return InputError(
        f"trainer.precision={precision} needs a GPU, and this run would use the CPU. Set it to bf16-mixed or 32-true."
    )


def _scoring_settings(settings: Settings) -> dict[str, Any]:
    data = {f"data.{key}": value for key, value in asdict(settings.data).items()}
    return {"task.objective": settings.objectives, "model.quantiles": settings.model.levels, **data}


def _refuse_searching(keys: Iterable[str]) -> None:
    for key in keys:
        if key.partition(".")[0] == "finish":
            raise InputError(f"{key} cannot be searched, since finishing follows the search. Give it one value.")
        if key == "model.quantiles":
            raise InputError("model.quantiles must be the same in all trials, which may be averaged. Give it one list.")
        if key.partition(".")[0] in ("data", "task") and key != "data.batch_size":
            raise InputError(
                f"{key} cannot be searched: all trials must be scored on the same points and the same scale. "
                "Run one sweep for each value. Of the data and task settings, only data.batch_size can be searched."
            )
