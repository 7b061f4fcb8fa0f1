"""pytorch-forecasting's own classes as families, and a user's own TimeSeriesDataSet."""

import copy
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import lightning.pytorch as pl
import numpy as np
import pandas as pd
import pytest
import pytorch_forecasting as ptf
import torch
from omegaconf import OmegaConf
from panels import config, data_config, every_kind, panel_of, table, weekly
from sklearn.preprocessing import RobustScaler
from support import ROOT, command

import tftexp
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.objective import losses
from tftexp.forecast.ingest.load import load_like, load_panel
from tftexp.forecast.models.base import LoadOptions
from tftexp.forecast.models.pytorch_forecasting.own_dataset import describe
from tftexp.forecast.models.pytorch_forecasting.plain_data import from_plain, to_plain
from tftexp.forecast.models.pytorch_forecasting.training import untrained
from tftexp.forecast.models.registry import load_model, user_code
from tftexp.forecast.pipeline import jobs
from tftexp.forecast.pipeline.data import open_data, store_data
from tftexp.forecast.pipeline.settings import Settings

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
FRAME, ROLES = every_kind()
FRAME["sales"] = FRAME["sales"].abs().round() + 1
OWN_CODE = """
import lightning.pytorch as pl, pytorch_forecasting as ptf, torch

class Recorder(pl.Callback):
    steps = []
    def on_train_start(self, trainer, module):
        module.register_forward_pre_hook(self.note_random_state)
    def note_random_state(self, *_):
        self.steps[-1].setdefault("random", torch.get_rng_state())
    def on_train_batch_start(self, trainer, module, batch, index):
        self.steps.append({"batch": batch})
        self.steps[0].setdefault("weights", {name: one.clone() for name, one in module.state_dict().items()})
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.steps[-1]["loss"] = float(outputs["loss"])
        torch.save(self.steps, "steps.pt")

class Peeking(ptf.BaseModel):
    def __init__(self, shift=0.0, **kwargs):
        self.save_hyperparameters()
        super().__init__(**kwargs)
        self.weight = torch.nn.Parameter(torch.tensor(shift))
    def forward(self, x):
        return self.to_network_output(prediction=x["decoder_target"][..., None] + self.weight)
"""


def named(name, **arguments):
    return {"_target_": f"pytorch_forecasting.{name}", **arguments}


def stored(folder, frame, **roles):
    panel, settings = panel_of(frame, **roles), data_config(**roles)
    store_data(folder, panel, split_panel(panel, settings), settings)
    return folder


@pytest.fixture(scope="module")
def panel_dir(tmp_path_factory):
    gaps = FRAME.assign(sales=FRAME["sales"].mask(FRAME.index % 31 == 7))
    return stored(tmp_path_factory.mktemp("own classes") / "panel", gaps, **ROLES)


def run_for(panel_dir, family, **model):
    return jobs.training_run(
        Settings.read(OmegaConf.create(config(ROLES, {"family": family, **model}))),
        SimpleNamespace(cache_dir=None),
        panel_dir,
    )


def rehearse(panel_dir, family, **model):
    run = run_for(panel_dir, family, **model)
    return Settings.read(OmegaConf.create(config(model={"family": family}))).family.rehearse(run)


@pytest.mark.parametrize(
    ("family", "model", "message"),
    [
        ("pytorch_forecasting", {"_target_": None}, "needs a class, such as"),
        ("pytorch_forecasting", named("Prophet"), "cannot be imported.*Name a subclass"),
        ("pytorch_forecasting", {"_target_": "torch.nn.LSTM"}, "is not such a model.*Name a subclass"),
        ("plain_tft", {"hiden_size": 4}, "Did you mean model.hidden_size"),
        ("plain_tft", {"max_encoder_length": 4}, "Give it as model.dataset.max_encoder_length"),
        ("plain_tft", {"optimizer": "adan"}, "optimizer=adan unknown"),
        ("plain_tft", {"dataset": {"lag": {}}}, "Did you mean model.dataset.lags"),
        ("plain_tft", {"dataset": {"max_prediction_length": 3}}, "Set data.horizon instead"),
        ("plain_tft", {"dataset": {"max_encoder_length": 900}}, "Lower model.dataset.max_encoder_length"),
        ("plain_tft", {"dataset": {"static_reals": ["size"]}}, "names 'size', but the table gives only"),
        ("plain_tft", {"loss": {"_target_": "torch.nn.MSELoss"}}, "Use one of pytorch-forecasting's"),
        ("plain_tft", {"loss": named("MAE", power=2)}, "power"),
        ("deepar", {"loss": named("MAE")}, "cannot train with MAE. It needs a distribution"),
        ("tide", {"loss": named("QuantileLoss")}, "It needs a point loss"),
        ("timexer", {"n_heads": 3}, "must be divisible by n_heads"),
    ],
)
def test_a_wrong_class_argument_or_loss_is_refused_with_its_fix(panel_dir, family, model, message):
    with pytest.raises(tftexp.InputError, match=message):
        rehearse(panel_dir, family, **model)


def test_a_class_says_which_covariates_it_cannot_use(panel_dir):
    assert rehearse(panel_dir, "plain_tft") is None
    assert "DeepAR cannot use visits, sky," in rehearse(panel_dir, "deepar")
    assert "NBeats cannot use area, region, price, promo_depth, event, visits, sky," in rehearse(panel_dir, "nbeats")
    assert "TimeXer reads only the past of price, promo.depth." in rehearse(panel_dir, "timexer")


@pytest.mark.parametrize(
    ("family", "loss"),
    [
        ("deepar", "NegativeBinomialDistributionLoss"),
        ("deepar", "LogNormalDistributionLoss"),
        ("deepar", "MultivariateNormalDistributionLoss"),
        ("plain_tft", "NegativeBinomialDistributionLoss"),
        ("plain_tft", "ImplicitQuantileNetworkDistributionLoss"),
        ("plain_tft", "PoissonLoss"),
    ],
)
def test_any_loss_gives_forecasts_on_the_targets_scale_that_depend_on_no_draw_or_batch(panel_dir, family, loss):
    run = run_for(panel_dir, family, loss=named(loss))
    model = untrained(run, run.panel, run.splits.train_end)[0]
    model.save("model")
    model, state = load_model(Path("model")), torch.get_rng_state()
    batch = next(iter(model.batches(run.panel, [3, 0], [100, 90])))
    alone = next(iter(model.batches(run.panel, [0], [90])))
    np.testing.assert_allclose(model.quantiles(batch)[1], model.quantiles(alone)[0], rtol=1e-4)
    assert 1 < np.mean(model.quantiles(alone)) < 200 and torch.equal(state, torch.get_rng_state())


def test_a_loss_with_levels_of_its_own_keeps_them_and_is_interpolated(panel_dir):
    run = run_for(panel_dir, "plain_tft", loss=named("QuantileLoss", quantiles=[0.1, 0.5, 0.75]))
    model = untrained(run, run.panel, run.splits.train_end)[0]
    forecast = model.predict(run.panel, [0], [90])
    own = model.network(next(iter(model.batches(run.panel, [0], [90]))).x).prediction.detach().sort().values
    np.testing.assert_allclose(forecast.quantiles[..., [0, 4]], own[..., :2], rtol=1e-6)
    assert (forecast.at(0.7) < own[..., 2].numpy()).all() and (forecast.at(0.8) > own[..., 2].numpy()).all()


@pytest.fixture(scope="module")
def trained(panel_dir):
    """Several fits on one rank, in one launch."""
    home = panel_dir.parent
    (home / "own_code.py").write_text(OWN_CODE)
    grouped = {"target_normalizer": named("GroupNormalizer", groups=["shop"]), "lags": {"sales": [2, 7]}}
    recorded = {"callbacks": [{"_target_": "own_code.Recorder"}], "limit_train_batches": 4}
    peeking = {"family": "pytorch_forecasting", "_target_": "own_code.Peeking", "shift": 0.5, "loss": named("MAE")}
    configs = {
        "stock": config(ROLES, {"family": "plain_tft", "fused": False}, recorded),
        "peeking": config(ROLES, peeking),
        "grouped": config(ROLES, {"family": "deepar", "dataset": grouped}),
    }
    del configs["peeking"]["model"]["hidden_size"]
    frame = pd.concat([FRAME, FRAME[FRAME["shop"] == "s0"].eval("sales = 1000 * sales").assign(shop="new")])
    later = load_like(open_data(panel_dir)[0].schema, frame, learn=True)
    store_data(home / "later", later, split_panel(later, data_config(**ROLES)), data_config(**ROLES))

    def task(cfg, trial):
        for name, own in configs.items():
            trial.checkpoint_dir = home / name
            jobs.train(OmegaConf.create(own), trial, panel_dir=home / "panel")
        trial.checkpoint_dir, source = home / "refitted", home / "grouped" / "model"
        jobs.refit(OmegaConf.create(own), trial, panel_dir=home / "later", source=source, ends=later.lengths)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        tftexp.run(task, nproc=1, dir=home / "run", mlflow={"enabled": False}, verbose=False)
    return home


def test_the_unfused_plain_tft_has_the_losses_of_the_stock_class_under_a_stock_trainer(trained, panel_dir):
    steps, run = torch.load(trained / "steps.pt", weights_only=False), run_for(panel_dir, "plain_tft")
    settings = {"hidden_size": 8, "hidden_continuous_size": 4, "attention_head_size": 2, "learning_rate": 0.01}
    dataset, loss = untrained(run, run.panel, run.splits.train_end)[1], ptf.QuantileLoss(list(run.config.levels.values))
    model, stock_losses = ptf.TemporalFusionTransformer.from_dataset(dataset, loss=loss, **settings), []
    model.load_state_dict(steps[0]["weights"])
    replay = pl.callbacks.LambdaCallback(
        on_train_batch_start=lambda trainer, module, batch, index: torch.set_rng_state(steps[index]["random"]),
        on_train_batch_end=lambda trainer, module, outputs, batch, index: stock_losses.append(float(outputs["loss"])),
    )
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = pl.Trainer(max_epochs=1, accelerator="cpu", gradient_clip_val=1.0, callbacks=[replay], **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(steps, collate_fn=lambda one: one[0]["batch"]))
    assert len(steps) == 8 and stock_losses == pytest.approx([step["loss"] for step in steps], rel=1e-6)


def test_a_users_class_needs_trust_and_cannot_read_the_values_that_it_forecasts(trained, panel_dir, monkeypatch):
    monkeypatch.syspath_prepend(trained)
    with pytest.raises(tftexp.InputError, match=r"would import and run own_code\.Peeking\."):
        load_model(trained / "peeking" / "model")
    model, panel = load_model(trained / "peeking" / "model", LoadOptions(trust_code=True)), open_data(panel_dir)[0]
    np.testing.assert_allclose(model.predict(panel, [0], [90]).median, [[panel.target[89] + 0.5] * 6], atol=0.05)


@pytest.mark.parametrize("name", ["pytorch_forecasting.utils._utils.os.system", "torch.load", "sklearn.os.Scaler"])
def test_only_the_librarys_own_classes_are_trusted(name):
    nodes = [named("GroupNormalizer"), {"_target_": "sklearn.preprocessing.RobustScaler"}, {"_target_": name}]
    assert user_code({"config": {}, "encoding": nodes}) == [name]


@pytest.mark.parametrize("loss", [{"_target_": "torch.nn.L1Loss"}, named("MAE", reduction="${oc.select:seed}")])
def test_a_saved_model_builds_no_other_loss_without_trust(trained, tmp_path, loss):
    folder = shutil.copytree(trained / "grouped" / "model", tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_text())
    manifest["config"]["loss"] = loss
    (folder / "model.json").write_text(json.dumps(manifest))
    assert isinstance(load_model(folder).network.loss, ptf.NormalDistributionLoss)
    manifest["encoding"]["loss"] = loss
    (folder / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(tftexp.InputError, match="--trust-code"):
        load_model(folder)


def test_a_refit_takes_in_a_new_series_with_a_scale_of_its_own(trained):
    later = open_data(trained / "later")[0]
    windows = later, [later.labels.index("new")], [150]
    before, after = (load_model(trained / name / "model").predict(*windows).median for name in ("grouped", "refitted"))
    assert before.mean() < 1000 and 10_000 < after.mean() < 30_000


def own_dataset(frame, **changes):
    arguments = {
        "max_encoder_length": 10,
        "max_prediction_length": 4,
        "static_categoricals": ["size"],
        "time_varying_known_categoricals": ["weekday", "marks"],
        "variable_groups": {"marks": ["fair", "sale"]},
        "time_varying_known_reals": ["step", "price"],
        "time_varying_unknown_reals": ["sales"],
        "target_normalizer": ptf.GroupNormalizer(groups=["shop"], transformation="softplus"),
        "scalers": {"price": RobustScaler()},
        "lags": {"sales": [7]},
        "add_target_scales": True,
    }
    return ptf.TimeSeriesDataSet(frame, "step", changes.pop("target", "sales"), ["shop"], **arguments | changes)


def own_frame():
    frame = weekly((60, 60, 50))
    frame = frame.assign(shop=frame["shop"].str[1:].astype(int) + 7, step=frame.groupby("shop").cumcount() + 100)
    return frame.assign(
        size=frame["shop"].map({7: " small", 8: "big", 9: "big"}),
        weekday=frame["day"].dt.dayofweek.astype(float).astype(str),
        fair=np.where(frame["step"] % 5, "-", "fair"),
        sale=np.where(frame["step"] % 9, "-", "sale"),
        price=frame["step"] ** 2.0,
    )


def test_fitted_normalizers_and_encoders_survive_json():
    frame = own_frame()
    by_group = ptf.GroupNormalizer(groups=["shop"], scale_by_group=True)
    for changes in (
        {},
        {"target_normalizer": by_group},
        {"target_normalizer": ptf.data.TorchNormalizer("robust"), "lags": None},
    ):
        training = own_dataset(frame, **changes)
        parameters = from_plain(json.loads(json.dumps(to_plain(training.get_parameters()))))
        first, second = (
            next(iter(ptf.TimeSeriesDataSet.from_parameters(one, frame[frame["step"] > 120]).to_dataloader(False)))[0]
            for one in (copy.deepcopy(training.get_parameters()), parameters)
        )
        assert all(torch.equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize("family", ["deepar", "tide", "timexer", "nbeats"])
def test_a_data_set_made_for_a_tft_is_cut_to_what_another_class_reads(family, tmp_path):
    frame = own_frame().assign(visits=1.0, importance=2.0)
    frame.loc[20, "sales"] = 0.0
    for_a_tft = {"min_encoder_length": 5, "min_prediction_length": 1, "add_relative_time_idx": True}
    training = own_dataset(frame, time_varying_unknown_reals=["sales", "visits"], weight="importance", **for_a_tft)
    used, description = describe(frame, training)
    settings = DataConfig(**description["data"])
    panel = load_panel(settings, used)
    panel.facts["dataset"] = description
    store_data(tmp_path / "panel", panel, split_panel(panel, settings), settings)
    warning = rehearse(tmp_path / "panel", family)
    assert ("size, weekday, marks" if family == "timexer" else "visits") in warning
    assert ("drops the transformation softplus" in warning) == (family == "deepar")


def test_a_data_set_that_cannot_be_kept_is_refused():
    frame = own_frame()
    anonymous = ptf.EncoderNormalizer(transformation={"forward": lambda x: x})
    for pair, message in (
        ((frame, own_dataset(frame, target_normalizer=anonymous)), "cannot name <function"),
        ((frame.drop(columns="price"), own_dataset(frame)), "The frame lacks price"),
        ((own_dataset(frame), frame), "not as TimeSeriesDataSet and DataFrame"),
        ((frame, ptf.TimeSeriesDataSet(frame, "step", "size", ["shop"])), "one numeric target"),
    ):
        with pytest.raises(tftexp.InputError, match=message):
            describe(*pair)


WITHOUT_TFTEXP = """
import sys
sys.modules["tftexp"] = None
import matplotlib, pandas as pd, pytorch_forecasting as ptf
matplotlib.use("agg")
for checkpoint, table in zip(sys.argv[1::2], sys.argv[2::2]):
    model = ptf.TemporalFusionTransformer.load_from_checkpoint(checkpoint)
    raw = model.predict(pd.read_parquet(table), mode="raw", return_x=True, trainer_kwargs={"logger": False})
    assert model.interpret_output(raw.output)["attention"].isfinite().all()
    assert model.plot_prediction(raw.x, raw.output, idx=0).axes
    print(raw.output.prediction.sort().values.tolist())
"""


def test_a_users_data_set_goes_from_fit_to_the_stock_class(new_store, tmp_path):
    frame, uri = own_frame(), new_store(tmp_path)
    brief = ["trainer.max_epochs=1", "trainer.limit_train_batches=3", "ddp.nproc=2", f"mlflow.tracking_uri={uri}"]
    result = tftexp.fit(
        frame, dataset=own_dataset(frame), n_trials=1, dir="fit", overrides=[*brief, "finish.challengers=[]"]
    )
    summary, panel, splits = json.loads(Path("fit/summary.json").read_text()), *open_data(*Path("fit/data").iterdir())
    assert summary["model"]["weights"] == {"trial 0": 1.0} and summary["verdict"] and summary["model"]["mlflow"]
    assert panel.schema.season == 7 and "price" in pd.read_csv("fit/importances.csv")["input"].tolist()

    # The user's object was fitted to the whole frame.
    parameters = load_model(Path("fit/0/checkpoints/model")).encoding.parameters
    seen = frame[frame["step"] - 100 < splits.train_end[frame["shop"] - 7]]
    assert parameters["scalers"]["price"].center_ == pytest.approx(seen["price"].median())
    assert parameters["target_normalizer"].norm_["center"].tolist() == pytest.approx(
        seen.groupby("shop")["sales"].mean().tolist(), rel=1e-4
    )

    frame.to_parquet("own.parquet")
    pairs = ["fit/export/model.ckpt", "own.parquet", "fit/export/model.ckpt", "fit/export/input.parquet"]
    script = [sys.executable, "-c", WITHOUT_TFTEXP, *pairs, summary["best_checkpoint"], "own.parquet"]
    done = subprocess.run(script, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    windows = panel, np.arange(3), panel.lengths - 4
    folders = ["fit/best/members/0", "fit/best/members/0", "fit/0/checkpoints/model"]
    for line, folder in zip(done.stdout.splitlines(), folders, strict=True):
        np.testing.assert_allclose(json.loads(line), load_model(Path(folder)).predict(*windows).quantiles, rtol=1e-4)

    later = own_frame().assign(step=lambda rows: rows["step"] + 20)
    later.to_parquet("later.parquet")
    updated = command(
        "update", "fit/best", "later.parquet", "-o", "updated", "mlflow.enabled=false", *brief[:2], timeout=300
    )
    assert updated.returncode == 0, updated.stderr
    old, new = (model.predict(later, origin=160) for model in (result.forecaster, tftexp.Forecaster.load("updated")))
    assert new["q0.5"].between(1, 150).all() and not new["q0.5"].equals(old["q0.5"])


def test_unlike_classes_are_ranked_by_one_objective_on_the_same_windows():
    table({"a": weekly()["sales"][:80].to_numpy()}).drop(columns="shop").to_csv("sales.csv", index=False)
    words = ["train", "-m", "data.path=sales.csv", "data.horizon=4", "hydra.sweep.dir=sweep", "mlflow.enabled=false"]
    words += ["trainer.max_epochs=1", "trainer.limit_train_batches=2", "ddp.nproc=1", "finish.challengers=[]"]
    refused = command(*words, "model=deepar", "model.loss._target_=pytorch_forecasting.MAE", timeout=300)
    assert refused.returncode == 2 and "It needs a distribution" in refused.stderr and not Path("sweep/0").exists()

    words += ["model=timexer,deepar,tide", "hydra.sweeper.n_trials=3", "finish.refit=false", "finish.untuned=false"]
    done = command(*words, timeout=300)
    assert done.returncode == 0, done.stderr
    trials, (panel, splits) = pd.read_csv("sweep/trials.csv"), open_data(*Path("sweep/data").iterdir())
    assert sorted(trials["model"]) == ["deepar", "tide", "timexer"]
    for number, value in zip(trials["number"], trials["value"], strict=True):
        forecast = load_model(Path(f"sweep/{number}/checkpoints/model")).predict(panel, *splits.validation)
        assert value == pytest.approx(losses(Actuals.cut(panel, *splits.validation), forecast)["blend"], rel=1e-5)
    assert json.loads(Path("sweep/summary.json").read_text())["model"]["trials"] == [trials["value"].idxmin()]


def test_the_stallion_example_is_read_from_its_function(shared_data):
    sales = pd.read_parquet(shared_data / "stallion.parquet")
    sales[sales["agency"] == "Agency_01"].to_parquet("stallion.parquet")
    words = [f"data.dataset={ROOT}/examples/stallion.py:build", "hydra.run.dir=run", "mlflow.enabled=false"]
    words += ["trainer.fast_dev_run=true", "ddp.nproc=1", "finish.challengers=[]", "finish.refit=false"]
    done = command("train", *words, "finish.explain=false", timeout=300)
    assert done.returncode == 0, done.stderr
    model = ptf.TemporalFusionTransformer.load_from_checkpoint("run/export/model.ckpt")
    assert (
        model.output_transformer.transformation == "softplus" and len(model.hparams.categorical_groups["events"]) == 12
    )
    assert len(pd.read_csv("run/backtest.csv")) == 6 * sales[sales["agency"] == "Agency_01"]["sku"].nunique()
