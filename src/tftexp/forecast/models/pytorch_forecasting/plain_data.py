"""Normalizers, encoders and scalers as JSON values, so that a saved model needs no pickle."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator

from tftexp.errors import InputError


def to_plain(value: Any, *, fitted: bool = True) -> Any:
    """Without `fitted`, an estimator keeps its arguments and loses what it has learnt."""

    def plain(part: Any) -> Any:
        return to_plain(part, fitted=fitted)

    if isinstance(value, np.ndarray | np.floating | torch.Tensor):
        return {"_array_": value.tolist(), "dtype": np.asarray(value).dtype.str}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [plain(part) for part in value]
    if isinstance(value, tuple):
        return {"_tuple_": plain(list(value))}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.endswith("_") for key in value):
            return {key: plain(part) for key, part in value.items()}
        return {"_pairs_": plain([list(pair) for pair in value.items()])}
    if isinstance(value, pd.DataFrame):
        return {"_table_": plain(value.to_dict("tight"))}
    if isinstance(value, BaseEstimator):
        learnt = {name: plain(part) for name, part in vars(value).items() if fitted and name.endswith("_")}
        return {"_target_": public_name(type(value)), "arguments": plain(value.get_params(False)), "learnt": learnt}
    return {"_target_": public_name(value)}


def from_plain(data: Any) -> Any:
    """It imports each `_target_`, so the caller must trust them."""
    if isinstance(data, list):
        return [from_plain(part) for part in data]
    if not isinstance(data, dict):
        return np.nan if data != data else data  # An encoder finds its NaN by identity.
    if "_tuple_" in data:
        return tuple(from_plain(data["_tuple_"]))
    if "_pairs_" in data:
        return dict(from_plain(data["_pairs_"]))
    if "_array_" in data:
        return np.array(data["_array_"], data["dtype"])[()]
    if "_table_" in data:
        return pd.DataFrame.from_dict(from_plain(data["_table_"]), "tight")
    if "_target_" not in data:
        return {key: from_plain(part) for key, part in data.items()}
    named = pkgutil.resolve_name(data["_target_"])
    if "arguments" not in data:
        return named
    estimator = named(**from_plain(data["arguments"]))
    vars(estimator).update({name: from_plain(part) for name, part in data["learnt"].items()})
    return estimator


def public_name(thing: Any) -> str:
    """The shortest path that imports a class or function. Longer ones are private, and move between versions."""
    modules = str(getattr(thing, "__module__", "")).split(".")
    for depth in range(1, len(modules) + 1) if modules != ["__main__"] else ():
        name = ".".join([*modules[:depth], getattr(thing, "__name__", "")])
        with suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(name) is thing:
                return name
    raise InputError(
        f"A saved model cannot name {thing!r}. Use plain values, scikit-learn's or pytorch-forecasting's scalers, or "
        "a class or function at the top of a module that can be imported."
    )
