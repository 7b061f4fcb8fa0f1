"""The Hydra app behind `train.py` and `tftexp train`."""

import copy
import functools
import importlib
import math
import re
import sys
import time
from dataclasses import fields
from importlib import resources
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tftexp.config import nearest, read_group, refuse_unknown_keys, resolve
from tftexp.errors import InputError, exit_on_error
from tftexp.forecast.pipeline.schemas import SCHEMAS
from tftexp.redaction import remember_secrets
from tftexp.runner.hydra import trainer_devices
from tftexp.runner.hydra.commands import resume_hint, single_run_command
from tftexp.runner.hydra.config import SweeperConfig
from tftexp.runner.hydra.help import help_text
from tftexp.runner.hydra.hooks import AppHooks
from tftexp.runner.ipc.messages import OptionalSettings
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.sweep.plan import Job, Plan, as_task, check_seed
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.task import Task
from tftexp.text import as_override_value

GROUPS: dict[str, dict[str, type]] = {
    **SCHEMAS,
    "ddp": {"base_ddp": DDPConfig},
    "mlflow": {"base_mlflow": MLflowConfig},
}
_TASK_KEYS = ("function", "objective", "service_level", "cost_ratio")
_CHOSEN_BY_NAME = ("callbacks", "experiment", "task", "template")


class App(AppHooks):
    """Hydra calls it for a single run; the plugins ask it for the task."""

    sweep_wide_keys = (*trainer_devices.KEYS, "time_limit")
    search_keys = ("model.search",)

    def __init__(self) -> None:
        # Until now the process has only been importing, so its CPU time is about its age.
        self._started = time.time() - time.process_time()

    def deadline(self, cfg: DictConfig) -> float:
        limit = cfg.get("time_limit")
        if limit is None:
            return math.inf
        if type(limit) not in (int, float) or not limit > 0:
            raise InputError(f"time_limit={limit} is not possible. Give the seconds for the whole command, or null.")
        return float(self._started + limit)

    def task_for(self, cfg: DictConfig) -> Task:
        return as_task(_load(cfg.task.function))

    def optional_settings(self, cfg: DictConfig, hydra: DictConfig, loader: ConfigLoader) -> OptionalSettings | None:
        from tftexp.own_task import forecaster_settings

        is_forecaster = type(self.task_for(cfg)).__module__.startswith("tftexp.forecast.pipeline")
        return None if is_forecaster else forecaster_settings(cfg, hydra, loader)

    def spell(self, override: str) -> str:
        """No dataclass lists the arguments of an object that is named by `_target_`, so they need no `+`."""
        is_argument = re.match(rf"(callbacks|({'|'.join(SCHEMAS)})\.\w+)\.[\w.-]+=", override)
        return f"++{override}" if is_argument else override

    def configure(self, config: DictConfig) -> None:
        refuse_unknown_keys("task", config.task, _TASK_KEYS, only_near=True)
        trainer_devices.apply_trainer_devices(config)

    def hint(self, error: BaseException) -> str | None:
        found = re.match(r"Could not override '([\w.]+)'\.\s+To append", str(error))
        if found is None:
            return None
        key, schemas = found[1], GROUPS | {"hydra.sweeper": {"": SweeperConfig}}
        known = {f"{group}.{f.name}" for group in schemas for schema in schemas[group].values() for f in fields(schema)}
        if key in known:
            return f"The chosen {key.partition('.')[0]} has no setting {key}. --help lists its settings."
        primary = OmegaConf.create((resources.files("tftexp.conf") / "config.yaml").read_text("utf-8"))
        known |= {*map(str, primary), *GROUPS, *_CHOSEN_BY_NAME, *(f"task.{name}" for name in _TASK_KEYS)}
        elsewhere = sorted(other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2])
        group, _, name = key.rpartition(".")
        siblings = {other.rpartition(".")[2]: other for other in known if other.rpartition(".")[0] == group}
        near = next(iter(elsewhere), None) or siblings.get(nearest(name, siblings) or "") or nearest(key, known, 0.85)
        return near and f"There is no setting {key}. Did you mean {near}?"

    def __call__(self, cfg: DictConfig) -> Any:
        from tftexp.runner.hydra.defaults import Defaults
        from tftexp.runner.hydra.hydra_app import explained, save_hydra_files
        from tftexp.runner.sweep.entry import execute, single_search
        from tftexp.runner.sweep.snapshot import scrub
        from tftexp.runner.sweep.study import stored_record

        settings = HydraConfig.get()
        folder = Path(settings.runtime.output_dir)
        remember_secrets([OmegaConf.to_container(node) for node in (cfg, settings)])
        if settings.mode == RunMode.MULTIRUN:  # Hydra's own launcher has saved these.
            scrub([*folder.glob(f"{settings.output_subdir}/*.yaml"), Path(settings.sweep.dir, "multirun.yaml")])
        subdir, loader = settings.callbacks.get("run_folder", {}).get("subdir"), GlobalHydra.instance().config_loader()
        save = functools.partial(save_hydra_files, cfg, cast(DictConfig, settings), folder, subdir)
        with exit_on_error():
            defaults = Defaults(loader, stored_record(folder))
            with explained():
                cfg = copy.deepcopy(cfg)
                kept = self.adapt(cfg, cast(DictConfig, settings), defaults)
                resolve(cfg)
                self.remove_search_keys(cfg)
            optional = self.optional_settings(cfg, cast(DictConfig, settings), loader)
            saved = [subdir] if subdir else []
            job = Job(cfg, folder, check_seed(cfg.seed), on_start=save, files=saved, optional=optional)
            plan = Plan(
                self.task_for(cfg),
                cfg,
                folder,
                read_group(DDPConfig, "ddp", cfg.ddp),
                read_group(MLflowConfig, "mlflow", cfg.mlflow),
                compose=lambda number, values: job,
                resume_hint=resume_hint("hydra.run.dir", folder),
                single=True,
                command=lambda values: single_run_command(settings.overrides.task, kept),
                deadline=self.deadline(cfg),
                free_keys=self.sweep_wide_keys,
                defaults=defaults.used,
                kept_defaults={key: defaults.kept[key] for key in kept},
            )
            study = execute(plan, single_search(plan))
        return study and study.best_trials[0].values[0]


@functools.cache
def register_configs() -> None:
    OmegaConf.register_resolver("tftexp.help", help_text)
    store = ConfigStore.instance()
    for group, schemas in GROUPS.items():
        for name, schema in schemas.items():
            store.store(group=group, name=name, node=schema, provider="tftexp")
    for file in resources.files("tftexp.multirun_templates").iterdir():
        if file.name.endswith(".yaml"):
            node = OmegaConf.create(file.read_text(encoding="utf-8"))
            store.store(
                group="template", name=file.name.removesuffix(".yaml"), node=node, package="_global_", provider="tftexp"
            )


def main() -> None:
    register_configs()
    app = App()
    sys.argv[1:] = [*_own_config_dir(sys.argv[1:]), *_expand([app.spell(word) for word in sys.argv[1:]])]
    # The entries are what Hydra's own logging configs name. The plugins allow Optuna's classes for themselves.
    whitelist = ["logging.*", "hydra.*", "hydra_plugins.*", "tftexp.runner.hydra.run_folder.*"]
    try:
        hydra.main("pkg://tftexp.conf", "config", execution_whitelist=whitelist)(app)()
    except SystemExit as ended:  # Hydra has printed its own error, which never suggests a key.
        if ended.__context__ is not None and (hint := app.hint(ended.__context__)):
            print(hint, file=sys.stderr)
        raise


def _own_config_dir(arguments: list[str]) -> list[str]:
    """`experiment=NAME` finds ./conf/experiment or ./experiment without a flag."""
    if any(word.startswith(("--config-dir", "-cd")) for word in arguments):
        return []
    if not any(word.lstrip("+").startswith("experiment=") or word in ("--help", "-h") for word in arguments):
        return []
    return [f"--config-dir={folder}" for folder in ("conf", ".") if Path(folder, "experiment").is_dir()][:1]


def _expand(arguments: list[str]) -> list[str]:
    """A template is a sweep even without -m, and `task=` takes a function as well as a config's name."""
    expanded = []
    # Hydra first composes a searched group's default option, which may lack a key of the others.
    searched = tuple(f"{found[1]}." for word in arguments if (found := re.match(r"(\w+)=.*[,(]", word)))
    for word in arguments:
        if word.startswith(searched) and word.partition(".")[0] in SCHEMAS:
            expanded.append(f"++{word}")
        elif word.startswith("task=") and {".", ":"} & set(word):
            expanded += ["task=function", f"task.function={as_override_value(word.removeprefix('task='))}"]
        elif word.startswith(("+experiment=", "+callbacks=")):  # Hydra needs the + only for a group with no entry.
            expanded.append(word[1:])
        else:
            expanded.append(word)
    keys = {word.lstrip("+").partition("=")[0] for word in arguments if not word.endswith("=null")}
    if "data.dataset" in keys and not keys & {"model", "experiment"}:
        expanded.insert(
            next(place for place, word in enumerate(expanded) if "data.dataset=" in word), "model=plain_tft"
        )
    is_template = any(word.startswith("template=") and word != "template=null" for word in arguments)
    if is_template and not any(
        word.startswith(("--cfg", "--info", "--help")) or word in ("-c", "-i", "-h") for word in arguments
    ):
        expanded += [] if {"-m", "--multirun"} & set(arguments) else ["--multirun"]
    return expanded


def _load(reference: str) -> Any:
    """`package.module:name` or `path/to/file.py:name`. A file's folder joins the path, as it would for a script."""
    where, _, name = reference.rpartition(":" if ":" in reference else ".")
    folder = Path(where).absolute().parent if where.endswith(".py") else Path.cwd()
    if str(folder) not in sys.path and not where.startswith("tftexp."):
        sys.path.insert(0, str(folder))
    try:
        return getattr(importlib.import_module(Path(where).stem if where.endswith(".py") else where), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot load the task {reference}: {error}. Write task=path/to/file.py:function or task=module:function."
        ) from error
