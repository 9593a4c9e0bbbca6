"""Passes input to a user's function. Values are copied, and each step draws from its own random state."""

import random
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from typing import Any, TypeVar

import numpy as np

from mapfold.jit.compiler import kernel
from mapfold.mapreduce.columns.batch import BATCH_BYTES, Batch, Record, Stream, Values
from mapfold.mapreduce.columns.column import object_bytes
from mapfold.mapreduce.columns.copies import own_objects, own_records
from mapfold.runtime.random_state import Seed, pause_turn, start_turn
from mapfold.runtime.threads import runs_on_threads

T = TypeVar("T")

#: Changing turns costs as much as a hundred records do.
_LARGEST_LOT = 2048


def handed_over(source: Any, function: Any, seed: Seed, task: int) -> Any:
    """A stream or groups, which have just been loaded, as the input of the function's step. Its turn starts here."""
    earlier_turn = pause_turn()
    start_turn(seed, task)
    is_compiled = runs_on_threads(function) or hasattr(function, "py_func")
    reseed = _compiled_seeder(seed, task) if is_compiled else lambda: None
    reseed()

    def taken(items: Iterator[T]) -> Iterator[T]:
        for item in earlier_turn(items) if earlier_turn else items:
            reseed()
            yield item
        reseed()

    if isinstance(source, Stream):
        is_ready = source.has_records and source.values is Values.OWN and not earlier_turn
        return source if is_ready else _Handed(source, taken)
    return source and (groups.owned() for groups in taken(source))


class _Handed(Stream):
    def __init__(self, source: Stream, taken: Callable[[Iterator[Any]], Iterator[Any]]) -> None:
        super().__init__()
        self._source, self._taken = source, taken

    @property
    def has_records(self) -> bool:
        return self._source.has_records

    def records(self) -> Iterator[Record]:
        if self.has_records:
            return chain.from_iterable(self._taken(_lots(self._source)))
        return chain.from_iterable(batch.records() for batch in self.batches())

    def batches(self) -> Iterator[Batch]:
        return (Batch(batch.keys, own_objects(batch.values)) for batch in self._taken(self._source.batches()))


def _lots(source: Stream) -> Iterator[list[Record]]:
    """They start small and grow, since one value may be a number or a whole tile."""
    records, size = source.records(), 1
    while lot := list(islice(records, size)) if source.values is Values.OWN else own_records(records, size):
        size = max(1, min(size * 32, _LARGEST_LOT, BATCH_BYTES // object_bytes(lot[-1])))
        yield lot


def _compiled_seeder(seed: Seed, task: int) -> Callable[[], None]:
    """Numba has generators of its own on each thread. Their state cannot be put aside, so each batch seeds them."""
    calls = count()

    def reseed() -> None:
        call = next(calls)
        _seed_compiled(*(hash((part, task, call)) & 0xFFFFFFFF for part in seed.value))

    return reseed


@kernel
def _seed_compiled(python: int, numpy: int) -> None:
    random.seed(python)
    np.random.seed(numpy)
