"""Ranks that disagree fail their trial with the likely cause, and ranks that only seem to are left alone."""

import contextlib
import io
import os
import sys

import cloudpickle
import lightning.pytorch as pl
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import tftexp
from tftexp.runner.rank.replicas import digest
from tftexp.runner.rank.trial import RanksDisagree

pytestmark = pytest.mark.slow
POINTS = torch.linspace(-1, 2, 32).reshape(16, 2)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))


def train(model, batches, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    for batch in batches:
        optimizer.zero_grad()
        (model(batch) - batch.sin()).square().mean().backward()
        optimizer.step()
    return model


def shared(trial):
    return trial.shard(DataLoader(POINTS, 4))


def own(trial):
    return POINTS[trial.rank :: 2].split(2)


class Line(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.zeros(()))

    def training_step(self, x):
        return (self.slope * x - 3 * x).square().mean()

    def validation_step(self, x):
        self.log("val_loss", self.training_step(x))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Nudge(pl.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        if trainer.is_last_batch and trainer.global_rank:
            module.slope.data = torch.nextafter(module.slope.data, torch.tensor(9.0))


def different_rates(trial):
    model = trial.wrap(network())
    return train(model, shared(trial), torch.optim.SGD(model.parameters(), 0.01 * (trial.rank + 1)))


def skipped_step(trial):
    model = trial.wrap(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    train(model, shared(trial), optimizer)
    return model, trial.rank and optimizer.step()


def by_hand(trial):
    model = trial.wrap(network())
    model.module[2].bias.data += trial.rank
    return model


def zero_redundancy(trial):
    model = DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)))
    return train(model, own(trial), ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.01))


def changed_after_training(trial):
    model = train(trial.wrap(network()), shared(trial))
    trial.report(1.0, 0)
    return model.half() if trial.rank == 0 else model


def inner_optimisers(trial):
    model = train(trial.wrap(network()), shared(trial))
    return model, [train(network(), own(trial)) for _ in range(2)]


QUIET = {"max_epochs": 1, "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
DRIFTS = {
    "rates": (different_rates, "at step 1, first at 0.weight. Their learning rates differ"),
    "skipped step": (skipped_step, "different numbers of optimiser steps"),
    "by hand": (by_hand, "first at 2.bias. Look for code that changes weights"),
    "bypassed DDP": (lambda trial: train(DistributedDataParallel(network()).module, own(trial)), "bypasses"),
    "no wrap": (lambda trial: train(network(), shared(trial)), "through trial.wrap"),
    "last bit, in trial.trainer": (
        lambda trial: trial.trainer(monitor=None, callbacks=[Nudge()], **QUIET).fit(Line(), DataLoader(POINTS, 4)),
        "at the end of the fit, first at slope",
    ),
    "last bit, in a stock Trainer": (
        lambda trial: pl.Trainer(devices=2, callbacks=[Nudge()], **QUIET).fit(Line(), DataLoader(POINTS, 4)),
        "at the end of the fit, first at slope",
    ),
}
HARMLESS = {
    "batch norm's statistics": lambda trial: train(DistributedDataParallel(network()), own(trial)),
    "a sharded optimiser": zero_redundancy,
    "a probe on one rank": lambda trial: trial.rank or train(network(), own(trial)),
    "optimisers beside a wrapped model": inner_optimisers,
    "a change after training": changed_after_training,
}


def verdicts(trial):
    found = {}
    for name, work in ({name: pair[0] for name, pair in DRIFTS.items()} | HARMLESS).items():
        trial._helper_state.replicas.__init__(True)
        try:
            _model = work(trial)
            found[name] = trial.report(1.0, 1)
        except RanksDisagree as error:
            found[name] = str(error)
    return found


ON_RANKS = {2: [verdicts]}


@pytest.mark.parametrize("name", DRIFTS)
def test_weights_that_come_apart_fail_on_every_rank_with_the_likely_cause(on_ranks, name):
    for found in on_ranks(2)["verdicts"]:
        assert DRIFTS[name][1] in found[name] and "ddp.check_ranks=false" in found[name]


@pytest.mark.parametrize("name", HARMLESS)
def test_what_may_differ_between_ranks_passes(on_ranks, name):
    assert [found[name] for found in on_ranks(2)["verdicts"]] == [1.0, 1.0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize("size", [3, 200])
def test_a_checksum_sees_the_last_bit_of_one_weight(dtype, size):
    weights = {"a": torch.ones(size, size, dtype=dtype).T, "b": torch.zeros(()), "c": torch.zeros(0)}
    before = digest(weights)
    assert digest({name: one.clone() for name, one in weights.items()}) == before
    weights["a"][1, 2] += torch.finfo(dtype).eps
    assert digest(weights) != before


def stray_collective(trial):
    if trial.rank == 0:
        dist.broadcast(torch.ones(1), src=0, async_op=True)  # Marker: stray


def paired_wrongly(trial):
    trial._helper_state.group.exchange(torch.ones(1), "trial.mean" if trial.rank else "trial.report")


def joined(trial):
    model = DistributedDataParallel(network(), find_unused_parameters=True)
    with model.join():
        train(model, own(trial)[: 2 + 2 * trial.rank])


def aborts(trial):
    if trial.rank == 1:
        print("cuDNN: out of workspace at postgresql://me:secret@db", file=sys.stderr, flush=True)
        os.abort()  # Marker: abort
    trial.mean(0)


class GathersInStep(Line):
    def validation_step(self, x):
        self.log("val_loss", self.all_gather(x).mean())


class GathersWithBatchNorm(Line):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2)

    def training_step(self, x):
        return self.all_gather(self.norm(x), sync_grads=True).mean()


def rate_finder(trial):
    Tuner(pl.Trainer(default_root_dir=trial.dir, **QUIET)).lr_find(
        Line(), DataLoader(POINTS, 1), num_training=3, update_attr=False
    )


ENDINGS = {
    "a rate finder on every rank": rate_finder,
    "gathering in a step that one rank skips": lambda trial: trial.trainer(monitor=None, max_epochs=1).fit(
        GathersWithBatchNorm(), DataLoader(POINTS[:6], 4)
    ),
    "a stray collective": stray_collective,
    "different collectives": paired_wrongly,
    "drift with no report": different_rates,
    "a model for each rank": lambda trial: train(network(), own(trial)),
    "uneven inputs under join": joined,
    "an abort": aborts,
    "one device on every rank": lambda trial: pl.Trainer(devices=1, **QUIET).fit(Line(), DataLoader(POINTS, 4)),
    "one device on one rank": lambda trial: trial.rank or pl.Trainer(**QUIET).fit(Line(), DataLoader(POINTS, 4)),
    "gathering in an uneven step": lambda trial: trial.trainer(max_epochs=1).fit(
        GathersInStep(), DataLoader(POINTS, 4), DataLoader(POINTS[:12], 4)
    ),
}


def sweep(folder, names, **options):
    def task(cfg, trial):
        ENDINGS[cfg.name](trial)
        return 0.0

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    space, output = lambda trial: {"name": names[trial.number]}, io.StringIO()
    with contextlib.redirect_stdout(output):
        study = tftexp.tune(task, space, n_trials=len(names), nproc=2, dir=folder, mlflow=False, **options)
    return {name: trial.user_attrs.get("failure") for name, trial in zip(names, study.trials, strict=True)}, output


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    passing = ["a model for each rank"]
    return sweep(tmp_path_factory.mktemp("endings"), list(dict.fromkeys([*passing, *ENDINGS])))


def line_of(marker):
    with open(__file__) as file:  # noqa: PTH123
        return next(f"{__file__}:{n}" for n, line in enumerate(file, 1) if line.endswith(f"# Marker: {marker}\n"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a stray collective", f"rank 0 called broadcast at {line_of('stray')}, and rank 1 did not"),
        ("different collectives", "rank 0 called trial.report at"),
        ("drift with no report", "differ during training, first at optimiser step 2. Their learning rates differ"),
        (
            "an abort",
            f"SIGABRT at {line_of('abort')}. Its log ends with: cuDNN: out of workspace at postgresql://me:***",
        ),
        ("one device on every rank", "would train alone on all the data. Pass it callbacks=[tftexp.PruningCallback"),
        ("gathering in a step that one rank skips", "drop_last=True"),
        ("gathering in an uneven step", "gather them at the epoch's end"),
    ],
)
def test_a_trial_fails_with_its_cause(endings, name, cause):
    assert cause in endings[0][name]


@pytest.mark.parametrize(
    "name",
    ["a model for each rank", "uneven inputs under join", "one device on one rank", "a rate finder on every rank"],
)
def test_a_trial_whose_ranks_differ_by_design_completes(endings, name):
    assert endings[0][name] is None


def test_the_screen_warns_once_of_separate_models_and_of_a_pruner_without_reports(endings):
    output = endings[1].getvalue()
    assert (
        output.partition("\nTrials: ")[0].count("Warning: the ranks' weights differ during training. Nothing combines")
        == 1
    )
    assert output.partition("\nTrials: ")[0].count("Warning: the pruner has received no report") == 1


def test_a_setting_turns_the_guard_off(tmp_path):
    names = ["drift with no report", "one device on every rank", "different collectives"]
    failures, output = sweep(tmp_path, names, ddp={"check_ranks": False})
    assert failures == dict.fromkeys(names) and "differ during" not in output.getvalue()
