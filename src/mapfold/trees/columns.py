"""A model's columns, and how a table's cells become the numbers that its trees compare."""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.table import Rows
from mapfold.data.types.inference import CATEGORY, NUMBER, ColumnType
from mapfold.data.types.numbers import check_values
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

#: A category's number is its place in the column's list. Any that the list lacks has this one.
OTHER = MOST_CATEGORIES = 254
LARGEST = 1e140  # of a target or a weight; its square, times the rows, must not overflow


@dataclass(frozen=True)
class ModelColumn:
    name: str | None  # None if the training table had no header
    position: int | None  # from 1; None for a target that was given apart from the table
    type: str = NUMBER
    categories: list[str] | None = None
    date_order: str | None = None  # if the training table spelled its dates as 03/04/2021
    # The rest of its ColumnType. A checkpoint knows a column by its repr, and these by the values that they give.
    unit: str | None = field(default=None, repr=False)
    decimal: str | None = field(default=None, repr=False)
    first_year: int | None = field(default=None, repr=False)
    zoned: bool | None = field(default=None, repr=False)
    timezone: str | None = field(default=None, repr=False)

    @cached_property
    def reading(self) -> ColumnType:
        dating = self.date_order, self.first_year, self.zoned, self.timezone
        return ColumnType(self.type, self.unit, self.decimal, *dating, is_learned=True)

    def read_as(self, reading: ColumnType) -> "ModelColumn":
        details = {name: value for name, value in vars(reading).items() if name not in ("kind", "is_learned")}
        return replace(self, type=reading.kind, **details)

    @property
    def label(self) -> str:
        return self.name or f"column {self.position}"

    @cached_property
    def places(self) -> "Places":
        return Places(self.categories or [])

    def numbers(self, rows: Rows, index: int, remedy: str = "") -> Array:
        """NaN where a value is missing."""
        if self.type == CATEGORY:
            return self.places.of(rows.text(index), OTHER)
        return self.reading.values(rows, index, remedy)


class Places:
    """Finds texts in a list. One that is not there as written may be there in another letter case or spelling."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._exact = {text: place for place, text in enumerate(texts)}
        self._loose: dict[str, int | None] = {}
        for place, text in enumerate(texts):
            self._loose[loosely(text)] = None if loosely(text) in self._loose else place

    def of(self, cells: pa.Array, absent: int) -> Array:
        """As floats, with NaN for null."""
        encoded = cells.dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        found = (self._exact[text] if text in self._exact else self._loose.get(loosely(text)) for text in texts)
        places = np.array([*(absent if place is None else place for place in found), np.nan])
        return places[encoded.indices.fill_null(-1).to_numpy()]


def loosely(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold().removesuffix(".0")
    return {"true": "1", "false": "0"}.get(folded, folded)


def feature_values(rows: Rows, features: Sequence[ModelColumn], remedy: str = "") -> Array:
    """The first columns of `rows`, as rows by features."""
    if isinstance(rows.columns, np.ndarray) and all(f.type == NUMBER and not f.unit for f in features):
        return rows.columns[:, : len(features)]
    return np.stack([feature.numbers(rows, index, remedy) for index, feature in enumerate(features)]).T


def target_values(rows: Rows, reading: ColumnType, classes: Sequence[Any] | None) -> Array:
    """The first column as numbers, or as places among the classes."""
    what = f"the target ({rows.labels[0]})"
    if classes is None:
        return checked_numbers(reading.values(rows, 0, ", or give --task=classification"), rows, what)
    if isinstance(classes[0], str | bool):
        places = Places(list(map(str, classes))).of(rows.text(0), -1)
    else:
        numbers = reading.values(rows, 0, f"; the model's classes are {_listing(classes)}")
        places = np.minimum(np.searchsorted(classes, numbers), len(classes) - 1)
        places = np.where(np.isnan(numbers), np.nan, np.where(np.array(classes)[places] == numbers, places, -1))
    if len(odd := np.flatnonzero(~(places >= 0))):
        if np.isnan(places[odd[0]]):
            raise InputError(f"{rows.place(odd[0])}: {what} is missing; fill it in or remove the row")
        label = str(rows.column(0)[odd[0]].as_py())
        close = difflib.get_close_matches(label, list(map(str, classes)), 1)
        known = f"it knows {close[0]!r}" if close else f"it knows {_listing(classes)}"
        raise InputError(f"{rows.place(odd[0])}: the model never saw the label {label!r}; {known}. Spell them alike")
    return places


def checked_numbers(values: Array, rows: Rows, what: str) -> Array:
    check_values(values, rows.place, what, infinity=False)
    if len(huge := np.flatnonzero(np.abs(values) > LARGEST)):
        raise InputError(f"{rows.place(int(huge[0]))}: {what} is past the limit of {LARGEST:g}; scale it down")
    return values + 0.0


def _listing(classes: Sequence[Any]) -> str:
    return ", ".join(map(repr, classes[:8])) + (", ..." if len(classes) > 8 else "")
