"""`tftexp update`: train a saved model on from new rows, as an MLflow run."""

import argparse
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from tftexp.cli.model import opened
from tftexp.cli.score import score_lines
from tftexp.config import read_group
from tftexp.errors import InputError, SweepError
from tftexp.forecast.models.trainer_config import LAUNCH_KEYS
from tftexp.forecast.pipeline.config import FinishConfig
from tftexp.forecast.pipeline.data import describe_table
from tftexp.forecast.pipeline.publish import explained, publish_update
from tftexp.forecast.pipeline.stored import digest
from tftexp.forecast.pipeline.update import Update
from tftexp.redaction import redact, redact_data, remember_secrets
from tftexp.runner.sweep.snapshot import flatten
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.sweep.tracking.display import description
from tftexp.runner.sweep.tracking.runs import DESCRIPTION
from tftexp.runner.sweep.tracking.tracker import Tracker
from tftexp.text import pluralize, printable

_TAKEN = "finish.register, seed, ddp.*, mlflow.* and trainer.*"


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tftexp update",
        description="Train a saved model on from new rows, with no search, and compare it with the model in service.",
    )
    parser.add_argument("model", metavar="MODEL", help="the model in service: a folder or a models:/ URI")
    parser.add_argument("file", metavar="FILE", type=Path, help="the history together with the new rows")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help=f"{_TAKEN}, as for training")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="a new folder for the model")
    parser.add_argument("--trust-code", action="store_true", help="let a model=custom network import its module")
    args = parser.parse_intermixed_args(argv)
    settings = _settings(args.overrides)
    tracking = read_group(MLflowConfig, "mlflow", settings.pop("mlflow", None))
    name = read_group(FinishConfig, "finish", settings.get("finish")).register
    if name and not tracking.enabled:
        raise InputError("finish.register needs MLflow. Drop either it or mlflow.enabled=false.")

    with opened(args.model, args.trust_code, tracking) as model:
        update = Update.checked(model, args.file, args.output, settings, args.trust_code)
        dataset = describe_table(update.panel, str(args.file.absolute()), digest(str(update.panel.fingerprint())))
        tracker = Tracker(tracking, _say)
        running = tracker.running(uuid.uuid4().hex, args.output.absolute(), dataset, single=True)
        with update.recording() as record, running:
            tracker.log_sweep(redact_data({"updated_from": model.name, **flatten(settings)}))
            record |= update.train(_say)
            _say(_outcome(record, args.output))
            tracker.log_sweep(metrics=flatten(record["scores"]), tags={DESCRIPTION: description([record["sentence"]])})
            if tracking.enabled:
                record["model"] = _publish(tracker, update, name, record["is_no_worse"])
    return 0


def _say(text: str) -> None:
    print(printable(redact(text)), flush=True)


def _outcome(record: Mapping[str, Any], output: Path) -> str:
    lines = [
        f"On {pluralize(record['windows'], 'window')} from {record['compared_from']}, which neither had trained on:",
        *score_lines({"In service": record["scores"]["in_service"], "Updated": record["scores"]["updated"]}),
        record["sentence"],
        f"The update was then trained on those steps too, and recalibrated. It is in {output}.",
    ]
    return "\n".join(lines)


def _publish(tracker: Tracker, update: Update, name: str | None, is_no_worse: bool) -> dict[str, str]:
    try:
        if (run := tracker.run) is None:
            raise ConnectionError("the store is out of reach")
        uris, sentence = publish_update(run, update.model, update.output, update.panel, name, is_no_worse)
    except Exception as error:
        raise SweepError(f"MLflow did not take the model, which is in {update.output}. {explained(error)}") from error
    _say(sentence)
    return uris


def _settings(overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, equals, _ = override.partition("=")
        if not equals or not (key in ("seed", "finish.register") or key.startswith(("ddp.", "mlflow.", "trainer."))):
            raise InputError(
                f"An update keeps the model's settings, so it cannot take {override!r}. It takes {_TAKEN}. To change "
                "any other, run a new sweep."
            )
        if key.removeprefix("trainer.") in LAUNCH_KEYS:
            raise InputError(f"An update does not take {key}. Choose its devices with ddp.nproc and ddp.accelerator.")
    settings: Any = OmegaConf.to_container(OmegaConf.from_dotlist(list(overrides)))
    remember_secrets(settings)
    return dict(settings)
