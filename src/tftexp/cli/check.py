"""`tftexp check`: show how a table is read, without training."""

import argparse
import difflib
import json
import sys
from dataclasses import fields
from typing import Any

from tftexp.errors import InputError
from tftexp.forecast.data.config import LISTS, DataConfig
from tftexp.forecast.ingest.overrides import override

_EXAMPLES = """examples:
  tftexp check sales.csv data.target=units data.horizon=14
  tftexp check air.csv 'data.target="CO(GT)"' data.na_values=-200 --json
"""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tftexp check",
        description="Show what is understood of a table, what was guessed, and the overrides that pin it.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("file", metavar="FILE", help="a table, or a folder of Parquet files")
    parser.add_argument("overrides", metavar="data.KEY=VALUE", nargs="*", help="as for training")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_intermixed_args(argv)
    # The overrides that `check` prints start with data.path, and should work here too.
    if arguments.file.startswith("data.path="):
        config = data_config(None, [arguments.file, *arguments.overrides])
    else:
        config = data_config(arguments.file, arguments.overrides)
    from tftexp.forecast.ingest.load import inspect_table

    panel = inspect_table(config)
    if panel.schema.horizon and (missing := panel.describe_missing()):
        panel.notices.append(f"{missing} To forecast them, add those rows, or data.future=FILE.")
    if arguments.json:
        schema = panel.schema
        facts = {key: value for key, value in panel.facts.items() if key != "unseen_future"}
        roles = {key: schema.reading[key] for key in ("static", "known", "past")}
        about = {"time": schema.time, "ids": schema.ids, "target": schema.target, "calendar": list(schema.calendar)}
        sizes = {"season": schema.season, "horizon": schema.horizon or None}
        print(json.dumps({"periods": None, **facts, **about, **roles, **sizes, "notices": panel.notices}, indent=2))
    else:
        encoding = sys.stdout.encoding or "utf-8"
        print(panel.describe().encode(encoding, "backslashreplace").decode(encoding))
    return 0


def data_config(path: str | None, arguments: list[str]) -> DataConfig:
    """Apply overrides with Hydra's grammar and OmegaConf's types, so that they mean what they mean in training."""
    if not arguments:
        return DataConfig(path=path)
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    parser, config = OverridesParser.create(), OmegaConf.structured(DataConfig)
    keys = [f"data.{field.name}" for field in fields(DataConfig)]
    for argument in arguments:
        key, equals, text = argument.lstrip("+").partition("=")
        if key not in keys or not equals:
            close = difflib.get_close_matches(key, keys, n=1)
            hint = f"Did you mean {close[0]}=...?" if close else "Write data.KEY=VALUE."
            raise InputError(f"{argument!r} is not a data override. {hint}")
        try:
            parsed = parser.parse_override(argument)
            if parsed.is_sweep_override():
                raise HydraException("a sweep")
        except HydraException as error:
            items = [item.strip() for item in text.strip("[]").split(",")]
            takes_list = key[5:] in LISTS
            meant: Any = items if takes_list and (text.startswith("[") or len(items) > 1) else text
            raise InputError(f"Hydra cannot read {argument} as one value. Write {override(key[5:], meant)}") from error
        try:
            config[key[5:]] = parsed.value()
        except OmegaConfBaseException as error:
            raise InputError(f"{argument}: {str(error).splitlines()[0]}.") from error
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"An override cannot be resolved: {str(error).splitlines()[0]}.") from error
    return DataConfig(**{**values, "path": path or values["path"]})
