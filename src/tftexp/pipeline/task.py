"""The task behind `python train.py`. The driver imports this module, so torch is imported only inside the ranks."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tftexp.config import read_group
from tftexp.data.config import DataConfig
from tftexp.data.splits import split_panel
from tftexp.errors import InputError
from tftexp.evaluate.objective import objectives
from tftexp.features.preprocessor import prepare_preprocessor
from tftexp.ingest.load import load_panel
from tftexp.launch.devices import has_gpus
from tftexp.models.config import ModelConfig, TrainerConfig
from tftexp.pipeline.config import FinishConfig
from tftexp.rank.lightning.loggers import check_loggers
from tftexp.task import Sweep, Task

if TYPE_CHECKING:
    from omegaconf import DictConfig

    from tftexp import Trial


class ForecastTask(Task):
    preload = ("lightning.pytorch", "tftexp.pipeline.task", "tftexp.models.training")
    free_on_resume = ("finish", *(f"data.{field.name}" for field in fields(DataConfig) if field.name != "batch_size"))
    panel_dir: Path

    def check(self, cfg: DictConfig) -> None:
        read_group(DataConfig, "data", cfg.data)
        read_group(ModelConfig, "model", cfg.model)
        read_group(FinishConfig, "finish", cfg.finish)
        objectives(cfg)
        settings = read_group(TrainerConfig, "trainer", cfg.trainer)
        check_loggers(settings.loggers)
        if settings.lightning_precision == "16-mixed" and (cfg.ddp.accelerator == "cpu" or not has_gpus()):
            raise InputError(
                f"trainer.precision={settings.precision} needs a GPU, and this run would use the CPU. "
                "Set it to bf16-mixed or 32-true."
            )

    def prepare(self, cfg: DictConfig, sweep: Sweep) -> Mapping[str, Any]:
        _refuse_searching(key.lstrip("+") for key in sweep.searched)
        names = objectives(cfg)
        if [direction.name for direction in sweep.study.directions] != ["MINIMIZE"] * len(names):
            wanted = "minimize" if len(names) == 1 else f"[{','.join(['minimize'] * len(names))}], with -m"
            raise InputError(f"task.objective={cfg.task.objective} needs hydra.sweeper.direction={wanted}.")
        self._scoring = _scoring_settings(cfg)
        data = read_group(DataConfig, "data", cfg.data)
        panel = load_panel(data)
        sweep.say(panel.describe())
        periods = split_panel(panel, data)
        facts = {
            **panel.fingerprint(),
            "validation steps": int((periods.test_start - periods.train_end).sum()),
            "test steps": int((panel.lengths - periods.test_start).sum()),
        }
        # Named by its content, so that a resume with other data, which is refused later, overwrites nothing.
        digest = hashlib.sha256(json.dumps([facts, panel.schema.to_json()]).encode()).hexdigest()
        self.panel_dir = sweep.dir.absolute() / "data" / digest[:12]
        if not self.panel_dir.exists():
            panel.save(self.panel_dir)
        prepare_preprocessor(panel, self.panel_dir, periods.train_end)
        return {**facts, "task.objective": names}

    def __call__(self, cfg: DictConfig, trial: Trial) -> float | list[float]:
        from tftexp.models.training import fit

        # A space that is a function does not name its keys beforehand.
        _refuse_searching(key for key, value in _scoring_settings(cfg).items() if value != self._scoring[key])
        return fit(cfg, trial, self.panel_dir)

    def finish(self, cfg: DictConfig, sweep: Sweep) -> Mapping[str, Any]:
        from tftexp.pipeline.finish import finish

        return finish(cfg, sweep, self.panel_dir)


def _scoring_settings(cfg: DictConfig) -> dict[str, Any]:
    data = asdict(read_group(DataConfig, "data", cfg.data))
    return {"task.objective": objectives(cfg), **{f"data.{key}": value for key, value in data.items()}}


def _refuse_searching(keys: Iterable[str]) -> None:
    for key in keys:
        if key.partition(".")[0] == "finish":
            raise InputError(f"{key} cannot be searched, since finishing follows the search. Give it one value.")
        if key.partition(".")[0] in ("data", "task") and key != "data.batch_size":
            raise InputError(
                f"{key} cannot be searched: all trials must be scored on the same points and the same scale. "
                "Run one sweep for each value. Of the data and task settings, only data.batch_size can be searched."
            )
