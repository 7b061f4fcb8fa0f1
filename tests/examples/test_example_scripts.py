"""The examples as users run them, on two real ranks, from a folder outside the repository."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
import torch
from support import ROOT, mlflow_runs, read_trials, steps

import tftexp

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def store(tmp_path, new_store):
    return new_store(tmp_path)


def run(script, *arguments):
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def trials(folder):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{Path(folder, 'study.db').absolute()}").trials


def test_the_drop_in_works_in_a_script_with_no_main_guard():
    assert "__main__" not in (EXAMPLES / "drop_in_tuner.py").read_text()
    assert run(EXAMPLES / "drop_in_tuner.py").count("Loaded a model") == 1
    (sweep,) = Path("runs/drop_in_logs/tftexp").iterdir()
    assert [trial.user_attrs["world_size"] for trial in trials(sweep) if trial.value is not None] == [2, 2, 2]
    assert len(list(Path("runs/drop_in").glob("trial_*/epoch=*.ckpt"))) == 3


@pytest.fixture(scope="module")
def plain_study():
    """The same search with nothing but torch and Optuna."""
    example = runpy.run_path(str(EXAMPLES / "plain_loop.py"))

    def objective(trial):
        torch.manual_seed(0)
        train, validation = example["loaders"](0)
        model = example["mlp"](trial.suggest_int("layers", 1, 5), trial.suggest_int("width", 32, 64))
        optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
        for epoch in range(10):
            for images, labels in train:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
            images, labels = validation.dataset.tensors
            trial.report(accuracy := (model(images).argmax(1) == labels).sum().item() / len(labels), epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return accuracy

    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=1)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=42), pruner=pruner)
    study.optimize(objective, n_trials=20)
    return study


def test_a_plain_loop_gives_the_study_of_one_plain_process(plain_study):
    def facts(study):
        return [(trial.params, trial.state, trial.value, trial.intermediate_values) for trial in study.trials]

    study = runpy.run_path(str(EXAMPLES / "plain_loop.py"))["search"](2, mlflow={"enabled": False})
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    # Where Optuna would train a setting again, tftexp draws another.
    settings = [trial.params for trial in plain_study.trials]
    same = next((number for number, setting in enumerate(settings) if setting in settings[:number]), len(settings))
    assert same > 10 and facts(study)[:same] == facts(plain_study)[:same]


def test_a_lightning_module_trains_on_every_rank():
    assert "The best model is a" in run(EXAMPLES / "lightning_module.py")
    found = trials("runs/lightning_module")
    assert max(trial.value for trial in found) > 0.8
    for trial in found:
        logs = [Path(f"runs/lightning_module/{trial.number}/logs/rank{rank}.log").read_text() for rank in range(2)]
        samples = [int(log.split("'samples': ")[1].split(",")[0]) for log in logs]
        assert sum(samples) == 1409 * len(trial.intermediate_values)
        assert max(samples) - min(samples) <= 1


def test_a_third_party_trainer_is_pruned_by_its_global_metric():
    run(EXAMPLES / "third_party_trainer.py")
    found = trials("runs/third_party_trainer")
    assert {trial.state.name for trial in found} == {"COMPLETE", "PRUNED"}
    assert max(trial.value for trial in found) > 0.85


def test_a_collective_on_rank_0_alone_fails_its_trial_naming_the_lines():
    script = EXAMPLES / "rank_zero_hook.py"
    run(script)
    good, bad = trials("runs/rank_zero_hook")
    assert (good.state.name, bad.state.name) == ("COMPLETE", "FAIL")
    assert len(list(Path("runs/rank_zero_hook/0").glob("*/version_0/config.yaml"))) == 1
    assert bad.user_attrs["failure"].startswith("mismatched collectives: ")
    for call in ("strategy.broadcast(", "trainer.fit("):
        (line,) = (number for number, text in enumerate(script.read_text().splitlines(), 1) if call in text)
        assert f"rank_zero_hook.py:{line}" in bad.user_attrs["failure"]


def test_both_plugins_prune_in_a_users_own_hydra_app():
    shutil.copytree(EXAMPLES / "hydra_app", "mine")
    run("mine/app.py", "-m", "hydra.sweep.dir=sweep")
    assert {row["state"] for row in read_trials("sweep")} == {"COMPLETE", "PRUNED"}
    assert [trial.user_attrs["world_size"] for trial in trials("sweep")] == [2] * 8
    # The best trial again, without -m and so in one process.
    best = min(trials("sweep"), key=lambda trial: trial.value)
    assert f"{best.value:.4f}" in run("mine/app.py", f"learning_rate={best.params['learning_rate']}")


@pytest.mark.parametrize("route", ["default", "stock"])
def test_a_hydra_and_lightning_project_is_pruned_on_two_ranks_with_curves_in_mlflow(route, store):
    shutil.copytree(EXAMPLES / "lightning_project", "mine")
    settings = ["hydra.sweep.dir=sweep", "+ddp.nproc=2", f"+mlflow.tracking_uri={store}", "hydra.sweeper.n_trials=3"]
    rates = "model.optimizer.lr=choice(0.01,0.02,0.00001,0.00002)"
    first = "hydra.sweeper.enqueue=[{model.optimizer.lr:0.01},{model.optimizer.lr:0.02},{model.optimizer.lr:0.00001}]"
    output = run("mine/train.py", "-m", "search=optuna", f"trainer={route}", *settings, rates, first)
    assert [row["state"] for row in read_trials("sweep")] == ["COMPLETE", "COMPLETE", "PRUNED"]
    assert "Warning" not in output and output.count("28 optimizer steps") == 2  # 1,400 samples in batches of 200
    client, _, runs = mlflow_runs(store)
    for name in ("train/loss", "val/accuracy"):
        assert steps(client, runs[0], name) == [0, 1, 2, 3]
    assert trials("sweep")[0].value == pytest.approx(max(trials("sweep")[0].intermediate_values.values()), abs=0.01)


def test_a_lightning_cli_program_saves_its_config_beside_the_logs():
    runpy.run_path(str(EXAMPLES / "lightning_cli.py"), run_name="__main__")
    best = min(trials("runs/lightning_cli"), key=lambda trial: trial.value)
    (logs,) = Path(best.user_attrs["dir"]).glob("*/version_0")
    for name in ("config.yaml", "settings.yaml", "trial_config.yaml"):
        assert f"learning_rate: {best.params['model.learning_rate']}" in (logs / name).read_text()


def test_hugging_faces_trainer_divides_the_data_and_is_pruned():
    task = runpy.run_path(str(EXAMPLES / "hugging_face.py"), run_name="example")["task"]
    pruner = optuna.pruners.ThresholdPruner(lower=99, n_warmup_steps=9)
    study = optuna.create_study(pruner=pruner)
    with pytest.raises(tftexp.SweepError, match="Every trial was pruned"):
        tftexp.tune(task, {"learning_rate": [1e-3]}, n_trials=1, nproc=2, study=study, mlflow=False)
    (trial,) = study.trials
    # 128 rows in batches of 8 on each of 2 ranks, and the loss of a guess between two classes.
    assert trial.state.name == "PRUNED" and trial.intermediate_values == pytest.approx({8: 0.69, 16: 0.69}, abs=0.05)
