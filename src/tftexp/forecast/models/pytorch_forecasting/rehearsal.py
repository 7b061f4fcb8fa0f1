"""Before the search: try a config on a few series, so that a wrong class, argument or loss costs no trial."""

from __future__ import annotations

import inspect
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pytorch_forecasting as ptf
import torchmetrics
from lightning.pytorch import Trainer

from tftexp.config import refuse_unknown_keys
from tftexp.errors import InputError
from tftexp.forecast.models.base import LoadOptions
from tftexp.forecast.models.pytorch_forecasting.model import class_arguments, model_class
from tftexp.forecast.models.pytorch_forecasting.training import training_loader, untrained
from tftexp.forecast.models.registry import get_family, load_model

if TYPE_CHECKING:
    from tftexp.forecast.models.family import TrainingRun

_SERIES = 4
_POINT = "a point loss, such as model.loss._target_=pytorch_forecasting.MAE"
_LOSSES = {
    ptf.DeepAR: "a distribution, such as model.loss._target_=pytorch_forecasting.NormalDistributionLoss",
    ptf.TiDEModel: _POINT,
    ptf.NBeats: _POINT,
    ptf.RecurrentNetwork: _POINT,
    ptf.models.TimeXer: f"QuantileLoss or {_POINT}",
}


def rehearse(run: TrainingRun) -> str | None:
    """Build the model, compute a loss, save it, load it and forecast. Return what it cannot read of the table."""
    config, name = run.config, run.config.target.rpartition(".")[2]
    kind = model_class(config)
    _check_names(kind, run)
    series = np.argsort(-run.splits.train_end, kind="stable")[:_SERIES]
    panel, ends = run.panel.take(series), run.splits.train_end[series]
    try:
        _check_loss(kind, name, class_arguments(config, training=True).get("loss"))
        model, dataset, remarks = untrained(run, panel, ends)
        model.network.trainer = Trainer(accelerator="cpu", devices=1, logger=False, enable_checkpointing=False)
        model.network.configure_optimizers()
        x, y = next(iter(training_loader(run, model.network, dataset, 1)))
        loss = model.network.loss
        history = {key: x[key] for key in ("encoder_target", "encoder_lengths") if isinstance(loss, ptf.MASE)}
        loss(model.network(x)["prediction"], y, **history)
        with tempfile.TemporaryDirectory() as scratch:
            model.save(Path(scratch, "model"))
            loaded: Any = load_model(Path(scratch, "model"), LoadOptions(trust_code=True))
        loaded.quantiles(next(iter(loaded.batches(panel, np.arange(1), ends[:1]))))
    except InputError:
        raise
    # The library refuses by assertions, and by whatever error a wrong shape leads to.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} does not work with these settings ({type(error).__name__}: {cause}). Change that argument in "
            "model, model.loss or model.dataset."
        ) from error
    return " ".join(f"{name} {remark}." for remark in remarks) or None


def _check_names(kind: Any, run: TrainingRun) -> None:
    functions = [vars(owner).get(name) for owner in kind.__mro__ for name in ("__init__", "from_dataset")]
    signatures = [inspect.signature(getattr(one, "__func__", one)) for one in functions if one is not None]
    names = {name for one in signatures for name in one.parameters} - {"self", "cls", "args", "kwargs", "dataset"}
    for key in run.config.arguments.keys() & inspect.signature(ptf.TimeSeriesDataSet).parameters.keys():
        if key not in names or key == "max_encoder_length":
            raise InputError(f"{key} is an argument of the TimeSeriesDataSet. Give it as model.dataset.{key}.")
    refuse_unknown_keys("model", run.config.arguments, sorted(names | vars(run.config).keys() - {"_class"}))
    if get_family(run.config.family).explains and not issubclass(kind, ptf.TemporalFusionTransformer):
        raise InputError(
            f"model={run.config.family} is for a TemporalFusionTransformer. Use model=pytorch_forecasting."
        )


def _check_loss(kind: type, name: str, loss: Any) -> None:
    if loss is None:
        return
    if not isinstance(loss, torchmetrics.Metric) or isinstance(loss, ptf.CrossEntropy | ptf.MultiLoss):
        raise InputError(
            f"model.loss: {type(loss).__name__} cannot train {name} on one numeric target. Use one of "
            "pytorch-forecasting's, such as model.loss._target_=pytorch_forecasting.QuantileLoss."
        )
    is_distribution, has_levels = isinstance(loss, ptf.DistributionLoss), isinstance(loss, ptf.QuantileLoss)
    for owner, needed in _LOSSES.items():
        suits = (
            is_distribution if owner is ptf.DeepAR else not is_distribution and not (has_levels and needed == _POINT)
        )
        if kind is owner and not suits:
            raise InputError(f"{name} cannot train with {type(loss).__name__}. It needs {needed}.")
