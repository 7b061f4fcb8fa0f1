"""Let a task adapt a default search to its data. A space or a number of trials that the user gave is never changed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.schedule import Params


def narrowed(search: Search, idle_keys: Collection[str], ceilings: Mapping[str, float]) -> Search:
    if search.user_enqueued:  # Those trials must run as they were given.
        ceilings = {
            key: top for key, top in ceilings.items() if all(one.get(key, top) <= top for one in search.enqueue)
        }
    space = search.space.narrowed(idle_keys, ceilings)
    if not space.parameters or any(share.exhaustive for share in search.shares):
        return search

    def within(name: str, value: Any) -> Any:
        parameter = space.parameters[name]
        return value if parameter.holds(value) else ceilings.get(parameter.key, value)

    def kept(params: Params) -> Params:
        return {name: within(name, value) for name, value in params.items() if name in space.parameters}

    shares = [replace(share, first=[kept(params) for params in share.first]) for share in search.shares]
    return replace(search, space=space, enqueue=[kept(params) for params in search.enqueue], shares=shares)
