"""Compiled kernels, exact sums and the memory check."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt

from mapfold.jit import intrinsics, sums
from mapfold.jit.compiler import inlined_kernel, kernel
from mapfold.jit.hashing import mixed
from mapfold.jit.vectors import add_eight
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import refuse_in_task
from mapfold.runtime.memory.reservations import hold

F = TypeVar("F", bound=Callable[..., Any])

_LIMB_BITS = 40


def compiled(function: F) -> F:
    """Decorates a kernel: a function of arrays and numbers, which Numba compiles. It may then run on threads.

    It is compiled on first use, by one rank, and is cached beside its source. It does not check its indices.

    Args:
        function: What Numba's nopython mode accepts. Global values that it uses are fixed when it is compiled.
    """
    return kernel(function)


def lean(function: F) -> F:
    """As `compiled`, for a kernel that makes no arrays. It may take and pass on many of them at no cost.

    Args:
        function: It is compiled into the kernels that call it. Python may call it too.
    """
    return inlined_kernel(function)


@inlined_kernel
def prefetch(array: Array, index: Any) -> None:
    """In a kernel, starts to load an element that will soon be read.

    Args:
        array: A contiguous array.
        index: The element's place in it, as if it were flat. It need not exist.
    """
    intrinsics.prefetch(array, np.int64(index))


@inlined_kernel
def add_scaled(target: Array, source: Array, factor: float, count: int) -> None:
    """In a kernel, adds a multiple of one short row to another, on the processor's vectors.

    Args:
        target: A contiguous row of float64.
        source: Another, which does not overlap it.
        factor: What the source is multiplied by.
        count: How many values. It is quickest as a constant multiple of 8.
    """
    for start in range(0, count - 7, 8):
        add_eight(target, source, start, factor)
    for place in range(count - count % 8, count):
        target[place] += factor * source[place]


@inlined_kernel
def random_bits(key: Any, salt: Any) -> np.uint64:
    """64 random bits that depend on two integers alone, and so not on the ranks. Kernels may call it.

    Args:
        key: Such as a node's number.
        salt: Such as the seed, or bits that were drawn from the seed and the round.
    """
    return mixed(key, salt)


def exact_sum(terms: npt.ArrayLike) -> Any:
    """The sum of all ranks' terms, on every rank. No order or division of the terms changes it. Collective.

    Args:
        terms: This rank's numbers. Integers and booleans give an int of any size. Floats keep 79 bits or more below the
            largest term; pass them singly, since a sum that you have already made depends on the partitions.
    """
    refuse_in_task("exact_sum")
    terms = [int(terms)] if isinstance(terms, int | np.integer) else terms
    is_integers = isinstance(terms, list | tuple) and all(isinstance(term, int | np.integer) for term in terms)
    whole = sum(map(int, cast(list[int], terms))) if is_integers else 0
    if is_integers and world().size == 1:
        return whole
    values = np.ravel([] if is_integers else terms)  # NumPy would make floats of large ones
    if values.dtype.kind not in "biuf":
        raise InputError(f"exact_sum adds integers of up to 64 bits, and floats, not {values.dtype} values")
    if is_integers:
        own: tuple[int, Array | None] = (whole, None)
    elif values.dtype.kind == "f":
        own = (0, sums.float_state(values) if len(values) else None)
    else:
        own = (sums.integer_total(values), None)
    if (total := _total_if_small(*own)) is not None:
        return total
    wholes, parts = zip(*world().allgather(own), strict=True)
    if not (states := [state for state in parts if state is not None]):
        return sum(wholes)
    return sum(wholes) + float(sums.float_totals(reduce(sums.merged_floats, states))[0])


def _total_if_small(whole: int, floats: Array | None) -> int | None:
    """Integers of up to 159 bits need only one collective."""
    is_other = floats is not None or whole.bit_length() >= 4 * _LIMB_BITS
    limbs = [whole >> _LIMB_BITS * place & (1 << _LIMB_BITS) - 1 for place in range(3)] + [whole >> 3 * _LIMB_BITS]
    others, *totals = world().add_up([1, 0, 0, 0, 0] if is_other else [0, *limbs])
    return None if others else sum(total << _LIMB_BITS * place for place, total in enumerate(totals))


def require_memory(what: str, *, each: float = 0, divided: float = 0) -> None:
    """Say what the job is about to hold. Waiting data spills to make room, or the job is refused with advice.

    Args:
        what: Its name in the refusal, such as "the table of centres".
        each: The bytes that every rank holds.
        divided: Further bytes, which the ranks share evenly.
    """
    hold(what, each=each, divided=divided)
