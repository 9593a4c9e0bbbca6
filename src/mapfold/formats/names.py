"""Turns the names in a list of edges into node numbers.

Nodes are ordered numerically if every name is a plain integer, and otherwise by code point.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.formats.distinct import TEXT, Columns, distinct, extent, look_up
from mapfold.formats.matrix import Entries, check_side
from mapfold.formats.numbers import Place
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import hold

#: A bound on the bytes that a job needs on a rank, for so many nodes and arcs.
Needs = Callable[[float, float], float]

_DENSE_BYTES = 24

_job_needs: ContextVar[Needs] = ContextVar("mapfold_job_needs", default=lambda nodes, arcs: 0)


@dataclass(frozen=True)
class NamedEdges:
    """One split's edges. Names are int64 where all of a column's are plain integers, and otherwise text."""

    sources: pa.Array
    targets: pa.Array
    weights: Array | None = None
    both_ways: Array | None = None  # which edges the file calls undirected
    lone: pa.Array | None = None  # further nodes

    @property
    def ends(self) -> list[pa.Array]:
        return [self.sources, self.targets]

    def columns(self) -> list[pa.Array]:
        return self.ends if self.lone is None else [*self.ends, self.lone]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.columns(), self.weights, self.both_ways) if part is not None)


def as_names(column: pa.Array, place: Place, what: str) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):  # as pandas makes of an integer column that once had a gap
        column = pc.if_else(pc.is_nan(column), None, column)
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        column = pc.if_else(whole, column.cast(pa.int64(), safe=False).cast(TEXT), column.cast(TEXT))
    if pa.types.is_signed_integer(column.type) and not column.null_count:
        return column.cast(pa.int64())
    try:
        text = column.cast(TEXT)
    except pa.ArrowException:
        raise InputError(f"{place(0)}: {what} holds {column.type} values, which cannot be names") from None
    if (row := pc.index(pc.binary_length(text).fill_null(0), 0).as_py()) >= 0:
        raise InputError(f"{place(row)}: {what} is empty, but must hold a name; correct or remove the row")
    return _as_integers(text, pa.int64())


def _as_integers(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """The integers, if each is spelled in the one plain way (`007` is not); otherwise the text."""
    with suppress(pa.ArrowInvalid):
        if (numbers := text.cast(kind)).cast(TEXT).equals(text):
            return numbers
    return text


@contextmanager
def followed_by(needs: Needs) -> Iterator[None]:
    """Around the reading of a graph, so that a refusal advises a budget that is enough for the job as well."""
    token = _job_needs.set(needs)
    try:
        yield
    finally:
        _job_needs.reset(token)


def job_needs(nodes: float, arcs: float) -> float:
    return _job_needs.get()(nodes, arcs)


def require_nodes(name: str, size: float, nodes: float, edges: float = 0) -> None:
    require(f"numbering the nodes of {name}", each=size, later=size + job_needs(nodes, 2 * edges))


def number_nodes(name: str, edges: Splits[NamedEdges], more: list[pa.Array]) -> tuple[pa.Array, Splits[Entries]]:
    """The names in node order, and the edges by number. Collective. `more` holds further names."""
    columns = Splits.chain([edges.then(NamedEdges.columns), Splits([0], lambda _: more)])
    surveys = [_survey(column) for split in columns.mine() for column in split if len(column)]
    surveys = [survey for own in world().allgather(surveys) for survey in own]
    counts, sizes, lows, highs = zip(*surveys or [(0, 0, 0, 0)], strict=True)
    size, span = extent(columns, sum(counts), sum(sizes)), max(highs) - min(lows) + 1
    if _DENSE_BYTES * span <= min(_DENSE_BYTES * sum(counts), size.table_bytes):
        require_nodes(name, _DENSE_BYTES * span, min(size.count, span), sum(counts) / 2)
        names, places = _dense_numbers(columns, int(min(lows)), int(span))

        def numbers(index: int, part: NamedEdges) -> list[Array]:
            return [places.take(ends.to_numpy() - int(min(lows))) if len(ends) else places[:0] for ends in part.ends]
    else:
        require_nodes(name, size.table_bytes, size.count, sum(counts) / 2)
        names = _in_node_order(distinct(columns, TEXT if math.isinf(span) else pa.int64(), size))
        found = look_up(edges.then(lambda part: part.ends), names)

        def numbers(index: int, part: NamedEdges) -> list[Array]:
            return found.pop(index).get()

    def renumber(index: int, part: NamedEdges) -> Entries:
        sources, targets = numbers(index, part)
        return Entries(sources, targets, part.weights)

    check_side(len(names), name)
    return names, hold("read", edges, renumber, lambda entries: entries.nbytes)


def _survey(column: pa.Array) -> tuple[int, int, float, float]:
    """Its length, its bytes, and its least and greatest integer. Text has no bounds."""
    if column.type != pa.int64():
        return len(column), column.nbytes, -math.inf, math.inf
    return len(column), column.nbytes, int(column.to_numpy().min()), int(column.to_numpy().max())


def _dense_numbers(columns: Columns, least: int, span: int) -> tuple[pa.Array, Array]:
    """Integers that lie close together need no hashing. The names, and the number of each from the least."""
    present = np.zeros(span, bool)
    for column in (column for split in columns.mine() for column in split if len(column)):
        present[column.to_numpy() - least] = True
    present = world().allreduce(present, np.logical_or)
    return pa.array(np.flatnonzero(present) + least), np.cumsum(present, dtype=np.int32) - np.int32(1)


def _in_node_order(names: pa.Array) -> pa.Array:
    if names.type == TEXT:
        names = _as_integers(names, pa.uint64())
    if names.type == TEXT and pc.all(pc.match_substring_regex(names, r"\A(0|-?[1-9][0-9]{0,999})\z")).as_py():
        return pa.array(sorted(names.to_pylist(), key=int), TEXT)
    return names.take(pc.sort_indices(names))


def read_named(splits: Splits[NamedEdges]) -> Splits[NamedEdges]:
    """Parse each split once, and keep it on its rank. Collective."""
    return hold("read", splits, lambda _, part: part, lambda part: part.nbytes)
