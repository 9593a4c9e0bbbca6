"""Pairs in motion: columnar batches, or Python records. A Stream converts only when a step needs the other form.

Where batches are cut depends on their contents alone, never on the budget, since users' kernels can see the cuts.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.jit.gather import sorted_by_label
from mapfold.jit.hashing import ranges_of
from mapfold.jit.unzip import Node, unzip
from mapfold.mapreduce.columns.column import (
    PLAIN_TYPES,
    Column,
    column_bytes,
    compacted,
    concatenate,
    each_object,
    from_arrow,
    from_objects,
    is_objects,
    is_words,
    take,
    to_arrow,
)
from mapfold.mapreduce.columns.copies import checked_pair, own_records
from mapfold.mapreduce.columns.key_order import key_order
from mapfold.mapreduce.columns.keys import canonical, hash_keys
from mapfold.mapreduce.columns.structs import from_leaves, is_tuple_type, struct_of
from mapfold.runtime.arrays import Array

Record = tuple[Any, Any]

BATCH_BYTES = 1 << 22
#: Python objects are made in small lots, which stay in the cache and are gone before the collector looks at them.
_RECORDS_AT_ONCE = 1 << 12
_WORTH_A_KERNEL = 1 << 10
_UNZIPPED = {PLAIN_TYPES[kind]: kind for kind in (int, float, str, bool)}


@dataclass
class Batch:
    keys: Column
    values: Column

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, span: slice) -> "Batch":
        return Batch(self.keys[span], self.values[span])

    @cached_property
    def nbytes(self) -> int:
        return column_bytes(self.keys) + column_bytes(self.values)

    def take(self, positions: Array) -> "Batch":
        return Batch(take(self.keys, positions), take(self.values, positions))

    def compacted(self) -> "Batch":
        return Batch(compacted(self.keys), compacted(self.values))

    def checked(self) -> "Batch":
        """With canonical keys, which hashing and sorting need."""
        return Batch(canonical(self.keys), self.values)

    def sorted(self) -> "Batch":
        return self.take(key_order(self.keys))

    def by_hash(self, ranges: int) -> "tuple[Batch, list[int]]":
        """Stably sorted into ranges of the canonical keys' hashes, and the bounds of the ranges."""
        return self.by_label(ranges_of(hash_keys(self.keys), ranges), ranges)

    def by_label(self, labels: Array, count: int) -> "tuple[Batch, list[int]]":
        """Stably sorted by labels that are below `count`, and the bounds of each label's pairs."""
        if is_words(self.keys) and is_words(self.values):
            (keys, values), bounds = sorted_by_label(labels, count, [self.keys, self.values])
            return Batch(keys.view(self.keys.dtype), values.view(self.values.dtype)), bounds
        (order,), bounds = sorted_by_label(labels, count, [np.arange(len(self))])
        return self.take(order), bounds

    def records(self) -> Iterator[Record]:
        lots = (self[start : start + _RECORDS_AT_ONCE] for start in range(0, len(self), _RECORDS_AT_ONCE))
        return chain.from_iterable(zip(each_object(lot.keys), each_object(lot.values), strict=True) for lot in lots)

    @staticmethod
    def join(batches: "Sequence[Batch]") -> "Batch":
        if len(batches) == 1:
            return batches[0]
        return Batch(concatenate([b.keys for b in batches], are_keys=True), concatenate([b.values for b in batches]))

    @staticmethod
    def of_records(records: Sequence[Record]) -> "Batch":
        if set(map(type, records)) != {tuple} or set(map(len, records)) != {2}:
            records = list(map(checked_pair, records))
        keys, values = [key for key, _ in records], [value for _, value in records]
        return Batch(from_objects(keys), from_objects(values))


class Values(Enum):
    """Who owns the values in a stream of records, which decides whether they must be copied."""

    OWN = auto()  # nothing else refers to them, or they cannot change
    STORED = auto()  # Mapfold's, which leaves them as they are
    LENT = auto()  # a user's function's, which may change one as soon as the next is asked for


class Stream:
    """One split's pairs. It can be consumed once."""

    def __init__(
        self, *, records: Iterable[Record] | None = None, batches: Iterable[Batch] = (), values: Values = Values.STORED
    ) -> None:
        self._records, self._batches, self.values = records, batches, values

    @property
    def has_records(self) -> bool:
        return self._records is not None

    def count(self) -> int:
        return sum(map(len, self._batches)) if self._records is None else sum(1 for _ in self._records)

    def records(self) -> Iterator[Record]:
        if self._records is None:
            return chain.from_iterable(batch.records() for batch in self._batches)
        return iter(self._records)

    def batches(self) -> Iterator[Batch]:
        """None of them is empty."""
        if self._records is None:
            return filter(len, self._batches)
        return _batched(iter(self._records), are_lent=self.values is Values.LENT)


def _batched(records: Iterator[Record], *, are_lent: bool) -> Iterator[Batch]:
    """Batches start small and grow, since one value may be a number or a whole tile."""
    count = 1
    misfits: list[Record] = []
    while True:
        wanted = islice(chain(misfits, records), len(misfits) + count)
        if not (lot := own_records(wanted) if are_lent else list(wanted)):
            return
        yield (batch := Batch.of_records(lot))
        shape, misfits = _shape_of(batch) if len(lot) >= _WORTH_A_KERNEL else None, []
        # A full lot of plain pairs promises many more, which a kernel takes until one does not fit.
        while shape and not misfits:
            columns, misfits = unzip(records, shape[1])
            if not len(columns[0]):
                break
            yield Batch(*map(from_arrow, from_leaves(shape[0], iter(columns)).flatten()))
        count = max(1, min(count * 32, _RECORDS_AT_ONCE, len(batch) * BATCH_BYTES // (batch.nbytes + 1)))


def _shape_of(batch: Batch) -> tuple[pa.DataType, list[Node]] | None:
    """The type of its pairs, if `unzip` can take more of those."""
    if is_objects(batch.keys) or is_objects(batch.values):
        return None
    kind, nodes = struct_of([to_arrow(batch.keys), to_arrow(batch.values)]).type, list[Node]()

    def add(own: pa.DataType, parent: int, position: int, name: str | None) -> bool:
        if not pa.types.is_struct(own):
            nodes.append(Node(_UNZIPPED.get(own, object), 0, parent, position, name))
            return own in _UNZIPPED
        number, is_tuple = len(nodes), is_tuple_type(own)
        nodes.append(Node(tuple if is_tuple else dict, own.num_fields, parent, position, name))
        return all(add(field.type, number, at, None if is_tuple else field.name) for at, field in enumerate(own))

    return (kind, nodes) if add(kind, 0, 0, None) else None


def coalesced(batches: Iterable[Batch], most_bytes: int = BATCH_BYTES) -> Iterator[Batch]:
    """Small batches joined, so that the next step's overhead does not show."""
    pending: list[Batch] = []
    size = 0
    for batch in batches:
        if pending and size + batch.nbytes > most_bytes:
            yield Batch.join(pending)
            pending, size = [], 0
        pending.append(batch)
        size += batch.nbytes
    if pending:
        yield Batch.join(pending)


def recut(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """Batches of exactly `rows`, but for the last."""
    pending: list[Batch] = []
    held = 0
    for batch in batches:
        start = 0
        while held + len(batch) - start >= rows:
            yield Batch.join([*pending, batch[start : start + rows - held]])
            start, pending, held = start + rows - held, [], 0
        if start < len(batch):
            pending.append(batch[start:])
            held += len(batch) - start
    if pending:
        yield Batch.join(pending)
