"""pytorch-forecasting's N-HiTS as a `Network`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pytorch_forecasting.models.nhits.sub_modules import NHiTS
from torch import nn

from tftexp.forecast.models.network import Network, NetworkSpec, initial_quantiles

if TYPE_CHECKING:
    from tftexp.forecast.features.batches import Batch
    from tftexp.forecast.models.nhits import NHiTSConfig


class NHiTSNetwork(Network):
    initial_spread: torch.Tensor
    _static: torch.Tensor
    _past: torch.Tensor
    _future: torch.Tensor

    def __init__(self, spec: NetworkSpec, config: NHiTSConfig) -> None:
        super().__init__(spec)
        self.embeddings = nn.ModuleList(
            nn.Embedding(one.cardinality, one.embedding_size, padding_idx=0) for one in spec.categoricals
        )
        # The role of each column of the covariates: the reals after the target, and then the embeddings.
        roles = [one.role for one in spec.reals[1:]]
        roles += [one.role for one in spec.categoricals for _ in range(one.embedding_size)]
        # Buffers, since indexing with a list would upload it in every step, and wait for the GPU.
        for name, wanted in {"_static": ("static",), "_past": ("past", "known"), "_future": ("known",)}.items():
            columns = [column for column, role in enumerate(roles) if role in wanted]
            self.register_buffer(name, torch.tensor(columns, dtype=torch.int64), persistent=False)
        stacks = config.n_stacks
        # From a quarter of the horizon down to single steps.
        strides = np.geomspace(1, max(spec.horizon / 4, 1), stacks).round().astype(int).tolist()[::-1]
        self.nhits: Any = NHiTS(
            context_length=spec.context_length,
            prediction_length=spec.horizon,
            output_size=[len(spec.levels)],
            static_size=len(self._static),
            encoder_covariate_size=len(self._past),
            decoder_covariate_size=len(self._future),
            static_hidden_size=config.hidden_size,
            n_blocks=[config.n_blocks] * stacks,
            n_layers=[config.n_layers] * stacks,
            hidden_size=[[config.hidden_size] * config.n_layers] * stacks,
            pooling_sizes=[min(stride, spec.context_length) for stride in strides],
            downsample_frequencies=strides,
            pooling_mode="max",
            interpolation_mode="linear",
            dropout=config.dropout,
            activation="ReLU",
            initialization="lecun_normal",
            batch_normalization=False,
            shared_weights=False,
            # The output is added to the base forecast, which takes the place of the last value.
            naive_level=False,
        )
        with torch.no_grad():
            for block in self.nhits.blocks:
                for parameter in block.layers.layers[-1].parameters():
                    parameter.mul_(0.1)
        self.register_buffer("initial_spread", initial_quantiles(spec.levels), persistent=False)

    def forecast(self, batch: Batch) -> torch.Tensor:
        context = self.spec.context_length
        embedded = [embedding(batch.categoricals[..., column]) for column, embedding in enumerate(self.embeddings)]
        target, covariates = batch.reals[:, :context, :1], torch.cat([batch.reals[..., 1:], *embedded], dim=-1)
        forecast, *_ = self.nhits(
            encoder_y=target,
            encoder_mask=torch.ones_like(target[..., 0]),
            encoder_x_t=covariates[:, :context, self._past],
            decoder_x_t=covariates[:, context:, self._future],
            x_s=covariates[:, 0, self._static],
        )
        return forecast + self.initial_spread
