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
from tftexp.sweep.space import Space, describe


def differences(old: Mapping[str, Any], new: Mapping[str, Any], *, shared_only: bool = False) -> list[str]:
    new = json.loads(json.dumps(new))  # As the study would give it back.
    return [
        f"{key} was {old.get(key, 'absent')} and is now {new.get(key, 'absent')}"
        for key in {**old, **new}
        if old.get(key, ...) != new.get(key, ...) and (not shared_only or (key in old and key in new))
    ]


def compare(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The changes to the experiment's facts and space, and those to the rest of its config.

    A fact that only one side has is no change. Nor is such a config key, if the version of tftexp differs too.
    """
    binding = differences(old["facts"], new["facts"], shared_only=True) + differences(old["space"], new["space"])
    return binding, differences(old["config"], new["config"], shared_only=old["version"] != new["version"])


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
    storage = optuna.storages.InMemoryStorage()
    for _ in range(study._study_id):  # Samplers tell studies apart by their ids.
        storage.delete_study(storage.create_new_study(study.directions))
    copy = optuna.create_study(
        storage=storage,
        study_name=study.study_name,
        directions=study.directions,
        sampler=study.sampler,
        pruner=study.pruner,
    )
    for trial in trials:
        if "fixed_params" in trial.system_attrs:
            copy.enqueue_trial(trial.system_attrs["fixed_params"])
        again = copy.ask()
        with suppress(optuna.TrialPruned):
            space.sample(again)
        for step, value in trial.intermediate_values.items():
            again.report(value, step)
        if trial.state.is_finished():
            with suppress(RuntimeError):  # An exhausted grid's call of `Study.stop`.
                copy.tell(again, trial.values if trial.state == TrialState.COMPLETE else None, trial.state)
        elif trial.params.items() <= again.params.items():
            for key, attr in copy.trials[-1].system_attrs.items():
                study._storage.set_trial_system_attr(trial._trial_id, key, attr)
            for name in again.params.keys() - trial.params.keys():
                distribution = again.distributions[name]
                value = distribution.to_internal_repr(again.params[name])
                study._storage.set_trial_param(trial._trial_id, name, value, distribution)
