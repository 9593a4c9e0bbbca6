"""A matrix, wherever it comes from: its shape, and its entries in splits."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mapfold.jit.gather import marked_cells
from mapfold.runtime.arrays import Array, positions_by_label, run_starts, stable_order
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.store import Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, hold

T = TypeVar("T")

_WORTH_A_KERNEL = 1 << 18
#: Rows and columns are numbered in 32 bits.
LARGEST_SIDE = 2**31 - 1


@dataclass(frozen=True)
class Entries:
    rows: Array
    columns: Array
    stated: Array | None = None  # float64 values; None if they are all 1

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def values(self) -> Array:
        return np.ones(len(self.rows)) if self.stated is None else self.stated

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.columns.nbytes + (0 if self.stated is None else self.stated.nbytes)

    def take(self, selection: Array | slice) -> "Entries":
        if isinstance(selection, np.ndarray) and selection.dtype != bool:  # quicker than indexing
            stated = None if self.stated is None else self.stated.take(selection)
            return Entries(self.rows.take(selection), self.columns.take(selection), stated)
        stated = None if self.stated is None else self.stated[selection]
        return Entries(self.rows[selection], self.columns[selection], stated)

    def by_label(self, labels: Array) -> "Iterator[tuple[int, Entries]]":
        """Each label that occurs, with the entries that have it, in their order."""
        return ((label, self.take(at)) for label, at in positions_by_label(labels))

    def sorted(self, merge: np.ufunc | None = None) -> "Entries":
        """By row and then column. `merge` makes one entry of repeats."""
        ordered = self.take(stable_order(self.rows.astype(np.int64) << 31 | self.columns))
        if merge is None or len(starts := run_starts(ordered.rows, ordered.columns)[:-1]) == len(ordered):
            return ordered
        return Entries(ordered.rows[starts], ordered.columns[starts], merge.reduceat(ordered.values, starts))

    def without_zero_diagonal(self) -> "Entries":
        """In a graph's matrix, those zeros only say that a node is no distance from itself."""
        return self.take((self.rows != self.columns) | (self.values != 0))

    def transposed(self) -> "Entries":
        return Entries(self.columns, self.rows, self.stated)

    def mirror_image(self, where: Array | None = None) -> "Entries":
        """Of the entries off the diagonal."""
        kept = self.rows != self.columns if where is None else (self.rows != self.columns) & where
        return (self if kept.all() else self.take(kept)).transposed()

    def mirrored(self, where: Array | None = None, sign: float = 1) -> "Entries":
        """With their mirror image."""
        image = self.mirror_image(where)
        return Entries.join([self, image if sign == 1 else replace(image, stated=image.values * sign)])

    @staticmethod
    def of_stored(parts: "Iterable[Stored[Entries]]") -> "Entries":
        return Entries.join([part.get() for part in parts])

    @staticmethod
    def join(parts: "list[Entries]") -> "Entries":
        if len(parts) < 2:
            return parts[0] if parts else Entries(np.empty(0, np.int32), np.empty(0, np.int32))
        stated = None if all(part.stated is None for part in parts) else np.concatenate([p.values for p in parts])
        return Entries(np.concatenate([p.rows for p in parts]), np.concatenate([p.columns for p in parts]), stated)


@dataclass(frozen=True)
class BothWays(Splits[Entries]):
    """The arcs of undirected edges. A job that has no use for both ways at once can take the edges themselves."""

    edges: Splits[Entries]

    @staticmethod
    def of_edges(edges: Splits[Entries]) -> "BothWays":
        return BothWays(edges.owners, edges.then(Entries.mirrored).load, edges)


def each_way(arcs: Splits[Entries], step: Callable[[Entries], Entries]) -> Splits[Entries]:
    """As `arcs.then`, for a step that treats an arc and its reverse alike."""
    return BothWays.of_edges(arcs.edges.then(step)) if isinstance(arcs, BothWays) else arcs.then(step)


@dataclass(frozen=True)
class Matrix:
    """An entry may be repeated. An absent one is 0 in a sum and infinite in a path."""

    name: str
    shape: tuple[int, int]
    entries: Splits[Entries]
    first: int = 0  # what the source calls its first row and column
    dense: Array | None = None  # the same, where the source is an array that every rank has
    first_index: int | None = None  # where the source declares no shape, what it is taken to call its first column
    bands: Splits[tuple[int, Array]] | None = None  # the same as whole rows, each with the number of its first
    row_names: pa.Array | None = None
    column_names: list[str] | None = None

    def fingerprint(self) -> str:
        """Collective."""
        sums = self.survey(lambda part: checksum(*map(np.ascontiguousarray, (part.rows, part.columns, part.values))))
        return fingerprint((self.shape, sums))

    def survey(self, measure: Callable[[Entries], T]) -> list[T]:
        """A small fact about each split. Collective."""
        return all_tasks("read", self.entries, lambda _, entries: measure(entries))


def dense_entries(cells: Array, top: int, absent: float) -> Entries:
    """Of whole rows from `top` on."""
    entries = marked_entries(cells, top, cells != absent)
    return replace(entries, stated=entries.values.astype(np.float64, copy=False))


def marked_entries(cells: Array, top: int, present: Array) -> Entries:
    if cells.size >= _WORTH_A_KERNEL and cells.dtype == np.float64:
        return Entries(*marked_cells(cells, top, present))
    rows = np.repeat(np.arange(len(cells), dtype=np.int32) + np.int32(top), np.count_nonzero(present, axis=1))
    columns = np.broadcast_to(np.arange(cells.shape[1], dtype=np.int32), cells.shape)[present]
    return Entries(rows, columns, cells[present])


def held_entries(name: str, splits: Splits[T], parse: Callable[[T], Entries]) -> Splits[Entries]:
    """Parse each split once, and keep it on its rank. Collective."""
    return hold("read", splits, lambda _, split: parse(split))


def check_side(count: int, place: str) -> None:
    if count > LARGEST_SIDE:
        raise InputError(f"{place}: {count:,} rows, columns or nodes are past the limit of {LARGEST_SIDE:,}")
