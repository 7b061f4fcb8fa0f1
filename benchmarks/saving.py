"""Where every benchmark keeps its results."""

import json
import os
import platform
import time
from pathlib import Path
from typing import Any

RESULTS = Path(os.environ.get("TFTEXP_RESULTS") or Path(__file__).parent / "results")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def record(benchmark: str, **result: Any) -> None:
    """Append a result to results/<benchmark>.jsonl at once, so that an interrupted run keeps what it has."""
    RESULTS.mkdir(exist_ok=True)
    machine = {"at": time.strftime("%F %T"), "machine": platform.platform(), "cores": CORES}
    with (RESULTS / f"{benchmark}.jsonl").open("a") as file:
        print(json.dumps(result | machine), file=file)
