"""A config and a batch under the names that pytorch-forecasting's TFT gives them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tftexp.forecast.features.batches import Batch
    from tftexp.forecast.models.network import NetworkSpec
    from tftexp.forecast.models.tft import TFTConfig


def layer_settings(config: TFTConfig, spec: NetworkSpec) -> dict[str, Any]:
    # Variables are numbered, since a module's name cannot hold the dots that a column's may.
    reals = {f"real{index}": one for index, one in enumerate(spec.reals)}
    categoricals = {f"categorical{index}": one for index, one in enumerate(spec.categoricals)}
    arguments: dict[str, Any] = {}
    for kind, variables in (("reals", reals), ("categoricals", categoricals)):
        arguments[f"x_{kind}"] = list(variables)
        arguments[f"static_{kind}"] = [name for name, one in variables.items() if one.role == "static"]
        arguments[f"time_varying_{kind}_encoder"] = [name for name, one in variables.items() if one.role != "static"]
        arguments[f"time_varying_{kind}_decoder"] = [name for name, one in variables.items() if one.role == "known"]
    return arguments | {
        "hidden_size": config.hidden_size,
        "hidden_continuous_size": config.hidden_continuous_size,
        "attention_head_size": config.attention_head_size,
        "lstm_layers": config.lstm_layers,
        "dropout": config.dropout,
        "max_encoder_length": spec.context_length,
        "embedding_sizes": {name: (one.cardinality, one.embedding_size) for name, one in categoricals.items()},
        "embedding_paddings": list(categoricals),
        "causal_attention": True,
        "share_single_variable_networks": False,
        "output_size": len(spec.levels),
        # The default of -1e9 overflows half precision.
        "mask_bias": -math.inf,
    }


def upstream_input(batch: Batch) -> dict[str, Any]:
    """The batch as the upstream `forward` takes it."""
    count, horizon = batch.base.shape
    context = batch.reals.shape[1] - horizon
    return {
        "encoder_cont": batch.reals[:, :context],
        "decoder_cont": batch.reals[:, context:],
        "encoder_cat": batch.categoricals[:, :context],
        "decoder_cat": batch.categoricals[:, context:],
        "encoder_lengths": batch.rows.new_full((count,), context),
        "decoder_lengths": batch.rows.new_full((count,), horizon),
        "target_scale": None,
    }
