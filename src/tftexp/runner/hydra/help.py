"""The text of `--help`: the groups' options, and the keys that most commands need."""

import textwrap

from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from tftexp.redaction import redact
from tftexp.text import as_override_value

_INTRODUCTION = """\
usage: tftexp train [-m] [GROUP=OPTION ...] [KEY=VALUE ...]        (in a clone: python train.py ...)

One run on all devices; with -m, a sweep. For example:

  tftexp train data.path=sales.csv data.target=units data.horizon=14
  tftexp train -m model.hidden_size=8,16 seed=0,1,2
  tftexp train -m task=my_model.py:train '+lr=interval(0.001,0.1)'
"""
_KEYS = {
    "data.path": "The table to forecast.",
    "data.target": "The column to forecast.",
    "data.horizon": "How many steps to forecast.",
    "data.known": "Columns whose future values are known, such as [price].",
    "task.objective": "What a trial minimises: wql, mase, blend, rmse or stock.",
    "trainer.max_epochs": "The most epochs of a trial.",
    "finish.register": "A name for the model in MLflow's registry.",
    "time_limit": "Seconds for the whole command.",
    "seed": "Several seeds are replicates.",
    "ddp.nproc": "Devices for each trial.",
    "mlflow.tracking_uri": "Where runs are recorded.",
    "hydra.sweeper.n_trials": "The total number of trials.",
    "hydra.sweeper.n_jobs": "Trials side by side.",
    "hydra.sweeper.join": "Share the sweep with other commands.",
    "hydra.sweeper.start_from": "An earlier sweep, whose best settings run first.",
}
_CLOSING = """
hydra.sweep.dir=FOLDER names a sweep's folder, and resumes it. `--cfg job` prints all keys, and docs/reference.md
explains them. `--config-dir DIR` adds options of your own, and `--hydra-help` lists Hydra's flags."""


def help_text(_root_: DictConfig) -> str:
    """An OmegaConf resolver, which is given the composed config. Hydra reads the result as a `string.Template`."""
    loader = GlobalHydra.instance().config_loader()
    groups = [group for group in _root_.hydra.runtime.choices if not group.startswith("hydra/")]
    lines = [_INTRODUCTION, "Groups, chosen as GROUP=OPTION:"]
    for group in [*sorted(groups), "hydra/sweeper/pruner", "hydra/sweeper/sampler"]:
        options = [option for option in loader.get_group_options(group) if not option.startswith("base_")]
        lines += textwrap.wrap(f"  {group}: {', '.join(options)}", 120, subsequent_indent="    ")
    lines += ["", "The main keys, set as KEY=VALUE:"]
    for key, meaning in _KEYS.items():
        value = as_override_value(OmegaConf.select(_root_, key, throw_on_resolution_failure=False))
        lines.append(f"  {key}={value}  ".ljust(36) + meaning)
    return redact("\n".join([*lines, _CLOSING])).replace("$", "$$")
