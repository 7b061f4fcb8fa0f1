"""What the driver is asked to do. `tune`, `run` and the Hydra plugins each build a plan; nothing else differs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from omegaconf import DictConfig, OmegaConf

from tftexp.errors import InputError
from tftexp.runner.sweep.snapshot import is_within, restored, to_builtin
from tftexp.runner.task import Task, TaskFunction

if TYPE_CHECKING:
    import optuna

    from tftexp.runner.ipc.messages import OptionalSettings
    from tftexp.runner.launch.config import DDPConfig
    from tftexp.runner.rank.trial import Trial
    from tftexp.runner.sweep.space import Space
    from tftexp.runner.sweep.tracking.config import MLflowConfig

SEED = "seed"
_BLIND_SAMPLERS = ("RandomSampler", "GridSampler", "QMCSampler", "BruteForceSampler")


@dataclass(frozen=True)
class Job:
    """One config, ready to run on all ranks."""

    cfg: DictConfig
    dir: Path
    seed: int
    env: dict[str, str] = field(default_factory=dict)
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Entered around the task in each rank."""
    on_start: Callable[[], None] = lambda: None
    on_end: Callable[[Any], None] = lambda outcome: None
    """Given the job's value, or the exception that stands for its failure."""
    files: Sequence[str] = ()
    """What `on_start` writes in `dir`."""
    logs: Sequence[str] = ()
    """The log files in `dir` besides the ranks' own."""
    optional: OptionalSettings | None = None
    references: Mapping[str, str] = field(default_factory=dict)
    """By key, the interpolations that the ranks get unresolved, since the task may change what they refer to."""

    def with_config(self, cfg: DictConfig) -> Job:
        """The ranks' seed follows the config's, if that is where it came from."""
        before, after = (OmegaConf.select(each, "seed") for each in (self.cfg, cfg))
        return replace(self, cfg=cfg, seed=after if before == self.seed and type(after) is int else self.seed)

    @property
    def optional_keys(self) -> frozenset[str]:
        return self.optional.defaults | self.optional.chosen if self.optional else frozenset()


@dataclass(frozen=True)
class Share:
    """One family's part of a search, or the whole of a search without families."""

    n_trials: int
    """If its settings are no more than this, they run in order, and the sampler draws none."""
    first: Sequence[Mapping[str, Any]] = ()
    """Values by config key, to run before any other. They may leave some keys to the sampler."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """The values that all of its trials have."""


@dataclass(frozen=True)
class Search:
    """How trials are chosen, judged and stored."""

    space: Space
    n_trials: int = 1
    directions: Sequence[str] = ("minimize",)
    sampler: optuna.samplers.BaseSampler | None = None
    pruner: optuna.pruners.BasePruner | None = None
    study: optuna.Study | None = None
    storage: str | optuna.storages.BaseStorage | None = None
    study_name: str | None = None
    timeout: float | None = None
    n_jobs: int | str = 1
    retries: int = 0
    keep_checkpoints: int | None = None
    max_initial_failures: int = 3
    max_failure_rate: float = 1.0
    join: bool = False
    lease: float = 30.0
    enqueue: Sequence[Mapping[str, Any]] = ()
    """Values by config key, to run first."""
    unpruned: Sequence[Mapping[str, Any]] = ()
    """Those first trials that are unlike on purpose, so that the pruner must not judge them by one another."""
    listed: bool = False
    """Every setting of the space is to run, however many trials the study has outside it."""
    callbacks: Sequence[Callable[[optuna.Study, optuna.trial.FrozenTrial], None]] = ()
    shares: Sequence[Share] = ()
    """With none, the sampler chooses every trial that `enqueue` does not."""
    family_key: str | None = None
    """A trial is pruned only against those with the same value of this parameter."""
    seeds: Sequence[int] = ()
    """The seeds on which every setting is repeated."""

    def __post_init__(self) -> None:
        least = {"n_trials": 1, "retries": 0, "keep_checkpoints": 1, "max_initial_failures": 1}
        for key, minimum in least.items():
            value = getattr(self, key)
            if not (type(value) is int and value >= minimum) and not (value is None and key == "keep_checkpoints"):
                raise InputError(f"{key}={value} is not possible. Use a whole number of {minimum} or more.")
        if self.n_jobs != "auto" and not (type(self.n_jobs) is int and self.n_jobs >= 1):
            raise InputError(f"n_jobs={self.n_jobs} is not possible. Use auto, or a whole number of 1 or more.")
        if self.timeout is not None and not self.timeout > 0:
            raise InputError(f"timeout={self.timeout} is not possible. Give the budget in seconds, or leave it out.")
        if not self.lease >= 1:
            raise InputError(f"lease={self.lease} is not possible. Give 1 second or more.")
        if not 0 <= self.max_failure_rate <= 1:
            raise InputError(f"max_failure_rate={self.max_failure_rate} is not possible. Use a share from 0 to 1.")
        if not self.directions or not set(self.directions) <= {"minimize", "maximize"}:
            raise InputError(f"direction={list(self.directions)} is not possible. Use minimize, maximize or a list.")
        if len(self.directions) > 1 and type(self.pruner).__name__ not in ("NoneType", "NopPruner"):
            raise InputError(
                "Optuna cannot prune a search with several objectives. "
                "Add hydra/sweeper/pruner=none, or leave `pruner` out in Python."
            )

    def trials_at_a_time(self, room: int, total: int) -> int:
        """`room` is what the devices hold. Under `auto`, a sampler that learns gets three rounds to do so."""
        if isinstance(self.n_jobs, int):
            return self.n_jobs
        sampler = self.study.sampler if self.study else self.sampler
        learns = not self.listed and type(sampler).__name__ not in _BLIND_SAMPLERS
        return min(room, math.ceil(total / 3) if learns else total)


class Compose(Protocol):
    def __call__(self, number: int, values: Mapping[str, Any], suffix: str = "") -> Job:
        """The job for a trial's number and its sampled values. `suffix` goes after the name of its folder."""


@dataclass(frozen=True)
class Plan:
    task: Task
    cfg: DictConfig
    """The config before any searched value is set."""
    dir: Path
    ddp: DDPConfig
    mlflow: MLflowConfig
    compose: Compose
    resume: Callable[[Mapping[str, str], int | None], str]
    """What to type to resume, with other ranges by key and another number of trials."""
    single: bool = False
    """One run, whose files lie in `dir` itself and which is one MLflow run."""
    command: Callable[[Mapping[str, Any]], str] | None = None
    verbose: bool = True
    free_keys: Sequence[str] = ()
    config: Mapping[str, Any] | None = None
    """The settings by key for the study's record, if they are not just those of `cfg`."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """Further entries for that record, which say how the config came about."""
    notice: str = ""
    """What to tell the user at the start."""
    deadline: float = math.inf
    """The `time.time()` by which the whole command should end."""

    def is_free(self, key: str) -> bool:
        """Whether a resume may change this config key without a word, as it may where a sweep runs and is recorded."""
        return is_within(key, ("ddp", "mlflow", *self.free_keys, *self.task.free_on_resume))

    def recorded(self, job: Job) -> dict[str, Any]:
        """A job's config for the record, as plain data."""
        return dict(to_builtin(self.task.recorded(to_builtin(job.cfg))))

    def as_started(self, job: Job, folder: Path) -> Job:
        """The job with the settings that its trial began with in `folder`, whatever a resume has changed since."""
        return job.with_config(restored(job.cfg, folder, self.is_free, job.dir))


class FunctionTask(Task):
    def __init__(self, function: TaskFunction, name: str | None = None) -> None:
        self.function = function
        self.name = name or getattr(function, "__name__", type(function).__name__)

    def __call__(self, cfg: DictConfig, trial: Trial) -> Any:
        return self.function(cfg, trial)


def as_task(task: Any) -> Task:
    if isinstance(task, type) and issubclass(task, Task):
        return task()
    if not callable(task):
        raise InputError(f"The task must be a function task(cfg, trial) or a tftexp.Task; got {task!r}.")
    return task if isinstance(task, Task) else FunctionTask(task)


def task_name(task: Task) -> str:
    return task.name if isinstance(task, FunctionTask) else type(task).__name__


def check_seed(seed: Any) -> int:
    if type(seed) is not int or not 0 <= seed < 2**32:
        raise InputError(f"seed={seed} is not possible. Use a whole number from 0 to {2**32 - 1}.")
    return seed
