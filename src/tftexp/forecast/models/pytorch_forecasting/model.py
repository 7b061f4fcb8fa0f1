"""An instance of one of pytorch-forecasting's classes, with its data set's encoding, as a `ForecastModel`."""

from __future__ import annotations

import inspect
import pkgutil
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import lightning
import numpy as np
import pytorch_forecasting as ptf
import safetensors.torch
import torch

from tftexp.errors import InputError
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.features.memo import Memo
from tftexp.forecast.models.base import Explanation, saving
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.models.pytorch_forecasting.arguments import column_name
from tftexp.forecast.models.pytorch_forecasting.datasets import Encoding, ForecastBatch
from tftexp.forecast.models.pytorch_forecasting.plain_data import from_plain, to_plain
from tftexp.forecast.models.pytorch_forecasting.quantiles import quantiles
from tftexp.forecast.models.tft.fused.model import FusableTFT
from tftexp.forecast.stage import to_data
from tftexp.forecast.targets import check_target, factory, instantiate, is_target

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.models.pytorch_forecasting import LibraryConfig

_WEIGHTS, _MOST_WINDOWS, _MOST_STEPS = "weights.safetensors", 256, 16_384
_BATCHES_PER_CHUNK = 8


def model_class(config: LibraryConfig) -> Any:
    check_target("model._target_", {"_target_": config.target})
    try:
        kind = pkgutil.resolve_name(config.target)
    except (AttributeError, ImportError, ValueError) as error:
        kind = error
    if not (isinstance(kind, type) and issubclass(kind, ptf.BaseModel)):
        cause = f"cannot be imported ({kind})" if isinstance(kind, Exception) else "is not such a model"
        raise InputError(
            f"model._target_={config.target} {cause}. Name a subclass of pytorch_forecasting.BaseModel, such as "
            "pytorch_forecasting.NHiTS. A tftexp.Network needs model=custom."
        )
    return FusableTFT if kind is ptf.TemporalFusionTransformer and config.fused else kind


def class_arguments(config: LibraryConfig, *, training: bool) -> dict[str, Any]:
    """The config's keys for the class, as objects."""
    given = config.arguments
    optimizer = given.pop("optimizer", None)
    arguments = instantiate("model", given)
    if training and optimizer is not None:
        arguments["optimizer"] = factory("model.optimizer", optimizer) if is_target(optimizer) else optimizer
    if config.loss is not None:
        make = factory("model.loss", config.loss)
        takes_levels = inspect.isclass(make.func) and issubclass(make.func, ptf.QuantileLoss)
        arguments["loss"] = make(**({"quantiles": list(config.levels.values)} if takes_levels else {}) | make.keywords)
    return arguments


@dataclass(frozen=True)
class LibraryModel:
    config: LibraryConfig
    encoding: Encoding
    hparams: dict[str, Any]
    """What `from_dataset` added to the config's arguments."""
    network: Any = None
    spread: list[list[float]] | None = None
    """For a point loss: [step, level], the quantiles of the errors in units of each window's scale."""
    mean: MeanRegression | None = None
    memo: Memo = field(default_factory=Memo)
    """While it is trained: for what depends on the training's panel and the encoding."""

    def with_network(
        self, kind: Any, weights: dict[str, torch.Tensor] | None = None, *, training: bool = False
    ) -> Self:
        """As `load_from_checkpoint` builds it. An embedding that has grown gets zeros for its new categories."""
        parameters = self.encoding.parameters
        arguments = class_arguments(self.config, training=training) | self.hparams
        arguments |= {"dataset_parameters": parameters, "output_transformer": parameters["target_normalizer"]}
        if "embedding_sizes" in arguments:
            labels = {name: parameters["categorical_encoders"][name].classes_ for name in arguments["embedding_sizes"]}
            sizes = {name: (len(labels[name]), width) for name, (_, width) in arguments["embedding_sizes"].items()}
            arguments |= {"embedding_labels": labels, "embedding_sizes": sizes}
        with warnings.catch_warnings(action="ignore"):
            network = kind(**arguments)
        if weights is not None:
            wanted = network.state_dict()
            network.load_state_dict({name: _padded(weight, wanted[name]) for name, weight in weights.items()})
        return replace(self, network=network.fuse() if isinstance(network, FusableTFT) else network)

    @property
    def parameter_count(self) -> int:
        return int(self.network.size())

    def batch_size(self) -> int:
        """For forecasting. It follows from the model alone, so every machine cuts the same batches."""
        steps = self.encoding.history + self.encoding.parameters["max_prediction_length"]
        return int(np.clip(_MOST_STEPS // steps, 1, _MOST_WINDOWS))

    def chunk_size(self) -> int:
        """Each call builds a TimeSeriesDataSet, which takes longer than forecasting several batches."""
        return _BATCHES_PER_CHUNK * self.batch_size()

    def batches(self, panel: Panel, series: np.ndarray, origins: np.ndarray, size: int = 0) -> Iterable[ForecastBatch]:
        arguments = np.asarray(series), np.asarray(origins), size or self.batch_size()
        if self.memo.file is None:
            return self.encoding.batches(panel, *arguments)
        return self.memo.of(*arguments).value(lambda: list(self.encoding.batches(panel, *arguments)))

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        self.network.eval()
        none = np.empty((0, panel.schema.horizon, len(self.config.levels.values)))
        parts = [self.quantiles(batch) for batch in self.batches(panel, series, origins)]
        forecast = Forecast(np.concatenate([none, *parts]), self.config.levels)
        return forecast if self.mean is None else self.mean.apply(panel, series, origins, forecast)

    def quantiles(self, batch: ForecastBatch) -> np.ndarray:
        x = ptf.move_to_device(dict(batch.x), self.network.device)
        values = batch.units[:, None, None] * quantiles(self.network, x, self.config.levels.values, self.config.samples)
        return values if self.spread is None else values + window_scales(batch)[..., None] * np.array(self.spread)

    def save(self, folder: Path) -> None:
        weights = {name: tensor.cpu().clone().contiguous() for name, tensor in self.network.state_dict().items()}
        encoding = {"dataset": to_plain(vars(self.encoding)), "hparams": to_plain(self.hparams)}
        content = {"config": self.config.to_json(), "encoding": encoding | {"loss": self.config.loss}}
        with saving(folder, self.config.family, **content, spread=self.spread, mean=to_data(self.mean)) as scratch:
            (scratch / _WEIGHTS).write_bytes(safetensors.torch.save(weights))

    @classmethod
    def load(cls, config: LibraryConfig, folder: Path, manifest: dict[str, Any], device: str) -> Self:
        kind, stored = model_class(config), manifest["encoding"]
        encoding, mean = Encoding(**from_plain(stored["dataset"])), MeanRegression.from_json(manifest["mean"])
        model = cls(config, encoding, from_plain(stored["hparams"]), None, manifest["spread"], mean)
        with torch.random.fork_rng(devices=[]):  # Initial weights must not move the caller's random state.
            model = model.with_network(kind, safetensors.torch.load((folder / _WEIGHTS).read_bytes()))
        model.network.to(device).eval()
        return model

    def export(self, panel: Panel, folder: Path) -> None:
        """A checkpoint for the class's `load_from_checkpoint`, and each series' last window as it reads it."""
        checkpoint = {"state_dict": self.network.state_dict(), "hyper_parameters": dict(self.network.hparams)}
        self.network.on_save_checkpoint(checkpoint)
        folder.mkdir()
        with (folder / "model.ckpt").open("wb") as stream:
            torch.save({**checkpoint, "pytorch-lightning_version": lightning.__version__}, stream)
        series, ends = np.arange(len(panel)), np.asarray(panel.lengths)
        firsts = np.maximum(ends - self.encoding.history - panel.schema.horizon, 0)
        frame, _, _ = self.encoding.frame(panel, series, firsts, ends, ends)
        frame.fillna(self.encoding.typical).to_parquet(folder / "input.parquet", index=False)


class ExplainedModel(LibraryModel):
    """A TemporalFusionTransformer."""

    @torch.no_grad()
    def explain(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Explanation:
        tft, schema = self.network.eval(), panel.schema
        outputs = (tft(ptf.move_to_device(x, tft.device)) for x, _ in self.batches(panel, series, origins))
        parts = [tft.interpret_output({key: value.cpu() for key, value in one.items()}, "sum") for one in outputs]
        labels = {column_name(name): name for name in (schema.target, *schema.ids, *schema.inputs)}

        def shares(key: str) -> np.ndarray:
            total = torch.stack([part[key] for part in parts]).sum(dim=0).double()
            return (total / total.sum()).numpy()

        static, past, future = (
            {labels.get(name, name): float(share) for name, share in zip(getattr(tft, key), shares(key), strict=True)}
            for key in ("static_variables", "encoder_variables", "decoder_variables")
        )
        return Explanation(static, past, future, shares("attention")[::-1].copy())


def window_scales(batch: ForecastBatch) -> np.ndarray:
    """float64[window, 1]: the mean absolute deviation of each window's history."""
    history, lengths = (batch.x[name].cpu().numpy() for name in ("encoder_target", "encoder_lengths"))
    history = np.where(np.arange(history.shape[1]) < lengths[:, None], history.astype(np.float64), np.nan)
    deviations = np.abs(history - np.nanmean(history, axis=1, keepdims=True))
    return batch.units[:, None] * np.nanmean(deviations, axis=1, keepdims=True)


def _padded(weight: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if weight.shape == like.shape:
        return weight
    return torch.cat([weight, weight.new_zeros(len(like) - len(weight), *weight.shape[1:])])
