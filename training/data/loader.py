"""`DataLoader`: the order of an epoch, each rank's share of it, and the position in it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, Never

from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tracer import is_tracing
from gradmaker.autograd.var import TraceError, user_line
from gradmaker.devices.backends import is_available
from gradmaker.training.data import randomness
from gradmaker.training.data.collating import as_tensors, default_collate, pinned
from gradmaker.training.data.datasets import gather, is_in_memory, is_stream, samples_at
from gradmaker.training.data.prefetching import Job, prefetched
from gradmaker.training.distributed import world

_END = object()


@dataclass
class _Position:
    epoch: int = 0
    batch: int = 0  # how many have been handed out
    key: int | None = None  # decides the epoch's order and draws; None until it begins
    order: int | None = None  # a digest of the order, to notice when it is not the same elsewhere or later


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return operator.index(value)


class DataLoader:
    """Batches of a dataset. Each `for` loop over it is an epoch, with a fresh order if `shuffle` is set.

    Workers are threads. In a job with several ranks, each gets its own `batch_size` samples of every step;
    pass `world_size=1` for a loader that gives this process everything.

    >>> data = gm.data.TensorDataset(gm.ones((5, 2)), gm.arange(5))
    >>> [y.tolist() for x, y in gm.data.DataLoader(data, batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,  # threads start too quickly for this to matter
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        **unknown: Never,
    ) -> None:
        randomness.refuse_options("DataLoader", unknown)
        if getattr(batch_size, "ndim", 0):
            raise TypeError("DataLoader takes one dataset: write DataLoader(gm.data.TensorDataset(x, y))")
        self._is_stream = is_stream(dataset)
        self._is_sampled = sampler is not None or batch_sampler is not None
        if not self._is_stream and not hasattr(dataset, "__getitem__"):
            raise TypeError(f"a dataset needs __getitem__ or __iter__, which {type(dataset).__name__} lacks")
        if not self._is_stream and not self._is_sampled and not isinstance(dataset, Sized):
            raise TypeError(f"{type(dataset).__name__} needs a __len__ method, or the loader a sampler")
        if self._is_stream and (shuffle or self._is_sampled):
            raise ValueError("an iterable dataset has its own order; leave out shuffle and the samplers")
        if sampler is not None and shuffle:
            raise ValueError("a sampler decides the order; leave out shuffle")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ValueError("with a batch_sampler, leave out batch_size, shuffle, sampler and drop_last")
        if batch_size is None and drop_last:
            raise ValueError("drop_last needs a batch_size")
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.shuffle, self.drop_last, self.pin_memory = bool(shuffle), bool(drop_last), bool(pin_memory)
        is_batched = batch_size is not None
        self.batch_size = (
            _whole("batch_size", batch_size, 1) if is_batched and batch_sampler is None else None
        )
        self.collate_fn = collate_fn or (default_collate if is_batched else as_tensors)
        self.num_workers = _whole("num_workers", num_workers, 0)
        self.prefetch_factor = _whole("prefetch_factor", 2 if prefetch_factor is None else prefetch_factor, 1)
        self.seed = None if seed is None else _whole("seed", seed, -(2**63))
        self.world_size = world.world_size() if world_size is None else _whole("world_size", world_size, 1)
        self._in_job = self.world_size > 1 and self.world_size == world.world_size()
        if rank is None and self.world_size > 1 and not self._in_job:
            raise ValueError(f"world_size={world_size} is not the size of this job, so pass rank= too")
        self.rank = (world.rank() if self._in_job else 0) if rank is None else _whole("rank", rank, 0)
        if self.rank >= self.world_size:
            raise ValueError(f"rank must be less than world_size, which is {self.world_size}; got {rank}")
        self._may_be_random = self.shuffle or self._is_sampled or self._is_stream
        if self._may_be_random and seed is None and self.world_size > 1 and not self._in_job:
            raise ValueError("these ranks cannot ask each other for the order; give them all the same seed=")
        self._position, self._is_resuming = _Position(), False

    @property
    def epoch(self) -> int:
        """The epoch in progress or about to begin, from 0. It moves on when a loop runs out of batches.

        >>> loader = gm.data.DataLoader(range(4))
        >>> len(list(loader)), loader.epoch
        (4, 1)
        """
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next loop is. A position that was loaded is kept if it lies in that epoch.

        Only loops that `break` at the end of each epoch need this.

        >>> loader = gm.data.DataLoader(range(4))
        >>> loader.set_epoch(7)
        >>> loader.epoch
        7
        """
        epoch = _whole("epoch", epoch, 0)
        if not self._is_resuming or epoch != self.epoch:
            self._position, self._is_resuming = _Position(epoch), False

    def _source(self) -> Any:
        """What is gone through in an epoch."""
        return next(x for x in (self.batch_sampler, self.sampler, self.dataset) if x is not None)

    def _step_size(self) -> int:
        return (self.batch_size or 1) * self.world_size

    def __len__(self) -> int:
        if not isinstance(source := self._source(), Sized):
            raise TypeError(f"this loader has no length, since {type(source).__name__} has no __len__")
        steps, rest = divmod(len(source), self._step_size())
        return steps + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if is_tracing():
            raise TraceError(f"{user_line()}: loop over the loader outside gm.jit, and pass each batch in")
        old, recording = self._position, current_mode().recording
        new = replace(old) if self._is_resuming or old.key is None else _Position(old.epoch + 1)
        if new.key is None:
            new.key = randomness.new_key(self.seed, new.epoch, shared=self._in_job and self._may_be_random)
        steps = self._steps(new.key, recording)
        first = list(islice(steps, int(self._is_sampled)))
        new.order = self._checked_order(first, new.order)
        shares = islice(enumerate(map(self._share, chain(first, steps))), new.batch, None)
        self._position, self._is_resuming = new, False
        return _Epoch(self._jobs(shares, new.key, recording), new, self.__len__)

    def _steps(self, key: int, recording: bool) -> Iterator[list[Any]]:
        """What all ranks together get in each step: indices, lists of indices, or a stream's samples."""
        source, size = self._source(), self._step_size()
        if self._is_sampled or self._is_stream:
            steps = randomness.read_privately(source, size, key, recording)
            if self._is_sampled:
                plain = _plain if self.batch_sampler is None else lambda batch: list(map(_plain, batch))
                steps = (list(map(plain, step)) for step in steps)
        else:
            order: Any = randomness.shuffled(len(source), key) if self.shuffle else range(len(source))
            listed: Any = operator.methodcaller("tolist") if self.shuffle else list
            steps = (listed(order[start : start + size]) for start in range(0, len(order), size))
        return (step for step in steps if len(step) == size or not self.drop_last)

    def _checked_order(self, first: list[Any], saved: int | None) -> int:
        source = self._source()
        length = len(source) if isinstance(source, Sized) else None
        order = randomness.derived(length, self._step_size(), self.shuffle, first)
        if self._in_job and self._is_sampled and order != randomness.from_rank_zero(order):
            raise RuntimeError(
                "the sampler gives this rank other indices than rank 0. The loader deals out the indices "
                "itself: make the sampler alike on all ranks, or pass world_size=1 if it shards them already"
            )
        if saved not in (None, order):
            raise RuntimeError(
                "this epoch does not have the order in which its position was saved. Keep the dataset's "
                "length, shuffle, and batch_size times world_size; a sampler should draw from gm.random"
            )
        return order

    def _share(self, step: list[Any]) -> Any:
        """This rank's part of a step. If there is too little to go round, some is used twice."""
        size, rest = divmod(len(step), self.world_size)
        start = self.rank * size + min(self.rank, rest)
        share = step[start : start + size + (self.rank < rest)] or [step[self.rank % len(step)]]
        return share if self.batch_size else share[0]

    def _jobs(self, shares: Iterator[tuple[int, Any]], key: int, recording: bool) -> Iterator[Job]:
        """For each batch, a function that gives it."""
        gathers = self.collate_fn is default_collate and is_in_memory(self.dataset)
        make = partial(self._batch, gathers, self.pin_memory and is_available())
        if not self.num_workers:
            return (partial(make, share) for _, share in shares)

        def work(numbered: Any) -> Any:
            if numbered is _END:
                return _END
            own_key = randomness.derived(key, numbered[0], self.rank)
            return randomness.private_context(own_key, recording).run(make, numbered[1])

        ahead = self.num_workers * self.prefetch_factor
        if self._is_stream:  # the reading is the work, and only one thread can do it
            return prefetched(repeat(lambda: work(next(shares, _END))), 1, ahead)
        return prefetched((partial(work, numbered) for numbered in shares), self.num_workers, ahead)

    def _batch(self, gathers: bool, pins: bool, share: Any) -> Any:
        is_batched = self.batch_size is not None or self.batch_sampler is not None
        if gathers and is_batched and len(share):
            batch = gather(self.dataset, share)
        elif self._is_stream:
            batch = self.collate_fn(share)
        else:
            batch = self.collate_fn(samples_at(self.dataset, share) if is_batched else self.dataset[share])
        return pinned(batch) if pins else batch

    def state_dict(self) -> dict[str, int | None]:
        """The position of the latest loop. It counts the batches handed out, not those prefetched.

        >>> loader = gm.data.DataLoader(range(4))
        >>> first = next(iter(loader))
        >>> loader.state_dict()["batch"]
        1
        """
        return asdict(self._position)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Have the next loop go on from a saved position.

        >>> loader = gm.data.DataLoader(range(4))
        >>> first = next(iter(loader))
        >>> loader.load_state_dict(loader.state_dict())
        >>> [batch.item() for batch in loader]
        [1, 2, 3]
        """
        if not isinstance(state_dict, Mapping) or state_dict.keys() != vars(self._position).keys():
            raise ValueError(
                f"this is not a DataLoader's state, which has the keys {list(self.state_dict())}"
            )
        has_begun = state_dict["key"] is not None
        names = state_dict if has_begun else ("epoch", "batch")
        self._position = _Position(**{name: _whole(name, state_dict[name], 0) for name in names})
        self._is_resuming = True


def _plain(index: Any) -> Any:
    return index.tolist() if hasattr(index, "tolist") else index


class _Epoch:
    """The batches of one loop. One that fails raises in its turn, and the rest can still be had."""

    def __init__(self, jobs: Iterator[Job], position: _Position, length: Callable[[], int]) -> None:
        self._jobs: Iterator[Job] | None = jobs
        self._position, self._length = position, length

    def __len__(self) -> int:
        return self._length()

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        if self._jobs is None:
            raise StopIteration
        position = self._position
        position.batch += 1
        try:
            batch = next(self._jobs, lambda: _END)()
        except StopIteration as error:  # which would end the epoch early, without a word
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error
        except KeyboardInterrupt:  # so that a state saved now does not skip this batch
            position.batch -= 1
            self._position = replace(position)
            raise
        if batch is _END:
            self._jobs = None
            vars(position).update(vars(_Position(position.epoch + 1)))
            raise StopIteration
        return batch
