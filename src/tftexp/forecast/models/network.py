"""The interface between a neural network and the code that trains it and forecasts with it."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import nn

from tftexp.forecast.features.batches import Batch, Variable


@dataclass(frozen=True)
class NetworkSpec:
    """The shapes that a `Network` is built for. tftexp works them out from the table and the config."""

    context_length: int
    """The steps of history in a window."""
    horizon: int
    """The steps to forecast."""
    levels: tuple[float, ...]
    """The quantile levels to forecast, in ascending order."""
    reals: tuple[Variable, ...]
    """The columns of `Batch.reals`, each with a `label` and a `role`: static, known or past. The target is first."""
    categoricals: tuple[Variable, ...]
    """The columns of `Batch.categoricals`. Each also has a `cardinality`, and a suggested `embedding_size`."""


class Network(nn.Module):
    """Base class of the networks that tftexp trains. Implement `forecast`, and choose it with `model=custom`.

    Args:
        spec: The shapes of the inputs and the output. It stays available as `self.spec`.

    Example:
        >>> import torch, tftexp
        >>> class Linear(tftexp.Network):
        ...     def __init__(self, spec):
        ...         super().__init__(spec)
        ...         self.layer = torch.nn.Linear(spec.context_length, spec.horizon * len(spec.levels))
        ...
        ...     def forecast(self, batch):
        ...         history = batch.reals[:, : self.spec.context_length, 0]
        ...         return self.layer(history).unflatten(1, (self.spec.horizon, -1))
    """

    _levels: torch.Tensor
    _windows_per_pass: int | None = None
    """If set, a CPU trains on a larger batch in parts."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("_levels", torch.tensor(spec.levels), persistent=False)

    def forecast(self, batch: Batch) -> torch.Tensor:
        """The quantiles, [window, horizon, level], on the scale of `batch.target`. Zero is the base forecast."""
        raise NotImplementedError(f"{type(self).__name__} must define forecast(self, batch).")

    def loss(self, batch: Batch) -> torch.Tensor:
        """The training loss, a mean over the batch. By default it is the pinball loss of `forecast`."""
        return masked_mean(pinball(checked_forecast(self, batch), batch.target, self._levels).mean(dim=-1), batch)


def checked_forecast(network: Network, batch: Batch) -> torch.Tensor:
    """A wrong shape would otherwise be broadcast against the target, and train on nonsense."""
    output, wanted = network.forecast(batch), (len(batch.rows), network.spec.horizon, len(network.spec.levels))
    if not isinstance(output, torch.Tensor) or output.shape != wanted:
        found = list(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
        raise ValueError(
            f"{type(network).__name__}.forecast returned {found}, but must return a tensor of shape {list(wanted)}: "
            "windows, spec.horizon and len(spec.levels)."
        )
    return output


def pinball(output: torch.Tensor, target: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
    """[window, horizon, level]"""
    residual = target[..., None] - output.float()
    return torch.maximum(levels * residual, (levels - 1) * residual)


def masked_mean(losses: torch.Tensor, batch: Batch) -> torch.Tensor:
    """The mean over all steps, with 0 for those not observed.

    Every window has the same weight, so the parts of a batch add up to the whole however it is divided among ranks.
    """
    return (losses * batch.observed).mean()


def initial_quantiles(levels: tuple[float, ...]) -> torch.Tensor:
    """A plausible spread around the base forecast, for an output layer's bias, so that even a short run is usable."""
    values = torch.tensor(levels)
    # Linear between the outer deciles, and beyond them with the tails of a logistic distribution.
    tails = 0.4 * values.logit() / torch.tensor(0.9).logit()
    return torch.where(torch.tensor([0.1 <= level <= 0.9 for level in levels]), values - 0.5, tails)


def unscaled_forecast(network: Network, batch: Batch) -> torch.Tensor:
    """float64[window, horizon, level] in the target's own units, sorted so that quantiles never cross."""
    output = checked_forecast(network, batch).double().sort(dim=-1).values
    return batch.base[..., None] + batch.scale[..., None] * output
