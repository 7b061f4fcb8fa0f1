"""Schemas and prepared data as earlier versions stored them. Their rules are frozen here."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml


def schema_1_to_2(schema: dict[str, Any]) -> dict[str, Any]:
    return schema | {"recipe": 1, "week_label": None}


def schema_2_to_3(schema: dict[str, Any]) -> dict[str, Any]:
    """Both recipes gave each series its own calendar and summed unfinished steps.

    Recipe 1 also read no marks beside a number. Its calendar, which names no holiday, is in the schema already.
    """
    kept = {key: value for key, value in schema.items() if key != "recipe"}
    implied = {"number_marks": schema["recipe"] > 1, "split": "series", "whole_steps": False}
    implied["longest_break"] = 2**31  # It was not recorded, so only a silence that is long in any table ends a series.
    return kept | {"reading": schema["reading"] | implied}


def schema_3_to_4(schema: dict[str, Any]) -> dict[str, Any]:
    """Each spelling of an id or a category was a label of its own."""
    return schema | {"reading": schema["reading"] | {"spellings": "keep"}}


def panel_1_to_2(panel: dict[str, Any]) -> dict[str, Any]:
    return {"newcomers": [], **panel}


def data_settings(sweep: Path) -> dict[str, Any] | None:
    """Those of the sweep's last trial, or of the single run."""
    trials = sorted(sweep.glob("[0-9]*/config.yaml"), key=lambda file: (len(file.parent.name), file))
    files = [file for file in (sweep / "config.yaml", *trials) if file.is_file()]
    if not files:
        return None
    settings = dict(yaml.safe_load(files[-1].read_text(encoding="utf-8"))["data"])
    return settings | {"fill": None} if settings["fill"] == "mask" else settings  # That was the default.


def split_arrays(
    folder: Path,
    arrays: Mapping[str, np.ndarray],
    settings: Mapping[str, Any],
    days: float,
    cutoff: int | None,
) -> dict[str, np.ndarray]:
    """The splits, which those versions worked out at each start.

    `folder` has panel.json, `days` is the length of a step, and `cutoff` is the point of `data.test_start`.
    `arrays` has the panel's `starts`, `lengths` and `offsets`, and which of its rows are `scored`.
    """
    panel = json.loads((folder / "panel.json").read_text(encoding="utf-8"))
    horizon, starts, lengths = panel["schema"]["horizon"], arrays["starts"], arrays["lengths"]
    size, least_train, built_in = len(lengths), max(horizon, 2), panel["facts"].get("built_in", False)
    asked_tests, asked_validations = settings.get("test_origins"), settings.get("validation_origins")
    is_later = panel["schema"].get("recipe", 1) > 1
    spreads = cutoff is not None or (is_later and not built_in)
    typical = np.median(lengths if cutoff is None else np.minimum(cutoff - starts, lengths)[starts < cutoff])

    def spread(least: int, least_origins: int) -> tuple[int, int]:
        horizons = int(0.15 * typical / horizon)
        if days and (year := math.ceil(364 / (days * horizon))) * horizon <= 0.21 * typical:
            horizons = year
        origins = max(least, min(120, 20_000 // horizon) // size)
        if horizons <= least or origins < least_origins or not spreads:
            return least, 1
        stride = max(1, round(horizons / origins))
        whole_weeks = days and round(stride * horizon * days, 6) % 7 == 0 and round(horizon * days, 6) % 7 != 0
        return horizons, stride + bool(whole_weeks)

    def windows(first: np.ndarray, counts: np.ndarray, stride: int, staggered: bool, least: int) -> np.ndarray:
        series = np.repeat(np.arange(size), counts)
        from_last = np.cumsum(counts)[series] - 1 - np.arange(len(series))
        origins = first[series] + (counts[series] - 1 - from_last) * horizon
        chosen = (from_last - staggered * series) % np.minimum(stride, counts[series]) == 0
        pairs = np.stack([series, origins])[:, chosen & (origins >= least) & (origins < lengths[series])]
        rows = (arrays["offsets"][pairs[0]] + pairs[1])[:, None] + np.arange(horizon)
        return pairs[:, arrays["scored"][rows].any(axis=1)]

    most = max(1, int(0.15 * typical / horizon))
    n_validation, validation_stride = (
        (asked_validations, 1) if asked_validations else spread(min(most, max(2, 24 // size)), 0)
    )
    if cutoff is None:
        n_test = 1 if built_in else min(most, max(3, 12 // size))
        n_test = min(n_test, max(1, 1_000_000 // (size * horizon))) if is_later else n_test
        n_test, test_stride = spread(n_test, 8) if asked_tests is None else (asked_tests, 1)
        spare = np.maximum(lengths - least_train, 0) // horizon
        optional = np.minimum(spare, lengths // 2 // horizon)
        tests = np.minimum(n_test, spare - 1 if asked_tests else np.maximum(optional - 1, spare > 1)).clip(0)
        room = spare - tests if asked_validations else np.maximum(optional - tests, spare > 0)
        validations, test_start = np.minimum(n_validation, room), lengths - tests * horizon
    else:
        n_test, test_stride = asked_tests or (int((starts + lengths).max()) - cutoff) // horizon, 1
        tests, validations, test_start = np.full(size, n_test), np.full(size, n_validation), cutoff - starts
    train_end = test_start - validations * horizon
    validation = windows(train_end, validations, validation_stride, cutoff is None, least_train)
    if spreads and not asked_validations:
        validation = validation[:, np.sort(np.random.default_rng(0).permutation(validation.shape[1])[:2048])]
    return {
        "train_end": train_end.clip(0, lengths),
        "test_start": test_start.clip(0, lengths),
        "ends_before_test": np.zeros(size, np.int64),
        "validation": validation,
        "test": windows(test_start, tests, test_stride, False, 1),
    }
