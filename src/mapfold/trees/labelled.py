"""A table's features and targets as numbers. Targets are one of its columns, or an array beside it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from mapfold.formats.numbers import check_values
from mapfold.formats.table import Rows, Table
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.ranks import world
from mapfold.runtime.records import checksum
from mapfold.runtime.resume import fingerprint
from mapfold.runtime.sameness import check_same
from mapfold.runtime.splits import Local, Splits, unwrap
from mapfold.runtime.store import Store
from mapfold.runtime.tasks import all_tasks, tasks

_LARGEST_TARGET = 1e140  # its square, times the rows, must not overflow
_TEXT_REMEDY = ", or leave the column out with --ignore"
_TARGET_REMEDY = " (trees predict numbers only)"


@dataclass(frozen=True)
class Labelled:
    """Splits of (features, targets), each on the rank that first read it."""

    splits: Splits[tuple[Array, Array]]
    firsts: list[int]  # each split's first row, and then the number of rows

    def fingerprint(self) -> str:
        """Collective."""
        return fingerprint(all_tasks("read", self.splits, lambda _, split: checksum(*map(np.ascontiguousarray, split))))


def read_labelled(
    table: Table, features: list[int], target: int | Array, check: Callable[[Rows, Array], None]
) -> Labelled:
    """Collective. check(rows, features) may refuse values."""
    store = Store()
    in_table = isinstance(target, int)

    def parse(_: int, rows: Rows) -> tuple[int, Callable[[], tuple[Array, Array | None]]]:
        targets = rows.floats(len(features), _TARGET_REMEDY) if in_table else None
        if targets is not None:
            _check_targets(targets, rows.place, f"the target ({rows.labels[-1]})")
        values = rows.matrix(len(features), _TEXT_REMEDY)
        check(rows, values)
        if isinstance(rows.columns, np.ndarray) and not rows.columns.flags.owndata and not in_table:
            return len(rows), lambda: (values, None)  # the user's own array, which costs us nothing
        return len(rows), store.put((values, targets), values.nbytes + 8 * len(rows)).get

    splits = table.select([*features, *([target] if isinstance(target, int) else [])]).dealt()
    mine = tasks("read", splits, parse)
    lengths = world().merge({index: rows for index, (rows, _) in mine.items()})
    firsts = [0, *accumulate(lengths[index] for index in range(len(splits)))]
    if not firsts[-1]:
        raise InputError(f"{table.name} is empty: it holds no rows; check the path")
    if not isinstance(target, int) and len(target) != firsts[-1]:
        raise InputError(f"{table.name} has {firsts[-1]:,} rows but there are {len(target):,} targets; give one a row")

    def load(index: int) -> tuple[Array, Array]:
        values, targets = mine[index][1]()
        return values, target[firsts[index] : firsts[index + 1]] if targets is None else targets  # type: ignore[index]

    return Labelled(Splits(splits.owners, load), firsts)


def target_array(source: Any) -> Array:
    """Collective."""
    try:
        targets = np.asarray(unwrap(source)[0], np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the targets must be numbers: {error}") from None
    if targets.ndim == 0 or targets.size != len(targets):
        raise InputError(f"the targets must be one number a row, not an array of shape {targets.shape}")
    check_same(None if isinstance(source, Local) else targets, "the array of targets")
    targets = np.concatenate(world().allgather(targets.ravel())) if isinstance(source, Local) else targets.ravel()
    _check_targets(targets, lambda row: f"the targets, row {row:,} (from 0)", "the target")
    return targets


def _check_targets(targets: Array, place: Callable[[int], str], what: str) -> None:
    check_values(targets, place, what, infinity=False)
    if len(huge := np.flatnonzero(np.abs(targets) > _LARGEST_TARGET)):
        raise InputError(
            f"{place(int(huge[0]))}: {what} is past the limit of {_LARGEST_TARGET:g}; scale the targets down"
        )
