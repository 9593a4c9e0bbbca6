"""Checks that an object which every rank is taken to have really is the same on all of them.

It compares samples, which is enough for the usual causes: random numbers without a seed, the order of a set, and a
forgotten `mf.local`.
"""

import zlib
from typing import Any

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError

_NUMBERS, _ITEMS, _DEPTH = 1024, 64, 3


def check_same(source: Any, what: str, remedy: str = "If each rank has its own part, wrap it in mf.local") -> None:
    """Collective."""
    if world().size == 1:
        return
    digests = world().allgather(zlib.crc32(ascii(_sample(source, 0)).encode()))
    if other := next((rank for rank, digest in enumerate(digests) if digest != digests[0]), None):
        raise InputError(
            f"{what} differs between ranks 0 and {other}. {remedy}; "
            "otherwise seed its random numbers and sort what comes from a set"
        )


def _sample(item: Any, depth: int) -> Any:
    if item is None or isinstance(item, int | float | str | bytes):
        return item[:200] if isinstance(item, str | bytes) else item
    if depth > _DEPTH:
        return None
    if isinstance(item, list | tuple):
        return len(item), [_sample(part, depth + 1) for part in item[:: _step(len(item), _ITEMS >> 2 * depth)]]
    if hasattr(item, "flat") and hasattr(item, "shape"):  # NumPy
        cells = item.flat[:: _step(item.size, _NUMBERS >> 3 * depth)].tolist()
        return item.shape, [_sample(cell, depth + 1) for cell in cells]
    if hasattr(item, "column_names"):  # Arrow's table
        return [_sample(column, depth) for column in item.columns[:: _step(item.num_columns, _ITEMS)]]
    if hasattr(item, "to_pylist"):
        return len(item), [
            _sample(item[row].as_py(), depth + 1) for row in range(0, len(item), _step(len(item), _ITEMS))
        ]
    return None


def _step(count: int, wanted: int) -> int:
    return count // max(wanted, 2) | 1  # odd, so that it does not keep to one column
