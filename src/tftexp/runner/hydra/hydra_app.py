"""A Hydra app as the driver needs it: jobs composed from overrides, and a task to send to the ranks.

Hydra's `run_job` blocks, changes global state, and saves passwords. So its work is divided here: the driver saves
the job's files and fires the callbacks, once a job, and each rank enters the job's config, logging and folder.
"""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, configure_log, setup_globals
from hydra.errors import HydraException
from hydra.types import HydraContext, TaskFunction
from hydra.utils import execution_whitelist
from omegaconf import DictConfig, OmegaConf, flag_override, open_dict
from omegaconf.errors import OmegaConfBaseException

from tftexp import files
from tftexp.config import Group, read_group, resolve
from tftexp.errors import InputError
from tftexp.redaction import redact, remember_secrets
from tftexp.runner.hydra.commands import resume_hint
from tftexp.runner.hydra.hooks import AppHooks
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.sweep.plan import FunctionTask, Job, Plan, check_seed
from tftexp.runner.sweep.snapshot import to_builtin, to_yaml
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.task import Task

if TYPE_CHECKING:
    from tftexp.runner.hydra.defaults import Defaults


@dataclass(frozen=True)
class HydraApp:
    context: HydraContext
    function: TaskFunction
    config: DictConfig

    @property
    def dir(self) -> Path:
        return Path(self.config.hydra.sweep.dir).expanduser().absolute()

    @property
    def has_tasks(self) -> bool:
        """tftexp's own app chooses a `Task` from its config. Any other app's function is itself the task."""
        return hasattr(self.function, "task_for")

    @property
    def hooks(self) -> AppHooks:
        return self.function if isinstance(self.function, AppHooks) else AppHooks()

    def task(self, cfg: DictConfig) -> Task:
        if self.has_tasks:
            return self.function.task_for(cfg)  # type: ignore[attr-defined]
        return FunctionTask(functools.partial(_call_app, self.function), getattr(self.function, "__name__", "the app"))

    def load(self, number: int, overrides: Sequence[str]) -> DictConfig:
        """The whole config of a job, with its `hydra` node."""
        with explained(self.hooks):
            config = self.context.config_loader.load_sweep_config(self.config, list(overrides))
            with open_dict(config):
                config.hydra.job.id, config.hydra.job.num = str(number), number
                config.hydra.runtime.output_dir = str(self.dir / str(config.hydra.sweep.subdir))
        remember_secrets(OmegaConf.to_container(config))
        return config

    def app_config(self, config: DictConfig, *, partly: bool = False) -> DictConfig:
        cfg = resolved(config, partly=partly)
        self.hooks.remove_search_keys(cfg)
        return cfg

    def job(self, config: DictConfig) -> Job:
        with explained():
            cfg = self.app_config(config)
            job = Job(
                cfg,
                Path(config.hydra.runtime.output_dir),
                launch_seed(config),
                env={key: str(value) for key, value in config.hydra.job.env_set.items()},
                context=functools.partial(_inside_job, config, self.context.execution_whitelist),
                files=list(filter(None, [config.hydra.output_subdir])),
                logs=[f"{config.hydra.job.name}.log"],
                optional=self.hooks.optional_settings(cfg, config.hydra, self.context.config_loader),
            )

        def on_start() -> None:
            save_hydra_files(config, config.hydra, job.dir, config.hydra.output_subdir)
            self.context.callbacks.on_job_start(config=config, task_function=self.function)

        def on_end(outcome: Any) -> None:
            self.context.callbacks.on_job_end(config=config, job_return=job_return(config, job, outcome))

        return replace(job, on_start=on_start, on_end=on_end)

    def plan(
        self, config: DictConfig, compose: Callable[[int, Mapping[str, Any]], Job], defaults: Defaults, **rest: Any
    ) -> Plan:
        with explained():
            cfg = self.app_config(config, partly=True)
            ddp, mlflow = self._group(config, DDPConfig, "ddp"), self._group(config, MLflowConfig, "mlflow")
        hint = resume_hint("hydra.sweep.dir", self.dir)
        rest |= {"free_keys": self.hooks.sweep_wide_keys, "defaults": defaults.used, "kept_defaults": defaults.kept}
        rest["deadline"] = self.hooks.deadline(cfg)
        return Plan(self.task(cfg), cfg, rest.pop("dir", self.dir), ddp, mlflow, compose, hint, **rest)

    def _group(self, config: DictConfig, schema: type[Group], name: str) -> Group:
        try:
            return read_group(schema, name, _launcher_setting(config, name))
        except InputError as error:
            if self.has_tasks:
                raise
            raise InputError(
                f"{error} If {name} is your app's own setting, add hydra/launcher=torchrun hydra.launcher.{name}=null."
            ) from error


def launch_seed(config: DictConfig) -> int:
    return check_seed(_launcher_setting(config, "seed") or 0)


def _launcher_setting(config: DictConfig, name: str) -> Any:
    """Our sweeper also runs in an app that has not chosen our launcher, and so lacks its node."""
    return config.hydra.launcher[name] if name in config.hydra.launcher else OmegaConf.select(config, name)


@contextmanager
def explained(hooks: AppHooks | None = None) -> Iterator[None]:
    """Hydra's and OmegaConf's errors as one short message."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        if hooks and (hint := hooks.hint(error)):
            raise InputError(hint) from error
        cause = str(error.__cause__ or "").splitlines()[:1]
        raise InputError(redact("\n".join(dict.fromkeys([str(error).strip(), *cause])))) from error


def resolved(config: DictConfig, *, partly: bool = False) -> DictConfig:
    """The app's part of a config, with no interpolation left; `partly` spares those of values yet to be searched."""
    cfg = copy.deepcopy(config)
    with flag_override(cfg, ["readonly", "struct"], False), _active(config):
        del cfg["hydra"]
        try:
            resolve(cfg)
        except OmegaConfBaseException:
            if not partly:
                raise
    return cfg


def save_hydra_files(config: DictConfig, hydra: DictConfig, folder: Path, subdir: str | None) -> None:
    """What Hydra saves for a job, without the secrets."""
    if subdir is None:
        return
    app = {key: value for key, value in to_builtin(config).items() if key != "hydra"}
    for name, node in {"config": app, "hydra": {"hydra": hydra}, "overrides": hydra.overrides.task}.items():
        files.write_text(folder / subdir / f"{name}.yaml", to_yaml(node))


def job_return(config: DictConfig, job: Job, outcome: Any) -> JobReturn:
    returned = JobReturn(
        overrides=list(config.hydra.overrides.task),
        cfg=job.cfg,
        hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
        working_dir=str(job.dir if config.hydra.job.chdir else Path.cwd()),
        task_name=config.hydra.job.name,
        status=JobStatus.FAILED if isinstance(outcome, Exception) else JobStatus.COMPLETED,
    )
    returned.return_value = outcome
    return returned


@contextmanager
def _active(config: DictConfig) -> Iterator[None]:
    earlier = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(copy.deepcopy(config))
    try:
        yield
    finally:
        HydraConfig.instance().cfg = earlier


def _call_app(function: TaskFunction, cfg: DictConfig, _trial: object) -> Any:
    return function(cfg)


@contextmanager
def _inside_job(config: DictConfig, whitelist: Any) -> Iterator[None]:
    setup_globals()
    HydraConfig.instance().set_config(config)
    if config.hydra.job.chdir:
        os.chdir(config.hydra.runtime.output_dir)
    with execution_whitelist(whitelist, reset=True):
        # The job's log file is rank 0's. The others log to their own output.
        logging = config.hydra.job_logging if os.environ["RANK"] == "0" else None
        configure_log(logging, config.hydra.verbose, execution_whitelist=whitelist)  # type: ignore[arg-type]
        yield
