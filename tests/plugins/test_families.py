"""Each option of the `model` group brings its own search."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

FAMILIES = {
    "wide": """
hidden_size: 64
learning_rate: 0.2
search:
  n_trials: 5
  params:
    model.hidden_size: choice(64, 128)
    model.learning_rate: interval(0.1, 0.3)
""",
    "few": "lstm_layers: 2\nsearch: {n_trials: 8, params: {model.lstm_layers: 'choice(1, 2, 3)'}}",
    "fixed": "search: {params: {}}",
    "plain": "dropout: 0.1\nhidden_size: 20",
}
TFT_FIRST = {
    "base": "linear",
    "scaler": "error",
    "trainer.length_factor": 1.0,
    "model.learning_rate": 0.01,
    "model.hidden_size": 16,
    "model.dropout": 0.1,
    "model.context_factor": 1.0,
    "model.inputs": "relative",
}
OWN = "--config-dir=."


@pytest.fixture(autouse=True)
def _families(_work_in_a_scratch_folder):
    Path("model").mkdir()
    for name, text in FAMILIES.items():
        Path(f"model/{name}.yaml").write_text(f"defaults: [base_model, _self_]\n{text}")


def test_a_family_is_searched_in_its_own_space_from_its_configured_values(planned):
    search = planned(OWN, "model=wide")
    assert (search.n_trials, search.enqueue) == (5, [{"model.hidden_size": 64, "model.learning_rate": 0.2}])
    assert "search" not in planned.plan.cfg.model and "search" not in planned.plan.compose(0, {}).cfg.model
    assert planned(OWN, "model=wide", "model.hidden_size=8", check=False).space.keys == ["model.learning_rate"]
    assert planned(OWN, "model=fixed", "hydra.sweeper.n_trials=4", check=False).n_trials == 1


def test_each_familys_range_is_checked_before_launch(planned, capsys):
    Path("model/bad.yaml").write_text(
        "defaults: [base_model, _self_]\nsearch: {params: {model.dropout: 'interval(0,2)'}}"
    )
    with pytest.raises(SystemExit):
        planned(OWN, "model=fixed,bad")
    assert "model.dropout=2.0 is not possible" in capsys.readouterr().err


def test_a_model_without_a_search_gets_the_tfts(planned):
    search = planned(OWN, "model=plain", check=False)
    assert (search.n_trials, search.space.keys) == (5, list(TFT_FIRST))
    # 20 is not among the sizes.
    assert search.enqueue[0] == {key: value for key, value in TFT_FIRST.items() if key != "model.hidden_size"}


def test_overrides_adjust_the_default_search(planned):
    default, quick = planned(check=False), planned("template=quick", check=False)
    assert quick.enqueue == default.enqueue[:1] == [TFT_FIRST] and quick.space.describe() == default.space.describe()
    assert [trial["base"] for trial in default.enqueue] == ["linear", "seasonal_naive", "none", "linear"]
    assert default.unpruned == default.enqueue and default.pruner._n_startup_trials == 2
    own = planned("base.by_kind=false", "scaler=robust", check=False)
    assert own.space.keys == list(TFT_FIRST)[2:]
    search = planned(
        "+model.search.params={model.dropout:null,model.lstm_layers:'choice(1,2)'}",
        *("hydra.sweeper.n_trials=3", "hydra.sweeper.enqueue=[{model.lstm_layers:2}]"),
        check=False,
    )
    assert search.space.keys == [*(key for key in TFT_FIRST if key != "model.dropout"), "model.lstm_layers"]
    assert (search.n_trials, search.enqueue, search.unpruned) == (3, [{"model.lstm_layers": 2}], [])


def test_families_take_turns_each_in_its_own_space_and_resume(dry_sweep):
    def run(*more, **options):
        return dry_sweep(OWN, "model=tft,wide,few,fixed", *more, value=lambda values: len(str(values)), **options)

    trials, _ = run()
    assert [trial.params for trial in trials[:4]] == [
        {"model": "tft", **TFT_FIRST},
        {"model": "wide", "model.hidden_size": 64, "model.learning_rate": 0.2},
        {"model": "few", "model.lstm_layers": 2},
        {"model": "fixed"},
    ]
    assert Counter(trial.params["model"] for trial in trials) == {"tft": 5, "wide": 5, "few": 3, "fixed": 1}
    assert sorted(t.params["model.lstm_layers"] for t in trials if t.params["model"] == "few") == [1, 2, 3]
    sizes = {(t.params["model"], t.params["model.hidden_size"] >= 64) for t in trials if len(t.params) > 2}
    assert sizes == {("tft", False), ("wide", True)}

    shutil.rmtree("s")
    run("hydra.sweeper.n_trials=12", stop=9)
    Path("model/few.yaml").write_text(Path("model/few.yaml").read_text() + "\nmomentum: 0.5")
    resumed, warnings = run("hydra.sweeper.n_trials=14")
    assert [(t.params, t.state) for t in resumed] == [(t.params, t.state) for t in trials]
    assert warnings == ["few/model.momentum was 0.9 and is now 0.5"]


@pytest.mark.parametrize("pruner", ["median", "successive_halving", "hyperband"])
def test_a_trial_is_pruned_only_against_its_own_family(dry_sweep, pruner):
    drawn = Counter()

    def value(values):
        """Every `wide` trial is worse than every TFT, but better than the `wide` ones before it."""
        drawn[values["model"]] += 1
        return 100.0 - drawn["wide"] if values["model"] == "wide" else drawn["tft"]

    trials, _ = dry_sweep(
        OWN, "model=tft,wide", f"hydra/sweeper/pruner={pruner}", "hydra.sweeper.n_trials=16", value=value
    )
    assert {trial.params["model"] for trial in trials if trial.state == "PRUNED"} == {"tft"}
    assert [trial.state for trial in trials if trial.params["model"] == "tft"][:4] == [
        "COMPLETE"
    ] * 4  # Its first ones.


@pytest.mark.parametrize(("key", "values"), [("model.dropout", (0, 0.1)), ("seed", (0, 1))])
def test_families_with_listed_values_run_each_combination_once(dry_sweep, key, values):
    trials, _ = dry_sweep(OWN, "model=tft,wide", f"{key}={values[0]},{values[1]}")
    assert len(trials) == 4
    assert all({"model": m, key: v} in [t.params for t in trials] for m in ("tft", "wide") for v in values)
