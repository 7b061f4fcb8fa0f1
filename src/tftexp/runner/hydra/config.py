"""The plugins' config nodes: `hydra/sweeper=tftexp`, `hydra/sweeper/pruner` and `hydra/launcher=torchrun`."""

import functools
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from tftexp.hydra_versions import plugin_target


@dataclass
class SweeperConfig:
    _target_: str = plugin_target("tftexp.runner.hydra.sweeper", "PruningSweeper")
    _recursive_: bool = False
    """The sweeper builds its sampler, pruner and storage itself."""
    defaults: list[Any] = field(default_factory=lambda: ["_self_", {"sampler": "tpe"}, {"pruner": "median"}])
    sampler: Any = MISSING
    """Chosen with `hydra/sweeper/sampler=`: tpe, random, grid, qmc, gp, cmaes, nsgaii or nsgaiii."""
    pruner: Any = MISSING
    """Chosen with `hydra/sweeper/pruner=`: median, percentile, successive_halving, hyperband, patient, ..., none."""
    direction: Any = "minimize"
    """`minimize` or `maximize`, or a list with one for each objective."""
    n_trials: int | None = None
    """The total, with the trials that the folder already holds. Null is the default search's number, or else 20."""
    timeout: float | None = None
    """Seconds after which this command starts no further trial."""
    n_jobs: Any = 1
    """Trials side by side, which may share a GPU. `auto` fills the devices with them."""
    join: bool = False
    """Work on the sweep together with other commands that have this set."""
    lease: float = 30.0
    """With `join`: the seconds of silence after which a driver's trials go to the others."""
    start_from: str | None = None
    """The folder of an earlier sweep, whose best settings run first."""
    params: Any = None
    """The search space by config key. Sweeps on the command line add to it."""
    default_search: str | None = None
    """The key, such as `model.search`, under which each option of a config group has its own search."""
    default_n_trials: int = 8
    """In an app with default searches, the total for a space that does not come with a number."""
    enqueue: list[Any] | None = None
    """Parameter sets to try first, each where it lies within the space. Null is the default search's own."""
    custom_search_space: str | None = None
    """The dotted path of a function `(cfg, trial)` that draws further parameters, as in hydra-optuna-sweeper."""
    storage: Any = None
    """An Optuna storage URL; null is SQLite in the sweep's folder."""
    study_name: str | None = None
    """The study's name in `storage`."""
    retries: int = 0
    """How often a failed trial starts again from its last checkpoint. One that diverged does not."""
    max_initial_failures: int = 3
    """Stop when this many trials have failed and none has done otherwise."""
    max_failure_rate: float = 1.0
    """Stop when more than this share of `n_trials` has failed."""
    keep_checkpoints: int | None = None
    """Keep the checkpoints of this many best trials only; null keeps all."""


@dataclass
class LauncherConfig:
    _target_: str = plugin_target("tftexp.runner.hydra.launcher", "TorchrunLauncher")
    ddp: Any = "${oc.select:ddp,null}"
    """The `ddp` settings; by default the app's node of that name, if it has one."""
    mlflow: Any = "${oc.select:mlflow,null}"
    """Likewise, the `mlflow` settings."""
    seed: Any = "${oc.select:seed,0}"
    """Likewise, the seed of the ranks, and of a sampler that has none."""


def _pruner(name: str, **options: Any) -> dict[str, Any]:
    return {"_target_": f"optuna.pruners.{name}Pruner", **options}


# Optuna's arguments. Pruning starts after two trials, not five, since a trial on all devices is costly.
_SCHEDULE = {"n_startup_trials": 2, "n_warmup_steps": 0, "interval_steps": 1, "n_min_trials": 1}
_RUNGS = {"min_resource": 1, "reduction_factor": 3, "bootstrap_count": 0}
PRUNERS = {
    "none": _pruner("Nop"),
    "median": _pruner("Median", **_SCHEDULE),
    "percentile": _pruner("Percentile", percentile=25.0, **_SCHEDULE),
    "successive_halving": _pruner("SuccessiveHalving", min_early_stopping_rate=0, **_RUNGS),
    "hyperband": _pruner("Hyperband", max_resource="${oc.select:trainer.max_epochs,auto}", **_RUNGS),
    "patient": _pruner("Patient", wrapped_pruner=_pruner("Median", **_SCHEDULE), patience=1, min_delta=0.0),
    "threshold": _pruner("Threshold", lower=None, upper=None, n_warmup_steps=0, interval_steps=1),
}
_SAMPLERS: dict[str, dict[str, Any]] = {
    "tpe": {"_target_": "optuna.samplers.TPESampler", "n_startup_trials": 10, "multivariate": False},
    "random": {"_target_": "optuna.samplers.RandomSampler"},
    "grid": {"_target_": "optuna.samplers.GridSampler", "_partial_": True},
    "qmc": {"_target_": "optuna.samplers.QMCSampler", "scramble": False},
    "gp": {"_target_": "optuna.samplers.GPSampler", "n_startup_trials": 10},
    "cmaes": {"_target_": "optuna.samplers.CmaEsSampler"},
    "nsgaii": {"_target_": "optuna.samplers.NSGAIISampler", "population_size": 50},
    "nsgaiii": {"_target_": "optuna.samplers.NSGAIIISampler", "population_size": 50},
}
"""For when hydra-optuna-sweeper, which has nodes of these names, is not installed."""


@functools.cache
def register() -> None:
    store = ConfigStore.instance()
    store.store(group="hydra/sweeper", name="tftexp", node=SweeperConfig, provider="tftexp")
    store.store(group="hydra/launcher", name="torchrun", node=LauncherConfig, provider="tftexp")
    for name, node in PRUNERS.items():
        store.store(group="hydra/sweeper/pruner", name=name, node=node, provider="tftexp")
    if not (find_spec("hydra_plugins") and find_spec("hydra_plugins.hydra_optuna_sweeper")):
        for name, node in _SAMPLERS.items():
            store.store(group="hydra/sweeper/sampler", name=name, node={**node, "seed": None}, provider="tftexp")
