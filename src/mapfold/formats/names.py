"""Turns the names in a list of edges into node numbers.

Nodes are ordered numerically if every name is a plain integer, and otherwise by code point.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.formats.matrix import Entries, check_side
from mapfold.formats.numbers import Place
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import hold

_TEXT = pa.large_string()


@dataclass(frozen=True)
class NamedEdges:
    """One split's edges. Names are int64 where all of a column's are plain integers, and otherwise text."""

    sources: pa.Array
    targets: pa.Array
    weights: Array | None = None
    both_ways: Array | None = None  # which edges the file calls undirected
    lone: pa.Array | None = None  # further nodes

    @property
    def nbytes(self) -> int:
        return int(self.sources.nbytes + self.targets.nbytes) + len(self.sources) * (8 if self.weights is None else 16)


def as_names(column: pa.Array, place: Place, what: str) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):  # as pandas makes of an integer column that once had a gap
        column = pc.if_else(pc.is_nan(column), None, column)
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        column = pc.if_else(whole, column.cast(pa.int64(), safe=False).cast(_TEXT), column.cast(_TEXT))
    if pa.types.is_signed_integer(column.type) and not column.null_count:
        return column.cast(pa.int64())
    try:
        text = column.cast(_TEXT)
    except pa.ArrowException:
        raise InputError(f"{place(0)}: {what} holds {column.type} values, which cannot be names") from None
    if (row := pc.index(pc.binary_length(text).fill_null(0), 0).as_py()) >= 0:
        raise InputError(f"{place(row)}: {what} is empty, but must hold a name; correct or remove the row")
    return _as_integers(text, pa.int64())


def _as_integers(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """The integers, if each is spelled in the one plain way (`007` is not); otherwise the text."""
    with suppress(pa.ArrowInvalid):
        if (numbers := text.cast(kind)).cast(_TEXT).equals(text):
            return numbers
    return text


def number_nodes(name: str, edges: Splits[NamedEdges], more: list[pa.Array]) -> tuple[pa.Array, Splits[Entries]]:
    """The names in node order, and the edges by number. Collective. `more` holds further names."""
    mine = list(edges.mine())
    ends = [column for part in mine for column in (part.sources, part.targets)]
    lone = [part.lone for part in mine if part.lone is not None]
    names = world().allreduce(_union([*ends, *lone, *more]), lambda left, right: _union([left, right]))
    check_side(len(names), name)
    names = _in_node_order(names)
    numbers = _look_up(ends, names)
    stops = np.cumsum([0, *map(len, ends)])
    own = [index for index, owner in enumerate(edges.owners) if owner == world().rank]
    first_end = {index: 2 * position for position, index in enumerate(own)}

    def renumber(index: int, part: NamedEdges) -> Entries:
        start, middle, stop = stops[first_end[index] : first_end[index] + 3]
        return Entries(numbers[start:middle], numbers[middle:stop], part.weights)

    return names, hold("read", name, edges, renumber, lambda entries: entries.nbytes)


def _union(columns: list[pa.Array]) -> pa.Array:
    columns = [column for column in columns if len(column)]
    kind = pa.int64() if all(column.type == pa.int64() for column in columns) else _TEXT
    return pc.unique(pa.chunked_array([column.cast(kind) for column in columns], kind))


def _in_node_order(names: pa.Array) -> pa.Array:
    if names.type == _TEXT:
        names = _as_integers(names, pa.uint64())
    if names.type == _TEXT and pc.all(pc.match_substring_regex(names, r"\A(0|-?[1-9][0-9]{0,999})\z")).as_py():
        return pa.array(sorted(names.to_pylist(), key=int), _TEXT)
    return names.take(pc.sort_indices(names))


def _look_up(columns: list[pa.Array], names: pa.Array) -> Array:
    """In one call, since each call builds a hash table of all the names."""
    wanted = pa.chunked_array([column.cast(names.type) for column in columns], names.type)
    return np.asarray(pc.index_in(wanted, names).to_numpy(), np.int32)


def read_named(name: str, splits: Splits[NamedEdges]) -> Splits[NamedEdges]:
    """Parse each split once, and keep it on its rank. Collective."""
    return hold("read", name, splits, lambda _, part: part, lambda part: part.nbytes)
