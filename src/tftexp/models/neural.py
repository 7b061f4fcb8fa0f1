"""A trained network with its encoding: forecasts, explanations, and a folder that holds no pickle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import safetensors.torch
import torch

from tftexp.errors import InputError
from tftexp.evaluate.metrics import QUANTILES
from tftexp.features.preprocessor import Preprocessor
from tftexp.features.windows import Batch, Windows, inputs
from tftexp.files import atomic, read_json, write_json
from tftexp.models.config import ModelConfig
from tftexp.models.tft.network import Network, build_network, forecast, upstream_input

if TYPE_CHECKING:
    from tftexp.data.panel import Panel

VERSION = 1
"""Also stands for what history.py, smoothing.py, windows.py and data/calendar.py compute: saved weights fit only the
inputs that they were trained on."""
FORECAST_BATCH_SIZE = 128


@dataclass(frozen=True)
class Explanation:
    """Means over some windows. The weights of each group of inputs add up to 1."""

    static: dict[str, float]
    past: dict[str, float]
    """The inputs over the look-back, known ones included."""
    future: dict[str, float]
    attention: np.ndarray
    """float[look-back]: the share of attention that the step `i + 1` before the origin gets; adds up to 1."""


@dataclass(frozen=True)
class Model:
    config: ModelConfig
    encoding: Preprocessor
    network: Network
    quantiles: ClassVar[tuple[float, ...]] = QUANTILES

    @classmethod
    def new(cls, config: ModelConfig, encoding: Preprocessor) -> Model:
        return cls(config, encoding, build_network(config, encoding))

    def with_encoding(self, encoding: Preprocessor) -> Model:
        """A copy for `Preprocessor.extended`. Each new category starts out as the unknown one."""
        grown = Model.new(self.config, encoding)
        weights, wanted = self.network.state_dict(), grown.network.state_dict()
        for name in weights:
            if name.startswith("input_embeddings."):
                weights[name] = torch.nn.functional.pad(
                    weights[name], (0, 0, 0, len(wanted[name]) - len(weights[name]))
                )
        grown.network.load_state_dict(weights)
        return grown

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    @torch.no_grad()
    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray, linear_median: bool = False) -> np.ndarray:
        """float64[n, horizon, quantile] in the target's units, from step `origins[i]` of series `series[i]` on.

        With `linear_median`, the median is the linear forecast and the network gives only the spread about it.
        """
        batches = self._batches(panel, series, origins)
        parts = [forecast(self.network, batch, linear_median).cpu().numpy() for batch in batches]
        return np.concatenate([np.empty((0, self.encoding.horizon, len(QUANTILES))), *parts])

    @torch.no_grad()
    def explain(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Explanation:
        """The variable selection weights and the attention behind the same forecasts."""
        fields = ("static_variables", "encoder_variables", "decoder_variables", "encoder_attention")
        sums = dict.fromkeys(fields, torch.zeros(()))
        for batch in self._batches(panel, series, origins):
            output = self.network(upstream_input(batch))
            sums = {field: sums[field] + output[field].double().flatten(0, -2).sum(dim=0).cpu() for field in fields}
        static, past, future, attention = ((total / total.sum()).numpy() for total in sums.values())

        reals, categoricals = inputs(self.encoding)
        names = self.network.hparams
        variables = dict(zip([*names["x_reals"], *names["x_categoricals"]], [*reals, *categoricals], strict=True))

        def by_label(group: list[str], weights: np.ndarray) -> dict[str, float]:
            labelled: dict[str, float] = {}
            for name, weight in zip(group, weights, strict=True):
                labelled[variables[name].label] = labelled.get(variables[name].label, 0.0) + float(weight)
            return labelled

        return Explanation(
            by_label(self.network.static_variables, static),
            by_label(self.network.encoder_variables, past),
            by_label(self.network.decoder_variables, future),
            attention[::-1].copy(),
        )

    def save(self, folder: Path) -> None:
        # Copies, because the stock network shares some layers under two names and safetensors refuses shared memory.
        weights = {name: tensor.cpu().clone() for name, tensor in self.network.state_dict().items()}
        with atomic(Path(folder)) as scratch:
            scratch.mkdir()
            (scratch / "weights.safetensors").write_bytes(safetensors.torch.save(weights))
            config = {key: value for key, value in asdict(self.config).items() if key != "search"}
            content = {"config": config, "encoding": self.encoding.to_json()}
            write_json(scratch / "model.json", content, version=VERSION)

    @classmethod
    def load(cls, folder: Path) -> Model:
        """Load on the CPU, wherever it was trained."""
        folder = Path(folder)
        try:
            content = read_json(folder / "model.json", version=VERSION)
            # Building draws initial weights, which must not move the caller's random state.
            with torch.random.fork_rng(devices=[]):
                model = cls.new(ModelConfig(**content["config"]), Preprocessor.from_json(content["encoding"]))
            model.network.load_state_dict(safetensors.torch.load((folder / "weights.safetensors").read_bytes()))
        except (OSError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{folder} is not a whole tftexp model ({cause}). Restore it from a copy.") from error
        return model

    def _batches(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Iterator[Batch]:
        self.network.eval()
        windows, device = Windows(panel, self.encoding), self.network.device
        series, origins = np.asarray(series, dtype=np.int64), np.asarray(origins, dtype=np.int64)
        for start in range(0, len(series), FORECAST_BATCH_SIZE):
            part = slice(start, start + FORECAST_BATCH_SIZE)
            yield Batch(*(tensor.to(device) for tensor in windows.cut(series[part], origins[part])))
