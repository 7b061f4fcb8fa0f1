"""What a LightningModule logs, combined exactly over micro-batches, batches and ranks.

It takes the place of Lightning's result collection, whose `sync_dist` weights ranks equally, truncates sample counts
and hangs when a rank has logged nothing.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from typing_extensions import override

from tftexp.errors import InputError
from tftexp.runner.rank.context import RankContext
from tftexp.runner.rank.lightning.internals import ResultCollection, latest_batch_value
from tftexp.runner.rank.mean import weighted_mean


@dataclass
class _Entry:
    reduce: str
    """mean, sum, min or max; or "metric" for a torchmetrics object, which combines its own state."""
    label: str
    """The name for loggers: with `_step` or `_epoch` when the module asked for both."""
    logged: bool
    on_progress_bar: bool
    attribute: str | None
    values: list[Any] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)


class LoggedValues(ResultCollection):
    def __init__(self, trial: RankContext, training: bool, progress_bar: bool) -> None:
        super().__init__(training)
        self.weight = 1.0
        """For a value logged without a batch size: the samples in the micro-batch, or in this rank's whole pass."""
        self.disabled = False
        """Set while a dummy batch is being processed."""
        self._trial, self._progress_bar = trial, progress_bar
        self._pending: dict[bool, dict[str, _Entry]] = {True: {}, False: {}}
        self._shown: dict[bool, Any] = {}
        self._metrics: dict[int, Any] = {}
        self.reset()

    def __bool__(self) -> bool:
        return True

    @override
    def log(self, fx: str, name: str, value: Any, **options: Any) -> None:
        if self.disabled:
            return
        suffix = ""
        if options["add_dataloader_idx"] and self.dataloader_idx is not None:
            suffix = self.DATALOADER_SUFFIX.format(self.dataloader_idx)
        if not isinstance(value, Tensor):
            self._metrics[id(value)] = value
        reduce = _reduction(name, options["reduce_fx"])
        weight = self.weight if options["batch_size"] is None else options["batch_size"]
        for on_step, level in ((True, "step"), (False, "epoch")):
            if not options[f"on_{level}"]:
                continue
            kind, number = reduce, value
            if not isinstance(value, Tensor):
                kind, number = ("mean", latest_batch_value(value)) if on_step else ("metric", None)
            label = f"{name}_{level}{suffix}" if options["on_step"] and options["on_epoch"] else name + suffix
            entry = _Entry(kind, label, options["logger"], options["prog_bar"], options["metric_attribute"])
            entry = self._pending[on_step].setdefault(name + suffix, entry)
            if isinstance(number, Tensor):
                entry.values.append(number.detach())
                entry.weights.append(weight)
                # As in Lightning, the hook that logs a value can read it back at once, though only as this rank's.
                if on_step or fx.endswith("epoch_end"):
                    self._show(on_step, name + suffix, entry, number.detach())

    def start_step(self) -> None:
        self._pending[True] = {}
        self._shown[True] = {"callback": {}, "log": {}, "pbar": {}}

    def sync(self, module: LightningModule, *, on_step: bool = False) -> None:
        """Collective: combine what all ranks have logged since the last call, and show it to callbacks and loggers."""
        own = {
            name: {**vars(entry), "values": _floats(entry.values), "weights": _floats(entry.weights)}
            for name, entry in self._pending[on_step].items()
        }
        self._pending[on_step] = {}
        text = torch.frombuffer(bytearray(json.dumps(own).encode() + b"\n"), dtype=torch.uint8)
        merged: dict[str, _Entry] = {}
        for line in self._trial.gather(text).numpy().tobytes().splitlines():
            for name, fields in json.loads(line).items():
                entry = merged.setdefault(name, _Entry(**{**fields, "values": [], "weights": []}))
                entry.values += fields["values"]
                entry.weights += fields["weights"]
        for name, entry in merged.items():
            if entry.reduce == "metric":
                metric: Any = module.get_submodule(entry.attribute or "")
                self._metrics[id(metric)] = metric
                self._show(on_step, name, entry, metric.compute())
            elif entry.values:
                self._show(on_step, name, entry, torch.tensor(_combine(entry), dtype=torch.float64))

    @override
    def metrics(self, on_step: bool) -> Any:
        return self._shown[on_step]

    @override
    def reset(self, metrics: bool | None = None, fx: str | None = None) -> None:
        if fx is not None:  # Lightning clears a hook's values when it is called anew; here `sync` has done so.
            return
        for metric in self._metrics.values():
            metric.reset()
        self._pending[False] = {}
        self._shown[False] = {"callback": {}, "log": {}, "pbar": {}}
        self.start_step()

    def _show(self, on_step: bool, name: str, entry: _Entry, value: Tensor) -> None:
        shown = self._shown[on_step]
        if entry.logged:
            shown["log"][entry.label] = value
        if entry.on_progress_bar and self._progress_bar:  # Reading the number waits for a GPU.
            shown["pbar"][entry.label] = float(value)
        if self.training or not on_step:
            shown["callback"][name] = shown["callback"][entry.label] = value


def _reduction(name: str, reduce_fx: Any) -> str:
    kind = str(getattr(reduce_fx, "__name__", reduce_fx)).lower().replace("avg", "mean")
    if kind not in ("mean", "sum", "min", "max"):
        raise InputError(f"self.log({name!r}) has reduce_fx={reduce_fx!r}. Use mean, sum, min or max.")
    return kind


def _floats(values: list[Any]) -> list[float]:
    return [float(value) for value in values]


def _combine(entry: _Entry) -> float:
    """A result that does not depend on the order of the values, and so not on which rank logged which."""
    pairs = list(zip(entry.values, entry.weights, strict=True))
    counted = [pair for pair in pairs if pair[1] > 0] or [(value, 1.0) for value in entry.values]
    if entry.reduce == "mean":
        return weighted_mean(counted)
    values = torch.tensor(entry.values if entry.reduce == "sum" else [v for v, _ in counted], dtype=torch.float64)
    return float(getattr(values.sort().values, entry.reduce)())
