"""pytorch-forecasting's ("upstream") TFT with a second, quicker forward pass. Both use the same checkpoints."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from pytorch_forecasting import TemporalFusionTransformer
from torch import Tensor, nn

from tftexp import torch_internals
from tftexp.files import atomic
from tftexp.forecast.models.tft.fused.flat_params import FlatLayout
from tftexp.forecast.models.tft.fused.graphs import Function, Graphs
from tftexp.forecast.models.tft.fused.layers import INPUTS, SELECTIONS, Layers
from tftexp.forecast.models.tft.native.passes import CompiledLayers

if TYPE_CHECKING:
    from tftexp import Trial
    from tftexp.forecast.models.family import TrainingRun

# These update each weight independently, so one flat tensor gives the same result as many.
_OPTIMIZERS = ("adam", "adamw", "sgd", "adadelta", "adagrad", "adamax", "nadam", "radam", "rmsprop")


class FusableTFT(TemporalFusionTransformer):
    """The upstream model until `fuse` is called."""

    packing: FlatLayout | None = None
    """Set once fused."""
    layers: Layers
    compiled: CompiledLayers
    _graphs: Graphs | None = None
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
        layers = Layers(self.hparams, [getattr(self, name).input_sizes for name in SELECTIONS], list(self.prescalers))
        self.packing = FlatLayout(
            self, {name: list(map(self.get_submodule, one)) for name, one in layers.stacks.items()}
        )
        flat = self.packing.pack(dict(self.named_parameters()))
        for name in torch_internals.child_names(self):
            if name not in ("loss", "logging_metrics"):
                delattr(self, name)
        self.flat = nn.Parameter(flat)
        self.layers = layers.to(flat)
        self.compiled = CompiledLayers(layers, self.packing.places)
        return self

    @contextmanager
    def fitting(self, *, compact: bool, cuda_graphs: bool = False) -> Iterator[None]:
        """Speed a fused model up for the duration of a fit.

        With `compact`, checkpoints hold the one flat tensor, which is ten times as quick to save; `expand` turns one
        into the upstream form.
        """
        self._graphs, self._compact = Graphs() if cuda_graphs else None, compact
        try:
            yield
        finally:
            self._graphs, self._compact = None, False

    @contextmanager
    def fitting_in(self, run: TrainingRun) -> Iterator[None]:
        """`fitting`, for the forecaster. Afterwards the trial's best checkpoint gets the upstream layer names."""
        from optuna import TrialPruned  # A served model does without it.

        # A callback may write checkpoints of its own, or copy the network, so it gets the plain step.
        has_callbacks = any(run.callbacks.values()) or run.trainer.callbacks
        try:
            with nullcontext() if has_callbacks else self.fitting(compact=True, cuda_graphs=run.trainer.cuda_graphs):
                yield
        except TrialPruned:
            self._expand_best(run.trial)
            raise
        self._expand_best(run.trial)

    def _expand_best(self, trial: Trial) -> None:
        if trial.rank == 0 and (best := trial.checkpoint_dir / "best.ckpt").exists():
            self.expand(best, best, optimizer=False)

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
        inputs = [x[name] for name in INPUTS]
        compute: Function = self._compute
        sizes, context_length = self.hparams["output_size"], x["encoder_cont"].shape[1]
        if self._graphs is not None and self.training:
            compute = self._graphs.get(compute, self.flat, inputs)
        output, attention, static, past, future = compute(self.flat, *inputs)
        prediction = list(output.split(list(sizes), dim=-1)) if self.n_targets > 1 else output
        return self.to_network_output(
            prediction=self.transform_output(prediction, target_scale=x["target_scale"]),
            encoder_attention=attention[..., :context_length],
            decoder_attention=attention[..., context_length:],
            static_variables=static[:, 0] if self.layers.selections[0].count else static[:, 0, 0],
            encoder_variables=past,
            decoder_variables=future,
            decoder_lengths=x["decoder_lengths"],
            encoder_lengths=x["encoder_lengths"],
        )

    def _compute(self, flat: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        assert self.packing is not None
        rate = self.hparams["dropout"] if self.training else 0.0
        if self.compiled.suits(flat, inputs):
            return self.compiled(flat, rate, *inputs)
        return self.layers(self.packing.weights(flat), rate, *inputs)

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
