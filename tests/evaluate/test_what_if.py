"""The effects of known covariates, on a model whose response to them is known."""

import numpy as np
import pytest
from panels import panel_of, weekly

from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.what_if import count_scenarios, covariate_effects


class Formula:
    def predict(self, panel, series, origins):
        schema, rows = panel.schema, (panel.offsets[series] + origins)[:, None] + np.arange(panel.schema.horizon)
        price, promo, cut = (
            panel.known_real[rows, schema.known_real.index(name)] for name in ("price", "promo", "cut")
        )
        fair = panel.known_cat[rows, schema.known_cat.index("event")] == 1 + schema.categories["event"].index("fair")
        return Forecast.point((1000.0 - 2 * price + 7 * fair + 10 * cut) * (1 + 0.5 * promo))


def test_each_kind_of_covariate_shows_its_effect():
    frame, random = weekly((300, 300)), np.random.default_rng(0)
    frame["price"] = np.where(frame["shop"] == "s0", 10, 100) + random.choice([0, 1, 5], len(frame))
    frame["promo"], frame["event"] = (
        random.random(len(frame)) < 0.05,
        random.choice(["", "fair"], len(frame), p=[0.9, 0.1]),
    )
    frame["cut"] = random.choice([0, 1, 3], len(frame), p=[0.96, 0.02, 0.02])
    panel = panel_of(frame, known=["price", "promo", "event", "cut"])
    found = {name: rest for name, *rest in covariate_effects(Formula(), panel, 32)}
    assert count_scenarios(panel.schema) == 2 * len(found)
    assert found["price"][:3] == ["55", "60", pytest.approx(-10, rel=0.1)]
    assert (found["promo"][:2], found["promo"][3]) == (["0", "1"], pytest.approx(0.5))
    assert found["event"][:3] == ["none", "fair", pytest.approx(7, rel=0.1)]
    assert found["cut"][:3] == ["0", "3", pytest.approx(30, rel=0.1)]
