"""The train, validation and test splits, cut from the end of each series."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tftexp.data.config import DataConfig
from tftexp.data.panel import Panel
from tftexp.errors import InputError
from tftexp.text import format_list, pluralize

# By default, each held-out split takes at most this share of a typical series, and at least one horizon.
_HELD_OUT = 0.15


class Origins(NamedTuple):
    """The forecast origins (cutoffs) of a split, in order of series and then of time."""

    series: np.ndarray
    origin: np.ndarray
    """The index, within its series, of the first forecast step."""


@dataclass(frozen=True, eq=False)
class Splits:
    """Series s trains on steps before `train_end[s]`, is validated up to `test_start[s]`, and is tested on the rest."""

    train_end: np.ndarray
    test_start: np.ndarray
    validation: Origins
    test: Origins
    summary: str
    notices: list[str]
    """Names the series too short for a split. `load_panel` has already put these among the panel's notices."""


def split_panel(panel: Panel, config: DataConfig) -> Splits:
    """Split each series. The cutoffs depend on its length, the horizon and the counts of origins, not on a model."""
    horizon, lengths = panel.schema.horizon, np.asarray(panel.lengths)
    most_origins = max(1, int(_HELD_OUT * np.median(lengths) / horizon))
    built_in = panel.facts.get("built_in", False)
    # Few series need more origins for a steady score.
    n_test = 1 if built_in else min(most_origins, max(3, 12 // len(panel)))
    n_test = n_test if config.test_origins is None else config.test_origins
    n_validation = config.validation_origins or min(most_origins, max(2, 24 // len(panel)))

    least_train = max(horizon, 2)
    spare = np.maximum(lengths - least_train, 0) // horizon
    # Unless the user sets the counts, origins beyond the first of each split take at most half of a series.
    optional = np.minimum(spare, lengths // 2 // horizon)
    tests = np.minimum(
        n_test, spare - 1 if config.test_origins else np.maximum(optional - 1, np.where(spare > 1, 1, 0))
    ).clip(0)
    validations = np.minimum(
        n_validation,
        spare - tests if config.validation_origins else np.maximum(optional - tests, np.where(spare > 0, 1, 0)),
    )

    asked_test, asked_validation = min(n_test, config.test_origins or 1), config.validation_origins or 1
    needed = least_train + (asked_test + asked_validation) * horizon
    if lengths.max() < needed:
        raise InputError(
            f"The longest series, {panel.labels[lengths.argmax()]}, has {pluralize(lengths.max(), 'step')}, but "
            f"data.horizon={horizon} needs {needed}: {least_train} to train, {asked_validation * horizon} to validate "
            f"and {asked_test * horizon} to test. Lower data.horizon, data.validation_origins or data.test_origins "
            "(0 skips the test)."
        )
    test_start = lengths - tests * horizon
    train_end = test_start - validations * horizon
    validation, test = _origins(panel, train_end, validations), _origins(panel, test_start, tests)
    if not len(validation.series):
        raise InputError(
            "The validation period holds no observed target. Raise data.validation_origins, or set data.fill=zero "
            "if absent steps are zeros."
        )

    notices = []
    if len(short := np.flatnonzero(lengths < needed)):
        names = format_list([f"{panel.labels[series]} ({lengths[series]})" for series in short])
        notices.append(
            f"Too short to be scored in full, with {needed} steps needed: {pluralize(len(short), 'series')}, "
            f"still trained on and forecast. Steps found: {names}."
        )
    summary = (
        f"horizon {horizon}; from each series' end, test on up to {pluralize(tests.max(), 'origin')} "
        f"({pluralize(len(test.series), 'forecast')}), validate on up to {validations.max()} "
        f"({len(validation.series):,}), train on the {pluralize(train_end.sum(), 'step')} before"
    )
    return Splits(train_end, test_start, validation, test, summary, notices)


def _origins(panel: Panel, first: np.ndarray, counts: np.ndarray) -> Origins:
    """Back-to-back origins from `first`, without those whose whole horizon is a gap."""
    horizon = panel.schema.horizon
    series = np.repeat(np.arange(len(panel)), counts)
    origin = first[series] + (np.arange(len(series)) - (np.cumsum(counts) - counts)[series]) * horizon
    scored = ~np.isnan(panel.target[(panel.offsets[series] + origin)[:, None] + np.arange(horizon)]).all(axis=1)
    return Origins(series[scored], origin[scored])
