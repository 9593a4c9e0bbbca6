"""Read-only data that every rank needs, held once on each node."""

import mmap
import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from mapfold.runtime.comm import serialization
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import JobError
from mapfold.runtime.memory.scratch import scratch_path
from mapfold.runtime.supervision import cleanup

T = TypeVar("T")

#: Smaller values are simply copied to each rank.
SHARED_FROM_BYTES = 1 << 24
_ALIGNMENT = 64


def shared_from_root(build: Callable[[], T]) -> T:
    """As `on_root`, but the ranks of a node map the value's arrays from one scratch file. Collective."""
    ranks = world()
    if ranks.size == 1:
        return build()
    value = build() if ranks.rank == 0 else None
    frames = [np.frombuffer(frame, np.uint8) for frame in serialization.encode(value)] if ranks.rank == 0 else []
    sizes, name = ranks.broadcast(([frame.nbytes for frame in frames], f"mapfold-{secrets.token_hex(8)}"))
    if sum(sizes) < SHARED_FROM_BYTES:
        return ranks.broadcast(value)
    starts = [0, *accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]
    # Nodes may share a scratch folder, so each has a file of its own.
    path = os.path.join(scratch_path(), f"{name}-{ranks.node_leader}")
    leaders = ranks.union({ranks.node_leader})
    with ExitStack() as stack:
        if ranks.rank in leaders:
            stack.enter_context(cleanup.temporary(path))
        for frame, start in enumerate(starts[:-1]):
            for data in ranks.exchange(dict.fromkeys(leaders, frames[frame]) if frames else {}).values():
                _write(path, start, data)
        ranks.barrier("the writing of shared data")
        with open(path, "rb") as file:
            # A private mapping is writable, as kernels expect, and its pages stay shared while none is written.
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        ranks.barrier("the mapping of shared data")
    return serialization.decode([whole[start : start + size] for start, size in zip(starts, sizes, strict=False)])


def _write(path: str, start: int, data: Any) -> None:
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_EXCL if start == 0 else 0), 0o600), "wb") as file:
            file.seek(start)
            file.write(data)
    except OSError as error:
        raise JobError(
            f"cannot share data in {os.path.dirname(path)}: {error.strerror}; name a folder with more room in --scratch"
        ) from None
