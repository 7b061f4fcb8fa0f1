"""`tftexp.fit`: the sweep of `python train.py -m`, for a DataFrame.

It saves the table in the sweep's folder and runs that very command. So the numbers are the same, either way in can
resume the other's folder, and the caller's own Hydra and logging are left alone.
"""

from __future__ import annotations

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tftexp.config import refuse_unknown_keys
from tftexp.errors import InputError, SweepError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.ingest.formats.source import Source
from tftexp.forecast.pipeline.inputs import stored_table
from tftexp.forecast.pipeline.preflight import DESCRIPTION
from tftexp.forecast.pipeline.result import FitResult
from tftexp.forecast.pipeline.stored import digest
from tftexp.processes import die_with_parent
from tftexp.text import as_override_value

_OWN_KEYS = {"data.path": "frame", "hydra.sweep.dir": "dir=", "hydra.run.dir": "dir="}


def fit(
    frame: Source,
    *,
    n_trials: int | None = None,
    dir: str | Path | None = None,
    overrides: Sequence[str] = (),
    verbose: bool = True,
    **data: Any,
) -> FitResult:
    """Search, backtest and forecast a table, as `python train.py -m` does.

    Args:
        frame: A DataFrame or a file. Rows after the last target give the future values of the known covariates.
        n_trials: The total, with the trials that `dir` already holds. By default, as for `train.py`.
        dir: The sweep's folder; the same one again resumes it. By default a new one under `runs/`.
        overrides: Any other settings, as on the command line, such as `["model.quantiles=[0.95]"]`.
        verbose: Show progress.
        **data: The `data.*` settings by name, such as `target`, `horizon` and `known`. `future` may be a DataFrame.
            `dataset` is a TimeSeriesDataSet, which gives the roles, lengths and normalizers.

    Returns:
        The model, its forecast, backtest and scores, and the study.

    Raises:
        InputError: The table or a setting cannot be used.
        SweepError: The sweep ended without a result.

    Example:
        >>> result = tftexp.fit(sales, target="units", horizon=14, known=["price"], dir="runs/sales")
        >>> result.forecaster.predict(sales, over=14)
    """
    refuse_unknown_keys(
        "data", data, [field.name for field in fields(DataConfig) if field.name not in ("path", "name")]
    )
    if isinstance(overrides, str) or not all(isinstance(one, str) and not one.startswith("-") for one in overrides):
        raise InputError(f'overrides must be a list of settings, such as ["seed=1"], not {overrides!r}.')
    given = {one.lstrip("+~").partition("=")[0]: one for one in overrides}
    named = _OWN_KEYS | {f"data.{key}": f"{key}=" for key in data}
    named |= {} if n_trials is None else {"hydra.sweeper.n_trials": "n_trials="}
    if twice := sorted(given.keys() & named):
        raise InputError(f"The argument {named[twice[0]]} sets {twice[0]}. Remove it from the overrides.")

    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"
    folder = Path(Path("runs", name) if dir is None else dir).expanduser().absolute()
    if not isinstance(data.get("dataset"), str | None):
        from tftexp.forecast.models.pytorch_forecasting.own_dataset import describe

        frame, description = describe(frame, data["dataset"])
        data["dataset"] = stored_table(frame, folder).with_name(f"{digest(json.dumps(description))}.json")
        DESCRIPTION.write(data["dataset"], description)
    tables = {"path": frame} | ({} if data.get("future") is None else {"future": data["future"]})
    files = {key: stored_table(table, folder) for key, table in tables.items()}
    values = {f"data.{key}": value for key, value in (data | files).items()} | {"hydra.sweep.dir": folder}
    values |= {} if n_trials is None else {"hydra.sweeper.n_trials": n_trials}
    words = [f"{key}={as_override_value(_plain(value), literal=True)}" for key, value in values.items()]
    _train([*words, *overrides], verbose)
    storage = given.get("hydra.sweeper.storage", "").partition("=")[2].strip("'\"")
    return FitResult(folder, files["path"], None if storage in ("", "null") else storage)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray | pd.Index | pd.Series):
        return [_plain(one) for one in value]
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return value if value is None or isinstance(value, int | float) else str(value)


def _train(overrides: Sequence[str], verbose: bool) -> None:
    command = [sys.executable, "-P", "-m", "tftexp", "train", "-m", *overrides]
    # A custom network's module is found wherever the caller would find it.
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    environment = os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "utf-8"}
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
        subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            encoding="utf-8",
            errors="replace",
            # In a session of its own it gets each interrupt once, from here. A restarted kernel takes it along.
            start_new_session=True,
            preexec_fn=partial(die_with_parent, signal.SIGTERM),
        ) as process,
    ):
        try:
            began = _relay(process, verbose)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            _relay(process, verbose)
            raise
        code = process.wait()
        errors.seek(0)
        said = errors.read().strip()
    if code:
        message = f"\n{said}".rpartition("\nError: ")[2].strip() or f"The sweep ended with code {code}. Run it again."
        # Hydra refuses an override with code 1, before the sweep has said anything.
        raise (InputError if code == 2 or (code == 1 and not began) else SweepError)(message)
    if said and verbose:
        print(said, file=sys.stderr)


def _relay(process: subprocess.Popen[str], verbose: bool) -> bool:
    """Through `print`, which is what a notebook shows. Return whether there was any line."""
    line = ""
    for line in process.stdout or ():
        if verbose:
            print(line, end="", flush=True)
    return bool(line)
