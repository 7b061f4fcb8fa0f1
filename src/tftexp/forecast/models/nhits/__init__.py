"""N-HiTS: stacks of perceptrons, each of which reads the history and writes the forecast at its own resolution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from tftexp.config import require
from tftexp.forecast.models.config import NetworkConfig
from tftexp.forecast.models.family import NeuralFamily

if TYPE_CHECKING:
    from tftexp.forecast.models.network import Network, NetworkSpec


@dataclass
class NHiTSConfig(NetworkConfig):
    family: str = "nhits"
    search: Any = "nhits"
    learning_rate: float = 0.002
    hidden_size: int = 128
    """Width of each block's perceptron."""
    n_stacks: int = 3
    """The first stack has the coarsest resolution, and the last has every step."""
    n_blocks: int = 1
    """Blocks in each stack."""
    n_layers: int = 2
    """Hidden layers in each block."""
    dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check = partial(require, "model", self)
        for name in ("hidden_size", "n_stacks", "n_blocks", "n_layers"):
            check(name, getattr(self, name) >= 1, "1 or more")
        check("dropout", 0 <= self.dropout < 1, "at least 0 and below 1")


class NHiTSFamily(NeuralFamily):
    name, config, title = "nhits", NHiTSConfig, "N-HiTS"
    requirements = (*NeuralFamily.requirements, "pytorch-forecasting")
    preload = (*NeuralFamily.preload, "tftexp.forecast.models.nhits.network")

    def build_network(self, config: NHiTSConfig, spec: NetworkSpec) -> Network:
        from tftexp.forecast.models.nhits.network import NHiTSNetwork

        return NHiTSNetwork(spec, config)


FAMILY = NHiTSFamily()
