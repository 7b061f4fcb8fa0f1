"""The text of `--help`: the groups' options, and each key with its value and its meaning."""

import ast
import inspect
import itertools
import textwrap
from dataclasses import is_dataclass

from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from tftexp.redaction import redact
from tftexp.text import as_override_value

_INTRODUCTION = """\
usage: tftexp train [-m] [GROUP=OPTION ...] [KEY=VALUE ...]        (in a clone: python train.py ...)

One run on all devices; with -m, a sweep. For example:

  tftexp train data.path=sales.csv data.target=units data.horizon=14
  tftexp train -m model.hidden_size=8,16 seed=0,1,2

`--cfg job` prints the config, `--config-dir DIR` adds options of your own, and `--hydra-help` lists Hydra's flags.
"""
_WITHOUT_A_DATACLASS = {
    "seed": "Seeds the sampler, the weights and the order of batches. Several seeds are replicates.",
    "time_limit": "Seconds for the whole command.",
    "callbacks": "Lightning callbacks by name, each with its `_target_`.",
    "task.function": "The task that each trial runs. `task=path/to/file.py:name` selects your own.",
    "task.objective": "What a trial minimises on the validation period: wql, mase, blend, rmse, stock, or a list.",
    "task.service_level": "For the stock objective: the chance of meeting demand, such as 0.95.",
    "task.cost_ratio": "Or instead: the cost of a unit short over that of a unit too many.",
}
_INDENT, _WIDTH = 44, 120


def field_docs(schema: type) -> dict[str, str]:
    """The text under each field of a dataclass. Python keeps it only in the source."""
    docs = {}
    for owner in filter(is_dataclass, reversed(schema.__mro__)):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        assert isinstance(definition, ast.ClassDef)
        for field, text in itertools.pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                docs[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
    return docs


def help_text(_root_: DictConfig) -> str:
    """An OmegaConf resolver, which is given the composed config. Hydra reads the result as a `string.Template`."""
    loader = GlobalHydra.instance().config_loader()
    groups = [group for group in _root_.hydra.runtime.choices if not group.startswith(("hydra/", "search"))]
    lines = [_INTRODUCTION, "Groups, chosen as GROUP=OPTION:"]
    for group in [*sorted(groups), "hydra/sweeper/pruner", "hydra/sweeper/sampler"]:
        options = [option for option in loader.get_group_options(group) if not option.startswith("base_")]
        lines.append(f"  {group}: {', '.join(options)}")
    lines += ["", "Keys, set as KEY=VALUE:"]
    for name, node in [*_root_.items_ex(resolve=False), ("hydra.sweeper", _root_.hydra.sweeper)]:
        if name != "hydra":
            lines += [*_describe(str(name), node), ""]
    return redact("\n".join(lines)).rstrip().replace("$", "$$")


def _describe(name: str, node: object) -> list[str]:
    if not isinstance(node, DictConfig) or not node:
        return _entry(name, node, _WITHOUT_A_DATACLASS.get(name, ""))
    schema = OmegaConf.get_type(node)
    docs = field_docs(schema) if schema and is_dataclass(schema) else {}
    lines = []
    for key, value in node.items_ex(resolve=False):
        if f"{name}.{key!s}" != "hydra.sweeper._target_":
            lines += _entry(
                f"{name}.{key!s}", value, docs.get(str(key)) or _WITHOUT_A_DATACLASS.get(f"{name}.{key!s}", "")
            )
    return lines


def _entry(key: str, value: object, meaning: str) -> list[str]:
    text = as_override_value(OmegaConf.to_container(value) if OmegaConf.is_config(value) else value)
    start = f"  {key}={text if len(text) <= 40 else '...'}  ".ljust(_INDENT)
    return textwrap.wrap(meaning, _WIDTH, initial_indent=start, subsequent_indent=" " * _INDENT) or [start.rstrip()]
