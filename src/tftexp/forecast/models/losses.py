"""`model.loss`: a training loss that the user names by `_target_`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from tftexp.errors import InputError
from tftexp.forecast.features.batches import Batch
from tftexp.forecast.models.network import Network, checked_forecast, masked_mean, pinball
from tftexp.forecast.targets import factory


class ConfiguredLoss:
    """Calls `loss(forecast, actual)`, which must return one value for each element.

    A loss that takes `quantiles` is given the model's levels, and scores all outputs. Any other is a point loss: it
    trains the central forecast, and the other quantiles keep the pinball loss. Values are passed in units of the
    window's scale, with their true zero, so that percentage errors keep their meaning.
    """

    def __init__(self, node: Mapping[str, Any], levels: tuple[float, ...]) -> None:
        make, self._median = factory("model.loss", node), levels.index(0.5)
        parameters = () if inspect.isbuiltin(make.func) else inspect.signature(make.func).parameters
        if "quantiles" in node:
            raise InputError("model.loss.quantiles is set by tftexp. Choose further levels with model.quantiles.")
        # All of pytorch-forecasting's metrics accept `quantiles`, but only its QuantileLoss has levels by default.
        self._scores_all = "quantiles" in parameters and (
            not hasattr(make.func, "to_prediction") or "Quantile" in make.func.__name__
        )
        options: dict[str, Any] = {"quantiles": list(levels)} if self._scores_all else {}
        if "reduction" in parameters:
            options["reduction"] = "none"
        loss: Any = make(**options) if inspect.isclass(make.func) else lambda *values: make(*values, **options)
        if hasattr(loss, "to_prediction"):  # One of pytorch-forecasting's, whose `loss` method is elementwise.
            probe = torch.full((1, 1), 2.0)
            if not self._scores_all and (hasattr(loss, "distribution_class") or loss.to_prediction(probe) != probe):
                raise InputError(
                    f"model.loss: {type(loss).__name__} expects a distribution's parameters or a logarithm, but the "
                    "network forecasts quantiles. Use a loss on values, or override `loss` in a network of your own."
                )
            loss = loss.loss
        if isinstance(loss, nn.Module) and list(loss.parameters()):
            raise InputError("model.loss has weights, which nothing would train. Put it into a network of your own.")
        self._loss = loss

    def __call__(self, network: Network, batch: Batch) -> torch.Tensor:
        output = checked_forecast(network, batch)
        # A step that is not observed counts for nothing, but its value must not make the loss infinite.
        zero = torch.where(batch.observed, batch.base / batch.scale, 1.0)
        actual = zero + batch.target
        if self._scores_all:
            losses = self._elementwise(zero[..., None] + output, actual)
        else:
            losses = pinball(output, batch.target, network._levels).double()
            central = self._elementwise(zero + output[..., self._median], actual)
            losses = losses.select_scatter(central, -1, self._median)
        return masked_mean(losses.mean(dim=-1), batch).float()

    def _elementwise(self, forecast: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
        losses: torch.Tensor = self._loss(forecast, actual)
        if losses.shape != forecast.shape:
            raise InputError(
                f"model.loss returned the shape {list(losses.shape)} for a forecast of {list(forecast.shape)}. It must "
                "return one value for each element, so that gaps can be left out."
            )
        return losses
