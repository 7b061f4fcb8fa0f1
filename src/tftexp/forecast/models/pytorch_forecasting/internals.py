"""Every private name of pytorch-forecasting, torchmetrics and skbase that tftexp uses."""

import copy
from contextlib import suppress
from typing import Any

import torch
from pytorch_forecasting import TimeSeriesDataSet
from torch.utils.data import DataLoader

GROUP_PREFIX = "__group_id__"
"""Before the name of an id, in `categorical_encoders`."""


def has_default_collate(loader: DataLoader, dataset: TimeSeriesDataSet) -> bool:
    return loader.collate_fn is dataset._collate_fn


def has_overwritten_values(dataset: TimeSeriesDataSet) -> bool:
    return dataset._overwrite_values is not None


def without_device(value: Any) -> Any:
    """A module as a shallow copy whose metrics say that they are on the CPU. Loading moves its tensors there."""
    if not isinstance(value, torch.nn.Module):
        return value
    module = copy.copy(value)
    module._modules = {name: without_device(child) for name, child in value._modules.items()}
    for name in vars(value).keys() & {"metrics", "_metrics"}:  # Those of a sum of losses.
        vars(module)[name] = [without_device(metric) for metric in vars(value)[name] or ()]
    if "_device" in vars(value):
        vars(module)["_device"] = torch.device("cpu")
    return module


def cache_package_metadata() -> None:
    """`configure_optimizers` makes this call, and the first one reads every installed package's metadata."""
    with suppress(ImportError):
        from skbase.utils.dependencies import _check_soft_dependencies

        _check_soft_dependencies("pytorch_optimizer", severity="none")
