"""The same bits on any number of ranks under `ddp.shards`, and after a rank is killed."""

import os
import signal
import sys

import cloudpickle
import lightning.pytorch as pl
import optuna
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

import tftexp

pytestmark = pytest.mark.slow

cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Jittered(Dataset):
    def __init__(self, count):
        self.x = torch.randn(count, 6, 4, generator=torch.Generator().manual_seed(count))

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index] + 0.1 * torch.randn(6, 4), self.x[index].sum()


class Noisy(pl.LightningModule):
    """Randomness in the data, the transfer hook and the network; batch norm; a scheduler that reads validation."""

    def __init__(self, kill_at=None):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.BatchNorm1d(6), nn.Flatten(), nn.Linear(24, 9), nn.Dropout(0.3), nn.Linear(9, 1))
        self.kill_at, self.epochs = kill_at, []

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0] * (1 + 0.01 * torch.randn(())), batch[1]

    def training_step(self, batch):
        return (self.net(batch[0])[:, 0] - batch[1]).square().mean()

    def on_train_epoch_start(self):
        self.epochs.append(self.current_epoch)

    def validation_step(self, batch):
        self.log("val_loss", (self.net(batch[0])[:, 0] - batch[1]).square().mean())

    def on_train_epoch_end(self):
        if self.current_epoch == self.kill_at and self.global_rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.2)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, factor=0.9, threshold=0.5)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}


def fit(trial, module, val_batch=3, **options):
    data = Jittered(40)
    sampler = RandomSampler(data, True, 47, torch.Generator().manual_seed(1))  # The last batch has 3 samples.
    trainer = trial.trainer(**options)
    trainer.fit(module, DataLoader(data, 11, sampler=sampler), DataLoader(Jittered(13), val_batch))
    return trainer


def bits(module):
    return b"".join(tensor.numpy().tobytes() for tensor in module.state_dict().values()).hex()


def fits(trial):
    """With 4 and 6 shards: validation in whole batches, and validation in cut batches with accumulated gradients."""
    found = {}
    torch.set_num_threads(1)  # As a launch with ddp.shards does.
    for shards in (count for count in (4, 6) if count % trial.world_size == 0):
        trial.shards = shards
        for val_batch, options in ((3, {"gradient_clip_val": 1.0}), (64, {"accumulate_grad_batches": 2})):
            trainer = fit(trial, module := Noisy(), val_batch, max_epochs=3, **options)
            found[shards, val_batch] = trainer.best_value, bits(module)
    return found


def plain_loop(trial):
    trial.shards = 12
    trial.wrap(nn.Linear(1, 1))


ON_RANKS = {nproc: [fits, plain_loop] for nproc in (1, 2, 3, 4)}


def test_shards_give_the_same_bits_on_any_number_of_ranks(on_ranks):
    runs = [on_ranks(nproc) for nproc in ON_RANKS]
    for shards, ranks in ((4, 1 + 2 + 4), (6, 1 + 2 + 3)):
        for key in ((shards, 3), (shards, 64)):
            results = [found[key] for run in runs for found in run["fits"] if key in found]
            assert results == results[:1] * ranks, key
    assert "trial.trainer()" in str(runs[0]["plain_loop"][0])


def killed_once(cfg, trial):
    marker = trial.dir / f"started{trial.rank}"
    module = Noisy(None if marker.exists() else cfg.kill_at)
    marker.touch()
    trainer = fit(trial, module, max_epochs=40, max_steps=500, patience=3, limit_train_batches=4)
    last = torch.load(trial.checkpoint_dir / "last.ckpt", weights_only=False)
    end = [bits(module), last["state_dict"]["net.2.weight"].tolist(), last["lr_schedulers"][0]["_last_lr"]]
    trial.set_user_attr("end", [*end, trainer.global_step, trainer.best_epoch])
    trial.set_user_attr("epochs", module.epochs)
    if cfg.kill_at == "after the fit" and module.kill_at is not None:
        os.kill(os.getpid(), signal.SIGKILL)
    return trainer.best_value


def test_a_killed_trial_resumes_to_the_same_bits(tmp_path):
    study = optuna.create_study(pruner=optuna.pruners.NopPruner())
    moments = [None, 0, 2, "after the fit"]

    def space(trial):
        return {"kill_at": moments[trial.number]}

    tftexp.tune(
        killed_once, space, study=study, n_trials=4, retries=1, nproc=2, dir=tmp_path, mlflow={"enabled": False}
    )
    whole, *killed = study.trials
    epochs = whole.user_attrs["epochs"]
    assert 3 < len(epochs) < 40, "early stopping must have ended it"
    for trial, trained_again in zip(killed, [epochs, epochs[2:], []], strict=True):
        assert trial.user_attrs["epochs"] == trained_again
        assert trial.user_attrs["end"] == whole.user_attrs["end"]
        assert (trial.value, trial.intermediate_values) == (whole.value, whole.intermediate_values)
