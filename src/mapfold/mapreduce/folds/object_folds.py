"""What the built-in folds do with values that are not a column of plain numbers."""

import operator
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from mapfold.runtime.errors import InputError

Combine = Callable[[Any, Any], Any]


def _add(left: Any, right: Any) -> Any:
    """Tuples and lists add by position, as arrays do; Python's + would join them."""
    if isinstance(left, np.ndarray | np.generic) or isinstance(right, np.ndarray | np.generic):
        return _add_arrays(np.asarray(left), np.asarray(right))
    if isinstance(left, tuple | list) and isinstance(right, tuple | list) and len(left) == len(right):
        return (tuple if isinstance(left, tuple) else list)(map(_add, left, right))
    if type(left) is dict:
        raise InputError(
            f"fold('sum') cannot add dicts such as {reprlib.repr(left)}; "
            'name the column, as in fold({"total": ("amount", "sum")})'
        )
    if left is None or right is None or isinstance(left, str | bytes | tuple | list):
        raise InputError(
            f"fold('sum') cannot add {reprlib.repr(left)} and {reprlib.repr(right)}; "
            "make the values numbers, or rows of as many numbers each"
        )
    return left + right


def _add_arrays(left: Any, right: Any) -> Any:
    """NumPy's integers would wrap."""
    _refuse_other_shapes(left, right)
    if left.dtype.kind not in "biu" or right.dtype.kind not in "biu":
        return left + right
    if all(max(-int(array.min(initial=0)), int(array.max(initial=0))) < 2**62 for array in (left, right)):
        return left.astype(np.int64, copy=False) + right.astype(np.int64, copy=False)
    return left.astype(object) + right.astype(object)


def _refuse_other_shapes(left: Any, right: Any) -> None:
    """NumPy would stretch one to fit the other."""
    if np.shape(left) != np.shape(right):
        raise InputError(
            f"one key has values of the shapes {np.shape(left)} and {np.shape(right)}; give them one shape"
        )


def _extreme(of_arrays: Combine, of_objects: Combine) -> Combine:
    def combine(left: Any, right: Any) -> Any:
        if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
            _refuse_other_shapes(left, right)
            return of_arrays(left, right)
        return right if right != right else of_objects(left, right)  # NaN wins, as it does in arrays

    return combine


BUILT_IN: dict[str, Combine] = {
    "sum": _add,
    "min": _extreme(np.minimum, min),
    "max": _extreme(np.maximum, max),
    "count": operator.add,
}
