"""A Hydra app as the driver needs it: jobs composed from overrides, and a task to send to the ranks.

Hydra's `run_job` blocks, changes global state, and saves passwords. So its work is divided here: the driver saves
the job's files and fires the callbacks, once a job, and each rank enters the job's config, logging and folder.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, configure_log, setup_globals
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from tftexp import files, hydra_versions
from tftexp.config import Group, read_group
from tftexp.errors import InputError
from tftexp.redaction import redact, remember_secrets
from tftexp.runner.hydra.caching import keep_merged_files
from tftexp.runner.hydra.commands import resume_command, single_run_command
from tftexp.runner.hydra.hooks import AppHooks
from tftexp.runner.hydra.origin import Origin
from tftexp.runner.hydra.resolving import references, resolved
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.sweep.plan import Compose, FunctionTask, Job, Plan, check_seed
from tftexp.runner.sweep.record import stored_record
from tftexp.runner.sweep.snapshot import flatten, to_builtin, to_yaml
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.task import Task
from tftexp.text import as_override_value, format_list


@dataclass(frozen=True)
class HydraApp:
    context: HydraContext
    function: TaskFunction
    config: DictConfig

    def __post_init__(self) -> None:
        keep_merged_files(self.context.config_loader)

    @classmethod
    def outside_a_sweep(cls, function: TaskFunction, config: DictConfig, allowed: Any = None) -> HydraApp:
        """Hydra fires the callbacks of a single run itself."""
        loader = GlobalHydra.instance().config_loader()
        return cls(HydraContext(loader, Callbacks(), **hydra_versions.allowing(allowed)), function, config)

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

    def origin(self, record: Mapping[str, Any]) -> Origin:
        """All the files of any other app are the user's, so nothing of it is restored."""
        return Origin(self.context.config_loader, record if self.has_tasks else {})

    def compose(self, overrides: Sequence[str], number: int = 0, suffix: str = "") -> DictConfig:
        """The whole config of a job, with its `hydra` node. `suffix` goes after the name of its folder."""
        with explained(self.hooks, overrides):
            config = self.context.config_loader.load_sweep_config(self.config, list(overrides))
            with open_dict(config):
                config.hydra.job.id, config.hydra.job.num = str(number), number
                config.hydra.runtime.output_dir = f"{self.dir / str(config.hydra.sweep.subdir)}{suffix}"
        return config

    def load(self, overrides: Sequence[str], origin: Origin, number: int = 0, suffix: str = "") -> DictConfig:
        return self._completed(self.compose(overrides, number, suffix), origin)

    def app_config(self, config: DictConfig, *, partly: bool = False) -> DictConfig:
        cfg = resolved(config, partly=partly or not self.has_tasks)
        for parent, _, name in (key.rpartition(".") for key in self.hooks.search_keys):
            if isinstance(node := OmegaConf.select(cfg, parent), DictConfig) and name in node:
                with open_dict(node):
                    del node[name]
        return cfg

    def job(self, config: DictConfig, origin: Origin) -> Job:
        with explained():
            cfg = self.app_config(config)
            job = Job(
                cfg,
                Path(config.hydra.runtime.output_dir),
                launch_seed(config),
                env={key: str(value) for key, value in config.hydra.job.env_set.items()},
                context=functools.partial(_inside_job, config, hydra_versions.allowed_by(self.context)),
                files=list(filter(None, [config.hydra.output_subdir])),
                logs=[f"{config.hydra.job.name}.log"],
                optional=self.hooks.optional_settings(cfg, functools.partial(origin.named, config)),
                references={} if self.has_tasks else references(config),
            )

        def on_start() -> None:
            _save_hydra_files(config, job.dir)
            self.context.callbacks.on_job_start(config=config, task_function=self.function)

        def on_end(outcome: Any) -> None:
            self.context.callbacks.on_job_end(config=config, job_return=job_return(config, job, outcome))

        return replace(job, on_start=on_start, on_end=on_end)

    def single_plan(self, config: DictConfig, folder: Path) -> Plan:
        """One run in a folder of its own: a command without -m, a job of another sweeper, or the doctor's fit."""
        origin, overrides = self.origin(stored_record(folder)), list(config.hydra.overrides.task)
        if choices := origin.choices(config):
            config, overrides = self.compose([*choices, *overrides]), [*choices, *overrides]
        with open_dict(config):
            config.hydra.runtime.output_dir = str(folder)
        job = self.job(self._completed(config, origin), origin)
        key, home = (
            ("hydra.sweep.dir", self.dir) if config.hydra.mode == RunMode.MULTIRUN else ("hydra.run.dir", folder)
        )
        return self.plan(
            config,
            origin,
            lambda number, values, suffix="": job,
            resume=lambda ranges, n_trials: resume_command(key, home),
            command=lambda values: single_run_command(overrides, origin.kept),
            folder=folder,
        )

    def plan(
        self,
        config: DictConfig,
        origin: Origin,
        compose: Compose,
        *,
        folder: Path | None = None,
        options: Mapping[str, Any] | None = None,
        entries: Mapping[str, Any] | None = None,
        **rest: Any,
    ) -> Plan:
        """With a `folder`, of a single run. `options` has the settings of each option of the searched groups."""
        with explained():
            cfg = self.app_config(config, partly=True)
            ddp, mlflow = self._group(config, DDPConfig, "ddp"), self._group(config, MLflowConfig, "mlflow")
            optional = self.hooks.optional_settings(cfg, functools.partial(origin.named, config))
        kept = format_list([f"{key}={as_override_value(value)}" for key, value in origin.kept.items()], limit=8)
        return Plan(
            *(self.task(cfg), cfg, folder or self.dir, ddp, mlflow, compose),
            single=folder is not None,
            free_keys=self.hooks.sweep_wide_keys,
            config={**flatten(to_builtin(cfg)), **(options or {})},
            origin={**origin.describe(config, optional.chosen if optional else ()), **(entries or {})},
            notice=kept and f"This {'run' if folder else 'sweep'} keeps its own settings: {kept}",
            deadline=self.hooks.deadline(cfg),
            **rest,
        )

    def restore(self, config: DictConfig, origin: Origin) -> dict[str, Any]:
        self.hooks.derive_defaults(config)
        return origin.restore(config)

    def _completed(self, config: DictConfig, origin: Origin) -> DictConfig:
        with explained():
            self.restore(config, origin)
            remember_secrets(OmegaConf.to_container(config))
            self.hooks.configure(config)
        return config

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
def explained(hooks: AppHooks | None = None, overrides: Sequence[str] = ()) -> Iterator[None]:
    """Hydra's and OmegaConf's errors as one short message."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        if hooks and (hint := hooks.hint(error, overrides)):
            raise InputError(hint) from error
        cause = str(error.__cause__ or "").splitlines()[:1]
        raise InputError(redact("\n".join(dict.fromkeys([str(error).strip(), *cause])))) from error


def _save_hydra_files(config: DictConfig, folder: Path) -> None:
    """What Hydra saves for a job, without the secrets."""
    app = to_builtin(config)
    hydra = app.pop("hydra")
    for name, node in {"config": app, "hydra": {"hydra": hydra}, "overrides": hydra["overrides"]["task"]}.items():
        if hydra["output_subdir"] is not None:
            files.write_text(folder / config.hydra.output_subdir / f"{name}.yaml", to_yaml(node))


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


def _call_app(function: TaskFunction, cfg: DictConfig, _trial: object) -> Any:
    return function(cfg)


@contextmanager
def _inside_job(config: DictConfig, whitelist: Any) -> Iterator[None]:
    setup_globals()
    HydraConfig.instance().set_config(config)
    if config.hydra.job.chdir:
        os.chdir(config.hydra.runtime.output_dir)
    with hydra_versions.only_allowing(whitelist):
        # The job's log file is rank 0's. The others log to their own output.
        logging = config.hydra.job_logging if os.environ["RANK"] == "0" else None
        configure_log(logging, config.hydra.verbose, **hydra_versions.allowing(whitelist))  # type: ignore[arg-type]
        yield
