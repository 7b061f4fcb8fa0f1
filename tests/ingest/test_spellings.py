import numpy as np
import pandas as pd
import pytest
from data_tables import noted, read, sales

from tftexp.errors import InputError
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.ingest.load import load_like

CLEAN = sales(60, ("Nord Ost", "Süd"))
SPELLINGS = ["NORD OST", "nord ost", "Nord Ost.", "Nord  Ost", "Nord_Ost", "\uff2eord Ost"]


def content(panel):
    arrays = (panel.target, panel.static_cat, panel.static_real, panel.past_cat, panel.known_cat, panel.known_real)
    return panel.ids, panel.schema.categories, [np.nan_to_num(array, nan=-1).tolist() for array in arrays]


def typed(rows, frame=CLEAN, **cells):
    frame = frame.copy()
    for name, text in cells.items():
        frame.loc[rows, name] = text
    return frame


@pytest.mark.parametrize("rows", [[17], range(40, 60), range(0, 60, 3)], ids=["once", "part-way", "scattered"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_id_in_another_spelling_is_the_same_series(spelling, rows):
    panel = read(typed(rows, store=spelling).to_csv(index=False), target="units", horizon=5)
    assert content(panel) == content(read(CLEAN, target="units", horizon=5))
    assert noted(panel, f"{spelling!r} as 'Nord Ost'")


def test_an_id_that_lost_its_zeros_part_way_is_the_same_series():
    clean = sales(60, ("007", "012"))
    panel = read(typed(range(45, 60), clean, store="7").to_csv(index=False), target="units")
    assert content(panel) == content(read(clean, target="units"))


def test_categories_in_other_spellings_keep_their_roles_and_codes():
    clean = CLEAN.assign(region=np.repeat(["Coast", "Hills"], 60))
    frame = typed(range(10), clean, region="COAST", weather=clean.weather[:10].str.title())
    panel = read(frame, target="units")
    assert (content(panel), panel.schema.static_cat) == (content(read(clean, target="units")), ["region", "store"])


def test_ids_that_run_side_by_side_stay_apart_and_so_do_their_categories():
    frame = sales(60, ("aB", "Ab", "c")).assign(grade=np.repeat(["Aa", "AA", "aa"], 60))
    panel = read(frame, target="units", ids="store")
    assert (panel.ids, panel.schema.categories["grade"]) == ({"store": ["Ab", "aB", "c"]}, ["AA", "Aa", "aa"])
    # Alone in a later table, a third spelling is a new series too.
    assert load_like(panel.schema, frame[:60].assign(store="AB")).static_cat.tolist() == [[2, 0]]


@pytest.mark.parametrize("settings", [{}, {"duplicates": "sum"}])
def test_where_the_table_cannot_tell_both_answers_are_offered_and_work(settings):
    frame = pd.concat([typed(range(40, 60), store="NORD OST"), CLEAN[40:41]])
    settings = {"target": "units", "ids": "store", **settings}
    with pytest.raises(InputError, match=r"'NORD OST' as 'Nord Ost'.*spellings=merge.*spellings=keep"):
        read(frame, **settings)
    assert read(frame, **settings, spellings="keep").ids == {"store": ["NORD OST", "Nord Ost", "Süd"]}
    merged = read(frame, **settings | {"duplicates": "last"}, spellings="merge")
    assert merged.history(0).tolist() == CLEAN.units[:60].tolist()


def test_a_plan_in_another_spelling_reaches_its_series():
    plan = sales(5, ("Nord Ost", "Süd"), start="2024-03-01")[["store", "date", "price", "weather"]]
    plan.to_csv("clean.csv", index=False)
    typed(range(1, 10), plan, store=plan.store.str.upper(), weather=plan.weather.str.upper()).to_csv("typed.csv")
    clean, panel = (read(CLEAN, target="units", horizon=5, future=file) for file in ("clean.csv", "typed.csv"))
    assert (content(panel), panel.newcomers) == (content(clean), [])


def test_a_saved_model_knows_a_label_in_any_spelling_and_answers_in_the_tables():
    schema = read(CLEAN, target="units", horizon=5).schema
    later = CLEAN.assign(store=CLEAN.store.str.upper(), weather=CLEAN.weather.str.title())
    for learn in (False, True):
        panel = load_like(schema, typed(range(55, 60), later, store="nord ost"), learn=learn)
        assert content(panel)[1:] == content(load_like(schema, CLEAN))[1:]
        assert panel.ids == {"store": ["NORD OST", "SÜD"]}


def test_a_schema_of_format_3_keeps_spellings_apart():
    stored = read(CLEAN, target="units", horizon=5).schema.to_json()
    schema = Schema.from_json(stored | {"format_version": 3})
    assert len(load_like(schema, typed(range(40, 60), store="NORD OST"))) == 3
