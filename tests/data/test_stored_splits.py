"""A resume keeps the panel and the splits that its sweep began with."""

import json
import shutil
from dataclasses import fields, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optuna
import pandas as pd
import pytest
import yaml
from data_tables import sales
from support import ROOT

from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.ingest.load import load_again, load_panel
from tftexp.forecast.pipeline import data as stored_data
from tftexp.forecast.pipeline.data import open_data, prepare_data

CONFIG = DataConfig(path="sales.csv", target="units", horizon=5, known=["price"])


def prepare(config, begun=None, folder="sweep"):
    facts = json.loads(json.dumps(begun or {}))
    return prepare_data(
        config, SimpleNamespace(dir=Path(folder), fingerprint=facts, say=print, status=lambda *_, **__: None)
    )


@pytest.fixture
def first():
    sales(days=200).to_csv("sales.csv", index=False)
    return prepare(CONFIG)


def test_a_resume_asks_none_of_todays_rules(first, monkeypatch):
    for rule in ("load_panel", "split_panel"):
        monkeypatch.delattr(stored_data, rule)
    sales(days=200).to_parquet("moved.parquet")
    again = prepare(replace(CONFIG, path="moved.parquet", freq="D", batch_size=8), first.facts)
    assert (again.folder, again.facts) == (first.folder, first.facts)


def test_a_changed_table_or_setting_shows_in_the_facts_and_replaces_nothing(first):
    def changed(config):
        facts = prepare(config, first.facts).facts
        return {key for key in facts if facts[key] != first.facts[key]}

    assert changed(replace(CONFIG, test_origins=1)) == {"test steps", "test windows"}
    assert changed(replace(CONFIG, max_validation_windows=3)) == {"validation windows"}
    assert "inputs" in changed(replace(CONFIG, known=[]))
    sales(days=200).eval("units = units + 1").to_csv("sales.csv", index=False)
    assert changed(CONFIG) == {"target values"}
    sales(days=200).to_csv("sales.csv", index=False)
    assert prepare(CONFIG, first.facts).folder == first.folder


def test_a_new_series_in_the_plan_keeps_the_splits(first):
    launch = sales(days=205, stores=["east"]).tail(5).assign(units=np.nan)
    pd.concat([sales(days=200), launch]).to_csv("sales.csv", index=False)
    again = prepare(CONFIG, first.facts)
    (panel, splits), (_, before) = open_data(again.folder), open_data(first.folder)
    assert again.facts == first.facts and [one["ids"] for one in panel.newcomers] == [["east"]]
    np.testing.assert_equal(splits.to_arrays(), before.to_arrays())


@pytest.mark.parametrize("archive", sorted(ROOT.glob("tests/released/*.zip")), ids=lambda archive: archive.stem)
def test_a_released_sweep_gets_the_splits_that_it_had(archive):
    shutil.unpack_archive(archive)
    begun = optuna.load_study(study_name=None, storage="sqlite:///sweep/study.db").user_attrs["tftexp"]["facts"]
    settings = yaml.safe_load(Path("sweep/0/config.yaml").read_text())["data"]
    config = DataConfig(**{field.name: settings[field.name] for field in fields(DataConfig) if field.name in settings})
    [folder] = Path("sweep/data").absolute().iterdir()
    data = prepare(config, begun)
    assert data.folder == folder and all(begun.get(key, fact) == fact for key, fact in data.facts.items())

    panel, splits = open_data(folder)
    series, origins = (np.repeat(one, 7) for one in splits.test)
    tested = panel.keys(series, origins + np.resize(np.arange(7), len(origins))).astype(str)
    assert tested.to_numpy().tolist() == pd.read_csv("sweep/backtest.csv")[["shop", "day"]].to_numpy().tolist()


def test_a_released_sweep_on_a_built_in_set_still_has_no_covariate_for_the_series():
    config = DataConfig(name="tourism_quarterly")
    panel = load_again(replace(load_panel(config).schema, static_cat=[]), config)
    replace(panel, facts=panel.facts | {"built_in": True}).save(Path("sweep/data/abc"))
    Path("sweep/config.yaml").write_text("data: {name: tourism_quarterly, horizon: null, fill: mask, recipe: 2}")
    data = prepare(config, panel.fingerprint() | {"test steps": 427 * 8})
    assert (data.folder.name, data.facts["inputs"]["static_cat"]) == ("abc", [])
