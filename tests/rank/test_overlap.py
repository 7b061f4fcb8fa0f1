"""Large gradients are summed during the backward pass, and still equal those of one process."""

import lightning.pytorch as pl
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from tftexp.runner.rank import overlap

pytestmark = pytest.mark.slow
WIDTH = 8


class Branching(pl.LightningModule):
    """One sample reaches `rare`, none `never`, and `shared` gets its gradient in two parts."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.rare, self.never, self.shared, self.last = (nn.Linear(WIDTH, WIDTH) for _ in range(5))
        self.double()

    def forward(self, x):
        hidden, marked = self.first(x).tanh(), x[:, :1] == 9
        if marked.any():
            hidden = hidden + self.rare(hidden) * marked
        return self.last(hidden)

    def training_step(self, batch):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.05)


class Recomputed(Branching):
    def forward(self, x):
        hidden = self.first(x)
        for _ in range(2):
            hidden = checkpoint(self.shared, hidden, use_reentrant=True)
        return self.last(hidden)


def train(trial, how, kind, batch_size):
    """Gradients accumulate over two batches. With a batch of 1, a rank has no sample."""
    model = kind()
    x, y = torch.randn(2, 11, WIDTH, dtype=torch.float64)
    x[4, 0] = 9
    loader = DataLoader(TensorDataset(x, y), batch_size)
    if how == "trainer":
        options = {"max_epochs": 2, "accumulate_grad_batches": 2, "logger": False, "enable_checkpointing": False}
        (trial.trainer(monitor=None, **options) if trial else pl.Trainer(accelerator="cpu", **options)).fit(
            model, loader
        )
    else:
        optimizer, wrapped = model.configure_optimizers(), trial.wrap(model) if trial else model
        for number, (inputs, targets) in enumerate(trial.shard(loader) if trial else loader):
            nn.functional.mse_loss(wrapped(inputs), targets).backward()
            if number % 2:
                optimizer.step()
                optimizer.zero_grad()
    return nn.utils.parameters_to_vector(model.parameters()).detach()


CASES = [(how, kind, size) for how in ("wrap", "trainer") for kind in (Branching, Recomputed) for size in (1, 3)]


def with_small_limits(function):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlap, "LARGE_PARAMETER", WIDTH**2)
        patch.setattr(overlap, "LARGE_MODEL", WIDTH**2)
        return function()


def weights(trial):
    return with_small_limits(lambda: [train(trial, *case) for case in CASES])


def sums_begun_before_the_first_layer(trial):
    model, begun = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(4))), []
    wrapped = with_small_limits(lambda: trial.wrap(model))
    model[0].weight.register_hook(lambda _: begun.append(len(wrapped._reducer._large._started)))
    for _ in range(3):
        wrapped(torch.ones(2, WIDTH)).sum().backward()
    return begun


ON_RANKS = {2: [weights, sums_begun_before_the_first_layer]}


@pytest.mark.parametrize("place", range(len(CASES)), ids=[f"{how}-{kind.__name__}-{n}" for how, kind, n in CASES])
def test_the_weights_are_those_of_one_process(on_ranks, place):
    first, second = (found[place] for found in on_ranks(2)["weights"])
    torch.testing.assert_close(first, train(None, *CASES[place]), rtol=1e-8, atol=1e-10)
    assert torch.equal(first, second)


def test_after_the_first_step_the_later_layers_do_not_wait_for_the_earlier(on_ranks):
    assert on_ranks(2)["sums_begun_before_the_first_layer"] == [[0, 3, 3]] * 2
