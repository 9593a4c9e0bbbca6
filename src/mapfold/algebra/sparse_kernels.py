"""Sparse products and sums, a row at a time (Gustavson's method).

`slot[column]` says where the current row's entry for that column is. It is never cleared: a slot counts only if it
points into the current row at an entry of that column. Terms are added in the order in which they come.
"""

from mapfold.jit.compiler import helper, kernel, lean_kernel
from mapfold.jit.intrinsics import prefetch
from mapfold.runtime.arrays import Array

_AHEAD = 8


@helper
def _add_term(
    row: int,
    column: int,
    term: float,
    out: tuple[Array, Array, Array],
    slot: Array,
    first: int,
    count: int,
    least: bool,
) -> int:
    rows, columns, values = out
    at = slot[column]
    if first <= at < count and columns[at] == column:
        values[at] = min(values[at], term) if least else values[at] + term
        return count
    slot[column] = count
    rows[count], columns[count], values[count] = row, column, term
    return count + 1


@lean_kernel
def multiply_rows(
    left: tuple[Array, Array, Array, Array],
    right: tuple[Array, Array],
    out: tuple[Array, Array, Array],
    slot: Array,
    min_plus: bool,
) -> int:
    """A left entry is (row, value, start, stop), in row order. It meets right[start:stop], as (column, value)."""
    rows, values, starts, stops = left
    right_columns, right_values = right
    first = count = 0
    for entry in range(len(rows)):
        if entry and rows[entry] != rows[entry - 1]:
            first = count
        ahead = starts[min(entry + _AHEAD, len(rows) - 1)]
        prefetch(right_columns, ahead)
        prefetch(right_values, ahead)
        for other in range(starts[entry], stops[entry]):
            term = values[entry] + right_values[other] if min_plus else values[entry] * right_values[other]
            count = _add_term(rows[entry], right_columns[other], term, out, slot, first, count, min_plus)
    return count


@kernel
def add_rows(
    parts: tuple[Array, Array, Array], bounds: Array, out: tuple[Array, Array, Array], slot: Array, min_plus: bool
) -> int:
    """The sum of matrices that lie end to end in `parts`, each in row order."""
    rows, columns, values = parts
    cursors = bounds[:-1].copy()
    count, row = 0, -1
    while row < 1 << 31:
        first, following = count, 1 << 31
        for part in range(len(cursors)):
            at, stop = cursors[part], bounds[part + 1]
            while at < stop and rows[at] == row:
                count = _add_term(row, columns[at], values[at], out, slot, first, count, min_plus)
                at += 1
            cursors[part] = at
            if at < stop:
                following = min(following, rows[at])
        row = following
    return count
