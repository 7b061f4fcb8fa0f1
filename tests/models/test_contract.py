"""What every `ForecastModel` must do. A new family gets these tests by having an entry in `panels.SMALL_MODELS`."""

import json
import shutil

import numpy as np
import pytest
from omegaconf import OmegaConf
from panels import SMALL_MODELS, config, data_config, every_kind, hard_series, panel_of, table

import tftexp
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.ensemble.calibration import Calibration
from tftexp.forecast.ensemble.model import Ensemble
from tftexp.forecast.evaluate.forecast import DECILES, INTERVALS
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.models.base import Explainable, LoadOptions
from tftexp.forecast.models.naive import NaiveModel
from tftexp.forecast.models.registry import family_names, get_family, load_model, read_model_config
from tftexp.forecast.pipeline.data import store_data

pytestmark = pytest.mark.slow
TRUSTED = LoadOptions(trust_code=True)
FRAME, ROLES = every_kind()
EXTRA_LEVELS = [0.05, 0.99]
each_family = pytest.mark.parametrize("name", family_names())


@pytest.fixture(scope="module")
def panel():
    return panel_of(FRAME, **ROLES)


@pytest.fixture(scope="module")
def folders(panel, tmp_path_factory, family_settings):
    """A saved model of each kind. The families are fitted and refitted on two ranks, in one launch."""
    home = tmp_path_factory.mktemp("contract")
    store_data(home / "panel", panel, split_panel(panel, data_config(**ROLES)), data_config(**ROLES))
    configs = {name: config(ROLES, family_settings[name] | {"quantiles": EXTRA_LEVELS}) for name in family_names()}
    lengths = np.array(panel.lengths)

    def task(cfg, trial):
        from tftexp.forecast.pipeline import jobs

        for name, own in configs.items():
            trial.checkpoint_dir = home / name
            jobs.train(OmegaConf.create(own), trial, panel_dir=home / "panel")
            trial.mean(0)  # Rank 0 has saved the model.
            if get_family(name).learns(read_model_config(own["model"])):
                trial.checkpoint_dir = home / f"{name} refitted"
                source = home / name / "model"
                jobs.refit(OmegaConf.create(own), trial, panel_dir=home / "panel", source=source, ends=lengths)

    tftexp.run(task, nproc=2, dir=home / "run", mlflow={"enabled": False}, verbose=False)
    return lambda name: home / name / "model"


@pytest.fixture(scope="module", params=[*family_names(), "seasonal naive", "last value", "ensemble"])
def model(request, folders, panel):
    if request.param in family_names():
        return load_model(folders(request.param), TRUSTED)
    calibration = Calibration(dict.fromkeys(INTERVALS, 1.5), {0.99: 2.0}, slope=0.1, skew=-0.1, keeps_bounds=True)
    members = [load_model(folders(name), TRUSTED) for name in family_names()]
    median, weights = load_model(folders("none")), np.full(len(members), 1 / len(members)).tolist()
    ensemble = Ensemble(members, calibration, median, weights, trained_until=int(panel.starts[0]) + 80)
    return {"seasonal naive": NaiveModel(7), "last value": NaiveModel(1), "ensemble": ensemble}[request.param]


def windows(origin=100):
    return np.arange(4), np.full(4, origin)


def values(forecast):
    return np.concatenate([forecast.quantiles, forecast.mean[..., None]], axis=-1)


def test_every_family_is_tested():
    assert sorted(SMALL_MODELS) == family_names()


def test_a_forecast_has_ordered_quantiles_at_its_levels_and_a_mean(model, panel):
    forecast = model.predict(panel, *windows())
    assert set(DECILES) <= set(forecast.levels.values)
    assert forecast.quantiles.shape == (4, 6, len(forecast.levels.values)) and forecast.mean.shape == (4, 6)
    assert forecast.quantiles.dtype == forecast.mean.dtype == np.float64
    assert forecast.is_finite and (np.diff(forecast.quantiles) >= 0).all()
    assert values(model.predict(panel, np.arange(0), np.arange(0))).shape == (0, 6, len(forecast.levels.values) + 1)


def test_a_forecast_does_not_depend_on_the_other_windows(model, panel):
    series, origins = np.array([3, 0, 1, 0]), np.array([150, 100, 9, 20])
    together = values(model.predict(panel, series, origins))
    alone = [values(model.predict(panel, series[[i]], origins[[i]]))[0] for i in range(4)]
    np.testing.assert_allclose(together, alone, rtol=1e-4, atol=1e-3)


def test_a_forecast_reads_nothing_from_its_origin_on_but_known_covariates(model, panel):
    step, changed = FRAME.groupby("shop").cumcount(), FRAME.copy()
    changed.loc[step >= 100, ["sales", "visits", "sky"]] = [-1e4, 1e4, "rain"]
    changed.loc[step >= 106, ["price", "promo.depth", "event"]] = [1e4, 1e4, "fair"]
    found = model.predict(load_like(panel.schema, changed), *windows())
    assert np.array_equal(values(found), values(model.predict(panel, *windows())))


@pytest.mark.parametrize("factor", [2.0**-30, 2.0**40])
def test_a_forecast_is_in_the_units_of_its_series(model, panel, factor):
    scaled = model.predict(load_like(panel.schema, FRAME.assign(sales=factor * FRAME["sales"])), *windows())
    np.testing.assert_allclose(values(scaled) / factor, values(model.predict(panel, *windows())), rtol=1e-5, atol=1e-5)


def test_new_and_hard_series_get_finite_ordered_forecasts_from_any_origin(model, panel):
    rows = table(hard_series()).assign(area=1.0, region="west", price=0.0, event="none", visits=np.nan, sky="fog")
    hard = load_like(panel.schema, rows.assign(**{"promo.depth": 0.0}))
    series = np.repeat(np.arange(len(hard)), 6)
    forecast = model.predict(hard, series, np.minimum(np.tile([1, 2, 8, 41, 79, 90], len(hard)), hard.lengths[series]))
    assert forecast.is_finite and (np.diff(forecast.quantiles) >= 0).all()


@each_family
def test_a_saved_and_moved_model_forecasts_the_same_and_holds_no_pickle(name, folders, panel, tmp_path):
    model = load_model(folders(name), TRUSTED)
    model.save(tmp_path / "saved")
    moved = (tmp_path / "saved").rename(tmp_path / "moved")
    assert {file.suffix for file in moved.rglob("*") if file.is_file()} <= {".json", ".safetensors", ".txt"}
    again = load_model(moved, TRUSTED).predict(panel, *windows())
    assert np.array_equal(values(again), values(model.predict(panel, *windows())))


@each_family
def test_a_newer_or_damaged_model_is_refused(name, folders, tmp_path):
    copy = shutil.copytree(folders(name), tmp_path / "copy")
    manifest = json.loads((copy / "model.json").read_text())
    for file in [path for path in copy.rglob("*") if path.is_file() and path != copy / "model.json"]:
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2])
        with pytest.raises(tftexp.InputError, match="Restore it from a copy"):
            load_model(copy, TRUSTED)
        file.write_bytes(content)
    for change, message in (({"format_version": 99}, "Upgrade tftexp"), ({"family": "prophet"}, "no model family")):
        (copy / "model.json").write_text(json.dumps(manifest | change))
        with pytest.raises(tftexp.InputError, match=message):
            load_model(copy, TRUSTED)


@each_family
def test_a_family_forecasts_the_levels_asked_for_and_does_what_it_declares(name, folders, panel):
    family, model = get_family(name), load_model(folders(name), TRUSTED)
    forecast = model.predict(panel, *windows())
    assert list(forecast.levels.extra) == EXTRA_LEVELS
    assert isinstance(model, Explainable) == family.explains
    if family.learns(model.config):
        refitted = load_model(folders(f"{name} refitted"), TRUSTED).predict(panel, *windows())
        assert refitted.is_finite and not np.array_equal(values(refitted), values(forecast))


@each_family
def test_a_family_responds_to_a_known_covariate(name, folders, panel):
    model, changed = load_model(folders(name), TRUSTED), FRAME.copy()
    changed.loc[FRAME.groupby("shop").cumcount() >= 100, "promo.depth"] += 2
    found = model.predict(load_like(panel.schema, changed), *windows())
    rise = (found.median - model.predict(panel, *windows()).median).mean(axis=1)
    if name in ("nbeats", "timexer"):  # They read no future values, and say so.
        assert not rise.any()
    elif "base" in get_family(name).stages:
        assert rise == pytest.approx(8 * np.arange(1, 5), rel=0.5)  # The true rise.
    else:  # A few steps teach them little, and the tiny Chronos has random weights.
        assert rise.all()
