"""A network of your own: a perceptron that reads the history, and another that reads each step of the horizon.

From the root of a clone:

    python train.py -m model=custom model._target_=examples.custom_network.Perceptron +model.width=32,128
"""

import torch
from torch import nn

import tftexp


class Perceptron(tftexp.Network):
    def __init__(self, spec: tftexp.NetworkSpec, width: int = 64) -> None:
        super().__init__(spec)
        # Code 0 is a category that is missing, or that training never saw.
        self.embeddings = nn.ModuleList(
            nn.Embedding(variable.cardinality, variable.embedding_size, padding_idx=0) for variable in spec.categoricals
        )
        features = len(spec.reals) + sum(variable.embedding_size for variable in spec.categoricals)
        self.encoder = nn.Sequential(nn.Linear(spec.context_length, width), nn.ReLU(), nn.Linear(width, width))
        self.decoder = nn.Sequential(
            nn.Linear(width + features, width),
            nn.ReLU(),
            nn.Linear(width, len(spec.levels)),
        )

    def forecast(self, batch: tftexp.Batch) -> torch.Tensor:
        """[window, horizon, level]: a correction to tftexp's linear forecast, on each window's own scale."""
        context, horizon = self.spec.context_length, self.spec.horizon
        embedded = [embedding(batch.categoricals[..., column]) for column, embedding in enumerate(self.embeddings)]
        variables = torch.cat([batch.reals, *embedded], dim=-1)  # [window, context + horizon, feature]

        summary = self.encoder(variables[:, :context, 0])  # The first variable is the target.
        steps = torch.cat([summary[:, None].expand(-1, horizon, -1), variables[:, context:]], dim=-1)
        return self.decoder(steps)
