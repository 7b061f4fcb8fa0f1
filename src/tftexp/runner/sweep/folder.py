"""The names that a sweep or run takes in its folder. A clash is refused before anything is written."""

from pathlib import Path

from tftexp.files import make_folder
from tftexp.migrations.folders import add_ledger
from tftexp.ownership import OwnedFolder
from tftexp.runner.sweep.plan import Plan, Search

SESSION_FILES = ("sweep.log", ".node-key", "logs/node*.log")
JOB_FILES = ("config.yaml", "metrics.jsonl", "logs/rank*.log")


def open_folder(folder: Path) -> OwnedFolder:
    make_folder(folder)
    add_ledger(folder)
    return OwnedFolder(folder)


def claim_folder(plan: Plan, search: Search | None) -> None:
    working, results = [*SESSION_FILES], []
    if plan.single:
        working += [*JOB_FILES, "checkpoints", *plan.compose(0, {}).files]
    owned = open_folder(plan.dir)
    if search is None:
        working.append("unfinished.json")
    else:
        working += ["sweep.json", *(["study.db"] if search.storage is search.study is None else [])]
        results += ["trials.csv", "optimization_results.yaml", "summary.json", *plan.task.result_files(plan.cfg)]
        results += ["settings.csv"] if search.seeds else []
    if search is not None and not plan.single:
        numbered = [path.name for path in plan.dir.iterdir() if path.name.isdecimal()]
        results += [name for name in numbered if int(name) < search.n_trials]
    owned.check([*results, *working])
    owned.claim(working)
