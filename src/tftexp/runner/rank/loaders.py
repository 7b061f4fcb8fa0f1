"""Which DataLoaders can be divided among ranks, and the batches of indices that they stand for."""

from collections.abc import Iterator, Sequence, Sized
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, RandomSampler, SequentialSampler

from tftexp.errors import InputError


def check_loader(loader: Any, name: str = "The loader") -> None:
    """Raise `InputError` unless each of the loader's batches is a list of indices into a dataset."""
    if not isinstance(loader, DataLoader):
        raise InputError(
            f"{name} must be one torch DataLoader, so that its batches can be divided; got {type(loader)}."
        )
    if type(loader).__iter__ is not DataLoader.__iter__:
        raise InputError(
            f"{name} is a {type(loader).__name__} with its own __iter__, which dividing its batches would bypass. "
            "Use a plain DataLoader, and move that work into the dataset or collate_fn."
        )
    if isinstance(loader.dataset, IterableDataset):
        raise InputError(
            f"{name} reads an IterableDataset, whose batches cannot be divided among ranks by index. "
            "Use a dataset with __getitem__ and __len__."
        )
    if any(isinstance(sampler, DistributedSampler) for sampler in samplers(loader)):
        raise InputError(
            f"{name} has a DistributedSampler, so its data would be divided twice. "
            "Remove it, pass shuffle=True instead, and make batch_size the batch of all ranks together."
        )
    if loader.batch_sampler is None and isinstance(loader.sampler, RandomSampler | SequentialSampler):
        raise _unbatched(name)
    try:
        len(loader)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"{name} has a sampler of unknown length. Give the sampler a __len__.") from error


def samplers(loader: DataLoader) -> list[Any]:
    """The loader's batch sampler and the samplers nested in it."""
    found: list[Any] = []
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    while sampler is not None and not any(sampler is earlier for earlier in found):
        found.append(sampler)
        sampler = getattr(sampler, "sampler", None)
    return found


def index_batches(loader: DataLoader) -> Iterator[Sequence[Any]]:
    """One pass of the sampler, with each batch as something that can be sliced."""
    for indices in samplers(loader)[0]:
        if loader.batch_sampler is not None:
            indices = list(indices)
        elif isinstance(indices, str) or not isinstance(indices, Sized):
            raise _unbatched("The loader")
        if not len(indices):
            raise InputError("The loader's sampler gave a batch with no samples. Make it skip such batches.")
        yield indices


def _unbatched(name: str) -> InputError:
    return InputError(
        f"{name} has batch_size=None and its sampler gives single indices, so there is no batch to divide. "
        "Set batch_size, or use a BatchSampler as the sampler."
    )
