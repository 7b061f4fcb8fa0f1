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


def run(frame, name, *overrides):
    frame.to_csv(f"{name}.csv", index=False)
    done = train(f"data.path={name}.csv", "data.target=y", f"hydra.run.dir={name}", *QUICK, *overrides, cwd=Path.cwd())
    assert done.returncode == 0, done.stdout + done.stderr
    return Path(name)


def test_an_export_is_forecast_without_a_setting():
    random = np.random.default_rng(0)
    rates = {**{f"fast{number}": 20 for number in range(5)}, "slow0": 0.3, "slow1": 0.3, "old0": 20, "old1": 20}
    frame = pd.MultiIndex.from_product([list(rates), DAYS], names=["sku", "date"]).to_frame(index=False)
    ahead = frame.date > DAYS[299]
    frame["akcja"] = ((random.random(len(frame)) < 0.15) & ~ahead | (frame.sku == "fast0") & ahead).astype(int)
    frame["y"] = np.where(
        ahead, np.nan, random.poisson(frame.sku.map(rates) * (1 + 2 * frame.akcja * (frame.sku < "g")))
    )
    frame = frame[(frame.y != 0) & ~(frame.sku.str.startswith("old") & (frame.date > DAYS[100]))]
    folder = run(frame, "export", "data.horizon=7")

    forecast = pd.read_csv(folder / "forecast.csv")
    means = forecast.groupby("sku")["mean"].mean()
    assert set(forecast.origin) == {str(DAYS[299].date())} and len(means) == 7
    assert means[["slow0", "slow1"]].mean() == pytest.approx(0.3, abs=0.15)
    assert means[["fast0", "fast1"]].tolist() == pytest.approx([60, 20], rel=0.25)

    everything = frame.groupby("date", as_index=False).agg(
        y=("y", lambda y: y.sum(min_count=1)), akcja=("akcja", "max")
    )
    with_sum, model = pd.concat([frame, everything.assign(sku="Razem")]), tftexp.Forecaster.load(folder / "best")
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
    folder = run(frame, "office", "data.horizon=72", "finish.refit=false")
    forecast = pd.read_csv(folder / "forecast.csv")
    assert forecast.time.tolist() == [f"2024-03-04 {hour:02}:00:00" for hour in range(9, 17)]
    assert tftexp.Forecaster.load(folder / "best").predict(frame, over=72)["mean"].item() == pytest.approx(400, rel=0.1)


def test_no_value_after_an_origin_changes_a_backtest_forecast_from_it():
    random = np.random.default_rng(0)
    spans = [(0, 200), (0, 200), (30, 200), (0, 120), (0, 185), (0, 160), (150, 200), (175, 200)]
    frame = pd.concat(pd.DataFrame({"sku": f"s{at}", "date": DAYS[first:end]}) for at, (first, end) in enumerate(spans))
    frame = frame.assign(promo=random.integers(0, 2, len(frame)), visits=random.normal(50, 9, len(frame)))
    frame["y"] = random.poisson(20 + 10 * frame.promo + frame.date.dt.dayofweek)
    frame["sky"] = random.choice(["sun", "rain"], len(frame))

    def backtest(table, name):
        folder = run(
            table, name, "data.horizon=7", "data.known=[promo]", "finish.report=false", "finish.forecast=false"
        )
        return pd.read_csv(folder / "backtest.csv", parse_dates=["origin"])

    before = backtest(frame, "before")
    origins = np.unique(before.origin)
    for number, origin in enumerate([origins[0], random.choice(origins[1:])]):
        later = frame.date > origin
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
