"""Run many cases in one launch, since a launch costs an import of the whole stack.

A test module lists its cases by rank count, as in `ON_RANKS = {2: [case, ...]}`. Each rank count is launched once per
test run, with the cases of all the modules that were collected.
"""

import copy
import functools
import os
import pickle
import sys
from collections import Counter
from contextlib import suppress

import cloudpickle
import pytest
from filelock import FileLock

import tftexp
from tftexp.runner.rank.context import HelperState, set_launched_trial


def result_file(folder, case, rank):
    return folder / f"{case.__module__}.{case.__name__}.{rank}"


def launch(cases, nproc, folder):
    """Call each `case(trial)` on real ranks, as a trial with a folder of its own. An `InputError` is its result."""
    for case in cases:
        cloudpickle.register_pickle_by_value(sys.modules[case.__module__])
    files = [[result_file(folder, case, rank) for rank in range(nproc)] for case in cases]

    def task(cfg, trial):
        for case, results in zip(cases, files, strict=True):
            own = copy.copy(trial)
            own.dir = trial.dir / results[0].stem
            own.checkpoint_dir, own.processed = own.dir / "checkpoints", Counter()
            own._helper_state = HelperState(trial._helper_state.group, trial._helper_state.replicas)
            set_launched_trial(own)
            own.checkpoint_dir.mkdir(parents=True, exist_ok=True)
            try:
                result = case(own)
            except tftexp.InputError as error:
                result = error
            replicas = trial._helper_state.replicas
            replicas.__init__(replicas.enabled)  # A case may have let the ranks drift on purpose.
            results[trial.rank].write_bytes(pickle.dumps(result))

    tftexp.run(task, nproc=nproc, dir=folder / "run", mlflow={"enabled": False}, verbose=False)


@pytest.fixture(scope="module")
def on_ranks(request, tmp_path_factory):
    """`on_ranks(nproc)` gives `{name: [each rank's result]}` for the module's cases with that rank count."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root  # The workers' folders lie side by side.
    modules = dict.fromkeys(item.module for item in request.session.items)

    @functools.cache
    def launched(nproc):
        own, folder = request.module.ON_RANKS[nproc], root / f"shared-launch-{nproc}"
        with FileLock(f"{folder}.lock"), suppress(tftexp.SweepError):
            if not folder.exists():
                folder.mkdir()
                launch([case for one in modules for case in getattr(one, "ON_RANKS", {}).get(nproc, ())], nproc, folder)
        if not all(result_file(folder, own[-1], rank).exists() for rank in range(nproc)):
            # Some case has failed. Launching this module's alone makes that fail only the module that it is from.
            try:
                launch(own, nproc, folder := tmp_path_factory.mktemp("ranks"))
            except tftexp.SweepError as error:
                return error
        return folder

    def results(nproc):
        if isinstance(folder := launched(nproc), Exception):
            raise folder
        return {
            case.__name__: [pickle.loads(result_file(folder, case, rank).read_bytes()) for rank in range(nproc)]
            for case in request.module.ON_RANKS[nproc]
        }

    return results
