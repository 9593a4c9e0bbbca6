"""The World on mpi4py.

Every collective opens with a roll call: a small allreduce of the call's name and a failure flag. So ranks that make
different calls get an error and not a deadlock, and a rank that has failed can meet the others wherever they are.
All waits poll and sleep, because a blocking MPI call spins on a core that a working rank needs.
"""

import atexit
import os
import platform
import socket
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn, TypeVar

import numpy as np
from mpi4py import MPI

from mapfold.runtime import statistics
from mapfold.runtime.comm import serialization
from mapfold.runtime.comm.world import World
from mapfold.runtime.errors import Failure, InputError, JobError, describe, ending, mark_shared, shared_failure
from mapfold.runtime.forks import after_fork
from mapfold.runtime.processor import share_library_threads
from mapfold.runtime.resources import allowed_cores, share_of_cores
from mapfold.runtime.supervision import cleanup
from mapfold.runtime.supervision.coordinator import Coordinator, Position
from mapfold.runtime.supervision.signals import raise_on_sigterm

T = TypeVar("T")

#: The largest single message. Open MPI fails on buffers over 2 GiB.
CHUNK_BYTES = 1 << 26
_SMALL_BYTES, _FEW_RANKS = 1 << 20, 16
_SPIN_SECONDS = 1e-4
_LONGEST_NAP = 1e-3


@dataclass(frozen=True)
class _Complaint:
    position: Position
    failure: Failure
    pickled: bytes


class MpiWorld(World):
    def __init__(self) -> None:
        self.rank, self.size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
        self._comm = MPI.COMM_WORLD.Dup()
        host = socket.gethostname()
        hosts, cores, machines = zip(*self._comm.allgather((host, allowed_cores(), platform.machine())), strict=True)
        cleanup.unlink_mpi_files()  # every rank has opened them by now
        self.neighbours = [own for name, own in zip(hosts, cores, strict=True) if name == host]
        self.node_leader = hosts.index(host)
        self._coordinator = Coordinator(MPI.COMM_WORLD.Dup(), list(hosts))
        self._step = 0  # counts roll calls, so it is the same on every rank
        self._failed_at: Position | None = None
        raise_on_sigterm()
        atexit.register(self._leave)
        after_fork(self._leave_in_child)
        self.machines = sorted(set(machines))
        share_library_threads(share_of_cores(self.neighbours))

    @property
    def comm(self) -> Any:
        return MPI.COMM_WORLD

    def barrier(self, call: str = "barrier") -> None:
        self._largest(call, 0)

    def exchange(self, outgoing: Mapping[int, T]) -> dict[int, T]:
        frames = {rank: serialization.encode(value) for rank, value in outgoing.items() if rank != self.rank}
        self.barrier("exchange")
        received = {rank: serialization.decode(parts) for rank, parts in self._swap(frames).items()}
        if self.rank in outgoing:
            received[self.rank] = outgoing[self.rank]
        return dict(sorted(received.items()))

    def broadcast(self, value: T | None, root: int = 0) -> T:
        frames = serialization.encode(value) if self.rank == root else []
        self.barrier(f"broadcast from rank {root}")
        received = self._spread(frames, root)
        return value if self.rank == root else serialization.decode(received)  # type: ignore[return-value]

    def allgather(self, value: T) -> list[T]:
        return self._all_if_small("allgather", value) or super().allgather(value)

    def allreduce(self, value: T, combine: Callable[[T, T], T]) -> T:
        values = self._all_if_small("allreduce", value) if self.size <= _FEW_RANKS else None
        return reduce(combine, values) if values else super().allreduce(value, combine)

    def any(self, flag: bool) -> bool:
        return bool(self._largest("a vote", bool(flag)))

    def tickets(self, count: int) -> Iterator[int]:
        return self._coordinator.tickets(self._step, count)

    def report(self, error: BaseException, task: int) -> None:
        position = (self._step, task)
        self._failed_at = min(self._failed_at or position, position)
        self._coordinator.report(position, describe(error))

    def halted(self, task: int) -> bool:
        return self._coordinator.failed_before((self._step, task))

    def share(self, error: BaseException) -> BaseException:
        if shared_failure(error):
            return error
        if isinstance(error, KeyboardInterrupt):
            self.abort(describe(error))
        if self._failed_at is None:
            self.report(error, sys.maxsize)
        return self._roll_call("failure", error, 0)[0] or error

    def abort(self, failure: Failure) -> NoReturn:
        self._coordinator.abort(failure)

    def _largest(self, call: str, number: int) -> int:
        """A barrier that also finds the largest of the ranks' numbers."""
        error, largest = self._roll_call(call, None, number)
        if error:
            raise error
        return largest

    def _all_if_small(self, call: str, value: T) -> list[T] | None:
        """Every rank's value in two steps, where a gather and a broadcast take eight."""
        frames = serialization.encode(value)
        width = self._largest(call, frames[0].nbytes if len(frames) == 1 else _SMALL_BYTES + 1)
        if width * self.size > _SMALL_BYTES:
            return None
        rows = np.zeros((self.size, width), np.uint8)  # a pickle ignores what follows it
        rows[self.rank, : frames[0].nbytes] = frames[0]
        self._wait([self._comm.Iallgather(MPI.IN_PLACE, rows)], moving_data=True)
        statistics.count("bytes_sent", width * (self.size - 1))
        return [value if rank == self.rank else serialization.decode([row]) for rank, row in enumerate(rows)]

    def _roll_call(self, call: str, error: BaseException | None, number: int) -> tuple[BaseException | None, int]:
        """The error that every rank must now raise, if there is one, and the largest number."""
        code = zlib.crc32(call.encode())
        answer = np.array([code, -code, error is not None, number], np.int64)
        self._wait([self._comm.Iallreduce(MPI.IN_PLACE, answer, MPI.MAX)])
        self._step += 1
        if answer[2]:
            return self._earliest(error), 0
        if answer[0] != -answer[1]:
            return _mismatch(self._tell_all(call)), 0
        return None, int(answer[3])

    def _earliest(self, own: BaseException | None) -> BaseException:
        self._coordinator.settle(self._step)
        complaint = None if own is None else _Complaint(self._failed_at or (0, 0), describe(own), _pickle(own))
        self._failed_at = None
        complaints = self._tell_all(complaint)
        rank = min((rank for rank, found in enumerate(complaints) if found), key=lambda r: complaints[r].position)
        first = complaints[rank]
        error = own if own is not None and rank == self.rank else _unpickle(first)
        mark_shared(error, first.failure)
        return error

    def _tell_all(self, value: Any) -> list[Any]:
        """An allgather without a roll call, for use inside one."""
        received = self._swap({0: serialization.encode(value)})
        values = [serialization.decode(received[rank]) for rank in sorted(received)]
        return list(serialization.decode(self._spread(serialization.encode(values), 0)))

    def _swap(self, frames: Mapping[int, Sequence[memoryview]]) -> dict[int, list[Any]]:
        counts, incoming = np.zeros(self.size, np.int64), np.zeros(self.size, np.int64)
        counts[list(frames)] = [len(parts) for parts in frames.values()]
        self._wait([self._comm.Ialltoall(counts, incoming)])
        sizes_out = {rank: np.array([part.nbytes for part in parts], np.int64) for rank, parts in frames.items()}
        sizes_in = {int(rank): np.empty(incoming[rank], np.int64) for rank in np.flatnonzero(incoming)}
        self._transfer({r: [sizes] for r, sizes in sizes_out.items()}, {r: [sizes] for r, sizes in sizes_in.items()})
        received = {rank: [np.empty(size, np.uint8) for size in sizes] for rank, sizes in sizes_in.items()}
        self._transfer(frames, received)
        statistics.count("bytes_sent", sum(int(sizes.sum()) for sizes in sizes_out.values()))
        return received

    def _transfer(self, outgoing: Mapping[int, Sequence[Any]], incoming: Mapping[int, Sequence[Any]]) -> None:
        requests = [self._comm.Irecv(chunk, rank) for rank, parts in incoming.items() for chunk in _chunks(parts)]
        requests += [self._comm.Isend(chunk, rank) for rank, parts in outgoing.items() for chunk in _chunks(parts)]
        self._wait(requests, moving_data=True)

    def _spread(self, frames: Sequence[Any], root: int) -> Sequence[Any]:
        count = np.array([len(frames)], np.int64)
        self._wait([self._comm.Ibcast(count, root)])
        sizes = np.array([frame.nbytes for frame in frames] if self.rank == root else [0] * count[0], np.int64)
        self._wait([self._comm.Ibcast(sizes, root)])
        if self.rank != root:
            frames = [np.empty(size, np.uint8) for size in sizes]
        self._wait([self._comm.Ibcast(chunk, root) for chunk in _chunks(frames)], moving_data=True)
        if self.rank == root:
            statistics.count("bytes_sent", int(sizes.sum()) * (self.size - 1))
        return frames

    def _wait(self, requests: list[MPI.Request], moving_data: bool = False) -> None:
        """Naps grow with the wait. Data moves only while both sides poll, so a transfer keeps its naps short."""
        start = time.perf_counter()
        for request in requests:
            while not request.Test():
                waited = time.perf_counter() - start
                if waited > _SPIN_SECONDS:
                    time.sleep(0 if moving_data else min(waited / 20, _LONGEST_NAP))
            if moving_data:
                self._coordinator.heartbeat.excuse()

    def _leave(self) -> None:
        """A rank that ends early meets the others at their next collective, which then fails."""
        if MPI.Is_finalized():
            return
        try:
            self.barrier("the end of the program")
        except BaseException as error:
            self.abort(describe(error))
        self._coordinator.retire()

    def _leave_in_child(self) -> None:
        """mpi4py would finalise the parent's MPI as the child exits, so the child must end before that."""
        atexit.unregister(self._leave)
        atexit.register(_end_child)


def _end_child() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(ending.status)


def _mismatch(calls: list[str]) -> Exception:
    other = next(rank for rank, theirs in enumerate(calls) if theirs != calls[0])
    (name, *ours), (other_name, *theirs) = (calls[rank].split("\n") for rank in (0, other))
    error: Exception = JobError(
        f"the ranks made different calls: rank 0 is at {name} and rank {other} is at {other_name}; "
        "every rank must make the same Mapfold calls"
    )
    if name == other_name:
        first, second = (", ".join(o for o in a if o not in b) or "none" for a, b in ((ours, theirs), (theirs, ours)))
        error = InputError(
            f"the ranks gave {name} different options: rank 0 has {first} and rank {other} has {second}; "
            "give every rank the same"
        )
    mark_shared(error, describe(error))
    return error


def _chunks(frames: Sequence[Any]) -> Iterator[list[Any]]:
    for frame in frames:
        if frame.nbytes:
            data = memoryview(frame).cast("B")
            for start in range(0, len(data), CHUNK_BYTES):
                yield [data[start : start + CHUNK_BYTES], MPI.BYTE]


def _pickle(error: BaseException) -> bytes:
    with suppress(Exception):
        frames = serialization.encode(error)
        if len(frames) == 1:
            return bytes(frames[0])
    return b""


def _unpickle(complaint: _Complaint) -> BaseException:
    """The other rank's exception or, as many do not survive pickling, its description."""
    with suppress(Exception):
        error = serialization.decode([complaint.pickled])
        if isinstance(error, Exception):
            return error
    return JobError(complaint.failure.message)
