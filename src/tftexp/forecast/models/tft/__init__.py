"""The Temporal Fusion Transformer: the default family, and the one that explains its forecasts."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from tftexp.config import require
from tftexp.forecast.models.config import NetworkConfig
from tftexp.forecast.models.family import NeuralFamily, TrainingRun
from tftexp.forecast.models.tft.native import library

if TYPE_CHECKING:
    from pathlib import Path

    from tftexp.forecast.models.base import ForecastModel, LoadOptions
    from tftexp.forecast.models.network import Network, NetworkSpec
    from tftexp.forecast.models.neural import NeuralModel


@dataclass
class TFTConfig(NetworkConfig):
    family: str = "tft"
    search: Any = "tft"
    hidden_size: int = 16
    """Width of the LSTMs, the attention and the gated blocks."""
    hidden_continuous_size: int = 8
    """Width to which each numeric input is expanded."""
    attention_head_size: int = 2
    """Number of attention heads, at most `hidden_size`."""
    lstm_layers: int = 1
    dropout: float = 0.1
    fused: bool = True
    """Compute the network with tftexp's fused step. False runs pytorch-forecasting's: the same function, slower."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check = partial(require, "model", self)
        for name in ("hidden_size", "hidden_continuous_size"):
            # Layer norm maps a single feature to a constant, so a width of 1 would ignore every input.
            check(name, getattr(self, name) >= 2, "2 or more")
        heads_fit = 1 <= self.attention_head_size <= self.hidden_size
        check("attention_head_size", heads_fit, f"1 to model.hidden_size ({self.hidden_size})")
        check("lstm_layers", self.lstm_layers >= 1, "1 or more")
        check("dropout", 0 <= self.dropout < 1, "at least 0 and below 1")


class TFTFamily(NeuralFamily):
    name, config, title = "tft", TFTConfig, "TFT"
    requirements = (*NeuralFamily.requirements, "pytorch-forecasting")
    preload = (*NeuralFamily.preload, "tftexp.forecast.models.tft.network", "tftexp.forecast.models.tft.explain")
    explains = True

    def prepare(self, config: TFTConfig) -> str | None:
        return library.SLOWER if config.fused and not library.compiler() else None

    def load(self, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> ForecastModel:
        if not (options.forecast_only and manifest["config"].get("fused", True)):
            return super().load(folder, manifest, options)
        from tftexp.forecast.models.neural import NeuralModel
        from tftexp.forecast.models.tft.frozen import FrozenTFT

        return NeuralModel.read(self, folder, manifest, FrozenTFT)

    def model_class(self) -> type[NeuralModel]:
        from tftexp.forecast.models.tft.explain import TFTModel

        return TFTModel

    def attention_bytes(self, config: TFTConfig, asked: bool) -> int:
        return 20 * config.attention_head_size if asked or not config.fused else 0

    def build_network(self, config: TFTConfig, spec: NetworkSpec) -> Network:
        from tftexp.forecast.models.tft.network import TFTNetwork

        return TFTNetwork(spec, config)

    def training_context(self, network: Any, run: TrainingRun) -> AbstractContextManager[None]:
        return network.tft.fitting_in(run)


FAMILY = TFTFamily()
