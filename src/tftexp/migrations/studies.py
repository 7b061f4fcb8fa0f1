"""The study's record as earlier versions stored it."""

import ast
import json
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

_FORECASTER = "tftexp.forecast.pipeline.task:ForecastTask"
_BEFORE_RECIPE_2 = {"model.effects": "auto", "model.inputs": "plain", "model.context_factor": 1.0}
_FIRST_DEFAULTS = {
    "hydra/sweeper/sampler/tpe": {
        "_target_": "optuna.samplers.TPESampler",
        "seed": None,
        "n_startup_trials": 4,
        "constant_liar": True,
    },
    "hydra/sweeper/pruner/median": {"_target_": "optuna.pruners.MedianPruner", "n_startup_trials": 2},
}
_RANGE = re.compile(r"(?P<log>log )?interval\((?P<low>\S+), (?P<high>\S+)\)(?: step (?P<step>\S+))?")


def record_1_to_2(record: dict[str, Any], marker: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 has the space as text, and only some of the settings. `marker` is the content of sweep.json."""
    if "config" not in record:
        return record
    record, defaults = dict(record), record.get("defaults", {})
    record.pop("defaults", None)
    texts = {name.removeprefix("the space of "): text for name, text in record["space"].items()}
    families = _parse("model", texts["model"]).get("choices", []) if "model" in texts else []
    record["space"] = {name: _parameter(name, text, families) for name, text in texts.items()}
    directions = record["facts"]["the direction"].split(", ")
    record["sweeper"] = {"direction": directions[0] if len(directions) == 1 else directions}
    # Version 0.1 recorded no defaults. Only its grid template, which has no range, chose another sampler and pruner.
    has_range = any("low" in parameter for parameter in record["space"].values())
    built_in = defaults or (_FIRST_DEFAULTS if has_range else {})
    for part, path in (("sampler", "hydra/sweeper/sampler/tpe"), ("pruner", "hydra/sweeper/pruner/median")):
        if path in built_in:
            record["sweeper"][part] = built_in[path]
    if record["facts"]["the task"] == "ForecastTask":
        record = _with_stages(record, families, defaults)
    has_shares = any(parameter["key"] != name for name, parameter in record["space"].items())
    record["schedule"] = {
        "n_trials": marker.get("n_trials"),
        "listed": False,
        "enqueue": [],  # The study has them as waiting trials.
        "shares": [_share(family, record["config"], defaults) for family in families] if has_shares else [],
    }
    return record


def record_2_to_3(record: dict[str, Any], marker: Mapping[str, Any]) -> dict[str, Any]:
    """Without the settings of how the ensemble's weights and the calibration's slope were fitted."""
    names = ("weights.shrinkage", "weights.most_periods", "weights.step", "calibration.shape_prior")
    return _without(record, {f"finish.rules.{name}" for name in names})


def record_3_to_4(record: dict[str, Any], marker: Mapping[str, Any]) -> dict[str, Any]:
    """Without two rules of the linear forecast, and with two settings at the values that were implied."""
    record = _without(record, {"base.regression.recency", "base.regression.growth_ridge"})
    beside = {"base.regressors.growth_limit": ("growth", True), "features.trees.neighbours": ("major_covariates", 1000)}
    added = {
        f"{key.rpartition('.')[0]}.{name}": value
        for key in record.get("config", ())
        for old, (name, value) in beside.items()
        if key.endswith(old)
    }
    return record | {"config": record["config"] | added} if added else record


def _without(record: dict[str, Any], gone: set[str]) -> dict[str, Any]:
    if "config" not in record:
        return record
    config = {key: value for key, value in record["config"].items() if key.rpartition("/")[2] not in gone}
    return record | {"config": config}


def _with_stages(record: dict[str, Any], families: list[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """What were constants then are settings now."""
    frozen = json.loads((resources.files("tftexp.migrations") / "implied.json").read_text("utf-8"))
    facts, config = {"model.quantiles": [], **record["facts"]}, record["config"]
    is_first_recipe = facts.pop("data.recipe", 1) == 1
    version = "_v1" if is_first_recipe else ""
    stages = {"base": frozen[f"base{version}"], "scaler": frozen["scaler"], "features": frozen[f"features{version}"]}
    implied = _flat({**stages, "trainer": frozen["trainer"]})
    if is_first_recipe:
        implied |= {**_BEFORE_RECIPE_2, "model.family": "tft", "trainer.length_factor": 1.0}
    for prefix in ("", *(f"{family}/" for family in families)):
        is_trees = config.get(f"{prefix}model.family") == "lightgbm"
        implied |= _flat({**frozen["model"], **(frozen["lightgbm"] if is_trees else {})}, f"{prefix}model.")
    choices = {group: stage["name"] for group, stage in stages.items()}
    built_in_models = [path.partition("/")[2] for path in defaults if re.match("model/(?!base_)", path)]
    if config.get("model.family") in built_in_models:
        choices["model"] = config["model.family"]
    config = implied | config
    if re.match(r"tftexp\.(tft|pipeline)\.task\b", config.get("task.function", "")):
        config["task.function"] = _FORECASTER
    return record | {"facts": facts, "config": config, "choices": choices}


def _share(family: str, config: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    search = defaults.get(f"model/{family}", {}).get("search")
    search = search if isinstance(search, dict) else {}
    own = {key.partition("/")[2]: value for key, value in config.items() if key.startswith(f"{family}/")}
    configured = {key: {**config, **own}.get(key) for key in search.get("params", ())}
    first = [configured, *({**configured, **changes} for changes in search.get("enqueue", ()))]
    return {"n_trials": search.get("n_trials", 8), "first": first, "fixed": {"model": family}}


def _parameter(name: str, text: str, families: list[str]) -> dict[str, Any]:
    family, _, key = name.partition("/")
    if family not in families:
        return _parse(name, text)
    parameter = _parse(key, text)
    return parameter | {"when": {"model": [family], **parameter["when"]}}


def _parse(key: str, text: str) -> dict[str, Any]:
    values, _, condition = text.partition(" when {")
    parameter = {"key": key, "when": _literal("{" + condition, {}) if condition else {}, "containers": {}}
    if interval := _RANGE.fullmatch(values):
        low, high, step = (_literal(interval[part] or "None", None) for part in ("low", "high", "step"))
        return parameter | {"low": low, "high": high, "step": step, "log": bool(interval["log"]), "listed": bool(step)}
    return parameter | {"choices": _literal(f"[{values.removeprefix('choice(')[:-1]}]", [values]), "listed": True}


def _literal(text: str, fallback: Any) -> Any:
    """Python's API allowed any object as a choice. Such a space is always given again, and never read back."""
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError):
        return fallback


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
