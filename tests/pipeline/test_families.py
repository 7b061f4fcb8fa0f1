"""The other families through train.py: one search across them, killed and resumed, and what it then serves."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from panels import weekly
from support import QUANTILE_COLUMNS, TRAIN, results, train, wait_for

import tftexp
from tftexp.forecast.models.chronos.checkpoints import find_weights, require_packages
from tftexp.forecast.models.chronos.config import PretrainedConfig

pytestmark = pytest.mark.slow
DATA = ["data.path=sales.csv", "data.target=sales", "data.horizon=6", "data.batch_size=10", "model.quantiles=[0.99]"]
COLUMNS = [*QUANTILE_COLUMNS, "q0.99", "mean"]
SERVE = """
import sys, mlflow, pandas
mlflow.set_tracking_uri("sqlite:///mlflow.db")
model = mlflow.pyfunc.load_model(sys.argv[1])
assert model.metadata.get_output_schema().input_names()[-3:] == ["q0.99", "mean", "origin"]
model.predict(pandas.read_csv("sales.csv")).to_csv("served.csv", index=False)
print("torch" in sys.modules)
"""


def test_a_killed_search_across_families_resumes_to_the_same_bits_on_other_ranks_and_serves_them(
    tmp_path, tiny_chronos2, new_store
):
    sales = weekly((106, 106, 76)).assign(promo=lambda rows: (rows.index % 5 == 0).astype(int))
    sales["sales"] = (sales["sales"] + 20 * sales["promo"]).where(sales.groupby("shop").cumcount(ascending=False) >= 6)
    sales.to_csv("sales.csv", index=False)
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/trees.yaml").write_text("defaults: [lightgbm, _self_]\nnum_iterations: 60\nnum_leaves: 15")
    Path("conf/model/local.yaml").write_text(f"defaults: [chronos2, _self_]\npretrained: {tiny_chronos2}")
    Path("conf/model/noisy.yaml").write_text("defaults: [nhits, _self_]\nhidden_size: 64\ndropout: 0.3")
    command = [
        "--config-dir",
        "conf",
        "-m",
        "model=noisy,local,trees",
        *DATA,
        "ddp.shards=2",
        "trainer.limit_train_batches=4",
    ]
    command += ["hydra.sweeper.n_trials=3", "finish.ensemble=1", "data.known=[promo]"]
    done = train(*command, "ddp.nproc=1", "hydra.sweep.dir=one", "mlflow.enabled=false", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "LightGBM trains in one process" in done.stdout

    new_store(tmp_path)
    command += ["ddp.nproc=2", "hydra.sweep.dir=two"]
    with subprocess.Popen([*TRAIN, *command], stdout=subprocess.DEVNULL) as driver:
        try:
            wait_for(Path("two/0/checkpoints/last.ckpt").exists, "NHiTS's first epoch", timeout=240)
        finally:
            driver.kill()
    assert not Path("two/0/checkpoints/model").exists()
    done = train(*command, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [row["state"] for row in results("two")] == ["COMPLETE"] * 3 and results("two") == results("one")
    for name in ("forecast.csv", "backtest.csv", "effects.csv", "0/checkpoints/model/weights.safetensors"):
        assert Path("one", name).read_bytes() == Path("two", name).read_bytes(), name
    assert pd.read_csv("two/effects.csv").set_index("input").loc["promo", "change"] == pytest.approx(20, rel=0.3)

    summary = json.loads(Path("two/summary.json").read_text())
    assert summary["warnings"] == []
    served = subprocess.run([sys.executable, "-c", SERVE, summary["model"]["mlflow"]], capture_output=True, text=True)
    assert served.returncode == 0, served.stderr
    assert (served.stdout.strip() == "False") == (summary["best_params"]["model"] == "trees")
    pd.testing.assert_frame_equal(
        pd.read_csv("served.csv")[COLUMNS].dropna(), pd.read_csv("two/forecast.csv")[COLUMNS], rtol=1e-5
    )


def test_with_no_time_at_all_a_sweep_still_ends_with_a_model_and_a_resume_makes_up_for_it(tmp_path):
    weekly((100, 100, 70)).to_csv("sales.csv", index=False)
    command = ["-m", "model=nhits", *DATA, "trainer.max_epochs=100000", "trainer.patience=null", "mlflow.enabled=false"]
    command += ["hydra.sweep.dir=sweep"]
    done = train(*command, "time_limit=0.1", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "after 1 of 8 trials" in done.stdout and "the refit, the backtest" in done.stdout
    served = tftexp.Forecaster.load("sweep/best").predict("sales.csv")
    pd.testing.assert_frame_equal(served[COLUMNS], pd.read_csv("sweep/forecast.csv")[COLUMNS], rtol=1e-5)
    assert not Path("sweep/backtest.csv").exists()

    done = train(*command, "hydra.sweeper.n_trials=1", cwd=tmp_path)
    assert "Warning" not in done.stdout and "refitted on all history" in done.stdout, done.stdout + done.stderr
    assert Path("sweep/backtest.csv").exists()
    refused = train(*command, "model.quantiles=[0.95]", cwd=tmp_path)
    assert "model.quantiles was [0.99] and is now [0.95]" in refused.stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=custom"], "add model._target_="),
        (["model=custom", "model._target_=nowhere.Net"], "names the module 'nowhere'"),
        (["model=lightgbm", "model.num_leaves=1"], "model.num_leaves=1 is not possible"),
        (["model=chronos2", "model.quantiles=[0.999]"], "that Chronos-2 was trained on"),
        (["finish.challengers=[xgboost]"], "'xgboost', which names no family. Use any of chronos, chronos2, custom"),
        (["finish.challengers=[lightgbm,lightgbm]"], "names a family twice"),
        (
            ["finish.challengers=[{family:lightgbm,leaves:3}]"],
            "In finish.challengers, for lightgbm: There is no setting",
        ),
        (["model.effects=log"], "one of auto, multiplicative, additive, none"),
        (["data.bounds=[100,0]"], "data.bounds must be [LEAST,GREATEST]"),
        (["time_limit=10min"], "time_limit=10min is not possible"),
        (["time_limit=10,20"], "cannot be searched"),
    ],
)
def test_a_mistake_is_refused_before_launch(planned, capsys, overrides, message):
    with pytest.raises(SystemExit):
        planned(*overrides)
    assert message in capsys.readouterr().err


def test_chronos2_says_how_to_get_its_weights_and_its_package(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(tftexp.InputError, match=r"hf download .* model\.pretrained=DIR"):
        find_weights(PretrainedConfig(pretrained="nobody/nothing"))
    with pytest.raises(tftexp.InputError, match=r"must hold a config\.json"):
        find_weights(PretrainedConfig(pretrained="."))
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(tftexp.InputError, match=r"pip install .*\[pretrained\]"):
        require_packages(PretrainedConfig())
