"""Train one of pytorch-forecasting's classes by its own steps and optimiser. Only validation is tftexp's."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pytorch_forecasting as ptf
import torch
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, RandomSampler

from tftexp.errors import InputError
from tftexp.forecast.data.panel import observe
from tftexp.forecast.features.memo import Memo
from tftexp.forecast.models import training
from tftexp.forecast.models.lightning_module import Validation
from tftexp.forecast.models.none import error_quantiles
from tftexp.forecast.models.pytorch_forecasting.arguments import dataset_arguments
from tftexp.forecast.models.pytorch_forecasting.datasets import Encoding
from tftexp.forecast.models.pytorch_forecasting.distributed import HALF_MASK_BIAS, ShardSafe
from tftexp.forecast.models.pytorch_forecasting.loader import vectorised
from tftexp.forecast.models.pytorch_forecasting.model import LibraryModel, class_arguments, model_class, window_scales
from tftexp.forecast.models.pytorch_forecasting.quantiles import is_point
from tftexp.forecast.models.tft.fused.model import FusableTFT
from tftexp.forecast.windows.sampling import whole_windows

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.evaluate.metrics import Actuals
    from tftexp.forecast.models.family import Fitted, TrainingRun

_REBUILT = ("loss", "logging_metrics", "optimizer", "dataset_parameters", "output_transformer", "embedding_labels")
_SPREAD_WINDOWS, _BYTES_PER_ROW = 512, 100


class _Trained(ShardSafe):
    """A mixin. The hooks that a fit sets are functions, so that a copy of the module shares them."""

    before_validation: Callable[[], None]
    forecast_windows: Callable[[int], None]
    score_forecasts: Callable[[], None]
    rate_factor: Callable[[int], float] | None = None
    """In a refit, which has no validation to choose its best weights, the rate falls to the end."""

    def on_validation_epoch_start(self) -> None:
        self.before_validation()

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.forecast_windows(batch)

    def on_validation_epoch_end(self) -> None:
        self.score_forecasts()

    def configure_optimizers(self) -> Any:
        own = super().configure_optimizers()
        optimizer = own["optimizer"] if isinstance(own, dict) else own
        if self.rate_factor is None or not isinstance(optimizer, torch.optim.Optimizer):
            return own
        schedule = {"scheduler": LambdaLR(optimizer, self.rate_factor), "interval": "step"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}


def untrained(
    run: TrainingRun, panel: Panel, ends: np.ndarray
) -> tuple[LibraryModel, ptf.TimeSeriesDataSet, list[str]]:
    """A new model, its data set from this part of the run's panel, and the remarks of `dataset_arguments`."""
    config, kind = run.config, model_class(run.config)
    given = class_arguments(config, training=True)
    arguments, remarks = dataset_arguments(config, kind, given.get("loss"), run.panel, run.splits.train_end)
    encoding = Encoding(arguments, {}, run.panel.facts.get("dataset", {}).get("spellings", {}))
    memo = run.memo.of(encoding, ends.tobytes()) if panel is run.panel else Memo()
    encoding, dataset = memo.value(partial(encoding.fitted, panel, ends), _BYTES_PER_ROW * int(ends.sum()))
    if issubclass(kind, ptf.models.TimeXer) and given.get("patch_length") is None:
        # Patches that do not divide the encoder would leave out its latest steps.
        length = dataset.max_encoder_length
        given["patch_length"] = max(size for size in range(1, max(length // 4, 1) + 1) if length % size == 0)
    if issubclass(kind, ptf.TemporalFusionTransformer) and run.trainer.lightning_precision == "16-mixed":
        given.setdefault("mask_bias", HALF_MASK_BIAS)
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        network = kind.from_dataset(dataset, **given)
    configured = {key for key, value in config.arguments.items() if value is not None}
    hparams = {key: value for key, value in network.hparams.items() if key not in (*_REBUILT, *configured)}
    model = LibraryModel(config, encoding, hparams, memo=memo).with_network(_for_training(kind), training=True)
    if repr(model.network.loss) != repr(network.loss):
        raise InputError(
            f"{config.target}.from_dataset chooses a loss, which a saved model cannot. Give it as model.loss."
        )
    return model, dataset, remarks


def fit(run: TrainingRun, validation: Actuals) -> Fitted:
    ends = run.splits.train_end
    model, dataset, _ = untrained(run, run.panel, ends)
    with_spread, batches = _spread_fitter(model, run.panel, ends), _batches_per_epoch(run)
    scored = Validation(validation, np.arange(len(validation.series)), run.objective)
    size = training.even_batch_size(len(validation.series), model.batch_size())
    validation_loader = _validate_on(run, model, scored, size, with_spread)
    trainer = training.fit_trainer(run)
    _train(run, trainer, model.network, training_loader(run, model.network, dataset, batches), validation_loader)
    model = with_spread()
    forecast = training.best_forecast(run, trainer, model, scored, size)
    fitted: Any = training.fit_result(run, trainer, model, batches, forecast)
    return replace(fitted, model=replace(fitted.model, memo=Memo()))


def refit(run: TrainingRun, model: LibraryModel, ends: np.ndarray) -> LibraryModel:
    encoding, dataset = model.encoding.fitted(run.panel, ends)
    weights = {name: tensor.cpu() for name, tensor in model.network.state_dict().items()}
    model = replace(model, encoding=encoding, spread=None, mean=None, memo=Memo())
    model = model.with_network(_for_training(model_class(model.config)), weights, training=True)
    trainer, batches, steps = training.refit_trainer(run, _batches_per_epoch(run))
    schedule = run.trainer.schedule
    model.network.rate_factor = lambda step: schedule.refit_rate * schedule.rate_factor(step, steps)
    _train(run, trainer, model.network, training_loader(run, model.network, dataset, batches))
    training.after_refit(run, model.network)
    return training.with_mean(run, _spread_fitter(model, run.panel, ends)(), ends)


def update(run: TrainingRun, model: LibraryModel, ends: np.ndarray) -> LibraryModel:
    return refit(training.as_update(run), model, ends)


def _for_training(kind: type) -> type:
    return type(kind.__name__, (_Trained, kind), {})


def _train(run: TrainingRun, trainer: Any, network: Any, *loaders: DataLoader) -> None:
    network.adapt(run.trial.device, run.trainer.lightning_precision, run.trainer.deterministic)
    with network.fitting_in(run) if isinstance(network, FusableTFT) else nullcontext():
        trainer.fit(network, *loaders)
    network.to(run.trial.device)  # Lightning has moved it to the CPU.


def _batches_per_epoch(run: TrainingRun) -> int:
    trainer = replace(run.trainer, length_factor=run.trainer.length_factor * run.config.epoch_factor)
    return trainer.batches_per_epoch(run.panel, run.splits.train_end, run.batch_size)


def training_loader(run: TrainingRun, network: Any, dataset: ptf.TimeSeriesDataSet, batches: int) -> DataLoader:
    sampler: Any = RandomSampler(dataset, num_samples=batches * run.batch_size)
    sampler = list(sampler) if run.trainer.overfit_batches else sampler
    if isinstance(network.loss, ptf.MASE):  # It fails on weights, so it is trained on the values that fill the gaps.
        dataset.data["weight"] = None
    return vectorised(dataset.to_dataloader(batch_size=run.batch_size, sampler=sampler, shuffle=False, drop_last=False))


def _validate_on(
    run: TrainingRun, model: LibraryModel, scored: Validation, size: int, with_spread: Callable[[], Any]
) -> DataLoader:
    """Give the network the hooks that score it as every family is scored. The loader numbers the batches."""
    batches = list(model.batches(run.panel, scored.actuals.series, scored.actuals.origins, size))
    places, network = torch.from_numpy(scored.rows), model.network
    forecasts: list[tuple[torch.Tensor, torch.Tensor]] = []

    def before_validation() -> None:
        nonlocal model
        model = with_spread()

    def forecast_windows(number: int) -> None:
        quantiles = torch.from_numpy(model.quantiles(batches[number]))
        forecasts.append((places.split(size)[number].to(network.device), quantiles.to(network.device)))

    network.before_validation, network.forecast_windows = before_validation, forecast_windows
    network.score_forecasts = lambda: scored.log(network, run.trial.gather, forecasts, model.config.levels)
    return DataLoader(range(len(batches)), collate_fn=min)  # type: ignore[arg-type]


def _spread_fitter(model: LibraryModel, panel: Panel, ends: np.ndarray) -> Callable[[], LibraryModel]:
    """A function that gives a model with a point loss the quantiles of its errors, for the weights that it has then."""
    if not is_point(model.network):
        return lambda: model
    series, origins = (one[:: 1 + len(one) // _SPREAD_WINDOWS] for one in whole_windows(panel, ends))
    batches = list(model.batches(panel, series, origins))
    actual = observe(panel, series, origins[:, None] + np.arange(panel.schema.horizon), ends[series])
    scales = np.concatenate([window_scales(batch) for batch in batches])

    def with_spread() -> LibraryModel:
        model.network.eval()
        errors = actual - np.concatenate([model.quantiles(batch)[..., 0] for batch in batches])
        return replace(model, spread=error_quantiles(errors, scales, model.config.levels.values, model.config.pooling))

    return with_spread
