"""The Hydra app behind `train.py` and `tftexp train`."""

import atexit
import copy
import functools
import gc
import importlib
import math
import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import fields
from importlib import resources
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from tftexp import hydra_versions
from tftexp.config import nearest, refuse_unknown_keys
from tftexp.errors import InputError, exit_on_error
from tftexp.forecast.data.config import DataConfig, default_batch_size
from tftexp.forecast.pipeline.schemas import SCHEMAS
from tftexp.redaction import remember_secrets
from tftexp.runner.hydra.config import SweeperConfig
from tftexp.runner.hydra.groups import key_of
from tftexp.runner.hydra.help import help_text
from tftexp.runner.hydra.hooks import AppHooks
from tftexp.runner.ipc.messages import OptionalSettings
from tftexp.runner.launch import nodes, trainer_devices
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.sweep.plan import as_task
from tftexp.runner.sweep.snapshot import is_within, scrub, to_plain
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.task import Task
from tftexp.text import as_override_value

GROUPS: dict[str, dict[str, type]] = {
    **SCHEMAS,
    "ddp": {"base_ddp": DDPConfig},
    "mlflow": {"base_mlflow": MLflowConfig},
}
_TASK_KEYS = ("function", "objective", "service_level", "cost_ratio")
_FORECASTER_GROUPS = (*SCHEMAS, "base", "scaler", "features")
# What Hydra's own logging configs name. The plugins allow Optuna's classes for themselves.
_ALLOWED = ["logging.*", "hydra.*", "hydra_plugins.*", "tftexp.runner.hydra.run_folder.*"]


class App(AppHooks):
    """Hydra calls it for a single run; the plugins ask it for the task."""

    sweep_wide_keys = (*trainer_devices.KEYS, "time_limit", "finish")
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

    def default_search(self, config: DictConfig) -> str | None:
        return "model.search" if self._is_forecaster(config) else None

    def optional_settings(self, cfg: DictConfig, named: Callable[[], set[str]]) -> OptionalSettings | None:
        from tftexp.own_task import forecaster_settings

        return None if self._is_forecaster(cfg) else forecaster_settings(cfg, named())

    def _is_forecaster(self, cfg: DictConfig) -> bool:
        return type(self.task_for(cfg)).__module__.startswith("tftexp.forecast.pipeline")

    def spell(self, override: str) -> str:
        """No dataclass lists the arguments of an object that is named by `_target_`, so they need no `+`."""
        is_argument = re.match(rf"(callbacks|({'|'.join(SCHEMAS)})\.\w+)\.[\w.-]+=", override)
        return f"++{override}" if is_argument else override

    def derive_defaults(self, config: DictConfig) -> None:
        """No interpolation may fail here, since a task may register its resolvers only when it runs."""
        if OmegaConf.get_type(config.get("data")) is DataConfig and to_plain(config.data)["batch_size"] is None:
            horizon = OmegaConf.select(config, "data.horizon", throw_on_resolution_failure=False)
            config.data.batch_size = default_batch_size(horizon)

    def configure(self, config: DictConfig) -> None:
        refuse_unknown_keys("task", config.task, _TASK_KEYS, only_near=True)
        trainer_devices.apply_trainer_devices(config)

    def hint(self, error: BaseException, overrides: Sequence[str]) -> str | None:
        """For a key that the config lacks. Hydra's own error never suggests one."""
        if not isinstance(cause := error.__cause__, ConfigAttributeError | ConfigKeyError):
            return None
        key = next(
            (key for key in map(key_of, overrides) if is_within(key, [str(cause.full_key)])), str(cause.full_key)
        )
        schemas = GROUPS | {"hydra.sweeper": {"": SweeperConfig}}
        known = {f"{group}.{f.name}" for group in schemas for schema in schemas[group].values() for f in fields(schema)}
        if key in known:
            return f"The chosen {key.partition('.')[0]} has no setting {key}. --cfg job lists its settings."
        known |= {*_FORECASTER_GROUPS, "callbacks", "experiment", "template", "seed", "time_limit"}
        known |= {f"task.{name}" for name in _TASK_KEYS}
        group, _, name = key.rpartition(".")
        elsewhere = sorted(other for other in known if other.rpartition(".")[2] == name)
        siblings = {other.rpartition(".")[2]: other for other in known if other.rpartition(".")[0] == group}
        with suppress(AttributeError):  # A stage's keys are in its file alone.
            siblings |= {str(other): f"{group}.{other}".lstrip(".") for other in cause.parent_node}
        near = next(iter(elsewhere), None) or siblings.get(nearest(name, siblings) or "") or nearest(key, known, 0.85)
        return near and f"There is no setting {key}. Did you mean {near}?"

    def __call__(self, cfg: DictConfig) -> Any:
        from tftexp.runner.hydra.hydra_app import HydraApp
        from tftexp.runner.sweep.entry import execute, single_search

        config, settings = copy.deepcopy(cfg), HydraConfig.get()
        with open_dict(config):
            config.hydra = settings
        folder = Path(settings.runtime.output_dir)
        remember_secrets(OmegaConf.to_container(config))
        if settings.mode == RunMode.MULTIRUN:  # Hydra's own launcher has saved these.
            scrub([*folder.glob(f"{settings.output_subdir}/*.yaml"), Path(settings.sweep.dir, "multirun.yaml")])
        OmegaConf.set_readonly(config.hydra, False)
        config.hydra.output_subdir = settings.callbacks.get("run_folder", {}).get("subdir")
        with exit_on_error():
            plan = HydraApp.outside_a_sweep(self, config, _ALLOWED).single_plan(config, folder)
            study = execute(plan, single_search(plan))
        return study and study.best_trials[0].values[0]


@functools.cache
def register_configs() -> None:
    hydra_versions.register_resolver("tftexp.help", help_text)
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
    atexit.register(gc.freeze)  # The last collection would visit every object of every library.
    with nullcontext() if _only_shows(sys.argv[1:]) else nodes.head_start():
        _run()


def _only_shows(arguments: list[str]) -> bool:
    return any(word.startswith(("--cfg", "--info", "--help")) or word in ("-c", "-i", "-h") for word in arguments)


def _run() -> None:
    register_configs()
    app = App()
    sys.argv[1:] = [*_own_config_dir(sys.argv[1:]), *_expand([app.spell(word) for word in sys.argv[1:]])]
    try:
        hydra.main("pkg://tftexp.conf", "config", **hydra_versions.main_options(_ALLOWED))(app)()
    except SystemExit as ended:
        if ended.__context__ is not None and (hint := app.hint(ended.__context__, sys.argv[1:])):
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
        if word.startswith(searched) and word.partition(".")[0] in _FORECASTER_GROUPS:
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
    if is_template and not _only_shows(arguments):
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
