"""surface.txt lists what programs and commands may rely on. A line that has been released is never changed."""

import contextlib
import inspect
import os
import pkgutil
import re
import sys
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf
from support import ROOT

import tftexp
from tftexp import app, cli
from tftexp.runner.hydra.config import PRUNERS
from tftexp.runner.rank.lightning.trainer import TrialTrainer
from tftexp.runner.rank.sharding import ShardedLoader
from tftexp.runner.sweep.history import read_history
from tftexp.runner.sweep.snapshot import flatten

RECORDED = Path(__file__).with_name("surface.txt").read_text().splitlines()
TEMPLATES = sorted(path.stem for path in ROOT.glob("multirun_templates/*.yaml"))


def arguments(function):
    """Each with its place if it may be given by position, and its default."""
    named = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for place, one in enumerate(named):
        text = str(one.replace(annotation=one.empty))
        yield f"{place}: {text}" if one.kind == one.POSITIONAL_OR_KEYWORD else text


def python_names():
    for name in tftexp.__all__:
        public = getattr(tftexp, name)
        own = vars(public) if inspect.isclass(public) else {}
        if name in ("PruningCallback", "Trainer"):  # Their methods are Lightning's.
            own = {}
            yield from (f"{name}({text})" for text in arguments(public.__init__))
        members = {f"{name}.{key}": getattr(public, key) for key in own if not key.startswith("_")}
        yield from (f"{name}.{key}" for key in getattr(public, "__dataclass_fields__", ()))
        if name == "FitResult":
            yield from (f"{name}.{key}" for key in public.__annotations__)
        for path, member in {name: public, **members}.items():
            yield path
            yield from (
                f"{path}({text})"
                for text in (arguments(member) if inspect.isroutine(member) and callable(member) else ())
            )
    yield from (f"Trial.{key}" for key in re.findall(r"self\.([a-z]\w*)[ :]", inspect.getsource(tftexp.Trial.__init__)))
    yield from (f"Trial.trainer().{key}" for key in vars(TrialTrainer) if key.startswith("best_"))
    yield from (f"Trial.shard().{key}" for key in vars(ShardedLoader) if not key.startswith("_"))


def composed(*overrides):
    app.register_configs()
    with hydra.initialize_config_module("tftexp.conf"):
        return OmegaConf.to_container(hydra.compose("config", list(overrides), return_hydra_config=True))


def config_keys():
    config = composed()
    settings = config.pop("hydra")
    config["model"]["search"] = None  # Its content is in `built_in_spaces`.
    yield from flatten(config)
    yield from (f"hydra.{name}.{key}" for name in ("sweeper", "launcher") for key in settings[name] if key[0] != "_")
    yield from (f"hydra/sweeper/pruner={name}" for name in PRUNERS)
    for group in ("data", "experiment"):
        yield from (f"{group}={path.stem}" for path in ROOT.glob(f"conf/{group}/*.yaml"))


def built_in_spaces():
    """Those that the first release's sweeps keep, and today's. Only today's lines may be replaced."""
    kept = read_history().unrecorded_defaults
    for name in ["", *(f"template={name}" for name in TEMPLATES)]:
        config, old = composed(*name.split()), kept[name.replace("=", "/") or "search/tftexp/tft"]["hydra"]["sweeper"]
        today = config["hydra"]["sweeper"]["params"] or config["model"]["search"]["params"]
        for when, params in (("", old.get("params") or old["default_params"]), ("today ", today)):
            for key, space in flatten(params).items():
                yield f"{when}{name or 'the default sweep'} searches {key}: {space}"


def stored_names():
    """Import paths that are written into users' files: configs, MLflow models, pickles and installed scripts."""
    config = composed()
    paths = [config["task"]["function"], *(config["hydra"][name]["_target_"] for name in ("sweeper", "launcher"))]
    paths += ["tftexp.tft.serving._load_pyfunc", "tftexp.rank.reduction._unwrapped"]
    paths += ["tftexp.app.main", "tftexp.cli:main", "tftexp.conf"]
    for path in paths:
        assert pkgutil.resolve_name(path).__name__.rpartition(".")[2] == re.split("[.:]", path)[-1]
        yield f"stored name {path}"


def flags(monkeypatch, capsys):
    for command in ("check", "doctor", "forecast", "score", "status", "ui", "update"):
        monkeypatch.setattr(sys, "argv", ["tftexp", command, "--help"])
        with contextlib.suppress(SystemExit):
            cli.main()
        options = re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.MULTILINE)
        yield from (f"tftexp {command} {flag}" for flag in re.findall(r"--?[a-z][\w-]*", " ".join(options)))


@pytest.mark.slow
def test_the_public_surface_is_the_recorded_one(monkeypatch, capsys):
    found = sorted({*python_names(), *config_keys(), *built_in_spaces(), *stored_names(), *flags(monkeypatch, capsys)})
    if os.environ.get("TFTEXP_RECORD_SURFACE"):  # Adds the new lines. It removes none, so a loss still fails.
        RECORDED[:] = sorted({*RECORDED, *found})
        Path(__file__).with_name("surface.txt").write_text("\n".join(RECORDED) + "\n")
    assert found == RECORDED


@pytest.mark.parametrize("name", tftexp.__all__)
def test_each_public_name_is_documented(name):
    assert getattr(tftexp, name).__doc__ and f"`{name}`" in (ROOT / "docs" / "reference.md").read_text()
