"""An ensemble's weights and widths follow the errors that it has made since it was trained."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import norm

from tftexp.forecast.ensemble.model import Ensemble
from tftexp.forecast.evaluate.forecast import DECILES, Forecast

HORIZON, LENGTH, START = 50, 600, 600


@dataclass
class Constant:
    centre: float
    spread: float = 1.0

    def predict(self, panel, series, origins):
        quantiles = np.full((len(series), HORIZON, 1), self.centre) + self.spread * norm.ppf(DECILES)
        return Forecast(quantiles, mean=quantiles[..., 4])


def future(ensemble, panel):
    return ensemble.predict(panel, np.arange(len(panel)), panel.lengths)


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=LENGTH)


def test_each_series_interval_follows_its_own_misses(make_panel, noise):
    panel = make_panel({"calm": 100 + noise / 4, "as promised": 100 + noise, "wild": 100 + 3 * noise}, HORIZON)
    forecast = future(Ensemble([Constant(100)], trained_until=START + 200), panel)
    calm, same, wild = (forecast.at(0.9)[:, 0] - 100) / norm.ppf(0.9)
    assert calm < 0.75 and same == pytest.approx(1) and wild > 1.7
    assert (forecast.median == 100).all()


def test_the_member_that_did_better_gains_weight(make_panel, noise):
    panel = make_panel({"low": 100 + noise, "between": 101 + noise - noise.mean(), "high": 102 + noise}, HORIZON)
    forecast = future(Ensemble([Constant(100), Constant(102)], weights=[0.5, 0.5], trained_until=START + 200), panel)
    assert forecast.median[:, 0] == pytest.approx([100, 101, 102], abs=0.45)
    assert forecast.mean == pytest.approx(forecast.median)


@pytest.mark.parametrize("trained_until", [None, START + LENGTH - HORIZON + 1])
def test_errors_on_steps_that_were_trained_on_change_nothing(make_panel, noise, trained_until):
    panel, members = make_panel({"wild": 100 + 3 * noise}, HORIZON), [Constant(100), Constant(104)]
    found = future(Ensemble(members, trained_until=trained_until), panel)
    assert found.quantiles == pytest.approx(future(Constant(102), panel).quantiles)


def test_a_backtested_window_equals_the_forecast_from_a_table_that_ends_there(make_panel, noise):
    ensemble = Ensemble([Constant(100), Constant(102, 2)], trained_until=START + 100)
    history, origins = 100 + 3 * noise, np.arange(100, LENGTH, HORIZON)
    together = ensemble.predict(make_panel({"a": history, "b": noise}, HORIZON), np.zeros_like(origins), origins)
    alone = [future(ensemble, make_panel({"a": history[:origin]}, HORIZON)).quantiles[0] for origin in origins]
    assert together.quantiles == pytest.approx(np.array(alone), rel=1e-12)
