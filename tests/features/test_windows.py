"""What the network is fed: windows, masks, scalers and the order of batches."""

import numpy as np
import pytest
import torch
from panels import WEEK, data_config, every_kind, fit_preprocessor, panel_of, table, weekly

from tftexp.forecast.base.theta import Theta
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.features.batches import Windows, variables
from tftexp.forecast.features.prefetch import PrefetchedWindows
from tftexp.forecast.windows.sampling import WindowSampler, locate
from tftexp.runner.rank.batches import cut


def column(preprocessor, label):
    reals, categoricals = ([one.label for one in group] for group in variables(preprocessor))
    return reals.index(label) if label in reals else categoricals.index(label)


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        assert torch.equal(one, other)


def spoilt(frame, rows):
    """The table with other values in every varying column of these rows."""
    frame = frame.copy()
    frame.loc[rows, ["sales", "promo.depth", "price", "visits"]] = 1e4
    frame.loc[rows, ["event", "sky"]] = "a new value, first in order"
    return frame


def test_training_reads_nothing_from_later_periods():
    frame, roles = every_kind()
    later = frame.groupby("shop").cumcount() >= 160 - 12
    batches = []
    for version in (frame, spoilt(frame, later)):
        panel = panel_of(version, **roles)
        ends = split_panel(panel, data_config()).train_end
        rows = [*WindowSampler(panel, ends, 200, seed=0).draw(), *(panel.offsets[:-1] + ends - 1)]
        preprocessor = fit_preprocessor(panel, ends).configured(None, 1.0, "lagged")
        batches.append(Windows(panel, preprocessor, ends).__getitems__(rows))
    assert_same(*batches)
    assert batches[0].observed[-1].tolist() == [True, False, False, False, False, False]


def test_a_forecast_reads_only_known_inputs_from_its_origin_on():
    frame, roles = every_kind()
    panel = panel_of(frame, **roles)
    preprocessor = fit_preprocessor(panel, panel.lengths - 12)
    changed = frame.copy()
    changed.loc[changed.groupby("shop").cumcount() >= 100, ["sales", "visits", "sky"]] = [1e4, 1e4, "rain"]
    window = np.array([0]), np.array([100])
    batch = Windows(panel, preprocessor).make_batch(*window)
    assert_same(batch, Windows(panel_of(changed, **roles), preprocessor).make_batch(*window))

    promo = frame["promo.depth"][frame.groupby("shop").cumcount(ascending=False) >= 12]
    expected = (frame["promo.depth"][100:106] - promo.mean()) / promo.std(ddof=0)
    assert batch.reals[0, -6:, column(preprocessor, "promo.depth")].numpy() == pytest.approx(expected, abs=1e-5)


def test_a_price_is_also_given_against_its_own_series():
    frame = weekly((100, 100))
    step = frame.groupby("shop").cumcount()
    frame["price"] = np.where(frame["shop"] == "s0", 2.0, 50.0) * np.where(step % 20 == 19, 0.8, 1.0)
    panel = panel_of(frame, known=["price"])
    preprocessor = fit_preprocessor(panel, panel.lengths).configured(7, 1.0, "lagged")
    first = column(preprocessor, "price")
    batch = Windows(panel, preprocessor).make_batch(np.arange(2), np.full(2, 77))
    value, relative, lagged = batch.reals[:, 7:, first : first + 3].permute(2, 0, 1).numpy()
    assert value[0].max() < 0 < value[1].min()
    cut = np.log(0.8) / np.log([0.8, *[1] * 19]).std()
    assert relative == pytest.approx(np.array([[0, 0, cut, 0, 0, 0]] * 2), abs=1e-4)
    assert lagged == pytest.approx(relative, abs=1e-4)


def test_a_batch_equals_its_windows_cut_one_by_one():
    frame, roles = every_kind()
    frame.loc[20:30, "sales"] = np.nan
    panel = panel_of(frame, **roles)
    windows = Windows(panel, fit_preprocessor(panel, panel.lengths), panel.lengths)
    rows = [1, 25, 33, *WindowSampler(panel, panel.lengths, 20, seed=1).draw()]
    assert_same(windows.__getitems__(rows), map(torch.cat, zip(*(windows[row] for row in rows), strict=True)))


def test_gaps_and_padding_are_flagged_and_left_out_of_the_loss():
    frame = weekly((100,))
    frame.loc[[3, 7], "sales"] = np.nan
    panel = panel_of(frame)
    preprocessor = fit_preprocessor(panel, panel.lengths).configured(8, 1.0, "plain")
    batch = Windows(panel, preprocessor, panel.lengths)[5]
    assert batch.categoricals[0, :8, column(preprocessor, "sales, not observed")].tolist() == [1, 1, 1, 0, 0, 0, 1, 0]
    assert batch.observed[0].tolist() == [True, True, False, True, True, True]
    restored = (batch.base + batch.scale * batch.target)[batch.observed]
    assert restored.numpy() == pytest.approx(frame["sales"][[5, 6, 8, 9, 10]], rel=1e-5)


def test_a_category_first_met_after_training_is_unknown_until_a_refit():
    frame, roles = every_kind()
    frame.loc[155, "event"] = "an election"
    panel = panel_of(frame, **roles)
    preprocessor = fit_preprocessor(panel, panel.lengths - 12)
    codes = [
        Windows(panel, one)[154].categoricals[0, -6:, column(preprocessor, "event")].tolist()
        for one in (preprocessor, preprocessor.extended(panel, panel.lengths, preprocessor.stages.base))
    ]
    assert [code == 0 for code in codes[0]] == [False, True, False, False, False, False]
    assert codes[1] == [code or 3 for code in codes[0]]


def test_the_order_of_windows_follows_the_seed_and_the_epoch():
    panel = panel_of(weekly((100, 60, 8, 1)))
    ends = split_panel(panel, data_config()).train_end

    def order(seed, epoch):
        return WindowSampler(panel, ends, 2000, seed).draw(epoch).tolist()

    assert order(0, 3) == order(0, 3)
    assert order(0, 3) != order(0, 4) != order(1, 4)
    series, origins = locate(panel, np.array(order(0, 0)))
    assert set(series) == {0, 1, 2}
    assert (origins >= 1).all() and (origins < ends[series]).all()


@pytest.mark.parametrize("kind", ["random walk", "weekly", "mostly zeros"])
def test_the_linear_forecast_is_about_as_good_as_the_right_simple_rule(kind):
    random = np.random.default_rng(0)
    values = {
        "random walk": 100 + random.normal(size=(40, 200)).cumsum(axis=1),
        "weekly": np.resize(WEEK, 200) + random.normal(size=(40, 200)),
        "mostly zeros": random.poisson(0.2, (40, 200)).astype(float),
    }[kind]
    rule = {"random walk": values[:, 193:194], "weekly": values[:, 187:193], "mostly zeros": 0}[kind]
    panel = panel_of(table({f"s{i:02}": one for i, one in enumerate(values)}))
    origins = panel.lengths - 6
    base = Windows(panel, fit_preprocessor(panel, origins)).make_batch(np.arange(40), origins).base.numpy()
    assert np.abs(base - values[:, 194:]).mean() < 1.1 * np.abs(rule - values[:, 194:]).mean()


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_cutting_ahead_gives_each_rank_the_windows_that_were_drawn(ranks):
    panel = panel_of(weekly((100, 60)))
    windows = Windows(panel, fit_preprocessor(panel, panel.lengths), panel.lengths)
    sampler = WindowSampler(panel, panel.lengths, 12 * 64, seed=0)
    drawn = PrefetchedWindows(windows, sampler, 64)
    for epoch in (0, 1):
        sampler.set_epoch(epoch)
        batches = zip(np.reshape(list(sampler), (12, 64)), sampler.draw(epoch).reshape(12, 64), strict=True)
        for number, (keys, rows) in enumerate(batches):
            own = cut(64, ranks, number)[-1]
            assert_same(drawn.__getitems__(keys[own].tolist()), windows.__getitems__(rows[own]))


def test_smoothing_tells_noise_from_a_walk_and_a_season_from_none():
    noise = np.random.default_rng(0).normal(size=(50, 96))
    plain, walk, seasonal = (
        Theta().forecast(values, np.ones(noise.shape, dtype=bool), season=12, horizon=12)
        for values in (100 + noise, 100 + noise.cumsum(axis=1), 100 + noise + np.resize(np.arange(12.0), 96))
    )
    assert np.abs(walk[:, 0] - 100 - noise.sum(axis=1)).mean() < 0.5
    assert np.abs(plain - 100).mean() < 0.4
    assert np.abs(seasonal - 100 - np.arange(12)).mean() < 0.6


@pytest.mark.parametrize("season", [1, 2, 7, 12])
def test_smoothing_carries_a_line_on_and_keeps_a_constant(season):
    steps = np.arange(8.0 * 12 * season)
    values = np.stack([5 + 0 * steps, 0 * steps, steps - 40])
    forecast = Theta().forecast(values, np.ones(values.shape, dtype=bool), season, horizon=3)
    assert forecast[:2] == pytest.approx(values[:2, :3], abs=1e-12)
    assert forecast[2] - values[2, -1] == pytest.approx([0.7, 1.4, 2.1], abs=0.3)
