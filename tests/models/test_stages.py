"""Every base, scaler and set of features with every model, and stages of the user's own."""

import itertools
import json
from dataclasses import dataclass, field

import numpy as np
import pytest
from omegaconf import OmegaConf
from panels import WEEK, config, data_config, every_kind, fit_preprocessor, hard_series, panel_of, table, weekly

import tftexp
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.features.batches import Windows, variables
from tftexp.forecast.features.preprocessor import Preprocessor, Stages
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.models.base import LoadOptions
from tftexp.forecast.models.registry import load_model
from tftexp.forecast.pipeline.data import store_data
from tftexp.forecast.stage import Stage
from tftexp.migrations.models import implied

OPTIONS = {group: [name for its, name in Stage.built_in if its == group] for group in ("base", "scaler", "features")}
OWN_STAGES = """
from dataclasses import dataclass
import numpy as np, tftexp

@dataclass
class Typical(tftexp.Base):
    shift: float = 0.0
    usual: float = 0.0

    def learn(self, histories, horizon, season):
        self.usual = float(np.mean([np.nanmean(history) for history in histories]))

    def forecast(self, history, horizon, season):
        return np.full(horizon, self.usual + self.shift)

class Range(tftexp.Scaler):
    def measure(self, context):
        return np.nanmin(context, axis=1), np.nanmax(context, axis=1) - np.nanmin(context, axis=1)

class Peak(tftexp.Features):
    def extra(self, context, horizon, season):
        return {"peak": context.max(axis=1, keepdims=True)}
"""


def named(**options):
    return {group: {"name": name} for group, name in options.items()}


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own_stages.py").write_text(OWN_STAGES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    classes = {"base": "Typical", "scaler": "Range", "features": "Peak"}
    return {group: {"name": "custom", "_target_": f"own_stages.{name}"} for group, name in classes.items()}


@pytest.mark.parametrize(("base", "scaler"), list(itertools.product(OPTIONS["base"], OPTIONS["scaler"])))
def test_each_pair_gives_finite_windows_that_read_no_future_and_survive_saving(base, scaler):
    frame, features = table(hard_series()), OPTIONS["features"][OPTIONS["scaler"].index(scaler) % 3]
    panel = panel_of(frame)
    preprocessor = fit_preprocessor(panel, panel.lengths, **named(base=base, scaler=scaler, features=features))
    series, origins = np.arange(len(panel)), np.minimum(panel.lengths, 70)
    batch = Windows(panel, preprocessor).make_batch(series, origins)
    assert all(tensor.isfinite().all() for tensor in batch)
    assert batch.reals.shape[-1] == len(variables(preprocessor)[0])

    frame.loc[frame.groupby("shop").cumcount() >= 70, "sales"] = 123.0
    saved = Preprocessor.from_json(json.loads(json.dumps(preprocessor.to_json())))
    again = Windows(load_like(panel.schema, frame), saved).make_batch(series, origins)
    assert all(one.equal(other) for one, other in zip(batch[:4], again[:4], strict=True))


def test_the_simple_bases_and_scalers_are_what_their_names_say():
    panel = panel_of(weekly((100,)))
    history = panel.history(0)

    def batch(**options):
        return Windows(panel, fit_preprocessor(panel, panel.lengths, **named(**options))).make_batch(
            *np.array([[0], [100]])
        )

    assert batch(base="seasonal_naive").base[0].numpy() == pytest.approx(history[-7:-1])
    standard, context = batch(base="none", scaler="standard"), history[-14:]
    assert (standard.base.numpy(), standard.scale.numpy()) == (
        pytest.approx(context.mean()),
        pytest.approx(context.std()),
    )
    assert batch(base="none", scaler="robust").base.numpy() == pytest.approx(np.median(context))
    plain = batch(base="none", scaler="none", features="none")
    assert (
        not plain.base.any() and (plain.scale == 1).all() and plain.reals[0, :14, 0].numpy() == pytest.approx(context)
    )


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (named(base="custom"), "base._target_=module.Class"),
        ({"base": {"name": "linear", "outliers": {"treshold": 2}}}, "base.outliers.treshold"),
        ({"base": {"name": "linear", "learnt": None}}, "no setting base.learnt"),
        ({"base": {"name": "none", "outliers": {}}}, "no setting base.outliers"),
        ({"scaler": {"_target_": "json.JSONDecoder"}}, "subclass of tftexp.Scaler"),
        ({"scaler": {"_target_": "json.Nothing"}}, "cannot be imported"),
        ({"features": {"name": "default", "inputs": ["moon"]}}, "any of base"),
        ({"base": {"_target_": "tftexp.Base", "api_key": "sk-123456789"}}, "none may hold a secret"),
    ],
)
def test_a_wrong_stage_is_refused_with_its_cause(groups, message):
    with pytest.raises(tftexp.InputError, match=message):
        Stages.read(groups, "auto")


def test_a_base_that_returns_nonsense_is_named():
    @dataclass
    class Short(tftexp.Base):
        values: list[float] = field(default_factory=lambda: [1.0])

        def forecast(self, history, horizon, season):
            return self.values

    panel = panel_of(weekly())
    windows = Windows(panel, Preprocessor.fit(panel, panel.lengths, Stages(Short())))
    with pytest.raises(tftexp.InputError, match=r"Short.forecast must return 6 finite numbers.* of s1"):
        windows.make_batch(np.array([1]), np.array([50]))


@pytest.mark.parametrize(
    ("group", "name"),
    [
        ("base", "base"),
        ("base", "base_v1"),
        ("scaler", "scaler"),
        ("features", "features"),
        ("features", "features_v1"),
    ],
)
def test_a_migration_leaves_no_setting_to_todays_defaults(group, name):
    def keys(values):
        return {key: keys(value) if isinstance(value, dict) else None for key, value in values.items()}

    stored = implied(name)
    today = Stage.built_in[group, stored["name"]]().to_json()
    assert keys(stored) == keys(
        {key: today[key] for key in today if key not in ("kind", "outline", "learnt", "weights")}
    )


def train(configs, panel, home):
    panel_dir = home / "panel"
    store_data(panel_dir, panel, split_panel(panel, data_config()), data_config())

    def task(cfg, trial):
        from tftexp.forecast.pipeline import jobs

        for name, own in configs.items():
            trial.checkpoint_dir = home / name
            jobs.train(OmegaConf.create(own), trial, panel_dir=panel_dir)

    tftexp.run(task, nproc=1, dir=home / "run", mlflow={"enabled": False}, verbose=False)
    return {name: home / name / "model" for name in configs}


@pytest.mark.slow
def test_each_model_learns_a_season_and_a_driver_with_no_base(tmp_path):
    frame, roles = every_kind()
    panel, trainer = panel_of(frame, **roles), {"max_epochs": 3, "limit_train_batches": 80}
    models = {
        "tft": {"hidden_size": 16},
        "nhits": {"hidden_size": 64, "learning_rate": 0.005},
        "custom": {"width": 64, "learning_rate": 0.005},
        "lightgbm": {"num_iterations": 200, "learning_rate": 0.2, "num_leaves": 15},
    }
    configs = {
        name: config(roles, {"family": name, **values}, trainer, **named(base="none", features="none"))
        for name, values in models.items()
    }
    series, origins = np.arange(4), panel.lengths - 6
    actual = panel.target[(panel.offsets[series] + origins)[:, None] + np.arange(6)]
    season_alone = (series[:, None] + 1) * WEEK[(origins[:, None] + np.arange(6)) % 7]
    for name, folder in train(configs, panel, tmp_path).items():
        forecast = load_model(folder, LoadOptions(trust_code=True)).predict(panel, series, origins)
        assert np.abs(forecast.median - actual).mean() < 0.7 * np.abs(season_alone - actual).mean(), name


@pytest.mark.slow
def test_stages_of_your_own_train_and_load_only_if_trusted(own, tmp_path):
    panel, own["base"]["shift"] = panel_of(weekly()), 2.0
    configs = {name: config(model={"family": name}, **own) for name in ("tft", "lightgbm", "none")}
    for name, folder in train(configs, panel, tmp_path).items():
        with pytest.raises(tftexp.InputError, match=r"would import and run own_stages\.Typical"):
            load_model(folder)
        model = load_model(folder, LoadOptions(trust_code=True))
        forecast = model.predict(panel, np.arange(3), panel.lengths)
        if name == "none":
            assert forecast.median == pytest.approx(np.mean([panel.history(one)[:88] for one in range(3)]) + 2)
        else:
            assert forecast.is_finite and model.preprocessor.extra == ["peak"]
