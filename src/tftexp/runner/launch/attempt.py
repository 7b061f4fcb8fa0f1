"""The driver's record of one launch. From the ranks' messages it decides when to end the launch, and its outcome."""

import signal
import time
from dataclasses import dataclass, field
from typing import Literal

from tftexp.runner.ipc.divergence import compare
from tftexp.runner.ipc.messages import (
    CollectiveHistory,
    Done,
    Exited,
    Failed,
    Heartbeat,
    Hello,
    Kill,
    Placement,
    Release,
)
from tftexp.runner.launch.mismatch import ADVICE, first_mismatch, mismatch_at_end

_DEADLOCK_S = 10.0
_EXIT_S = 10.0
# Long enough for the peers' errors to arrive, and for a signal sent to all processes to reach the driver as well.
_SETTLE_S = 0.5
_LONGEST_LOOK_S = 1.0
"""The driver looks at a launch ten times a second. Of a longer pause, as when a job is suspended, this much counts."""


@dataclass(frozen=True)
class Outcome:
    state: Literal["complete", "pruned", "failed", "non-finite", "lost", "disk full"]
    """`lost` means that the agent or the fork server died, which is not the task's fault."""
    cause: str = ""
    result: bytes | None = None
    ranks: dict[int, Done] = field(default_factory=dict)
    warning: str = ""


class Attempt:
    def __init__(self, launch: int, placement: Placement, timeout_s: float, check_ranks: bool) -> None:
        self.launch, self.placement, self._timeout_s = launch, placement, timeout_s
        self._check_ranks = check_ranks
        self.local_pids: list[int] = []
        self._heartbeats: dict[int, Heartbeat] = {}
        self._done: dict[int, Done] = {}
        self._failed: dict[int, Failed] = {}
        self._exits: list[Exited] = []
        self._looked_at, self._awake_s = time.monotonic(), 0.0
        self._progressed_at = self._changed_at = 0.0
        self._kill_at: float | None = None
        self._released = self._killed = False
        self._stalled: Literal["hung", "deadlocked"] | None = None

    def on_message(self, rank: int, message: Hello | Heartbeat | Done | Failed) -> None:
        now = self._changed_at = self._now()
        if isinstance(message, Hello):
            self._progressed_at = now
            if rank < self.placement.nproc:
                self.local_pids.append(message.pid)
        elif isinstance(message, Heartbeat):
            if message.progress != (self._heartbeats[rank].progress if rank in self._heartbeats else 0):
                self._progressed_at = now
            self._heartbeats[rank] = message
        elif isinstance(message, Done):
            self._done[rank] = message
            self._progressed_at = now
        else:
            self._failed.setdefault(rank, message)
            self._kill_at = self._kill_at or now + _SETTLE_S

    def on_exit(self, exited: Exited) -> None:
        self._exits.append(exited)
        if not self._released:
            self._kill_at = self._kill_at or self._now() + _SETTLE_S

    def kill(self) -> None:
        self._kill_at = self._now()

    def next_command(self) -> Release | Kill | None:
        now = self._now()
        if self._killed:
            return None
        if len(self._done) == self.placement.world_size and not self._released:
            self._released, self._kill_at = True, now + _EXIT_S
            return Release(self.launch)
        if self._kill_at is None:
            if now - self._changed_at > _DEADLOCK_S and self._deadlocked():
                self._stalled = "deadlocked"
            elif now - self._progressed_at > self._timeout_s + self._start_up_allowance():
                self._stalled = "hung"
        if self._stalled or (self._kill_at is not None and now >= self._kill_at):
            self._killed = True
            return Kill(self.launch, dump_stacks=self._stalled is not None)
        return None

    def outcome(self) -> Outcome | None:
        """None until no process of the launch is left on any node."""
        if len(self._exits) < self.placement.nnodes or not (self._released or self._killed):
            return None
        if any(done.pruned for done in self._done.values()):
            return Outcome("pruned", ranks=self._done)
        histories = {rank: history for exited in self._exits for rank, history in exited.histories.items()}
        if self._released:
            return self._returned(histories)
        if self._stalled:
            return Outcome("failed", self._describe_stall(histories))
        if full := [failed for failed in self._failed.values() if failed.kind == "disk"]:
            return Outcome("disk full", full[0].cause)
        codes = {rank: code for exited in self._exits for rank, code in exited.exit_codes.items()}
        failures = self._failed or {rank: Failed(0, "died", "died") for rank in codes}
        only_secondary = all(failed.kind in ("died", "collective") for failed in failures.values())
        if not failures or (only_secondary and any(exited.agent_lost for exited in self._exits)):
            return Outcome("lost", "the torch elastic agent died")
        # An error in a collective is usually caused by another rank's error, even if its timestamp is earlier.
        rank, first = min(failures.items(), key=lambda item: (item[1].kind == "collective", item[1].time))
        if first.kind == "non-finite":
            return Outcome("non-finite", first.cause)
        if first.kind == "disagreement":
            return Outcome("failed", first.cause)
        cause = f"rank {rank}: {_describe_death(codes.get(rank)) if first.kind == 'died' else first.cause}"
        if first.kind == "died":
            cause += "".join(exited.last_words.get(rank, "") for exited in self._exits)
        suspected = first.kind == "collective" or codes.get(rank) == -signal.SIGABRT
        if where := first_mismatch(histories, suspected=suspected):
            cause = f"mismatched collectives: {where}. {ADVICE} It ended in {cause}"
        return Outcome("failed", cause)

    def _now(self) -> float:
        earlier, self._looked_at = self._looked_at, time.monotonic()
        self._awake_s += min(self._looked_at - earlier, _LONGEST_LOOK_S)
        return self._awake_s

    def _returned(self, histories: dict[int, CollectiveHistory]) -> Outcome:
        """Every rank has returned, which ranks that disagree can do as well."""
        ranks = [done for _, done in sorted(self._done.items())]
        if self._check_ranks and len({done.collectives for done in ranks}) > 1:
            return Outcome("failed", f"mismatched collectives: {mismatch_at_end(histories)}. {ADVICE}")
        difference = compare([done.weights for done in ranks], "during training")
        if difference and difference.fatal:
            return Outcome("failed", difference.message)
        return Outcome("complete", "", ranks[0].result, self._done, difference.message if difference else "")

    def _start_up_allowance(self) -> float:
        """Extra seconds until every rank has sent a heartbeat, since a rank may still be importing."""
        return 120.0 if len({*self._heartbeats, *self._done}) < self.placement.world_size else 0.0

    def _deadlocked(self) -> bool:
        """All ranks wait for one another, in different places. A rank that works alone for long is no deadlock."""
        places: set[tuple[str | None, str]] = set()
        for rank in range(self.placement.world_size):
            heartbeat = self._heartbeats.get(rank)
            if rank in self._done:
                places.add((None, "the end"))
            elif heartbeat is None or heartbeat.waiting_in is None:
                return False
            else:
                places.add((heartbeat.where, heartbeat.waiting_in))
        return len(places) > 1

    def _describe_stall(self, histories: dict[int, CollectiveHistory]) -> str:
        places = "; ".join(f"rank {rank} {self._place(rank)}" for rank in range(self.placement.world_size))
        if self._stalled == "hung":
            return (
                f"hung: no progress for {self._timeout_s:g} s (ddp.timeout): {places}. Stacks are in the ranks' logs."
            )
        where = first_mismatch(histories, suspected=True)
        return f"mismatched collectives: {f'{where}. Then ' if where else ''}{places}. {ADVICE}"

    def _place(self, rank: int) -> str:
        heartbeat = self._heartbeats.get(rank)
        if rank in self._done:
            return "had returned"
        if heartbeat is None or heartbeat.where is None:
            return "was busy"
        return f"{'waited' if heartbeat.waiting_in else 'stood'} at {heartbeat.where}"


def _describe_death(code: int | None) -> str:
    if code is None:
        return "exited without a result"
    if code >= 0:
        return f"exited with code {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"killed by {name}" + (" (by a person, or by the system for lack of memory)" if name == "SIGKILL" else "")
