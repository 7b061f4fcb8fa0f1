"""A TFT as an `Explainable` model: its variable selection weights and its attention."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from tftexp.forecast.base import Linear
from tftexp.forecast.features.batches import EFFECT
from tftexp.forecast.models.base import Explanation
from tftexp.forecast.models.neural import NeuralModel
from tftexp.forecast.models.tft.network import TFTNetwork

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_OUTPUTS = ("static_variables", "encoder_variables", "decoder_variables", "encoder_attention")


class TFTModel(NeuralModel):
    network: TFTNetwork

    @torch.no_grad()
    def explain(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Explanation:
        tft, spec = self.network.tft, self.network.spec
        sums = dict.fromkeys(_OUTPUTS, torch.zeros((), device=tft.device))
        for batch in self.batches(panel, series, origins, with_attention=True):
            output = self.network.with_attention(batch)
            sums = {name: sums[name] + output[name].double().flatten(0, -2).sum(dim=0) for name in _OUTPUTS}
        static, past, future, attention = ((total / total.sum()).cpu().numpy() for total in sums.values())

        names = [*tft.hparams["x_reals"], *tft.hparams["x_categoricals"]]
        labels = dict(zip(names, (variable.label for variable in (*spec.reals, *spec.categoricals)), strict=True))

        effect, shares = f"{self.preprocessor.target}, {EFFECT}", self._effect_shares(panel, series, origins)

        def by_label(group: list[str], weights: np.ndarray) -> dict[str, float]:
            labelled: dict[str, float] = {}
            for name, weight in zip(group, weights, strict=True):
                # What the network reads through the covariates' joint effect is credited to them.
                for label, share in (shares if labels[name] == effect and shares else {labels[name]: 1.0}).items():
                    labelled[label] = labelled.get(label, 0.0) + share * float(weight)
            return labelled

        return Explanation(
            by_label(tft.static_variables, static),
            by_label(tft.encoder_variables, past),
            by_label(tft.decoder_variables, future),
            attention[::-1].copy(),
        )

    def _effect_shares(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> dict[str, float]:
        base, spec = self.preprocessor.stages.base, self.network.spec
        if not (isinstance(base, Linear) and base.learnt and (effects := base.learnt.effects)):
            return {}
        sizes = effects.sizes(panel, series, origins[:, None] + np.arange(-spec.context_length, spec.horizon))
        return {name: size / sum(sizes.values()) for name, size in sizes.items() if size}
