"""Run one very short trial on each of a folder's real files, and on a table of hard series.

    python benchmarks/real_files.py FOLDER [NAME ...]

The files belong to others and are not in this repository; those that FOLDER lacks are skipped. A run passes when it
exits 0 with a finite validation value and finite forecasts. This shows that the files train, not how well.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from saving import record

ROOT = Path(__file__).resolve().parents[1]
FILES = {
    "stallion.parquet": ["data.target=volume"],
    "ETTh1.csv": ["data.target=OT"],
    "ILINet.csv": ["data.target=ILITOTAL"],
    "us_gasoline.csv": [],
    "monthly-milk-incomplete.csv": [],
    "bikes.csv": [],
    "AirQualityUCI.csv": ['data.target="CO(GT)"', "data.na_values=-200"],
    "Walmart_Store_sales.csv": ["data.target=Weekly_Sales"],
    "EKPC_hourly.csv": [],
    "day_ahead_prices.csv": ["data.target=Price"],
    "dash-stock-ticker-demo.csv": ["data.target=Close"],
    "carparts.csv": [],
    "GLB.Ts+dSST.csv": [],
    "API_SP.POP.TOTL_DS2_en_csv_v2.csv": [],
    "hard series": ["data.target=y"],
}
SHORT = [
    "data.horizon=6",
    "finish.untuned=false",
    "hydra.sweeper.n_trials=1",
    "trainer.max_epochs=1",
    "trainer.limit_train_batches=3",
]


def write_hard_series(path: Path) -> None:
    rng, steps = np.random.default_rng(0), 80
    series = {
        "one value": [3.0],
        "short": rng.random(8),
        "constant": np.full(steps, 5.0),
        "all zero": np.zeros(steps),
        "one spike": np.eye(steps)[70] * 1e6,
        "intermittent": rng.poisson(0.1, steps),
        "negative": rng.normal(-50, 60, steps),
        "huge": rng.uniform(1e17, 2e18, steps),
        "tiny": rng.uniform(1e-12, 2e-12, steps),
        "ended early": rng.random(40),
        "mostly gaps": np.where(np.arange(steps) % 20, np.nan, 1.0),
        "empty": np.full(steps, np.nan),
    }
    frame = pd.concat(
        pd.DataFrame({"name": name, "date": pd.date_range("2024-01-01", periods=len(values)), "y": values})
        for name, values in series.items()
    )
    inputs = {"x": rng.choice([0.5, 2.5, 1e30, np.inf, np.nan], len(frame)), "kind": rng.choice(["a", ""], len(frame))}
    frame.assign(**inputs).to_csv(path, index=False)


def run(path: Path, overrides: list[str], folder: Path) -> dict[str, object]:
    command = [sys.executable, str(ROOT / "train.py"), "-m", f'data.path="{path}"', *overrides, *SHORT]
    start = time.perf_counter()
    done = subprocess.run(
        [*command, "mlflow.enabled=false", "hydra.sweep.dir=sweep"], cwd=folder, capture_output=True, text=True
    )
    seconds = round(time.perf_counter() - start)
    if done.returncode:
        return {"passed": False, "seconds": seconds, "error": done.stderr[-600:]}
    value = float(pd.read_csv(folder / "sweep/trials.csv")["value"].iloc[0])
    forecast = pd.read_csv(folder / "sweep/forecast.csv").filter(regex=r"^q0\.")
    passed = bool(np.isfinite(value) and forecast.size and np.isfinite(forecast.to_numpy()).all())
    return {"passed": passed, "seconds": seconds, "value": value, "forecast_rows": len(forecast)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"only these of: {', '.join(FILES)}")
    arguments = parser.parse_args()
    results = {}
    for name in arguments.names or FILES:
        with tempfile.TemporaryDirectory() as scratch:
            path = (arguments.folder / name).resolve()
            if name == "hard series":
                write_hard_series(path := Path(scratch) / "hard.csv")
            if not path.exists():
                print(f"{name}: absent, skipped")
                continue
            results[name] = run(path, FILES[name], Path(scratch))
        print(f"{name}: {results[name]}", flush=True)
        record("real_files", file=name, **results[name])
    return 0 if all(result["passed"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
