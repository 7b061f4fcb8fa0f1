"""Keep trials.csv, the kept checkpoints and MLflow in step with the study."""

import time
from contextlib import nullcontext

from tftexp.files import locked
from tftexp.ownership import OwnedFolder
from tftexp.runner.sweep import results
from tftexp.runner.sweep.handle import SweepHandle
from tftexp.runner.sweep.marker import RESULTS_LOCK
from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.replicates import rank_settings
from tftexp.runner.task import TrialRecord

_SMALL_STUDY = 200
_REST_FACTOR = 50
"""Beyond a small study, an update of the folder waits this many times as long as the last one took."""


def pareto_front(sweep: SweepHandle) -> set[int]:
    """With one objective, it is the best trial."""
    has_several = len(sweep.study.directions) > 1
    return {trial.number for trial in (sweep.study.best_trials if has_several else sweep.best[:1])}


class Progress:
    def __init__(self, sweep: SweepHandle, search: Search) -> None:
        self._sweep, self._search = sweep, search
        self._rested_at = 0.0

    def log_trials(self) -> None:
        for trial in self._sweep.trials:
            if "dir" in trial.attrs or "failure" in trial.attrs:
                self._log(trial)

    def on_change(self, trial: TrialRecord) -> None:
        self._log(trial)
        is_due = trial.number < _SMALL_STUDY or trial.state == "WAITING" or time.monotonic() >= self._rested_at
        if trial.state == "RUNNING" or not is_due:
            return
        started, sweep = time.monotonic(), self._sweep
        with locked(sweep.dir / RESULTS_LOCK, patience_s=0) if self._search.join else nullcontext(True) as is_free:
            if is_free:
                if self._search.join:
                    sweep.owned = OwnedFolder(sweep.dir)
                    sweep.store.refresh()
                self.update_folder()
        self._rested_at = time.monotonic() + _REST_FACTOR * (time.monotonic() - started)

    def update_folder(self) -> None:
        sweep, search, trials = self._sweep, self._search, self._sweep.trials
        results.write_trials(sweep.owned, trials, len(search.directions), sweep.searched)
        settings = rank_settings(search, trials) if search.seeds else []
        if settings:
            results.write_settings(sweep.owned, settings)
        front = pareto_front(sweep)
        sweep.tracker.mark_best([trial for trial in trials if trial.state != "RUNNING"], front)
        if search.keep_checkpoints is not None:
            left = [trial for trial in sweep.store.best(trials) if trial.dir.exists()]
            spared = front | {trial.number for trial in left[: search.keep_checkpoints]}
            # A setting with seeds still to run may yet be the best.
            undecided = [each for each in settings if each.seeds + each.failed < len(search.seeds)]
            results.remove_checkpoints(trials, spared=spared | {t.number for each in undecided for t in each.trials})

    def _log(self, trial: TrialRecord) -> None:
        self._sweep.tracker.log_trial(trial, self._sweep.searched, self._sweep.store.started_ms(trial.number))
