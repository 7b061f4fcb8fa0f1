"""pytorch-forecasting's ("upstream") TFT with a second, quicker forward pass. Both use the same checkpoints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from pytorch_forecasting import TemporalFusionTransformer
from torch import Tensor, nn

from tftexp import torch_internals
from tftexp.files import atomic
from tftexp.models.tft.fused import blocks
from tftexp.models.tft.fused.continuous import Folded, fold
from tftexp.models.tft.fused.flat_params import FlatLayout, Weights
from tftexp.models.tft.fused.replay import Function, StepCache
from tftexp.models.tft.fused.selection import Selection

_SELECTIONS = ("static_variable_selection", "encoder_variable_selection", "decoder_variable_selection")
_INPUTS = ("encoder_cont", "encoder_cat", "encoder_lengths", "decoder_cont", "decoder_cat", "decoder_lengths")
_CONTEXTS = ("variable_selection", "initial_hidden_lstm", "initial_cell_lstm", "enrichment")
# These update each weight independently, so one flat tensor gives the same result as many.
_OPTIMIZERS = ("adam", "adamw", "sgd", "adadelta", "adagrad", "adamax", "nadam", "radam", "rmsprop")


class FusableTFT(TemporalFusionTransformer):
    """The upstream model until `fuse` is called."""

    packing: FlatLayout | None = None
    """Set once fused."""
    selections: Any
    prescaler_order: Tensor
    widening: Tensor
    _step_cache: StepCache | None = None
    _compact = False

    def unsupported_reason(self) -> str | None:
        """What keeps this model from being fused, if anything."""
        settings = self.hparams
        optimizer = self.optimizer or settings["optimizer"]
        reasons = {
            "shared single-variable networks": settings["share_single_variable_networks"],
            "numeric variables of different widths": len({one.out_features for one in self.prescalers.values()}) > 1,
            "monotone constraints": settings["monotone_constraints"],
            "windows with no history": (self.dataset_parameters or {}).get("min_encoder_length") == 0,
            "a loss with weights of its own": list(self.loss.parameters()),
            "frozen weights": not all(parameter.requires_grad for parameter in self.parameters()),
            "an optimiser that may treat each tensor as a whole": str(optimizer).lower() not in _OPTIMIZERS,
            "logging of gradients or embeddings": settings["log_interval"] > 0,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def fuse(self) -> Self:
        """Swap the layers for one parameter, `flat`, if that is supported. Call it before making an optimiser."""
        if self.packing is not None or self.unsupported_reason():
            return self
        selections = [Selection(self, name) for name in _SELECTIONS]
        stacks: dict[str, Any] = {
            "prescalers": list(self.prescalers.values()),
            "static_contexts": [getattr(self, f"static_context_{name}") for name in _CONTEXTS],
            "multihead_attn.q_layers": list(self.multihead_attn.q_layers),
            "multihead_attn.k_layers": list(self.multihead_attn.k_layers),
        }
        reals = [(one.name, name) for one in selections for name in one.reals]
        stacks["numbers"] = [getattr(self, selection).single_variable_grns[name] for selection, name in reals]
        order = torch.tensor([list(self.prescalers).index(name) for _, name in reals], device=self.device)
        size = next((one.out_features for one in self.prescalers.values()), 1)
        self.packing = FlatLayout(self, stacks)
        flat = self.packing.pack(dict(self.named_parameters()))
        for name in torch_internals.child_names(self):
            if name not in ("loss", "logging_metrics"):
                delattr(self, name)
        self.flat = nn.Parameter(flat)
        self.selections = nn.ModuleList(selections).to(flat)
        self.register_buffer("prescaler_order", order, persistent=False)
        self.register_buffer(
            "widening", blocks.interpolation(size, self.hparams["hidden_size"]).to(flat), persistent=False
        )
        return self

    @contextmanager
    def fitting(self, *, compact: bool, cuda_graphs: bool = False) -> Iterator[None]:
        """Speed a fused model up for the duration of a fit.

        Training steps are recorded and played back by a `StepCache`. With `compact`, checkpoints hold the one flat
        tensor, which is ten times as quick to save; `expand` turns one into the upstream form.
        """
        self._step_cache, self._compact = StepCache(cuda_graphs), compact
        try:
            yield
        finally:
            self._step_cache, self._compact = None, False

    def expand(self, source: Path, target: Path, *, optimizer: bool) -> None:
        """Copy a checkpoint, converting the weights and optionally the optimiser's state to the upstream form."""
        checkpoint = torch.load(source, "cpu", weights_only=False)
        if self.packing is not None and self.packing.name in checkpoint["state_dict"]:
            checkpoint["state_dict"].update(self.packing.unpack(checkpoint["state_dict"].pop(self.packing.name)))
            if optimizer:
                checkpoint["optimizer_states"] = list(
                    map(self.packing.unpack_optimizer, checkpoint["optimizer_states"])
                )
        elif source == target:
            return
        with atomic(target) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)

    def forward(self, x: dict[str, Tensor]) -> Any:
        if self.packing is None:
            return super().forward(x)
        inputs = [x[name] for name in _INPUTS]
        compute: Function = self._compute
        sizes, (windows, context_length, variables) = self.hparams["output_size"], x["encoder_cont"].shape
        if self._step_cache is not None and self.training:
            activations = (
                windows * (context_length + x["decoder_cont"].shape[1]) * self.hparams["hidden_size"] * (variables + 8)
            )
            compute = self._step_cache.get(compute, self.flat, inputs, activations)
        output, attention, static, past, future = compute(self.flat, *inputs)
        prediction = list(output.split(list(sizes), dim=-1)) if self.n_targets > 1 else output
        return self.to_network_output(
            prediction=self.transform_output(prediction, target_scale=x["target_scale"]),
            encoder_attention=attention[..., :context_length],
            decoder_attention=attention[..., context_length:],
            static_variables=static[:, 0] if self.selections[0].count else static[:, 0, 0],
            encoder_variables=past,
            decoder_variables=future,
            decoder_lengths=x["decoder_lengths"],
            encoder_lengths=x["encoder_lengths"],
        )

    def _compute(self, flat: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        """All targets' outputs side by side, the attention, and the static, past and future selection weights."""
        assert self.packing is not None
        x = dict(zip(_INPUTS, inputs, strict=True))
        settings, weights = self.hparams, self.packing.weights(flat)
        rate = settings["dropout"] if self.training else 0.0
        context_length, horizon = x["encoder_cont"].shape[1], x["decoder_cont"].shape[1]
        steps = torch.arange(max(context_length, horizon), device=flat.device)[:, None]
        past_padding, future_padding = (
            steps[:context_length] >= x["encoder_lengths"],
            steps[:horizon] >= x["decoder_lengths"],
        )

        # Some of these layers subtract nearly equal numbers, so only their widest tensors have the working type.
        dtype = blocks.working_type(flat)
        with torch.autocast(flat.device.type, enabled=False):
            select_static, select_past, select_future = map(
                partial, self.selections, [weights] * 3, self._fold(weights)
            )
            static, static_weights = select_static(
                x["encoder_cont"][:, :1], x["encoder_cat"][:, :1], None, rate, flat.dtype
            )
            contexts = blocks.gated_residual(weights["static_contexts"], static.expand(len(_CONTEXTS), -1, -1), rate)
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
        output, attention = blocks.attention(weights["multihead_attn"], enriched, mask, settings["mask_bias"], rate)
        output = blocks.gate_norm(weights["post_attn_gate_norm"], output, enriched[context_length:], rate)
        output = blocks.gated_residual(weights["pos_wise_ff"], output, rate)
        output = blocks.gate_norm(weights["pre_output_gate_norm"], output, decoded, 0.0).transpose(0, 1)
        return _project(weights["output_layer"], output), attention, static_weights, past_weights, future_weights

    def _fold(self, weights: Weights) -> Sequence[Folded | None]:
        """The folded weights of the numeric variables, for each selection network."""
        if "numbers" not in weights:
            return [None] * len(_SELECTIONS)
        folded = fold(weights["numbers"], weights["prescalers"], self.prescaler_order, self.widening)
        return folded.split([len(one.reals) for one in self.selections])

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.packing is not None:
            flat = destination.pop(f"{prefix}flat")
            views = {self.packing.name: flat} if self._compact else self.packing.unpack(flat)
            destination.update({prefix + name: view for name, view in views.items()})

    def _load_from_state_dict(self, state: Any, prefix: str, *arguments: Any) -> None:
        if self.packing is not None and prefix + self.packing.name in state:
            state[f"{prefix}flat"] = state.pop(prefix + self.packing.name)
        elif self.packing is not None:
            _, _, missing, _, errors = arguments
            state[f"{prefix}flat"] = flat = self.flat.detach().clone()
            for name, view in self.packing.unpack(flat).items():
                given = state.pop(prefix + name, None)
                if given is None:
                    missing.append(prefix + name)
                elif given.shape != view.shape:
                    errors.append(f"size mismatch for {prefix}{name}: got {given.shape}, the model has {view.shape}.")
                else:
                    view.copy_(given.detach())
        super()._load_from_state_dict(state, prefix, *arguments)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Split the optimiser's state by upstream parameter, so that the upstream class can resume from it."""
        super().on_save_checkpoint(checkpoint)
        if self.packing is not None and "optimizer_states" in checkpoint and not self._compact:
            checkpoint["optimizer_states"] = [
                self.packing.unpack_optimizer(one) for one in checkpoint["optimizer_states"]
            ]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.packing and "optimizer_states" in checkpoint and self.packing.name not in checkpoint["state_dict"]:
            checkpoint["optimizer_states"] = [
                self.packing.pack_optimizer(one) for one in checkpoint["optimizer_states"]
            ]


def _project(layer: Weights, x: Tensor) -> Tensor:
    """With several targets, there is an output layer for each."""
    if "weight" in layer:
        return blocks.linear(layer, x)
    return torch.cat([blocks.linear(one, x) for one in layer.values()], dim=-1)
