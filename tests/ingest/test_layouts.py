import numpy as np
import pandas as pd
import pytest
from data_tables import noted, read, sales

from tftexp.errors import InputError

LONG = sales(36, ("a", "b", "c"), "MS", "2021-01-01")[["store", "date", "units"]]
WIDE = LONG.pivot(index="date", columns="store", values="units")
ONE = LONG[LONG.store == "a"]
GRID = ONE.pivot_table("units", ONE.date.dt.year.rename("Year"), ONE.date.dt.month)
NAMED_GRID = GRID.set_axis(ONE.date.dt.strftime("%b")[:12].tolist(), axis=1)


def content(panel):
    return panel.schema.freq, panel.starts.tolist(), panel.target.tolist()


@pytest.mark.parametrize(
    ("layout", "frame"),
    [
        ("long", LONG.set_axis(["unique_id", "ds", "y"], axis=1).assign(x=np.arange(108) * 0.3).set_index("unique_id")),
        ("columns", WIDE),
        ("columns", WIDE.set_axis([2001, 2002, 2003], axis=1)),
        ("rows", WIDE.T),
        ("rows", WIDE.T.set_axis(WIDE.index.strftime("%b %Y"), axis=1)),
        ("rows", WIDE.T.set_axis(WIDE.index.strftime("%Y%m"), axis=1).iloc[:, ::-1]),
    ],
)
def test_every_layout_holds_the_same_series(layout, frame):
    for source in (frame, frame.to_csv()):
        panel = read(source)
        assert (panel.facts["layout"], content(panel)) == (layout, content(read(LONG)))


@pytest.mark.parametrize("grid", [GRID, NAMED_GRID, NAMED_GRID.T, NAMED_GRID.assign(Annual=GRID.sum(axis=1))])
def test_a_grid_is_one_series(grid):
    panel = read(grid.to_csv())
    assert (panel.facts["layout"], content(panel)) == ("grid", content(read(ONE)))
    assert panel.past_real.size == 0


def test_a_grid_of_days_and_hours():
    values = np.arange(24 * 5).reshape(5, 24) / 2
    grid = pd.DataFrame(values, pd.date_range("2024-01-01", periods=5), [f"{hour:02}:00" for hour in range(24)])
    panel = read(grid.to_csv())
    assert (panel.schema.freq, panel.history(0).tolist()) == ("h", values.ravel().tolist())


def test_a_fiscal_grid_is_refused():
    with pytest.raises(InputError, match="two calendar years"):
        read(NAMED_GRID[[*NAMED_GRID.columns[3:], *NAMED_GRID.columns[:3]]].to_csv())


def test_numbered_steps_along_the_header():
    panel = read(WIDE.T.set_axis([f"d_{n}" for n in range(1, 37)], axis=1).to_csv())
    assert (panel.schema.freq, panel.labels, panel.history(1).tolist()) == ("step", ["a", "b", "c"], WIDE.b.tolist())


def test_a_total_beside_a_row_never_becomes_a_covariate():
    panel = read(WIDE.T.assign(Year_to_date=WIDE.sum()).to_csv())
    assert panel.schema.static_real == [] and noted(panel, "totals or averages", "Year_to_date")


def test_a_list_of_targets_gives_a_series_each():
    panel = read(sales(), target=["units", "price"])
    assert panel.labels == ["north / price", "north / units", "south / price", "south / units"]
    assert panel.history(3).tolist() == sales().units[40:].tolist()


def test_several_series_and_several_numbers_need_a_target():
    with pytest.raises(InputError, match=r"units, area, price.*data\.target=units"):
        read(sales())


def test_roles_are_inferred_and_nothing_is_known_by_default():
    schema = read(sales(), target="units").schema
    assert (schema.ids, schema.static_real, schema.static_cat) == (["store"], ["area"], ["store"])
    assert (schema.past_real, schema.past_cat, schema.declared_known) == (["price"], ["weather"], [])


def test_a_declared_list_replaces_the_inferred_one():
    panel = read(sales(), target="units", known="price", past=[])
    assert (panel.schema.declared_known, panel.schema.past_cat) == (["price"], [])
    assert noted(panel, "Not used", "weather")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"static": "price"}, "changes within series"),
        ({"known": "units"}, "is the target"),
        ({"known": "price", "past": "price"}, "in both"),
        ({"known": "prise"}, "Did you mean 'price'"),
        ({"ids": "units"}, "both an id and the target"),
        ({"ids": []}, "Duplicate"),
    ],
)
def test_contradictory_roles_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        read(sales(), target="units", **options)


@pytest.mark.parametrize("seed", range(12))
def test_ids_are_found_among_whole_numbers_whatever_their_column_name(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 9, 2)
    days = pd.date_range("2024-01-01", periods=60)
    frame = pd.MultiIndex.from_product([*map(range, sizes), days], names=["a", "b", "date"]).to_frame(index=False)
    frame = frame.assign(
        y=rng.poisson(9, len(frame)),
        promo=rng.integers(0, 2, len(frame)),
        visitors=rng.poisson(30, len(frame)),
        sky=rng.choice(["sun", "rain", "snow"], len(frame)),
        weekday=frame.date.dt.dayofweek,
    )
    frame = frame.sample(frac=0.95, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    assert sorted(read(frame, target="y").schema.ids) == ["a", "b"]


@pytest.mark.parametrize("stores", [["north"], ["north", "south"]])
def test_a_duplicate_is_not_explained_away_by_another_column(stores):
    frame = sales(stores=stores).assign(visitors=lambda frame: np.arange(len(frame)) % 7)
    again = frame.iloc[[5]].assign(weather="hail", visitors=99)
    with pytest.raises(InputError, match=r"Duplicate.*series north has 2 rows for 2024-01-06"):
        read(pd.concat([frame, again]), target="units")


def test_series_that_never_overlap_stay_apart():
    frame = pd.concat([sales(stores=["old"]), sales(stores=["new"], start="2024-02-10")])
    assert read(frame, target="units").labels == ["new", "old"]


def test_an_empty_id_is_refused():
    frame = sales()
    frame.loc[7, "store"] = None
    with pytest.raises(InputError, match=r"'store' is empty.*row 8"):
        read(frame, target="units")


def test_ids_keep_their_type_and_na_is_a_name():
    assert read(sales(stores=(10, 2)).to_csv(), target="units").ids == {"store": [2, 10]}
    assert read(sales(stores=("10", "2")), target="units").ids == {"store": ["2", "10"]}
    assert read(sales(stores=("NA", "ZA")).to_csv(), target="units").ids == {"store": ["NA", "ZA"]}


def test_numbered_column_names_are_series_and_not_ids():
    assert read(WIDE.round().astype(int).set_axis(["Store 1", "Store 2", "sku_3"], axis=1)).facts["series"] == 3


def test_a_code_that_some_series_lack_is_not_the_id():
    frame = LONG.assign(code=LONG.store.map({"a": "A", "c": "C"})).rename(columns={"store": "Entity"})
    assert read(frame).schema.ids == ["Entity"]


def test_one_part_of_a_key_may_be_empty():
    keys = pd.MultiIndex.from_tuples([("", "Chad"), ("", "Peru"), ("Yukon", "Canada"), ("Quebec", "Canada")])
    frame = pd.DataFrame(np.ones((4, 36)), keys.set_names(["Province", "Country"]), WIDE.index)
    assert read(frame.to_csv()).labels == [" / Chad", " / Peru", "Quebec / Canada", "Yukon / Canada"]


def test_ragged_rows_under_a_header_that_numbers_the_ids_too():
    header = ",".join(f"V{number}" for number in range(1, 12))
    panel = read(f"{header}\nM1,{','.join('1234567891')}\nM2,{','.join('1234567')}\n")
    assert (panel.labels, panel.lengths.tolist()) == (["M1", "M2"], [10, 7])
