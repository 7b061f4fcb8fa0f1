"""A class's output as quantiles, whichever loss it was trained with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from pytorch_forecasting import DistributionLoss, QuantileLoss
from pytorch_forecasting.metrics import MultivariateDistributionLoss
from scipy.interpolate import make_interp_spline
from scipy.special import ndtri
from torch import Tensor


def is_point(network: Any) -> bool:
    loss = _main_loss(network)
    return not (isinstance(loss, DistributionLoss) or (isinstance(loss, QuantileLoss) and len(loss.quantiles) > 1))


@torch.no_grad()
def quantiles(network: Any, x: dict[str, Tensor], levels: Sequence[float], samples: int) -> np.ndarray:
    """float64[window, step, level]. For a point loss, the last axis has only the point."""
    loss = _main_loss(network)
    if is_point(network):
        return _numpy(network.to_prediction(network(x)))[..., None]
    if isinstance(loss, QuantileLoss):
        # Straight lines between the levels are exact for a normal distribution on this axis.
        learnt = np.sort(_numpy(network(x)["prediction"]))
        curve = make_interp_spline(ndtri(sorted(loss.quantiles)), learnt, 1, axis=-1, check_finite=False)
        return np.sort(curve(ndtri(levels)))
    with _common_draws(loss, network.device):
        # An autoregressive class must be fed its own draws. Otherwise it expects the true values.
        if "n_samples" in inspect.signature(network.forward).parameters:
            paths = _numpy(network(x, n_samples=samples)["prediction"])
            return np.moveaxis(np.quantile(paths, levels, axis=-1), 0, -1)
        draws = {"n_samples": samples} if "n_samples" in inspect.signature(loss.to_quantiles).parameters else {}
        return np.sort(_numpy(loss.to_quantiles(network(x)["prediction"], list(levels), **draws)))


@contextmanager
def _common_draws(loss: Any, device: torch.device) -> Iterator[None]:
    """Give all windows the same random numbers, so that a forecast depends neither on its batch nor on chance."""
    generator, draw = torch.Generator().manual_seed(0), loss.sample

    def sample(parameters: Tensor, n_samples: int) -> Tensor:
        # One step of many paths. Evenly spread probabilities make their quantiles steadier.
        if n_samples == 1 and not isinstance(loss, MultivariateDistributionLoss):
            paths = parameters.shape[1]
            shares = (torch.randperm(paths, generator=generator) + 0.5) / paths
            with suppress(NotImplementedError):
                return loss.map_x_to_distribution(parameters).icdf(shares.to(device))[..., None]
        seed = int(torch.randint(2**31, (), generator=generator))
        return torch.cat([_seeded(draw, seed, window, n_samples) for window in parameters.split(1)])

    loss.sample = sample
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        del loss.sample


def _seeded(draw: Callable[[Tensor, int], Tensor], seed: int, window: Tensor, count: int) -> Tensor:
    source = torch.cuda.default_generators[window.device.index] if window.is_cuda else torch.default_generator
    source.manual_seed(seed)
    return draw(window, count)


def _main_loss(network: Any) -> Any:
    """A sum of losses forecasts as its first one does."""
    return getattr(network.loss, "metrics", [network.loss])[0]


def _numpy(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()
