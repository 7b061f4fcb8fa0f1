"""`model=chronos`, on checkpoints in miniature with random weights, so that nothing is downloaded."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
from omegaconf import OmegaConf
from panels import config, data_config, every_kind, panel_of, weekly
from support import command, train

import tftexp
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.models.chronos import FAMILY, checkpoints
from tftexp.forecast.models.chronos.config import ChronosConfig
from tftexp.forecast.models.registry import load_model
from tftexp.forecast.models.trainer_config import TrainerConfig
from tftexp.forecast.pipeline.data import store_data

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
FRAME, ROLES = every_kind()
ROLES = ROLES | {"batch_size": 8}
PANEL = panel_of(FRAME, **ROLES)
SPLITS = split_panel(PANEL, data_config(**ROLES))
TRAINER = {"max_epochs": 3, "limit_train_batches": 12}
TUNINGS = {"untrained": {"learning_rate": 0.0}, "full": {"learning_rate": 0.01, "lora_rank": 0}}
TUNINGS["lora"] = {"learning_rate": 0.01, "lora_rank": 2}
each_tuned = pytest.mark.parametrize("name", ["bolt full", "bolt lora", "2 full", "2 lora"])


@pytest.fixture(scope="module")
def tiny(tiny_chronos2, tmp_path_factory):
    """A folder for each kind of checkpoint."""
    import torch
    from chronos.chronos3 import Chronos3Config, Chronos3Model
    from chronos.chronos_bolt import ChronosBoltModelForForecasting
    from transformers import T5Config

    home = tmp_path_factory.mktemp("checkpoints")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    shared = {"context_length": 128, "input_patch_size": 8, "input_patch_stride": 8, "use_reg_token": True}
    shared["quantiles"] = [digit / 10 for digit in range(1, 10)]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        bolt = T5Config(
            **sizes, initializer_factor=0.5, decoder_start_token_id=0, chronos_config=shared | {"prediction_length": 8}
        )
        ChronosBoltModelForForecasting(bolt).save_pretrained(home / "bolt")
        third = Chronos3Model(Chronos3Config(**sizes, chronos_config=shared | {"output_patch_size": 8}))
        for weight in third.parameters():  # Some start at zero, which would hide what the layers pass on.
            torch.nn.init.normal_(weight, std=0.3)
        third.save_pretrained(home / "3")
    return {"bolt": str(home / "bolt"), "2": str(tiny_chronos2), "3": str(home / "3")}


def preloaded(function):
    """As a task whose ranks share one import of the libraries."""
    return type("Fits", (tftexp.Task,), {"__call__": staticmethod(function), "preload": (*FAMILY.preload, "peft")})()


def settings(tiny, name, **more):
    kind, tuning = name.split()
    model = {"family": "chronos", "pretrained": tiny[kind], "context_length": 32, **TUNINGS[tuning], **more}
    return config(ROLES, model, TRAINER)


@pytest.fixture(scope="module")
def fits(tiny, tmp_path_factory):
    """Every case, in one launch on two ranks. Each has a folder of its own."""
    home = tmp_path_factory.mktemp("fits")
    store_data(home / "panel", PANEL, SPLITS, data_config(**ROLES))
    names = [*(f"{kind} {tuning}" for kind in ("bolt", "2") for tuning in TUNINGS), "3 untrained"]
    configs = {name: settings(tiny, name, quantiles=[0.05]) for name in names}

    def task(cfg, trial):
        from tftexp.forecast.models.chronos import training
        from tftexp.forecast.pipeline import jobs

        make_batch, rows_seen, losses = training.training_batch, [], {}
        training.training_batch = lambda *given: rows_seen.append(given[-1]) or make_batch(*given)
        for name, own in configs.items():
            trial.checkpoint_dir, own = home / name, OmegaConf.create(own)
            trial._helper_state.fits.clear()  # So that each case has its checkpoints in its own folder.
            losses[name] = jobs.train(own, trial, panel_dir=home / "panel")
            trial.mean(0)  # Rank 0 has saved the model.
            if name in ("bolt full", "2 lora"):
                trial.checkpoint_dir, source = home / f"{name} refitted", home / name / "model"
                jobs.refit(own, trial, panel_dir=home / "panel", source=source, ends=np.array(PANEL.lengths))
        return losses, trial.gather(np.array(rows_seen[:1])).tolist()

    losses, first_batch = tftexp.run(preloaded(task), nproc=2, dir=home / "run", mlflow=False, verbose=False)
    return SimpleNamespace(home=home, losses=losses, first_batch=first_batch)


def forecast(fits, name, panel=PANEL, series=(0, 1, 2, 3), origins=(100,) * 4):
    return load_model(fits.home / name / "model").predict(panel, np.array(series), np.array(origins))


@pytest.mark.parametrize("kind", ["bolt", "2", "3"])
def test_each_kind_forecasts_a_window_from_its_own_past_and_saves_no_weights(fits, kind):
    name, series, origins = f"{kind} untrained", (3, 0, 1), (150, 100, 9)
    together = forecast(fits, name, PANEL, series, origins).quantiles
    alone = [
        forecast(fits, name, PANEL, [one], [origin]).quantiles[0] for one, origin in zip(series, origins, strict=True)
    ]
    np.testing.assert_allclose(together, alone, rtol=1e-4, atol=1e-3)
    assert (np.diff(together) > 0).all()  # Also out to 0.05, which Bolt was not trained on.
    assert [file.name for file in (fits.home / name / "model").iterdir()] == ["model.json"]

    promoted = load_like(PANEL.schema, FRAME.assign(**{"promo.depth": FRAME["promo.depth"] ** 2}))
    assert np.array_equal(forecast(fits, name, promoted).quantiles, forecast(fits, name).quantiles) == (kind == "bolt")


@each_tuned
def test_fine_tuning_learns_the_weekly_pattern_and_the_saved_model_has_it(fits, name):
    assert fits.losses[name] < 0.7 * fits.losses[f"{name.split()[0]} untrained"]
    saved = forecast(fits, name, PANEL, *SPLITS.validation).quantiles
    np.testing.assert_allclose(saved, np.load(fits.home / name / "validation.npy"), rtol=1e-4)


def test_the_ranks_train_on_different_halves_of_a_batch(fits):
    first, second = fits.first_batch
    assert len(first) == len(second) == ROLES["batch_size"] // 2 and first != second


@pytest.mark.parametrize("kind", ["bolt", "2"])
def test_with_lora_checkpoints_and_the_saved_model_hold_only_the_adapters(fits, kind):
    import safetensors.torch
    import torch

    lora, full = (fits.home / f"{kind} {tuning}" / "model/weights.safetensors" for tuning in ("lora", "full"))
    names = set(safetensors.torch.load_file(lora))
    assert all("lora_" in name for name in names) and lora.stat().st_size < full.stat().st_size / 3
    assert set(torch.load(lora.parents[1] / "last.ckpt", weights_only=False)["state_dict"]) == names


@pytest.mark.parametrize("name", ["bolt full", "2 lora"])
def test_a_refit_goes_on_from_the_trained_weights_and_only_a_fine_tuned_model_gets_one(fits, name):
    before, after = forecast(fits, name).quantiles, forecast(fits, f"{name} refitted").quantiles
    untrained = forecast(fits, f"{name.split()[0]} untrained").quantiles
    assert 0 < np.abs(after - before).mean() < np.abs(after - untrained).mean() / 2
    assert [FAMILY.learns(ChronosConfig(learning_rate=rate)) for rate in (0, 0.01)] == [False, True]


@pytest.mark.parametrize("kind", ["bolt", "2"])
def test_a_training_batch_reads_no_target_from_the_end_of_training_on(tiny, kind):
    import torch

    from tftexp.forecast.models.chronos.model import ChronosModel
    from tftexp.forecast.models.chronos.training import training_batch

    model, changed = ChronosModel.from_pretrained(ChronosConfig(pretrained=tiny[kind]), "cpu"), FRAME.copy()
    changed.loc[FRAME.groupby("shop").cumcount() >= 100, ["sales", "visits"]] = 1e4
    rows, ends = (PANEL.offsets[:2] + np.array([98, 50])).tolist(), np.full(4, 100)
    batch, other = (training_batch(model, panel, ends, rows) for panel in (PANEL, load_like(PANEL.schema, changed)))
    torch.testing.assert_close(batch, other, equal_nan=True)
    assert batch["target" if kind == "bolt" else "future_target"].isfinite().sum() == 2 + PANEL.schema.horizon


def test_a_killed_trial_resumes_to_the_same_weights_and_a_harmful_rate_is_pruned(tiny, fits, tmp_path):
    own = settings(tiny, "bolt lora") | {"trainer": config(trainer=TRAINER | {"limit_train_batches": 4})["trainer"]}
    cases, panel_dir, epochs_file = (
        {"whole": 0.01, "killed": 0.01, "harmful": 3.0},
        fits.home / "panel",
        tmp_path / "log",
    )

    def task(cfg, trial):
        import os

        from tftexp.forecast.models.chronos import training
        from tftexp.forecast.pipeline import jobs

        def on_train_epoch_start(module):
            if cfg.case == "killed" and trial.rank == 0:
                with epochs_file.open("a") as log:
                    log.write(str(module.current_epoch))
                if epochs_file.read_text() == "01":
                    os.kill(os.getpid(), 9)

        training._FineTuning.on_train_epoch_start = on_train_epoch_start
        changed = OmegaConf.merge(own, {"model": {"learning_rate": cases[cfg.case]}})
        trial.seed = 0
        return jobs.train(changed, trial, panel_dir=panel_dir)

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=2))
    for case in cases:
        study.enqueue_trial({"case": case})
    options = {"n_trials": 3, "nproc": 2, "retries": 1, "dir": tmp_path / "sweep", "mlflow": False, "verbose": False}
    tftexp.tune(preloaded(task), {"case": list(cases)}, study=study, **options)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "PRUNED"]
    assert epochs_file.read_text() == "0112"
    whole, killed = (tmp_path / f"sweep/{number}/checkpoints/model/weights.safetensors" for number in (0, 1))
    assert whole.read_bytes() == killed.read_bytes()


def test_a_search_prefers_the_fine_tuned_model_which_is_refitted_and_updated_beside_the_untrained_one(tiny, tmp_path):
    sales = weekly((112, 112))
    sales.groupby("shop").head(100).to_csv("sales.csv", index=False)
    sales.to_csv("later.csv", index=False)
    data = ["data.path=sales.csv", "data.target=sales", "data.horizon=6", "data.batch_size=8", "mlflow.enabled=false"]
    model = ["model=chronos", f"model.pretrained={tiny['bolt']}", "model.lora_rank=2", "model.context_length=32"]
    short = ["model.learning_rate=0.0,0.01", "trainer.max_epochs=2", "trainer.limit_train_batches=4", "ddp.nproc=2"]
    finish = ["finish.challengers=[]", "finish.rules.weights.power=0", "base=none", "hydra.sweep.dir=sweep"]
    done = train("-m", *model, *data, *short, *finish, cwd=tmp_path)
    assert done.returncode == 0 and "Warning" not in done.stdout, done.stdout + done.stderr
    assert "Best: trial 1" in done.stdout and "Chronos from trials 1 and 0" in done.stdout
    weights = Path("sweep/best/members/0/weights.safetensors")
    assert weights.read_bytes() != Path("sweep/1/checkpoints/model/weights.safetensors").read_bytes()

    done = command("update", "sweep/best", "later.csv", "-o", "updated", "mlflow.enabled=false")
    assert done.returncode == 0, done.stdout + done.stderr
    assert weights.read_bytes() != Path("updated/members/0/weights.safetensors").read_bytes()
    assert np.isfinite(tftexp.Forecaster.load("updated").predict("later.csv")["q0.5"]).all()


def test_the_template_searches_both_families_and_the_default_needs_no_weights(planned):
    search = planned("template=pretrained", "++model.pretrained=folder", check=False)
    tft, chronos = search.shares
    assert (tft.fixed, chronos.fixed) == ({"model": "tft"}, {"model": "chronos"})
    assert list(chronos.first[0].values()) == [0.0]  # The learning rate.
    assert planned.plan.cfg.finish.ensemble == 5
    planned(check=False)
    assert "chronos" not in OmegaConf.to_yaml(planned.plan.cfg)


def rehearsal(device="cpu", **model):
    trial = SimpleNamespace(device=SimpleNamespace(type=device))
    shared = {"trial": trial, "panel": PANEL, "splits": SPLITS, "trainer": TrainerConfig(), "batch_size": 64}
    return SimpleNamespace(config=ChronosConfig(**model), **shared)


@pytest.mark.parametrize(
    ("run", "windows", "expected"),
    [
        (rehearsal(), 100, "chronos-2"),
        (rehearsal(), 5000, "chronos-bolt-small"),
        (rehearsal(learning_rate=1e-4), 100, "chronos-bolt-tiny"),
        (rehearsal("cuda", learning_rate=1e-4), 10**6, "chronos-2"),
    ],
)
def test_auto_takes_a_smaller_checkpoint_for_more_work_on_a_cpu(run, windows, expected):
    assert checkpoints.suitable_checkpoint(run, windows) == f"amazon/{expected}"


def test_what_a_checkpoint_cannot_do_is_said_before_the_search(tiny, monkeypatch):
    assert "Chronos-Bolt reads no covariates" in FAMILY.rehearse(rehearsal(pretrained=tiny["bolt"]))
    with pytest.raises(tftexp.InputError, match=r"Chronos-3 cannot be fine-tuned\. Set model\.learning_rate=0"):
        FAMILY.rehearse(rehearsal(pretrained=tiny["3"], learning_rate=1e-5))
    other = Path(shutil.copytree(tiny["bolt"], "other"))
    (other / "config.json").write_text(json.dumps({"architectures": ["T5ForConditionalGeneration"]}))
    with pytest.raises(tftexp.InputError, match="is no checkpoint of Chronos-Bolt"):
        FAMILY.prepare(ChronosConfig(pretrained="other"))
    with pytest.raises(tftexp.InputError, match=r"trainer\.precision=bf16-mixed"):
        replace(ChronosConfig(dtype="bfloat16"), learning_rate=1e-5)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(tftexp.InputError, match="needs the package peft"):
        FAMILY.check(ChronosConfig(lora_rank=8))


def test_a_challengers_time_is_not_judged_by_its_first_call(monkeypatch):
    clock, costs = SimpleNamespace(now=0.0), iter([100.0, 0.1, 0.1, 100.0])
    model = SimpleNamespace(predict=lambda *_: setattr(clock, "now", clock.now + next(costs)))
    monkeypatch.setattr("tftexp.forecast.models.chronos.time", SimpleNamespace(time=lambda: clock.now))
    run = SimpleNamespace(panel=PANEL, splits=SPLITS, trial=SimpleNamespace(world_size=1, mean=float), deadline=250.0)
    FAMILY._check_time(model, run)
    with pytest.raises(TimeoutError, match="time_limit"):
        FAMILY._check_time(model, run)
