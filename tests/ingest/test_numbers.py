import numpy as np
import pytest
from data_tables import column_of, noted, read, sales

from tftexp.errors import InputError
from tftexp.forecast.ingest.load import load_like

NAN = np.nan


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1,234.5", "12", "-.18"], ",", [1234.5, 12, -0.18]),
        (["1.234,5", "12", "0,125"], ";", [1234.5, 12, 0.125]),
        (["1\u202f234,5", "7", "1\xa0000"], ";", [1234.5, 7, 1000]),
        (["1'234.50", "7", "8"], ";", [1234.5, 7, 8]),
        (["12,34,567.5", "7", "8"], ",", [1234567.5, 7, 8]),
        (["1.234.567", "1.234", "8"], ";", [1234567, 1234, 8]),
        (["$1,200.50", "($30.00)", "-$4", "$ -", "5"], ",", [1200.5, -30, -4, 0, 5]),
        (["12,5 €", "7- ", "\u22123 €"], ";", [12.5, -7, -3]),
        (["12%", "7.5%", "0"], ",", [12, 7.5, 0]),
        (["12 kWh", "7.5 kWh", "1e3 kWh"], ",", [12, 7.5, 1000]),
        (["1", "n/a", "#DIV/0!", "***", "", "NULL", "2"], ",", [1, NAN, NAN, NAN, NAN, NAN, 2]),
        (["1.234", "2.345", "3.456"], ",", [1.234, 2.345, 3.456]),
        (["1,234", "999", "12,000"], ",", [1234, 999, 12000]),
        (["7442135578", "7442135579", "1"], ",", [7442135578, 7442135579, 1]),
    ],
)
def test_formatted_numbers_are_parsed(cells, separator, expected):
    np.testing.assert_array_equal(read(column_of("y", cells, separator)).history(0), expected)


@pytest.mark.parametrize(
    ("cells", "separator"), [(["1.234", "2.345"], ";"), (["1,234", "2,345"], "\t"), (["955", "1.040", "1.120"], ",")]
)
def test_an_ambiguous_decimal_mark_is_refused(cells, separator):
    with pytest.raises(InputError, match=r"data\.decimal=comma or data\.decimal=point"):
        read(column_of("y", cells, separator))
    point, comma = (read(column_of("y", cells, separator), decimal=mark).history(0)[1] for mark in ("point", "comma"))
    assert max(point, comma) == pytest.approx(1000 * min(point, comma))


def test_another_column_decides_the_decimal_mark():
    assert read("date;y;x\n2024-01-01;1.234;0,5\n2024-01-02;2.345;1,25\n", target="y").history(0).tolist() == [
        1234,
        2345,
    ]


@pytest.mark.parametrize(
    "cells", [["900", "950", "1.2k"], ["$5", "$6", "€7"], ["1.5", "2.5", "3,5"], ["1", "2", "~0.1"]]
)
def test_a_target_cell_that_does_not_fit_is_named(cells):
    with pytest.raises(InputError, match=f"'y' has 1 cell .* first '{cells[2]}' on line 4"):
        read(column_of("y", cells), target="y")


def test_a_marker_is_missing_whether_it_is_named_or_not():
    text = column_of("y", [3, 4, -200, 5, 6, -200, 7, "x", 8]).replace('"x"', "9")
    assert read(text).facts["target_sum"] == 42 and noted(read(text), "-200 is read as missing", "data.na_values=[]")
    assert read(text, na_values=[]).facts["target_sum"] == -358
    panel = read(text.replace(",9", ",gap"), na_values=[-200, "gap"])
    assert (panel.facts["missing_values"], panel.facts["target_sum"], panel.notices[:-1]) == (3, 33, [])


RANDOM = np.random.default_rng(0)
WARM, BALANCE = RANDOM.normal(8, 9, 200).round(1), RANDOM.integers(-990, 2000, 200)


def with_every(step, value, values):
    return np.where(np.arange(len(values)) % step == 5, value, values)


@pytest.mark.parametrize(
    ("values", "markers"),
    [
        (with_every(500, -999, RANDOM.poisson(4000, 200)), [-999]),
        (with_every(20, -99.9, WARM), [-99.9]),
        (with_every(7, 9999, with_every(20, -9999, WARM)), [-9999, 9999]),
        (with_every(10, -1, RANDOM.integers(100, 900, 200)), [-1]),
        (np.array([-3, -3, -2, -1, 0, 1, 2, 3]), []),
        (with_every(50, -999, BALANCE), []),
        (with_every(20, -1, 1 + RANDOM.poisson(1.5, 200)), []),
        (with_every(500, 99, RANDOM.poisson(10, 200)), []),
        (with_every(500, -450, RANDOM.integers(10, 60, 200)), []),
    ],
    ids=["once", "decimal", "two", "frequent", "negative", "a real -999", "returns", "a peak", "a refund"],
)
def test_a_number_is_a_marker_only_where_it_stands_apart(values, markers):
    panel = read(column_of("y", values))
    np.testing.assert_array_equal(panel.history(0), np.where(np.isin(values, markers), np.nan, values))


def test_a_saved_model_masks_its_markers_and_a_dear_product_keeps_its_price():
    frame = sales(60)
    frame = frame.assign(units=with_every(9, -200, frame.units), price=frame.price.mask(frame.store == "south", 999))
    panel = read(frame, target="units")
    assert (panel.facts["missing_values"], np.nanmax(panel.past_real)) == (13, 999)
    later = load_like(panel.schema, frame[3:7])
    assert np.isnan(later.history(0)).tolist() == [False, False, True, False]


def test_infinite_values_count_as_missing():
    frame = sales()
    frame.loc[3, "price"], frame.loc[4, "units"] = np.inf, -np.inf
    panel = read(frame, target="units")
    assert noted(panel, "'price' has 1 infinite value") and noted(panel, "'units' has 1 infinite value")
    assert np.isnan(panel.past_real[3, 0]) and np.isnan(panel.target[4])


def test_a_target_beyond_single_precision_is_named():
    with pytest.raises(InputError, match=r"beyond 1e38.*larger unit"):
        read(column_of("y", ["1.5e40", "2.5e40", "3.5e40"]))
