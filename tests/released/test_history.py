"""conf/history.yaml must say what stored sweeps implied for each key and fact that they lack."""

import json
import math
import shutil
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest
import yaml
from omegaconf import OmegaConf
from released.test_surface import composed

from tftexp.app import GROUPS
from tftexp.runner.hydra.config import SweeperConfig
from tftexp.runner.sweep.history import read_history
from tftexp.runner.sweep.snapshot import flatten
from tftexp.runner.sweep.study import stored_record

FIRST = Path(__file__).with_name("0.1.0.zip")


def test_each_config_key_since_the_first_release_has_its_implied_value():
    history, config = read_history(), composed()
    old = history.unrecorded_defaults
    # No stored sweep lacks a key of a schema that is newer than the last release, such as a new family's.
    schemas = [(g, schema) for g, named in GROUPS.items() for n, schema in named.items() if f"{g}/{n}" in old]
    keys = {f"{group}.{field.name}" for group, schema in schemas for field in fields(schema)}
    keys |= {f"hydra.sweeper.{field.name}" for field in fields(SweeperConfig) if field.name != "defaults"}
    keys |= {*config, *(f"task.{key}" for key in config["task"])} - {"hydra", "task", *GROUPS}
    known = {f"{group}.{key}" for group in GROUPS for key in old.get(f"{group}/base_{group}", ())}
    known |= {f"hydra.sweeper.{key}" for key in old["hydra/sweeper/tftexp"]} | {"seed", *flatten(old["task/tft"])}
    missing = sorted(keys - known - set(history.added_keys))
    assert not missing, f"Add to added_keys in conf/history.yaml: {missing}"


def test_each_group_chooses_the_option_that_it_always_chose():
    """A sweep keeps each file's values by the file's name. To improve a default, change the values in the file."""
    choices = composed()["hydra"]["runtime"]["choices"]
    ours = {group: option for group, option in choices.items() if option and not group.startswith("hydra/")}
    assert ours == {
        **dict.fromkeys(("trainer", "finish", "ddp", "mlflow"), "default"),
        **{"data": "tourism_monthly", "model": "tft", "callbacks": "none", "task": "tft", "search/tftexp": "tft"},
    }
    assert (choices["hydra/sweeper/sampler"], choices["hydra/sweeper/pruner"]) == ("tpe", "median")


@pytest.mark.slow
def test_the_first_releases_sweep_gets_its_own_config_and_each_new_fact_has_its_implied_value(planned, monkeypatch):
    shutil.unpack_archive(FIRST)
    monkeypatch.chdir("default_sweep")
    planned(*json.loads(Path("arguments.json").read_text()), multirun=False)
    plan, then = planned.plan, flatten(yaml.safe_load(Path("out/0/config.yaml").read_text()))
    now = flatten(OmegaConf.to_container(plan.cfg))
    assert {key: now[key] for key in then} == then
    assert all(old != new for old, new in plan.kept_defaults.values()), "A file writes a number unlike its dataclass."

    sweep = SimpleNamespace(dir=plan.dir, searched=[], say=print, study=optuna.create_study(), deadline=math.inf)
    sweep.status = print
    found = json.loads(json.dumps(plan.task.prepare(plan.cfg, sweep)))
    stored = stored_record(plan.dir)["facts"]
    facts = read_history().added_facts | stored
    assert not found.keys() - facts.keys(), "Add the new fact to added_facts in conf/history.yaml."
    assert stored.keys() - found.keys() == {"the task", "ddp.shards", "the direction"}, "A fact was renamed or lost."
    assert found == {key: facts[key] for key in found}
