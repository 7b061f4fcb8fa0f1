"""surface.txt lists what programs and commands may rely on. A line that has been released is never changed."""

import contextlib
import inspect
import re
import sys
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf
from support import ROOT

import tftexp
from tftexp import app, cli
from tftexp.plugins.config import PRUNERS
from tftexp.rank.lightning.trainer import TrialTrainer
from tftexp.rank.sharding import ShardedLoader
from tftexp.sweep.snapshot import flatten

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
        members = {f"{name}.{key}": getattr(public, key) for key in own if not key.startswith("_")}
        yield from (f"{name}.{key}" for key in getattr(public, "__dataclass_fields__", ()))
        for path, member in {name: public, **members}.items():
            yield path
            yield from (f"{path}({text})" for text in (arguments(member) if inspect.isroutine(member) else ()))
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
    yield from flatten(config)
    yield from (f"hydra.{name}.{key}" for name in ("sweeper", "launcher") for key in settings[name] if key[0] != "_")
    yield from (f"hydra/sweeper/pruner={name}" for name in PRUNERS)
    yield from (f"data={path.stem}" for path in ROOT.glob("conf/data/*.yaml"))


def built_in_spaces():
    """A sweep does not resume under another space, so changing one of these needs a migration."""
    for overrides in [[], *([f"template={name}"] for name in TEMPLATES)]:
        sweeper = composed(*overrides)["hydra"]["sweeper"]
        for key, space in flatten(sweeper["params"] or sweeper["default_params"]).items():
            yield f"{''.join(overrides) or 'the default sweep'} searches {key}: {space}"


def flags(monkeypatch, capsys):
    for command in ("check", "forecast", "ui"):
        monkeypatch.setattr(sys, "argv", ["tftexp", command, "--help"])
        with contextlib.suppress(SystemExit):
            cli.main()
        options = re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.MULTILINE)
        yield from (f"tftexp {command} {flag}" for flag in re.findall(r"--?[a-z][\w-]*", " ".join(options)))


def test_the_public_surface_is_the_recorded_one(monkeypatch, capsys):
    found = sorted({*python_names(), *config_keys(), *built_in_spaces(), *flags(monkeypatch, capsys)})
    assert found == RECORDED


@pytest.mark.parametrize("name", tftexp.__all__)
def test_each_public_name_is_documented(name):
    assert getattr(tftexp, name).__doc__ and f"`{name}`" in (ROOT / "docs" / "reference.md").read_text()
