"""What the runner itself costs, on the default TFT and Tourism monthly.

python benchmarks/runner.py gap       seconds from one trial's end to the next one's first step, warm against exec
python benchmarks/runner.py slots     trials an hour: one after another on all ranks, against side by side
python benchmarks/runner.py leaks     memory, files, folders and processes over 200 tiny trials
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from saving import record

import tftexp
from tftexp.forecast.pipeline.task import ForecastTask

HERE = Path(__file__).absolute()


class Stamped(ForecastTask):
    """The real task, noting when its first optimiser step is done and when it ends."""

    def __call__(self, cfg, trial):
        from torch.optim.optimizer import register_optimizer_step_post_hook

        stamps = {"start": time.time()}
        register_optimizer_step_post_hook(lambda *_: stamps.setdefault("first_step", time.time()))
        value = super().__call__(cfg, trial)
        if trial.rank == 0:
            (trial.dir / "stamps.json").write_text(json.dumps({**stamps, "end": time.time()}))
        return value

    def finish(self, cfg, sweep):
        return {}


def sweep(trials: int, *overrides: str) -> list[dict]:
    fixed = [f"task.function='{HERE}:Stamped'", "hydra/sweeper/sampler=random", "hydra/sweeper/pruner=none"]
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, HERE.parents[1] / "train.py", "-m", *fixed, *overrides, "hydra.sweep.dir=s"]
        subprocess.run([*command, f"hydra.sweeper.n_trials={trials}"], cwd=home, check=True, stdout=subprocess.DEVNULL)
        return [json.loads(Path(home, "s", str(number), "stamps.json").read_text()) for number in range(trials)]


def gap():
    for start, trials in (("warm", 11), ("exec", 4)):
        stamps = sweep(trials, f"ddp.start={start}", "trainer.max_epochs=1", "trainer.limit_train_batches=5")
        gaps = [after["first_step"] - before["end"] for before, after in itertools.pairwise(stamps)]
        yield start, {"median_s": statistics.median(gaps), "min_s": min(gaps), "max_s": max(gaps), "gaps": len(gaps)}


def slots():
    for name, jobs in (("one after another", 1), ("side by side", "auto")):
        overrides = [f"hydra.sweeper.n_jobs={jobs}", "trainer.max_epochs=3", "trainer.limit_train_batches=50"]
        stamps = sweep(8, *overrides, "model.learning_rate=interval(0.005,0.01)")
        seconds = max(each["end"] for each in stamps) - min(each["start"] for each in stamps)
        each_s = statistics.median(each["end"] - each["start"] for each in stamps)
        yield name, {"trials_an_hour": 3600 * len(stamps) / seconds, "seconds_a_trial": each_s}


def tiny(cfg, trial):
    for step in range(2):
        trial.report(cfg.x, step)


def leaks():
    levels = {}

    def measure(study, trial):
        if trial.number + 1 in (20, 100, 200):
            driver = psutil.Process()
            below = driver.children(recursive=True)
            levels[f"after {trial.number + 1}"] = {
                "driver_mb": driver.memory_info().rss / 1e6,
                "fork_server_mb": below[0].memory_info().rss / 1e6,
                "open_files": sum(process.num_fds() for process in (driver, *below)),
                "temporary_entries": len(list(Path(home, "tmp").rglob("*"))),
                "child_processes": len(below),
            }

    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        Path("tmp").mkdir()
        os.environ["TMPDIR"] = str(Path(home, "tmp"))
        tftexp.tune(tiny, {"x": "interval(0, 1)"}, n_trials=200, nproc=2, callbacks=[measure], verbose=False)
    yield from levels.items()


if __name__ == "__main__":
    (name,) = sys.argv[1:] or sys.exit(__doc__)
    for label, figures in {"gap": gap, "slots": slots, "leaks": leaks}[name]():
        record(f"runner_{name}", label=label, **figures)
        print(label, {key: round(value, 2) for key, value in figures.items()}, flush=True)
