"""Secrets reach the task, and nothing that is stored or shown."""

import hashlib
import os
import signal
from pathlib import Path

import pytest
from support import TRAIN, files_in, read_trials, started, train, wait_for

import tftexp
from tftexp import redaction
from tftexp.redaction import redact, redact_data, remember_secrets

TASK = """
import hashlib, logging, os, time
from pathlib import Path

def task(cfg, trial):
    print("connecting with", cfg.api_key)
    logging.getLogger().warning("with %s", cfg.nested.url)
    os.system(f"echo from a child: {cfg.api_key}")
    trial.set_user_attr("used", cfg.api_key)
    Path(f"seen-{trial.number}-{trial.rank}").write_text(hashlib.sha256(cfg.api_key.encode()).hexdigest())
    Path(trial.checkpoint_dir, "saved").write_text(str(trial.config))
    trial.report(1.0, 0)
    if trial.number == 0:
        raise ConnectionError(f"{cfg.nested.url} refused {cfg.api_key}")
    while not Path("open").exists():
        time.sleep(0.05)
"""


@pytest.fixture(autouse=True)
def _forget_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_stand_ins", {})


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://me:p@ss@db:5432/x", "postgresql://me:***@db:5432/x"),
        ("postgresql://me:a/b@db/x", "postgresql://me:***@db/x"),
        ("redis://:secret@db", "redis://:***@db"),
        ("https://a-token@host/x", "https://***@host/x"),
        ("https://host/x?access_token=0123456789&page=2", "https://host/x?access_token=***&page=2"),
        ("https://host/x?X-Amz-Signature=abc", "https://host/x?X-Amz-Signature=***"),
        ("a 'mysql://db/x?user=me&password=abc&ssl=1'", "a 'mysql://db/x?user=me&password=***&ssl=1'"),
        ("host=db sslpassword=abc", "host=db sslpassword=***"),
        *(
            (text, text)
            for text in (
                "http://127.0.0.1:5000/a@b",
                "sqlite:////data/me@home/x.db",
                "postgresql://me:${oc.env:PW}@db/x",
                "pad_token=[PAD] loss_per_token=0.25",
            )
        ),
    ],
)
def test_secrets_are_masked_and_nothing_else(text, shown):
    assert redact(text) == shown


def test_a_value_is_a_secret_by_its_name_or_by_coming_from_the_environment(monkeypatch, tmp_path):
    for name, value in {"A": "from-the-environment", "B": str(tmp_path), "C": "32"}.items():
        monkeypatch.setenv(name, value)
    config = {"licence": "${oc.env:A}", "root": "${oc.env:B}", "size": "${oc.env:C}", "db": {"password": "hunter2"}}
    remember_secrets(config)
    resolved = {"licence": "from-the-environment", "root": str(tmp_path), "size": "32", "db": {"password": "hunter2"}}
    assert redact_data(resolved) == {**resolved, "licence": "${oc.env:A}", "db": {"password": "***"}}
    assert redact("hunter2 is not from-the-environment") == "*** is not ${oc.env:A}"


def test_secrets_cannot_be_the_choices_of_a_search():
    with pytest.raises(tftexp.InputError, match="hold a secret"):
        tftexp.tune(lambda cfg, trial: 0, {"api_key": ["PLANTED-1", "PLANTED-2"]}, dir="out", mlflow=False)
    assert not any(b"PLANTED" in content for content in files_in(".").values())


@pytest.mark.slow
def test_every_rank_gets_the_secret_and_a_resume_reads_it_again(new_store, tmp_path):
    Path("job.py").write_text(TASK)
    words = ["-m", "task=job.py:task", "+api_key=${oc.env:KEY}", "+nested.url='https://PLANTED-url@host.invalid/x'"]
    words += ["+x=1,2", "ddp.nproc=2", "hydra.sweep.dir=out", f"mlflow.tracking_uri={new_store(tmp_path)}"]
    with started([*TRAIN, *words], ".", env=os.environ | {"KEY": "PLANTED-first"}) as first:
        wait_for(lambda: Path("seen-1-0").exists() and Path("seen-1-1").exists(), "the second trial")
        first.send_signal(signal.SIGINT)
        first.wait(60)
        output = first.output()
    Path("open").touch()
    done = train(*words, cwd=".", env=os.environ | {"KEY": "PLANTED-second"})
    assert done.returncode == 0, done.stdout + done.stderr
    assert [row["state"] for row in read_trials("out")] == ["FAIL", "COMPLETE"]

    seen = [[Path(f"seen-{trial}-{rank}").read_text() for rank in (0, 1)] for trial in (0, 1)]
    assert seen == [[sha256(secret)] * 2 for secret in ("PLANTED-first", "PLANTED-second")]
    assert "api_key: ${oc.env:KEY}" in Path("out/1/config.yaml").read_text()
    assert "PLANTED" not in output + done.stdout + done.stderr
    assert [name for name, content in files_in(".").items() if b"PLANTED" in content] == []


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()
