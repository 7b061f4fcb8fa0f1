"""How close the whole command comes to `time_limit`: `python benchmarks/time_limit.py 30 60 [overrides]`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from saving import record
from workloads import TRAIN

if __name__ == "__main__":
    overrides = [word for word in sys.argv[1:] if not word.isdecimal()]
    for limit in (int(word) for word in sys.argv[1:] if word.isdecimal()):
        with tempfile.TemporaryDirectory() as home:
            command = [sys.executable, TRAIN, "-m", f"time_limit={limit}", *overrides, "hydra.sweep.dir=s"]
            start = time.perf_counter()
            subprocess.run(command, cwd=home, check=True, stdout=subprocess.DEVNULL)
            result = {"limit": limit, "overrides": overrides, "seconds": round(time.perf_counter() - start, 1)}
            summary = json.loads(Path(home, "s/summary.json").read_text())
        result |= {key: summary[key] for key in ("trials", "test", "warnings")}
        record("time_limit", **result)
        print(json.dumps(result), flush=True)
