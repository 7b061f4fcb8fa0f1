"""What an update runs on the ranks: train on, compare with the model in service, train to the end, and recalibrate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.config import read_group
from tftexp.errors import SweepError
from tftexp.forecast.data.config import default_batch_size
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.data.splits import Origins, Splits
from tftexp.forecast.ensemble.dependence import Dependence
from tftexp.forecast.ensemble.model import Ensemble
from tftexp.forecast.ensemble.selection import strays
from tftexp.forecast.evaluate.backtest import Backtest
from tftexp.forecast.evaluate.comparison import against_baseline, compare
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.models.base import ForecastModel, LoadOptions
from tftexp.forecast.models.cuda import configure_cuda
from tftexp.forecast.models.distributed import predict_on_ranks
from tftexp.forecast.models.family import TrainingRun
from tftexp.forecast.models.registry import get_family, load_model
from tftexp.forecast.models.trainer_config import TrainerConfig
from tftexp.forecast.serving.bundle import Bundle, extent, write_bundle

if TYPE_CHECKING:
    from omegaconf import DictConfig

    from tftexp import Trial
    from tftexp.forecast.pipeline.update import Periods

IN_SERVICE, UPDATED = "in_service", "updated"
_WINDOWS_PER_CHUNK = 64


def train_on(
    cfg: DictConfig, trial: Trial, *, model: Path, output: Path, panel_dir: Path, periods: Periods
) -> dict[str, Any] | None:
    configure_cuda(trial.device)
    bundle, panel, options = Bundle.read(model), Panel.load(panel_dir), LoadOptions(str(trial.device), trust_code=True)
    training, old = bundle.manifest["training"], bundle.load(options)
    trainer = replace(read_group(TrainerConfig, "trainer", cfg.trainer), enable_checkpointing=False)
    batch_size = training.get("batch_size") or default_batch_size(panel.schema.horizon)
    learner = _Learner(trial, panel, panel_dir, trainer, batch_size, count())

    def predict(model: Ensemble, panel: Panel, windows: Origins) -> Forecast:
        return predict_on_ranks(model, trial, panel, *windows, _WINDOWS_PER_CHUNK)

    as_served = _as_known_to(bundle.schema, panel)
    in_service = predict(old, as_served, periods.compared)
    earlier = predict(replace(old, trained_until=None), as_served, periods.earlier)
    new = learner.trained_on(old, np.clip(periods.cutoff - panel.starts, 0, panel.lengths))
    updated = predict(replace(new, trained_until=None), panel, periods.compared)
    new = learner.trained_on(new, np.asarray(panel.lengths))
    final = predict(replace(new, trained_until=None), panel, periods.compared)
    if trial.rank != 0:
        return None

    actuals = Actuals.cut(panel, *periods.compared)
    # The final model has trained on these steps, so they can only count against it.
    truth = Forecast.point(np.where(np.isnan(actuals.values), updated.median, actuals.values))
    if strays(updated, final, truth, old.rules.stray):
        raise SweepError("Training on the last steps ruined the model. Try another seed, or run a new sweep.")
    windows = Origins(*map(np.append, periods.earlier, periods.compared))
    new = _recalibrated(new, panel, Actuals.cut(panel, *windows), Forecast.concatenate([earlier, updated]))
    new = replace(new, trained_until=extent(panel)["end"])
    write_bundle(output, panel, new, bundle.manifest["trials"], training | extent(panel))

    backtest = Backtest(actuals, {IN_SERVICE: in_service, UPDATED: updated})
    verdict = compare(backtest, UPDATED, IN_SERVICE, "mase" if training.get("objective") == "mase" else "wql")
    return {
        "windows": len(periods.compared.series),
        "scores": {name: backtest.overall(name) for name in backtest.forecasts},
        "verdict": asdict(verdict),
        # Not the bootstrap's outcome: on few windows, it calls even a large loss unclear.
        "is_no_worse": verdict.gain is not None and verdict.gain >= 0,
        "sentence": ": ".join(against_baseline(verdict, "the model in service", subject="The update")),
    }


@dataclass(frozen=True)
class _Learner:
    trial: Trial
    panel: Panel
    panel_dir: Path
    trainer: TrainerConfig
    batch_size: int
    numbers: Iterator[int]

    def trained_on(self, model: Ensemble, ends: np.ndarray) -> Ensemble:
        members = [self._member(member, ends) for member in model.members]
        return replace(model, members=members, median=model.median and self._member(model.median, ends))

    def _member(self, model: Any, ends: np.ndarray) -> ForecastModel:
        family, none = get_family(model.config.family), Origins(np.zeros(0, np.int64), np.zeros(0, np.int64))
        if not family.learns(model.config):
            return model
        splits = Splits(ends, ends, none, none, "", [])
        run = TrainingRun(
            self.trial, self.panel, self.panel_dir, splits, model.config, self.trainer, {}, self.batch_size, "wql"
        )
        # Only rank 0 has the whole result, so the others read it from the disk.
        trained, folder = family.update(run, model, ends), self.panel_dir.with_name(f"model-{next(self.numbers)}")
        if self.trial.rank == 0 and trained is not None:
            trained.save(folder)
        self.trial.mean(0)
        return load_model(folder, LoadOptions(str(self.trial.device), trust_code=True))


def _as_known_to(schema: Schema, panel: Panel) -> Panel:
    """The panel as a model with this schema would read it: without the categories that are new."""
    arrays: dict[str, Any] = {}
    for block in ("static_cat", "known_cat", "past_cat"):
        codes, sizes = getattr(panel, block), [schema.cardinality(name) for name in getattr(schema, block)]
        arrays[block] = codes * (codes < np.array(sizes, np.int32))
    return replace(panel, schema=schema, **arrays)


def _recalibrated(model: Ensemble, panel: Panel, actuals: Actuals, forecast: Forecast) -> Ensemble:
    """The forecast has the old calibration, which rests on more periods. So that is corrected, and not replaced."""
    points = panel.starts[actuals.series] + actuals.origins
    calibration = model.calibration.then(model.rules.calibration.fit(actuals, forecast, points))
    errors = Dependence.fit(panel, actuals, forecast, model.rules.totals)
    return replace(
        model, calibration=calibration, dependence=model.dependence.joined(errors) if model.dependence else errors
    )
