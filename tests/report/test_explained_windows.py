"""The sample of windows behind importances.csv and attention.csv."""

import pytest
from panels import panel_of, weekly

from tftexp.forecast.report.explanation import recent_windows


@pytest.mark.parametrize(("horizon", "windows"), [(7, 256), (192, 256), (480, 64), (4800, 16)])
def test_a_long_horizon_is_explained_from_fewer_windows(horizon, windows):
    panel = panel_of(weekly(lengths=(6 * horizon,)), horizon=horizon)
    series, origins = recent_windows(panel)
    assert len(series) == windows and (origins + horizon <= panel.lengths[series]).all()
