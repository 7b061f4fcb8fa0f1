"""What an export leaves unsaid: what an absent row is, which series have ended or are sums, and what is planned."""

import numpy as np
import pandas as pd
import pytest
from data_tables import noted, read
from panels import weekly

from tftexp.errors import InputError
from tftexp.forecast.ingest.load import load_like

DAYS = pd.date_range("2022-01-03", periods=900)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def long(series: dict, times=DAYS) -> pd.DataFrame:
    """NaN stands for a step without a row."""
    parts = [pd.DataFrame({"sku": name, "date": times[: len(y)], "y": y}) for name, y in series.items()]
    return pd.concat(parts, ignore_index=True).dropna()


def export(series: dict, times=DAYS) -> pd.DataFrame:
    return long(series, times).query("y != 0")


def without(values, absent):
    return np.where(absent, np.nan, values)


def last_times(panel):
    return panel.times(np.arange(len(panel)), panel.lengths - 1)


def baskets(random, rate):
    return np.array([random.lognormal(2, 0.8, count).sum().round(2) for count in random.poisson(rate, 300)])


SALES = {
    "two slow among fast": lambda r: {f"s{i:02}": r.poisson(0.3 if i < 2 else 20, 300) for i in range(20)},
    "one series": lambda r: {"s": r.poisson(0.8, 120)},
    "hardly any absent": lambda r: {f"s{i}": r.poisson(4, 300) for i in range(4)},
    "lumpy": lambda r: {f"s{i}": r.integers(1, 30, 300) * (r.random(300) < 0.2) for i in range(8)},
    "with returns": lambda r: {f"s{i}": r.poisson(0.7, 300) - (r.random(300) < 0.02) for i in range(5)},
    "revenue": lambda r: {f"s{i}": r.poisson(0.5, 300) * (2.49 + i) for i in range(5)},
    "several prices": lambda r: {f"s{i}": r.poisson(0.4, 300) * r.choice([3.99, 4.99], 300) for i in range(5)},
    "baskets": lambda r: {f"s{i:02}": baskets(r, rate) for i, rate in enumerate(np.geomspace(0.1, 9, 12))},
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", SALES)
def test_days_without_a_sale_are_zeros_up_to_the_tables_end(kind, seed):
    series = SALES[kind](np.random.default_rng(seed))
    frame = export(series)
    panel = read(frame, horizon=7)
    assert "absent steps are zeros" in panel.describe() and "data.fill=zero" in panel.facts["pin"]
    assert set(last_times(panel)) == {frame.date.max()}
    for number, values in enumerate(series.values()):
        whole = values[np.flatnonzero(values)[0] : DAYS.get_loc(frame.date.max()) + 1]
        np.testing.assert_array_equal(panel.history(number), whole)
    assert load_like(panel.schema, frame).fingerprint() == panel.fingerprint()


@pytest.mark.parametrize(("count", "exported"), [(20, 10), (20, 3), (200, 120), (5, 3)])
def test_a_last_day_that_was_exported_in_part_has_gaps_and_no_zeros(random, count, exported):
    frame = export({f"s{i:03}": random.poisson(0.3 if i < 2 else 20, 300) for i in range(count)} | {"z": np.ones(300)})
    cut = frame[(frame.date < DAYS[299]) | (frame.sku < f"s{exported:03}")]
    for panel in (read(cut, horizon=7), load_like(read(frame, horizon=7).schema, cut)):
        *earlier, last = np.transpose([panel.history(series)[-30:] for series in range(count + 1)])
        assert np.isnan(last[exported:]).all() and not np.isnan([*earlier]).any() and len(panel.current) == count + 1


def outages(random):
    return np.convolve(random.random(900) < 0.01, np.ones(12), "same") > 0


def drifting(random):
    return np.exp(np.convolve(random.normal(0, 0.2, 900), 0.9 ** np.arange(30), "same")).round(3)


SENSORS = {
    "outages": lambda r: without(r.normal(20, 3, 900).round(1), outages(r)),
    "half lost": lambda r: without(r.normal(20, 3, 900).round(1), r.random(900) < 0.5),
    "around zero": lambda r: without(r.normal(0, 3, 900).round(), r.random(900) < 0.3),
    "skewed": lambda r: without(r.lognormal(2, 1, 900).round(2), r.random(900) < 0.1),
    "smooth": lambda r: without(drifting(r), r.random(900) < 0.4),
    "counts with outages": lambda r: without(r.poisson(300, 900), outages(r)),
    "counts that write zeros": lambda r: without(r.poisson(1, 900), r.random(900) < 0.2),
    "small counts with outages": lambda r: without(1 + r.poisson(1, 900), outages(r)),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", SENSORS)
def test_a_sensors_gaps_stay_gaps(kind, seed):
    random = np.random.default_rng(seed)
    frame = long({name: SENSORS[kind](random) for name in "abc"})
    panel = read(frame, horizon=7)
    assert "absent steps were not measured" in panel.describe()
    assert np.count_nonzero(~np.isnan(panel.target)) == len(frame) and len(panel.current) == 3


def test_where_the_table_cannot_tell_both_settings_are_named_and_each_gives_its_reading(random):
    values = without(random.lognormal(2, 1, 300).round(2), (random.random(300) < 0.6) & (np.arange(300) % 299 > 0))
    with pytest.raises(InputError, match=r"data\.fill=zero .* data\.fill=mask"):
        read(long({"a": values}))
    np.testing.assert_array_equal(read(long({"a": values}), fill="mask").history(0), values)
    np.testing.assert_array_equal(read(long({"a": values}), fill="zero").history(0), np.nan_to_num(values))


def test_transactions_that_are_summed_omit_their_zeros(random):
    times = DAYS[0] + pd.to_timedelta(np.sort(random.integers(0, 300 * 24, 200)), "h")
    panel = read(pd.DataFrame({"at": times, "y": random.lognormal(2, 1, 200)}), freq="D", duplicates="sum")
    assert not np.isnan(panel.target).any() and 0.4 < np.mean(panel.target == 0) < 0.6


def test_the_blanks_of_a_pivot_table_are_zeros_too(random):
    frame = export(SALES["two slow among fast"](random))
    wide = read(frame.pivot(index="date", columns="sku", values="y").to_csv(), horizon=7)
    np.testing.assert_array_equal(wide.target, read(frame, horizon=7).target)


def test_a_holiday_closure_is_a_gap_and_ends_no_series(random):
    closed = ((DAYS.month == 12) & (DAYS.day > 22)) | ((DAYS.month == 1) & (DAYS.day < 2))
    series = {name: without(random.poisson(40, 900), closed) for name in "abcd"}
    series["d"][-14:] = np.nan
    panel = read(long(series), horizon=7)
    assert np.nanmin(panel.target) > 0 and not panel.closed_steps(panel.current, panel.lengths).any()
    assert len(panel.current) == 4 and set(last_times(panel)) == {DAYS[-1]}


def test_a_closure_does_not_hide_the_slow_movers(random):
    series = {f"s{i:03}": random.poisson(0.3 if i < 2 else 30, 300) * (np.arange(300) // 10 != 9) for i in range(150)}
    assert read(export(series)).history(0).mean() == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize("others", [20, 0.5])
def test_a_seasonal_product_between_seasons_has_not_ended(random, others):
    winter = DAYS.month.isin([11, 12, 1, 2])
    series = {"bread": random.poisson(others, 900), "old": random.poisson(20, 500)}
    panel = read(export(series | {"sledge": random.poisson(20, 900) * winter}), horizon=7)
    assert [panel.labels[one] for one in panel.current] == ["bread", "sledge"]
    assert last_times(panel)[2] == last_times(panel)[0] and not panel.history(2)[-90:].any()


def test_a_slow_movers_silence_is_no_end_but_a_fast_one_s_is(random):
    slow = np.isin(np.arange(400), [3, 40, 130, 200]) * 1
    series = {"dead": random.poisson(5, 300), "live": random.poisson(1, 400), "slow": slow}
    panel = read(export(series), horizon=7)
    assert panel.current.tolist() == [1, 2] and noted(panel, "Ended", "(dead)")
    assert last_times(panel)[0] <= DAYS[299]
    assert read(export(series), horizon=7, split="series").current.tolist() == [0, 1, 2]


def test_a_short_silence_is_an_end_unless_some_series_has_come_back_from_one_like_it(random):
    series = {"gone": random.poisson(20, 386), "late": random.poisson(20, 395), "live": random.poisson(20, 400)}
    panel = read(long(series), horizon=7)
    assert panel.current.tolist() == [1, 2]
    assert load_like(panel.schema, long(series).query("date > '2022-11'")).current.tolist() == [1, 2]
    series["live"] = without(series["live"], np.arange(400) // 10 == 9)
    panel = read(long(series), horizon=7)
    assert len(panel.current) == len(load_like(panel.schema, long(series).query("date > '2022-11'")).current) == 3


def test_a_product_that_stops_with_the_seasonal_ones_is_in_its_first_off_season(random):
    def sold(when):
        return random.poisson(20, 900) * when

    winter = DAYS.month.isin([11, 12, 1, 2])
    series = {"bread": random.poisson(0.5, 900), "flop": sold((DAYS > "2023-06") & (DAYS < "2023-11"))}
    series |= {"old": sold(DAYS < "2024-03"), "skates": sold(winter & (DAYS > "2023-06")), "sledge": sold(winter)}
    panel = read(export(series), horizon=7)
    assert [panel.labels[one] for one in panel.current] == ["bread", "skates", "sledge"]
    assert not panel.history(3)[-90:].any()


@pytest.mark.parametrize("seed", range(4))
def test_the_values_of_the_test_period_change_neither_the_fill_nor_a_marker(seed):
    random = np.random.default_rng(seed)
    frame = export(SALES[["two slow among fast", "revenue"][seed % 2]](random))
    frame["y"] = frame.y.mask(random.random(len(frame)) < 0.02, -999)
    changed = frame.assign(y=frame.y.mask(frame.date >= DAYS[260], random.choice([0, 1, 7000], len(frame))))
    before, after = read(frame, horizon=7), read(changed, horizon=7)
    for series, start in enumerate(before.starts - before.starts.min()):
        np.testing.assert_array_equal(after.history(series)[: 255 - start], before.history(series)[: 255 - start])


def test_rows_for_the_future_bring_an_ended_series_back(random):
    frame = long({"live": random.poisson(20, 400), "relaunch": random.poisson(20, 100)})
    plan = pd.DataFrame({"sku": "relaunch", "date": DAYS[400:407], "y": np.nan})
    assert set(last_times(read(pd.concat([frame, plan]), horizon=7))) == {DAYS[399]}


def test_a_stray_last_date_does_not_end_every_other_series(random):
    frame = long({name: random.poisson(20, 300) for name in "abc"})
    frame.loc[150, "date"] += pd.DateOffset(years=1)
    with pytest.raises(InputError, match=r"2023-06-02 \(a, row 151.*Correct it"):
        read(frame)
    with pytest.raises(InputError, match="2023-06-02"):
        load_like(read(frame.drop(150)).schema, frame)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_steps_that_never_occur_are_closed_also_in_a_short_later_table(random, zone):
    hours = pd.date_range("2024-03-04", "2024-04-26 23:00", freq="h", tz=zone)
    is_open = (hours.dayofweek < 5) & (hours.hour >= 9) & (hours.hour < 17)
    frame = long({name: without(random.poisson(40, len(hours)), ~is_open) for name in "ab"}, hours)
    panel = read(frame, horizon=72)
    assert "never occur" in panel.describe() and np.nanmin(panel.target) > 0
    for one in (panel, load_like(panel.schema, frame.tail(5))):
        closed = one.closed_steps(one.current, one.lengths)
        assert [np.flatnonzero(~steps).tolist() for steps in closed] == [list(range(64, 72))] * len(one)
    assert read(frame, horizon=72, fill="closed").schema.reading["closed_slots"] == panel.schema.reading["closed_slots"]
    masked = read(frame, horizon=72, fill="mask")
    assert not masked.closed_steps(masked.current, masked.lengths).any()
    assert noted(read(frame, horizon=6), "the forecast is empty")


def test_each_series_has_its_own_closing_day_until_it_opens_on_it(random):
    series = {"a": without(random.poisson(40, 140), DAYS[:140].dayofweek == 6), "b": random.poisson(40, 140)}
    panel = read(long(series), horizon=7)
    assert np.argwhere(panel.closed_steps(panel.current, panel.lengths)).tolist() == [[0, 6]]
    series["a"][-1] = 30
    later = load_like(panel.schema, long(series))
    assert not later.closed_steps(later.current, later.lengths).any()


def sums_of(panel):
    return {panel.labels[one] for one in np.flatnonzero(panel.is_sum)}


def test_sums_are_found_by_their_values_at_any_level(random):
    parts = {name: random.gamma(9, 30, 120) for name in "abcde"}
    east, west = parts["a"] + parts["b"], parts["c"] + parts["d"] + parts["e"]
    assert sums_of(read(long(parts))) == set()
    assert sums_of(read(long(parts | {"Koko": east + west}).round({"y": 0}))) == {"Koko"}
    assert sums_of(read(long(parts | {"east": east, "west": west, "world": east + west}))) == {"east", "west", "world"}
    assert sums_of(read(long(parts | {"Total": 1.2 * (east + west)}))) == {"Total"}
    assert sums_of(read(long(parts | {"near": east + west + random.normal(0, 50, 120), "twin": parts["a"]}))) == set()


def test_subtotals_are_found_within_their_groups_in_a_short_table(random):
    frames = []
    for region in "NS":
        stores = {f"{region}{number}": random.poisson(50, 10) for number in range(8)}
        frames.append(long(stores | {"*": sum(stores.values())}).assign(region=region))
    assert sums_of(read(pd.concat(frames), ids=["region", "sku"])) == {"N / *", "S / *"}


@pytest.mark.parametrize("seed", range(3))
def test_sums_are_found_with_fewer_steps_than_series_and_remembered_for_a_single_step(seed):
    random = np.random.default_rng(seed)
    stores = {f"s{number:02}": random.poisson(random.uniform(50, 900), 24) for number in range(32)}
    regions = {name: sum(list(stores.values())[at::4]) for at, name in enumerate("NESW")}
    frame = long(stores | regions)
    panel = read(frame)
    assert sums_of(panel) == sums_of(load_like(panel.schema, frame[frame.date == DAYS[23]])) == set("NESW")
    assert sums_of(load_like(panel.schema, long(regions | {"s00": stores["s00"]}))) == set()
    slow = {f"s{number:03}": random.poisson(random.uniform(0.05, 3), 12) for number in range(150)}
    assert sums_of(read(long(slow))) == set()


def planned(random, **columns):
    frame = long({name: random.poisson(20, 107) for name in "abc"})
    ahead = (frame.date >= DAYS[100]).to_numpy()
    return frame.assign(y=without(frame.y, ahead), **{name: make(ahead) for name, make in columns.items()})


def test_a_column_that_is_filled_in_over_the_horizon_is_known(random):
    frame = planned(
        random,
        akcja=lambda ahead: random.integers(0, 2, 321),
        fest=lambda ahead: np.where(np.arange(321) % 107 % 17 == 1, "fair", None),
        flag=lambda ahead: without(1, np.arange(321) % 107 % 17 != 1),
        price=lambda ahead: without(random.random(321), ahead),
        visitors=lambda ahead: random.integers(50, 90, 321) * ~ahead,
        weather=lambda ahead: without(random.random(321), np.arange(321) % 107 > 100),
    )
    panel = read(frame.to_csv(index=False), target="y", horizon=7)
    assert panel.schema.declared_known == ["akcja", "fest", "flag"] and panel.missing_future() == {}
    assert panel.known_real[100:107, 0].tolist() == frame.akcja[100:107].tolist()
    assert noted(panel, "'weather' is read only up to the present")
    assert "weather" in read(frame, target="y", horizon=1).schema.declared_known
    assert read(frame, target="y", horizon=7, known=[]).schema.declared_known == []


@pytest.mark.parametrize("steps", [2, 4, 6])
def test_a_plan_that_is_shorter_than_the_horizon_is_not_ignored_unless_the_user_says_so(random, steps):
    frame = planned(random, akcja=lambda _: random.integers(0, 2, 321)).query("date < @DAYS[100 + @steps]")
    with pytest.raises(InputError, match=rf"only {steps} of the 7 steps.*data\.horizon={steps}.*data\.known=\[\]"):
        read(frame, target="y", horizon=7)
    assert read(frame, target="y", horizon=steps).schema.declared_known == ["akcja"]
    assert read(frame, target="y", horizon=7, known=[]).schema.past_real == ["akcja"]


def test_the_columns_of_a_table_of_the_future_are_known(random):
    frame = planned(random, akcja=lambda _: random.integers(0, 2, 321), visitors=lambda _: random.random(321))
    frame[frame.y.isna()].drop(columns=["y", "visitors"]).to_csv("plan.csv", index=False)
    panel = read(frame.dropna(), target="y", horizon=7, future="plan.csv")
    assert (panel.schema.declared_known, panel.missing_future()) == (["akcja"], {})


def test_a_plan_that_only_some_series_have_is_not_ignored_unless_the_user_says_so(random):
    frame = planned(random, akcja=lambda _: random.integers(0, 2, 321)).query("sku == 'a' or y == y")
    with pytest.raises(InputError, match=r"only 1 of 3 series.*data\.known=\[\]"):
        read(frame, target="y", horizon=7)
    assert read(frame, target="y", horizon=7, known=[]).schema.past_real == ["akcja"]


def test_a_series_that_has_ended_needs_no_plan(random):
    frame = planned(random, akcja=lambda _: random.integers(0, 2, 321))
    panel = read(frame[(frame.sku != "a") | (frame.date < DAYS[40])], target="y", horizon=7)
    assert (panel.schema.declared_known, panel.missing_future()) == (["akcja"], {})


def test_the_one_column_that_the_plan_leaves_empty_is_the_target(random):
    frame = planned(random, akcja=lambda _: random.integers(0, 2, 321))
    for table in (frame, frame[frame.sku == "a"].drop(columns="sku")):
        schema = read(table, horizon=7).schema
        assert (schema.target, schema.declared_known) == ("y", ["akcja"])


@pytest.mark.parametrize("blank", ["", "-"])
def test_a_table_with_every_row_may_leave_its_zeros_blank(random, blank):
    frame = long({name: np.r_[1, random.poisson(0.5, 200), 1] for name in "abc"})
    panel = read(frame.assign(y=without(frame.y, frame.y == 0)).to_csv(index=False, na_rep=blank))
    assert panel.target.tolist() == frame.y.tolist()


def test_a_long_off_season_closes_no_day_of_the_week(random):
    christmas, summer = (DAYS.month == 12) & (DAYS.day > 20), DAYS.month.isin([7, 8, 9])
    series = {f"s{i:02}": random.poisson(30, 900) * ~christmas for i in range(30)}
    frame = export(series | {"ice": random.poisson(30, 900) * summer})
    assert not read(frame, horizon=7).history(0)[-200:].any()
    panel = read(frame, horizon=7, fill="closed")
    assert not panel.closed_steps(panel.current, panel.lengths).any()


def test_zeros_in_the_rows_of_a_plan_are_not_taken_for_history():
    frame = weekly().assign(promo=lambda rows: 1 * (rows.index % 5 == 0))
    ahead = frame["day"] > frame["day"].max() - pd.Timedelta(days=7)

    def read_with(target, **settings):
        return read(frame.assign(sales=target), target="sales", horizon=7, **settings)

    with pytest.raises(InputError, match="0 in every series from 2021-04-07 on"):
        read_with(frame["sales"].mask(ahead, 0))
    assert read_with(frame["sales"].mask(ahead)).schema.declared_known == ["promo"]
    assert read_with(frame["sales"].mask(ahead, 0), ends_in_zeros=True).lengths.tolist() == [100] * 3
    closed_before = ahead | frame["day"].between("2021-02-01", "2021-02-07")
    assert read_with(frame["sales"].mask(closed_before, 0)).lengths.tolist() == [100] * 3
