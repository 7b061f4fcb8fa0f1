"""Checkpoints of a task of the user's own: the winner's in MLflow, and one that would undo the search."""

from pathlib import Path

import optuna
import pytest
import torch
from mlflow import MlflowClient

import tftexp

pytestmark = pytest.mark.slow
CASES = ("ckpt_path", "plain loop", "rate put back", "weights only", "stock")


def test_a_restored_rate_fails_its_trial_and_the_winners_checkpoint_is_in_mlflow(new_store, tmp_path):
    def task(cfg, trial):
        import lightning.pytorch as pl

        class Module(pl.LightningModule):
            def __init__(self, lr):
                super().__init__()
                self.layer, self.lr = torch.nn.Linear(2, 1), lr

            def training_step(self, batch):
                return self.layer(batch).square().mean()

            def validation_step(self, batch):
                self.log("val_loss", self.training_step(batch))

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), self.lr)

        module, loader = Module(cfg.step_size), torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=4)
        if cfg.case == "stock":
            trainer = pl.Trainer(max_epochs=1, logger=False, callbacks=[tftexp.PruningCallback("val_loss")])
            trainer.fit(module, loader, loader)
            trainer.save_checkpoint("pretrained.ckpt")
            return 0.0
        if cfg.case == "ckpt_path":
            trial.trainer(max_epochs=2).fit(module, loader, loader, ckpt_path="pretrained.ckpt")
            return 1.0
        saved, optimizer = torch.load("pretrained.ckpt"), module.configure_optimizers()
        module.load_state_dict(saved["state_dict"])
        if cfg.case != "weights only":
            optimizer.load_state_dict(saved["optimizer_states"][0])
        if cfg.case == "rate put back":
            optimizer.param_groups[0]["lr"] = cfg.step_size
        optimizer.step()
        return 1.0

    study, uri = optuna.create_study(), new_store(tmp_path)
    for case in reversed(CASES):
        study.enqueue_trial({"case": case, "step_size": 0.5 if case == "stock" else 0.25})
    space = {"case": list(CASES), "step_size": "interval(0.1, 1.0)"}
    tftexp.tune(task, space, study=study, n_trials=5, nproc=1, dir="out", mlflow={"tracking_uri": uri})
    failures = {trial.params["case"]: trial.user_attrs.get("failure") for trial in study.trials}
    assert [case for case in CASES if failures[case]] == ["ckpt_path", "plain loop"]
    assert "lr to 0.5, in place of the searched step_size=0.25. Load only its weights" in failures["ckpt_path"]

    client, kept = MlflowClient(uri), Path(study.best_trial.user_attrs["checkpoint"])
    (run,) = client.search_runs([client.get_experiment_by_name("tftexp").experiment_id], "tags.best_trial = '0'")
    logged = client.download_artifacts(run.info.run_id, f"checkpoint/trial-0/{kept.name}", str(tmp_path))
    assert Path(logged).read_bytes() == kept.read_bytes()


def test_a_plain_loops_files_are_logged_unless_they_hold_a_secret(new_store, tmp_path):
    def task(cfg, trial):
        torch.save(torch.full((1,), cfg.x), trial.checkpoint_dir / "weights.pt")
        torch.save({"api_key": cfg.api_key}, trial.checkpoint_dir / "careless.pt")
        return cfg.x

    uri = new_store(tmp_path)
    options = {"config": {"api_key": "PLANTED-in-a-checkpoint"}, "mlflow": {"tracking_uri": uri}}
    best = tftexp.tune(task, {"x": [2, 1]}, n_trials=2, nproc=1, dir="out", **options).best_trial
    (logged,) = Path("mlartifacts").rglob("*.pt")
    assert logged.match(f"checkpoint/trial-{best.number}/weights.pt") and torch.load(logged) == best.value
    assert "careless.pt holds a secret" in Path("out/summary.json").read_text()
