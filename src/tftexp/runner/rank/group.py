"""A rank's two process groups: the default one for the task, and a gloo one for reports and pruning decisions.

They are separate so that a task may destroy and re-create the default group, and so that a stray collective in the
task can never pair up with a report. Nothing that arrives through them is unpickled.
"""

import io
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from tftexp.runner.rank.collective_log import CollectiveLog

# The driver's progress deadline ends a hung trial, with stacks; torch's own timeout must not fire before it.
_NEVER = timedelta(days=7)


class Group:
    def __init__(self, rank: int, world_size: int, device: torch.device, log: CollectiveLog | None) -> None:
        """Join the agent's store; or, with no `log`, stand alone outside any launch."""
        self.rank, self.world_size, self.device = rank, world_size, device
        self._log = log
        self._store: dist.Store = dist.HashStore()
        if log is not None:
            address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            self._store = dist.TCPStore(*address, is_master=False, timeout=timedelta(minutes=10))
            self._store.set_timeout(_NEVER)  # At NCCL's first collective, the others wait here for rank 0.
        self._control: Any = None
        if world_size > 1:
            self._control = dist.ProcessGroupGloo(dist.PrefixStore("control", self._store), rank, world_size, _NEVER)

    def open_default(self, nccl: bool) -> None:
        """Create the default group, and let a task's own `init_process_group` replace it instead of failing."""
        original = dist.init_process_group
        generations = itertools.count()

        def init_process_group(backend: str | None = None, *_: Any, **options: Any) -> None:
            if dist.is_initialized():
                dist.destroy_process_group()
            # The caller's address and port are ignored: the agent's store serves, under a prefix with no old keys.
            original(
                (backend or "cpu:gloo,cuda:nccl") if nccl else "gloo",
                store=dist.PrefixStore(f"default/{next(generations)}", self._store),
                rank=self.rank,
                world_size=self.world_size,
                timeout=options.get("timeout") or _NEVER,
                **{key: options[key] for key in ("pg_options", "device_id") if key in options},
            )

        for module in (dist, dist.distributed_c10d):
            setattr(module, "init_process_group", init_process_group)  # noqa: B010
        init_process_group()

    def close(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group()

    def exchange(self, row: torch.Tensor, operation: str) -> list[torch.Tensor]:
        """Every rank's `row`, which has one shape on all of them."""
        if self._control is None:
            return [row]
        self._note(operation)
        rows = [torch.empty_like(row) for _ in range(self.world_size)]
        self._control.allgather([rows], [row]).wait()
        return rows

    def broadcast(self, flag: bool) -> bool:
        """Rank 0's `flag`."""
        if self._control is None:
            return flag
        self._note("the pruning decision")
        tensor = torch.tensor([int(flag)], device="cpu")
        self._control.broadcast([tensor]).wait()
        return bool(tensor.item())

    def gather(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """Every rank's CPU tensor, of any shape."""
        if self._control is None:
            return [tensor]
        file = io.BytesIO()
        torch.save(tensor.clone(), file)
        data = torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)
        sizes = [int(size) for size in self.exchange(torch.tensor([len(data)], device="cpu"), "trial.gather")]
        rows = self.exchange(torch.nn.functional.pad(data, (0, max(sizes) - len(data))), "trial.gather")
        files = (io.BytesIO(row[:size].numpy().tobytes()) for row, size in zip(rows, sizes, strict=True))
        return [torch.load(file, weights_only=True) for file in files]

    def count_in(self, name: str) -> int:
        """How many ranks have called this with `name` so far, this one included. It waits for none."""
        return self._store.add(f"count/{name}", 1)

    @contextmanager
    def refusing(self, message: str) -> Iterator[None]:
        """Inside the block, any collective raises an `InputError` with this message."""
        if self._log is not None:
            self._log.refusal = message
        try:
            yield
        finally:
            if self._log is not None:
                self._log.refusal = None

    def _note(self, operation: str) -> None:
        if self._log is not None:
            self._log.note(operation)
