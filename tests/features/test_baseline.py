"""The linear forecast on tables whose truth is known. Every network and every tree starts from it."""

import json

import numpy as np
import pandas as pd
import pytest
from panels import WEEK, fit_preprocessor, hard_series, panel_of, table

from tftexp.forecast.base import Base, Linear
from tftexp.forecast.base.effects import EffectRules
from tftexp.forecast.base.effects_fit import fit_effects
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.models.none import BaseModel, BaseOnlyConfig

HORIZON, DAYS = 7, 210


def fitted(frame, effects="auto", **roles):
    panel = panel_of(frame, **{"horizon": HORIZON} | roles)
    return panel, BaseModel.fit(
        BaseOnlyConfig(), Linear(kind=effects).fitted_to(panel, panel.lengths), panel, panel.lengths
    )


def forecast(panel, model, frame=None):
    panel = panel if frame is None else load_like(panel.schema, frame)
    return model.predict(panel, np.arange(len(panel)), panel.lengths)


def expected_sales(frame):
    return frame["usual"] * 3.0 ** frame["promo"] * (frame["price"] / frame["list"]) ** -2 * frame["open"]


@pytest.fixture(scope="module")
def shops():
    """A promotion triples sales, the price has an elasticity of -2, and a closed shop sells nothing."""
    random, length = np.random.default_rng(0), DAYS + HORIZON
    frame = table({f"s{i:02}": (i + 2) * np.resize(WEEK, length) for i in range(12)}).rename(columns={"sales": "usual"})
    frame["ahead"] = frame.groupby("shop").cumcount() - DAYS
    past = frame["ahead"] < 0
    frame["list"] = 1.5 ** frame["shop"].str[1:].astype(int)
    frame["price"] = frame["list"] * np.where(past, random.choice([0.8, 1, 1.2], len(frame)).repeat(9)[: len(frame)], 1)
    frame["promo"] = past * (random.random(len(frame)) < 0.1).repeat(4)[: len(frame)].astype(int)
    frame["open"] = np.where(past & (random.random(len(frame)) < 0.04), 0, 1)
    frame["sales"] = np.where(past, random.poisson(expected_sales(frame)), np.nan)
    return frame, *fitted(frame, known=["price", "promo", "open"], past=[], static=[])


def against_truth(shops, frame):
    """The forecast of each series over its expected sales."""
    truth = expected_sales(frame)[frame["ahead"] >= 0].to_numpy().reshape(-1, HORIZON)
    return forecast(*shops[1:], frame).median.sum(axis=1) / truth.sum(axis=1)


@pytest.mark.parametrize(("column", "factor", "added"), [("price", 1, 0), ("price", 0.8, 0), ("promo", 1, 1)])
def test_a_plan_moves_the_forecast_of_cheap_and_dear_products_as_it_moves_their_sales(shops, column, factor, added):
    frame = shops[0].copy()
    frame.loc[frame["ahead"] >= 0, column] = frame[column] * factor + added
    assert shops[2].base.learnt.kind == "multiplicative"
    assert against_truth(shops, frame) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("column", "value", "days"), [("open", 0, 14), ("open", 0, 120), ("promo", 1, 7)])
def test_a_recent_closure_or_promotion_is_not_carried_forward(shops, column, value, days):
    frame = shops[0].copy()
    recent = frame["ahead"].between(-days, -1)
    frame.loc[recent, column] = value
    frame.loc[recent, "sales"] = expected_sales(frame).round()
    assert against_truth(shops, frame) == pytest.approx(1, abs=0.1)
    found = forecast(*shops[1:], frame)
    assert (found.at(0.9) > 1.05 * found.at(0.1)).all()


@pytest.mark.parametrize("effects", ["auto", "additive", "none"])
def test_a_planned_closed_day_is_zero_whatever_the_kind_of_effect(shops, effects):
    frame = shops[0].copy()
    frame.loc[frame["ahead"] == 2, "open"] = 0
    found = forecast(*fitted(frame, effects, known=["price", "promo", "open"], past=[], static=[]))
    assert not found.quantiles[:, 2].any() and not found.mean[:, 2].any() and (found.median[:, 3] > 0).all()


@pytest.mark.parametrize("known", [[], ["open"]])
def test_the_one_shop_that_opens_on_sundays_is_not_closed_with_the_others(known):
    random = np.random.default_rng(0)
    frame = table({f"s{i:02}": np.resize(WEEK, 70) + random.normal(size=70) for i in range(60)})
    frame["open"] = ((frame["day"].dt.dayofweek < 6) | (frame["shop"] == "s00")).astype(int)
    frame["sales"] = (frame["sales"] * frame["open"]).mask(frame["day"] >= "2021-03-08")
    sundays = forecast(*fitted(frame, known=known, past=[])).median[:, 6]
    assert sundays[0] == pytest.approx(WEEK[6], rel=0.15) and not sundays[1:].any()


def test_a_shorter_history_gives_a_wider_interval_that_still_holds(shops):
    frame, widths = shops[0], []
    actual = np.random.default_rng(1).poisson(expected_sales(frame)[frame["ahead"] >= 0]).reshape(-1, HORIZON)
    for days in (1, 3, 7, DAYS):
        found = forecast(*shops[1:], frame[frame["ahead"] >= -days])
        assert 0.7 <= ((found.at(0.1) <= actual) & (actual <= found.at(0.9))).mean() <= 0.97
        widths.append((found.at(0.9) - found.at(0.1)).mean())
    assert widths[0] > widths[1] > widths[3]


def test_a_signed_target_gets_an_added_and_bent_effect_that_survives_saving():
    random = np.random.default_rng(0)
    heat = random.uniform(0, 40, 600 + HORIZON)
    truth = np.resize(WEEK, len(heat)) + 2 * np.abs(heat - 18) - 40
    frame = table({"s": truth + 0.3 * random.normal(size=len(heat))}).assign(heat=heat)
    frame.loc[600:, "sales"] = np.nan
    panel, model = fitted(frame, known=["heat"])
    assert model.base.learnt.kind == "additive"
    assert forecast(panel, model).median[0] == pytest.approx(truth[600:], abs=3.5)
    assert Base.from_json(json.loads(json.dumps(model.base.to_json()))) == model.base


def test_a_covariate_that_is_only_noise_costs_little():
    random = np.random.default_rng(0)
    frame = table({f"s{i}": np.resize(WEEK, DAYS + HORIZON) + random.normal(size=DAYS + HORIZON) for i in range(8)})
    frame["noise"] = random.normal(size=len(frame))
    frame.loc[frame.groupby("shop").cumcount() >= DAYS, "sales"] = np.nan
    errors = [
        np.abs(forecast(*fitted(frame, kind, known=["noise"])).median - WEEK).mean() for kind in ("additive", "none")
    ]
    assert errors[0] < errors[1] + 0.1


@pytest.mark.parametrize(("place", "value"), [(-1, 600), (-2, 600), (-9, 600), (slice(-4, -2), 600), (-3, -400)])
def test_one_bulk_order_is_not_forecast_to_come_again(place, value):
    sales = 60 + np.resize(WEEK, 350) / 3 + np.random.default_rng(0).normal(size=350)
    usual = forecast(*fitted(table({"s": sales}))).median
    sales[place] = value
    assert forecast(*fitted(table({"s": sales}))).median == pytest.approx(usual, rel=0.06)


def test_a_new_level_is_not_taken_for_an_outlier():
    walks = 100 + np.random.default_rng(0).normal(size=(20, 200)).cumsum(axis=1)
    walks[0, -3:] += 50
    found = forecast(*fitted(table({f"s{i:02}": walk for i, walk in enumerate(walks)}), season=1))
    assert found.median[0] == pytest.approx(walks[0, -1], abs=8)


@pytest.mark.parametrize("end", ["2024-03-30 23:00", "2024-04-01 23:00", "2024-10-26 23:00", "2024-10-28 23:00"])
def test_the_daily_pattern_follows_the_local_clock(end):
    hours = pd.date_range(end=end, periods=24 * 40, freq="h", tz="Europe/Berlin")

    def truth(times):
        return np.where((times.hour >= 8) & (times.hour < 18), 100, 10)

    frame = pd.DataFrame({"shop": "s", "day": hours, "sales": truth(hours) + np.random.default_rng(0).normal(size=960)})
    panel, model = fitted(frame, freq="h", horizon=48, timezone="Europe/Berlin")
    ahead = panel.times(np.zeros(48, int), panel.lengths[0] + np.arange(48))
    assert forecast(panel, model).median[0] == pytest.approx(truth(ahead), abs=4)


def test_an_item_that_sells_only_in_winter_gets_its_season_and_only_a_constant_has_no_width():
    random, days = np.random.default_rng(0), pd.date_range("2021-01-04", "2024-10-25")
    items = {f"steady{i}": 50 + 10 * i + random.normal(0, 3, len(days)) for i in range(6)}
    items["winter"] = np.where(days.month >= 11, 200 + random.normal(0, 5, len(days)), 0)
    items["zero"] = np.zeros(len(days))
    found = forecast(*fitted(table(items), horizon=28))
    widths = found.at(0.9) - found.at(0.1)
    assert found.median[6, 9:] == pytest.approx(200, rel=0.1) and np.abs(found.median[6, :2]).max() < 20
    assert found.median[:6].mean(axis=1) == pytest.approx(50 + 10 * np.arange(6), abs=2)
    assert (widths[:7] > 0).all() and not widths[7].any()


@pytest.mark.parametrize("month", [3, 12])
def test_a_yearly_peak_comes_again_even_if_training_was_shorter_than_a_year(month):
    random, weeks = np.random.default_rng(0), pd.date_range("2021-01-03", f"2023-{month}-01", freq="W")
    peak = np.where((np.arange(len(weeks)) - len(weeks)) % 52 == 2, 2, 1)
    shops = [{"shop": f"s{i}", "day": weeks, "sales": 100 * peak + random.normal(0, 3, len(weeks))} for i in range(8)]
    frame = pd.concat(map(pd.DataFrame, shops))
    panel, model = fitted(frame[frame["day"] < "2021-09"], freq="W-SUN", horizon=5)
    assert forecast(panel, model, frame).median.mean(axis=0) == pytest.approx([100, 100, 200, 100, 100], rel=0.06)


@pytest.mark.parametrize("others", [0, 8])
def test_a_peak_on_a_fixed_day_of_the_month_comes_again_however_few_series_have_one(others):
    random, days = np.random.default_rng(0), pd.date_range("2021-01-04", "2024-02-20")
    peaks = {"a first": days.day == 1, "b last": days.is_month_end, **{f"c{i}": 0 for i in range(others)}}
    items = {name: 100 + 200 * peak + random.normal(0, 3, len(days)) for name, peak in peaks.items()}
    expected = np.full((2 + others, 14), 100)
    expected[0, 9] = expected[1, 8] = 300  # 1 March, and 29 February.
    assert forecast(*fitted(table(items), horizon=14)).median == pytest.approx(expected, rel=0.06)


def test_the_means_of_sparse_demand_add_up_to_it():
    random = np.random.default_rng(0)
    rates = random.uniform(0.3, 1.8, 150)
    panel, model = fitted(
        table({f"s{i:03}": random.negative_binomial(1, 1 / (1 + rate), 380) for i, rate in enumerate(rates)})
    )
    assert forecast(panel, model).mean.mean() == pytest.approx(rates.mean(), rel=0.05)


def test_series_that_wander_do_not_make_a_sparse_one_follow_its_last_values():
    random = np.random.default_rng(0)
    items = {f"a{i}": np.append(random.poisson(8, 800) * (random.random(800) < 0.25), [0, 0, 9, 7]) for i in range(2)}
    items |= {f"b{i}": 500 + random.normal(0, 3, 804).cumsum() for i in range(6)}
    median = forecast(*fitted(table(items), horizon=28)).median
    assert median[:2].mean() < 1.5
    assert median[2:, 0] == pytest.approx([items[f"b{i}"][-1] for i in range(6)], abs=3)


def test_a_refit_gives_no_effect_to_a_covariate_that_validation_never_saw():
    random = np.random.default_rng(0)
    frame = table({f"s{i}": np.resize(WEEK, 600) + random.normal(size=600) for i in range(3)})
    frame["promo"] = random.random(len(frame)) < 0.2
    frame["late"] = np.where(frame.groupby("shop").cumcount() > 300, random.normal(size=len(frame)), np.nan)
    frame["sales"] += 10 * frame["promo"] + 5 * frame["late"].fillna(0)
    panel = panel_of(frame, known=["promo", "late"])
    validated = fit_preprocessor(panel, np.full(3, 300))
    refitted = validated.stages.base.for_fit().fitted_to(panel, panel.lengths).learnt
    assert "promo" in refitted.effects.names(panel.schema) and not refitted.long_cycle
    assert "late" not in [*refitted.effects.names(panel.schema), *(real.name for real in validated.reals)]
    afresh = Linear().fitted_to(panel, panel.lengths).learnt
    assert "late" in afresh.effects.names(panel.schema) and afresh.long_cycle


def test_one_flag_for_unlike_holidays_costs_little():
    random, week = np.random.default_rng(0), np.arange(143) % 52
    peak = np.zeros(52)
    peak[42:51] = [0.4, 0, 0.2, 0.3, 0.7, -0.1, -0.1, -0.15, -0.15]
    dates, flag = pd.date_range("2010-02-05", periods=143, freq="W-FRI"), np.isin(week, [1, 31, 42, 47])
    frame = pd.concat(
        pd.DataFrame(
            {"shop": f"s{i}", "day": dates, "flag": flag, "sales": 100 * (1 + peak[week] + random.normal(0, 0.03, 143))}
        )
        for i in range(12)
    )
    panel = panel_of(frame, freq="W-FRI", known=["flag"], horizon=4)
    series, origins = np.repeat(np.arange(12), 7), np.tile(np.arange(112, 140, 4), 12)

    def error(kind):
        model = BaseModel(BaseOnlyConfig(), Linear(kind=kind).fitted_to(panel, np.full(12, 84)))
        return np.abs(model.predict(panel, series, origins).median - Actuals.cut(panel, series, origins).values).mean()

    assert error("auto") < 1.05 * error("none")


@pytest.mark.parametrize("effects", ["multiplicative", "additive"])
def test_hard_series_and_covariates_give_a_finite_fit(effects):
    frame, random = table(hard_series()), np.random.default_rng(0)
    frame["huge"], frame["flag"] = 1e30 * random.random(len(frame)), random.random(len(frame)) < 0.5
    frame["gaps"] = np.where(random.random(len(frame)) < 0.9, np.nan, random.normal(size=len(frame)))
    assert forecast(*fitted(frame, effects, known=["huge", "flag", "gaps"])).is_finite


def test_a_day_of_many_steps_is_read_only_around_the_horizon_and_its_pattern_still_repeats():
    times = pd.date_range("2024-01-01", "2024-01-07 08:29", freq="min")
    shift_begins = 100 + 50 * (times.hour >= 9) * (times.hour < 17)
    frame = pd.DataFrame(
        {"shop": "a", "day": times, "sales": shift_begins + np.random.default_rng(0).normal(size=len(times))}
    )
    panel, model = fitted(frame, freq="min", horizon=60)
    assert panel.schema.season == 1440 > model.base.cycles.of(panel.schema).history
    assert forecast(panel, model).median[0] == pytest.approx([100] * 30 + [150] * 30, rel=0.05)


def test_a_long_horizon_has_weights_and_widening_intervals_at_every_step():
    walks = np.random.default_rng(0).normal(size=(4, 2500)).cumsum(axis=1)
    panel, model = fitted(table({f"s{i}": walk for i, walk in enumerate(walks)}), horizon=300)
    made = forecast(panel, model)
    widths = (made.at(0.9) - made.at(0.1)).mean(axis=0)
    assert np.abs(made.median[:, 0] - walks[:, -1]).max() < 1
    assert widths[[9, 99, 299]] == pytest.approx(2.56 * np.sqrt([10, 100, 300]), rel=0.35)


def test_of_many_flags_the_largest_effects_are_kept_even_if_rare():
    random = np.random.default_rng(0)
    frame = table({f"s{i}": random.normal(100, 3, 150) for i in range(6)})
    flags = {f"flag{n}": 1 * (random.random(len(frame)) < (0.02 if n == 23 else 0.2)) for n in range(24)}
    frame = frame.assign(**flags, sales=frame["sales"] + 30 * flags["flag23"] + 5 * flags["flag22"])
    panel = panel_of(frame, horizon=HORIZON, known=list(flags))
    names = fit_effects(panel, panel.lengths, 7, "additive", EffectRules(most_covariates=2)).names(panel.schema)
    assert names == ["flag22", "flag23"]


def test_a_week_of_ten_second_steps_is_read_only_around_the_horizon():
    times = pd.date_range("2024-01-01", periods=900, freq="10s")
    panel, model = fitted(
        pd.DataFrame({"shop": "a", "day": times, "sales": 100.0 + times.second}), freq="10s", horizon=6
    )
    cycles = model.base.cycles.of(panel.schema)
    assert cycles.long + cycles.skipped == 7 * 8640 and cycles.history < 600
    assert forecast(panel, model).median[0] == pytest.approx(100 + 10 * np.arange(6), abs=1)
