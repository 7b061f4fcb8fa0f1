"""Gradient-boosted trees: one LightGBM model over all series and steps of the horizon."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tftexp.config import require
from tftexp.forecast.models.config import CorrectingConfig
from tftexp.forecast.models.family import Family

if TYPE_CHECKING:
    from tftexp.forecast.models.base import ForecastModel, LoadOptions


@dataclass
class Boosting:
    huber: float = 0.25
    """The loss is quadratic up to this error, in the scaler's units."""
    max_bin: int = 63
    least_gain: float = 0.003
    """Each doubling of the rounds must save this share of the validation loss."""
    target_limit: float = 30.0
    """The scaled target is cut off here."""
    steps_per_window: int = 8
    """The steps of the horizon that are drawn from each window."""
    rows_per_point: int = 8
    """A small table gives at most this many examples for each of its steps."""
    recency: float = 0.7
    """Origins are drawn as a uniform number to this power, which favours later ones."""
    late: float = 0.7
    """The spread is fitted to errors after this share of each series, made by trees that have not seen those steps."""
    held_out_rounds: float = 0.3
    """Those trees get this share of the rounds."""
    spread_rounds: int = 60
    spread_leaves: int = 15
    spread_leaf_rows: int = 200
    spread_rate: float = 0.08
    update_rows: float = 0.25
    """An update draws this share of the examples."""
    update_rounds: int = 30
    update_recency: float = 0.3


@dataclass
class LightGBMConfig(CorrectingConfig):
    family: str = "lightgbm"
    search: Any = "lightgbm"
    num_iterations: int = 800
    """The most boosting rounds. Validation chooses among all, a half, a quarter, an 8th and a 16th of them."""
    learning_rate: float = 0.08
    num_leaves: int = 63
    min_data_in_leaf: int = 40
    feature_fraction: float = 0.3
    """The share of the features that each tree may use."""
    lambda_l2: float = 0.0
    extra_trees: bool = True
    """Split at random thresholds, which makes it harder to memorise single periods."""
    max_rows: int = 80_000
    """The most training examples to draw. Each is one step of one window."""
    boosting: Boosting = field(default_factory=Boosting)
    """How the examples are drawn, and the spread is fitted."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check = partial(require, "model", self)
        for name in ("num_iterations", "min_data_in_leaf"):
            check(name, getattr(self, name) >= 1, "1 or more")
        check("learning_rate", 0 < self.learning_rate < math.inf, "a number above 0")
        check("num_leaves", 2 <= self.num_leaves <= 131_072, "2 to 131072")
        check("feature_fraction", 0 < self.feature_fraction <= 1, "a share above 0 and up to 1")
        check("lambda_l2", 0 <= self.lambda_l2 < math.inf, "0 or more")
        check("max_rows", self.max_rows >= 100, "100 or more")


class LightGBMFamily(Family):
    name, config, title = "lightgbm", LightGBMConfig, "LightGBM"
    requirements = ("lightgbm",)
    training = f"{__name__}.training"
    preload = (training,)
    needs_one_core = True

    def prepare(self, config: LightGBMConfig) -> str:
        return (
            "LightGBM trains in one process, so rank 0 gets the cores of the trial's other ranks on its node. "
            "The trainer and callbacks settings do not apply to it."
        )

    def load(self, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> ForecastModel:
        from tftexp.forecast.models.lightgbm.model import LightGBMModel

        return LightGBMModel.load(folder, self.read_config(manifest["config"]), manifest)


FAMILY = LightGBMFamily()
