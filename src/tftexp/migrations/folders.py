"""A folder of version 0.1 or 0.2 has no ledger. What those versions wrote is known by its name and its content."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tftexp.files import table_columns
from tftexp.ownership import OwnedFolder

_SESSION = ("sweep.log", ".node-key", "logs/node*.log", "multirun.yaml")
_STUDY = ("sweep.json", "study.db", "finish")
_JOB = ("config.yaml", "metrics.jsonl", "logs/rank*.log", "checkpoints", ".hydra", "unfinished.json")
_TRIAL_TABLES = ("trials.csv", "settings.csv", "optimization_results.yaml", "summary.json")
_MODEL = ("best/forecaster.json", "best/members", "best/median", "best/errors")
_FORECASTS = ("backtest.csv", "backtest.parquet", "forecast.csv", "forecast.parquet")
_OTHER_RESULTS = (
    *(f"scores/{name}.csv" for name in ("overall", "by_step", "by_series", "totals")),
    *("importances.csv", "attention.csv", "effects.csv", "report.html"),
)


def add_ledger(folder: Path) -> None:
    """Do nothing to a folder that has one, or that tftexp has never used."""
    owned, has_study = OwnedFolder(folder), _begins(folder / "sweep.json", b'{\n  "format_version"')
    is_job = has_study or (folder / "logs" / "rank0.log").exists()
    if owned.has_ledger or not (is_job or (folder / ".driver.lock").exists()):
        return
    jobs = [file.parent for file in folder.rglob("config.yaml") if _is_job_folder(file.parent) and has_study]
    working = [*_SESSION, *(_STUDY if has_study else ()), *(str(job.relative_to(folder)) for job in jobs)]
    working += _JOB if is_job and not any(job.name.isdecimal() for job in jobs if job != folder) else ()
    results = [*_TRIAL_TABLES] if _begins(folder / "trials.csv", b"number,state,value,") else []
    if (folder / "best" / "forecaster.json").is_file():  # The other results were written after it.
        results += [*_MODEL, *_OTHER_RESULTS, *(name for name in _FORECASTS if "q0.5" in table_columns(folder / name))]
    owned.adopt(results, by_content=True)
    owned.adopt([name for name in working if name != "."], by_content=False)


def with_direction(marker: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The content of sweep.json. Version 0.1 kept the direction in the study alone."""
    if "direction" not in marker:
        uri = f"{(folder / 'study.db').absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error, TypeError), closing(sqlite3.connect(uri, uri=True)) as database:
            (direction,) = database.execute("SELECT direction FROM study_directions WHERE objective = 0").fetchone()
            return marker | {"direction": direction.lower()}
    return marker


def _is_job_folder(folder: Path) -> bool:
    return folder.name.isdecimal() or (folder / "logs" / "rank0.log").exists()


def _begins(file: Path, start: bytes) -> bool:
    return file.is_file() and file.read_bytes().startswith(start)
