"""A saved model refuses a covariate in another unit, and only that."""

import numpy as np
import pytest
from data_tables import read, sales

from tftexp.errors import InputError
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.serving.ranges import check_units, covariate_ranges, range_notices

TABLE = sales().assign(off=np.resize([0, 0, 10, 30], 80))
AHEAD = TABLE.date > "2024-02-04"
TABLE["units"] = TABLE.units.mask(AHEAD)


def notices(table):
    trained = read(TABLE, target="units", horizon=5)
    panel, ranges = load_like(trained.schema, table), covariate_ranges(trained)
    check_units(panel, ranges)
    return range_notices(panel, ranges)


@pytest.mark.parametrize(("name", "factor"), [("price", 100), ("price", 0.01), ("off", 0.01)])
@pytest.mark.parametrize("only_the_plan", [False, True])
def test_another_unit_is_refused(name, factor, only_the_plan):
    with pytest.raises(InputError, match=f"'{name}' has values .* unit of training"):
        notices(TABLE.assign(**{name: TABLE[name] * np.where(AHEAD | (not only_the_plan), factor, 1)}))


def test_a_spike_a_rise_and_a_dear_new_product_are_forecast():
    assert notices(TABLE) == []
    spike, rise = TABLE.assign(price=TABLE.price.mask(TABLE.index == 38, 900)), TABLE.assign(price=3 * TABLE.price)
    for table in (spike, rise, TABLE.assign(store="new " + TABLE.store, price=100 * TABLE.price)):
        assert "'price' is far outside its training range" in notices(table)[0]
