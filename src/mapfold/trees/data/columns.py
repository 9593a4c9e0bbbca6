"""A model's columns, and how a table's cells become the numbers that its trees compare."""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.data.table import Rows
from mapfold.data.types.inference import CATEGORY, NUMBER, ColumnType
from mapfold.data.types.numbers import check_values
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

#: The bin of the categories that have none of their own.
OTHER = 254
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
    stored_as: str | None = field(default=None, repr=False)  # for categories that were "bool", "int" or "float"
    ignores_zeros: bool | None = field(default=None, repr=False)  # whether 2134 is the category 02134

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
        return Places(self.categories or [], bool(self.ignores_zeros))

    def numbers(self, rows: Rows, index: int, remedy: str = "") -> Array:
        """NaN where a value is missing. A category's is its place in the list, or else the list's length."""
        if self.type == CATEGORY:
            return self.places.of(rows, index, len(self.categories or ()))
        return self.reading.values(rows, index, remedy)


class Encoding(NamedTuple):
    """A further input of the trees, which numbers one feature's categories anew."""

    feature: int
    ranks: Array  # by category, and then of any other or none


class Places:
    """Finds texts in a list. One that is not there as written may be there in another letter case or spelling."""

    def __init__(self, texts: Sequence[str], ignores_zeros: bool = False) -> None:
        self._exact = dict(zip(texts, range(len(texts)), strict=True))
        self._spellings = [str.casefold, loosely, *([_without_zeros] if ignores_zeros else [])]

    @cached_property
    def _loose(self) -> list[dict[str, int | None]]:
        """For each way of spelling. None stands for several texts."""
        found: list[dict[str, int | None]] = [{} for _ in self._spellings]
        for spelled, known in zip(self._spellings, found, strict=True):
            for place, text in enumerate(map(spelled, self._exact)):
                known[text] = None if text in known else place
        return found

    def _loose_place(self, text: str, absent: int) -> int:
        places = (known.get(spelled(text)) for spelled, known in zip(self._spellings, self._loose, strict=True))
        return next((place for place in places if place is not None), absent)

    def of(self, rows: Rows, index: int, absent: int) -> Array:
        """As floats, with NaN where a cell is missing."""
        distinct, codes = coded_text(rows, index)
        texts = distinct.to_pylist()
        places = np.array([*map(self._exact.get, texts), None], float)
        for code in np.flatnonzero(np.isnan(places[:-1])).tolist():
            if texts[code] is not None:
                places[code] = self._loose_place(texts[code], absent)
        return places.take(codes)


def coded_text(rows: Rows, index: int) -> tuple[pa.Array, Array]:
    """Texts as `Rows.text` gives them, which may repeat, and each cell's place among them or else just past them."""
    cells = rows.column(index)
    if pa.types.is_nested(cells.type) or cells.type == pa.null():
        cells = rows.text(index)
    if not pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_encode()
    elif len(cells.dictionary) > len(cells):
        cells = cells.dictionary_decode().dictionary_encode()
    codes = cells.indices.cast(pa.int32()).fill_null(len(cells.dictionary)) if cells.null_count else cells.indices
    return Rows([cells.dictionary], [rows.labels[index]], rows.place).text(0), codes.to_numpy()


def loosely(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold().removesuffix(".0")
    return {"true": "1", "false": "0"}.get(folded, folded)


def _without_zeros(text: str) -> str:
    """A program that has read 02134 as a number writes 2134, or 2134.0."""
    folded = loosely(text)
    return folded.lstrip("0") if folded.isdigit() else folded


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
        places = Places(list(map(str, classes))).of(rows, 0, -1)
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
