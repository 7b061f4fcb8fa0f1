"""The files in conf/, the user's own experiment files, and --help."""

import json
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf
from support import ROOT

from tftexp.app import GROUPS

FILES = {
    path: yaml.safe_load(path.read_text()) for group in GROUPS for path in sorted(ROOT.glob(f"conf/{group}/*.yaml"))
}
TYPED = [
    (path, schema)
    for path, content in FILES.items()
    for name, schema in GROUPS[path.parent.name].items()
    if name in content.get("defaults", ())
]


@pytest.mark.parametrize(("path", "schema"), TYPED, ids=[f"{path.parent.name}/{path.name}" for path, _ in TYPED])
def test_a_file_that_includes_a_dataclass_shows_its_defaults(path, schema):
    """A model's search is the exception, since it is written only in its file."""
    typed = OmegaConf.to_container(OmegaConf.structured(schema))
    shown = {key: value for key, value in FILES[path].items() if key not in ("defaults", "search")}
    # As text, so that 1 is not 1.0: a resume would report that as a changed default.
    assert {key: json.dumps(value) for key, value in shown.items()} == {key: json.dumps(typed[key]) for key in shown}
    if path.parent.name not in ("model", "trainer"):  # Their files may leave out what is rarely set.
        assert shown.keys() == typed.keys()


def test_each_group_has_a_file_that_shows_its_defaults():
    assert {path.parent.name for path, _ in TYPED} == set(GROUPS)


@pytest.mark.slow
def test_the_example_experiments_mean_what_they_say(planned):
    planned("experiment=wide_quarterly", "model.dropout=0.2", multirun=False)
    cfg = planned.plan.cfg
    assert (cfg.data.name, cfg.model.hidden_size, cfg.model.dropout) == ("tourism_quarterly", 32, 0.2)
    search = planned("experiment=width_study")
    assert (search.n_trials, search.seeds, search.space.size("seed")) == (9, [0, 1, 2], 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "command"),
    [("conf", "experiment=mine"), (".", "+experiment=mine"), ("configs", "--config-dir configs experiment=mine")],
)
def test_an_experiment_file_is_found_in_the_users_folder(planned, folder, command):
    Path(folder, "experiment").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [{override /data: m3_monthly}]\ntrainer: {max_epochs: 2, devices: 1}"
    Path(folder, "experiment", "mine.yaml").write_text(text)
    planned(*command.split(), multirun=False)
    plan = planned.plan
    assert (plan.cfg.data.name, plan.cfg.trainer.max_epochs, plan.ddp.nproc) == ("m3_monthly", 2, 1)


@pytest.mark.slow
def test_help_describes_the_keys_and_hides_the_dataclasses(planned, capsys):
    with pytest.raises(SystemExit) as ended:
        planned("--help", "data.horizon=14", multirun=False)
    shown = capsys.readouterr().out
    text = " ".join(shown.split())
    assert shown.count("\n") <= 48 and max(map(len, shown.splitlines())) <= 120
    assert ended.value.code == 0 and "base_" not in text
    assert "experiment: wide_quarterly, width_study" in text
    assert "data.horizon=14 How many steps to forecast" in text and "hydra.sweeper.n_jobs=1 Trials side by side" in text
