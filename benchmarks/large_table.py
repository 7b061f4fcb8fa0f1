"""What a large table costs on 1 and 2 ranks. Needs Linux.

    python benchmarks/large_table.py epoch     # a whole epoch of 1,000 series of 500 steps, stock against tftexp
    python benchmarks/large_table.py memory    # the peak of a whole run of train.py on 2 million rows

The epoch trains on every window of one TimeSeriesDataSet, with the stock loader and model and then with those of
`optimize_hyperparameters`. Memory is the proportional set size, summed over the driver and all that it starts, so
shared pages count once. The same run on 10,000 rows shows what the libraries take.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from peak import measure
from prepare_data import write_table
from saving import record
from step import clocked_steps
from workloads import TRAIN

import tftexp


def one_epoch(cfg: Any, trial: tftexp.Trial, loader: Any) -> dict[str, float]:
    from tftexp.forecast.models.pytorch_forecasting.loader import vectorised
    from tftexp.forecast.models.tft.fused.model import FusableTFT

    model = FusableTFT.from_dataset(loader.dataset, hidden_size=8, hidden_continuous_size=4)
    if cfg.side == "tftexp":
        model, loader = model.fuse(), vectorised(loader)
    with model.fitting(compact=False):
        steps, batches = map(sum, clocked_steps(trial, loader, model, len(loader)))
    return {"batches_s": batches, "epoch_s": steps + batches}


def epoch(scratch: Path) -> None:
    from pytorch_forecasting import GroupNormalizer, TimeSeriesDataSet

    write_table(scratch / "table.parquet", 1_000_000)
    dataset = TimeSeriesDataSet(
        pd.read_parquet(scratch / "table.parquet").query("time_idx < 500"),
        time_idx="time_idx",
        target="units",
        group_ids=["item"],
        max_encoder_length=24,
        max_prediction_length=6,
        static_categoricals=["family"],
        time_varying_known_reals=["price"],
        time_varying_unknown_reals=["units"],
        target_normalizer=GroupNormalizer(groups=["item"]),
    )
    task = partial(one_epoch, loader=dataset.to_dataloader(batch_size=256))
    quiet = {"ddp": {"accelerator": "cpu"}, "mlflow": {"enabled": False}, "verbose": False, "dir": scratch / "run"}
    for ranks in (1, 2):
        for side in ("stock", "tftexp"):
            found = tftexp.run(task, config={"side": side}, nproc=ranks, **quiet)
            report("epoch", windows=len(dataset), ranks=ranks, side=side, **found)


def memory(scratch: Path) -> None:
    for rows in (10_000, 2_000_000):
        write_table(table := scratch / "table.parquet", rows)
        table_mb = int(pd.read_parquet(table).memory_usage(deep=True).sum()) / 2**20
        for ranks in (1, 2):
            command = [sys.executable, TRAIN, f"data.path={table}", "data.target=units", "data.horizon=14"]
            command += ["trainer.max_epochs=1", f"ddp.nproc={ranks}", "ddp.accelerator=cpu", "mlflow.enabled=false"]
            report("memory", rows=rows, table_mb=table_mb, ranks=ranks, peak_mb=measure(command, scratch, 0.1).peak_mb)


def report(name: str, **figures: Any) -> None:
    record("large_table", name=name, **figures)
    print({key: round(value, 1) if isinstance(value, float) else value for key, value in figures.items()}, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["epoch", "memory"])
    with tempfile.TemporaryDirectory() as folder:
        {"epoch": epoch, "memory": memory}[parser.parse_args().what](Path(folder))
