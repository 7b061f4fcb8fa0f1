import gc
import subprocess
import sys

import psutil
import pytest

from tftexp.runner.sweep.tracking.provenance import source_tags

COMMIT = "mlflow.source.git.commit"


def git(*words):
    return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words], text=True)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setattr(sys, "argv", ["tftexp"])


@pytest.fixture
def commit(in_an_empty_folder):
    git("init", "--quiet")
    git("commit", "--quiet", "--allow-empty", "--message", "first")
    return git("rev-parse", "HEAD").strip()


def test_reading_the_commit_leaves_no_process_behind(commit):
    before = set(psutil.Process().children())
    gc.disable()  # A collection would end a process that was only forgotten.
    try:
        assert source_tags()[COMMIT] == commit
        assert set(psutil.Process().children()) <= before
    finally:
        gc.enable()


def test_an_ignored_folder_has_no_commit(commit, tmp_path, monkeypatch):
    (tmp_path / ".gitignore").write_text("scratch\n")
    for name, expected in {"code": commit, "scratch": None}.items():
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        assert source_tags().get(COMMIT) == expected


def test_there_is_no_commit_outside_a_repository_or_before_the_first():
    assert COMMIT not in source_tags()
    git("init", "--quiet")
    assert COMMIT not in source_tags()


def test_git_need_not_be_installed(commit, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert COMMIT not in source_tags()
