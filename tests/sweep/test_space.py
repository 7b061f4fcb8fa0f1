import math

import optuna
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra_plugins.hydra_optuna_sweeper._impl import create_optuna_distribution_from_override
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from tftexp import InputError
from tftexp.runner.sweep.grammar import parse_parameter
from tftexp.runner.sweep.space import Space
from tftexp.text import as_override_value


def space(specs, **base):
    return Space({name: parse_parameter(name, spec) for name, spec in specs.items()}, OmegaConf.create(base))


def draws(found, count=30):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    return [found.sample(study.ask()) for _ in range(count)]


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ("range(1, 4)", [1, 2, 3]),
        ("int(interval(1, 3))", [1, 2, 3]),
        ("choice('1', 'a b', true)", ["1", "a b", True]),
        ("[1,2],[3]", [[1, 2], [3]]),
        ([None, 0.5, (4, 4)], [None, 0.5, (4, 4)]),
        ("7", [7]),
    ],
)
def test_the_grammar_gives_exactly_these_values(spec, values):
    assert {repr(draw["x"]) for draw in draws(space({"x": spec}))} == set(map(repr, values))


@pytest.mark.parametrize(
    "spec",
    [
        *("range(1, 9, 2)", "range(9, 1, -3)", "range(5)", "range(0.1, 0.35, 0.1)", "range(1, 0, -0.25)"),
        *("float(range(1, 4))", "interval(0, 1)", "int(interval(1, 8))", "tag(log, interval(1e-4, 0.1))"),
        *("tag(log, int(interval(2, 64)))", "choice(a, 1, 2.5)", "sort(3, 1, 2)"),
    ],
)
def test_the_grammar_means_what_it_means_to_hydra_optuna_sweeper(spec):
    theirs = create_optuna_distribution_from_override(OverridesParser.create().parse_override(f"x={spec}"))
    assert parse_parameter("x", spec).distribution == theirs


def test_grids_hold_every_value_and_refuse_a_continuous_range():
    found = space({"a": "range(0.1, 0.35, 0.1)", "b": "x,y"})
    assert (found.size(), found.grid()) == (6, {"a": [0.1, 0.2, 0.3], "b": ("x", "y")})
    continuous = space({"lr": "tag(log, interval(1e-4, 1e-1))"})
    assert continuous.size() == math.inf
    with pytest.raises(InputError, match="continuous range of lr"):
        continuous.grid()


def test_a_conditional_parameter_is_drawn_only_where_it_applies():
    momentum = {"space": "interval(0.5, 0.9)", "when": {"optimizer": "sgd"}}
    drawn = draws(space({"momentum": momentum, "optimizer": "adam,sgd"}))
    assert {(draw["optimizer"], "momentum" in draw) for draw in drawn} == {("adam", False), ("sgd", True)}
    assert draws(space({"momentum": momentum}, optimizer="adam"), 1) == [{}]
    assert {"optimizer": "sgd", "momentum": 0.9} in space({"momentum": momentum, "optimizer": "adam,sgd"}).extremes()


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ({"x": "glob(*)"}, "Cannot search x=glob"),
        ({"x": "interval(1)"}, "Cannot search x=interval"),
        ({"x": "tag(log, interval(0, 1))"}, "Cannot search x=tag"),
        ({"x": "range(3, 1)"}, "holds no value"),
        ({"x": []}, "Cannot search x="),
        ({"x": {"space": "1,2", "if": {}}}, "write a condition as"),
        ({"x": {"space": "1,2", "when": {"typo": 1}}}, "names typo"),
        ({"x": {"space": "1,2", "when": {"y": "c"}}, "y": "a,b"}, "never holds"),
        ({"x": {"space": "1,2", "when": {"y": 1}}, "y": {"space": "1,2", "when": {"x": 1}}}, "depend on each other"),
    ],
)
def test_a_bad_space_is_refused(specs, message):
    with pytest.raises(InputError, match=message):
        space(specs)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text("ab1.e-/ ,'\"\\=[]{}:é") | st.sampled_from(["true", "NULL", "inf"]) | st.floats(-1e9, 1e9) | st.none())
def test_a_value_survives_being_an_override(value):
    parsed = OverridesParser.create().parse_override(f"x={as_override_value(value)}").value()
    assert (type(parsed), parsed) == (type(value), value)
