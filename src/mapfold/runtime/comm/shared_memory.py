"""Read-only data that every rank needs, held once on each node: its ranks map one scratch file."""

import mmap
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.comm import serialization
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import JobError
from mapfold.runtime.memory.scratch import scratch_path
from mapfold.runtime.supervision import cleanup

T = TypeVar("T")

#: Smaller values are simply copied to each rank.
SHARED_FROM_BYTES = 1 << 24
_ALIGNMENT, _MESSAGE_BYTES = 64, 1 << 22
#: A frame, a place in it, and bytes.
_Piece = tuple[int, int, Array]


def shared_concatenations(parts: Sequence[Array]) -> list[Array]:
    """For each of this rank's flat arrays, those of all ranks end to end. Collective."""
    ranks = world()
    if ranks.size == 1:
        return list(parts)
    sizes = np.array(ranks.allgather([part.nbytes for part in parts]))
    if sizes.sum() < SHARED_FROM_BYTES:
        return [np.concatenate(own) for own in zip(*ranks.allgather(parts), strict=True)]
    before = sizes[: ranks.rank].sum(axis=0).tolist()
    pieces = [(frame, before[frame], np.ascontiguousarray(part).view(np.uint8)) for frame, part in enumerate(parts)]
    frames = _mapped(sizes.sum(axis=0).tolist(), pieces)
    return [np.frombuffer(frame, part.dtype) for frame, part in zip(frames, parts, strict=True)]


def shared_from_root(build: Callable[[], T], already: Sequence[Array] = ()) -> T:
    """As `on_root`. Rank 0 sends each byte once, and the other ranks pass them on. Collective.

    The value may hold arrays that every rank has `already`, which are not sent again.
    """
    ranks = world()
    if ranks.size == 1:
        return build()
    frames = [np.frombuffer(frame, np.uint8) for frame in serialization.encode(build())] if ranks.rank == 0 else []
    known = {(array.ctypes.data, array.nbytes): number for number, array in enumerate(already)}
    places = ranks.broadcast([known.get((frame.ctypes.data, frame.nbytes)) for frame in frames])
    sent = iter(_from_root([frame for frame, place in zip(frames, places, strict=False) if place is None]))
    return serialization.decode([next(sent) if place is None else already[place].data for place in places])


def _from_root(frames: list[Array]) -> Sequence[Any]:
    ranks = world()
    if sum(sizes := ranks.broadcast([frame.nbytes for frame in frames])) < SHARED_FROM_BYTES:
        return ranks.broadcast(frames)
    pieces = [(number, 0, frame) for number, frame in enumerate(frames)]
    if ranks.node_size < ranks.size:
        shares = {rank: [_share(piece, rank, ranks.size) for piece in pieces] for rank in range(ranks.size) if pieces}
        pieces = ranks.exchange(shares)[0]
    return _mapped(sizes, pieces)


def _share(piece: _Piece, number: int, count: int) -> _Piece:
    frame, start, data = piece
    first, stop = (len(data) * end // count for end in (number, number + 1))
    return frame, start + first, data[first:stop]


def _mapped(sizes: list[int], pieces: list[_Piece]) -> list[memoryview]:
    """Frames of these sizes. A rank sends its pieces to one rank of each node, which writes them to the node's file."""
    ranks = world()
    starts = [0, *accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]
    # Nodes may share a scratch folder, so each has a file of its own.
    path = os.path.join(scratch_path(), f"mapfold-{ranks.broadcast(secrets.token_hex(8))}-{ranks.node_leader}")
    nodes = [members.tolist() for _, members in positions_by_label(np.array(ranks.allgather(ranks.node_leader)))]
    writers = [ranks.rank if ranks.rank in members else members[ranks.rank % len(members)] for members in nodes]

    def messages() -> Iterator[tuple[int, _Piece]]:
        for piece in pieces:
            count = -(-len(piece[2]) // _MESSAGE_BYTES)
            yield from ((writer, _share(piece, number, count)) for number in range(count) for writer in writers)

    def write(_: int, piece: _Piece) -> None:
        with _sharing(path), open(path, "r+b") as file:
            file.seek(starts[piece[0]] + piece[1])
            file.write(piece[2].data)

    with ExitStack() as stack:
        if ranks.rank == ranks.node_leader:
            stack.enter_context(cleanup.temporary(path))
            with _sharing(path), open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as empty:
                empty.truncate(starts[-1] + 1)
        ranks.barrier("the making of shared data")
        ranks.deliver(messages(), write, 4 * _MESSAGE_BYTES)
        ranks.barrier("the writing of shared data")
        with open(path, "rb") as file:
            # A private mapping is writable, as kernels expect, and its pages stay shared while none is written.
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        ranks.barrier("the mapping of shared data")
    return [whole[start : start + size] for start, size in zip(starts, sizes, strict=False)]


@contextmanager
def _sharing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobError(
            f"cannot share data in {os.path.dirname(path)}: {error.strerror}; name a folder with more room in --scratch"
        ) from None
