"""Write the config tables of reference.md from the typed config: `python docs/make_reference.py`."""

from pathlib import Path

from omegaconf import OmegaConf

from tftexp.app import GROUPS
from tftexp.forecast.models.config import ModelConfig, NetworkConfig
from tftexp.runner.hydra.commands import as_override_value
from tftexp.runner.hydra.config import LauncherConfig, SweeperConfig
from tftexp.runner.hydra.help import field_docs

PAGE = Path(__file__).with_name("reference.md")
MARK = "<!-- Below this line, make_reference.py writes the page. -->\n"


def table(title, schema, without=()):
    docs = {key: text.replace("|", "\\|") for key, text in field_docs(schema).items()}
    rows = [f"\n### {title}\n", "| Key | Default | Meaning |", "|---|---|---|"]
    for key, default in OmegaConf.to_container(OmegaConf.structured(schema)).items():
        if key not in ("_target_", "defaults", *without):
            shown = "" if default in ("???", "") or "${" in str(default) else f"`{as_override_value(default)}`"
            rows.append(f"| `{key}` | {shown} | {docs.get(key, '')} |")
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
    yield table("`hydra.sweeper`", SweeperConfig)
    yield table("`hydra.launcher`", LauncherConfig)


def page():
    return PAGE.read_text().split(MARK)[0] + MARK + "".join(tables())


if __name__ == "__main__":
    PAGE.write_text(page())
