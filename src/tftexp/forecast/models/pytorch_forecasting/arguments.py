"""The arguments of the TimeSeriesDataSet: the user's own or the table's, cut to what the class can use."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

import numpy as np
import pytorch_forecasting as ptf
import torch
from pytorch_forecasting.models import TimeXer

from tftexp.config import refuse_unknown_keys
from tftexp.errors import InputError
from tftexp.forecast.models.pytorch_forecasting.plain_data import from_plain
from tftexp.forecast.targets import instantiate
from tftexp.text import format_list

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.models.pytorch_forecasting import LibraryConfig

ROLES = {
    "static_real": "static_reals",
    "static_cat": "static_categoricals",
    "known_real": "time_varying_known_reals",
    "known_cat": "time_varying_known_categoricals",
    "past_real": "time_varying_unknown_reals",
    "past_cat": "time_varying_unknown_categoricals",
}
"""The argument that lists each of a panel's blocks."""
_READS: dict[Any, tuple[str, ...]] = {
    (ptf.NBeats, ptf.NBeatsKAN): (),
    TimeXer: ("known_real", "past_real"),
    (ptf.DeepAR, ptf.RecurrentNetwork, ptf.TiDEModel, ptf.DecoderMLP): tuple(ROLES)[:4],
}
"""The blocks of the classes that cannot read all six."""
_FIXED_LENGTHS = (ptf.NBeats, ptf.NBeatsKAN, ptf.NHiTS, ptf.TiDEModel, TimeXer)
_NORMAL = (ptf.NormalDistributionLoss, ptf.MultivariateNormalDistributionLoss)
_FIXED = {"min_encoder_length": None, "min_prediction_length": None, "randomize_length": None}
_FROM_THE_TABLE = {"time_idx": "time", "target": "target", "group_ids": "ids", "max_prediction_length": "horizon"}
_SEASONS, _HORIZONS, _LEAST_STEPS, _MOST_STEPS = 2, 2, 16, 168
"""The default encoder has so many seasons, horizons and steps, unless the series are too short for that."""
_INTERMITTENT = 0.3
"""With more zeros than this share, many windows have no scale of their own, so each series gets one."""


def column_name(name: str) -> str:
    """The library names layers after columns, which rules out dots and the attributes of a module."""
    return name.replace(".", "_") + "_" * hasattr(torch.nn.ModuleDict(), name)


def dataset_arguments(
    config: LibraryConfig, kind: type, loss: Any, panel: Panel, ends: np.ndarray
) -> tuple[dict[str, Any], list[str]]:
    """With unfitted normalizers and encoders. Also a clause for each thing that the class cannot use."""
    own, schema = panel.facts.get("dataset"), panel.schema
    arguments = from_plain(own["arguments"]) if own else _for_table(kind, loss, panel, ends)
    reads = next((blocks for kinds, blocks in _READS.items() if issubclass(kind, kinds)), tuple(ROLES))
    if not own and not issubclass(kind, ptf.BaseModelWithCovariates):
        reads = ()
    unused = [name for block, role in ROLES.items() if block not in reads for name in arguments.get(role) or ()]
    unused = [name for name in unused if name != arguments["target"]]
    for role in ROLES.values():
        arguments[role] = [name for name in arguments.get(role) or () if name not in unused]
    arguments["lags"] = {name: lags for name, lags in (arguments.get("lags") or {}).items() if name not in unused}
    if issubclass(kind, _FIXED_LENGTHS):
        arguments |= _FIXED | {"add_relative_time_idx": False, "add_encoder_length": False}
    if not reads:
        arguments |= {"add_target_scales": False, "lags": None}
    # Those that tftexp added itself are no loss to the user.
    unused = [name for name in unused if own or name in map(column_name, schema.inputs)]
    remarks = [f"cannot use {format_list(unused, 20)}, which model=plain_tft can"] if unused else []
    if issubclass(kind, TimeXer) and (known := [name for name in schema.declared_known if name in schema.known_real]):
        remarks.append(f"reads only the past of {format_list(known, 20)}")
    if isinstance(loss, ptf.DistributionLoss):
        arguments["min_prediction_length"] = None  # A shorter horizon is padded with zeros, which may be impossible.
        normalizer = arguments["target_normalizer"]
        is_positive = isinstance(loss, _NORMAL) and normalizer.transformation in ("softplus", "log")
        if is_positive and np.nanmin(panel.target) <= 0 and "target_normalizer" not in config.dataset:
            remarks.append(f"drops the transformation {normalizer.transformation}, under which 0 has no likelihood")
            normalizer.transformation = None

    known = [
        name for name in inspect.signature(ptf.TimeSeriesDataSet).parameters if name not in ("data", "predict_mode")
    ]
    refuse_unknown_keys("model.dataset", config.dataset, known)
    for key, setting in _FROM_THE_TABLE.items():
        if config.dataset.get(key, arguments[key]) != arguments[key]:
            raise InputError(f"model.dataset.{key} follows from the table. Set data.{setting} instead.")
    arguments |= instantiate("model.dataset", config.dataset)

    longest = arguments["max_encoder_length"]
    if "min_encoder_length" not in arguments:  # Where it can, a series with half of the history is trained on too.
        varies = issubclass(kind, ptf.TemporalFusionTransformer | ptf.DeepAR)
        arguments["min_encoder_length"] = max(longest // 2, 2) if varies else longest
    if "min_encoder_length" not in config.dataset and arguments["min_encoder_length"] is not None:
        arguments["min_encoder_length"] = int(np.clip(arguments["min_encoder_length"], 1, longest))
    return arguments, remarks


def _for_table(kind: type, loss: Any, panel: Panel, ends: np.ndarray) -> dict[str, Any]:
    schema = panel.schema
    target, ids = column_name(schema.target), [column_name(name) for name in schema.ids] or ["series_"]
    roles = {role: [column_name(name) for name in getattr(schema, block)] for block, role in ROLES.items()}
    roles[ROLES["past_real"]].append(target)
    wanted = max(min(_SEASONS * schema.season, _MOST_STEPS), _HORIZONS * schema.horizon, _LEAST_STEPS)
    room = (int(np.median(ends[ends > 0])) - schema.horizon) // 2  # The other half gives the windows their origins.
    zeros = sum(np.count_nonzero(panel.history(series)[:end] == 0) for series, end in enumerate(ends)) / ends.sum()
    return roles | {
        "time_idx": "time_idx",
        "target": target,
        "group_ids": ids,
        "max_encoder_length": max(min(wanted, room), 2),
        "max_prediction_length": schema.horizon,
        "add_relative_time_idx": issubclass(kind, ptf.TemporalFusionTransformer),
        "target_normalizer": _normalizer_for(loss, ids, zeros > _INTERMITTENT),
    }


def _normalizer_for(loss: Any, ids: list[str], is_intermittent: bool) -> Any:
    """Some losses work on one scale only."""
    if isinstance(loss, ptf.NegativeBinomialDistributionLoss):
        return ptf.GroupNormalizer(groups=ids, center=False)
    transformations = {
        ptf.LogNormalDistributionLoss: "log1p",
        ptf.BetaDistributionLoss: "logit",
        (ptf.PoissonLoss, ptf.metrics.TweedieLoss): {"forward": torch.log1p, "reverse": torch.clone},
    }
    needed = next((value for kinds, value in transformations.items() if isinstance(loss, kinds)), None)
    if is_intermittent:
        return ptf.GroupNormalizer(groups=ids, transformation=needed)
    return ptf.EncoderNormalizer(transformation=needed)
