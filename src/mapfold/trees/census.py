"""Tells what a column holds from all of its cells, so that a change late in a file is not missed."""

from contextlib import suppress
from dataclasses import astuple, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.formats import dates
from mapfold.formats.numbers import ANY_NUMBER, is_numeric, without_missing
from mapfold.formats.table import Rows
from mapfold.runtime.errors import InputError
from mapfold.trees.columns import CATEGORY, DATE, NUMBER, as_text, holds_text

#: Less other text than this among numbers or dates is more likely a slip than a category.
_FEW = 0.05


@dataclass(frozen=True)
class Census:
    """How many cells are of each sort."""

    present: int = 0
    numbers: int = 0
    codes: int = 0  # numbers such as 007, and the categories and booleans of a typed table
    day_first: int = 0  # dates, if read so
    month_first: int = 0
    either_way: int = 0  # dates that differ with the order

    @staticmethod
    def total(parts: "list[Census]") -> "Census":
        return Census(*map(sum, zip(*map(astuple, parts), strict=True)))

    @property
    def type(self) -> str:
        """A few cells of other text leave the type as it is, and are refused when they are read."""
        if self.present - self.numbers < _FEW * self.present or not self.present:
            return CATEGORY if self.codes > _FEW * self.present else NUMBER
        return DATE if self.present - max(self.day_first, self.month_first) < _FEW * self.present else CATEGORY

    def date_order(self, label: str, given: str | None, usual: str | None = None) -> str | None:
        """None if it does not matter. `usual` is for dates that prove neither order."""
        if self.day_first != self.month_first and not given:
            return dates.ORDERS[self.month_first > self.day_first]
        if self.either_way and not (given or usual):
            raise InputError(
                f"{label} holds dates such as 03/04/2021, which may have the day or the month first; "
                "give --dates dmy or --dates mdy"
            )
        return given or usual if self.either_way or self.day_first != self.month_first else None


def census(rows: Rows, index: int) -> Census:
    if isinstance(rows.columns, np.ndarray):
        return Census(len(rows), len(rows))
    kind, filled = rows.column(index).type, len(rows) - rows.column(index).null_count
    if is_numeric(kind) or pa.types.is_dictionary(kind):
        return Census(filled, filled, filled * (pa.types.is_dictionary(kind) or pa.types.is_boolean(kind)))
    if dates.is_temporal(kind):
        return Census(filled, day_first=filled, month_first=filled)
    if not holds_text(kind):
        raise InputError(f"{rows.place(0)}: {rows.labels[index]} holds {kind} values; convert it, or give --ignore")
    with suppress(pa.ArrowInvalid):
        rows.column(index).cast(pa.float64())
        return Census(filled, filled, _codes(rows.column(index)))
    cells = without_missing(as_text(rows, index))
    present, numbers = (
        len(cells) - cells.null_count,
        pc.match_substring_regex(cells, rf"\A(?:{ANY_NUMBER})\z").true_count,
    )
    if numbers == present or not dates.shaped_like_dates(cells):
        return Census(present, numbers, _codes(cells))
    first, second = (dates.to_seconds(cells, order) for order in dates.ORDERS)
    valid = (int(np.count_nonzero(~np.isnan(seconds))) for seconds in (first, second))
    return Census(
        present, numbers, _codes(cells), next(valid), next(valid), int(np.count_nonzero(abs(first - second) > 0))
    )


def _codes(cells: pa.Array) -> int:
    cells = cells.cast(pa.large_string())
    digits = cells.filter(pc.ascii_is_decimal(cells))
    return int(pc.and_(pc.starts_with(digits, "0"), pc.greater(pc.binary_length(digits), 1)).true_count)
