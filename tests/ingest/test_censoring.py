"""Steps on which the target is only a lower bound."""

import numpy as np
import pytest
from panels import WEEK, panel_of, table

from tftexp import InputError
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.ingest.load import load_like

USUAL = np.resize(5 * WEEK, 1400)
DEMAND = USUAL + np.random.default_rng(0).normal(0, 10, len(USUAL))


def sales(stock):
    return table({"a": np.minimum(DEMAND, stock)}).assign(out=stock <= DEMAND)


def test_busy_days_that_sell_out_do_not_lower_the_demand():
    frame = sales(USUAL + 5)
    error = panel_of(frame, censored="out").history(0) - USUAL
    # Keeping the sales would give a mean of -2, and dropping those steps one of -5.
    assert np.nanmean(error) == pytest.approx((DEMAND - USUAL).mean(), abs=0.6)
    assert np.nanquantile(error, 0.9) == pytest.approx(12.8, abs=2)
    assert not (error + USUAL < frame["sales"]).any()


def test_an_empty_shelf_is_masked_and_the_forecast_still_starts_after_it():
    stock = np.where(np.arange(len(USUAL)) >= 1390, 0, np.inf)
    panel = panel_of(sales(stock), censored="out")
    assert panel.lengths[0] == 1400 and np.isnan(panel.history(0)[1390:]).all() and panel.schema.inputs == []


def test_an_estimate_reads_no_later_step_and_is_never_scored(tmp_path):
    frame = sales(USUAL + 5)
    panel_of(frame, censored="out").save(tmp_path / "panel")
    panel = Panel.load(tmp_path / "panel")
    np.testing.assert_array_equal(load_like(panel.schema, frame[:700]).history(0), panel.history(0)[:700])
    actuals = Actuals.cut(panel, np.zeros(100), 6 * np.arange(1, 101))
    np.testing.assert_array_equal(actuals.observed.ravel(), ~frame["out"][6:606])
    assert "no step is taken as censored" in load_like(panel.schema, frame.drop(columns="out")).notices[0]


@pytest.mark.parametrize(
    ("flags", "settings", "message"),
    [
        (3, {}, "holds '3'. Use 1"),
        (True, {}, "invert it"),
        (False, {"known": ["out"]}, "in both data.known and data.censored"),
    ],
)
def test_a_column_that_cannot_mark_steps_is_refused(flags, settings, message):
    with pytest.raises(InputError, match=message):
        panel_of(sales(np.inf).assign(out=flags), censored="out", **settings)
