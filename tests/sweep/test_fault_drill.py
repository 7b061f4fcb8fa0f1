import json
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.cold, pytest.mark.system]


@pytest.mark.timeout(600)
def test_a_networks_sweep_killed_at_random_ends_as_an_uninterrupted_one(tmp_path):
    drill = [sys.executable, ROOT / "benchmarks" / "fault_drill.py", "--kills=4", "--trials=2", f"--dir={tmp_path}"]
    ended = subprocess.run([*drill, "--models=custom"], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    report = json.loads(ended.stdout.splitlines()[-1])
    assert report["kills"] == {"driver": 1, "rank": 1, "agent": 1, "fork server": 1}
    assert (report["sweeps_that_differ"], report["finished_trials_lost"], report["stray_processes"]) == (0, 0, 0)
