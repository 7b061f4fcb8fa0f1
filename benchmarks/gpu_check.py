"""The CUDA tests, the step benchmarks and the doctor, in under nine minutes: `make gpu-check`.

Each part has a time limit, and a failure does not stop the next. One JSON file holds all results, and is written
again after each part. If there is a bundle in .whl, it and the checkout are first installed into a temporary folder.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).absolute().parents[1]
DESCRIBE = """
import json, platform, torch
gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
print(json.dumps({"python": platform.python_version(), "torch": torch.__version__, "gpus": gpus}))
"""
DOCTOR = "import sys, tftexp.cli.doctor as doctor; sys.exit(doctor.main(sys.argv[1:]))"
Part = tuple[float, list[Any]]
"""Its share of the time, and Python's arguments."""


def installation(site: Path) -> dict[str, Part]:
    pip = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile", "--target", site]
    return {
        "install the bundle": (0.03, [*pip, *sorted(ROOT.glob(".whl/*.whl"))]),
        "install tftexp": (0.02, [*pip, "--no-build-isolation", ROOT]),
    }


def checks(gpus: int) -> dict[str, Part]:
    files = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text()]
    step = ["--epochs=0", "--bf16", "--ranks", *map(str, {1, max(gpus, 1)})]
    step += ["--accelerator=cuda", "--steps=20"] if gpus else ["--steps=2"]
    return {
        "tests": (0.45, ["-m", "pytest", "-m", "gpu", "-v", "--tb=short", ROOT / "tests/cuda", *files]),
        "step": (0.12, [ROOT / "benchmarks/step.py", *step]),
        "side by side": (0.22, [ROOT / "benchmarks/runner.py", "slots"]),
        "doctor": (0.16, ["-c", DOCTOR]),
    }


def run(arguments: list[Any], seconds: float, folder: Path) -> dict[str, Any]:
    start, log = time.monotonic(), folder / "output"
    with log.open("w") as output:
        options: dict[str, Any] = {"stdout": output, "stderr": output, "start_new_session": True}
        process = subprocess.Popen([sys.executable, "-u", *arguments], cwd=folder, **options)
    try:
        status = "failed" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        status = "out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    lines = log.read_text(errors="replace").splitlines()
    return {"status": status, "seconds": round(time.monotonic() - start, 1), "output": lines[-1500:]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=ROOT / "benchmarks/results/gpu_check.json")
    parser.add_argument("--minutes", type=float, default=8.9)
    parser.add_argument("--rehearse", action="store_true", help="without a GPU, run the same on CPU ranks")
    options = parser.parse_args()
    deadline = time.monotonic() + 60 * options.minutes
    results = json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE])) | {"parts": {}}
    if not results["gpus"] and not options.rehearse:
        sys.exit(f"torch {results['torch']} finds no GPU. To rehearse on the CPU: make gpu-check ARGS=--rehearse")
    options.output.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder, parts = Path(scratch), checks(len(results["gpus"]))
        os.environ.update(TFTEXP_RESULTS=scratch, TFTEXP_REHEARSAL="1", MLFLOW_DISABLE_TELEMETRY="true")
        if (ROOT / ".whl").is_dir():
            parts = installation(folder / "site") | parts
            os.environ["PYTHONPATH"] = str(folder / "site")
        shares = [share for share, _ in parts.values()]
        for place, (name, (share, arguments)) in enumerate(parts.items()):
            # What a part leaves of its time goes to the later ones.
            found = run(arguments, (deadline - time.monotonic()) * share / sum(shares[place:]), folder)
            results["parts"][name] = found
            results["figures"] = {
                path.stem: list(map(json.loads, path.read_text().splitlines())) for path in folder.glob("*.jsonl")
            }
            options.output.write_text(json.dumps(results, indent=1))
            print(
                f"{name}: {found['status']} after {found['seconds']} s", *found["output"][-15:], sep="\n  ", flush=True
            )
    print(f"Results: {options.output}")
    return int(any(part["status"] != "passed" for part in results["parts"].values()))


if __name__ == "__main__":
    sys.exit(main())
