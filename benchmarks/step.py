"""Milliseconds a training step, stock against fused, and where the time of a real trial goes.

    python benchmarks/step.py [DATA] [--workload stallion] [--steps 8] [--accelerator cuda] [--bf16] [--compile]

DATA holds stallion.parquet and ETTh1.csv. Without it, the tables are random ones with the same columns. A step is
forward, backward, reduction, clipping and Adam, on a batch of a TimeSeriesDataSet. Both models run in tftexp's ranks,
and so with its allocator settings. Making the batch is timed apart: with the stock loader for the stock model, and the
vectorised one for the fused model.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from saving import CORES, record
from workloads import TRAIN, WORKLOADS, Workload

import tftexp
from tftexp.forecast.pipeline.task import ForecastTask

WARM_UP = 3
TENSORS, COMPILED = "fused, without C++", "torch.compile"


def clocked_steps(trial: tftexp.Trial, loader: Any, model: Any, steps: int, bf16: bool = False) -> dict[str, float]:
    """Train, and return the median milliseconds of a step and of making a batch."""
    import torch
    from lightning.pytorch.utilities import move_data_to_device

    def now() -> float:
        if trial.device.type == "cuda":
            torch.cuda.synchronize()
        return 1000 * time.perf_counter()

    wrapped, optimizer = trial.wrap(model), torch.optim.Adam(parameters := list(model.parameters()))
    batches, batch_times, step_times = iter(trial.shard(loader)), [], []
    for _ in range(WARM_UP + steps):
        start = now()
        x, (target, _) = move_data_to_device(next(batches), trial.device)
        made = now()
        optimizer.zero_grad()
        with torch.autocast(trial.device.type, torch.bfloat16, enabled=bf16):
            prediction = wrapped(x).prediction
        model.loss.loss(prediction.float(), target).mean().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        batch_times.append(made - start)
        step_times.append(now() - made)
    step, batch = (statistics.median(times[WARM_UP:]) for times in (step_times, batch_times))
    return {"step_ms": step, "batch_ms": batch, "warm_up_s": sum(step_times[:WARM_UP]) / 1000}


def time_steps(cfg: Any, trial: tftexp.Trial, loaders: dict[str, Any], steps: int, more: list[str]) -> list[Any]:
    import torch

    from tftexp.forecast.models.cuda import configure_cuda
    from tftexp.forecast.models.pytorch_forecasting.loader import vectorised
    from tftexp.forecast.models.tft.fused.model import FusableTFT

    on_gpu, results = trial.device.type == "cuda", []
    configure_cuda(trial.device)
    variants = ["fused", *[TENSORS] * (not on_gpu), *["fused, CUDA graphs"] * on_gpu, *more]
    for name, loader in loaders.items():
        for threads in range(1, 1 + min(2, CORES)) if trial.world_size == 1 and not on_gpu else (1,):
            torch.set_num_threads(threads)
            build = partial(FusableTFT.from_dataset, loader.dataset, **WORKLOADS[name].model)
            found = {"stock": clocked_steps(trial, loader, build(), steps)}
            for variant in variants:
                fused, graphs = build().fuse(), "graphs" in variant
                if variant == COMPILED:
                    fused._compute = torch.compile(fused._compute)
                if variant != "fused":
                    fused.compiled.suits = lambda *_: False
                with fused.fitting(compact=False, cuda_graphs=graphs):
                    found[variant] = clocked_steps(trial, vectorised(loader), fused, steps, "bf16" in variant)
            setting = {"workload": name, "device": trial.device.type, "ranks": trial.world_size, "threads": threads}
            results += [
                {**setting, "model": model, **times, "speed": found["stock"]["step_ms"] / times["step_ms"]}
                for model, times in found.items()
            ]
    return results


class TimedTrial(ForecastTask):
    """train.py's trial, with a clock on each part of the real work. All that is left counts as overhead."""

    def __call__(self, cfg: Any, trial: tftexp.Trial) -> Any:
        import torch

        from tftexp.forecast.evaluate.metrics import Actuals
        from tftexp.forecast.features.batches import Windows
        from tftexp.forecast.models import lightning_module as module
        from tftexp.forecast.models import network
        from tftexp.forecast.models.neural import NeuralModel
        from tftexp.forecast.models.tft.fused.model import FusableTFT
        from tftexp.forecast.windows.sampling import WindowSampler
        from tftexp.runner.rank.group import Group
        from tftexp.runner.rank.reduction import Reducer

        parts: dict[str, list[tuple[Any, str]]] = {
            "set-up and saving the model": [
                (NeuralModel, "new"),
                (NeuralModel, "save"),
                (WindowSampler, "__init__"),
                (Actuals, "cut"),
            ],
            "batches": [(Windows, "make_batch")],
            "model": [
                (FusableTFT, "forward"),
                (torch.Tensor, "backward"),
                (network, "pinball"),
                (module, "losses"),
            ],
            "optimiser": [(torch.nn.utils, "clip_grad_norm_"), (sys.modules["torch.optim.adam"], "adam")],
            "reduction and waiting": [(Reducer, "add_shard"), (Reducer, "all_reduce"), (Group, "exchange")],
        }
        seconds: Counter[str] = Counter()

        def clocked(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                start = time.perf_counter()
                result = function(*args, **kwargs)
                seconds[part] += time.perf_counter() - start
                return result

            return call

        for part, places in parts.items():
            for owner, name in places:
                setattr(owner, name, clocked(part, getattr(owner, name)))
        value = clocked("trial", super().__call__)(cfg, trial)
        total = seconds.pop("trial")
        seconds["Lightning, logging, pruning and checkpoints"] = total - seconds.total()
        if trial.rank == 0:
            shares = {part: spent / total for part, spent in seconds.items()}
            (trial.dir / "shares.json").write_text(json.dumps({"seconds": total, "shares": shares}))
        return value

    def finish(self, cfg: Any, sweep: Any) -> dict[str, Any]:
        return {}


def time_trial(workload: Workload, data: Path | None, epochs: int, batches: int) -> dict[str, Any]:
    """One trial on all cores, with MLflow and the default pruner."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            *(sys.executable, str(TRAIN), "-m", f"task.function='{Path(__file__).absolute()}:TimedTrial'"),
            *("hydra.sweep.dir=sweep", "hydra.sweeper.n_trials=1", "model.learning_rate=choice(0.01)"),
            *(f"trainer.max_epochs={epochs}", f"trainer.limit_train_batches={batches}", "trainer.patience=null"),
            *("ddp.accelerator=cpu", *workload.overrides(data, Path(scratch))),
        ]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"The timed trial failed:\n{done.stdout}{done.stderr}")
        return json.loads(next(Path(scratch).rglob("shares.json")).read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--steps", type=int, default=8, help="timed steps of each kind; the median counts")
    parser.add_argument("--epochs", type=int, default=4, help="of the timed trial on the CPU; 0 leaves it out")
    parser.add_argument("--batches", type=int, default=50, help="in each of those epochs")
    parser.add_argument("--accelerator", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--bf16", action="store_true", help="also time the tensor operations in mixed precision")
    parser.add_argument("--compile", action="store_true", help="and with torch.compile; a second run finds its cache")
    options = parser.parse_args()
    os.environ.pop("OMP_NUM_THREADS", None)

    loaders = {name: WORKLOADS[name].loaders(options.data)[0] for name in options.workload}
    print("workload  ranks threads  model               step ms + batch   speed warm-up s")
    for ranks in options.ranks:
        with tempfile.TemporaryDirectory() as scratch:
            more = [*["fused, bf16"] * options.bf16, *[COMPILED] * options.compile]
            task = partial(time_steps, loaders=loaders, steps=options.steps, more=more)
            quiet: dict[str, Any] = {"mlflow": {"enabled": False}, "verbose": False}
            for result in tftexp.run(task, nproc=ranks, dir=scratch, ddp={"accelerator": options.accelerator}, **quiet):
                record("step", **result)
                row = "{workload:9} {ranks:5} {threads:7}  {model:19} {step_ms:7.1f} {batch_ms:7.1f} {speed:7.2f}"
                row += " {warm_up_s:9.1f}"
                print(row.format(**result), flush=True)
    for name in options.workload if options.epochs else ():
        result = time_trial(WORKLOADS[name], options.data, options.epochs, options.batches)
        record("trial", workload=name, epochs=options.epochs, batches=options.batches, **result)
        shares = "; ".join(f"{part} {share:.1%}" for part, share in result["shares"].items())
        print(f"{name}: a trial of train.py took {result['seconds']:.1f} s: {shares}")


if __name__ == "__main__":
    main()
