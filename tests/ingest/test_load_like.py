"""A saved model reads later tables as it read its training table."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_tables import noted, read, sales

from tftexp.errors import InputError
from tftexp.forecast.data.schema import BLOCKS, Schema
from tftexp.forecast.ingest.load import load_like

FRAME = sales(60, ("007", "012"))


def train(source=FRAME, **options):
    panel = read(source, **{"target": "units", "horizon": 3, **options})
    return panel, Schema.from_json(json.loads(json.dumps(panel.schema.to_json())))


def saved(text: str) -> Path:
    Path("later.csv").write_text(text)
    return Path("later.csv")


@pytest.mark.parametrize("steps", [1, 2, 10])
def test_a_short_history_of_one_series_matches_the_training_panel(steps):
    panel, schema = train()
    later = load_like(schema, FRAME.tail(steps))
    assert later.labels == ["012"] and later.notices == []
    for name in ("target", *BLOCKS):
        rows = 1 if name.startswith("static") else steps + 3
        np.testing.assert_array_equal(getattr(later, name), getattr(panel, name)[-rows:])


@pytest.mark.parametrize("steps", [1, 2, 3, 10])
def test_spelling_and_marks_are_not_guessed_again(steps):
    frame = sales(61, ["a"], start="2024-01-11").assign(units=1.125, price=np.arange(61) % 3)
    frame.loc[0, "units"] = 0.5
    options = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "index": False}
    _, schema = train(frame[["date", "units", "price"]].to_csv(**options))
    later = load_like(schema, saved(frame[["date", "units", "price"]].tail(steps).to_csv(**options)))
    assert (later.facts["last"], later.history(0).tolist()) == ("2024-03-11", [1.125] * steps)


def test_another_format_with_other_types_is_the_same_table():
    panel, schema = train(FRAME.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False))
    later = load_like(schema, pd.read_csv(saved(FRAME.to_csv(index=False))).rename(columns=str.upper))
    assert later.ids == {"store": [7, 12]}
    for name in ("target", *BLOCKS):
        np.testing.assert_array_equal(getattr(later, name), getattr(panel, name))


@pytest.mark.parametrize(("encoding", "store"), [("windows-1250", "Plzeň"), ("cp850", "Zürich"), ("cp1252", "€ net")])
def test_a_later_table_is_read_in_the_trained_code_page_unless_it_is_unicode(encoding, store):
    text = sales(60, (store, "b")).to_csv(index=False)
    panel, schema = train(text.encode(encoding), encoding=encoding)
    for later in (encoding, "utf-8", "utf-16", "utf-16-le"):
        Path("later.csv").write_bytes(text.encode(later))
        assert load_like(schema, Path("later.csv")).fingerprint() == panel.fingerprint()


@pytest.mark.parametrize("trained", [",", ";", "\t", " "])
def test_a_later_table_may_have_another_separator(trained):
    panel, schema = train(FRAME.to_csv(sep=trained, index=False))
    for separator, decimal in ((",", "."), (";", ","), ("\t", ","), (" ", ".")):
        later = saved(FRAME.to_csv(sep=separator, decimal=decimal, index=False))
        assert load_like(schema, later).fingerprint() == panel.fingerprint()


def test_new_series_and_categories_get_code_zero_and_a_notice():
    _, schema = train(known="weather")
    frame = sales(10, ["099"]).assign(weather="hail")
    later = load_like(schema, frame.assign(units=frame.units.mask(frame.index > 6)))
    assert later.static_cat.tolist() == [[0]] and not later.known_cat[:, 0].any()
    assert noted(later, "'store'", "099") and noted(later, "'weather'", "hail")
    assert later.missing_future() == {}


def test_markers_and_policies_carry_over():
    _, schema = train(na_values=-1, fill="zero")
    later = load_like(schema, FRAME.head(5).assign(units=[1, -1, 3, 4, 5]).drop(2))
    np.testing.assert_array_equal(later.history(0), [1, np.nan, 0, 4, 5])


def test_wide_layouts_take_fewer_more_and_long_series():
    long = FRAME[["store", "date", "units"]].replace({"007": "a", "012": "b"})
    wide = long.pivot(index="date", columns="store", values="units")
    for turn, name in ((lambda frame: frame, "series"), (lambda frame: frame.T, "store")):
        _, schema = train(turn(wide).to_csv(), target=None)
        recent = wide.tail(4)[["b"]]
        for frame, labels in ((recent, ["b"]), (recent.assign(c=1.5), ["b", "c"])):
            for source in (turn(frame), saved(turn(frame).to_csv())):
                later = load_like(schema, source)
                assert (later.labels, later.history(0).tolist()) == (labels, recent.b.tolist())
        as_results = long.tail(4).set_axis([name, schema.time, "value"], axis=1)
        assert load_like(schema, as_results).history(0).tolist() == recent.b.tolist()


def test_a_future_table_fills_the_horizon_for_one_series_or_all():
    _, schema = train(known="price")
    assert load_like(schema, FRAME).missing_future()["price"].tolist() == [0, 1]
    future = pd.DataFrame({"date": pd.date_range("2024-03-01", periods=4), "price": [1.5, 2.5, 3.5, 4.5]})
    both = load_like(schema, FRAME, future)
    assert both.missing_future() == {} and both.known_real[-3:, 0].tolist() == [1.5, 2.5, 3.5]
    one = load_like(schema, FRAME, saved(future.assign(store="007").to_csv(index=False)))
    assert one.missing_future()["price"].tolist() == [1]
    assert train(known="price", future="later.csv")[0].fingerprint() == one.fingerprint()
    with pytest.raises(InputError, match="falls in a series' horizon"):
        load_like(schema, FRAME, future.assign(date=future.date + pd.Timedelta(days=30)))


def test_an_empty_cell_in_a_known_category_is_a_value():
    frame = FRAME.assign(event=np.where(FRAME.index % 9, None, "fair"))
    _, schema = train(frame, known="event")
    assert load_like(schema, frame.assign(units=frame.units.mask(frame.date > "2024-02-26"))).missing_future() == {}


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns=["price", "area"]), "lacks columns .*: area, price"),
        (FRAME.drop(columns="store"), "lacks columns .*: store"),
        (FRAME.drop(columns="date"), "no column 'date'"),
        (sales(9, freq="W"), "7 steps apart"),
        (sales(30, freq="h"), "one row for each series and step of frequency D"),
        (FRAME.assign(date=np.arange(120)), "trained on dates"),
        (FRAME.assign(units=np.nan), "no values"),
        (FRAME.head(0), "no rows"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(frame, message):
    with pytest.raises(InputError, match=message):
        load_like(train()[1], frame)


def test_times_off_the_trained_grid_are_refused():
    with pytest.raises(InputError, match="not on the model's grid"):
        load_like(train(sales(freq="W-FRI"))[1], sales(freq="W-MON"))
    with pytest.raises(InputError, match="no UTC offset"):
        hourly = sales(freq="h")
        load_like(train(hourly.assign(date=hourly.date.dt.tz_localize("Asia/Tokyo")))[1], hourly)
