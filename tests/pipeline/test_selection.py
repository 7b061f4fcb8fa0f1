"""Selection and the ensemble, on models whose forecasts are given."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from tftexp.forecast.data.splits import Origins
from tftexp.forecast.ensemble.calibration import Calibration
from tftexp.forecast.ensemble.model import Ensemble, Rules
from tftexp.forecast.ensemble.selection import ModelSelection, Selector, choose_members, strays
from tftexp.forecast.ensemble.weights import Weighting
from tftexp.forecast.evaluate.bounds import never_falling
from tftexp.forecast.evaluate.forecast import DECILES, INTERVALS, Forecast, Levels
from tftexp.forecast.evaluate.metrics import Actuals, coverages
from tftexp.forecast.models.chronos.config import ChronosConfig
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.pipeline.cache import CachedModel
from tftexp.forecast.pipeline.candidates import Candidate
from tftexp.forecast.pipeline.refits import RefitCheck


@dataclass
class Given:
    forecast: Forecast

    def predict(self, panel, series, origins):
        return self.forecast


@pytest.fixture
def validation(make_panel):
    random = np.random.default_rng(0)
    panel = make_panel({f"s{i}": 100 + random.normal(size=20) for i in range(300)}, horizon=4)
    return panel, Actuals.cut(panel, np.arange(300), np.full(300, 16))


def candidate(name, centre, spread=1.0):
    """A trial if `name` is a number."""
    median = np.full((300, 4), centre)
    model = Given(Forecast(median[..., None] + spread * norm.ppf(DECILES), mean=median + 0.25))
    trial = SimpleNamespace(number=name) if isinstance(name, int) else None
    return Candidate(f"trial {name}" if trial else name, model, trial)


def selector(validation, objective="wql", periods=1, **options):
    return Selector(*validation, np.arange(300) % periods, objective, **options)


def test_trials_are_averaged_calibrated_and_named(validation):
    trials = [candidate(4, 101, 0.6), candidate(2, 140), candidate(7, 98.9, 0.6)]
    selection = selector(validation, periods=10).select(trials, most=3)
    assert selection.describe(False, "TFT") == "The model averages TFT from trials 4 and 7, calibrated."
    panel, actuals = validation
    forecast = selection.ensemble("end").predict(panel, actuals.series, actuals.origins)
    assert (forecast.median, forecast.mean) == (pytest.approx(99.95), pytest.approx(100.2))
    assert coverages(actuals, forecast) == pytest.approx(list(INTERVALS), abs=0.03)


def test_a_refit_keeps_half_of_a_small_correction_and_most_of_a_large_one():
    fitted = Calibration({0.8: 1.21, 0.6: 0.81, 0.4: 1.0, 0.2: 2.0}, {0.99: 0.5}, keeps_bounds=True)
    same = candidate(0, 100)
    changed = replace(same, refits={"end": "another model"})

    def used(member, until, calibration=fitted):
        return ModelSelection([member], calibration=calibration).ensemble(until).calibration

    assert used(changed, "end").intervals == pytest.approx({0.8: 1.1, 0.6: 0.9, 0.4: 1.0, 0.2: 1.721}, abs=1e-3)
    assert used(changed, "end").levels == pytest.approx({0.99: 0.581}, abs=1e-3)
    assert used(changed, None) == used(same, "end") == fitted


def test_rivals_get_weight_by_merit_and_the_search_always_keeps_some(validation):
    rivals = [candidate("good", 100), candidate("far", 140), candidate("broken", np.nan)]
    selection = selector(validation, periods=10).select([candidate(0, 103)], 3, rivals)
    assert [member.name for member in selection.members] == ["trial 0", "good"]
    assert 0 < selection.weights[0] < 0.2 and sum(selection.weights) == pytest.approx(1)
    assert "averages TFT from trial 0 (4%) and good (96%), " in selection.describe(False, "TFT")


@pytest.mark.parametrize(
    ("losses", "periods", "expected"),
    [
        ([2, 2, 2], 1, [0.4, 0.4, 0.2]),
        ([0, 0, 1], 1, [0.5, 0.5, 0]),
        ([1, 1.149, 4], 1, [2 / 3, 1 / 3, 0]),
        ([1, 1.072, 4], 4, [2 / 3, 1 / 3, 0]),
        ([1, 1.0443, 4], 500, [2 / 3, 1 / 3, 0]),
    ],
)
def test_a_weight_is_its_share_and_falls_with_its_loss_more_steeply_over_more_periods(losses, periods, expected):
    assert Weighting().choose(losses, [1, 1, 0.5], periods) == pytest.approx(expected, abs=1e-3)


def test_a_poor_forecast_gets_no_weight_for_cancelling_the_bias_of_one_period(validation):
    selection = selector(validation).select([candidate(0, 102)], 3, [candidate("poor", 92)])
    assert selection.shares() == {"trial 0": 1.0}


def test_the_best_trial_of_each_kind_comes_before_a_better_one_of_the_same_kind(validation):
    centres = {"linear": [100.2, 99.7], "none": [100.4], "naive": [140]}
    trials = [
        replace(candidate(int(centre * 10), centre), kind=(kind,)) for kind in centres for centre in centres[kind]
    ]
    selection = selector(validation, periods=2).select(trials, most=3)
    assert [member.trial.number for member in selection.members] == [1002, 1004]
    assert selection.weights == pytest.approx([0.5, 0.5], abs=0.2)


def test_a_trial_without_the_covariates_effects_has_to_earn_its_weight(validation):
    def weight(centre):
        other = replace(candidate(1, centre), kind=("none",), is_uninformed=True)
        return selector(validation).select([candidate(0, 100.8), other], most=3).shares().get("trial 1", 0)

    assert weight(100.9) == 0 and 0.1 < weight(99.4) < 0.45


@pytest.mark.parametrize(("learns", "share"), [(False, 2 / 3), (True, 1 / 2)])
def test_a_pretrained_model_counts_double_unless_it_is_fine_tuned(validation, learns, share):
    own = candidate(0, 100.0)

    class Pretrained(CachedModel):
        family, predict = get_family("chronos"), staticmethod(own.model.predict)
        config = ChronosConfig(learning_rate=1e-4 * learns)

    pretrained = replace(candidate(1, 100.0), model=Pretrained(None, None), kind=("chronos",))
    assert selector(validation).select([own, pretrained], most=3).shares()["trial 1"] == pytest.approx(share)


def test_a_stored_median_model_replaces_the_members_median_and_keeps_their_spread(validation):
    panel, actuals = validation
    ensemble = Ensemble([candidate(0, 103.0).model], median=candidate("simple", 100.0, 0).model)
    forecast = ensemble.predict(panel, actuals.series, actuals.origins)
    assert (forecast.median, forecast.mean) == (pytest.approx(100), pytest.approx(100.25))
    assert forecast.at(0.9) - forecast.median == pytest.approx(norm.ppf(0.9))


@pytest.mark.parametrize("seed", range(5))
def test_an_ensembles_quantiles_never_cross_keep_their_median_and_respect_the_bound(seed, make_panel):
    random = np.random.default_rng(seed)
    panel = make_panel({f"s{i}": [-(i % 2), 1.0] for i in range(50)}, horizon=4)
    windows, never_negative = (panel, np.arange(50), panel.lengths), np.arange(50) % 2 == 0
    members = [Given(Forecast(one, mean=one[..., 0])) for one in random.normal(size=(3, 50, 4, 9))]
    calibration = Calibration(dict(zip(INTERVALS, random.uniform(0.25, 10, size=4), strict=True)))
    forecast = Ensemble(members, calibration).predict(*windows)
    assert (np.diff(forecast.quantiles) >= 0).all()
    for values in (forecast.quantiles, forecast.mean):
        assert values[never_negative].min() == 0 > values[~never_negative].min()
    assert np.array_equal(forecast.median, Ensemble(members).predict(*windows).median)


@pytest.mark.parametrize(
    ("bounds", "expected"), [((None, 100), (0, 100)), ((-5, None), (-5, 300)), ((20, 90), (20, 90))]
)
def test_the_users_bounds_hold_after_calibration(bounds, expected, make_panel):
    member = Given(Forecast(np.linspace(-100, 200, 9)[None, None], mean=np.full((1, 1), 150.0)))
    ensemble = Ensemble([member], Calibration(dict.fromkeys(INTERVALS, 5 / 3)), bounds=bounds)
    forecast = ensemble.predict(make_panel({"a": [1.0]}, horizon=1), np.arange(1), np.ones(1, int))
    assert (forecast.at(0.1).item(), forecast.at(0.9).item()) == pytest.approx(expected)
    assert forecast.mean.item() == min(150, expected[1])


def test_narrowing_does_not_lift_a_quantile_off_zero(make_panel):
    member = Given(Forecast(np.array([[[-0.1, 0, 0, 0.5, 1, 2, 3, 4, 5]]])))
    ensemble = Ensemble([member], Calibration(dict.fromkeys(INTERVALS, 0.5), keeps_bounds=True))
    forecast = ensemble.predict(make_panel({"a": [1.0]}, horizon=1), np.arange(1), np.ones(1, int))
    assert forecast.quantiles.ravel().tolist() == [0, 0, 0, 0.75, 1, 1.5, 2, 2.5, 3]


def test_members_with_different_levels_are_not_averaged(make_panel):
    members = [Given(Forecast(np.zeros((1, 1, 10)), Levels((level,)))) for level in (0.95, 0.99)]
    with pytest.raises(ValueError, match="different quantile levels"):
        Ensemble(members).predict(make_panel({"a": [1.0]}, horizon=1), np.arange(1), np.ones(1, int))


def test_a_trial_joins_the_ensemble_only_if_it_helps():
    errors = {7: 1.0, 3: 1.5, 5: -2.0, 9: 40.0}

    def loss(members):
        return abs(np.mean([errors[member] for member in members]))

    assert choose_members([7], [3, 5, 9], loss, most=4, least_gain=0.002) == [7, 5, 3]
    assert choose_members([7], [3, 5, 9], loss, most=2, least_gain=0.002) == [7, 5]
    assert choose_members([7], [3, 9], loss, most=3, least_gain=0.002) == [7]


def test_a_naive_forecast_gets_weight_only_if_it_earns_it(validation):
    def weights(naive):
        rival = replace(candidate("naive", naive), key="last_value")
        return selector(validation, periods=10).select([candidate(0, 103)], 3, [rival]).shares()

    assert weights(104) == {"trial 0": 1.0} and weights(100)["last_value"] > 0.8


@pytest.mark.parametrize(
    ("refitted", "naive", "expected"), [(101, 100, False), (150, 100, True), (150, 160, False), (np.nan, 100, True)]
)
def test_a_refit_strays_if_it_moves_far_and_away_from_the_naive_forecast(refitted, naive, expected):
    validated = Forecast(100 + np.broadcast_to(np.linspace(-5, 5, 9), (4, 3, 9)))
    assert strays(validated, *(Forecast.point(np.full((4, 3), one)) for one in (refitted, naive)), 1.0) == expected


@dataclass
class Level:
    """Forecasts one level from origins before `until`, and 100 from later ones."""

    level: float
    until: int

    def predict(self, panel, series, origins):
        centres = np.where(origins < self.until, self.level, 100.0)[:, None, None]
        return Forecast(np.broadcast_to(centres + norm.ppf(DECILES), (len(series), 4, 9)))


@pytest.mark.parametrize(
    ("until", "refitted", "fault"),
    [
        ("test", Level(100.1, 99), None),
        ("test", Level(102, 16), "fits the latest history worse than"),
        ("end", Level(102, 20), "fits the latest history worse than"),
        ("end", Level(102, 16), None),  # It may forget what held before the test period.
        ("end", Level(110, 99), "strays too far from"),
    ],
)
def test_a_refit_must_fit_the_windows_that_only_it_has_trained_on(validation, until, refitted, fault):
    panel, series = validation[0], np.arange(300)
    splits = SimpleNamespace(validation=Origins(series, np.full(300, 12)), test=Origins(series, np.full(300, 16)))
    ends = {"test": splits.test.origin, "end": panel.lengths}
    check = RefitCheck.of(SimpleNamespace(panel=panel, splits=splits, ends=ends.get), until)
    assert check.fault(Level(100, 99), refitted, Rules()) == fault


@pytest.mark.parametrize(("centre", "steps", "zeros"), [(1.5, 365, 7), (1.5, 0, 0), (6.0, 365, 0)])
def test_only_sparse_demand_that_is_forecast_near_zero_gets_exact_zeros(make_panel, centre, steps, zeros):
    sparse = np.resize([0.0, 0, 0, 8], 40)
    later_zeros = np.append(np.full(32, 8.0), np.zeros(8))
    panel = make_panel(
        {"a": sparse, "b": sparse + 8, "c": sparse * np.resize([-1] * 4 + [1] * 36, 40), "d": later_zeros}, horizon=4
    )
    given = Forecast(np.full((4, 4, 1), centre) + 0.1 * norm.ppf(DECILES), mean=np.full((4, 4), 2.0))
    forecast = Ensemble([Given(given)], rules=Rules(sparse_steps=steps)).predict(panel, np.arange(4), np.full(4, 32))
    expected = given.quantiles.copy()
    expected[0, :, :zeros] = 0
    assert forecast.quantiles == pytest.approx(expected) and (forecast.mean == 2).all()
    at_least_one = Ensemble([Given(given)], bounds=(1, None)).predict(panel, np.arange(4), np.full(4, 32))
    assert at_least_one.quantiles.min() >= 1


def test_a_running_total_is_forecast_never_to_fall_and_other_series_may(make_panel):
    rising = np.random.default_rng(0).poisson(0.5, 200).cumsum().astype(float)
    dipped = np.concatenate([rising[:150], rising[150:] - 3])
    panel = make_panel({"a": rising, "b": dipped, "c": np.full(200, 5.0), "d": rising[:50]}, horizon=3)
    last = np.array([panel.history(series)[-1] for series in range(4)])
    raw = Forecast(last[:, None, None] + np.array([2.0, 0, -2])[:, None] + np.linspace(-1, 1, 9))
    kept = never_falling(raw, panel, np.arange(4), panel.lengths, 10).quantiles
    assert kept[0].min() >= last[0] and (np.diff(kept[0], axis=0) >= 0).all()
    assert np.array_equal(kept[1:], raw.quantiles[1:])
