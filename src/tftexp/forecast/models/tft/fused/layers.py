"""The whole forward pass, as a function of the weights. It needs neither the upstream library nor Lightning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tftexp.forecast.models.tft.fused import blocks
from tftexp.forecast.models.tft.fused.continuous import Folded, fold
from tftexp.forecast.models.tft.fused.flat_params import Weights
from tftexp.forecast.models.tft.fused.selection import Selection

SELECTIONS = ("static_variable_selection", "encoder_variable_selection", "decoder_variable_selection")
INPUTS = ("encoder_cont", "encoder_cat", "encoder_lengths", "decoder_cont", "decoder_cat", "decoder_lengths")
CONTEXTS = ("variable_selection", "initial_hidden_lstm", "initial_cell_lstm", "enrichment")
_LARGE_ATTENTION = 1 << 16


class Layers(nn.Module):
    """It holds only constants. `settings` are the upstream hyperparameters."""

    selections: Any
    prescaler_order: Tensor
    widening: Tensor
    returns_attention = True
    """If not, all windows must have the full length, and the attention weights that it returns may be empty."""

    def __init__(self, settings: Mapping[str, Any], input_sizes: Sequence[Mapping[str, int]], reals: list[str]) -> None:
        """`input_sizes` has the width of each variable of each of `SELECTIONS`. `reals` are those with a prescaler."""
        super().__init__()
        self.settings = settings
        named = zip(SELECTIONS, input_sizes, strict=True)
        self.selections = nn.ModuleList(Selection(name, sizes, reals, settings) for name, sizes in named)
        numbers = [(one.name, name) for one in self.selections for name in one.reals]
        self.stacks = {
            "prescalers": [f"prescalers.{name}" for name in reals],
            "static_contexts": [f"static_context_{name}" for name in CONTEXTS],
            **{
                stack: [f"{stack}.{head}" for head in range(settings["attention_head_size"])]
                for stack in ("multihead_attn.q_layers", "multihead_attn.k_layers")
            },
            "numbers": [f"{selection}.single_variable_grns.{name}" for selection, name in numbers],
        }
        """The upstream modules whose weights `forward` takes with a new first dimension, under these names."""
        size = next((sizes[name] for sizes in input_sizes for name in reals if name in sizes), 1)
        self.register_buffer(
            "prescaler_order", torch.tensor([reals.index(name) for _, name in numbers]), persistent=False
        )
        self.register_buffer("widening", blocks.interpolation(size, settings["hidden_size"]), persistent=False)

    def forward(self, weights: Weights, rate: float, *inputs: Tensor) -> tuple[Tensor, ...]:
        """All targets' outputs side by side, the attention, and the static, past and future selection weights."""
        x = dict(zip(INPUTS, inputs, strict=True))
        settings, like = self.settings, self.widening
        context_length, horizon = x["encoder_cont"].shape[1], x["decoder_cont"].shape[1]
        steps = torch.arange(max(context_length, horizon), device=like.device)[:, None]
        past_padding, future_padding = (
            steps[:context_length] >= x["encoder_lengths"],
            steps[:horizon] >= x["decoder_lengths"],
        )

        # Some of these layers subtract nearly equal numbers, so only their widest tensors have the working type.
        dtype = blocks.working_type(like)
        with torch.autocast(like.device.type, enabled=False):
            select_static, select_past, select_future = map(
                partial, self.selections, [weights] * 3, self._fold(weights)
            )
            static, static_weights = select_static(
                x["encoder_cont"][:, :1], x["encoder_cat"][:, :1], None, rate, like.dtype
            )
            contexts = blocks.gated_residual(weights["static_contexts"], static.expand(len(CONTEXTS), -1, -1), rate)
            for_selection, hidden, cell, for_enrichment = contexts.unbind()
            past, past_weights = select_past(x["encoder_cont"], x["encoder_cat"], for_selection, rate, dtype)
            future, future_weights = select_future(x["decoder_cont"], x["decoder_cat"], for_selection, rate, dtype)

        encoded, decoded = past, future
        last = (x["encoder_lengths"] - 1)[None, :, None].expand(1, -1, past.shape[-1])
        for depth in range(settings["lstm_layers"]):
            if depth:
                encoded, decoded = blocks.dropout(encoded, rate), blocks.dropout(decoded, rate)
            encoded, last_cell = blocks.lstm(weights["lstm_encoder"], depth, encoded, past_padding, (hidden, cell))
            state = encoded.gather(0, last)[0], last_cell
            decoded, _ = blocks.lstm(weights["lstm_decoder"], depth, decoded, future_padding, state)
        gate, add_norm = weights["post_lstm_gate_encoder"], weights["post_lstm_add_norm_encoder"]
        encoded = blocks.gate_add_norm(gate, add_norm, encoded, past, rate)
        decoded = blocks.gate_add_norm(gate, add_norm, decoded, future, rate)

        enriched = blocks.gated_residual(
            weights["static_enrichment"], torch.cat([encoded, decoded]), rate, for_enrichment
        )
        future_mask = (
            steps[:horizon] <= steps[:horizon].T if settings["causal_attention"] else future_padding.T[:, None]
        )
        shape = (len(hidden), horizon, -1)
        mask = torch.cat([past_padding.T[:, None].expand(shape), future_mask.expand(shape)], dim=2)
        if not self.returns_attention and horizon * (context_length + horizon) >= _LARGE_ATTENTION:
            output, attention = blocks.attention_without_weights(weights["multihead_attn"], enriched, mask[0], rate)
        else:
            output, attention = blocks.attention(weights["multihead_attn"], enriched, mask, settings["mask_bias"], rate)
        output = blocks.gate_norm(weights["post_attn_gate_norm"], output, enriched[context_length:], rate)
        output = blocks.gated_residual(weights["pos_wise_ff"], output, rate)
        output = blocks.gate_norm(weights["pre_output_gate_norm"], output, decoded, 0.0).transpose(0, 1)
        return _project(weights["output_layer"], output), attention, static_weights, past_weights, future_weights

    def _fold(self, weights: Weights) -> Sequence[Folded | None]:
        """The folded weights of the numeric variables, for each selection network."""
        if "numbers" not in weights:
            return [None] * len(SELECTIONS)
        folded = fold(weights["numbers"], weights["prescalers"], self.prescaler_order, self.widening)
        return folded.split([len(one.reals) for one in self.selections])


def _project(layer: Weights, x: Tensor) -> Tensor:
    """With several targets, there is an output layer for each."""
    if "weight" in layer:
        return blocks.linear(layer, x)
    return torch.cat([blocks.linear(one, x) for one in layer.values()], dim=-1)
