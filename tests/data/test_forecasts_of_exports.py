"""What the reading of a table means for its forecasts, its totals and its backtest."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import QUANTILE_COLUMNS, train

import tftexp

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
QUICK = ["model=lightgbm", "model.num_iterations=20", "ddp.nproc=1", "mlflow.enabled=false", "finish.explain=false"]
DAYS = pd.date_range("2023-01-02", periods=307)


def run(frame, folder, *overrides):
    frame.to_csv(table := f"{folder}.csv", index=False)
    done = train(
        f"data.path={table}", "data.target=y", f"hydra.run.dir={folder}", *QUICK, *overrides, cwd=folder.parent
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """It has no zeros, a plan, and products that begin and end in each split."""
    random = np.random.default_rng(0)
    rates = {**{f"fast{number}": 20 for number in range(5)}, "slow0": 0.3, "slow1": 0.3, "old0": 20, "old1": 20}
    frame = pd.MultiIndex.from_product([list(rates), DAYS], names=["sku", "date"]).to_frame(index=False)
    ahead = frame.date > DAYS[299]
    frame["akcja"] = ((random.random(len(frame)) < 0.15) & ~ahead | (frame.sku == "fast0") & ahead).astype(int)
    frame["y"] = random.poisson(frame.sku.map(rates) * (1 + 2 * frame.akcja * (frame.sku < "g")))
    frame["visits"], frame["sky"] = random.normal(50, 9, len(frame)), random.choice(["sun", "rain"], len(frame))
    frame[["y", "visits", "sky"]] = frame[["y", "visits", "sky"]].mask(ahead)
    first = frame.sku.map({"fast2": DAYS[30], "fast3": DAYS[230], "fast4": DAYS[275]})
    last = frame.sku.map({"old0": DAYS[100], "old1": DAYS[268]})
    frame = frame[(frame.y != 0) & ~(frame.date < first) & ~(frame.date > last)]
    return frame, run(frame, tmp_path_factory.mktemp("export") / "run", "data.horizon=7")


def test_an_export_is_forecast_without_a_setting(export):
    frame, folder = export
    forecast = pd.read_csv(folder / "forecast.csv")
    means = forecast.groupby("sku")["mean"].mean()
    assert set(forecast.origin) == {str(DAYS[299].date())} and len(means) == 7
    assert means[["slow0", "slow1"]].mean() == pytest.approx(0.3, abs=0.15)
    assert means[["fast0", "fast1"]].tolist() == pytest.approx([60, 20], rel=0.25)

    everything = frame.groupby("date", as_index=False).agg(
        y=("y", lambda y: y.sum(min_count=1)), akcja=("akcja", "max")
    )
    with_sum, model = (
        pd.concat([frame, everything.assign(sku="Razem", visits=50.0, sky="sun")]),
        tftexp.Forecaster.load(folder / "best"),
    )
    for table in (frame, with_sum):
        assert model.predict(table, by=[], over=7)["mean"].item() == pytest.approx(forecast["mean"].sum(), rel=0.02)
    assert "Razem" in set(model.predict(with_sum, by="sku").sku)
    assert model._reply(frame, None, None, None).dropna(subset="note").sku.tolist() == ["old0", "old1"]
    assert "old0" in set(model.predict(frame[frame.sku == "old0"], origin=DAYS[80]).sku)
    with pytest.raises(tftexp.InputError, match="fast1 have no time"):
        model.predict(frame.assign(date=frame.date.mask(frame.sku == "fast1")))


def test_the_hours_when_an_office_is_closed_add_nothing():
    hours = pd.date_range("2024-01-01", "2024-03-01 23:00", freq="h")
    hours = hours[(hours.dayofweek < 5) & (hours.hour >= 9) & (hours.hour < 17)]
    frame = pd.DataFrame({"time": hours, "y": np.random.default_rng(0).poisson(50, len(hours))})
    folder = run(frame, Path("office").absolute(), "data.horizon=72", "finish.refit=false")
    forecast = pd.read_csv(folder / "forecast.csv")
    assert forecast.time.tolist() == [f"2024-03-04 {hour:02}:00:00" for hour in range(9, 17)]
    assert tftexp.Forecaster.load(folder / "best").predict(frame, over=72)["mean"].item() == pytest.approx(400, rel=0.1)


def test_no_value_after_an_origin_changes_a_backtest_forecast_from_it(export):
    (frame, folder), random = export, np.random.default_rng(0)

    def backtest(table, name):
        only = ["finish.report=false", "finish.forecast=false", "finish.reweigh=false"]
        folder = run(table, Path(name).absolute(), "data.horizon=7", *only)
        return pd.read_csv(folder / "backtest.csv", parse_dates=["origin"])

    before = pd.read_csv(folder / "backtest.csv", parse_dates=["origin"])
    origins = np.unique(before.origin)
    for number, origin in enumerate([origins[0], random.choice(origins[1:])]):
        later = (frame.date > origin) & frame.y.notna()
        changed = frame.assign(
            y=frame.y.mask(later, frame.y * random.uniform(0, 9, len(frame)).round()),
            visits=frame.visits.mask(later, random.normal(900, 500, len(frame))),
            sky=frame.sky.mask(later, "fog"),
        )
        after, unchanged, columns = (
            backtest(changed, f"after{number}"),
            before.origin <= origin,
            [*QUANTILE_COLUMNS, "mean"],
        )
        pd.testing.assert_frame_equal(after[unchanged][columns], before[unchanged][columns], check_exact=True)
        assert not after[before.origin == origin].actual.equals(before[before.origin == origin].actual)
