"""How other libraries are adapted inside a rank, so that code written for them runs in a trial as it is.

A library that the task never imports is not imported here either.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tftexp.runner.rank.partials import let_partials_be_pickled
from tftexp.runner.rank.replicas import Replicas


def install(replicas: Replicas, world_size: int) -> None:
    if replicas.enabled:
        register_optimizer_step_pre_hook(replicas.before_step)
        _declare_ddp_models(replicas, world_size)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        wrapt.register_post_import_hook(_adapt_trainer, package)
    wrapt.register_post_import_hook(lambda _: let_partials_be_pickled(), "hydra.utils")


def _declare_ddp_models(replicas: Replicas, world_size: int) -> None:
    def initialise(original: Callable[..., None], ddp: Any, args: Any, kwargs: Any) -> None:
        original(*args, **kwargs)
        if ddp.process_group.size() == world_size:
            replicas.declare(ddp.module, ddp.parameters_to_ignore)

    wrapt.wrap_function_wrapper(DistributedDataParallel, "__init__", initialise)


def _adapt_trainer(package: ModuleType) -> None:
    def initialise(original: Callable[..., None], trainer: Any, args: Any, kwargs: Any) -> None:
        # Not sooner: one of our own modules may be what is importing Lightning.
        from tftexp.runner.rank.lightning.stock import initialise_trainer

        initialise_trainer(package, functools.partial(original, *args), trainer, kwargs)

    wrapt.wrap_function_wrapper(package.Trainer, "__init__", initialise)
