"""Public files as their owners saved them, given at most the target."""

import pytest
from data_tables import read

from tftexp.forecast.ingest.load import load_like

pytestmark = pytest.mark.slow

# file, target, then freq, series, first, last, missing steps, missing values and the target's sum.
FILES = [
    ("stallion.parquet", "volume", "MS", 350, "2013-01-01", "2017-12-01", 0, 0, 31340483.6309),
    ("ETTh1.csv", "OT", "h", 1, "2016-07-01 00:00", "2018-06-26 19:00", 0, 0, 232115.7791),
    ("ILINet.csv", "ILITOTAL", "W-SUN", 1, "1997-10-12", "2022-10-09", 4, 0, 17598096),
    ("us_gasoline.csv", None, "W-FRI", 1, "1991-02-08", "2021-04-30", 0, 0, 13590074),
    ("monthly-milk-incomplete.csv", None, "MS", 1, "1962-01-01", "1975-12-01", 13, 0, 117137),
    ("bikes.csv", None, "D", 7, "2012-01-01", "2012-11-05", 0, 0, 4805856),
    ("AirQualityUCI.csv", "CO(GT)", "h", 1, "2004-03-10 18:00", "2005-04-04 14:00", 0, 1683, 16520.2),
    ("Walmart_Store_sales.csv", "Weekly_Sales", "W-FRI", 45, "2010-02-05", "2012-10-26", 0, 0, 6737218987.11),
    ("EKPC_hourly.csv", None, "h", 1, "2013-06-01 01:00", "2018-08-03 00:00", 6, 0, 66378878),
    ("day_ahead_prices.csv", "Price", "h", 1, "2021-12-31 23:00:00+00", "2024-11-27 22:00:00+00", 8, 0, 4010817.8236),
    ("dash-stock-ticker-demo.csv", "Close", "B", 5, "2015-01-02", "2017-12-29", 131, 0, 1019382.082),
    ("carparts.csv", None, "MS", 2674, "1998-01-01", "2002-03-01", 0, 6122, 66194),
    ("GLB.Ts+dSST.csv", None, "MS", 1, "1880-01-01", "2022-12-01", 0, 0, 102.75),
    ("API_SP.POP.TOTL_DS2_en_csv_v2.csv", None, "YS", 264, "1960", "2016", 0, 163, 3048405854781),
]


@pytest.mark.parametrize("row", FILES, ids=lambda row: row[0])
def test_a_real_file_reads_as_its_source_describes_it(shared_data, row):
    name, target, freq, series, first, last, steps, values, total = row
    panel = read(shared_data / name, target=target, horizon=6, na_values=-200 if name.startswith("Air") else None)
    facts = panel.facts
    assert [facts[key] for key in ("freq", "series", "missing_steps", "missing_values")] == [
        freq,
        series,
        steps,
        values,
    ]
    assert facts["first"].startswith(first) and facts["last"].startswith(last)
    assert facts["target_sum"] == pytest.approx(total, abs=1e-3, rel=0)
    assert load_like(panel.schema, shared_data / name).fingerprint() == panel.fingerprint()
