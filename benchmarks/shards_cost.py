"""What `ddp.shards=4` costs: milliseconds a training step of the default TFT on Tourism monthly, with and without.

python benchmarks/shards_cost.py
"""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from saving import record

from tftexp.forecast.pipeline.task import ForecastTask

HERE = Path(__file__).absolute()
STEPS, WARM_UP = 60, 10


class Timed(ForecastTask):
    """The real task, noting when each optimiser step is done."""

    def __call__(self, cfg, trial):
        from torch.optim.optimizer import register_optimizer_step_post_hook

        stamps = []
        register_optimizer_step_post_hook(lambda *_: stamps.append(time.perf_counter()))
        value = super().__call__(cfg, trial)
        if trial.rank == 0:
            (trial.dir / "steps.json").write_text(json.dumps({"stamps": stamps, "value": value}))
        return value

    def finish(self, cfg, sweep):
        return {}


def measure(nproc: int, shards: int | str) -> dict:
    overrides = [f"task.function='{HERE}:Timed'", f"ddp.nproc={nproc}", f"ddp.shards={shards}", "mlflow.enabled=false"]
    overrides += ["trainer.max_epochs=1", f"trainer.limit_train_batches={STEPS}", "hydra.run.dir=run"]
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, HERE.parents[1] / "train.py", *overrides]
        subprocess.run(command, cwd=home, check=True, stdout=subprocess.DEVNULL)
        run = json.loads(Path(home, "run", "steps.json").read_text())
    gaps = [after - before for before, after in itertools.pairwise(run["stamps"][WARM_UP:])]
    return {"ms_a_step": round(1000 * statistics.median(gaps), 1), "value": run["value"]}


if __name__ == "__main__":
    results = {}
    for nproc in (1, 2):
        without, sharded = measure(nproc, "null"), measure(nproc, 4)
        ratio = round(sharded["ms_a_step"] / without["ms_a_step"], 2)
        results[f"{nproc} rank(s)"] = {"without": without, "shards=4": sharded, "ratio": ratio}
    print(json.dumps(results, indent=2))
    record("shards_cost", **results)
    if len({each["shards=4"]["value"] for each in results.values()}) > 1:
        sys.exit("With ddp.shards=4 the value depended on the number of ranks.")
