"""What MLflow, trials.csv and config.yaml say is what ran."""

import json
import signal
from pathlib import Path

import optuna
import pytest
import yaml
from support import TRAIN, curve, mlflow_runs, started, toy, train, wait_for

import tftexp

pytestmark = pytest.mark.slow
OWN_TASK = """
import json, lightning, tftexp, torch

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        return self.line(batch).square().mean()
    def validation_step(self, batch):
        self.log("val_loss", self.line(batch).square().mean())
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

def fit(cfg, trial, trainer):
    loader = torch.utils.data.DataLoader(torch.ones(8, 1), batch_size=4)
    trainer.fit(Module(), loader, loader)
    ran = [trainer.current_epoch, trainer.gradient_clip_val, trainer.accumulate_grad_batches, cfg.data.batch_size]
    (trial.dir / "ran.json").write_text(json.dumps(ran))

def ours(cfg, trial):
    fit(cfg, trial, trial.trainer(max_epochs=5))

def stock(cfg, trial):
    fit(cfg, trial, lightning.Trainer(max_epochs=5, logger=False, callbacks=[tftexp.PruningCallback("val_loss")]))
"""


@pytest.mark.parametrize("task", ["ours", "stock"])
def test_an_own_task_gets_the_trainer_settings_that_were_typed_and_records_only_what_it_used(task, new_store, tmp_path):
    Path("mine.py").write_text(OWN_TASK)
    uri, typed = new_store(tmp_path), ["trainer.max_epochs=2", "trainer.accumulate_grad_batches=2", "model.dropout=0.2"]
    done = train(f"task=mine.py:{task}", *typed, "ddp.nproc=1", "hydra.run.dir=out", cwd=".")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(Path("out/ran.json").read_text()) == [2, None, 2, 64]
    assert "made no use of model.dropout" in done.stdout

    used = {"trainer": {"max_epochs": 2, "accumulate_grad_batches": 2}, "data": {"batch_size": 64}}
    config = yaml.safe_load(Path("out/config.yaml").read_text())
    assert {name: config[name] for name in ("data", "model", "trainer", "finish") if name in config} == used
    _, [run], _ = mlflow_runs(uri)
    params = {key: text for key, text in run.data.params.items() if key.startswith(("data", "model", "train", "fin"))}
    assert params == {f"{group}.{key}": str(value) for group in used for key, value in used[group].items()}


def logs_in_every_way(cfg, trial):
    import mlflow

    for fold in (9.0, 5.0, 1.0):
        for step in range(2):
            trial.report(fold + cfg.x - step / 2, step)
    trial.log({"loss@1": 1.0, "loss#1": 2.0, "objective": 3.0}, 0)
    mlflow.log_metric("own", 4.0 + trial.rank)
    mlflow.log_params({"depth": 3, "x": "another"})
    with mlflow.start_run(nested=True, run_name="fold"):
        mlflow.log_metric("of_fold", 5.0)


def test_every_report_and_every_call_of_mlflow_is_recorded_once(new_store, tmp_path, monkeypatch):
    uri, pruner = new_store(tmp_path), optuna.pruners.NopPruner()
    options = {"config": {"x": 0}, "nproc": 2, "mlflow": {"tracking_uri": uri}, "verbose": False}
    study = tftexp.tune(logs_in_every_way, n_trials=2, pruner=pruner, dir="sweep", **options)
    for pause in ("_SHORTEST_PAUSE_S", "_LONGEST_PAUSE_S"):  # The task now logs before the driver does.
        monkeypatch.setattr(f"tftexp.runner.sweep.tracking.tracker.{pause}", 600)
    tftexp.run(logs_in_every_way, dir="run", **options)
    assert [trial.value for trial in study.trials] == [0.5, 0.5]

    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("tftexp").experiment_id])
    assert {run.info.status for run in runs} == {"FINISHED"}
    trials, folds = ([run for run in runs if key in run.data.metrics] for key in ("own", "of_fold"))
    assert (len(runs), len(trials)) == (7, 3)
    assert sorted(run.data.tags["mlflow.parentRunId"] for run in folds) == sorted(run.info.run_id for run in trials)
    for run in trials:
        assert curve(client, run) == list(enumerate([9, 8.5, 5, 4.5, 1, 0.5]))
        assert curve(client, run, "own") == [(0, 4.0)]
        assert sorted(value for key, value in run.data.metrics.items() if key.startswith(("loss", "task"))) == [1, 2, 3]
        assert [run.data.params[key] for key in ("depth", "x", "task.x")] == ["3", "0", "another"]


def test_a_resumed_trial_is_shown_as_running_and_what_people_typed_stays(new_store, tmp_path):
    uri = new_store(tmp_path)
    words = [*TRAIN, "-m", toy("descend"), "+lr=0.1,0.2", "+gate=[1,2]", "ddp.nproc=1", "hydra.sweep.dir=out"]
    words.append("hydra/sweeper/pruner=none")

    def second_trial(status):
        runs = mlflow_runs(uri)[2]
        return len(runs) == 2 and runs[1].info.status == status and runs[1]

    with started(words, ".") as driver:
        wait_for(Path("waiting").exists, "the gate")
        driver.send_signal(signal.SIGINT)
        driver.wait(60)
    assert second_trial("KILLED").info.run_name == "#1 interrupted"

    with started(words, ".") as driver:
        wait_for(lambda: (run := second_trial("RUNNING")) and run.info.run_name == "#1", "the resumed trial")
        client, [sweep], [first, second] = mlflow_runs(uri)
        assert not second.info.end_time and not sweep.info.end_time
        client.update_run(sweep.info.run_id, name="for the board")
        client.update_run(first.info.run_id, name="#0 best 7")  # In the form that tftexp gives, and still theirs.
        client.set_tag(sweep.info.run_id, "mlflow.note.content", "    my notes")
        Path("open").touch()
        assert driver.wait(100) == 0, driver.output()
    _, [sweep], [first, second] = mlflow_runs(uri)
    assert (sweep.info.run_name, sweep.data.tags["mlflow.note.content"]) == ("for the board", "    my notes")
    assert (first.info.run_name, second.info.status) == ("#0 best 7", "FINISHED")
