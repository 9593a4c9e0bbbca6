"""Messages between ranks that do not know who will write to them, and waiting for MPI without spinning.

A message is a header, sent synchronously, and then its large frames. So a rank whose sends are complete knows that
their receivers have seen them. Once all ranks have said so in a roll call, nothing more can come. This is the
nonblocking consensus of Hoefler, Siebert and Lumsdaine.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array

#: The largest single message. Open MPI fails on buffers over 2 GiB.
CHUNK_BYTES = 1 << 26
#: A rank may be one roll call ahead of another, so headers take turns at two tags.
_HEADER_TAGS, _BODY_TAG = (0, 1), 2
_LONGEST_HEADER = 1 << 13
_SPIN_SECONDS, _LONGEST_NAP = 1e-4, 1e-3


@dataclass
class _Message:
    rank: int
    frames: Sequence[Any]
    nbytes: int
    requests: list[MPI.Request]
    is_seen: bool = True  # by its receiver, so that its frames are moving


class Mailbox:
    """Its state outlasts an error, so that the next roll call can finish what was begun."""

    def __init__(self, comm: MPI.Comm) -> None:
        self._comm, self._status = comm, MPI.Status()
        self._outgoing: list[_Message] = []
        self._incoming: list[_Message] = []
        self.unsent_bytes = self._arriving_bytes = 0

    @property
    def is_sending(self) -> bool:
        return bool(self._outgoing)

    @property
    def is_receiving(self) -> bool:
        return bool(self._incoming)

    @property
    def is_moving(self) -> bool:
        return bool(self._incoming) or any(message.is_seen for message in self._outgoing)

    def send(self, step: int, rank: int, frames: Sequence[memoryview]) -> None:
        header, body = header_and_body(frames)
        requests = [self._comm.Issend(header, rank, _HEADER_TAGS[step % 2])]
        requests += [self._comm.Isend(chunk, rank, _BODY_TAG) for chunk in chunks(body)]
        nbytes = sum(frame.nbytes for frame in frames)
        self._outgoing.append(_Message(rank, frames, nbytes, requests, is_seen=False))
        self.unsent_bytes += nbytes
        statistics.count("messages", 1)
        statistics.count("bytes_sent", nbytes)

    def advance(self, step: int, receive: Callable[[int, Sequence[Any]], None], limit: int) -> bool:
        """Whether anything happened. No further message is taken in while `limit` bytes are arriving."""
        has_advanced = False
        while self._arriving_bytes < limit and (
            found := self._comm.Improbe(MPI.ANY_SOURCE, _HEADER_TAGS[step % 2], self._status)
        ):
            rank, header = self._status.source, np.empty(self._status.count, np.uint8)
            found.Recv(header)
            frames, body = room_for(header)
            requests = [self._comm.Irecv(chunk, rank, _BODY_TAG) for chunk in chunks(body)]
            self._incoming.append(message := _Message(rank, frames, sum(frame.nbytes for frame in frames), requests))
            self._arriving_bytes += message.nbytes
            has_advanced = True
        for message in self._outgoing + self._incoming:
            while message.requests and message.requests[0].Test():
                del message.requests[0]
                has_advanced = message.is_seen = True
        if has_advanced:
            self._outgoing = [message for message in self._outgoing if message.requests]
            self.unsent_bytes = sum(message.nbytes for message in self._outgoing)
            arrived = [message for message in self._incoming if not message.requests]
            self._incoming = [message for message in self._incoming if message.requests]
            self._arriving_bytes -= sum(message.nbytes for message in arrived)
            while arrived:  # so that each is freed in turn
                receive((message := arrived.pop()).rank, message.frames)
        return has_advanced


def header_and_body(frames: Sequence[memoryview]) -> tuple[bytes, Sequence[memoryview]]:
    """The header has the number of frames, their sizes, and the first frame if that is short."""
    sizes = np.array([len(frames), *(frame.nbytes for frame in frames)], np.int64).tobytes()
    return (sizes + frames[0], frames[1:]) if frames[0].nbytes <= _LONGEST_HEADER else (sizes, frames)


def room_for(header: Array) -> tuple[list[Array], list[Array]]:
    """All the frames of a message, and those of them that are still to be filled."""
    end = 8 + 8 * int(header[:8].view(np.int64)[0])
    sizes, first = header[8:end].view(np.int64).tolist(), [header[end:]] if len(header) > end else []
    body = [np.empty(size, np.uint8) for size in sizes[len(first) :]]
    return first + body, body


def chunks(frames: Sequence[Any]) -> Iterator[list[Any]]:
    for frame in frames:
        if frame.nbytes:
            data = memoryview(frame).cast("B")
            for start in range(0, len(data), CHUNK_BYTES):
                yield [data[start : start + CHUNK_BYTES], MPI.BYTE]


def poll(advance: Callable[[], bool], is_done: Callable[[], bool], is_moving: Callable[[], bool]) -> None:
    """Naps grow with the wait. Data moves only while both sides poll, so a transfer keeps its naps short.

    The time of a try in which nothing happened counts as waiting.
    """
    since = last = time.perf_counter()
    used, waited, wasted = time.thread_time(), 0.0, 0.0
    while not is_done():
        if not (has_advanced := advance()) and last - since > _SPIN_SECONDS:
            time.sleep(0 if is_moving() else min((last - since) / 20, _LONGEST_NAP))
        now, used_by_now = time.perf_counter(), time.thread_time()
        if has_advanced:
            since = now
        else:
            waited, wasted = waited + now - last, wasted + used_by_now - used
        last, used = now, used_by_now
    if waited:
        statistics.count_waiting(waited, wasted)
