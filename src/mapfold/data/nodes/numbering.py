"""Turns the names in a list of edges into node numbers. A rank ends with its own edges, and a range of the names.

As a split is read, its texts become places in a dictionary, so each is hashed once and is not kept. Only the distinct
ones are then compared and sorted. Integers that lie close together need no hashing at all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mapfold.data.matrix import Entries, check_side
from mapfold.data.needs import require_nodes
from mapfold.data.nodes.directory import Directory
from mapfold.data.nodes.names import case_twins, in_node_order, missing_among_integers
from mapfold.data.nodes.routing import equal_bounds
from mapfold.data.nodes.spread import Counting, Names
from mapfold.jit.hashing import TEXT
from mapfold.jit.integer_set import Bits
from mapfold.runtime.arrays import Array, as_type
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import warn
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import hold

#: Every rank has a bit for each integer in the span. That may be so many for each of its own ends, or else a few.
_BITS_PER_END, _FEW_BITS = 16, 1 << 20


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
    names: Names  # in node order
    entries: Splits[Entries]
    edges: int
    both_ways: dict[int, Array]  # by this rank's splits, if the file says


@dataclass(frozen=True)
class _Coded:
    """The sources, the targets and any lone nodes: int64 names or, with a dictionary, int32 places in it."""

    columns: list[Array]
    dictionary: int | None
    weights: Array | None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.columns, self.weights) if part is not None)

    def entered(self, directory: Directory) -> "_Coded":
        if self.dictionary is not None:
            return self
        dictionary, places = directory.code(list(map(pa.array, self.columns)))
        return replace(self, columns=places, dictionary=dictionary)


def number_nodes(
    name: str, edges: Splits[NamedEdges], more: list[pa.Array], *, ignore_case: bool, as_written: bool
) -> Numbered:
    """Reads each split once. `more` holds further names. With `as_written`, no two spellings are one. Collective."""
    ranks, directory, sizes, both_ways = world(), Directory(TEXT), dict[int, int](), dict[int, Array]()
    saw_text, integers = False, list[tuple[int, int, int]]()  # each column's length and bounds

    def read(index: int, part: NamedEdges) -> _Coded:
        nonlocal saw_text
        sizes[index] = len(part.sources)
        if part.both_ways is not None:
            both_ways[index] = part.both_ways
        columns = [column for column in (part.sources, part.targets, part.lone) if column is not None]
        if any(column.type == TEXT and len(column) for column in columns):
            saw_text = True
            dictionary, places = directory.code(columns)
            return _Coded(places, dictionary, part.weights)
        arrays = [as_type(column, pa.int64()).to_numpy().copy() for column in columns]
        integers.extend((len(own), int(own.min()), int(own.max())) for own in arrays if len(own))
        return _Coded(arrays, None, part.weights)

    further = Splits.of(more).then(lambda names: NamedEdges(names[:0], names[:0], lone=names))
    coded = directory.hold("read", Splits.chain([edges, further]), read)
    edge_count, has_text = ranks.total(sum(sizes.values())), ranks.any(saw_text)
    ends, least, greatest = _bounds([own for own in ranks.allgather(_bounds(integers)) if own[0]])
    span = greatest - least + 1
    if not has_text and span <= min(ends, max(_BITS_PER_END * ends // ranks.size, _FEW_BITS)):
        names, nodes_of = _dense_numbers(name, coded, least, span, edge_count)
    else:
        directory = directory if has_text else Directory(pa.int64())
        if ends:
            coded = directory.hold("read", coded, lambda _, part: part.entered(directory))
        size = directory.extent()
        require_nodes(name, 0, size.count * ranks.size, edge_count, divided=size.table_bytes * ranks.size)
        names, nodes = in_node_order(directory.contents()[0], ignore_case=ignore_case, as_written=as_written)
        meanings = directory.answer(nodes)

        def nodes_of(part: _Coded) -> Iterator[Array]:
            if part.dictionary is None:  # so it is empty
                return (column.astype(np.int32) for column in part.columns)
            return map(meanings(part.dictionary).take, part.columns)

    check_side(len(names), name)
    if not as_written and (mark := missing_among_integers(names)):
        raise InputError(
            f"{name} has {mark!r} where its other nodes are integers, so an end is missing; remove such rows"
        )
    if twins := case_twins(names):
        warn(f"{name} has the nodes {twins[0]!r} and {twins[1]!r}, which count as two; --ignore-case joins such names")

    def renumber(_: int, part: _Coded) -> Entries:
        columns = nodes_of(part)
        return Entries(next(columns), next(columns), part.weights)

    return Numbered(names, hold("read", coded.part(slice(0, len(edges))), renumber), edge_count, both_ways)


def _bounds(parts: list[tuple[int, int, int]]) -> tuple[int, int, int]:
    counts, lows, highs = zip(*parts or [(0, 0, 0)], strict=True)
    return sum(counts), min(lows), max(highs)


def _dense_numbers(
    name: str, coded: Splits[_Coded], least: int, span: int, edges: int
) -> tuple[Names, Callable[[_Coded], Iterator[Array]]]:
    require_nodes(name, span / 2, span, edges)
    present = Bits(span, least)
    for column in (column for part in coded.mine() for column in part.columns):
        present.add(column)
    present.words = world().allreduce(present.words, np.bitwise_or)
    check_side(count := int(np.bitwise_count(present.words).sum(dtype=np.int64)), name)
    if count == span:
        return Counting(least, span), lambda part: ((column - least).astype(np.int32) for column in part.columns)
    require_nodes(name, span / 2, count, edges, divided=16 * count)
    cuts = equal_bounds(len(present.words))
    own = present.members(slice(*cuts[world().rank : world().rank + 2]))
    return Names(pa.array(own), present.before[cuts].tolist()), lambda part: map(present.places, part.columns)
