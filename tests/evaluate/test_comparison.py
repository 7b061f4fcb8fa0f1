import numpy as np
import pytest

from tftexp.forecast.evaluate.backtest import Backtest
from tftexp.forecast.evaluate.comparison import compare, compare_models
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.pipeline.backtest import baselines


@pytest.fixture
def walks(make_panel):
    generator = np.random.default_rng(0)
    return make_panel({f"s{i}": 100 + generator.normal(size=30).cumsum() for i in range(40)}, horizon=4)


def test_a_win_gives_the_gain_of_the_score_table_and_an_interval_around_it(walks, make_backtest):
    backtest = make_backtest(walks, chosen=0.3)
    verdict = compare_models(backtest)
    gain = 1 - backtest.overall("chosen")["mase"] / backtest.overall("seasonal_naive")["mase"]
    low, high = verdict.baseline.interval
    assert 0 < low < verdict.baseline.gain == pytest.approx(gain)
    assert gain < high
    assert verdict.sentences[0].startswith(f"The model beats seasonal naive: its test MASE is {gain:.1%} lower")
    assert verdict.tuning is None
    assert compare_models(backtest) == verdict


def test_a_loss_is_called_a_loss(walks, make_backtest):
    verdict = compare_models(make_backtest(walks, chosen=9.0))
    assert verdict.baseline.outcome == "worse"
    assert verdict.sentences[0].startswith("The model loses to seasonal naive: ")
    assert verdict.sentences[0].endswith("ship that baseline: model=none base=seasonal_naive finish.ensemble=1.")
    assert "held 0.0% of the actual values: expect more surprises" in verdict.sentences[-1]


@pytest.mark.parametrize(("untuned", "words"), [(0.9, "helped"), (0.2, "hurt"), (0.5, "did not help")])
def test_tuning_is_judged_on_the_best_trial_not_on_the_ensemble(walks, make_backtest, untuned, words):
    verdict = compare_models(make_backtest(walks, chosen=0.01, best_trial=0.5, untuned=untuned))
    assert verdict.sentences[1].startswith(f"Tuning {words}: ")
    assert ("Train once with no search" in verdict.sentences[1]) == (words == "hurt")


def test_equally_good_models_are_rarely_told_apart(walks, make_backtest):
    misses = np.random.default_rng(1).normal(size=(40, 2, 40, 4))
    outcomes = [compare(make_backtest(walks, chosen=a, untuned=b), "chosen", "untuned").outcome for a, b in misses]
    assert outcomes.count("unclear") >= 35


@pytest.mark.parametrize(("origins", "words"), [(6, "ahead on 6 of 6 windows"), (2, "too little test data")])
def test_one_series_is_resampled_by_window_or_not_at_all(make_panel, origins, words):
    panel = make_panel({"only": np.arange(40.0) ** 1.5}, horizon=3)
    actuals = Actuals.cut(panel, np.zeros(origins, int), 40 - 3 * np.arange(origins, 0, -1))
    naive = {name: one.predict(panel, actuals.series, actuals.origins) for name, one in baselines(panel).items()}
    backtest = Backtest(actuals, {"chosen": Forecast.point(actuals.values + 1), **naive})
    verdict = compare_models(backtest)
    assert words in verdict.sentences[0]
    assert 1 - verdict.baseline.gain == pytest.approx(
        backtest.overall("chosen")["mase"] / backtest.overall("seasonal_naive")["mase"]
    )


def test_a_perfect_baseline_wins_without_a_division_by_zero(make_panel, make_backtest):
    panel = make_panel({f"s{i}": [1, 5] * 6 for i in range(6)}, horizon=2, season=2)
    verdict = compare_models(make_backtest(panel, chosen=0.1))
    assert (verdict.baseline.metric, verdict.baseline.outcome, verdict.baseline.gain) == ("mae", "worse", None)
    assert "made no error" in verdict.sentences[0]


@pytest.mark.parametrize(
    ("history", "misses", "expected"),
    [
        ([100.0, 110] * 6, {"chosen": 1.0, "linear": 1.0}, []),
        ([100.0, 110] * 6, {"chosen": 21.0}, ["its means add up 20% too high"]),
        (
            [100.0, 110] * 6,
            {"chosen": 2.0, "linear": 1.0},
            ["A simpler model did better, though that may be chance: Linear"],
        ),
        ([0.0, 1] * 6, {"chosen": 1.0}, ["200% too high", "Zero everywhere"]),
    ],
)
def test_the_verdict_warns_of_bias_and_of_a_simpler_winner(make_panel, make_backtest, history, misses, expected):
    sentences = compare_models(make_backtest(make_panel({"a": history}, horizon=2), **misses)).sentences
    assert sentences[-1 - len(expected)].startswith("The 80% interval")
    assert all(text in sentence for text, sentence in zip(expected[::-1], sentences[::-1], strict=False))
