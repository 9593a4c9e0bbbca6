"""Turns the names in a list of edges into node numbers.

As a split is read, its texts become places in a thread's dictionary, so each is hashed once and is not kept. Only the
dictionaries are then united and sorted. Integers that lie close together need no hashing at all.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from mapfold.data.matrix import Entries, check_side
from mapfold.data.needs import require_nodes
from mapfold.data.nodes.distinct import SpreadColumns, distinct, extent, look_up
from mapfold.data.nodes.names import case_twins, in_node_order, missing_among_integers
from mapfold.jit.hashing import TEXT
from mapfold.jit.numbering import Texts
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import warn
from mapfold.runtime.memory.reservations import fits, working_bytes
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import hold

_DENSE_BYTES = 24


@dataclass(frozen=True)
class NamedEdges:
    """One split's edges. Names are as `as_names` gives them."""

    sources: pa.Array
    targets: pa.Array
    weights: Array | None = None
    both_ways: Array | None = None  # which edges the file calls undirected
    lone: pa.Array | None = None  # further nodes


@dataclass(frozen=True)
class Numbered:
    names: pa.Array  # in node order
    entries: Splits[Entries]
    edges: int
    both_ways: dict[int, Array]  # by this rank's splits, if the file says


@dataclass(frozen=True)
class _Coded:
    """The sources, the targets and any lone nodes: each int64 names, or int32 places in the dictionary."""

    columns: list[Array]
    dictionary: int
    weights: Array | None
    both_ways: Array | None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.columns, self.weights, self.both_ways) if part is not None)

    def integers(self) -> list[pa.Array]:
        return [pa.array(column if column.dtype == np.int64 else np.empty(0, np.int64)) for column in self.columns]


class _Dictionaries:
    """Each thread takes one while it codes a split. One that outgrows its share of the budget is put away."""

    def __init__(self) -> None:
        self._store, self._limit, self._numbers = Store(), working_bytes(), count()
        self._idle: list[tuple[int, Texts]] = []
        self._full: dict[int, Stored[pa.Array]] = {}

    def coded(self, edges: NamedEdges) -> _Coded:
        columns = [column for column in (edges.sources, edges.targets, edges.lone) if column is not None]
        if all(column.type != TEXT for column in columns):
            return _Coded([np.array(column) for column in columns], -1, edges.weights, edges.both_ways)
        try:
            number, texts = self._idle.pop()
        except IndexError:
            number, texts = next(self._numbers), Texts(TEXT, 0)
        places = [texts.number(own).astype(np.int32) if own.type == TEXT else np.array(own) for own in columns]
        if texts.nbytes > self._limit:
            self._put_away(number, texts)
        else:
            self._idle.append((number, texts))
        return _Coded(places, number, edges.weights, edges.both_ways)

    def finish(self) -> list[Stored[pa.Array]]:
        """The texts of each, by its number."""
        while self._idle:
            self._put_away(*self._idle.pop())
        return [self._full.pop(number) for number in range(len(self._full))]

    def _put_away(self, number: int, texts: Texts) -> None:
        keys = texts.keys()
        self._full[number] = self._store.put(keys)


def number_nodes(
    name: str, edges: Splits[NamedEdges], more: list[pa.Array], *, ignore_case: bool, as_written: bool
) -> Numbered:
    """Reads each split once. `more` holds further names. With `as_written`, no two spellings are one. Collective."""
    dictionaries, sizes, both_ways = _Dictionaries(), dict[int, int](), dict[int, Array]()

    def read(index: int, part: NamedEdges) -> _Coded:
        sizes[index] = len(part.sources)
        if part.both_ways is not None:
            both_ways[index] = part.both_ways
        return dictionaries.coded(part)

    coded = hold("read", edges, read)
    edge_count, texts = sum(world().allgather(sum(sizes.values()))), Splits.of_local(dictionaries.finish())
    columns = Splits.chain(
        [coded.then(_Coded.integers), texts.then(lambda own: [own.get()]), Splits([0], lambda _: more)]
    )
    names, nodes_of = _numbering(
        name, columns, edge_count, partial(in_node_order, ignore_case=ignore_case, as_written=as_written)
    )
    check_side(len(names), name)
    if not as_written and (mark := missing_among_integers(names)):
        raise InputError(
            f"{name} has {mark!r} where its other nodes are integers, so an end is missing; remove such rows"
        )
    if twins := case_twins(names):
        warn(f"{name} has the nodes {twins[0]!r} and {twins[1]!r}, which count as two; --ignore-case joins such names")
    own_texts = [len(coded) + index for index, owner in enumerate(texts.owners) if owner == world().rank]

    def renumber(index: int, part: _Coded) -> Entries:
        by_text = nodes_of(own_texts[part.dictionary])[0] if part.dictionary >= 0 else None
        ends = zip(part.columns[:2], nodes_of(index), strict=False)
        sources, targets = (
            own if by_text is None or column.dtype == np.int64 else by_text.take(column) for column, own in ends
        )
        return Entries(sources, targets, part.weights)

    return Numbered(names, hold("read", coded, renumber), edge_count, both_ways)


def _numbering(
    name: str, columns: SpreadColumns, edges: int, ordered: Callable[[pa.Array], tuple[pa.Array, Array]]
) -> tuple[pa.Array, Callable[[int], list[Array]]]:
    """The names in node order, and a function that gives the nodes in the columns of one of this rank's splits."""
    surveys = [_survey(column) for split in columns.mine() for column in split if len(column)]
    surveys = [survey for own in world().allgather(surveys) for survey in own]
    counts, sizes, lows, highs = zip(*surveys or [(0, 0, 0, 0)], strict=True)
    least, span = min(lows), max(highs) - min(lows) + 1
    is_dense = span <= sum(counts)
    if is_dense and world().any(not fits(each=4 * _DENSE_BYTES * span)):
        is_dense = _DENSE_BYTES * span <= extent(columns, sum(counts), sum(sizes)).table_bytes
    if is_dense:
        require_nodes(name, _DENSE_BYTES * span, span, edges)
        names, nodes = _dense_numbers(columns, int(least), int(span))
        return names, lambda index: [nodes.take(column.to_numpy() - least) for column in columns.load(index)]
    size = extent(columns, sum(counts), sum(sizes))
    require_nodes(name, size.table_bytes, size.count, edges)
    spellings = distinct(columns, TEXT if math.isinf(span) else pa.int64())
    names, nodes = ordered(spellings)
    found = look_up(columns, spellings, nodes)
    return names, lambda index: found[index].get()


def _survey(column: pa.Array) -> tuple[int, int, float, float]:
    """Its length, its bytes, and its least and greatest integer. Text has no bounds."""
    if column.type != pa.int64():
        return len(column), column.nbytes, -math.inf, math.inf
    return len(column), column.nbytes, int(column.to_numpy().min()), int(column.to_numpy().max())


def _dense_numbers(columns: SpreadColumns, least: int, span: int) -> tuple[pa.Array, Array]:
    """The names, and the number of each from the least."""
    present = np.zeros(span, bool)
    for column in (column for split in columns.mine() for column in split if len(column)):
        present[column.to_numpy() - least] = True
    present = world().allreduce(present, np.logical_or)
    return pa.array(np.flatnonzero(present) + least), np.cumsum(present, dtype=np.int32) - np.int32(1)
