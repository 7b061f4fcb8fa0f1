"""An app that Hydra runs also runs under our sweeper."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import read_trials

pytestmark = pytest.mark.slow

CONFIG = """
defaults: [_self_, {size: '???'}]
x: 1
doubled: ${twice:${x}}
inputs: ???
classes: 10
model: {inputs: '${inputs}', classes: '${classes}', layers: ['${twice:${x}}']}
unused: ${oc.env:NOT_SET_ON_THIS_MACHINE}
ddp: {nproc: 1}
mlflow: {enabled: false}
"""
APP = """
import hydra
from omegaconf import OmegaConf

@hydra.main(config_path=".", config_name="config")
def main(cfg):
    OmegaConf.register_resolver("twice", lambda number: 2 * number)
    cfg.inputs, cfg.classes = 4, 3
    digits = [cfg.size.width, cfg.doubled, cfg.model.inputs, cfg.model.classes, cfg.model.layers[0]]
    return int("".join(map(str, digits)))

main()
"""


def test_its_function_may_register_a_resolver_and_set_values_that_others_refer_to():
    Path("size").mkdir()
    Path("size/small.yaml").write_text("width: 7")
    Path("size/large.yaml").write_text("width: 9")
    Path("config.yaml").write_text(CONFIG)
    Path("app.py").write_text(APP)
    command = [sys.executable, "app.py", "-m", "hydra/sweeper=tftexp", "size=small,large", "hydra.sweep.dir=s"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [float(row["value"]) for row in read_trials("s")] == [72432, 92432]
