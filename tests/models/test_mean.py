"""The fitted mean, given the true quantiles of distributions whose mean is known."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from tftexp.forecast.evaluate.forecast import DECILES, Forecast
from tftexp.forecast.models.mean import MeanRegression, MeanRules
from tftexp.forecast.windows.sampling import whole_windows

SIZES = np.geomspace(1, 1000, 200)


@dataclass
class Oracle:
    deciles: np.ndarray

    def predict(self, panel, series, origins):
        return Forecast(np.repeat(SIZES[series, None, None] * self.deciles, panel.schema.horizon, axis=1))


def fitted(model, panel, ends):
    windows = panel, *whole_windows(panel, ends)
    return MeanRegression.fit_to(*windows, model.predict(*windows), MeanRules())


@pytest.mark.parametrize(
    "distribution",
    [
        pytest.param(stats.norm(10, 2), id="symmetric"),
        pytest.param(stats.lognorm(1.0), id="skewed"),
        pytest.param(stats.rv_discrete(values=([0, 40], [0.95, 0.05])), id="all deciles zero"),
        pytest.param(stats.rv_discrete(values=([9, 11, 500], [0.49, 0.49, 0.02])), id="rare bulk orders"),
    ],
)
def test_the_means_add_up_to_the_expected_total(make_panel, distribution):
    draws = distribution.rvs(size=(len(SIZES), 400), random_state=0) * SIZES[:, None]
    # As a trained model's do, the deciles differ a little. With none at all, the forecast is certain.
    panel, oracle = (
        make_panel(dict(enumerate(draws)), horizon=7),
        Oracle(distribution.ppf(DECILES) + np.arange(-9, 0) / 1e9),
    )
    windows = (panel, np.arange(len(SIZES)), panel.lengths)
    forecast = fitted(oracle, panel, panel.lengths).apply(*windows, oracle.predict(*windows))
    # Sampling error is about 4% in the last two cases, where the average of the deciles is short by 100% and 50%.
    assert (forecast.mean / SIZES[:, None]).mean() == pytest.approx(distribution.mean(), rel=0.1)
    assert np.array_equal(forecast.quantiles, oracle.predict(*windows).quantiles)


def test_the_fit_reads_nothing_from_its_end_on(make_panel):
    draws = np.random.default_rng(0).lognormal(size=(len(SIZES), 30))
    panels = [make_panel(dict(enumerate(np.where(np.arange(30) < 20, draws, later))), 4) for later in (0.0, -1e6)]
    first, second = (fitted(Oracle(np.array(DECILES)), panel, np.full(len(SIZES), 20)) for panel in panels)
    assert first == second
