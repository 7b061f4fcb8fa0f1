"""Write the config tables of reference.md from the typed config: `python docs/make_reference.py`."""

import ast
import inspect
import itertools
from pathlib import Path

from omegaconf import OmegaConf

from tftexp.app import GROUPS
from tftexp.plugins.commands import as_override_value
from tftexp.plugins.config import LauncherConfig, SweeperConfig

PAGE = Path(__file__).with_name("reference.md")
MARK = "<!-- Below this line, make_reference.py writes the page. -->\n"
NODES = {group: next(iter(schemas.values())) for group, schemas in GROUPS.items()}
NODES |= {"hydra.sweeper": SweeperConfig, "hydra.launcher": LauncherConfig}


def table(name, schema):
    body = ast.parse(inspect.getsource(schema)).body[0].body
    docs = {
        field.target.id: " ".join(doc.value.value.split()).replace("|", "\\|")
        for field, doc in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr)
    }
    rows = [f"\n### `{name}`\n", "| Key | Default | Meaning |", "|---|---|---|"]
    for key, default in OmegaConf.to_container(OmegaConf.structured(schema)).items():
        if key not in ("_target_", "defaults"):
            shown = "" if default == "???" or "${" in str(default) else f"`{as_override_value(default)}`"
            rows.append(f"| `{key}` | {shown} | {docs.get(key, '')} |")
    return "\n".join(rows) + "\n"


def page():
    return PAGE.read_text().split(MARK)[0] + MARK + "".join(table(name, schema) for name, schema in NODES.items())


if __name__ == "__main__":
    PAGE.write_text(page())
