"""What a task may do besides training: steps in the driver before and after the search."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import optuna
    from omegaconf import DictConfig

    from tftexp.rank.trial import Trial

TaskFunction = Callable[["DictConfig", "Trial"], Any]


@dataclass(frozen=True)
class TrialRecord:
    """A trial as the study and its folder hold it."""

    number: int
    state: str
    """Optuna's name: COMPLETE, PRUNED or FAIL; WAITING for an interrupted trial."""
    values: tuple[float, ...]
    """One for each objective; empty when the trial failed."""
    params: dict[str, Any]
    curve: dict[int, float]
    """The reported value at each step."""
    seconds: float
    dir: Path
    attrs: dict[str, Any]
    """What the task stored with `Trial.set_user_attr`, and `failure` for a failed trial."""


class Sweep(Protocol):
    """The driver, as `Task.prepare` and `Task.finish` see it."""

    @property
    def dir(self) -> Path:
        """The sweep's folder."""

    @property
    def searched(self) -> Sequence[str]:
        """The config keys that the search sets; empty for a single run, or when the space is a function."""

    def say(self, text: str) -> None:
        """Show plain text to the user and add it to sweep.log."""

    @property
    def study(self) -> optuna.Study: ...

    # The rest is for `finish`.

    @property
    def trials(self) -> list[TrialRecord]:
        """Every trial, by number."""

    @property
    def best(self) -> list[TrialRecord]:
        """The complete trials, best first by the first objective. Never empty in `finish`."""

    @property
    def mlflow_run(self) -> tuple[str, str] | None:
        """The tracking URI and the id of the sweep's run; None when MLflow is off or out of reach."""

    def config(self, trial: TrialRecord) -> DictConfig:
        """The resolved config that a trial ran with."""

    def command(self, trial: TrialRecord) -> str | None:
        """The shell command that trains this trial again on its own; None outside Hydra."""

    def run(self, function: TaskFunction, cfg: DictConfig, *, name: str) -> Any:
        """Run `function(cfg, trial)` on all devices, outside the study, and return what rank 0 returns.

        `trial.dir` is `dir / name`, and is kept between calls. A failure raises `SweepError`.
        """

    def log(self, metrics: Mapping[str, float] | None = None, artifacts: Sequence[Path] = ()) -> None:
        """Attach figures and files to the sweep's MLflow run, now or as soon as the server answers."""


class Task:
    """Base class for a task with steps around the search. A plain function `task(cfg, trial)` needs none of this."""

    preload: Sequence[str] = ()
    """Library modules for the fork server to import once. Importing them must not touch CUDA or start threads."""
    free_on_resume: Sequence[str] = ()
    """Config keys and groups that a resume may change unasked: they change no trial, or the facts cover them."""

    def check(self, cfg: DictConfig) -> None:
        """In the driver, on the ends of each searched range and before each trial: raise `InputError` if unusable."""

    def prepare(self, cfg: DictConfig, sweep: Sweep) -> Mapping[str, Any]:
        """In the driver, before the search: prepare data, and return the JSON facts that a resume must not change.

        Attributes set here reach the ranks, since the task is sent to them afterwards. A refused resume must lose
        nothing, so do not overwrite what an earlier call wrote for other facts.
        """
        return {}

    def __call__(self, cfg: DictConfig, trial: Trial) -> Any:
        """On every rank: train, and return the trial's value, or one for each objective."""
        raise NotImplementedError

    def finish(self, cfg: DictConfig, sweep: Sweep) -> Mapping[str, Any]:
        """In the driver, after the search and after each resume: return entries for summary.json.

        The lines under the key `lines` end the last screen instead. The runner's own entries cannot be replaced.
        """
        return {}
