"""`trial.shard` and `trial.wrap` on real ranks, against one plain process."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils import data
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

import tftexp
from tftexp.runner.rank.batches import cut
from tftexp.runner.rank.loaders import check_loader


class Vectorised(data.Dataset):
    def __len__(self):
        return 101

    def __getitems__(self, indices):
        return torch.tensor(indices)


class Noisy(data.Dataset):
    def __len__(self):
        return 23

    def __getitem__(self, index):
        return torch.tensor([index, torch.rand(()), np.random.rand(), random.random()])


class OpenedByWorkers(data.Dataset):
    values = None

    def __len__(self):
        return 101

    def __getitem__(self, index):
        return self.values[index]


def open_values(worker):
    data.get_worker_info().dataset.values = list(range(101))


def own_generator_loaders():
    windows = list(range(101))

    def generator():
        return torch.Generator().manual_seed(5)

    def drawn():
        return BatchSampler(RandomSampler(windows, True, 250, torch.Generator()), 16, drop_last=False)

    return {
        "sequential": DataLoader(windows, 10),
        "shuffled": DataLoader(windows, 10, shuffle=True, generator=generator()),
        "drop_last": DataLoader(windows, 10, shuffle=True, drop_last=True, generator=generator()),
        "replacement": DataLoader(windows, batch_sampler=drawn()),
        "weighted": DataLoader(windows, 10, sampler=data.WeightedRandomSampler(windows, 55, generator=generator())),
        "vectorised": DataLoader(Vectorised(), batch_sampler=drawn(), collate_fn=torch.clone),
        "lists": DataLoader(torch.arange(101), sampler=drawn(), batch_size=None),
        "workers": DataLoader(
            OpenedByWorkers(),
            10,
            shuffle=True,
            generator=generator(),
            num_workers=2,
            persistent_workers=True,
            pin_memory=True,
            worker_init_fn=open_values,
        ),
    }


def joined(trial, loader, epochs=2):
    """Each epoch's global batches, put together from the ranks' parts."""
    sharded, passes = trial.shard(loader), []
    for _ in range(epochs):
        passes.append([])
        for batch in sharded:
            real = trial.processed.pop("samples")
            passes[-1].append(trial.gather(batch[:real]).tolist())
    return passes


def own_generators(trial):
    return {name: joined(trial, loader) for name, loader in own_generator_loaders().items()}


def global_generators(trial):
    torch.manual_seed(trial.rank)
    np.random.seed(trial.rank)
    workers = 2 if trial.world_size == 2 else 0
    return joined(trial, DataLoader(Noisy(), 5, shuffle=True, num_workers=workers))


class Epochs(data.SequentialSampler):
    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter([self.epoch] * len(self))


def epochs_told(trial):
    sharded = trial.shard(DataLoader(range(9), 9, sampler=Epochs(range(9))))
    told = [int(batch[0]) for _ in range(2) for batch in sharded]
    sharded.set_epoch(7)
    return [*told, *(int(batch[0]) for batch in sharded)]


def synchronised(trial):
    from pytorch_forecasting import TimeSeriesDataSet

    frame = pd.DataFrame([(s, t, float(s + t)) for s in range(5) for t in range(16)], columns=["id", "time", "y"])
    lengths = {"min_encoder_length": 2, "max_encoder_length": 8, "max_prediction_length": 2, "randomize_length": True}
    dataset = TimeSeriesDataSet(frame, "time", "y", ["id"], time_varying_unknown_reals=["y"], **lengths)
    batches = []
    for x, _ in trial.shard(dataset.to_dataloader(batch_size=5, batch_sampler="synchronized")):
        rows = torch.stack([x["groups"][:, 0], x["decoder_time_idx"][:, 0], x["encoder_lengths"]], dim=1)
        batches.append(trial.gather(rows[: trial.processed.pop("samples")]).tolist())
    return batches


def evaluation(trial):
    found = {}
    for windows, size in [(1, 4), (5, 64), (5, 2), (101, 10)]:
        parts = list(trial.shard(DataLoader(range(windows), size), train=False))
        found[windows, size] = [index for part in parts for index in part.tolist()]
    return found


class Branching(nn.Module):
    """`rare` is reached by one sample, and `never` by none."""

    def __init__(self):
        super().__init__()
        self.body, self.rare, self.never = nn.Linear(3, 1), nn.Linear(3, 1), nn.Linear(3, 1)

    def forward(self, x):
        marked = x[:, :1] == 9
        return self.body(x) + self.rare(x) * marked if marked.any() else self.body(x)


def train(trial, batch_size):
    torch.manual_seed(0)
    x, y = torch.randn(11, 3, dtype=torch.float64), torch.randn(11, 1, dtype=torch.float64)
    x[4, 0] = 9
    model, loader = Branching().double(), DataLoader(TensorDataset(x, y), batch_size)
    if trial is not None:
        model, loader = trial.wrap(model), trial.shard(loader)
    optimizer = torch.optim.AdamW(model.parameters(), 0.05)
    for _ in range(2):
        for number, (inputs, targets) in enumerate(loader):
            nn.functional.mse_loss(model(inputs), targets).backward()
            if number % 2:
                optimizer.step()
                optimizer.zero_grad()
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def gradients(trial):
    return {size: train(trial, size) for size in (1, 2, 5)}, dict(trial.processed)


def dropout_and_buffers(trial):
    model = trial.wrap(nn.Sequential(nn.BatchNorm1d(64), nn.Dropout(0.5)))
    output = model(torch.arange(128.0).reshape(2, 64) + trial.rank)
    output.sum().backward()
    return (output == 0).tolist(), model.module[0].running_mean.tolist()


def unlike_samplers(trial):
    return list(
        trial.shard(DataLoader(range(50), 9, shuffle=True, generator=torch.Generator().manual_seed(trial.rank)))
    )


def unlike_models(trial):
    trial.wrap(nn.Linear(2, 2 + trial.rank))


LOADERS = [own_generators, global_generators, synchronised, evaluation, epochs_told, unlike_samplers]
ON_RANKS = {nproc: [*LOADERS, gradients, dropout_and_buffers, unlike_models] for nproc in (2, 3)}


@pytest.fixture(scope="module")
def results(on_ranks):
    return {nproc: on_ranks(nproc) for nproc in ON_RANKS}


@pytest.fixture(params=[2, 3])
def ranks(request, results):
    return results[request.param]


@pytest.mark.slow
def test_ranks_together_see_the_batches_of_one_process(ranks):
    for name, loader in own_generator_loaders().items():
        expected = [[batch.tolist() for batch in loader] for _ in range(2)]
        assert ranks["own_generators"][0][name] == expected, name


@pytest.mark.slow
def test_order_and_random_samples_depend_on_neither_ranks_nor_workers(results):
    first, second = results[2]["global_generators"][0]
    assert [first, second] == results[3]["global_generators"][0]
    rows = [np.concatenate(epoch) for epoch in (first, second)]
    assert sorted(rows[0][:, 0]) == sorted(rows[1][:, 0]) == list(range(23))
    assert list(rows[0][:, 0]) != list(rows[1][:, 0])
    assert len(np.unique(np.concatenate(rows)[:, 1:])) == 2 * 23 * 3


@pytest.mark.slow
def test_a_sampler_is_told_each_epoch(ranks):
    assert all(told == [0, 1, 7] for told in ranks["epochs_told"])


@pytest.mark.slow
def test_time_synchronised_batches_and_random_lengths_do_not_depend_on_ranks(results):
    batches = results[2]["synchronised"][0]
    assert batches == results[3]["synchronised"][0]
    assert any(len({length for _, _, length in batch}) > 1 for batch in batches)


@pytest.mark.slow
def test_evaluation_gives_each_sample_to_one_rank(ranks):
    for windows, size in ranks["evaluation"][0]:
        parts = [found[windows, size] for found in ranks["evaluation"]]
        assert sorted(index for part in parts for index in part) == list(range(windows))
        assert sum(map(bool, parts)) == min(windows, len(parts))


@pytest.mark.slow
def test_uneven_and_empty_parts_give_the_gradient_of_the_global_batch(ranks):
    for weights, _ in ranks["gradients"]:
        for size, found in weights.items():
            torch.testing.assert_close(found, train(None, size), rtol=1e-10, atol=1e-12)
            assert torch.equal(found, ranks["gradients"][0][0][size])


@pytest.mark.slow
def test_every_rank_works_and_counts_only_real_samples(ranks):
    counts = [processed["samples"] for _, processed in ranks["gradients"]]
    assert sum(counts) == 11 * 2 * 3
    assert max(counts) - min(counts) <= 4


@pytest.mark.slow
def test_ranks_drop_different_units_and_share_buffers(ranks):
    (mask, mean), (other_mask, other_mean) = ranks["dropout_and_buffers"][:2]
    assert mask != other_mask
    assert mean == other_mean


@pytest.mark.slow
def test_ranks_that_disagree_are_told_why(ranks):
    assert all("different batches" in str(error) for error in ranks["unlike_samplers"])
    assert all("different models" in str(error) for error in ranks["unlike_models"])


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(3))


@pytest.mark.parametrize(
    ("loader", "cause"),
    [
        ([1, 2], "must be one torch DataLoader"),
        (DataLoader(Stream(), 2), "IterableDataset"),
        (DataLoader(range(4), 2, sampler=data.DistributedSampler(range(4), 2, 0)), "DistributedSampler"),
        (DataLoader(range(4), None), "batch_size=None"),
        (DataLoader(range(4), batch_sampler=iter([[0, 1]])), "__len__"),
    ],
)
def test_unsupported_loaders_are_refused(loader, cause):
    with pytest.raises(tftexp.InputError, match=cause):
        check_loader(loader)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(size=st.integers(1, 70), shards=st.integers(1, 9), turn=st.integers(0, 50))
def test_a_cut_is_an_even_partition_that_favours_no_shard(size, shards, turn):
    ranges = cut(size, shards, turn)
    assert [position for positions in ranges for position in positions] == list(range(size))
    assert max(map(len, ranges)) - min(map(len, ranges)) <= 1
    totals = [sum(len(cut(size, shards, turn + k)[shard]) for k in range(shards)) for shard in range(shards)]
    assert totals == [size] * shards
