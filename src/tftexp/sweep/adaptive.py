"""Let a task adapt a default search to its data. A space or a number of trials that the user gave is never changed."""

from collections.abc import Collection
from dataclasses import replace
from typing import Protocol, runtime_checkable

from tftexp.sweep.plan import Search
from tftexp.sweep.schedule import Params
from tftexp.task import Sweep


@runtime_checkable
class AdaptsSearch(Protocol):
    def _idle_keys(self) -> Collection[str]:
        """After `prepare`: the config keys whose value would change nothing."""

    def _has_converged(self, sweep: Sweep) -> bool:
        """Whether further trials are unlikely to pay. It must follow from the ended trials alone."""


def without_keys(search: Search, keys: Collection[str]) -> Search:
    space = search.space.without(keys)
    if not space.parameters:
        return search

    def kept(params: Params) -> Params:
        return {name: value for name, value in params.items() if name in space.describe()}

    shares = [replace(share, first=[kept(params) for params in share.first]) for share in search.shares]
    if any(share.exhaustive for share in shares):
        return search
    return replace(search, space=space, enqueue=[kept(params) for params in search.enqueue], shares=shares)
