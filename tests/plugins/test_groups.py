"""Any config group can be searched, also where its options have different keys."""

from pathlib import Path

import pytest
from support import toy

pytestmark = pytest.mark.slow

FILES = {
    "prior/ridge": "name: ridge\npenalty: 1.0\nlags: 2",
    "prior/naive": "name: naive\nlags: 7",
    "prior/none": "name: none",
    "experiment/priors": "# @package _global_\ndefaults: [{/prior: ridge}]",
    "model/mine": """
defaults: [base_model, _self_]
search:
  n_trials: 3
  params:
    prior: choice(ridge, naive, none)
    prior.penalty: interval(0.5, 2)
    prior.lags: choice(2, 7, 9)
  enqueue: [{prior: naive}, {prior: none}]
""",
}
OWN = ["--config-dir=.", "experiment=priors"]


@pytest.fixture(autouse=True)
def _files(_work_in_a_scratch_folder):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.yaml").write_text(text)


def configs(planned, search):
    values = map(search.space.by_key, search.space.cells())
    return [planned.plan.compose(0, one).cfg for one in values]


def test_a_key_applies_to_the_options_that_have_it(planned):
    search = planned(*OWN, toy("descend"), "prior=ridge,naive,none", "prior.penalty=2,3", "prior.lags=4", check=False)
    assert list(search.space.parameters) == ["prior", "ridge/prior.penalty"] and search.n_trials == 4
    assert [cfg.prior for cfg in configs(planned, search)] == [
        {"name": "ridge", "penalty": 2, "lags": 4},
        {"name": "ridge", "penalty": 3, "lags": 4},
        {"name": "naive", "lags": 4},
        {"name": "none"},
    ]


def test_a_key_of_an_option_that_is_not_the_default_can_be_fixed_and_searched(planned, capsys):
    search = planned("model=tft,lightgbm", "model.num_leaves=7,15", "model.max_rows=999", "model.hidden_size=8")
    tft, *trees = (cfg.model for cfg in configs(planned, search))
    assert (tft.hidden_size, "max_rows" in tft, "max_rows" in planned.plan.cfg.model) == (8, False, False)
    assert [(one.num_leaves, one.max_rows, "hidden_size" in one) for one in trees] == [
        (7, 999, False),
        (15, 999, False),
    ]
    with pytest.raises(SystemExit):
        planned("model=tft,nhits", "model.hiden_size=8")
    assert "Did you mean model.hidden_size?" in capsys.readouterr().err


def test_a_default_search_may_name_a_group(planned, dry_sweep):
    first = [
        {"prior": "ridge", "prior.penalty": 1.0, "prior.lags": 2},
        {"prior": "naive", "prior.lags": 7},
        {"prior": "none"},
    ]
    assert planned(*OWN, "model=mine", "prior=naive", check=False).space.keys == ["prior.lags"]
    assert planned(*OWN, "model=mine").enqueue[1] == {"prior": "naive", "prior.lags": 7}
    trials, _ = dry_sweep(*OWN, "model=mine,nhits", "hydra.sweeper.n_trials=6")
    assert [trial.params for trial in trials[::2]] == [{"model": "mine", **params} for params in first]
