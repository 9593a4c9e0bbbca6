"""The columns of pairs, by name. A tuple has a column for each position, and a dict one for each name."""

import difflib
import reprlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.table import fold_name
from mapfold.mapreduce.columns.batch import Batch
from mapfold.mapreduce.columns.column import Column, from_arrow, from_objects, is_objects, zipped
from mapfold.mapreduce.columns.structs import is_struct, names_of
from mapfold.runtime.errors import InputError

#: One column, or a list of them.
ColumnNames = str | Sequence[str]
Named = dict[str, Column]
#: The names of the columns that later steps use, in the form of `wanted_names`. None for all.
Wanted = frozenset[str] | None

_REPEATED = "_right"


@dataclass(frozen=True)
class Label:
    """What is known of the keys or the values before any has been seen."""

    names: tuple[str, ...] | None = None
    has_parts: bool = False  # whether they are tuples or dicts
    sides: "tuple[Label, Label] | None" = None  # of a join

    @staticmethod
    def of(names: ColumnNames) -> "Label":
        return Label((names,)) if isinstance(names, str) else Label(tuple(names), has_parts=True)

    @property
    def is_known(self) -> bool:
        return all(side.is_known for side in self.sides) if self.sides else self.names is not None

    def known_names(self, default: str) -> list[str]:
        if self.sides:
            return [name for n, side in enumerate(self.sides, 1) for name in side.known_names(f"{default}_{n}")]
        return [default] if self.names is None else list(self.names)

    def split(self, column: Column, default: str) -> list[tuple[str, Column]]:
        if (self.has_parts or self.sides) and _is_all_none(column):  # such as the side of a join that nothing matched
            names = self.known_names(default) if self.names or self.sides else []
            return [(name, pa.nulls(len(column))) for name in names]
        if self.names and not self.has_parts:
            return [(self.names[0], column)]
        parts = _parts(column, default, may_be_none=bool(self.has_parts or self.sides))
        if self.sides:
            labelled = zip(self.sides, parts, strict=True)
            return [pair for side, (name, part) in labelled for pair in side.split_side(part, name)]
        is_positional = self.names and len(self.names) == len(parts) and parts[0][0] == f"{default}_1"
        return list(zip(self.names or (), (part for _, part in parts), strict=True)) if is_positional else parts

    def split_side(self, column: Column, default: str) -> list[tuple[str, Column]]:
        return [(default, column)] if self == Label() else self.split(column, default)


@dataclass(frozen=True)
class Naming:
    key: Label = Label()
    value: Label = Label()
    #: Whether results have these names. Otherwise they have `key` and `value`, and only steps go by these.
    is_shown: bool = False

    @staticmethod
    def from_tuple(stored: tuple[Any, ...]) -> "Naming":
        """The reverse of `dataclasses.astuple`. Checkpoints hold this form."""

        def label(names: Any, has_parts: bool, sides: Any) -> Label:
            return Label(names, has_parts, sides and (label(*sides[0]), label(*sides[1])))

        return Naming(label(*stored[0]), label(*stored[1]), stored[2])

    def shown(self) -> "Naming":
        """What a result goes by."""
        if self.is_shown:
            return self
        return Naming(value=self.value) if self.value.has_parts and self.value.names else Naming()

    def known_names(self) -> list[str]:
        return self._unique(self.key.known_names("key"), self.value.known_names("value"))

    def columns(self, batch: Batch) -> Named:
        """The key's, and then the value's."""
        keys, values = self.key.split(batch.keys, "key"), self.value.split(batch.values, "value")
        names = self._unique([name for name, _ in keys], [name for name, _ in values])
        return dict(zip(names, (column for _, column in (*keys, *values)), strict=True))

    def _unique(self, keys: list[str], values: list[str]) -> list[str]:
        """A name that Mapfold made up gives way to a user's."""
        if not self.key.is_known:
            keys = [unused(name, values) if name.startswith("key") else name for name in keys]
        if len(set(names := [*keys, *values])) == len(names):
            return names
        found: list[str] = []
        for name in names:
            found.append(unused(name, [*names, *found], _REPEATED) if name in found else name)
        return found

    def chooser(self, names: ColumnNames, step: str) -> Callable[[Batch], Column]:
        """It gives one column, or tuples of several."""
        listed_names(names, step)
        return lambda batch: chosen(self.columns(batch), names, step)

    def others(self, names: ColumnNames) -> Label:
        """Of dicts of all the columns but these."""
        if not (self.key.is_known and self.value.is_known):
            return Label(has_parts=True)
        known = self.known_names()
        taken = {find(known, name, "key_by") for name in listed_names(names, "key_by")}
        return Label.of([name for name in known if name not in taken])


def chosen(columns: Named, names: ColumnNames, step: str, *, as_dicts: bool = False) -> Column:
    if isinstance(names, str):
        return columns[find(columns, names, step)]
    return zipped([columns[find(columns, name, step)] for name in names], names if as_dicts else None)


def find(known: Collection[str], name: str, step: str) -> str:
    """As in a table, the exact spelling wins over another letter case."""
    if name in known:
        return name
    if len(alike := [own for own in known if fold_name(own) == fold_name(name)]) == 1:
        return alike[0]
    hints = [f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1)]
    raise InputError(
        f"the pairs have no column {name!r} for {step}. They have {', '.join(map(repr, known))}" + "".join(hints)
    )


def listed_names(names: Any, step: str) -> list[str]:
    listed = [names] if isinstance(names, str) else names
    if not isinstance(listed, list | tuple) or not listed or not all(isinstance(name, str) for name in listed):
        raise InputError(f"{step} takes the name of a column or a list of names, not {reprlib.repr(names)}")
    return list(listed)


def wanted_names(names: Iterable[str]) -> frozenset[str]:
    """As their tables have them, in any letter case."""
    wanted = set()
    for name in map(fold_name, names):
        wanted.add(name)
        while name.endswith(_REPEATED):
            wanted.add(name := name.removesuffix(_REPEATED))
    return frozenset(wanted)


def unused(name: str, taken: Collection[str], suffix: str = "_") -> str:
    while name in taken:
        name += suffix
    return name


def _is_all_none(column: Column) -> bool:
    if isinstance(column, pa.Array):
        return bool(column.type == pa.null())
    return is_objects(column) and all(item is None for item in column)


def _parts(column: Column, default: str, *, may_be_none: bool) -> list[tuple[str, Column]]:
    """The column alone, unless all its items are tuples of one length or dicts."""
    if is_struct(column):
        fields = list(map(from_arrow, column.flatten()))
        return list(zip(names_of(column) or _positions(default, len(fields)), fields, strict=True))
    if isinstance(column, np.ndarray) and column.dtype.names:
        return [pair for name in column.dtype.names for pair in _parts(column[name], name, may_be_none=False)]
    if not is_objects(column):
        return [(default, column)]
    items = column.tolist()
    present = [item for item in items if item is not None] if may_be_none else items
    first = present[0]
    if isinstance(first, tuple) and first and all(isinstance(own, tuple) and len(own) == len(first) for own in present):
        names, places = getattr(first, "_fields", _positions(default, len(first))), list(range(len(first)))
    elif isinstance(first, dict) and first:
        if odd := [item for item in present if not isinstance(item, dict) or item.keys() != first.keys()]:
            raise InputError(
                f"the dicts {reprlib.repr(first)} and {reprlib.repr(odd[0])} make different columns; "
                "give them the same names, or use collect()"
            )
        names, places = list(map(str, first)), list(first)
    else:
        return [(default, column)]
    parts = ([None if item is None else item[place] for item in items] for place in places)
    return [(name, from_objects(part)) for name, part in zip(names, parts, strict=True)]


def _positions(default: str, count: int) -> list[str]:
    return [f"{default}_{position}" for position in range(1, count + 1)]
