"""The study's attribute `tftexp`: what the sweep is, so that a resume can go on with it and see what has changed.

    facts            what a resume may not change
    config           the resolved settings by key. Those of a searched group's options have `OPTION/` in front.
    space, schedule  the search as it runs
    searched_since   for a key that the search took up later: the first trial's number, and the value before it
    forgiven         the number of trials that had all failed when the space was opened to a second try

A Hydra app adds `Plan.origin`.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy

from tftexp import __version__
from tftexp.errors import InputError
from tftexp.files import Format
from tftexp.migrations import studies
from tftexp.redaction import REFERENCE, redact_data
from tftexp.runner.sweep import optuna_internals
from tftexp.runner.sweep.grammar import Parameter
from tftexp.runner.sweep.marker import read_marker
from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.snapshot import to_plain
from tftexp.runner.sweep.storage import sqlite_uri

KEY = "tftexp"
FORMAT = Format("The study", [studies.record_1_to_2, studies.record_2_to_3, studies.record_3_to_4])


def upgraded(marked: dict[str, Any], study_name: str, folder: Path) -> dict[str, Any]:
    return FORMAT.upgraded(marked, read_marker(folder), where=f"The study '{study_name}'")


def stored_record(folder: Path, storage: Any = None, study_name: str | None = None) -> dict[str, Any]:
    """Read without a lock and without creating anything. It is empty unless a trial has started."""
    name, marked = study_name or read_marker(folder).get("study_name"), None
    # Opening the study comes next, and explains what is wrong with the storage.
    with suppress(KeyError, ImportError, sqlalchemy.exc.SQLAlchemyError):
        if name and isinstance(storage, optuna.storages.BaseStorage):
            marked = optuna.load_study(study_name=name, storage=storage).user_attrs[KEY]
        elif name:
            uri = storage or sqlite_uri(folder / "study.db")
            url = sqlalchemy.make_url(uri)
            if url.get_backend_name() != "sqlite" or Path(str(url.database)).is_file():
                marked = optuna_internals.read_study_attr(uri, name, KEY)
    record = upgraded(marked, str(name), folder) if marked else {}
    return record if "config" in record else {}


def describe(search: Search, facts: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    schedule = {key: getattr(search, key) for key in ("n_trials", "listed", "enqueue", "unpruned")}
    record = {
        "version": __version__,
        "facts": {**facts, "the direction": ", ".join(search.directions)},
        "config": dict(config),
        "space": {name: to_plain(parameter.to_plain()) for name, parameter in search.space.parameters.items()},
        "schedule": to_plain({**schedule, "shares": [asdict(share) for share in search.shares]}),
        "replicates": bool(search.seeds),
    }
    return dict(json.loads(json.dumps(redact_data(record))))  # As the study would give it back.


def searched_since(old: Mapping[str, Any], search: Search, number: int) -> dict[str, Any]:
    configured = {**old["config"], **old.get("choices", {})}
    added = set(search.space.keys) - {parameter["key"] for parameter in old["space"].values()}
    return {**{key: [number, configured[key]] for key in added if key in configured}, **old.get("searched_since", {})}


def changed_facts(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A task may add or drop a fact freely, since nothing says what it was."""
    return _differences(old["facts"], new["facts"], [key for key in new["facts"] if key in old["facts"]])


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any], is_free: Callable[[str], bool]) -> list[str]:
    """A key that only one of them has may come from another version, or from another option to search."""
    before, now = old["config"], new["config"]

    def counts(key: str) -> bool:
        is_shared = key in before and key in now
        is_from_environment = REFERENCE.search(str(now.get(key)))
        is_comparable = is_shared or (old["version"] == new["version"] and "/" not in key)
        return is_comparable and not is_from_environment and not is_free(key)

    return _differences(before, now, list(filter(counts, {**before, **now})))


def changed_space(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    spaces = old["space"], new["space"]
    before, now = ({name: Parameter.from_plain(one).describe(name) for name, one in each.items()} for each in spaces)
    return _differences(before, now, list({**before, **now}))


def refuse_changes(changes: Sequence[str]) -> None:
    if changes:
        raise InputError(
            "This sweep cannot be resumed, because the experiment has changed:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Undo the change, or start a new sweep in another folder (and under another study name, if you gave one)."
        )


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    changed = [key for key in keys if old.get(key, ...) != new.get(key, ...)]
    return [f"{key} was {old.get(key, 'absent')} and is now {new.get(key, 'absent')}" for key in changed]
