"""The costly steps of finishing. Each result is kept in finish/ under a digest of its inputs.

So a resumed sweep repeats only what an interruption cut short, or what its new trials changed.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from omegaconf import DictConfig, OmegaConf

from tftexp.errors import InputError, SweepError
from tftexp.files import read_json, write_json
from tftexp.pipeline import jobs as on_ranks
from tftexp.report.explanation import recent_windows

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.task import Sweep, TrialRecord

VERSION = 1
"""Part of every digest, so that results in another format are never picked up."""
MODEL = Path("checkpoints", "model")


def digest(*parts: Path | np.ndarray | str) -> str:
    """A short digest of folders' contents, arrays and text."""
    found = hashlib.sha256(str(VERSION).encode())
    for part in parts:
        if isinstance(part, Path):
            for file in sorted(path for path in part.rglob("*") if path.is_file()):
                found.update(file.read_bytes())
        else:
            found.update(part.encode() if isinstance(part, str) else part.tobytes())
    return found.hexdigest()[:12]


@dataclass(frozen=True)
class Steps:
    cfg: DictConfig
    sweep: Sweep
    panel: Panel
    panel_dir: Path
    """Its name stands for the data and its periods."""
    warnings: list[str] = field(default_factory=list)
    """What went wrong without costing the sweep its result."""

    @property
    def dir(self) -> Path:
        return self.sweep.dir.absolute() / "finish"

    def model(self, trial: TrialRecord) -> Path:
        return trial.dir.absolute() / MODEL

    def candidates(self, most: int) -> list[TrialRecord]:
        """The best trials whose weights are still on disk."""
        best = self.sweep.best
        if not self.model(best[0]).is_dir():
            raise InputError(
                f"The weights of the best trial are gone from {self.model(best[0])}. Restore them, or start the sweep "
                "in a new folder."
            )
        return [trial for trial in best if self.model(trial).is_dir()][:most]

    def forecasts(
        self, models: Sequence[Path], series: np.ndarray, origins: np.ndarray, linear_median: bool = False
    ) -> list[np.ndarray]:
        """Each model's raw forecast of these windows."""
        windows = {"series": series, "origins": origins, "linear_median": linear_median}
        keys = [self._key(model, series, origins, "linear" * linear_median) for model in models]
        files = [self.dir / "forecasts" / f"{key}.npy" for key in keys]
        if missing := {file: model for file, model in zip(files, models, strict=True) if not file.exists()}:
            self._run(on_ranks.forecast, self.cfg, "predict", files=missing, **windows)
        return [np.load(file, mmap_mode="r") for file in files]

    def refit(self, trial: TrialRecord, until: Literal["test", "end"]) -> Path:
        """The trial's model trained on up to the test period or the end; the model as it was, if that fails."""
        source, cfg = self.model(trial), self.sweep.config(trial)
        name = f"refit-{trial.number}-{until}-{self._key(source, _settings(cfg))}"
        history = "all history" if until == "end" else "the history before the test period"
        what = f"trial {trial.number} on {history}"
        return self._train(name, f"Refitting {what}", on_ranks.refit, cfg, source=source, until=until) or source

    def untuned(self) -> Path | None:
        """The model of the default settings: a trial's if one ran them. None if they fail to train."""
        settings = _settings(self.cfg)
        for trial in self.sweep.best:
            if self.model(trial).is_dir() and _settings(self.sweep.config(trial)) == settings:
                return self.model(trial)
        return self._train(f"untuned-{self._key(settings)}", "Training the default settings", on_ranks.train, self.cfg)

    def explanations(self, models: Sequence[Path]) -> list[dict[str, Any]]:
        file = self.dir / f"explanation-{self._key(*models)}.json"
        if not file.exists():
            series, origins = recent_windows(self.panel)
            found = self._run(on_ranks.explain, self.cfg, "explain", series=series, origins=origins, models=models)
            members = [{**member, "attention": member["attention"].tolist()} for member in found]
            write_json(file, {"members": members}, version=VERSION)
        return read_json(file, version=VERSION)["members"]

    def _train(self, name: str, doing: str, function: Any, cfg: DictConfig, **arguments: Any) -> Path | None:
        model = self.dir / name / MODEL
        if not model.is_dir():
            self.sweep.say(f"{doing}.")
            try:
                self._run(function, cfg, name, **arguments)
            except SweepError as error:
                self.warnings.append(f"{doing} failed, so the results do without it: {error}")
                return None
        return model

    def _run(self, function: Any, cfg: DictConfig, name: str, **arguments: Any) -> Any:
        bound = partial(function, panel_dir=self.panel_dir, **arguments)
        return self.sweep.run(bound, cfg, name=f"{self.dir.name}/{name}")

    def _key(self, *parts: Path | np.ndarray | str) -> str:
        return digest(self.panel_dir.name, *parts)


def _settings(cfg: DictConfig) -> str:
    """All that decides what a fit gives, on one panel."""
    ignored = ("search", "devices", "accelerator", "num_nodes", "strategy")
    groups: Any = {name: OmegaConf.to_container(cfg[name], resolve=True) for name in ("model", "trainer")}
    groups = {name: {key: group[key] for key in group if key not in ignored} for name, group in groups.items()}
    return json.dumps([groups, cfg.data.batch_size, cfg.seed], sort_keys=True)
