"""A variable selection network: its categorical variables, its selection weights, and the weighted sum.

Tensors here are [features, position], because the features are too few to fill a CPU's vector loops. A position is
`time * batch size + window`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tftexp.forecast.models.tft.fused import blocks
from tftexp.forecast.models.tft.fused.continuous import Folded, mix_continuous
from tftexp.forecast.models.tft.fused.flat_params import Weights


class Selection(nn.Module):
    """It holds only constants: which columns are read, and the upstream interpolations as matrices."""

    real_columns: Tensor

    def __init__(
        self, name: str, input_sizes: Mapping[str, int], reals: list[str], settings: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.name, self.width, groups = name, settings["hidden_size"], settings.get("categorical_groups", {})
        self.reals = [variable for variable in input_sizes if variable in reals]
        self.categoricals = {
            variable: [settings["x_categoricals"].index(one) for one in groups.get(variable, [variable])]
            for variable in input_sizes
            if variable not in self.reals
        }
        """The columns of each; those of a group have their embeddings added up."""
        self.padded = set(settings["embedding_paddings"]) - set(groups)
        self.count = len(input_sizes)
        columns = torch.tensor([settings["x_reals"].index(one) for one in self.reals]).long()
        self.register_buffer("real_columns", columns, persistent=False)
        resampled = {(input_sizes[variable], self.width) for variable in self.categoricals}
        for sizes in [*sorted(resampled), (sum(input_sizes.values()), self.count)] if self.count else ():
            self.register_buffer("from_{}_to_{}".format(*sizes), blocks.interpolation(*sizes), persistent=False)

    def forward(
        self,
        weights: Weights,
        folded: Folded | None,
        reals: Tensor,
        codes: Tensor,
        context: Tensor | None,
        rate: float,
        wide: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        """The embedding, [time, batch, width], and the selection weights, [batch, time, 1, variable].

        `reals` and `codes` are [batch, time, column]. `wide` is the type of the embedding, and of its parts.
        """
        batch, steps, _ = reals.shape
        dtype = weights["static_contexts"]["fc1"]["bias"].dtype
        output = reals.new_zeros(steps * batch, self.width, dtype=wide)
        selection_weights = output.new_ones(self.count, steps * batch, dtype=dtype)
        own = weights.get(self.name, {})
        x = reals.permute(2, 1, 0).index_select(0, self.real_columns).flatten(1).to(dtype)
        prescalers = folded.prescalers if folded is not None and self.reals else None
        embedded = [self._embed(weights, variable, codes, wide) for variable in self.categoricals]

        if self.count > 1:
            inputs = torch.cat([*(vectors.T for vectors, _ in embedded), x])
            selection_weights = self._selection_weights(own["flattened_grn"], inputs, prescalers, context, rate)
        categorical_weights, real_weights = selection_weights.to(wide).split([len(embedded), len(self.reals)])
        if folded is not None and self.reals:
            output = mix_continuous(folded, x, real_weights, rate)
        for (_, values), weight in zip(embedded, categorical_weights, strict=True):
            output = torch.addcmul(output, values, weight[:, None])
        return output.view(steps, batch, self.width), selection_weights.view(self.count, 1, steps, batch).permute(
            3, 2, 1, 0
        )

    def _embed(self, weights: Weights, variable: str, codes: Tensor, wide: torch.dtype) -> tuple[Tensor, Tensor]:
        """A categorical variable's embedding and what its own network makes of that, both [position, features]."""
        table = weights["input_embeddings"]["embeddings"][variable]["weight"]
        if variable in self.padded:
            table = torch.cat([table[:1].detach(), table[1:]])
        first, *others = (codes[..., column].T.flatten() for column in self.categoricals[variable])
        vectors = sum((table.index_select(0, rows) for rows in others), table.index_select(0, first))
        layer = weights[self.name]["single_variable_grns"][variable]
        on_table = not others and len(table) < len(first)
        resampled = (table if on_table else vectors) @ self._resampler(layer, table.shape[1], self.width)
        values = F.layer_norm(resampled, (self.width,), layer["norm"]["weight"], layer["norm"]["bias"])
        return vectors, (values.index_select(0, first) if on_table else values).to(wide)

    def _selection_weights(
        self, layer: Weights, inputs: Tensor, prescalers: Tensor | None, context: Tensor | None, rate: float
    ) -> Tensor:
        """The selection weights, [variable, position], from the embeddings and the raw numbers."""
        inner, total = layer["fc1"]["weight"].shape
        # The first layer and the skip path are both linear in the input, so one matrix does both and the prescaling.
        matrix = torch.cat([layer["fc1"]["weight"], self._resampler(layer.get("resample_norm"), total, self.count).T])
        bias = F.pad(layer["fc1"]["bias"], (0, self.count))
        if prescalers is not None:
            variables, size, _ = prescalers.shape
            embeddings, numbers = matrix.split([total - variables * size, variables * size], dim=1)
            slopes, offsets = torch.bmm(numbers.view(-1, variables, size).transpose(0, 1), prescalers).unbind(2)
            matrix, bias = torch.cat([embeddings, slopes.T], dim=1), bias + offsets.sum(dim=0)
        hidden, skip = torch.addmm(bias[:, None], matrix, inputs).split([inner, self.count])
        if context is not None:
            offset = layer["context"]["weight"] @ context.T.to(hidden.dtype)
            hidden = (hidden.view(inner, -1, len(context)) + offset[:, None]).flatten(1)
        if "resample_norm" in layer:
            skip = _norm(layer["resample_norm"]["norm"], skip)
        hidden = blocks.dropout(_linear(layer["fc2"], F.elu(hidden)), rate)
        gated = F.glu(_linear(layer["gate_norm"]["glu"]["fc"], hidden), dim=0)
        return _norm(layer["gate_norm"]["add_norm"]["norm"], gated + skip).softmax(dim=0)

    def _resampler(self, layer: Weights | None, size: int, new_size: int) -> Tensor:
        matrix = getattr(self, f"from_{size}_to_{new_size}")
        return matrix if layer is None else blocks.resampler(layer, matrix)


def _linear(layer: Weights, x: Tensor) -> Tensor:
    return torch.addmm(layer["bias"][:, None], layer["weight"], x)


def _norm(layer: Weights, x: Tensor) -> Tensor:
    centred = x - x.mean(dim=0)
    normalised = centred * ((centred * centred).mean(dim=0) + blocks.EPSILON).rsqrt()
    return torch.addcmul(layer["bias"][:, None], normalised, layer["weight"][:, None])
