"""The effects of known covariates, on a model whose response to them is known."""

import numpy as np
import pandas as pd
import pytest
from panels import panel_of, weekly

from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.what_if import COLUMNS, count_scenarios, covariate_effects
from tftexp.forecast.models.naive import NaiveModel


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
    assert found["cut"][:3] == ["0", "1.96", pytest.approx(19.6, rel=0.15)]


def yearly_peaks():
    """Three years of weekly sales of 100, with four holidays that each have a flag and a name."""
    frame = pd.DataFrame({"shop": "a", "day": pd.date_range("2010-01-01", periods=156, freq="7D")})
    week = np.arange(156) % 52
    frame["name"] = pd.Series(week).map({6: "bowl", 36: "labor", 47: "thanks", 51: "christmas"}).fillna("")
    frame["flag"], frame["month"] = (frame["name"] != "").astype(int), frame["day"].dt.month_name()
    return frame.assign(
        sales=100.0 + frame["name"].map({"bowl": 4, "labor": 2, "thanks": 40, "christmas": -8}).fillna(0)
    )


def effects_of(frame, **settings):
    rows = covariate_effects(NaiveModel(52), panel_of(frame, freq="W-FRI", **settings), 8)
    return pd.DataFrame(rows, columns=COLUMNS)


def test_each_holiday_has_its_effect_with_its_flag_though_the_model_only_repeats_the_year():
    effects = effects_of(yearly_peaks(), known=["flag", "name", "month"])
    named = effects[effects["input"] == "name"]
    assert dict(zip(named["to"], named["change"], strict=True)) == {
        "thanks": 40,
        "christmas": -8,
        "bowl": 4,
        "labor": 2,
    }
    assert set(named["with"]) == {"flag"} and effects.set_index("input")["with"]["flag"] == "name"
    assert effects["change"].abs().is_monotonic_decreasing


def test_public_holidays_have_effects_also_where_their_week_had_another_name_last_year():
    frame = yearly_peaks()[["shop", "day", "sales"]].head(140)
    frame.loc[frame["day"].isin(pd.to_datetime(["2010-12-24", "2011-12-23"])), "sales"] = 170
    assert effects_of(frame, holidays="US")[["to", "change", "with"]].head(2).to_numpy().tolist() == [
        ["the week before Christmas Day", 70, ""],
        ["Thanksgiving Day", 40, "public holidays"],
    ]


def test_the_rarest_of_very_many_values_are_counted_in_one_row():
    frame = weekly((400,)).assign(campaign=[f"c{day // 2}" if day < 260 else "" for day in range(400)])
    rows = covariate_effects(NaiveModel(7), panel_of(frame, known=["campaign"]), 8)
    assert len(rows) == 101 and "any of 30 rarer values" in [row[2] for row in rows]
