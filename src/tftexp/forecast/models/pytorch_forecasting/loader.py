"""A TimeSeriesDataSet's batches, built in one vectorised step. The upstream loader works window by window."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from pytorch_forecasting import EncoderNormalizer, TimeSeriesDataSet
from torch import Tensor
from torch.distributions import Beta
from torch.utils.data import DataLoader, Dataset

from tftexp.forecast.models.pytorch_forecasting.internals import has_default_collate, has_overwritten_values


def vectorised(loader: DataLoader) -> DataLoader:
    """A loader of the same batches in the same order, or `loader` itself if there is an `unsupported_reason`."""
    if unsupported_reason(loader):
        return loader
    windows = _Windows(loader.dataset)
    return DataLoader(
        windows,
        batch_sampler=_Keys(loader.batch_sampler, windows),
        collate_fn=_already_collated,
        pin_memory=loader.pin_memory,
        generator=loader.generator,
    )


def unsupported_reason(loader: DataLoader) -> str | None:
    """What keeps this loader on the upstream path, if anything."""
    dataset: Any = loader.dataset
    if type(loader) is not DataLoader or type(dataset) is not TimeSeriesDataSet:
        return "a loader or dataset of another class"
    index, per_window = dataset.index, _scaled_per_window(dataset)
    reasons = {
        "its own way to form batches": loader.batch_sampler is None or not has_default_collate(loader, dataset),
        "windows with missing steps": (index.index_end - index.index_start + 1 != index.sequence_length).any(),
        "overwritten values": has_overwritten_values(dataset),
        "an EncoderNormalizer on a covariate": set(per_window.values()) - set(dataset.target_names),
        "windows with no history": dataset.min_encoder_length == 0 and (dataset.randomize_length or per_window),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class _Keys:
    """The user's batch sampler, with any random shortening of a window made part of its key.

    Every rank runs the sampler over the whole batch, so the lengths do not depend on how the batch is then divided.
    """

    def __init__(self, sampler: Any, windows: _Windows) -> None:
        self.sampler, self._windows = sampler, windows

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[list[int]]:
        windows, dataset, every = self._windows, self._windows.source, range(len(self._windows))
        for indices in self.sampler:
            # Indexing a range refuses what is out of bounds, which would otherwise pass for a shortened window.
            keys = np.array([every[index] for index in indices], np.int64)
            if dataset.randomize_length is not None:
                spare = windows.encoder_lengths[keys] - dataset.min_encoder_length
                kept = Beta(*dataset.randomize_length).sample(keys.shape).numpy()
                keys += len(windows) * (spare - (spare * kept).round().astype(np.int64))
            yield keys.tolist()


class _Windows(Dataset):
    """A key is `index + len(self) * steps dropped from the start of the history`."""

    def __init__(self, source: Any) -> None:
        self.source = source
        index = source.index.loc[:, ~source.index.columns.duplicated()]
        self._starts, lengths = index.index_start.to_numpy(np.int64), index.sequence_length.to_numpy(np.int64)
        last_times = source.data["time"].numpy()[self._starts + lengths - 1]
        self._decoder_lengths = source.calculate_decoder_length(last_times, lengths)
        self.encoder_lengths = lengths - self._decoder_lengths

        _, firsts, self._series = np.unique(index.sequence_id, return_index=True, return_inverse=True)
        groups = source.data["groups"][self._starts[firsts]]
        self._scales = [
            None
            if isinstance(one, EncoderNormalizer)
            else _stack([one.get_parameters(g, source.group_ids) for g in groups])
            for one in source.target_normalizers
        ]
        self._per_window = _scaled_per_window(source)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, key: int) -> Any:
        return self.__getitems__([key])

    def __getitems__(self, keys: Sequence[int]) -> Any:
        source, data = self.source, self.source.data
        dropped, index = np.divmod(keys, len(self))
        starts, decoder_lengths = self._starts[index], self._decoder_lengths[index]
        encoder_lengths = self.encoder_lengths[index] - dropped
        # History and horizon each start at their first column, and are padded at the end.
        split = encoder_lengths.max()
        past, future = np.arange(split), np.arange(decoder_lengths.max())
        relative = np.concatenate([past - encoder_lengths[:, None], np.tile(future, (len(index), 1))], axis=1)
        padding = np.concatenate([past >= encoder_lengths[:, None], future >= decoder_lengths[:, None]], axis=1)
        rows = (starts + dropped + encoder_lengths)[:, None] + np.where(padding, 0, relative)

        def take(table: Tensor) -> np.ndarray:
            return table.numpy()[rows]

        def halves(values: np.ndarray) -> tuple[Tensor, Tensor]:
            values[padding] = 0
            return torch.from_numpy(values[:, :split].copy()), torch.from_numpy(values[:, split:].copy())

        reals, targets, longest = take(data["reals"]), [take(one) for one in data["target"]], source.max_encoder_length
        if source.add_relative_time_idx:
            reals[..., source.reals.index("relative_time_idx")] = relative / longest
        if source.add_encoder_length:
            reals[..., source.reals.index("encoder_length")] = (
                (encoder_lengths[:, None] - 0.5 * longest) / longest * 2.0
            )
        scales = [
            self._normalise(number, targets[number], encoder_lengths, reals)
            if table is None
            else table[self._series[index]]
            for number, table in enumerate(self._scales)
        ]

        x: dict[str, Any] = {
            "encoder_lengths": torch.from_numpy(encoder_lengths),
            "decoder_lengths": torch.from_numpy(decoder_lengths),
        }
        x["encoder_cont"], x["decoder_cont"] = halves(reals)
        x["encoder_cat"], x["decoder_cat"] = halves(take(data["categoricals"]))
        before, after = map(list, zip(*map(halves, targets), strict=True))
        for name, values in (("encoder_target", before), ("decoder_target", after), ("target_scale", scales)):
            x[name] = values if source.multi_target else values[0]
        # As in the upstream loader, this does not allow for the steps that a random length drops.
        x["decoder_time_idx"] = torch.from_numpy((data["time"].numpy()[starts] + encoder_lengths)[:, None] + future)
        x["groups"] = data["groups"][starts]
        return x, (x["decoder_target"], None if data["weight"] is None else halves(take(data["weight"]))[1])

    def _normalise(self, number: int, target: np.ndarray, encoder_lengths: np.ndarray, reals: np.ndarray) -> Tensor:
        """Scale a target's columns in `reals` by each window's own history, and return the centres and scales."""
        source = self.source
        name, normalizer = source.target_names[number], copy.copy(source.target_normalizers[number])
        scales = torch.empty(len(encoder_lengths), 2)
        for length in np.unique(encoder_lengths):
            alike = encoder_lengths == length
            scales[alike] = normalizer.fit(torch.from_numpy(target[alike, :length])).get_parameters().float()
        for column in (column for column, owner in self._per_window.items() if owner == name):
            position = source.reals.index(column)
            values = target if column == name else reals[..., position]
            reals[..., position] = normalizer.transform(torch.tensor(values), target_scale=scales).numpy()
        if source.add_target_scales:
            for column, values in zip((f"{name}_center", f"{name}_scale"), scales.T, strict=True):
                reals[..., source.reals.index(column)] = np.asarray(source.transform_values(column, values))[:, None]
        return scales


def _scaled_per_window(dataset: Any) -> dict[str, str]:
    """The numeric inputs under an EncoderNormalizer, each with the variable that it is or that it lags."""
    scaled = [name for name in dataset.reals if isinstance(dataset.get_transformer(name), EncoderNormalizer)]
    return {name: dataset.lagged_variables.get(name, name) for name in scaled}


def _stack(scales: list[Any]) -> Tensor:
    return torch.stack(scales) if isinstance(scales[0], Tensor) else torch.from_numpy(np.array(scales, np.float32))


def _already_collated(batch: Any) -> Any:
    return batch
