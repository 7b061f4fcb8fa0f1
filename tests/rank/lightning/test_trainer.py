"""`trial.trainer` on real ranks, against Lightning's own Trainer in one process."""

import lightning.pytorch as pl
import pytest
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.slow


class Regressor(pl.LightningModule):
    """An ordinary module: plain `self.log`, and a scheduler that reads the validation loss."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net, self.unused = nn.Linear(3, 1), nn.Linear(1, 1)
        self.double()

    def loss(self, batch):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def training_step(self, batch):
        self.log("train_loss", loss := self.loss(batch), on_step=True, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.3)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, factor=0.5)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}


class Masked(Regressor):
    def training_step(self, batch):
        observed = batch[1][:, 0] > -0.5
        return {"loss": self.loss([batch[0][observed], batch[1][observed]]), "loss_count": observed.sum()}


class Manual(Regressor):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        self.optimizers().zero_grad()
        self.manual_backward(self.loss(batch))
        self.optimizers().step()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class PlainBackward(Manual):
    def manual_backward(self, loss):
        loss.backward()


class ClipsAfterBackward(Regressor):
    def on_after_backward(self):
        nn.utils.clip_grad_norm_(self.parameters(), 0.1)


class LineSearch(Regressor):
    def configure_optimizers(self):
        return torch.optim.LBFGS(self.net.parameters(), max_iter=2, line_search_fn="strong_wolfe")


class Rotation:
    """A sampler that learns the epoch only from `set_epoch`."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 11

    def __iter__(self):
        return ((index + 3 * self.epoch) % 11 for index in range(11))


FITS = {
    "set_epoch": (Regressor, 4, {}),
    "uneven": (Regressor, 5, {"gradient_clip_val": 0.5}),
    "batch of one": (Regressor, 1, {}),
    "accumulated": (Regressor, 2, {"accumulate_grad_batches": 4}),
    "masked": (Masked, 7, {}),
    "manual": (Manual, 5, {}),
    "plain backward": (PlainBackward, 5, {}),
    "on_after_backward": (ClipsAfterBackward, 2, {}),
    "line search": (LineSearch, 11, {}),
}


def loader(count, batch_size):
    generator = torch.Generator().manual_seed(count)
    x, y = (torch.randn(count, width, dtype=torch.float64, generator=generator) for width in (3, 1))
    return DataLoader(TensorDataset(x, y), batch_size, shuffle=count > 5, generator=generator)


def fit(make_trainer, name):
    kind, batch_size, options = FITS[name]
    module, trainer = kind(), make_trainer(max_epochs=4, enable_checkpointing=False, logger=False, **options)
    training = loader(11, batch_size)
    if name == "set_epoch":
        training = DataLoader(training.dataset, batch_size, sampler=Rotation())
    trainer.fit(module, training, loader(5, 2))
    metrics = {key: float(value) for key, value in trainer.callback_metrics.items()}
    return nn.utils.parameters_to_vector(module.parameters()).detach(), metrics


def fits(trial):
    return {name: fit(trial.trainer, name) for name in FITS}


class Scorer(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.mean, self.seen = torchmetrics.MeanMetric(), []

    def validation_step(self, batch):
        self.seen += batch.tolist()
        self.mean.update(batch)
        self.log_dict({"plain": batch.mean(), "metric": self.mean})
        self.log("synced", batch.mean(), sync_dist=True)
        self.log("sum", batch.sum(), reduce_fx="sum")
        self.log("min", batch.min(), reduce_fx=torch.min)

    def on_validation_epoch_end(self):
        self.log("read back", self.trainer.callback_metrics["sum"] / 3)
        self.log("local mean", torch.tensor(self.seen, dtype=torch.float64).mean())
        if self.trainer.is_global_zero:
            self.log("rank 0 only", 0.25, rank_zero_only=True)


WINDOWS = [([10.0, 1, 1, 1, 1], 64), ([10.0, 1, 1, 1, 1], 2), ([10.0, 1, 1, 1, 1], 1), ([7.0], 4)]


def scores(trial):
    loaders = [DataLoader(torch.tensor(values, dtype=torch.float64), size) for values, size in WINDOWS]
    return [trial.trainer().validate(Scorer(), one, verbose=False)[0] for one in loaders]


class TwoLoaders(Regressor):
    def validation_step(self, batch, batch_idx, dataloader_idx):
        self.log("count", float(len(batch[0])), reduce_fx="sum")


def two_loaders(trial):
    return trial.trainer().validate(TwoLoaders(), [loader(5, 2), loader(1, 2)], verbose=False)[0]


class StopOnLastRank(pl.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_rank == trainer.world_size - 1 and trainer.global_step == 4:
            trainer.should_stop = True


def stop_on_one_rank(trial):
    trainer = trial.trainer(max_epochs=5, callbacks=StopOnLastRank())
    trainer.fit(Regressor(), loader(11, 4), loader(5, 2))
    return trainer.global_step


def held_stop(trial):
    trainer = trial.trainer(max_epochs=5, callbacks=StopOnLastRank(), stop_within_epoch=False)
    trainer.fit(Regressor(), loader(11, 4), loader(5, 2))
    return trainer.global_step


class OwnValue(pl.Callback):
    def on_validation_end(self, trainer, pl_module):
        """It falls on rank 0 and rises on the others."""
        trainer.callback_metrics["own"] = torch.tensor(trainer.current_epoch * (trainer.global_rank - 0.5))


def monitored_value_differs(trial):
    trainer = trial.trainer(max_epochs=3, monitor="own", callbacks=OwnValue())
    trainer.fit(Regressor(), loader(11, 4), loader(5, 2))
    return trainer.best_epoch


def scaled_with_empty_parts(trial):
    precision = MixedPrecision("16-mixed", trial.device.type, torch.amp.GradScaler(trial.device.type))
    module = Regressor()
    trial.trainer(max_epochs=1, plugins=precision).fit(module, loader(3, 1), loader(5, 2))
    return tuple(module.net.weight.flatten().tolist())


class WithData(Regressor):
    def train_dataloader(self):
        return loader(11, 4)

    def val_dataloader(self):
        return loader(5, 2)

    def test_step(self, batch):
        self.log("test_loss", self.loss(batch))

    def predict_step(self, batch):
        return self.net(batch[0])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.9, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def whole_life(trial):
    own = ModelCheckpoint(trial.dir / "own", monitor="val_loss")
    module, trainer = WithData(), trial.trainer(max_epochs=5, callbacks=[own], num_sanity_val_steps=2)
    trainer.fit(module)
    tested = trainer.test(module, trial.shard(loader(5, 2), train=False), verbose=False)[0]["test_loss"]
    predicted = sum(map(len, trainer.predict(module, loader(5, 2))))
    return trainer.best_value, float(own.best_model_score), tested, predicted, trial.processed["samples"]


def two_fits(trial):
    trainers = [trial.trainer(max_epochs=2) for _ in range(2)]
    for trainer in trainers:
        trainer.fit(Regressor(), loader(11, 4), loader(5, 2))
    return [trainer.best_path for trainer in trainers], trial.processed["samples"]


def wrong_monitor(trial):
    trial.trainer(monitor="accuracy", max_epochs=1).fit(Regressor(), loader(11, 4), loader(5, 2))


def own_devices(trial):
    trial.trainer(devices=4)


def two_training_loaders(trial):
    trial.trainer(max_epochs=1).fit(Regressor(), [loader(11, 4), loader(11, 4)])


UNEVEN = [stop_on_one_rank, held_stop, monitored_value_differs, scaled_with_empty_parts]
REFUSED = [wrong_monitor, own_devices, two_training_loaders]
ON_RANKS = {3: [fits, scores, two_loaders, whole_life, two_fits, *UNEVEN, *REFUSED]}


@pytest.fixture(scope="module")
def ranks(on_ranks):
    return on_ranks(3)


@pytest.mark.parametrize("name", FITS)
def test_weights_and_metrics_are_those_of_one_process(ranks, name):
    def lightning(**options):
        return pl.Trainer(accelerator="cpu", enable_progress_bar=False, num_sanity_val_steps=0, **options)

    weights, metrics = fit(lightning, name)
    for found in ranks["fits"]:
        torch.testing.assert_close(found[name][0], weights, rtol=1e-8, atol=1e-10)
        assert found[name][1] == pytest.approx(metrics, rel=1e-6)
        assert torch.equal(found[name][0], ranks["fits"][0][name][0])


def test_validation_is_exact_on_every_rank_even_one_with_no_window(ranks):
    for found in ranks["scores"]:
        for (values, _), score in zip(WINDOWS, found, strict=True):
            mean = sum(values) / len(values)
            expected = {"plain": mean, "synced": mean, "local mean": mean, "sum": sum(values), "min": min(values)}
            expected |= {"read back": sum(values) / 3, "rank 0 only": 0.25}
            assert score.pop("metric") == pytest.approx(mean, rel=1e-6)
            assert score == pytest.approx(expected, rel=1e-15)


def test_each_validation_loader_has_its_own_values(ranks):
    assert ranks["two_loaders"][-1] == {"count/dataloader_idx_0": 5, "count/dataloader_idx_1": 1}


def test_one_rank_stops_all_at_the_same_step(ranks):
    assert set(ranks["stop_on_one_rank"]) == {4}
    assert set(ranks["held_stop"]) == {6}


def test_ranks_with_values_of_their_own_keep_the_same_checkpoint(ranks):
    assert ranks["monitored_value_differs"] == [0, 0, 0]


def test_a_gradient_scaler_works_on_a_rank_with_no_sample(ranks):
    (weights,) = set(ranks["scaled_with_empty_parts"])
    assert weights != tuple(Regressor().net.weight.flatten().tolist())


def test_the_module_ends_with_the_weights_of_the_value_kept(ranks):
    for best, own_best, tested, predicted, _ in ranks["whole_life"]:
        assert best == own_best == tested
        assert predicted == 5
    assert sum(found[-1] for found in ranks["whole_life"]) == 11 * 5


def test_a_second_fit_does_not_resume_the_first(ranks):
    paths, _ = ranks["two_fits"][0]
    assert len(set(paths)) == 2 and all(path.exists() for path in paths)
    assert sum(samples for _, samples in ranks["two_fits"]) == 11 * 4


def test_a_wrong_monitor_devices_or_several_training_loaders_are_refused(ranks):
    assert "'val_loss'" in str(ranks["wrong_monitor"][0])
    assert "nproc" in str(ranks["own_devices"][0])
    assert "one DataLoader" in str(ranks["two_training_loaders"][0])
