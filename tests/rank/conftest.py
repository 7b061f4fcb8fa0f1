"""Run many cases in one launch, since a launch costs an import of the whole stack."""

import copy
import pickle
import sys
from collections import Counter

import cloudpickle
import pytest

import tftexp


@pytest.fixture(scope="session")
def on_ranks(tmp_path_factory):
    """`on_ranks(cases, nproc)` calls each `case(trial)` on real ranks, and gives `{name: [each rank's result]}`.

    Each case has a trial folder of its own. An `InputError` is its result.
    """

    def launch(cases, nproc, **options):
        folder = tmp_path_factory.mktemp("ranks")
        for case in cases:
            cloudpickle.register_pickle_by_value(sys.modules[case.__module__])

        def task(cfg, trial):
            for case in cases:
                own = copy.copy(trial)
                own.dir = trial.dir / case.__name__
                own.checkpoint_dir, own.processed = own.dir / "checkpoints", Counter()
                try:
                    result = case(own)
                except tftexp.InputError as error:
                    result = error
                (folder / f"{case.__name__}.{trial.rank}").write_bytes(pickle.dumps(result))

        tftexp.run(task, nproc=nproc, dir=folder / "run", mlflow={"enabled": False}, verbose=False, **options)
        return {
            case.__name__: [pickle.loads((folder / f"{case.__name__}.{rank}").read_bytes()) for rank in range(nproc)]
            for case in cases
        }

    return launch
