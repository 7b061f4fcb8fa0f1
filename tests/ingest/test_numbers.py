import numpy as np
import pytest
from data_tables import column_of, noted, read, sales

from tftexp.errors import InputError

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


def test_markers_are_pointed_out_until_they_are_named():
    text = column_of("y", [3, 4, -200, 5, 6, -200, 7, "x", 8]).replace('"x"', "9")
    assert noted(read(text), "-200 looks like a marker", "data.na_values=[-200]")
    panel = read(text.replace(",9", ",gap"), na_values=[-200, "gap"])
    assert (panel.facts["missing_values"], panel.facts["target_sum"], panel.notices[:-1]) == (3, 33, [])


def test_ordinary_negative_values_are_no_marker():
    assert not noted(read(column_of("y", [-3, -3, -2, -1, 0, 1, 2, 3])), "marker")


def test_infinite_values_count_as_missing():
    frame = sales()
    frame.loc[3, "price"], frame.loc[4, "units"] = np.inf, -np.inf
    panel = read(frame, target="units")
    assert noted(panel, "'price' has 1 infinite value") and noted(panel, "'units' has 1 infinite value")
    assert np.isnan(panel.past_real[3, 0]) and np.isnan(panel.target[4])


def test_a_target_beyond_single_precision_is_named():
    with pytest.raises(InputError, match=r"beyond 1e38.*larger unit"):
        read(column_of("y", ["1.5e40", "2.5e40", "3.5e40"]))
