"""Tune or run any task on all devices, from a script or a notebook."""

import copy
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import optuna
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tftexp.config import read_group, resolve
from tftexp.errors import InputError
from tftexp.redaction import remember_secrets
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.sweep.entry import execute, with_replicates
from tftexp.runner.sweep.grammar import parse_parameter
from tftexp.runner.sweep.plan import Job, Plan, Search, as_task, check_seed
from tftexp.runner.sweep.space import Space
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.sweep.warm_start import starting_from
from tftexp.runner.task import Task, TaskFunction

_ANY_OBJECT = {"allow_objects": True}


def tune(
    task: TaskFunction | Task,
    space: Mapping[str, Any] | Callable[[optuna.Trial], Mapping[str, Any]] | None = None,
    *,
    config: Mapping[str, Any] | DictConfig | None = None,
    n_trials: int = 20,
    direction: str | Sequence[str] = "minimize",
    sampler: optuna.samplers.BaseSampler | None = None,
    pruner: optuna.pruners.BasePruner | None = None,
    study: optuna.Study | None = None,
    storage: str | optuna.storages.BaseStorage | None = None,
    study_name: str | None = None,
    timeout: float | None = None,
    n_jobs: int | str = 1,
    join: bool = False,
    lease: float = 30.0,
    start_from: str | Path | None = None,
    retries: int = 0,
    keep_checkpoints: int | None = None,
    callbacks: Sequence[Callable[[optuna.Study, optuna.trial.FrozenTrial], None]] = (),
    nproc: int | str = "auto",
    dir: str | Path | None = None,
    seed: int = 0,
    ddp: Mapping[str, Any] | None = None,
    mlflow: Mapping[str, Any] | bool | None = None,
    verbose: bool = True,
) -> optuna.Study:
    """Search for the config with which `task(cfg, trial)` returns the best value. Each trial runs on all ranks.

    Args:
        task: Runs on every rank, with `config` and the sampled values as `cfg`.
        space: By key: text in hydra-optuna-sweeper's grammar, a list of choices, an Optuna distribution, or
            `{"space": ..., "when": {key: value}}`. Or a function that draws a dict from an Optuna trial.
        config: The values that are not searched.
        n_trials: The total, with the trials that `dir` or `study` already holds.
        direction: "minimize" or "maximize", or one for each objective.
        sampler: By default TPE with `seed`.
        pruner: By default Optuna's median pruner.
        study: A study of your own, in place of `direction`, `sampler`, `pruner`, `storage` and `study_name`.
        storage: An Optuna storage or its URL; by default SQLite in `dir`.
        study_name: Its name in `storage`.
        timeout: Seconds after which this call starts no further trial.
        n_jobs: Trials side by side, or "auto" to fill the devices with them.
        join: Work on the sweep together with other calls that have this set, and the same `dir`.
        lease: With `join`, the seconds of silence after which this call's trials go to the others.
        start_from: The folder of an earlier sweep, whose best settings run first.
        retries: How often a failed trial starts again from its last checkpoint.
        keep_checkpoints: Keep the checkpoints of this many best trials only.
        callbacks: Called with the study and each ended trial, as by `Study.optimize`.
        nproc: Ranks of a trial on each node.
        dir: The sweep's folder; the same one again resumes it. By default a new one under `runs/`.
        seed: Seeds the ranks and the default sampler.
        ddp: Further keys of the `ddp` config group, such as `{"shards": 4}`.
        mlflow: Keys of the `mlflow` config group, or False for no tracking.
        verbose: Show progress.

    Returns:
        The study. Among several nodes only node 0 has one, and the others return None.

    Raises:
        InputError: An argument cannot be used, or the task cannot be pickled.
        SweepError: The sweep ended without a result.

    Example:
        >>> def task(cfg, trial):
        ...     return (cfg.x - cfg.target) ** 2
        >>> study = tftexp.tune(
        ...     task,
        ...     space={"x": [1, 2, 3]},
        ...     config={"target": 2},
        ...     sampler=optuna.samplers.BruteForceSampler(),
        ...     n_trials=3,
        ...     mlflow={"enabled": False},
        ...     verbose=False,
        ... )
        >>> study.best_params
        {'x': 2}
    """
    if study is not None and any(given is not None for given in (sampler, pruner, storage, study_name)):
        raise InputError("A `study` brings its own sampler, pruner, storage and name. Give those to create_study.")
    if not (space is None or callable(space) or isinstance(space, Mapping)):
        raise InputError(f"The space must be a dict or a function of an Optuna trial; got {space!r}.")
    if join and dir is None and study is None and not (storage and study_name):
        raise InputError("To join, each call needs the same sweep. Give them the same `dir`.")
    plan = _plan(task, config, nproc, dir, seed, ddp, mlflow, verbose, single=False)
    directions = [direction] if isinstance(direction, str) else list(direction)
    if study is not None:
        own = [each.name.lower() for each in study.directions]
        if directions not in (["minimize"], own):
            raise InputError(f"direction={direction!r}, but the `study` has {own}. Give it to create_study instead.")
        directions = own
    parameters = {} if space is None or callable(space) else {k: parse_parameter(k, v) for k, v in space.items()}
    search = Search(
        Space(parameters, plan.cfg, space if callable(space) else None),
        n_trials=n_trials,
        directions=directions,
        sampler=sampler,
        pruner=pruner,
        study=study,
        storage=storage,
        study_name=study_name,
        timeout=timeout,
        n_jobs=n_jobs,
        join=join,
        lease=lease,
        retries=retries,
        keep_checkpoints=keep_checkpoints,
        callbacks=callbacks,
    )
    return cast(optuna.Study, execute(plan, starting_from(with_replicates(search, plan.dir), start_from)))


def run(
    task: TaskFunction,
    *,
    config: Mapping[str, Any] | DictConfig | None = None,
    nproc: int | str = "auto",
    dir: str | Path | None = None,
    seed: int = 0,
    ddp: Mapping[str, Any] | None = None,
    mlflow: Mapping[str, Any] | bool | None = None,
    verbose: bool = True,
) -> Any:
    """Run `task(cfg, trial)` once on all ranks, with no search.

    Args:
        task: Runs on every rank, with `config` as `cfg`.
        config: The task's settings.
        nproc: Ranks on each node.
        dir: The run's folder; with the same one again, the task finds its checkpoints. By default a new one under
            `runs/`.
        seed: Seeds Python, NumPy and torch on every rank.
        ddp: Further keys of the `ddp` config group, such as `{"shards": 4}`.
        mlflow: Keys of the `mlflow` config group, or False for no tracking.
        verbose: Show progress.

    Returns:
        What rank 0 returns, such as a trained model, with its tensors on the CPU.

    Raises:
        InputError: An argument cannot be used, or the task cannot be pickled.
        SweepError: The task failed.

    Example:
        >>> def task(cfg, trial):
        ...     return trial.gather(cfg.scale * trial.rank).tolist()
        >>> options = {"ddp": {"accelerator": "cpu"}, "mlflow": {"enabled": False}, "verbose": False}
        >>> tftexp.run(task, config={"scale": 10}, nproc=2, **options)
        [0, 10]
    """
    plan = _plan(task, config, nproc, dir, seed, ddp, mlflow, verbose, single=True)
    if (type(plan.task).prepare, type(plan.task).finish) != (Task.prepare, Task.finish):
        raise InputError("`run` has no sweep to give a task's prepare and finish. Use tune(task, n_trials=1).")
    return execute(plan, None)


def _plan(
    task: TaskFunction | Task,
    config: Mapping[str, Any] | DictConfig | None,
    nproc: int | str,
    dir: str | Path | None,
    seed: int,
    ddp: Mapping[str, Any] | None,
    mlflow: Mapping[str, Any] | bool | None,
    verbose: bool,
    single: bool,
) -> Plan:
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"
    folder = Path(Path("runs", name) if dir is None else dir).expanduser().absolute()
    try:
        base = OmegaConf.create(config if isinstance(config, DictConfig) else dict(config or {}), flags=_ANY_OBJECT)
    except (OmegaConfBaseException, TypeError, ValueError) as error:
        raise InputError(f"`config` must be a dict of the task's settings: {error}") from error
    remember_secrets(OmegaConf.to_container(base))
    check_seed(seed)
    if nproc != "auto" and (ddp or {}).get("nproc", nproc) != nproc:
        raise InputError(f"nproc={nproc} and ddp={ddp} disagree. Give the number of ranks once.")

    def compose(number: int, values: Mapping[str, Any], suffix: str = "") -> Job:
        cfg = copy.deepcopy(base)
        for key, value in values.items():
            OmegaConf.update(cfg, key, value, merge=False, force_add=True)
        try:
            resolve(cfg)
        except OmegaConfBaseException as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"`config` cannot be resolved: {cause}. Give that key a value in `config`.") from error
        OmegaConf.set_struct(cfg, True)
        return Job(cfg, folder if single else folder / f"{number}{suffix}", seed)

    def resume(ranges: Mapping[str, str], n_trials: int | None) -> str:
        wider = [f"space=space | {dict(ranges)}"] if ranges else []
        arguments = ["...", *wider, *([f"n_trials={n_trials}"] if n_trials else []), f"dir={str(folder)!r}"]
        return f"tftexp.{'run' if single else 'tune'}({', '.join(arguments)})"

    return Plan(
        task=as_task(task),
        cfg=base,
        dir=folder,
        ddp=read_group(DDPConfig, "ddp", {"nproc": nproc, **(ddp or {})}),
        mlflow=read_group(MLflowConfig, "mlflow", {"enabled": mlflow} if isinstance(mlflow, bool) else mlflow),
        compose=compose,
        resume=resume,
        single=single,
        verbose=verbose,
    )
