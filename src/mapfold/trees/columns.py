"""A model's columns, and how a table's cells become the numbers that its trees compare."""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.formats import dates
from mapfold.formats.numbers import check_values, is_text, shown, without_missing
from mapfold.formats.table import Rows
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

NUMBER, CATEGORY, DATE = TYPES = ("number", "category", "date")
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

    @property
    def label(self) -> str:
        return self.name or f"column {self.position}"

    @cached_property
    def places(self) -> "Places":
        return Places(self.categories or [])

    def numbers(self, rows: Rows, index: int, remedy: str = "") -> Array:
        """NaN where a value is missing."""
        if self.type == NUMBER:
            return rows.floats(index, remedy)
        if self.type == CATEGORY:
            return self.places.of(as_text(rows, index), OTHER)
        cells = rows.column(index)
        cells = cells if dates.is_temporal(cells.type) else without_missing(as_text(rows, index))
        seconds = dates.to_seconds(cells, self.date_order or dates.ORDERS[0])
        if len(odd := np.flatnonzero(np.isnan(seconds) & cells.is_valid().to_numpy(zero_copy_only=False))):
            cell = shown(cells[odd[0]].as_py())
            raise InputError(
                f"{rows.place(odd[0])}: {rows.labels[index]} is {cell}, which is not a date; correct it{remedy}"
            )
        return seconds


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
        found = (self._exact.get(text, self._loose.get(loosely(text))) for text in encoded.dictionary.to_pylist())
        places = np.array([*(absent if place is None else place for place in found), np.nan])
        return places[encoded.indices.fill_null(-1).to_numpy()]


def loosely(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold().removesuffix(".0")
    return {"true": "1", "false": "0"}.get(folded, folded)


def as_text(rows: Rows, index: int) -> pa.Array:
    """Without blanks around it, as text files are read. Null where a cell is empty or NaN."""
    cells = rows.column(index)
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, pc.add(cells, 0))
    try:
        text = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    except pa.ArrowException:
        raise InputError(f"{rows.place(0)}: {rows.labels[index]} holds {cells.type} values; leave it out") from None
    return pc.if_else(pc.equal(text, ""), None, text)


def feature_values(rows: Rows, features: Sequence[ModelColumn], remedy: str = "") -> Array:
    """The first columns of `rows`, as rows by features."""
    if all(feature.type == NUMBER for feature in features):
        return rows.matrix(len(features), remedy)
    return np.stack([feature.numbers(rows, index, remedy) for index, feature in enumerate(features)]).T


def target_values(rows: Rows, index: int, classes: Sequence[Any] | None) -> Array:
    """Numbers, or places among the classes."""
    what = f"the target ({rows.labels[index]})"
    if classes is None:
        return checked_numbers(rows.floats(index, ", or give --task classification"), rows, what)
    if isinstance(classes[0], str | bool):
        places = Places(list(map(str, classes))).of(as_text(rows, index), -1)
    else:
        numbers = rows.floats(index, f"; the model's classes are {_listing(classes)}")
        places = np.minimum(np.searchsorted(classes, numbers), len(classes) - 1)
        places = np.where(np.isnan(numbers), np.nan, np.where(np.array(classes)[places] == numbers, places, -1))
    if len(odd := np.flatnonzero(~(places >= 0))):
        if np.isnan(places[odd[0]]):
            raise InputError(f"{rows.place(odd[0])}: {what} is missing; fill it in or remove the row")
        label = str(rows.column(index)[odd[0]].as_py())
        close = difflib.get_close_matches(label, list(map(str, classes)), 1)
        known = f"it knows {close[0]!r}" if close else f"it knows {_listing(classes)}"
        raise InputError(f"{rows.place(odd[0])}: the model never saw the label {label!r}; {known}. Spell them alike")
    return places


def checked_numbers(values: Array, rows: Rows, what: str) -> Array:
    check_values(values, rows.place, what, infinity=False)
    if len(huge := np.flatnonzero(np.abs(values) > LARGEST)):
        raise InputError(f"{rows.place(int(huge[0]))}: {what} is past the limit of {LARGEST:g}; scale it down")
    return values + 0.0


def holds_text(kind: pa.DataType) -> bool:
    return is_text(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _listing(classes: Sequence[Any]) -> str:
    return ", ".join(map(repr, classes[:8])) + ", ..." * (len(classes) > 8)
