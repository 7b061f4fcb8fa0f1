"""Let a task adapt a default search to its data. A space or a number of trials that the user gave is never changed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tftexp.runner.sweep.plan import Search


def narrowed(search: Search, idle_keys: Collection[str], ceilings: Mapping[str, float]) -> Search:
    if search.user_enqueued:  # Those trials must run as they were given.
        ceilings = {
            key: top for key, top in ceilings.items() if all(one.get(key, top) <= top for one in search.enqueue)
        }
    space = search.space.narrowed(idle_keys, ceilings)
    if not space.parameters:
        return search

    def within(values: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
        held = space.by_key(space.by_name({**values, **fixed}))
        return {**values, **{key: min(values[key], ceilings[key]) for key in (values.keys() - held) & ceilings.keys()}}

    shares = [replace(share, first=[within(values, share.fixed) for values in share.first]) for share in search.shares]
    return replace(search, space=space, enqueue=[within(values, {}) for values in search.enqueue], shares=shares)
