"""Gaps, duplicates, hard series, periods and the stored panel."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_tables import noted, read, sales

from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.schema import BLOCKS
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.ingest.load import load_panel


def of_lengths(*lengths) -> pd.DataFrame:
    return pd.concat([sales(length, [f"s{number}"]) for number, length in enumerate(lengths)])


def test_absent_steps_are_masked_or_zero_and_empty_cells_always_masked():
    frame = sales()
    frame.loc[10, "units"] = np.nan
    frame = frame.drop([3, 4, 5, 78, 79])
    masked, zero = (read(frame, target="units", known="price", fill=fill) for fill in ("mask", "zero"))
    assert (masked.facts["missing_steps"], masked.facts["missing_values"]) == (3, 1)
    assert np.flatnonzero(np.isnan(masked.history(0))).tolist() == [3, 4, 5, 10]
    assert np.flatnonzero(np.isnan(zero.history(0))).tolist() == [10]
    assert zero.history(0)[3:6].tolist() == [0, 0, 0]
    np.testing.assert_array_equal([masked.history(1)[38:], zero.history(1)[38:]], [[np.nan, np.nan], [0, 0]])
    # A known input that went missing with the sale would give the zeros away.
    assert zero.known_real[3:6, 0].tolist() == [np.float32(frame.price[2])] * 3


def test_zeros_after_the_last_sale_reach_up_to_the_future_rows():
    frame = sales().assign(units=lambda frame: frame.units.mask(frame.date > "2024-02-06")).drop([35, 36])
    panel = read(frame, target="units", known="price", fill="zero", horizon=3)
    assert (panel.lengths.tolist(), panel.history(0)[-2:].tolist(), panel.missing_future()) == ([37, 37], [0, 0], {})


@pytest.mark.parametrize(("policy", "expected"), [("sum", 40), ("mean", 20), ("last", 30)])
def test_duplicate_policies(policy, expected):
    frame = sales()
    frame.loc[45, "units"] = 10
    panel = read(pd.concat([frame, frame.iloc[[45]].assign(units=30)]), target="units", duplicates=policy)
    assert panel.history(1)[5] == expected and noted(panel, "2 rows into 1 step")


def test_hard_series_are_named():
    frame = sales(stores=("flat", "zero", "empty", "ended", "fine"))
    frame["units"] = (
        frame.units.mask(frame.store == "flat", 7).mask(frame.store == "zero", 0).mask(frame.store == "empty")
    )
    panel = read(frame.drop(range(140, 160)), target="units", horizon=3)
    assert panel.labels == ["ended", "fine", "flat", "zero"]
    for reason, name in [("Constant", "flat"), ("All zero", "zero"), ("no observed", "empty"), ("Ended", "ended")]:
        assert noted(panel, reason, f"({name})")


def test_a_short_series_is_named_with_steps_needed_and_found():
    config = DataConfig(target="units", horizon=6, test_origins=2, validation_origins=1, split="series")
    panel = load_panel(config, of_lengths(100, 90, 8))
    periods = split_panel(panel, config)
    assert noted(panel, "24 steps needed", "s2 (8)")
    assert (periods.train_end.tolist(), periods.test_start.tolist()) == ([82, 72, 8], [88, 78, 8])
    assert list(zip(*periods.test, strict=True)) == [(0, 88), (0, 94), (1, 78), (1, 84)]
    assert list(zip(*periods.validation, strict=True)) == [(0, 82), (1, 72)]


@pytest.mark.parametrize("seed", range(15))
def test_splits_never_overlap(seed):
    rng = np.random.default_rng(seed)
    horizon = int(rng.integers(1, 9))
    config = DataConfig(target="units", horizon=horizon, test_origins=[None, 0, 3][seed % 3])
    panel = load_panel(config, of_lengths(200, *rng.integers(1, 90, 4)))
    periods = split_panel(panel, config)
    assert (periods.train_end >= np.minimum(panel.lengths, horizon)).all()
    for (series, origin), start, end in (
        (periods.validation, periods.train_end, periods.test_start),
        (periods.test, periods.test_start, panel.lengths),
    ):
        assert (origin >= start[series]).all() and (origin + horizon <= end[series]).all()
        assert len(origin) * horizon == (end - start).sum()


def test_too_little_history_or_no_horizon_is_refused():
    with pytest.raises(InputError, match=r"s1, has 15 steps, but data\.horizon=6 needs 18"):
        load_panel(DataConfig(target="units", horizon=6), of_lengths(9, 15))
    with pytest.raises(InputError, match=r"data\.horizon is not set"):
        load_panel(DataConfig(target="units"), sales())


def test_later_values_change_nothing_earlier():
    frame = sales().drop([28, 29]).assign(price=lambda frame: frame.price.mask(frame.index == 27))
    late = frame.date >= "2024-01-31"
    changed = frame.assign(
        units=frame.units.mask(late, 1e9), price=frame.price.mask(late, -5.5), weather=frame.weather.mask(late, "fog")
    )
    before, after = (read(table, target="units", known="price", horizon=5) for table in (frame, changed))
    for name in ("target", *BLOCKS):
        np.testing.assert_array_equal(getattr(before, name)[:30], getattr(after, name)[:30])


def test_rows_after_the_last_target_give_known_covariates_only():
    frame = sales()
    frame.loc[frame.date > "2024-02-06", ["units", "area"]] = np.nan
    panel = read(frame.drop(79), target="units", known="price", horizon=3)
    assert panel.lengths.tolist() == [37, 37] and panel.schema.static_real == ["area"]
    assert panel.known_real[37:40, 0].tolist() == frame.price[37:40].astype("float32").tolist()
    assert not panel.past_cat[37:40].any()
    assert {name: series.tolist() for name, series in panel.missing_future().items()} == {"price": [1]}


def test_a_saved_panel_is_mapped_and_equal():
    panel = read(sales(), target="units", horizon=3)
    panel.save(Path("panel"))
    loaded = Panel.load(Path("panel"))
    assert (loaded.schema, loaded.describe()) == (panel.schema, panel.describe())
    assert loaded.fingerprint() == panel.fingerprint()
    arrays = [getattr(loaded, name) for name in ("target", *BLOCKS)]
    assert all(isinstance(array.base, np.memmap) for array in arrays if array.size)

    stored = Path("panel/panel.json")
    stored.write_text(json.dumps({**json.loads(stored.read_text()), "format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        Panel.load(Path("panel"))


def test_the_fingerprint_names_what_changed():
    before = read(sales(), target="units").fingerprint()
    after = read(sales().assign(price=lambda frame: frame.price + 1), target="units").fingerprint()
    assert [key for key in before if before[key] != after[key]] == ["input values"]


@pytest.mark.parametrize(
    ("name", "series", "mase"),
    [("tourism_monthly", 366, 1.630940), ("tourism_quarterly", 427, 1.698989), ("m3_monthly", 1428, 1.146)],
)
def test_seasonal_naive_scores_the_published_mase_on_the_built_in_sets(name, series, mase):
    config = DataConfig(name=name)
    panel = load_panel(config)
    season, errors = panel.schema.season, []
    for one, origin in zip(*split_panel(panel, config).test, strict=True):
        past, actual = np.split(panel.history(one), [origin])
        forecast = np.resize(past[-season:], panel.schema.horizon)
        errors.append(np.abs(actual - forecast).mean() / np.abs(past[season:] - past[:-season]).mean())
    assert len(errors) == series
    assert np.mean(errors) == pytest.approx(mase, abs=5e-4 if name == "m3_monthly" else 1e-6)


def test_table_settings_without_a_path_are_refused():
    with pytest.raises(InputError, match=r"tourism_monthly has no column 'units'.*set data\.path"):
        load_panel(DataConfig(name="tourism_monthly", target="units"))
