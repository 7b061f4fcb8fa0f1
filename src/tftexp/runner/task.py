"""What a task may do besides training: steps in the driver before and after the search."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tftexp.errors import InputError

if TYPE_CHECKING:
    import optuna
    from omegaconf import DictConfig

    from tftexp.runner.rank.trial import Trial

TaskFunction = Callable[["DictConfig", "Trial"], Any]
_LOGGER_PACKAGES = {"csv": None, "tensorboard": "tensorboard", "wandb": "wandb"}


@dataclass(frozen=True)
class TrialRecord:
    """A trial as the study and its folder hold it. `Sweep.trials` and `Sweep.best` give these.

    Example:
        >>> def finish(self, cfg, sweep):
        ...     for trial in sweep.best:
        ...         print(trial.number, trial.values[0], trial.params, trial.dir / "checkpoints")
        ...     return {}
    """

    number: int
    """Its place in the study, from 0."""
    state: str
    """Optuna's name: COMPLETE, PRUNED or FAIL; WAITING for an interrupted trial."""
    values: tuple[float, ...]
    """One for each objective; empty when the trial failed."""
    params: dict[str, Any]
    """The searched values, by config key."""
    curve: dict[int, float]
    """The reported value at each step."""
    seconds: float
    """The time that it ran, over all resumes."""
    dir: Path
    """Its folder, with its config, logs and checkpoints."""
    attrs: dict[str, Any]
    """What the task stored with `Trial.set_user_attr`, and `failure` for a failed trial."""


class Sweep(Protocol):
    """The running sweep, as `Task.prepare` and `Task.finish` see it. tftexp creates it.

    Example:
        Score the best trial's settings on test data, on all devices, and record the result:

        >>> def finish(self, cfg, sweep):
        ...     loss = sweep.run(test, sweep.config(sweep.best[0]), name="test")
        ...     sweep.log({"test_loss": loss})
        ...     return {"test_loss": loss}
    """

    @property
    def dir(self) -> Path:
        """The sweep's folder."""

    @property
    def searched(self) -> Sequence[str]:
        """The config keys that the search sets; empty for a single run, or when the space is a function."""

    def say(self, text: str) -> None:
        """Show plain text to the user and add it to sweep.log.

        Args:
            text: One or more lines. Secrets are removed.
        """

    def status(self, text: str, slow: bool = False) -> None:
        """Name the step that the driver is in, in the live status.

        Args:
            text: A few words, such as "reading the table".
            slow: Print it too where there is no live status, as in a batch job's log.
        """

    def warn(self, text: str) -> None:
        """Add a warning to the last screen and to summary.json. Before `finish`, it is also shown at once.

        Args:
            text: What happened, and what to do about it.
        """

    @property
    def warnings(self) -> Sequence[str]:
        """This command's warnings so far: the task's and tftexp's own."""

    @property
    def uses_gpus(self) -> bool:
        """Whether the ranks train on GPUs. On a machine that has some, it waits until they are counted."""

    @property
    def study(self) -> optuna.Study:
        """The Optuna study. Read it, and leave the writing to tftexp."""

    @property
    def fingerprint(self) -> Mapping[str, Any]:
        """In `prepare`: the facts that it returned before this resume. Empty for a new sweep."""

    @property
    def deadline(self) -> float:
        """The `time.time()` by which `time_limit` wants the whole command to end; infinite if there is no limit."""

    @property
    def trials(self) -> list[TrialRecord]:
        """Every trial, by number."""

    @property
    def best(self) -> list[TrialRecord]:
        """The complete trials, best first by the first objective. Never empty in `finish`.

        When seeds are replicates, the settings come in the order of their means, and each one's trials best first.
        """

    @property
    def mlflow_run(self) -> tuple[str, str] | None:
        """The tracking URI and the id of the sweep's run; None in `prepare`, and when MLflow is off or out of reach."""

    def config(self, trial: TrialRecord) -> DictConfig:
        """The resolved config that a trial ran with.

        Args:
            trial: One of `trials`.
        """

    def command(self, trial: TrialRecord) -> str | None:
        """The shell command that trains this trial again on its own; None outside Hydra.

        Args:
            trial: One of `trials`.
        """

    def run(self, function: TaskFunction, cfg: DictConfig, *, name: str) -> Any:
        """Run `function(cfg, trial)` on all devices, outside the study, and return what rank 0 returns.

        Args:
            function: Runs on every rank, as a task does.
            cfg: Its config, such as `config(best[0])`.
            name: Its `trial.dir` is `dir / name`, which is kept between calls.

        Raises:
            SweepError: The function failed on some rank.
        """

    def start(
        self,
        function: TaskFunction,
        cfg: DictConfig,
        *,
        name: str,
        half: bool = False,
        then: Callable[[], None] | None = None,
    ) -> Callable[[], Any]:
        """As `run`, without waiting. A job that is still running when the sweep ends is stopped.

        Args:
            function: Runs on every rank. If it begins during the search, it gets one rank on one CPU core.
            cfg: Its config.
            name: As in `run`.
            half: Give it half of the cores, so that two run side by side. On GPUs, one runs at a time.
            then: Called in the driver once it has succeeded. It may start further jobs, but must not wait for any.

        Returns:
            A function that waits for the job, and returns or raises what `run` would.
        """

    def replacing(self, name: str) -> AbstractContextManager[Path]:
        """Write a result into the sweep's folder, whole or not at all, and never over a file of someone else's.

        Args:
            name: One of `Task.result_files`, or a folder that holds some.

        Returns:
            A context with a path to fill with the file or the folder. It gets its name when the block ends.
        """

    def log(
        self, metrics: Mapping[str, float] | None = None, artifacts: Sequence[Path] | Mapping[Path, str] = ()
    ) -> None:
        """Attach figures and files to the sweep's MLflow run, now or as soon as the server answers.

        Args:
            metrics: Values by name. Those that are not finite are left out.
            artifacts: Files or folders to upload. A dict gives the run's subfolder for each file.
        """


class Task:
    """Base class for a task with steps around the search. A plain function `task(cfg, trial)` needs none of this.

    `check`, `prepare` and `finish` run in the driver, the one process that samples and records. `__call__` runs on
    every rank.

    Example:
        >>> import tftexp
        >>> class Parabola(tftexp.Task):
        ...     def prepare(self, cfg, sweep):
        ...         self.centre = 3.0
        ...         return {"centre": self.centre}
        ...     def __call__(self, cfg, trial):
        ...         return (cfg.x - self.centre) ** 2
        ...     def finish(self, cfg, sweep):
        ...         return {"lines": [f"The closest was x={sweep.best[0].params['x']}."]}
        >>> study = tftexp.tune(Parabola(), {"x": "interval(0, 5)"}, n_trials=4)
    """

    preload: Sequence[str] = ()
    """Library modules for the fork server to import once. Importing them must not touch CUDA or start threads."""
    free_on_resume: Sequence[str] = ()
    """Config keys and groups that a resume may change unasked: they change no trial, or `prepare` covers them."""

    always_reports: bool = True
    """False if some of its trials have nothing to report, which is then no cause for a warning."""
    logs_checkpoint: bool = True
    """False if `finish` logs the model itself, so that MLflow needs no copy of the best trial's checkpoint."""

    @staticmethod
    def check_loggers(names: Iterable[str]) -> None:
        """For `check`: raise `InputError` unless `Trial.trainer` can make these loggers.

        Args:
            names: Any of csv, tensorboard and wandb.
        """
        if isinstance(names, str):
            raise InputError(f"loggers must be a list, such as [{names}].")
        for name in names:
            if name not in _LOGGER_PACKAGES:
                raise InputError(f"There is no logger {name!r}. Choose from {', '.join(_LOGGER_PACKAGES)}.")
            if (package := _LOGGER_PACKAGES[name]) and find_spec(package) is None:
                raise InputError(f"The logger {name!r} needs a package that is missing: pip install {package}")

    def check(self, cfg: DictConfig) -> None:
        """Raise `InputError` if a config is unusable. It is called before the search and before each trial.

        Args:
            cfg: A trial's config. Before the search, one for each choice and each end of each searched range.
        """

    def result_files(self, cfg: DictConfig) -> Sequence[str]:
        """What `finish` will write with `Sweep.replacing`. The sweep is refused if another file has such a name.

        Args:
            cfg: The config before any searched value is set.
        """
        return ()

    def recorded(self, config: dict[str, Any]) -> dict[str, Any]:
        """The config as config.yaml and MLflow should show it. It is asked after `prepare`.

        Args:
            config: A copy, as plain data. Put in what `prepare` worked out, and leave out what plays no part.
        """
        return config

    def prepare(self, cfg: DictConfig, sweep: Sweep) -> Mapping[str, Any]:
        """Prepare data before the search, and again at each resume.

        Attributes set here reach the ranks, since the task is sent to them afterwards. A refused resume must lose
        nothing, so do not overwrite what an earlier call wrote for other data.

        Args:
            cfg: The config before any searched value is set.
            sweep: The sweep, which has no results to use yet.

        Returns:
            The experiment's fingerprint: facts by name, such as a digest of the data, as JSON values. A resume that
            changes one of them is refused.
        """
        return {}

    def describe_dataset(self) -> Mapping[str, Any] | None:
        """The data set that MLflow shows with each run. It is asked after `prepare`.

        Returns:
            `name`, `digest` (at most 36 characters), `source` (a path or URI) and `profile` (a dict of JSON values).
        """
        return None

    def __call__(self, cfg: DictConfig, trial: Trial) -> Any:
        """Train one trial. It runs on every rank.

        Args:
            cfg: The config with the sampled values.
            trial: The rank's handle, for reports, sharding and checkpoints.

        Returns:
            The trial's value, or one for each objective. With None, its best report counts.
        """
        raise NotImplementedError

    def start_early(self, cfg: DictConfig, sweep: Sweep) -> None:
        """Start, with `Sweep.start`, jobs that `finish` will need whatever the trials find. They run beside the search.

        It is not called for a single run, under a time budget, or with several drivers.

        Args:
            cfg: The config before any searched value is set.
            sweep: The sweep, whose next trial is about to begin.
        """

    def seconds_to_finish(self, sweep: Sweep) -> float:
        """How much of `time_limit` the search must leave for `finish`. It is asked before each trial.

        Args:
            sweep: The sweep, with the trials that have ended so far.
        """
        return 0.0

    def finish(self, cfg: DictConfig, sweep: Sweep) -> Mapping[str, Any]:
        """Use the results, after the search and again after each resume.

        Args:
            cfg: The config before any searched value is set.
            sweep: The sweep, with at least one complete trial.

        Returns:
            Further entries for summary.json; they cannot replace tftexp's own. The list under the key `lines` is
            printed at the end instead, and one under `warnings` joins those of `Sweep.warn`.
        """
        return {}
