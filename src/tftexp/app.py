"""The Hydra app behind `train.py` and `tftexp train`."""

import functools
import importlib
import sys
from importlib import resources
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from tftexp.config import read_group
from tftexp.errors import InputError, exit_on_error
from tftexp.launch.config import DDPConfig
from tftexp.pipeline.schemas import SCHEMAS
from tftexp.plugins.commands import as_override_value, resume_hint, single_run_command
from tftexp.sweep.plan import Job, Plan, as_task, check_seed
from tftexp.sweep.tracking.config import MLflowConfig
from tftexp.task import Task

GROUPS = {
    **SCHEMAS,
    "ddp": {"base_ddp": DDPConfig},
    "mlflow": {"base_mlflow": MLflowConfig},
}


class App:
    """Hydra calls it for a single run; the plugins ask it for the task."""

    def task_for(self, cfg: DictConfig) -> Task:
        return as_task(_load(cfg.task.function))

    def __call__(self, cfg: DictConfig) -> Any:
        from tftexp.plugins.hydra_app import explained, scrub
        from tftexp.sweep.entry import execute, single_search

        settings = HydraConfig.get()
        folder = Path(settings.runtime.output_dir)
        scrub([*folder.glob(f"{settings.output_subdir}/*.yaml"), folder.parent / "multirun.yaml"])
        with exit_on_error():
            with explained():
                cfg = cfg.copy()
                OmegaConf.resolve(cfg)
            job = Job(cfg, folder, check_seed(cfg.seed))
            plan = Plan(
                self.task_for(cfg),
                cfg,
                folder,
                read_group(DDPConfig, "ddp", cfg.ddp),
                read_group(MLflowConfig, "mlflow", cfg.mlflow),
                compose=lambda number, values: job,
                resume_hint=resume_hint("hydra.run.dir", folder),
                single=True,
                command=lambda values: single_run_command(settings.overrides.task),
            )
            study = execute(plan, single_search(plan))
        return study and study.best_trials[0].values[0]


@functools.cache
def register_configs() -> None:
    store = ConfigStore.instance()
    for group, schemas in GROUPS.items():
        for name, schema in schemas.items():
            store.store(group=group, name=name, node=schema)
    for file in resources.files("tftexp.multirun_templates").iterdir():
        if file.name.endswith(".yaml"):
            node = OmegaConf.create(file.read_text(encoding="utf-8"))
            store.store(group="template", name=file.name.removesuffix(".yaml"), node=node, package="_global_")


def main() -> None:
    register_configs()
    sys.argv[1:] = _expand(sys.argv[1:])
    # The entries are what Hydra's own logging configs name. The plugins allow Optuna's classes for themselves.
    whitelist = ["logging.*", "hydra.*", "hydra_plugins.*"]
    app = App()
    hydra.main("pkg://tftexp.conf", "config", execution_whitelist=whitelist)(app)()


def _expand(arguments: list[str]) -> list[str]:
    """A template is a sweep even without -m, and `task=` takes a function as well as a config's name."""
    expanded = []
    for word in arguments:
        if word.startswith("task=") and {".", ":"} & set(word):
            expanded += ["task=function", f"task.function={as_override_value(word.removeprefix('task='))}"]
        else:
            expanded.append(word)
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
