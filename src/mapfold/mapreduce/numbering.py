"""The numbering that suits each kind of key."""

from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.jit.numbering import Numbering, Numbers, Texts
from mapfold.mapreduce.columns import Column, column_bytes, is_objects, objects
from mapfold.runtime.arrays import Array


def numbering_for(keys: Column, expected: int) -> Numbering:
    """For canonical keys of this kind, of which about `expected` will be distinct."""
    if isinstance(keys, pa.Array):
        return Texts(keys.type, expected)
    return _Objects() if is_objects(keys) else Numbers(keys.dtype, expected)


class _Objects:
    _ENTRY_BYTES = 100

    def __init__(self) -> None:
        self.count = self.nbytes = 0
        self._numbers: dict[Any, int] = {}

    def number(self, keys: Column) -> Array:
        known = self._numbers
        numbers = np.array([known.setdefault(key, len(known)) for key in keys.tolist()], np.int64)
        self.nbytes += (len(known) - self.count) * (self._ENTRY_BYTES + column_bytes(keys) // len(keys))
        self.count = len(known)
        return numbers

    def keys(self) -> Column:
        return objects(list(self._numbers))
