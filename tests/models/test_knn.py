import numpy as np
import pytest

from tftexp.forecast.evaluate.forecast import DECILES
from tftexp.forecast.models.knn.neighbours import Neighbours

LEVELS = np.array(DECILES)


def forecast(history, horizon, season=1):
    return Neighbours().forecast(np.atleast_2d(history).astype(float), horizon, season, LEVELS)


def test_a_shape_that_comes_at_irregular_times_is_continued():
    random, wave = np.random.default_rng(0), [2, 5, 12, 30, 60, 30, 12, 5]
    history = np.concatenate([part for gap in random.integers(3, 9, 45) for part in (np.ones(gap), wave)])[:-5]
    assert forecast(history, 4)[0][0, :, 4] == pytest.approx(wave[3:7], rel=0.05)


def test_each_phase_of_the_season_has_its_own_spread_and_the_intervals_hold():
    noise = np.resize([0.05] * 5 + [0.5] * 2, 609)
    values = 100 * np.exp(noise * np.random.default_rng(0).normal(size=(300, 609)))
    low, *_, high = np.moveaxis(forecast(values[:, :-7], 7, season=7)[0], -1, 0)
    assert (high - low)[:, 5:].mean() > 5 * (high - low)[:, :5].mean()
    assert ((low <= values[:, -7:]) & (values[:, -7:] <= high)).mean() == pytest.approx(0.8, abs=0.04)


def test_a_series_that_wanders_goes_on_from_its_level_and_one_that_scatters_returns():
    steps = np.random.default_rng(0).normal(size=(2, 600))
    steps[:, -4:] = 3
    medians = forecast([steps[0].cumsum() - 500, steps[1]], 4)[0][:, -1, 4]
    assert medians == pytest.approx([steps[0].sum() - 500, 0], abs=3.5) and abs(medians[1]) < 1


def test_growth_that_has_stopped_is_not_carried_on():
    share = 100 / (1 + np.exp(-(np.arange(72) - 58) / 6))
    assert forecast(share, 12, season=12)[0][0, :, 4] == pytest.approx(share[-1], rel=0.03)


def test_steps_that_no_stretch_reaches_have_no_neighbours():
    quantiles, counts = forecast([[np.nan, 1, 2, 3], [np.nan] * 4], 4)
    assert counts[..., 0].tolist() == [[1, 0, 0, 0], [0] * 4] and np.isfinite(quantiles).all()
