"""What tftexp assumes of each kind of MLflow store, and what it leaves of its settings in the user's process."""

import logging
import os
from pathlib import Path

import pytest
from mlflow.utils.validation import path_not_unique

from tftexp import InputError
from tftexp.runner.sweep.tracking import runs, store
from tftexp.runner.sweep.tracking.config import MLflowConfig


@pytest.mark.parametrize("uri", ["https://mlflow", "databricks", "azureml://region/x", "arn:aws:sagemaker:region:1:x"])
def test_a_server_chooses_where_its_files_go(uri):
    assert store.tracking_uri(MLflowConfig(tracking_uri=uri)) == uri
    assert store.is_server(uri) and store.artifact_location(MLflowConfig(), uri) is None


def test_a_database_keeps_its_files_where_the_user_says():
    assert store.artifact_location(MLflowConfig(), "sqlite:////data/mlflow.db") == "file:///data/mlartifacts"
    for given, expected in (("s3://team/runs", "s3://team/runs"), ("files", Path("files").absolute().as_uri())):
        assert store.artifact_location(MLflowConfig(artifact_location=given), "postgresql://db/runs") == expected


def test_databricks_needs_a_path_as_the_experiment():
    store.check_experiment(MLflowConfig(experiment="/Shared/sales"), "databricks")
    with pytest.raises(InputError, match=r"mlflow\.experiment=/Shared/tftexp"):
        store.check_experiment(MLflowConfig(), "databricks://profile")


def test_the_trackers_impatience_ends_with_the_sweep(monkeypatch):
    retries, timeout = "MLFLOW_HTTP_REQUEST_MAX_RETRIES", "MLFLOW_HTTP_REQUEST_TIMEOUT"
    monkeypatch.delenv(retries, raising=False)
    monkeypatch.setenv(timeout, "77")
    level = logging.getLogger("mlflow").level
    with store.tracker_settings():
        assert (os.environ[retries], os.environ[timeout]) == ("0", "77")
    assert retries not in os.environ and logging.getLogger("mlflow").level == level


@pytest.mark.parametrize("name", ["a" * 249 + "/b", "a" * 248 + "/.b", "../a//b/"])
def test_a_key_is_one_that_mlflow_accepts_wherever_it_is_cut(name):
    assert len(key := runs._key(name)) <= 250 and not path_not_unique(key)


def test_what_is_too_long_for_mlflow_is_marked_as_cut():
    assert "-cut-" in runs._key("a" * 300) != runs._key("a" * 301)
    assert runs._text("x" * 10_000, 6000) == "x" * 5992 + "...[cut]"
