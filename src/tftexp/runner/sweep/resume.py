"""Carry a stored study on: check that it is the same experiment, and bring the sampler to where it was."""

import io
import json
import pickle
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import optuna
from optuna.trial import FrozenTrial, TrialState

from tftexp.errors import InputError
from tftexp.redaction import REFERENCE
from tftexp.runner.sweep import optuna_internals
from tftexp.runner.sweep.grammar import describe
from tftexp.runner.sweep.history import read_history
from tftexp.runner.sweep.space import Space


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    new = json.loads(json.dumps(new))  # As the study would give it back.
    return [
        f"{key} was {old.get(key, 'absent')} and is now {new.get(key, 'absent')}"
        for key in {**old, **new}
        if old.get(key, ...) != new.get(key, ...)
    ]


def compare(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The changes to the experiment's facts and space, and those to the rest of its config.

    What tftexp has added since `old` was stored counts as having had its implied value. A user's task may add or
    drop a fact freely, since nothing says what it was.
    """
    history = read_history()
    facts = history.added_facts | old["facts"]
    shared = [key for key in new["facts"] if key in facts]
    binding = differences({key: facts[key] for key in shared}, {key: new["facts"][key] for key in shared})
    names = {key: key.rpartition("/")[2] for key in new["config"]}  # A family's keys begin with its name.
    implied = {key: history.added_keys[name] for key, name in names.items() if name in history.added_keys}
    # A setting that is read from the environment is resolved again, and so may change.
    from_environment = {key: value for key, value in new["config"].items() if REFERENCE.search(str(value))}
    settings = differences(implied | old["config"] | from_environment, new["config"])
    return binding + differences(old["space"], new["space"]), settings


def refuse_changes(changes: Sequence[str]) -> None:
    if changes:
        raise InputError(
            "This sweep cannot be resumed, because the experiment has changed:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Undo the change, or start a new sweep in another folder (and under another study name, if you gave one)."
        )


def changes_of_function(space: Space, trials: Sequence[FrozenTrial]) -> list[str]:
    """A function has no text to compare, so run it on the values that finished trials drew."""
    for trial in trials:
        if space.function is None or trial.state not in (TrialState.COMPLETE, TrialState.PRUNED):
            continue
        fixed = optuna.trial.FixedTrial(trial.params, trial.number)
        try:
            with warnings.catch_warnings(action="ignore"), suppress(optuna.TrialPruned):
                space.sample(fixed)
        except ValueError as error:
            return [f"the search space no longer fits trial {trial.number}: {error}"]
        old, new = (
            # A range of one value is what `Trial.set_param` leaves.
            {f"the space of {name}": describe(d) for name, d in each.distributions.items() if not d.single()}
            for each in (trial, fixed)
        )
        if changes := differences(old, new):
            return changes
    return []


class _Copier(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        return (threading.Lock, ()) if isinstance(obj, type(threading.Lock())) else super().reducer_override(obj)


def copy_of(sampler: optuna.samplers.BaseSampler) -> Any:
    """So that the caller's sampler is as fresh for a resume as at the start. `copy` refuses the locks in some."""
    file = io.BytesIO()
    _Copier(file).dump(sampler)
    return pickle.loads(file.getvalue())


def replay(study: optuna.Study, space: Space, trials: Sequence[FrozenTrial]) -> None:
    """Let the study's fresh sampler draw every earlier trial again, in memory, so that it goes on as if never stopped.

    Unlike a pickled sampler, this cannot fall out of step with the study, outlives Optuna's versions, and needs
    nothing but the storage. It also completes a trial whose driver was killed between two of its parameters.
    """
    copy = optuna_internals.empty_copy(study)
    for trial in trials:
        if (enqueued := optuna_internals.enqueued_params(trial)) is not None:
            copy.enqueue_trial(dict(enqueued))
        again = copy.ask()
        with suppress(optuna.TrialPruned):
            space.sample(again)
        for step, value in trial.intermediate_values.items():
            again.report(value, step)
        if trial.state.is_finished():
            with suppress(RuntimeError):  # An exhausted grid's call of `Study.stop`.
                copy.tell(again, trial.values if trial.state == TrialState.COMPLETE else None, trial.state)
        elif trial.params.items() <= again.params.items():
            optuna_internals.complete_params(study, trial, copy.trials[-1])
