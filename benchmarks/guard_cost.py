"""The share of a trial on 2 ranks that goes into the checksums of `ddp.check_ranks`.

    python benchmarks/guard_cost.py

The checksums are clocked inside each trial, because whole trials vary by more than they cost. They travel with the
reports, so they add no collective.
"""

from __future__ import annotations

import json
import runpy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from saving import record
from sets import sweep
from workloads import TRAIN

import tftexp
from tftexp.forecast.pipeline.task import ForecastTask


def clocked(task: Callable[[Any, tftexp.Trial], Any], cfg: Any, trial: tftexp.Trial) -> Any:
    from tftexp.runner.rank import replicas

    spent = 0.0

    def timed(function: Callable[..., Any], *args: Any) -> Any:
        nonlocal spent
        start = time.perf_counter()
        result = function(*args)
        spent += time.perf_counter() - start
        return result

    state = trial._helper_state.replicas
    replicas._checksum = partial(timed, replicas._checksum)
    state.trained_lately, state._describe = partial(timed, state.trained_lately), partial(timed, state._describe)
    start = time.perf_counter()
    result = task(cfg, trial)
    if trial.rank == 0:
        (trial.dir / "guard.json").write_text(json.dumps({"guard": spent, "trial": time.perf_counter() - start}))
    return result


class ClockedForecast(ForecastTask):
    def __call__(self, cfg: Any, trial: tftexp.Trial) -> Any:
        return clocked(super().__call__, cfg, trial)


def large_model(cfg: Any, trial: tftexp.Trial) -> None:
    import torch
    from large_model import BATCH_SIZE, WIDTH, Network

    model = trial.wrap(Network())
    optimizer = model.module.configure_optimizers()
    loader = trial.shard(torch.utils.data.DataLoader(torch.randn(10 * BATCH_SIZE, WIDTH), BATCH_SIZE))
    for epoch in range(3):
        for batch in loader:
            optimizer.zero_grad()
            (loss := model(batch)).backward()
            optimizer.step()
        trial.report(loss, epoch)


def main() -> None:
    run = partial(tftexp.run, nproc=2, ddp={"accelerator": "cpu"}, mlflow=False, verbose=False)
    small = runpy.run_path(str(TRAIN.with_name("examples") / "plain_loop.py"))["task"]
    trial_only = [f"finish.{step}=false" for step in ("refit", "forecast", "explain", "report")]
    forecast = [f"task.function='{Path(__file__).absolute()}:ClockedForecast'", "finish.challengers=[]", *trial_only]
    workloads = {
        "the default TFT": lambda home: sweep([*forecast, "mlflow.enabled=false"], home, multirun=False),
        "examples/plain_loop.py": lambda home: run(
            partial(clocked, small), config={"epochs": 10, "layers": 3, "width": 64}, dir=home
        ),
        "50 million weights": lambda home: run(partial(clocked, large_model), dir=home),
    }
    for name, work in workloads.items():
        with tempfile.TemporaryDirectory() as scratch:
            work(Path(scratch))
            found = json.loads(min(Path(scratch).rglob("guard.json"), key=lambda path: len(path.parts)).read_text())
        record("guard_cost", name=name, **found)
        print(
            f"{name}: {1000 * found['guard']:.1f} ms of {found['trial']:.1f} s, {found['guard'] / found['trial']:.2%}"
        )


if __name__ == "__main__":
    main()
