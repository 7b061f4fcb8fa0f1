import pytest
from optuna.trial import TrialState

from tftexp.runner.sweep.driver import stored_config
from tftexp.runner.sweep.opening import open_study_store


@pytest.fixture
def dry_sweep(planned):
    """Plan a sweep in the folder `s`, and run its trials in the study alone, with `value(values)` at two steps.

    Returns the trials and the warnings. `stop` leaves the trial of that number unfinished, as a kill does.
    """

    def sweep(*overrides, value=lambda values: 1.0, stop=None):
        search = planned(*overrides, "hydra.sweep.dir=s", check=False)
        plan = planned.plan
        with open_study_store(search, plan.dir, seed=0, single=False) as store:
            warnings = store.check_resume({}, stored_config(plan, search, seed=0), plan.origin, plan.is_free)
            while store.has_work:
                trial, values, _ = store.ask()
                if trial.number == stop:
                    break
                result = value(values)
                pruned = any(store.report(trial, step, result) for step in range(2))
                store.end(trial, *((TrialState.PRUNED,) if pruned else (TrialState.COMPLETE, [result])))
            return store.records(), warnings

    return sweep
