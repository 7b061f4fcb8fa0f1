"""A Lightning that lacks something tftexp relies on is refused before training, and the lists cannot go stale."""

import ast
import inspect
import re
import runpy
import sys
from importlib.metadata import requires
from types import SimpleNamespace

import lightning
import pytest
import torch
from packaging.requirements import Requirement

import tftexp
from tftexp.runner.rank.lightning import internals
from tftexp.runner.rank.lightning.trainer import make_trainer

CLASSES = [
    cls
    for name, module in sorted(sys.modules.items())
    if name.startswith("tftexp.runner.rank.lightning.")
    for _, cls in inspect.getmembers(module, inspect.isclass)
    if cls.__module__ == name
]


def lightning_bases(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("lightning.")]


@pytest.fixture
def new_trainer(tmp_path):
    """The constructor calls no collective, so a rank's plain facts are enough."""
    facts = {"rank": 0, "local_rank": 0, "world_size": 1, "device": torch.device("cpu"), "direction": "minimize"}
    trial = SimpleNamespace(
        _helper_state=SimpleNamespace(settings=None), dir=tmp_path, checkpoint_dir=tmp_path, **facts
    )
    return lambda: make_trainer(trial, "val_loss", None, None, (), True, {})


def refusal(missing):
    return pytest.raises(tftexp.InputError, match=rf"Lightning {lightning.__version__}, .*{missing}.*pip install")


def test_each_method_that_shadows_one_of_lightnings_is_marked_as_an_override():
    shadowing = {
        (cls, name)
        for cls in CLASSES
        for name, member in vars(cls).items()
        if isinstance(member, property) or (inspect.isfunction(member) and not name.startswith("__"))
        if any(name in vars(base) for base in lightning_bases(cls))
    }
    assert set(internals.overrides()) == shadowing
    assert "_make_closure" in {name for _, name in shadowing}


def test_a_lightning_without_any_one_overridden_method_is_refused(new_trainer):
    assert new_trainer().best_value is None
    for cls, name in list(internals.overrides()):
        with pytest.MonkeyPatch.context() as patch:
            for base in lightning_bases(cls):
                if name in vars(base):
                    patch.delattr(base, name)
            with refusal(rf"\.{name}\b"):
                new_trainer()


def test_the_list_of_private_attributes_has_all_that_the_source_uses():
    def private_attributes(source):
        nodes = ast.walk(ast.parse(source))
        return {node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)}

    used = private_attributes(inspect.getsource(internals))
    for cls in CLASSES:
        theirs = "".join(map(inspect.getsource, lightning_bases(cls)))
        own = private_attributes(inspect.getsource(cls))
        used |= {name for name in own if re.search(rf"(self\.|def ){name}\b", theirs)}
    listed = {name for path in internals.PRIVATE_ATTRIBUTES for name in path.split(".") if name.startswith("_")}
    # The last two belong to objects that only some fits have, and reading a missing one raises.
    assert used - {name for _, name in internals.overrides()} == listed | {"_experiment", "_forward_cache"}


def test_a_lightning_without_a_private_attribute_is_refused(new_trainer, monkeypatch):
    monkeypatch.delattr(internals.AutomaticOptimization, "_make_zero_grad_fn")
    with refusal("automatic_optimization._make_zero_grad_fn"):
        new_trainer()


def test_a_lightning_without_a_private_class_is_refused_on_import(monkeypatch):
    monkeypatch.delattr("lightning.pytorch.loops._FitLoop")
    with refusal("_FitLoop"):
        runpy.run_path(internals.__file__)


def test_the_fix_names_the_versions_that_the_package_requires():
    assert Requirement(internals._REQUIREMENT) in map(Requirement, requires("tftexp"))
