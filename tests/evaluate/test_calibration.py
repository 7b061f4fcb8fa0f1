import numpy as np
import pytest
from scipy.stats import norm

from tftexp.evaluate.calibration import FACTOR_RANGE, UNCALIBRATED, combine, fit_factors, never_negative
from tftexp.evaluate.doubt import clearly_better
from tftexp.evaluate.ensemble import choose_members
from tftexp.evaluate.metrics import INTERVALS, QUANTILES, Actuals, coverages


def actuals_of(values):
    return Actuals(np.arange(len(values)), np.ones(len(values), int), values, np.ones(len(values)))


@pytest.mark.parametrize("claimed", [0.3, 2.5])
def test_calibrated_intervals_hold_their_promise_on_new_data_of_any_scale(claimed):
    generator = np.random.default_rng(0)

    def period(level):
        scale = level * generator.lognormal(size=(20_000, 1))
        forecast = np.repeat(scale[..., None] * claimed * norm.ppf(QUANTILES), 4, axis=1)
        return actuals_of(scale * generator.standard_t(4, size=(20_000, 4))), forecast

    factors = fit_factors(*period(1))
    test, raw = period(1e6)
    assert abs(coverages(test, raw)[0] - 0.8) > 0.15
    assert coverages(test, combine([raw], np.zeros(20_000, bool), factors)) == pytest.approx(INTERVALS, abs=0.02)


@pytest.mark.parametrize(("spreads", "factor"), [((1.2, 1.2), 1.2), ((0.8, 1.7), 1.0), ((1.1,), 1.0)])
def test_a_small_correction_needs_validation_origins_that_agree(spreads, factor):
    noise = np.random.default_rng(0).normal(size=(3000, len(spreads), 4))
    values = (noise * np.array(spreads)[:, None]).reshape(-1, 4)
    series, origins = np.divmod(np.arange(len(values)), len(spreads))
    actuals = Actuals(series, 10 + 4 * origins, values, np.ones(len(values)))
    factors = fit_factors(actuals, np.broadcast_to(norm.ppf(QUANTILES), (*values.shape, 9)))
    assert factors[0] == pytest.approx(factor, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_never_cross_keep_their_median_and_respect_the_floor(seed):
    generator = np.random.default_rng(seed)
    members, floored = list(generator.normal(size=(3, 50, 4, 9))), np.arange(50) % 2 == 0
    forecast = combine(members, floored, generator.uniform(*FACTOR_RANGE, size=4))
    assert (np.diff(forecast) >= 0).all()
    assert forecast[floored].min() == 0 > forecast[~floored].min()
    assert np.array_equal(forecast[..., 4], combine(members, floored)[..., 4])


def test_ties_and_tiny_validation_periods_give_usable_factors():
    assert fit_factors(actuals_of(np.zeros((30, 2))), np.zeros((30, 2, 9))) == pytest.approx([0.25] * 4, rel=0.02)
    assert fit_factors(actuals_of(np.ones((30, 2))), np.zeros((30, 2, 9))) == pytest.approx([10] * 4, rel=0.02)
    assert fit_factors(actuals_of(np.ones((3, 2))), np.zeros((3, 2, 9))) == UNCALIBRATED


def test_the_floor_depends_only_on_a_series_own_past(make_panel):
    panel = make_panel({"a": [1, 0, -1, 2], "b": [0, np.nan, 3]}, horizon=1)
    assert never_negative(panel, np.array([0, 0, 1]), np.array([2, 3, 3])).tolist() == [True, False, True]


def test_a_trial_joins_the_ensemble_only_if_it_helps():
    misses = {7: 1.0, 3: 1.5, 5: -2.0, 9: 40.0}

    def loss(members):
        return abs(np.mean([misses[member] for member in members]))

    assert choose_members(list(misses), loss, most=4) == [7, 5, 3]
    assert choose_members(list(misses), loss, most=2) == [7, 5]
    assert choose_members([7, 3, 9], loss, most=3) == [7]


def test_only_a_gain_beyond_the_noise_is_clear():
    random = np.random.default_rng(0)
    actuals = Actuals(np.arange(20), np.zeros(20, int), random.normal(size=(20, 5)), np.ones(20))

    def off_by(spread):
        return np.repeat((actuals.values + spread * random.normal(size=(20, 5)))[..., None], 9, axis=-1)

    assert clearly_better(actuals, off_by(0.5), off_by(1))
    assert sum(clearly_better(actuals, off_by(1), off_by(1)) for _ in range(100)) < 10
