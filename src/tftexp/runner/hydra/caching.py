"""Hydra parses and merges every file again for each job, which takes longer than many a trial's start."""

import copy
from typing import Any, Self

from hydra._internal.config_repository import CachingConfigRepository


class _SharedRepository(CachingConfigRepository):
    def __deepcopy__(self, memo: Any) -> Self:
        return self


class _Copies(CachingConfigRepository):
    """Merging takes its files apart, so it gets copies."""

    def load_config(self, config_path: str) -> Any:
        return copy.deepcopy(self.delegate.load_config(config_path))


def keep_merged_files(loader: Any) -> None:
    """Have a config loader merge each list of files once. A Hydra without this private step is left as it is."""
    merge = getattr(loader, "_compose_config_from_defaults_list", None)
    if merge is None or isinstance(loader.repository, _SharedRepository):
        return
    shared = loader.repository = _SharedRepository(loader.repository)
    merged: dict[tuple[Any, ...], Any] = {}

    def merge_once(defaults: list[Any], repo: Any) -> Any:
        files = tuple((entry.config_path, entry.package) for entry in defaults)
        if files not in merged:
            merged[files] = merge(defaults, _Copies(shared))
        return copy.deepcopy(merged[files])

    loader._compose_config_from_defaults_list = merge_once
