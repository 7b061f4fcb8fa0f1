"""A sweep keeps the defaults that it began with, and still notices what the user changes."""

import copy
from pathlib import Path

import pytest
from hydra.core.config_store import ConfigStore

from tftexp import InputError, app

pytestmark = pytest.mark.slow
ONE = "hydra.sweeper.n_trials=1"


@pytest.fixture
def upgrade(monkeypatch):
    """Change a built-in template or dataclass where Hydra reads it."""
    app.register_configs()

    def change(group, name, edit):
        entry = ConfigStore.instance().repo[group][f"{name}.yaml"]
        monkeypatch.setattr(entry, "node", copy.deepcopy(entry.node))
        edit(entry.node)

    return change


def test_a_sweep_keeps_its_templates_space_first_trial_budget_and_settings(dry_sweep, planned, upgrade):
    before = planned("template=thorough", check=False)
    dry_sweep("template=thorough", stop=0)

    def improve(template):
        template.trainer = {"max_epochs": 3, "patience": 1}
        template.hydra.sweeper = {"n_trials": 5, "params": {"model.lstm_layers": "choice(1, 2)"}}

    upgrade("template", "thorough", improve)
    assert planned("template=thorough", check=False).space.keys == ["model.lstm_layers"]
    after = planned("template=thorough", "hydra.sweep.dir=s", check=False)
    assert list(after.space.describe().items()) == list(before.space.describe().items())
    assert (after.n_trials, after.enqueue) == (20, before.enqueue)
    trainer = planned.plan.compose(1, {}).cfg.trainer
    assert (trainer.max_epochs, trainer.patience) == (6, 4)
    assert "++trainer.max_epochs=6" in planned.plan.command({})

    assert dry_sweep("template=thorough", ONE)[1] == []
    assert dry_sweep("template=thorough", ONE, "trainer.max_epochs=3")[1] == ["trainer.max_epochs was 6 and is now 3"]
    assert dry_sweep("template=thorough", ONE)[1] == ["trainer.max_epochs was 3 and is now 6"]
    with pytest.raises(InputError, match=r"the space of model\.optimizer was"):
        dry_sweep(ONE)


def test_a_users_file_keeps_the_dataclasses_defaults_and_its_own_edits_are_noticed(dry_sweep, planned, upgrade):
    Path("model").mkdir()
    Path("model/mine.yaml").write_text("defaults: [base_model, _self_]\nlstm_layers: 2")
    command = ["--config-dir=.", "model=mine", ONE, "hydra.sweeper.storage=sqlite:///team.db"]
    dry_sweep(*command, "hydra.sweeper.study_name=ours")
    upgrade("model", "base_model", lambda node: node.update(momentum=0.5))
    assert dry_sweep(*command)[1] == []
    planned(
        *command,
        "hydra.sweeper.study_name=ours",
        "hydra.sweep.dir=elsewhere",
        "hydra/sweeper/pruner=hyperband",
        check=False,
    )
    assert planned.plan.kept_defaults == {"model.momentum": (0.9, 0.5)}
    Path("model/mine.yaml").write_text("defaults: [base_model, _self_]\nmomentum: 0.5")
    assert sorted(dry_sweep(*command)[1]) == [
        "model.lstm_layers was 2 and is now 1",
        "model.momentum was 0.9 and is now 0.5",
    ]
