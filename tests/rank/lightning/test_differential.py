"""What runs under Lightning's own DDP runs under `trial.trainer` with the same meaning, or is refused with the fix."""

import itertools

import lightning.pytorch as pl
import pytest
import torch
import torchmetrics
from lightning.pytorch import callbacks
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import tftexp

pytestmark = pytest.mark.slow
X = torch.randn(120, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
DATA = TensorDataset(X, X.sum(1, keepdim=True).sin())


class Plain(pl.LightningModule):
    middle = nn.Identity

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(3, 4), self.middle(4), nn.Tanh(), nn.Linear(4, 1)).double()

    def errors(self, batch):
        return (self.net(batch[0]) - batch[1]).square()

    def training_step(self, batch):
        return self.errors(batch).mean()

    def validation_step(self, batch):
        self.log("val_loss", self.errors(batch).mean(), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class BatchNorm(Plain):
    middle = nn.BatchNorm1d


class GathersOutputs(Plain):
    def on_validation_epoch_start(self):
        self.outputs = []

    def validation_step(self, batch):
        self.outputs.append(self.errors(batch))

    def on_validation_epoch_end(self):
        gathered = self.all_gather({"errors": torch.cat(self.outputs), "one": 1})
        assert gathered["errors"].shape[::2] == (self.trainer.world_size, 1)
        self.log("val_loss", gathered["errors"].sum() / gathered["one"].sum(), sync_dist=True)


class Metric(Plain):
    def __init__(self):
        super().__init__()
        self.metric = torchmetrics.MeanSquaredError().set_dtype(torch.float64)

    def validation_step(self, batch):
        self.metric(self.net(batch[0]), batch[1])
        self.log("val_loss", self.metric)


class Contrastive(Plain):
    def training_step(self, batch):
        own = self.net(batch[0])
        return (own - self.all_gather(own, sync_grads=True).mean() - batch[1]).square().mean()


class TwoOptimizers(Plain):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        for optimizer in self.optimizers():
            self.zero_grad()
            self.manual_backward(self.errors(batch).mean())
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD(self.net[place].parameters(), 0.1) for place in (0, 3)]


class Clamp(pl.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        module.net[0].weight.data.clamp_(-0.3, 0.3)


MODULES = [Plain, BatchNorm, GathersOutputs, Metric, Contrastive, TwoOptimizers]
CALLBACKS = {
    "clamp": Clamp,
    "early stop": lambda: callbacks.EarlyStopping("val_loss", min_delta=9, patience=1),
    "accumulation": lambda: callbacks.GradientAccumulationScheduler({0: 1, 1: 2}),
    "moving average": lambda: callbacks.EMAWeightAveraging(decay=0.5),
    "progress bar": callbacks.RichProgressBar,
}
SIZES = {"full batches": (4, 8, 8), "a short last batch": (4, 10, 9)}
"""For each rank: the batch, and the samples for training and for validation."""
CASES = [
    (module, "clamp" if (module, callback) == (TwoOptimizers, "accumulation") else callback, sizes)
    for (sizes, module), callback in zip(itertools.product(SIZES, MODULES), itertools.cycle(CALLBACKS))
]
OPTIONS = {"max_epochs": 3, "logger": False, "enable_checkpointing": False, "enable_model_summary": False}


def rows(first, count, batch_size, rank=0, ranks=1):
    batches = torch.arange(first, first + count).split(batch_size)
    return DataLoader(DATA, batch_sampler=[batch.tensor_split(ranks)[rank].tolist() for batch in batches])


def both_ways(trial):
    found, ranks = [], trial.world_size
    for module, callback, sizes in CASES:
        batch, train, validation = (size * ranks for size in SIZES[sizes])
        results = []
        for stock in (True, False):
            model, options = module(), OPTIONS | {"callbacks": [CALLBACKS[callback]()]}
            if stock:
                trainer = pl.Trainer(devices=ranks, use_distributed_sampler=False, num_sanity_val_steps=0, **options)
            else:
                trainer = trial.trainer(**options)
            share = (trial.rank, ranks) if stock else ()
            trainer.fit(model, rows(0, train, batch, *share), rows(60, validation, batch, *share))
            weights = nn.utils.parameters_to_vector(model.parameters()).tolist()
            results.append((trainer.global_step, float(trainer.callback_metrics["val_loss"]), weights))
        found.append(results)
    return found


def uneven_gather(trial):
    """The stock sampler repeats the first sample to even the ranks out."""
    found = []
    for trainer in (pl.Trainer(devices=2, **OPTIONS), trial.trainer(**OPTIONS)):
        loader = DataLoader(TensorDataset(*DATA[:41]), 16)
        found.append(trainer.validate(GathersOutputs(), loader, verbose=False)[0]["val_loss"])
    return found


def batch_norm_tails(trial):
    """Each short last batch goes to few enough ranks for batch norm, in both ways to train."""
    found = []
    for tail in range(2, 2 * trial.world_size):
        before, loader = trial.processed["samples"], DataLoader(TensorDataset(*DATA[: 12 + tail]), 12)
        trial.trainer(monitor=None, **OPTIONS | {"max_epochs": 1}).fit(BatchNorm(), loader)
        model = trial.wrap(BatchNorm().net)
        for x, _ in trial.shard(loader):
            model(x).mean().backward()
        found.append(trial.mean(trial.processed["samples"] - before) * trial.world_size / 2 - 12)
    return found


class Stream(IterableDataset):
    def __iter__(self):
        return iter(DATA)


class GathersList(GathersOutputs):
    def on_validation_epoch_end(self):
        self.all_gather(self.outputs)


class GathersInStep(Plain):
    def validation_step(self, batch):
        self.all_gather(batch[0])


def refusals(trial):
    def refusal(model, *loaders, **options):
        with pytest.raises(tftexp.InputError) as caught:
            tftexp.Trainer(**OPTIONS, **options).fit(model, *loaders)
        return str(caught.value)

    return {
        "iterable": refusal(Plain(), DataLoader(Stream(), 4)),
        "two loaders": refusal(Plain(), [rows(0, 8, 4), rows(8, 8, 4)]),
        "strategy": refusal(Plain(), strategy="fsdp"),
        "own sampler": refusal(Plain(), use_distributed_sampler=False),
        "gathered list": refusal(GathersList(), rows(0, 8, 4), rows(0, 12, 4)),
        "uneven step": refusal(Contrastive(), rows(0, 7, 4)),
        "uneven validation step": refusal(GathersInStep(), rows(0, 8, 4), rows(0, 7, 4)),
        "one sample": refusal(BatchNorm(), rows(0, 2, 2)),
        "data by rank": refusal(Plain(), DataLoader(TensorDataset(*DATA[: 8 + 4 * trial.rank]), 4)),
    }


ON_RANKS = {2: [both_ways, uneven_gather, batch_norm_tails, refusals], 3: [both_ways, batch_norm_tails]}


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("case", range(len(CASES)), ids=[f"{m.__name__}, {c}, {s}" for m, c, s in CASES])
def test_a_fit_ends_as_under_stock_ddp(on_ranks, ranks, case):
    for found in on_ranks(ranks)["both_ways"]:
        (stock_steps, stock_loss, stock_weights), (steps, loss, weights) = found[case]
        assert steps == stock_steps
        assert weights == pytest.approx(stock_weights, abs=1e-12)
        assert loss == pytest.approx(stock_loss, rel=1e-6)


def test_outputs_of_uneven_ranks_are_gathered_as_under_stock_ddp(on_ranks):
    for stock, ours in on_ranks(2)["uneven_gather"]:
        assert ours == pytest.approx(stock, rel=1e-6)


@pytest.mark.parametrize("ranks", [2, 3])
def test_batch_norm_trains_on_every_sample_of_a_short_last_batch(on_ranks, ranks):
    assert on_ranks(ranks)["batch_norm_tails"] == [pytest.approx(list(range(2, 2 * ranks)))] * ranks


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        *((name, "tftexp.PruningCallback") for name in ("iterable", "two loaders", "strategy", "own sampler")),
        ("gathered list", "torch.cat"),
        ("uneven step", "drop_last=True"),
        ("uneven validation step", "drop_last=True"),
        ("one sample", "at least twice their number"),
        ("data by rank", "Give every rank the same loader"),
    ],
)
def test_what_cannot_keep_its_meaning_is_refused_with_the_fix(on_ranks, name, fix):
    assert all(fix in found[name] for found in on_ranks(2)["refusals"])
