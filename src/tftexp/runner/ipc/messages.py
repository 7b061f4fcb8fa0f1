"""What crosses processes: driver <-> fork server <-> ranks. Only the driver decides; the server relays."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

# From the driver.


@dataclass(frozen=True)
class Placement:
    """Where the ranks of one launch run."""

    nproc: int
    """Ranks on each node."""
    nnodes: int
    threads: int
    """For each rank."""
    gpus: tuple[int, ...]
    """Which of the node's CUDA devices each local rank gets; empty on CPU."""
    nccl: bool
    """Whether CUDA tensors travel through NCCL. All others go through gloo."""
    store_host: str
    store_port: int
    """0 lets a single node's agent take any free port."""

    @property
    def world_size(self) -> int:
        return self.nproc * self.nnodes


@dataclass(frozen=True)
class OptionalSettings:
    """The dotted keys of a config that its task may ignore, such as the forecaster's for a task of the user's own."""

    defaults: frozenset[str]
    chosen: frozenset[str]
    """Those that the user has set."""
    trainer_arguments: Callable[[], dict[str, Any]]
    """What the chosen ones mean for `trial.trainer`. It is called in the ranks."""


@dataclass(frozen=True)
class Tracking:
    """Where a task that calls MLflow itself finds its run."""

    uri: str
    experiment: str
    sweep_id: str


@dataclass(frozen=True)
class Spec:
    """What every rank of a launch runs."""

    work: bytes
    """The task, its config and its context, as `pickling.pack` made them."""
    number: int | None
    params: dict[str, Any]
    dir: Path
    seed: int
    shards: int | None
    direction: str
    cwd: str
    sys_path: list[str]
    env: dict[str, str]
    secrets: dict[str, str] = field(default_factory=dict)
    """Each with the text that stands for it in logs."""
    tracking: Tracking | None = None


@dataclass(frozen=True)
class Launch:
    launch: int
    spec: Spec
    placement: Placement
    check_ranks: bool


@dataclass(frozen=True)
class PruneDecision:
    """The driver's answer to rank 0's `Report`."""

    launch: int
    prune: bool


@dataclass(frozen=True)
class Release:
    """Every rank has ended, so all may leave the process group."""

    launch: int


@dataclass(frozen=True)
class Kill:
    launch: int
    dump_stacks: bool = False


@dataclass(frozen=True)
class Shutdown:
    exit_code: int


# From a rank.


@dataclass(frozen=True)
class Hello:
    launch: int
    rank: int
    pid: int


@dataclass(frozen=True)
class Report:
    step: int
    value: float


@dataclass(frozen=True)
class Metrics:
    step: int
    values: dict[str, float]


@dataclass(frozen=True)
class Attribute:
    key: str
    value: Any
    is_param: bool = False


@dataclass(frozen=True)
class Used:
    """The task has made use of these optional settings, so they belong in its record."""

    keys: tuple[str, ...]


@dataclass(frozen=True)
class Notice:
    """A warning for the user, who does not see the ranks' output."""

    text: str


@dataclass(frozen=True)
class Status:
    """How far a long step has got."""

    text: str


TaskEvent = Report | Metrics | Attribute | Used | Status
"""What the task has told rank 0, for the job's record."""


@dataclass(frozen=True)
class Heartbeat:
    """Sent when a rank's state has changed, at most once a second."""

    progress: int
    """Rises with each optimiser step, report and log call."""
    where: str | None
    """The user's file and line at which the rank stands still; None while it moves."""
    waiting_in: str | None
    """The collective in which it stands, with its count; None when it waits for no other rank."""


@dataclass(frozen=True)
class Done:
    pruned: bool
    result: bytes | None
    """Rank 0's return value, packed."""
    processed: dict[str, int]
    device: str
    collectives: tuple[int, int]
    """How many the rank made, and a checksum of their operations."""
    weights: dict[str, Any]
    """The checksums that it took during training."""


@dataclass(frozen=True)
class Failed:
    time: float
    cause: str
    kind: Literal["raised", "collective", "non-finite", "disagreement", "died", "disk"]


# From a fork server.


@dataclass(frozen=True)
class Gpus:
    count: int = 0
    memory: int = 0
    """In bytes, of the smallest."""
    mig: bool = False
    survives_fork: bool = True
    error: str | None = None
    """Why CUDA cannot start, although the driver shows a GPU."""
    unfit: dict[int, str] = field(default_factory=dict)
    """Why torch cannot run on each of these devices."""
    warning: str | None = None
    """Why there is no GPU, although there is a driver."""


@dataclass(frozen=True)
class Ready:
    gpus: Gpus
    cores: int
    scratch: Path | None = None
    """The server's temporary folder, which it cannot remove if it is killed."""


@dataclass(frozen=True)
class FromRank:
    launch: int
    rank: int
    message: TaskEvent | Notice | Hello | Heartbeat | Done | Failed


CollectiveHistory = dict[int, tuple[str, str]]
"""A rank's latest collectives by count: the operation, and the user's file and line."""


@dataclass(frozen=True)
class Exited:
    """No process of the launch is left on this node."""

    launch: int
    agent_lost: bool
    """The agent crashed, or someone other than its server killed it."""
    exit_codes: dict[int, int]
    """Of the ranks that the agent found dead first."""
    histories: dict[int, CollectiveHistory]
    last_words: dict[int, str]
    """What the logs of those ranks say about their death."""
