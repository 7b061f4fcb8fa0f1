"""Hydra 1.4 refuses to pickle a `_partial_`, so Lightning would drop it from a module's hyperparameters."""

import copyreg
import functools


@functools.cache
def let_partials_be_pickled() -> None:
    """As the plain `functools.partial` of earlier Hydra versions. Hydra has approved its target by then."""
    from tftexp.hydra_versions import instantiate

    target = "builtins.dict"
    kind = type(instantiate({"_target_": target, "_partial_": True}, [target]))
    if kind is not functools.partial:
        copyreg.pickle(kind, lambda one: (functools.partial, (one.func,), (one.func, one.args, one.keywords, None)))
