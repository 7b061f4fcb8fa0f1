"""Lightning's own Trainer with `PruningCallback`, `tftexp.Trainer`, LightningCLI and Hydra's partials, on two ranks."""

import functools
import importlib
import pickle
import random
from pathlib import Path

import hydra
import lightning.pytorch as pl
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI, SaveConfigCallback
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, IterableDataset

import tftexp
from tftexp.runner.ipc.messages import Metrics, Notice

pytestmark = pytest.mark.slow
POINTS = torch.linspace(-1, 2, 64).reshape(32, 2)
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Steps:
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net, self.samples = torch.nn.Linear(2, 2), 0

    def loss(self, x):
        return (self.net(x) - 3 * x).square().mean()

    def training_step(self, x):
        x = torch.cat(x) if isinstance(x, list) else x
        self.samples += len(x)
        self.log("train/loss", loss := self.loss(x), on_step=True, on_epoch=True, sync_dist=True)
        return loss

    def on_train_epoch_end(self):
        self.log("epochs", self.current_epoch + 1.0, sync_dist=True)

    def validation_step(self, x):
        self.log("val/loss", self.loss(x))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


class Line(Steps, pl.LightningModule):
    pass


class Sharded(Line):
    def configure_model(self):
        fully_shard(self.net, mesh=self.device_mesh["data_parallel"])


class Stream(IterableDataset):
    def __iter__(self):
        return iter(POINTS[dist.get_rank() :: dist.get_world_size()])


def listen(trial):
    """The messages for the driver and the reports that this trial makes from now on."""
    sent, reports, report = [], [], trial.report
    trial._send = sent.append
    trial.report = lambda value, step: reports.append((step, report(value, step)))
    return sent, reports


def stock_fits(trial):
    old = importlib.import_module("pytorch_lightning")
    plain = DataLoader(POINTS, 4)
    fits = {
        "devices=auto": (pl, Line, plain, {}),
        "devices=1": (pl, Line, plain, {"devices": 1, "accelerator": "cpu"}),
        "a strategy that starts processes": (pl, Line, plain, {"devices": 4, "strategy": "ddp_spawn"}),
        "an IterableDataset": (pl, Line, DataLoader(Stream(), 4), {}),
        "two loaders": (pl, Line, [DataLoader(POINTS[:16], 2), DataLoader(POINTS[16:], 2)], {}),
        "FSDP": (pl, Sharded, plain, {"strategy": ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)}),
        "pytorch_lightning": (old, type("Old", (Steps, old.LightningModule), {}), plain, {}),
    }
    found, (_, reports) = {}, listen(trial)
    for name, (package, module, loader, options) in fits.items():
        trainer = package.Trainer(max_epochs=2, callbacks=[tftexp.PruningCallback("val/loss")], **QUIET, **options)
        trainer.fit(model := module(), loader, DataLoader(POINTS, 4))
        found[name] = model.samples, reports[-2:], model.loss(POINTS).item()
    return found


def curves(trial):
    found = {}
    for name, monitor, validation, options in (
        ("each epoch", "val/loss", DataLoader(POINTS, 4), {}),
        ("twice an epoch", "val/loss", DataLoader(POINTS, 4), {"val_check_interval": 0.5}),
        (
            "every other epoch",
            "val/loss",
            DataLoader(POINTS, 4),
            {"check_val_every_n_epoch": 2, "num_sanity_val_steps": 0},
        ),
        ("no validation", "train/loss", None, {"limit_val_batches": 0}),
    ):
        trial._helper_state.fits.clear()
        sent, reports = listen(trial)
        trainer = pl.Trainer(max_epochs=2, callbacks=tftexp.PruningCallback(monitor), **QUIET, **options)
        trainer.fit(Line(), DataLoader(POINTS, 4), validation)
        points = [(key, one.step) for one in sent if isinstance(one, Metrics) for key in one.values]
        found[name] = sorted(points), [step for step, _ in reports]
    return found


def misspelt_monitor(trial):
    trainer = pl.Trainer(max_epochs=1, callbacks=[tftexp.PruningCallback("val_loss")], **QUIET)
    trainer.fit(Line(), DataLoader(POINTS, 4), DataLoader(POINTS, 4))


def divided_batches(trial):
    class Data(pl.LightningDataModule):
        def setup(self, stage):
            self.per_device = 8 // self.trainer.world_size

        def train_dataloader(self):
            return DataLoader(POINTS, self.per_device)

    class Declared(Data):
        batch_size = 8

    class InPlace(Declared):
        def setup(self, stage):
            self.per_device = self.batch_size = self.batch_size // self.trainer.world_size

    class ByTorch(Declared):
        def setup(self, stage):
            self.per_device = self.batch_size // dist.get_world_size()

    class Undivided(Declared):
        def setup(self, stage):
            self.per_device, self.workers = self.batch_size, 4 // self.trainer.world_size

    found = []
    for data in (Declared(), InPlace(), Data(), ByTorch(), Undivided()):
        sent, _ = listen(trial)
        trainer = trial.trainer(monitor=None, max_epochs=1, limit_val_batches=0, **QUIET)
        trainer.fit(Line(), datamodule=data)
        found.append((trainer.global_step, ["divided twice" in one.text for one in sent if isinstance(one, Notice)]))
    return found


def chosen_monitors(trial):
    def monitor(direction, *callbacks, **options):
        trial.direction = direction
        try:
            return tftexp.Trainer(callbacks=list(callbacks), **options).trial_checkpoint.monitor
        except tftexp.InputError as error:
            return str(error)

    loss, score = EarlyStopping("loss", mode="min"), ModelCheckpoint(monitor="score", mode="max")
    return [
        monitor("minimize", score, loss),
        monitor("maximize", ModelCheckpoint(monitor="step", mode="max"), loss, score),
        monitor("minimize", loss, tftexp.PruningCallback("named")),
        monitor("minimize", loss, monitor="given"),
        monitor("minimize", score),
        monitor("maximize", loss),
    ]


class Configurable(Line):
    def __init__(self, size: int = 4):
        super().__init__()
        self.train_dataloader = self.val_dataloader = lambda: DataLoader(POINTS, size)


class SaveBesideLogs(SaveConfigCallback):
    def save_config(self, trainer, pl_module, stage):
        Path(trainer.log_dir, "own.yaml").write_text(self.parser.dump(self.config))


def command_lines(trial):
    pruning = ["--trainer.callbacks+=tftexp.PruningCallback", "--trainer.callbacks.monitor=val/loss"]
    ours, found = ["--trainer.monitor=val/loss"], []
    (trial.dir / "config.yaml").write_text("the trial's")
    for trainer_class, extra in (
        (pl.Trainer, [*pruning, f"--trainer.default_root_dir={trial.dir}"]),
        (tftexp.Trainer, ours),
        *[(tftexp.Trainer, [*ours, "--trainer.logger=false"])] * 2,  # The second is as a retry would be.
    ):
        _, reports = listen(trial)
        arguments = ["fit", "--trainer.max_epochs=1", "--model.size=8", *extra]
        cli = LightningCLI(Configurable, None, SaveBesideLogs, trainer_class=trainer_class, args=arguments)
        texts = [Path(cli.trainer.log_dir, name).read_text() for name in ("config.yaml", "own.yaml")]
        found.append((cli.model.samples, len(reports), ["size: 8" in text for text in texts]))
    return found, (trial.dir / "config.yaml").read_text()


class KeepsPartial(Line):
    def __init__(self, optimizer):
        super().__init__()
        self.save_hyperparameters()

    def configure_optimizers(self):
        return self.hparams.optimizer(self.parameters())


def hydra_partial(trial):
    node = {"_target_": "torch.optim.SGD", "_partial_": True, "lr": 0.125}
    trainer = trial.trainer(monitor="val/loss", max_epochs=1)
    model = KeepsPartial(hydra.utils.instantiate(node, _execution_whitelist_="torch.optim.*"))
    trainer.fit(model, DataLoader(POINTS, 4), DataLoader(POINTS, 4))
    return trainer.best_path


def loop_noise(trial):
    class Drawing(torch.optim.Optimizer):
        def step(self):
            shared.append(torch.randn(()).item())

    loader, own, shared = trial.shard(DataLoader(POINTS, 16)), [], []
    optimizer = Drawing([torch.zeros(1)], {})
    for _ in range(2):
        for _ in loader:
            own.append(torch.randn(()).item())
            optimizer.step()
            own.append(torch.randn(()).item())
            shared.append(random.random())
    for _ in range(2):  # As for the members of an ensemble.
        loader.set_epoch(0)
        for _ in zip(loader, trial.shard(DataLoader(POINTS, 8)), strict=False):
            break
        shared.append(torch.randn(()).item())
    next(_unfinished := iter(loader))
    trial.report(0, 0)
    return own, [*shared, torch.randn(()).item()]


def on_one_rank(trial):
    return pl.Trainer(devices=4, strategy="ddp", callbacks=[tftexp.PruningCallback("x")], **QUIET).world_size


ON_RANKS = {
    1: [on_one_rank],
    2: [
        stock_fits,
        curves,
        misspelt_monitor,
        divided_batches,
        chosen_monitors,
        command_lines,
        hydra_partial,
        loop_noise,
    ],
}


def test_a_stock_trainer_divides_the_data_and_reports_the_loss_on_all_of_it(on_ranks):
    first, second = on_ranks(2)["stock_fits"]
    assert first == second and len(first) == 7
    for fit, (samples, reports, loss) in enumerate(first.values()):
        assert samples == 2 * len(POINTS) // 2
        assert [step for step, _ in reports] == [2 * fit, 2 * fit + 1]
        assert reports[0][1] > reports[1][1] == pytest.approx(loss)


def test_each_logged_value_reaches_its_curve_once(on_ranks):
    found = on_ranks(2)["curves"][0]
    training = [("epochs", 0), ("epochs", 1), ("train/loss", 0), ("train/loss", 1)]
    assert found["each epoch"] == ([*training, ("val/loss", 0), ("val/loss", 1)], [0, 1])
    assert found["twice an epoch"] == ([*training, *(("val/loss", step) for step in range(4))], [0, 1, 2, 3])
    assert found["every other epoch"] == ([*training, ("val/loss", 1)], [1])
    assert found["no validation"] == (training, [0, 1])


def test_a_misspelt_monitor_is_refused_with_the_logged_names(on_ranks):
    assert all(
        "'val_loss', but" in str(error) and "'val/loss'" in str(error) for error in on_ranks(2)["misspelt_monitor"]
    )


def test_a_batch_that_the_data_module_has_divided_is_restored_or_warned_of(on_ranks):
    assert on_ranks(2)["divided_batches"] == [[(4, []), (4, []), (8, [True]), (8, [True]), (4, [])]] * 2


def test_the_pruner_gets_a_value_that_improves_in_the_studys_direction(on_ranks):
    *names, refusal = on_ranks(2)["chosen_monitors"][0]
    assert names == ["loss", "score", "named", "given", "val_loss"] and "monitor=NAME" in refusal


def test_lightning_cli_runs_with_a_callback_that_saves_into_the_loggers_folder(on_ranks):
    assert on_ranks(2)["command_lines"] == [([(16, 1, [True, True])] * 4, "the trial's")] * 2


def test_a_partial_optimiser_survives_in_a_checkpoint_that_needs_no_hydra(on_ranks):
    optimizer = torch.load(on_ranks(2)["hydra_partial"][0], weights_only=False)["hyper_parameters"]["optimizer"]
    assert (type(optimizer), optimizer.func, optimizer.keywords) == (functools.partial, torch.optim.SGD, {"lr": 0.125})


def test_a_plain_loop_draws_each_ranks_own_noise_and_shares_all_other_draws(on_ranks):
    (first, shared), (second, also_shared) = on_ranks(2)["loop_noise"]
    assert len({*first, *second}) == 16
    assert shared == also_shared and len(set(shared)) == 11


def test_a_trainer_for_four_devices_runs_in_a_trial_with_one(on_ranks):
    assert on_ranks(1)["on_one_rank"] == [1]


def test_outside_a_trial_both_are_plain_lightning():
    trainer = tftexp.Trainer(monitor="x", max_epochs=1, callbacks=[tftexp.PruningCallback("x")], **QUIET)
    node = {"_target_": "torch.optim.SGD", "_partial_": True}
    model = KeepsPartial(hydra.utils.instantiate(node, _execution_whitelist_="torch.optim.*"))
    trainer.fit(model, DataLoader(POINTS, 4), DataLoader(POINTS, 4))
    assert model.samples == len(POINTS) and not dist.is_initialized()
    assert type(pickle.loads(pickle.dumps(tftexp.Trainer(**QUIET)))) is tftexp.Trainer
