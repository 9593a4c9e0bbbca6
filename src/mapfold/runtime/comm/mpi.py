"""The World on mpi4py.

A collective has a roll call: a small allreduce of the call's name, a failure flag and a few numbers. So
ranks that make different calls get an error and not a deadlock, and a rank that has failed can meet the others
wherever they are. The roll call also ends an exchange, whose messages go only to the ranks that they are for.
"""

import atexit
import os
import platform
import socket
import sys
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn, TypeVar

import numpy as np
from mpi4py import MPI

from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm import serialization
from mapfold.runtime.comm.mailbox import CHUNK_BYTES, Mailbox, chunks, header_and_body, poll, room_for
from mapfold.runtime.comm.world import World
from mapfold.runtime.errors import Failure, InputError, JobError, describe, ending, mark_shared, shared_failure
from mapfold.runtime.forks import after_fork
from mapfold.runtime.processor import share_library_threads
from mapfold.runtime.resources import allowed_cores, share_of_cores
from mapfold.runtime.supervision import cleanup
from mapfold.runtime.supervision.coordinator import Coordinator, Position
from mapfold.runtime.supervision.signals import raise_on_sigterm

T = TypeVar("T")

#: A roll call has two halves of the call's code with their squares, the failures, the standing vote and the numbers.
_FAILURES, _VOTES, _NUMBERS, _SLOTS = 4, 5, 6, 11
#: Values so short travel in rows of one width. Past `_MOST_GATHERED` in all, they are not copied into one buffer.
_ROW_BYTES, _MOST_GATHERED = 256, 1 << 20
_OPERATIONS = {
    np.add: MPI.SUM,
    np.maximum: MPI.MAX,
    np.minimum: MPI.MIN,
    np.bitwise_or: MPI.BOR,
    np.logical_or: MPI.BOR,
}


@dataclass(frozen=True)
class _Complaint:
    position: Position
    failure: Failure
    pickled: bytes


class MpiWorld(World):
    def __init__(self, comm: MPI.Comm, neighbours: list[set[int]] | None = None) -> None:
        """`neighbours` is needed where the communicator may be only a part of the launch."""
        self.rank, self.size, self._callers = comm.rank, comm.size, comm
        self._comm, self._in_step, host = comm.Dup(), comm.Dup(), socket.gethostname()
        hosts, cores, machines = zip(*self._comm.allgather((host, allowed_cores(), platform.machine())), strict=True)
        if comm.size == MPI.COMM_WORLD.size:
            cleanup.unlink_mpi_files()  # every rank has opened them by now
        own = [own for name, own in zip(hosts, cores, strict=True) if name == host]
        super().__init__(max(own, neighbours or [], key=len))
        self.node_leader, self.node_size, self.machines = hosts.index(host), len(own), sorted(set(machines))
        self._coordinator, self._mailbox = Coordinator(comm.Dup(), list(hosts)), Mailbox(self._comm)
        self._step = 0  # counts roll calls, so it is the same on every rank
        self._failed_at: Position | None = None
        self._ballots: list[Callable[[], bool]] = []
        self._vote: bool | None = None
        raise_on_sigterm()
        atexit.register(self._leave)
        _worlds.add(self)
        share_library_threads(share_of_cores(self.neighbours))

    @property
    def comm(self) -> Any:
        return self._callers

    def barrier(self, call: str = "barrier") -> None:
        self._roll_call(call)

    def add_up(self, numbers: Sequence[int]) -> list[int]:
        return self._roll_call("a vote", numbers)

    def deliver(
        self,
        outgoing: Iterable[tuple[int, T]],
        receive: Callable[[int, T], None],
        limit: int = 1 << 62,
        number: int = 0,
    ) -> int:
        errors: list[Exception] = []

        def take(sender: int, frames: Sequence[Any]) -> None:
            try:
                if not errors:
                    receive(sender, serialization.decode(frames))
            except Exception as error:  # it must wait, since the roll call may have begun
                errors.append(error)

        def advance() -> bool:
            return self._advance(take, limit)

        for rank, value in outgoing:
            if rank == self.rank:
                receive(rank, value)
            else:
                poll(advance, lambda: self._mailbox.unsent_bytes < limit, lambda: self._mailbox.is_moving)
                self._mailbox.send(self._step, rank, serialization.encode(value))
        (total,) = self._roll_call("exchange", [number], advance)
        if errors:
            raise errors[0]
        return total

    def exchange_in_step(self, make: Callable[[], Mapping[int, T]], partners: Collection[int]) -> dict[int, T]:
        others, error = [rank for rank in partners if rank != self.rank], None
        try:
            outgoing = make()
            messages = [serialization.packed(serialization.encode(outgoing[rank])) for rank in others]
        except Exception as own:
            error, messages = own, [np.empty(0, np.uint8)] * len(others)
        requests = [self._in_step.Isend(message, rank) for rank, message in zip(others, messages, strict=True)]
        statistics.count("messages", len(others))
        statistics.count("bytes_sent", sum(map(len, messages)))
        received, status = dict[int, Array](), MPI.Status()

        def advance() -> bool:
            for rank in others:
                if rank not in received and (found := self._in_step.Improbe(rank, status=status)):
                    received[rank] = np.empty(status.count, np.uint8)
                    requests.append(found.Irecv(received[rank]))
                    return True
            return False

        poll(advance, lambda: len(received) == len(others), lambda: False)
        self._wait(requests)
        self._raise_if_failed(error, not all(map(len, received.values())))
        return {
            rank: outgoing[rank] if rank == self.rank else serialization.decode(serialization.unpacked(received[rank]))
            for rank in sorted(partners)
        }

    def allreduce_in_step(self, fill: Callable[[Any], None], totals: Any, combine: Any) -> None:
        error = None
        try:
            fill(totals)
        except Exception as own:
            error = own
        flagged = np.append(totals, totals.dtype.type(error is not None))
        self._reduce(self._in_step, flagged, combine, is_moving=False)
        self._raise_if_failed(error, bool(flagged[-1]))
        totals[...] = flagged[:-1].reshape(totals.shape)

    def broadcast(self, value: T | None, root: int = 0) -> T:
        header, body = header_and_body(serialization.encode(value)) if self.rank == root else (b"", [])
        (length,) = self._roll_call(f"broadcast from rank {root}", [len(header)])
        if self.rank == root:
            self._spread([memoryview(header)], root)
            self._spread(body, root)
            return value  # type: ignore[return-value]
        self._spread([received := np.empty(length, np.uint8)], root)
        frames, unfilled = room_for(received)
        self._spread(unfilled, root)
        return serialization.decode(frames)

    def allgather(self, value: T) -> list[T]:
        frames = serialization.encode(value)
        return self._all_if_small(value, frames, self._roll_call("allgather", _sizes(frames))) or super().allgather(
            value
        )

    def allreduce(self, value: T, combine: Callable[[T, T], T]) -> T:
        """MPI itself reduces arrays of integers and booleans, if all ranks have one type and shape."""
        frames, code = serialization.encode(value), 0
        if isinstance(value, np.ndarray) and combine in _OPERATIONS and _suits(combine, value.dtype):
            code = zlib.crc32(repr((value.dtype, value.shape)).encode()) % 0xFFFFF + 1
        *sizes, codes, squares = self._roll_call("allreduce", [*_sizes(frames), code, code * code])
        if code and self.size * squares == codes**2:
            self._reduce(self._comm, (totals := np.array(value, order="C")).reshape(-1), combine)
            return totals  # type: ignore[return-value]
        values = self._all_if_small(value, frames, sizes)
        return reduce(combine, values) if values else super().allreduce(value, combine)

    @contextmanager
    def standing_vote(self, ballot: Callable[[], bool]) -> Iterator[Callable[[], bool]]:
        def answer() -> bool:
            if self._vote is None:
                self.barrier("a vote")
            vote, self._vote = bool(self._vote), None
            return vote

        self._ballots.append(ballot)
        self._vote = None
        try:
            yield answer
        finally:
            self._ballots.remove(ballot)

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
        self._call_roll("failure", [], self._advance, has_failed=True)
        return self._earliest(error)

    def abort(self, failure: Failure) -> NoReturn:
        self._coordinator.abort(failure)

    def close(self) -> None:
        """As the caller frees its communicator."""
        atexit.unregister(self._leave)
        self._leave()
        self._comm.Barrier()
        self._coordinator.close()
        self._comm.Free()
        self._in_step.Free()

    def _roll_call(
        self, call: str, numbers: Sequence[int] = (), advance: Callable[[], bool] | None = None
    ) -> list[int]:
        """Returns the totals of the numbers, unless every rank must now raise an error."""
        totals = self._call_roll(call, numbers, advance or self._advance, has_failed=False)
        if totals[_FAILURES]:
            raise self._earliest(None)
        # Numbers are all equal just if the mean of their squares is the square of their mean.
        if self.size * totals[1] != totals[0] ** 2 or self.size * totals[3] != totals[2] ** 2:
            raise _mismatch(self._comm.allgather(call))
        self._vote = bool(totals[_VOTES])
        return totals[_NUMBERS : _NUMBERS + len(numbers)]

    def _call_roll(
        self, call: str, numbers: Sequence[int], advance: Callable[[], bool], *, has_failed: bool
    ) -> list[int]:
        high, low = divmod(zlib.crc32(call.encode()), 1 << 16)
        own = [high, high * high, low, low * low, has_failed, any(ballot() for ballot in self._ballots), *numbers]
        totals, mailbox = np.array(own + [0] * (_SLOTS - len(own)), np.int64), self._mailbox
        if mailbox.is_sending:
            poll(advance, lambda: not mailbox.is_sending, lambda: mailbox.is_moving)
        request = self._comm.Iallreduce(MPI.IN_PLACE, totals, MPI.SUM)
        statistics.count("collectives", 1)
        poll(
            lambda: advance() or (bool(request) and request.Test()),
            lambda: not request and not mailbox.is_receiving,
            lambda: mailbox.is_moving,
        )
        self._step += 1
        return list(totals.tolist())

    def _advance(
        self, receive: Callable[[int, Sequence[Any]], None] = lambda *_: None, limit: int = CHUNK_BYTES
    ) -> bool:
        """By default, what comes is dropped: its sender has made another call, or this rank has failed."""
        if has_advanced := self._mailbox.advance(self._step, receive, limit):
            self._coordinator.heartbeat.excuse()
        return has_advanced

    def _raise_if_failed(self, own: Exception | None, has_failed: bool) -> None:
        if own:
            raise self.share(own)
        if has_failed:
            self.barrier()

    def _all_if_small(self, value: T, frames: list[memoryview], sizes: Sequence[int]) -> list[T] | None:
        """Every rank's value, by MPI's own allgather. `sizes` are the totals of `_sizes`.

        The bytes are counted as in `_spread`: a rank passes on about as much as it gets.
        """
        total, long_ones = sizes
        if long_ones and total > _MOST_GATHERED:
            return None
        own, lengths = serialization.packed(frames), np.full(self.size, _ROW_BYTES)
        if long_ones:
            lengths[self.rank] = len(own)
            self._collectives([self._comm.Iallgather(MPI.IN_PLACE, lengths)], 0)
        starts, whole = np.cumsum(lengths) - lengths, np.zeros(lengths.sum(), np.uint8)
        whole[starts[self.rank] :][: len(own)] = own
        spec = [whole, (lengths.tolist(), starts.tolist()), MPI.BYTE]
        self._collectives([self._comm.Iallgatherv(MPI.IN_PLACE, spec)], len(whole) - len(own))
        return [
            value if rank == self.rank else serialization.decode(serialization.unpacked(whole[start:]))
            for rank, start in enumerate(starts.tolist())
        ]

    def _reduce(self, comm: MPI.Comm, totals: Array, combine: Any, is_moving: bool = True) -> None:
        """In place. The bytes are counted as for a reduce-scatter and an allgather, which is how MPI does it."""
        totals = totals.view(np.uint8) if totals.dtype == bool else totals
        step = CHUNK_BYTES // totals.itemsize
        pieces = (totals[start : start + step] for start in range(0, len(totals), step))
        requests = [comm.Iallreduce(MPI.IN_PLACE, piece, _OPERATIONS[combine]) for piece in pieces]
        self._collectives(requests, 2 * totals.nbytes * (self.size - 1) // self.size, is_moving)

    def _spread(self, frames: Sequence[Any], root: int) -> None:
        """The bytes are counted once for each rank but the root: MPI has the ranks pass them on."""
        sent = 0 if self.rank == root else sum(frame.nbytes for frame in frames)
        self._collectives([self._comm.Ibcast(chunk, root) for chunk in chunks(frames)], sent)

    def _collectives(self, requests: list[MPI.Request], sent: int, is_moving: bool = True) -> None:
        statistics.count("collectives", len(requests))
        statistics.count("bytes_sent", sent)
        self._wait(requests, is_moving)

    def _wait(self, requests: list[MPI.Request], is_moving: bool = True) -> None:
        def advance() -> bool:
            if is_complete := requests[-1].Test():
                requests.pop()
                self._coordinator.heartbeat.excuse()
            return is_complete

        poll(advance, lambda: not requests, lambda: is_moving)

    def _earliest(self, own: BaseException | None) -> BaseException:
        self._coordinator.settle(self._step)
        complaint = None if own is None else _Complaint(self._failed_at or (0, 0), describe(own), _pickle(own))
        self._failed_at = None
        complaints = self._comm.allgather(complaint)
        rank = min((rank for rank, found in enumerate(complaints) if found), key=lambda r: complaints[r].position)
        first = complaints[rank]
        error = own if own is not None and rank == self.rank else _unpickle(first)
        mark_shared(error, first.failure)
        return error

    def _leave(self) -> None:
        """A rank that ends early meets the others at their next collective, which then fails."""
        if MPI.Is_finalized():
            return
        try:
            self.barrier("the end of the program")
        except BaseException as error:
            self.abort(describe(error))
        self._coordinator.retire()


def _leave_in_child() -> None:
    """mpi4py would finalise the parent's MPI as the child exits, so the child must end before that."""
    for ranks in _worlds:
        atexit.unregister(ranks._leave)
    atexit.register(_end_child)


_worlds: "weakref.WeakSet[MpiWorld]" = weakref.WeakSet()
after_fork(_leave_in_child)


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


def _sizes(frames: Sequence[memoryview]) -> list[int]:
    """The bytes of a packed value, and whether it is too long for a row."""
    size = serialization.packed_bytes(frames)
    return [size, size > _ROW_BYTES]


def _suits(combine: Any, dtype: np.dtype[Any]) -> bool:
    """MPI may add floats in any order, and has no rule for NaN."""
    return dtype.isnative and dtype.kind in ("b" if combine is np.logical_or else "iu")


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
