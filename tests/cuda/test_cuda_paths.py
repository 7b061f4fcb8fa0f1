"""Every family, precision and helper on two CUDA ranks. One sweep holds all cases, since a launch costs an import."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import cuda_cases
import numpy as np
import optuna
import pandas as pd
import pytest
from cuda_cases import CASES, PLANTED, PRETRAINED, ROLES, STAGES, TABLE, family_case
from panels import data_config, panel_of, weekly
from support import command, read_trials, train

import tftexp
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.models.base import LoadOptions
from tftexp.forecast.models.registry import family_names, load_model
from tftexp.forecast.pipeline.data import store_data
from tftexp.forecast.stage import Stage

pytestmark = [pytest.mark.slow, pytest.mark.cold, pytest.mark.timeout(900)]
SOURCE = str(Path(tftexp.__file__).parent)
PANEL = panel_of(TABLE, **ROLES)


@pytest.fixture(scope="module")
def trials(devices, tmp_path_factory, request):
    folder, cases = tmp_path_factory.mktemp("cuda"), CASES | (PLANTED if devices.kind == "pretend" else {})
    if devices.kind == "cpu":
        cases = {name: case for name, case in cases.items() if "fp16" not in name}
    if find_spec("chronos"):
        pretrained = {"pretrained": str(request.getfixturevalue("tiny_chronos2"))}
        cases |= {name: family_case(name, **pretrained) for name in PRETRAINED}
    store_data(folder / "panel", PANEL, split_panel(PANEL, data_config(**ROLES)), data_config(**ROLES))
    study = optuna.create_study(pruner=optuna.pruners.NopPruner())
    for name in cases:
        study.enqueue_trial({"case": name})
    task = cuda_cases.Cases(cases=cases, panel_dir=folder / "panel", counted=devices.kind == "pretend")
    options = {"dir": folder / "sweep", "ddp": devices.ddp, "mlflow": {"enabled": False}, "retries": 1}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in devices.environment.items():
            patch.setenv(name, value)
        tftexp.tune(task, {"case": list(cases)}, study=study, n_trials=len(cases), **options)
    return {trial.params["case"]: trial for trial in study.trials}


def completed(trials, name):
    if name not in trials:
        pytest.skip("this case cannot run here")
    assert trials[name].state.name == "COMPLETE", trials[name].user_attrs.get("failure")
    return trials[name]


def counted_step(devices, trials, name):
    if devices.kind != "pretend":
        pytest.skip("only pretend devices count")
    return completed(trials, name).user_attrs["step"]


def test_every_stage_has_a_case():
    covered = {stage for name in CASES for stage in STAGES.get(name, {}).items()}
    assert covered == set(Stage.built_in)


@pytest.mark.parametrize("name", CASES)
def test_each_case_trains_on_both_devices(devices, trials, name):
    expected = ["cpu"] * 2 if devices.kind == "cpu" else [f"cuda:{gpu}" for gpu in devices.ddp.get("gpus", (0, 1))]
    assert [text.partition(": ")[0] for text in completed(trials, name).user_attrs["ranks"].values()] == expected


@pytest.mark.parametrize("family", family_names())
def test_a_forecast_on_the_devices_is_the_saved_models_on_the_cpu(trials, family):
    trial = completed(trials, family)
    folder, windows = Path(trial.user_attrs["dir"]), split_panel(PANEL, data_config(**ROLES)).validation
    expected = load_model(folder / "checkpoints/model", LoadOptions(trust_code=True)).predict(PANEL, *windows)
    (file,) = (file for file in folder.glob("forecasts/*") if file.suffixes == [".npy"])
    np.testing.assert_allclose(np.load(file), expected.quantiles, rtol=1e-4, atol=0.01)
    assert trial.user_attrs["explanations"] == family.endswith("tft")


@pytest.mark.parametrize("name", ["plain_tft", "drop-in"])
def test_a_checkpoint_from_the_devices_loads_into_the_stock_class_on_the_cpu(trials, name):
    from pytorch_forecasting import TemporalFusionTransformer

    checkpoint = completed(trials, name).user_attrs["checkpoint"]
    assert TemporalFusionTransformer.load_from_checkpoint(checkpoint, map_location="cpu").loss.device.type == "cpu"


@pytest.mark.parametrize("name", ["fp16", "bf16", "tf32 and graphs"])
def test_a_faster_setting_scores_about_the_same(trials, name):
    assert completed(trials, name).value == pytest.approx(trials["tft"].value, rel=0.05)


def test_cuda_graphs_run_or_else_say_so(devices, trials):
    log = Path(completed(trials, "tf32 and graphs").user_attrs["dir"], "logs/rank0.log").read_text()
    assert ("cannot be played back" in log) == (devices.kind == "pretend")


def test_a_resumed_fit_ends_where_an_unbroken_one_does(trials):
    resumed = completed(trials, "resumed in fp16")
    assert Path(resumed.user_attrs["dir"], "crashed").exists() and " 6 optimizer" in resumed.user_attrs["ranks"]["0"]
    assert resumed.value == pytest.approx(trials["lightning in fp16"].value, rel=1e-4)


@pytest.mark.parametrize("name", ["tft", "custom", "bf16", "wrap", "lightning"])
def test_a_step_has_one_collective_and_never_waits(devices, trials, name):
    step = counted_step(devices, trials, name)
    assert (step["waits"], step["nccl"]) == ({}, 1)


@pytest.mark.parametrize("name", ["fp16", "nhits", "drop-in", "wrap, large"])
def test_any_wait_in_a_step_is_a_librarys(devices, trials, name):
    assert [line for line in counted_step(devices, trials, name)["waits"] if line.startswith(SOURCE)] == []


def test_a_step_uploads_nothing(devices, trials):
    assert "upload" not in counted_step(devices, trials, "tft")


def test_the_pretend_devices_catch_planted_faults(devices, trials):
    (line,) = counted_step(devices, trials, "planted item")["waits"]
    assert line.startswith(cuda_cases.__file__)
    assert "same device in mul, but found cpu, cuda:" in trials["planted cpu"].user_attrs["failure"]
    assert "same device in mul, but found cuda:0, cuda:1" in trials["planted first gpu"].user_attrs["failure"]


def test_a_whole_sweep_shares_one_gpu_among_trials_and_fits_the_challenger_on_a_core(devices, tmp_path):
    weekly().to_csv("sales.csv", index=False)
    sweep = ["-m", "data.path=sales.csv", "data.target=sales", "data.horizon=3", "model.max_encoder_length=3"]
    sweep += ["trainer.max_epochs=1", "trainer.limit_train_batches=2", "mlflow.enabled=false", "hydra.sweep.dir=s"]
    sweep += ["finish.challengers=[knn]", "finish.ensemble=1", "model.effects=none"]
    sweep += [] if devices.kind == "cpu" else ["ddp.gpus=[0]"]
    done = train(
        *sweep,
        "hydra.sweeper.n_trials=4",
        "hydra.sweeper.n_jobs=auto",
        cwd=tmp_path,
        env=os.environ | devices.environment,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 trials at a time" in done.stdout
    assert "rank 0 on cpu" in next(Path("s").glob("finish/knn-*/logs/rank0.log")).read_text()
    assert [row["state"] != "FAIL" for row in read_trials("s")] == [True] * 4
    assert json.loads(Path("s/summary.json").read_text())["warnings"] == []
    served = tftexp.Forecaster.load("s/best").predict("sales.csv")
    np.testing.assert_allclose(served["q0.5"], pd.read_csv("s/forecast.csv")["q0.5"], rtol=1e-4)


def test_the_doctor_names_the_fix_for_a_driver_that_is_too_old(pretend):
    done = command("doctor", "mlflow.enabled=false", env=os.environ | pretend | {"PRETEND_CUDA_FAULT": "old driver"})
    assert done.returncode == 1, done.stdout + done.stderr
    assert all(text in done.stdout for text in ("FAILED", "is too old", "ddp.accelerator=cpu"))


def test_the_doctor_tries_each_precision_on_gpus(pretend):
    weekly().to_csv("sales.csv", index=False)
    small = ["data.path=sales.csv", "data.target=sales", "data.horizon=3", "model=nhits", "model.hidden_size=8"]
    environment = os.environ | pretend | {"PRETEND_CUDA_FAULT": "no bfloat16"}
    done = command("doctor", "--json", *small, "mlflow.enabled=false", env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads(done.stdout)
    checks = {check["name"]: check for check in found["checks"]}
    assert "2 GPUs" in checks["devices"]["text"] and "NCCL" in checks["collective"]["text"]
    assert [checks[name]["status"] for name in ("16-mixed", "bf16-mixed")] == ["ok", "warning"]
    assert "has no bfloat16" in checks["bf16-mixed"]["text"]
