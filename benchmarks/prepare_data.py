"""Time and peak memory of preparing a long table, beside pytorch-forecasting's TimeSeriesDataSet.

    python benchmarks/prepare_data.py                  # 1, 3 and 10 million rows; the peer at 10 million
    python benchmarks/prepare_data.py --rows 200000    # a quick look

Each side runs in a fresh process, starts from the same Parquet file and ends ready to cut batches. The clock starts
after the imports. tftexp is told only the target, the horizon and the known input, and also writes its arrays to disk;
the peer is given every role, and a ready time index. Needs Linux, for the memory figures.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from saving import record

STEPS, LOOK_BACK, HORIZON = 1000, 56, 14


def write_table(path: Path, rows: int) -> None:
    import numpy as np
    import pandas as pd

    rng, n_series = np.random.default_rng(0), rows // STEPS
    series, step = np.repeat(np.arange(n_series), STEPS), np.tile(np.arange(STEPS), n_series)
    pd.DataFrame(
        {
            "item": pd.Categorical.from_codes(series, [f"item {number}" for number in range(n_series)]),
            "family": pd.Categorical.from_codes(series % 7, list("ABCDEFG")),
            "date": pd.date_range("2021-01-01", periods=STEPS)[step],
            "time_idx": step,
            "price": rng.uniform(1, 9, len(step)).round(2),
            "visits": rng.poisson(100, len(step)).astype(float),
            "units": rng.gamma(2, 10, len(step)).round(1),
        }
    ).to_parquet(path)


def memory_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(work) -> dict[str, float]:
    before, start, cpu = memory_mb("VmRSS"), time.perf_counter(), time.process_time()
    work()
    peak = memory_mb("VmHWM")
    seconds = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu}
    return {**seconds, "peak_mb": peak, "added_mb": peak - before}


def ours(table: Path, folder: Path) -> dict[str, float]:
    from tftexp.forecast.data.config import DataConfig
    from tftexp.forecast.ingest.load import load_panel

    config = DataConfig(path=str(table), target="units", horizon=HORIZON, known="price")
    return measure(lambda: load_panel(config).save(folder))


def peer(table: Path) -> dict[str, float]:
    import pandas as pd
    from pytorch_forecasting import TimeSeriesDataSet

    return measure(
        lambda: TimeSeriesDataSet(
            pd.read_parquet(table).drop(columns="date"),
            time_idx="time_idx",
            target="units",
            group_ids=["item"],
            max_encoder_length=LOOK_BACK,
            max_prediction_length=HORIZON,
            static_categoricals=["item", "family"],
            time_varying_known_reals=["price"],
            time_varying_unknown_reals=["units", "visits", "time_idx"],
        )
    )


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000, help="the largest size, at which the peer runs too")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()

    def report(name: str, figures: dict[str, float]) -> None:
        record("prepare_data", name=name, **figures)
        print(f"{name:<40}", "  ".join(f"{key} {value:,.2f}" for key, value in figures.items()), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        table, folder = Path(scratch) / "table.parquet", Path(scratch) / "panel"
        for rows in (arguments.rows // 10, arguments.rows * 3 // 10, arguments.rows):
            in_fresh_process(write_table, table, rows)
            own = in_fresh_process(ours, table, folder)
            per_million = {f"{key}_per_million": own[key] * 1e6 / rows for key in ("seconds", "added_mb")}
            report(f"tftexp, {rows:,} rows", own | per_million)
        report("the prepared arrays", {"mb": sum(file.stat().st_size for file in folder.glob("*.npy")) / 2**20})
        if not arguments.no_peer:
            theirs = in_fresh_process(peer, table)
            report(f"TimeSeriesDataSet, {rows:,} rows", theirs)
            report("TimeSeriesDataSet over tftexp", {key: theirs[key] / own[key] for key in theirs})


if __name__ == "__main__":
    main()
