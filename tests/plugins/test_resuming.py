"""A resume loads the sweep's own config and search, and applies only what is the user's."""

import copy
from pathlib import Path

import pytest
from hydra.core.config_store import ConfigStore
from support import toy

from tftexp import app

pytestmark = pytest.mark.slow
HERE = "hydra.sweep.dir=s"


@pytest.fixture
def upgrade(monkeypatch):
    """Change a built-in template or dataclass where Hydra reads it."""
    app.register_configs()

    def change(group, name, edit):
        entry = ConfigStore.instance().repo[group][f"{name}.yaml"]
        monkeypatch.setattr(entry, "node", copy.deepcopy(entry.node))
        edit(entry.node)

    return change


def test_a_derived_default_is_not_announced_as_the_sweeps_own_setting(dry_sweep, planned):
    dry_sweep(stop=0)
    planned(HERE, check=False)
    assert planned.plan.cfg.data.batch_size == 64 and not planned.plan.notice


def test_a_sweep_keeps_its_templates_space_first_trial_budget_and_settings(dry_sweep, planned, upgrade):
    before = planned("template=thorough", check=False)
    dry_sweep("template=thorough", stop=0)

    def improve(template):
        template.trainer = {"max_epochs": 3}
        template.hydra.sweeper = {
            "n_trials": 5,
            "params": {"model.lstm_layers": "1,2"},
            "pruner": {"n_warmup_steps": 3},
        }

    upgrade("template", "thorough", improve)
    assert planned("template=thorough", check=False).space.keys == ["model.lstm_layers"]
    after = planned("template=thorough", HERE, check=False)
    assert list(after.space.describe().items()) == list(before.space.describe().items())
    assert (after.n_trials, after.enqueue, vars(after.pruner)) == (20, before.enqueue, vars(before.pruner))
    assert planned.plan.compose(1, {}).cfg.trainer.max_epochs == 6 and "trainer.max_epochs=6" in planned.plan.notice
    assert "++trainer.max_epochs=6" in planned.plan.command({})

    assert dry_sweep("template=thorough", "trainer.max_epochs=4", stop=0)[1] == [
        "trainer.max_epochs was 6 and is now 4"
    ]
    assert planned("template=grid", HERE, check=False).space.keys == ["model.learning_rate", "model.hidden_size"]


def test_the_folder_alone_resumes_and_a_typed_range_changes_only_its_key(dry_sweep, planned, monkeypatch):
    monkeypatch.setenv("TABLE", "a table of my own")
    typed = ["model=nhits", "base=none", "data.target=${oc.env:TABLE}", "model.optimizer._target_=torch.optim.RAdam"]
    dry_sweep(*typed, "model.dropout=0,0.1", "model.n_blocks=1,2", "hydra/sweeper/pruner=none", "finish.ensemble=1")
    search = planned(HERE, check=False)
    cfg = planned.plan.compose(0, {}).cfg
    assert (cfg.model.family, cfg.base.name, cfg.data.target) == ("nhits", "none", "a table of my own")
    assert cfg.model.optimizer == {"_target_": "torch.optim.RAdam"} and cfg.finish.ensemble != 1
    assert (search.n_trials, type(search.pruner).__name__) == (4, "NopPruner")

    trials, warnings = dry_sweep("model.dropout=0.1,0.2")
    assert [tuple(trial.params.values()) for trial in trials[4:]] == [(0.2, 1), (0.2, 2)] and not warnings
    # The earlier trials had the configured width, so only the other one is new.
    trials, _ = dry_sweep("model.dropout=0.2", "model.hidden_size=128,64")
    assert [trial.params["model.hidden_size"] for trial in trials] == [128] * 6 + [64] * 2


def test_models_keep_their_spaces_when_a_range_or_a_model_is_added(dry_sweep, planned):
    dry_sweep("model=tft,nhits", "hydra.sweeper.n_trials=2")
    before = planned(HERE, check=False).space.describe()
    search = planned(HERE, "model=tft,nhits,lightgbm", "model.dropout=0.4,0.5", check=False)
    changed = {name for name, text in search.space.describe().items() if before.get(name) != text}
    assert {name for name in changed if "lightgbm/" not in name} == {
        "model",
        "tft/model.dropout",
        "nhits/model.dropout",
    }
    assert "lightgbm/model.num_leaves" in changed and "lightgbm/model.dropout" not in changed


def test_a_users_file_keeps_the_dataclasses_defaults_and_its_own_edits_are_noticed(dry_sweep, planned, upgrade, capsys):
    Path("model").mkdir()
    Path("model/mine.yaml").write_text("defaults: [base_model, _self_]\nlstm_layers: 2")
    stored = ["hydra.sweeper.n_trials=1", "hydra.sweeper.storage=sqlite:///team.db", "hydra.sweeper.study_name=ours"]
    command = ["--config-dir=.", "model=mine", *stored]
    dry_sweep(*command)
    upgrade("model", "base_model", lambda node: node.update(momentum=0.5))
    planned(*command, "hydra.sweep.dir=elsewhere", check=False)
    assert planned.plan.cfg.model.momentum == 0.9
    Path("model/mine.yaml").write_text("defaults: [base_model, _self_]\nlstm_layers: 3")
    assert dry_sweep(*command)[1] == ["model.lstm_layers was 2 and is now 3"]
    with pytest.raises(SystemExit):
        dry_sweep(*stored)
    assert "model=mine, which is not found" in capsys.readouterr().err


def test_what_the_user_once_gave_a_task_of_their_own_still_counts_as_theirs(dry_sweep, planned):
    dry_sweep(toy("descend"), "+lr=0.1,0.2", "+name=a", "trainer.max_epochs=2", "callbacks=early_stopping")
    search = planned(toy("descend"), HERE)
    job = planned.plan.compose(0, next(search.space.extremes()))
    assert (job.cfg.lr, job.cfg.name, job.cfg.trainer.max_epochs) == (0.1, "a", 2)
    assert {key.partition(".")[0] for key in job.optional.chosen} == {"trainer", "callbacks"}
    assert "trainer.patience" not in job.optional.chosen
