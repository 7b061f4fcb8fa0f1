"""`tftexp update`: train a saved model on from new rows."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tftexp.errors import InputError
from tftexp.text import pluralize, printable


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tftexp update",
        description="Train a saved model on from new rows, with no search, and compare it with the model in service.",
    )
    parser.add_argument("model", metavar="MODEL_DIR", type=Path, help="the model in service, which is left as it is")
    parser.add_argument("file", metavar="FILE", type=Path, help="the history together with the new rows")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="ddp.*, trainer.* and seed, as for training")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="a new folder for the model")
    parser.add_argument("--trust-code", action="store_true", help="let a model=custom network import its module")
    args = parser.parse_intermixed_args(argv)
    settings = _settings(args.overrides)

    from tftexp.cli.score import score_lines
    from tftexp.forecast.pipeline.update import update

    def say(text: str) -> None:
        print(printable(text), flush=True)

    found = update(args.model, args.file, args.output, settings, args.trust_code, say)
    say(f"On {pluralize(found['windows'], 'window')} from {found['compared_from']}, which neither had trained on:")
    say("\n".join(score_lines({"In service": found["scores"]["in_service"], "Updated": found["scores"]["updated"]})))
    say(found["sentence"])
    say(f"The update was then trained on those steps too, and recalibrated. It is in {args.output}.")
    return 0


def _settings(overrides: Sequence[str]) -> dict[str, Any]:
    from omegaconf import OmegaConf

    from tftexp.forecast.models.trainer_config import LAUNCH_KEYS

    for override in overrides:
        key, equals, _ = override.partition("=")
        if not equals or not (key == "seed" or key.startswith(("ddp.", "trainer."))):
            raise InputError(
                f"An update keeps the model's settings, so it cannot take {override!r}. It takes ddp.KEY=VALUE, "
                "trainer.KEY=VALUE and seed=N. To change any other, run a new sweep."
            )
        if key.removeprefix("trainer.") in LAUNCH_KEYS:
            raise InputError(f"An update does not take {key}. Choose its devices with ddp.nproc and ddp.accelerator.")
    settings: Any = OmegaConf.to_container(OmegaConf.from_dotlist(list(overrides)))
    return dict(settings)
