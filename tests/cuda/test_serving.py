"""A saved model forecasts on a GPU when it is asked to."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from support import QUANTILE_COLUMNS, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.cold]
SCRIPT = """
from tftexp.cli.forecast import main
from tftexp.forecast.models import neural
from tftexp.tft.serving import _load_pyfunc

devices, forecast = set(), neural.unscaled_forecast
neural.unscaled_forecast = lambda network, batch: devices.add(batch.reals.device.type) or forecast(network, batch)
main(["sweep/best", "sales.csv", "--device", "cuda", "-o", "forecast.csv"])
_load_pyfunc("sweep/best", {"device": "cuda"}).predict("sales.csv").to_csv("served.csv")
assert devices == {"cuda"}, devices
main(["sweep/best", "sales.csv", "--device", "cuda:99"])
"""


def test_the_command_and_the_mlflow_model_forecast_on_a_gpu_as_on_the_cpu(devices):
    if devices.kind == "cpu":
        pytest.skip("needs a GPU")
    shutil.unpack_archive(ROOT / "tests/released/0.2.0.zip")
    command, environment = (
        [sys.executable, "-c", "import pretend_cuda" * (devices.kind == "pretend") + SCRIPT],
        os.environ | devices.environment,
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert "There is no device 'cuda:99' here. Use cpu or cuda:0" in done.stderr, done.stderr
    for name in ("forecast.csv", "served.csv"):
        ours, expected = (pd.read_csv(file)[QUANTILE_COLUMNS] for file in (name, "sweep/forecast.csv"))
        pd.testing.assert_frame_equal(ours, expected, rtol=1e-4)
