"""Pairs as tables. A tuple becomes a column for each position, and a dict a column for each name."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.mapreduce.columns.batch import Batch, Stream, coalesced
from mapfold.mapreduce.columns.column import Column, is_objects, to_arrow, to_objects
from mapfold.mapreduce.columns.naming import Naming
from mapfold.mapreduce.columns.structs import is_tuple_type
from mapfold.mapreduce.plan import Plan
from mapfold.results.parts import WritePart
from mapfold.results.pieces import Pieces
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks

_REMEDY = "map them to one type first, or use collect()"
_WIDE_INTEGER = pa.decimal128(38, 0)


def as_table(batch: Batch, naming: Naming) -> pa.Table:
    return pa.table({name: as_array(column, name) for name, column in naming.columns(batch).items()})


def as_array(column: Column, name: str) -> pa.Array:
    """Tuples within a column become lists."""
    if isinstance(column, pa.Array) and not _holds_tuples(column.type):
        return column
    if isinstance(column, np.ndarray) and column.ndim == 1 and not is_objects(column):
        return to_arrow(column) if column.dtype in (np.int64, np.float64) else pa.array(column)
    return _inferred(column.tolist() if isinstance(column, np.ndarray) else to_objects(column), name)


def _holds_tuples(kind: pa.DataType) -> bool:
    return is_tuple_type(kind) or (pa.types.is_struct(kind) and any(_holds_tuples(field.type) for field in kind))


def tabulated(
    plan: Plan[Stream], naming: Naming, names: Sequence[str] | None, empty: pa.Schema | None = None
) -> tuple[pa.Schema, dict[int, list[Stored[pa.Table]]]]:
    """The common schema (or `empty`, if there are no pairs), and the tables of this rank's splits. Collective."""
    store, schemas = Store(), set()

    def tabulate(_: int, stream: Stream) -> list[Stored[pa.Table]]:
        held = []
        for batch in coalesced(stream.batches()):
            table = as_table(batch.compacted(), naming)
            schemas.add(table.schema)
            held.append(store.put(table))
        return held

    mine = plan.run(tabulate)
    return common_schema(sorted(world().union(schemas), key=str) or ([empty] if empty else []), naming, names), mine


def as_pieces(
    plan: Plan[Stream], naming: Naming, columns: Sequence[str] | pa.Schema | None
) -> tuple[pa.Schema, Pieces]:
    """The pairs as tables of one schema, in the order that they have. Collective."""
    empty = columns if isinstance(columns, pa.Schema) else None
    schema, mine = tabulated(plan, naming, columns if empty is None else empty.names, empty)
    pieces = Pieces.of_stored(((index, n), table) for index, tables in mine.items() for n, table in enumerate(tables))
    return schema, pieces.then(lambda table: conformed(table, schema))


def save_parts(plan: Plan[Stream], naming: Naming, names: Sequence[str] | None, write: WritePart) -> None:
    """A part for each split that holds pairs or, if none does, one with the header alone. Collective."""
    schema, mine = tabulated(plan, naming, names)
    owners = world().merge({index: world().rank for index, tables in mine.items() if tables}) or {0: 0}
    indices = sorted(owners)
    parts = Splits([owners[index] for index in indices], lambda number: mine.get(indices[number], []))
    tasks("write", parts, lambda number, held: write(number, schema, (conformed(t.get(), schema) for t in held)))


def common_schema(schemas: Sequence[pa.Schema], naming: Naming, names: Sequence[str] | None) -> pa.Schema:
    """The schema that all the pieces fit, with the user's names for its columns."""
    if not schemas:
        return pa.schema([(name, pa.null()) for name in names or naming.known_names()])
    if odd := next((schema for schema in schemas if schema.names != schemas[0].names), None):
        raise InputError(f"some pairs make the columns {schemas[0].names} and others {odd.names}; {_REMEDY}")
    names = list(names or schemas[0].names)
    if len(set(names)) < len(names):
        raise InputError(f"columns has a name twice: {names}")
    if len(names) != len(schemas[0]):
        raise InputError(f"columns has {len(names)} name(s), but the pairs make the columns {schemas[0].names}")
    return pa.schema([(name, _common_type({s.types[i] for s in schemas}, name)) for i, name in enumerate(names)])


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    try:
        return table if table.schema.equals(schema) else table.rename_columns(schema.names).cast(schema)
    except pa.ArrowException as error:
        raise InputError(f"the pairs mix types that one column cannot hold exactly ({error}); {_REMEDY}") from None


def _common_type(kinds: set[pa.DataType], name: str) -> pa.DataType:
    if len(kinds) == 1:
        return next(iter(kinds))
    if len({kind.tz for kind in kinds if getattr(kind, "tz", None)}) > 1:
        kinds = {pa.timestamp(kind.unit, "UTC") if getattr(kind, "tz", None) else kind for kind in kinds}
    try:
        schemas = [pa.schema([("column", kind)]) for kind in sorted(kinds, key=str)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        raise InputError(f"the column {name!r} would mix {' and '.join(sorted(map(str, kinds)))}; {_REMEDY}") from None


def _refuse_lost_times(cells: Sequence[Any], kind: pa.DataType, name: str) -> None:
    """Arrow gives a column the type of its first time, and drops what the others have beyond that."""
    if not any(word in str(kind) for word in ("date", "time", "duration")):
        return
    cells = [cell for cell in cells if cell is not None]
    if pa.types.is_struct(kind):
        for field in kind:
            _refuse_lost_times([cell.get(field.name) for cell in cells], field.type, name)
    elif pa.types.is_list(kind):
        _refuse_lost_times([part for cell in cells for part in cell], kind.value_type, name)
    else:
        for cell, kept in zip(cells, pa.array(cells, kind).to_pylist(), strict=True):
            if not isinstance(cell, np.datetime64 | np.timedelta64) and cell == cell and not _is_same_time(cell, kept):
                raise InputError(f"the column {name!r} holds {kind}, and would change {cell!r}; {_REMEDY}")


def _is_same_time(cell: Any, kept: Any) -> bool:
    if isinstance(cell, datetime.datetime) and isinstance(kept, datetime.datetime) and cell.tzinfo and kept.tzinfo:
        return cell.astimezone(datetime.UTC) == kept.astimezone(datetime.UTC)
    return bool(cell == kept)


def _nanoseconds_of(cell: Any) -> int:
    return getattr(cell, "nanosecond", 0) or getattr(cell, "nanoseconds", 0)


def _inferred(cells: Sequence[Any], name: str) -> pa.Array:
    cells = [sorted(cell) if isinstance(cell, set | frozenset) else cell for cell in cells]  # a set's order varies
    try:
        try:
            array = pa.array(cells)
        except OverflowError:
            array = pa.array([cell.item() if isinstance(cell, np.integer) else cell for cell in cells], _WIDE_INTEGER)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise InputError(f"the column {name!r} cannot hold these pairs ({error}); {_REMEDY}") from None
    if getattr(array.type, "unit", "") == "us" and any(map(_nanoseconds_of, cells)):  # as pandas' times may have
        is_moment = pa.types.is_timestamp(array.type)
        array = pa.array(cells, pa.timestamp("ns", array.type.tz) if is_moment else pa.duration("ns"))
    _refuse_lost_times(cells, array.type, name)
    return array.cast({pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(array.type, array.type))
