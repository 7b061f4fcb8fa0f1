"""Write what the typed config documents: `python docs/make_reference.py`.

That is the tables of reference.md, the stages' files in conf/, and the groups of constants at the end of other files.
"""

import ast
import inspect
import itertools
import json
import textwrap
from dataclasses import is_dataclass
from pathlib import Path

from omegaconf import OmegaConf

from tftexp.app import GROUPS
from tftexp.config import setting_names
from tftexp.forecast.models.config import ModelConfig, NetworkConfig
from tftexp.forecast.models.pytorch_forecasting import LibraryConfig
from tftexp.forecast.stage import Stage
from tftexp.runner.hydra.commands import as_override_value
from tftexp.runner.hydra.config import LauncherConfig, SweeperConfig

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"
MARK = "<!-- Below this line, make_reference.py writes the page. -->\n"
YAML_MARK = "# docs/make_reference.py writes the rest of this file.\n"
CONSTANTS = {
    "trainer/default": (GROUPS["trainer"]["base_trainer"], "schedule"),
    "finish/default": (GROUPS["finish"]["base_finish"], "rules"),
    "model/lightgbm": (GROUPS["model"]["base_lightgbm"], "boosting"),
    "model/knn": (GROUPS["model"]["base_knn"], "neighbours"),
}


def field_docs(schema):
    """The text under each field of a dataclass. Python keeps it only in the source."""
    docs = {}
    for owner in filter(is_dataclass, reversed(schema.__mro__)):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for field, text in itertools.pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                docs[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
    return docs


def yaml_lines(settings, keys=None, indent=""):
    docs = field_docs(type(settings))
    for key in keys or setting_names(settings):
        value = getattr(settings, key)
        yield from textwrap.wrap(docs.get(key, ""), 120, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
        if is_dataclass(value):
            yield f"{indent}{key}:"
            yield from yaml_lines(value, indent=f"{indent}  ")
        else:
            yield f"{indent}{key}: {json.dumps(value).replace('1e-', '1.0e-').replace(chr(34), '')}"


def table(title, schema, without=()):
    docs = {key: text.replace("|", "\\|") for key, text in field_docs(schema).items()}
    rows = [f"\n### {title}\n", "| Key | Default | Meaning |", "|---|---|---|"]
    for key, default in OmegaConf.to_container(OmegaConf.structured(schema)).items():
        if key not in ("_target_", "defaults", *without):
            is_hidden = default in ("???", "") or "${" in str(default) or (isinstance(default, dict) and default)
            rows.append(f"| `{key}` | {'' if is_hidden else f'`{as_override_value(default)}`'} | {docs.get(key, '')} |")
    return "\n".join(rows) + "\n"


def tables():
    for group, schemas in GROUPS.items():
        if group != "model":
            yield table(f"`{group}`", *schemas.values())
            continue
        # Each family lists what it adds to the shared keys, or gives another default.
        yield table("`model`", ModelConfig)
        yield table("`model`, for every network", NetworkConfig, without=vars(ModelConfig()))
        for schema in schemas.values():
            shared = vars(NetworkConfig() if issubclass(schema, NetworkConfig) else ModelConfig())
            same = [key for key, value in shared.items() if getattr(schema(), key) == value]
            yield table(f"`model={schema.family}`", schema, without=[*same, "family", "search"])
        shared = [*vars(ModelConfig()), "_class"]
        yield table("`model`, for [pytorch-forecasting's classes](pytorch-forecasting.md)", LibraryConfig, shared)
    yield table("`hydra.sweeper`", SweeperConfig)
    yield table("`hydra.launcher`", LauncherConfig)


def files():
    """The text of each file, by its path."""
    texts = {PAGE: PAGE.read_text().split(MARK)[0] + MARK + "".join(tables())}
    for (group, name), kind in Stage.built_in.items():
        lines = [f"name: {name}", *yaml_lines(kind())]
        texts[ROOT / "conf" / group / f"{name}.yaml"] = f"# {kind.__doc__}\n{YAML_MARK}" + "\n".join(lines) + "\n"
    for name, (schema, key) in CONSTANTS.items():
        path, lines = ROOT / "conf" / f"{name}.yaml", yaml_lines(schema(), [key])
        texts[path] = path.read_text().split(YAML_MARK)[0] + YAML_MARK + "\n".join(lines) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
