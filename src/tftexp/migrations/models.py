"""Saved models: each member's model.json, and the forecaster.json around them.

Up to version 2 the code held the numbers that a forecast depends on. implied.json has them, and none may change.
"""

import json
from pathlib import Path
from typing import Any

from tftexp.files import Format

Json = dict[str, Any]
_DERIVED = {
    "effect of known inputs": "effect",
    "in earlier cycles": "long_cycle",
    "length of history": "history",
    "last value": "lags",
}


def implied(name: str) -> Json:
    return json.loads(Path(__file__).with_name("implied.json").read_text(encoding="utf-8"))[name]


def _model_v1_to_v2(content: Json) -> Json:
    return {"family": "tft", "mean": None, **content}


def _model_v2_to_v3(content: Json) -> Json:
    kept: Json = {key: content[key] for key in ("family", "config", "error_quantiles", "sha256") if key in content}
    kept["mean"] = content["mean"] and {"weights": content["mean"], "rules": implied("model")["mean"]}
    if content["family"] == "linear":
        return kept | {"family": "none", "encoding": {"base": _base(content)}}
    if "encoding" not in content:
        return kept
    old, base = content["encoding"], _base(content["encoding"])
    encoding = {
        "context_length": old["encoder_length"],
        "horizon": old["horizon"],
        "target": old["target"],
        "reals": old["numbers"],
        "categoricals": old["categories"],
        "derived": ["base", "season_earlier", *(_DERIVED[name] for name in old.get("derived", ()) if name in _DERIVED)],
        "extra": [],
        "base": base,
        "scaler": implied("scaler"),
        "features": implied("features" if base["name"] == "linear" else "features_v1"),
    }
    return kept | {"encoding": encoding}


def _model_v3_to_v4(content: Json) -> Json:
    """A linear forecast has its weights, so no forecast depends on these two rules by which they were fitted."""
    base = content.get("encoding", {}).get("base", {})
    if base.get("name") not in ("linear", "linear_v1"):
        return content
    regression = {key: value for key, value in base["regression"].items() if key not in ("recency", "growth_ridge")}
    base = base | {"regression": regression, "regressors": base["regressors"] | {"growth": True}}
    return content | {"encoding": content["encoding"] | {"base": base}}


def _base(old: Json) -> Json:
    if "effects" not in old:
        return implied("base_v1") | {"weights": old["weights"]}
    learnt = {key: old[key] for key in ("weights", "effects", "usual_season", "usual_noise")}
    return implied("base") | {
        "kind": "auto",
        "outline": None,
        "learnt": learnt | {"long_cycle": old["learnt_long_cycle"]},
    }


def _forecaster_v1_to_v2(content: Json) -> Json:
    """Version 1 has one TFT for each of `trials`. Its median was the first one's linear forecast."""
    unknown = {"weights": None, "bounds": [None, None], "trained_until": None, "errors": False}
    median = content["linear_median"] and "members/0"
    calibration = content["calibration"] | {"slope": 0.0, "skew": 0.0, "keeps_bounds": False}
    parts = {"members": len(content["trials"]), "median": median, "calibration": calibration}
    return content | unknown | parts | {"training": {}, "ranges": {}}


def _forecaster_v2_to_v3(content: Json) -> Json:
    median = "median" if content["median"] is True else content["median"] or None
    return content | {"median": median, "rules": implied("finish")["rules"]}


def _forecaster_v3_to_v4(content: Json) -> Json:
    """A range also has the covariate's least size above zero, which is known only if it was always positive."""
    return content | {"ranges": {name: [low, high, max(low, 0.0)] for name, (low, high) in content["ranges"].items()}}


def _forecaster_v4_to_v5(content: Json) -> Json:
    """The model has its weights and its slope, so no forecast depends on the numbers by which they were chosen."""
    calibration = {key: value for key, value in content["rules"]["calibration"].items() if key != "shape_prior"}
    return content | {"rules": content["rules"] | {"weights": {}, "calibration": calibration}}


def _forecaster_v5_to_v6(content: Json) -> Json:
    return content | {"rules": content["rules"] | {"sparse_steps": 0}}


MODEL = Format("A model", (_model_v1_to_v2, _model_v2_to_v3, _model_v3_to_v4))
FORECASTER = Format(
    "A forecaster",
    (_forecaster_v1_to_v2, _forecaster_v2_to_v3, _forecaster_v3_to_v4, _forecaster_v4_to_v5, _forecaster_v5_to_v6),
)
