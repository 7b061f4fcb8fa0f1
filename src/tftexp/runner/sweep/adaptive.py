"""Let a task adapt a default search to its data. A space or a number of trials that the user gave is never changed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.schedule import Params
from tftexp.runner.task import Sweep


@runtime_checkable
class AdaptsSearch(Protocol):
    def _idle_keys(self) -> Collection[str]:
        """After `prepare`: the config keys whose value would change nothing."""

    def _ceilings(self) -> Mapping[str, float]:
        """After `prepare`: by config key, the largest choice that is worth its cost."""

    def _reason_to_stop(self, sweep: Sweep) -> str | None:
        """Why further trials are unlikely to pay, as a clause about the ended ones. It follows from them alone."""


def narrowed(search: Search, idle_keys: Collection[str], ceilings: Mapping[str, float]) -> Search:
    if search.user_enqueued:  # Those trials must run as they were given.
        ceilings = {
            key: top for key, top in ceilings.items() if all(one.get(key, top) <= top for one in search.enqueue)
        }
    space = search.space.narrowed(idle_keys, ceilings)
    if not space.parameters or any(share.exhaustive for share in search.shares):
        return search

    def within(name: str, value: Any) -> Any:
        (key,) = space.by_key({name: value})
        return ceilings[key] if key in ceilings and not space.holds(name, value) else value

    def kept(params: Params) -> Params:
        return {name: within(name, value) for name, value in params.items() if name in space.describe()}

    shares = [replace(share, first=[kept(params) for params in share.first]) for share in search.shares]
    return replace(search, space=space, enqueue=[kept(params) for params in search.enqueue], shares=shares)
