"""The `finish` config group: what happens after the search."""

import re
from dataclasses import dataclass, field
from typing import Any

from tftexp.errors import InputError
from tftexp.forecast.ensemble.model import Rules

EXPORTS = ("export/model.ckpt", "export/input.parquet")


@dataclass
class FinishConfig:
    """Every step can be switched off. best/ is always written."""

    ensemble: int | None = None
    """The most trials to average. One joins only if it lowers the validation error; 1 keeps the best trial alone. Null
    is 3, or 1 for pytorch-forecasting's own classes."""
    challengers: list[Any] = field(default_factory=lambda: ["lightgbm", "knn"])
    """Families that are fitted once and compete with the search. Each is a name, or {family: NAME, KEY: VALUE}."""
    calibrate: bool = True
    """Widen or narrow the intervals until they reach their nominal coverage on validation."""
    refit: bool = True
    """Train the chosen trials on the periods that the search held back."""
    backtest: bool = True
    """Score the test period, and write backtest.csv and scores/."""
    reweigh: bool = True
    """After the backtest, let the test period too decide the saved model's weights and intervals."""
    untuned: bool = True
    """Also backtest the default settings, to say whether tuning helped. Trains them unless a trial already did."""
    forecast: bool = True
    """Write forecast.csv and its totals."""
    explain: bool = True
    """Write importances.csv and attention.csv."""
    report: bool = True
    """Write report.html."""
    format: str = "csv"
    """Of the backtest and the forecast: csv, or parquet, which is far smaller and quicker for a large table."""
    log_model: bool = True
    """Log best/ as an MLflow model."""
    register: str | None = None
    """The name under which the logged model enters MLflow's model registry."""
    rules: Rules = field(default_factory=Rules)
    """The numbers behind the weights and the calibration. The saved model keeps them."""

    @property
    def members(self) -> int:
        return self.ensemble or 3

    @property
    def candidates(self) -> int:
        """How many of the best trials they are chosen from."""
        return 2 * self.members if self.members > 1 else 1

    def result_files(self) -> list[str]:
        """What these steps may write besides best/."""
        scores = [f"scores/{name}.csv" for name in ("overall", "by_step", "by_series", "totals")]
        by_step = [
            (self.backtest, [f"backtest.{self.format}", *scores]),
            (self.forecast, [f"forecast.{self.format}", "forecast_totals.csv"]),
            (self.explain, ["importances.csv", "attention.csv", "effects.csv"]),
            (self.report, ["report.html"]),
            (True, list(EXPORTS)),
        ]
        return [name for is_on, names in by_step if is_on for name in names]

    def __post_init__(self) -> None:
        if self.ensemble is not None and self.ensemble < 1:
            raise InputError(f"finish.ensemble={self.ensemble} must be at least 1, which keeps the best trial alone.")
        if self.format not in ("csv", "parquet"):
            raise InputError(f"finish.format={self.format} is not possible. Use csv or parquet.")
        if self.register is None:
            return
        if not self.log_model:
            raise InputError("finish.register needs a logged model. Set finish.log_model=true, or drop the name.")
        if not self.register.strip() or re.search(r"[/:]", self.register):
            raise InputError(f"finish.register={self.register!r} is no MLflow model name. Give one without / or :.")
