"""Every private name of pytorch-forecasting and skbase that tftexp uses."""

from contextlib import suppress

from pytorch_forecasting import TimeSeriesDataSet
from torch.utils.data import DataLoader

GROUP_PREFIX = "__group_id__"
"""Before the name of an id, in `categorical_encoders`."""


def has_default_collate(loader: DataLoader, dataset: TimeSeriesDataSet) -> bool:
    return loader.collate_fn is dataset._collate_fn


def has_overwritten_values(dataset: TimeSeriesDataSet) -> bool:
    return dataset._overwrite_values is not None


def cache_package_metadata() -> None:
    """`configure_optimizers` makes this call, and the first one reads every installed package's metadata."""
    with suppress(ImportError):
        from skbase.utils.dependencies import _check_soft_dependencies

        _check_soft_dependencies("pytorch_optimizer", severity="none")
