"""A thread on each rank that answers while the main thread computes.

On rank 0 it hands out task tickets, and decides how a failed run ends: it tells the ranks to start no later task,
gives them a few seconds to meet and raise the error together, and otherwise prints the one message and aborts.
Each coordinator also listens for the heartbeat of the rank before it, and ends the run itself if that falls silent.
"""

import os
import queue
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

from mpi4py import MPI

from mapfold.runtime import statistics, terminal
from mapfold.runtime.checkpoint.journal import flush_journals
from mapfold.runtime.comm.launches import is_under_srun
from mapfold.runtime.errors import LOST_RANK, SUSPENDED, Failure
from mapfold.runtime.supervision import cleanup, parent
from mapfold.runtime.supervision.heartbeat import Heartbeat
from mapfold.runtime.supervision.signals import GRACE_SECONDS

#: Where a failure happened: the number of collectives before it, then the task.
Position = tuple[int, int]

_GRACE_SECONDS = 5.0
_TIDY_SECONDS, _ABORT_SECONDS = 2.0, 3
_BUSY_NAP, _IDLE_NAP = 0.0005, 0.02
_BATCH_SECONDS, _AHEAD_SECONDS = 0.05, 0.15
_TO_COORDINATOR, _TICKET = 1, 2
_LONGEST_MESSAGE = 20_000


class Coordinator:
    def __init__(self, comm: MPI.Comm, hosts: list[str]) -> None:
        self._comm, self._hosts, self.heartbeat = comm, hosts, Heartbeat(comm)
        self._rank = comm.rank
        self._lock = threading.Lock()
        self._drawn: Counter[int] = Counter()
        self._dealing: dict[int, int] = {}  # step -> ranks that have yet to hear that its tickets are gone
        self._first: tuple[Position, Failure, float] | None = None
        self._settled_step = 0
        self._tidied = 0
        self._ending: tuple[Failure, float] | None = None
        self._sending: queue.SimpleQueue[MPI.Request] = queue.SimpleQueue()
        self._retired, self._woken = False, threading.Event()
        self._thread = threading.Thread(target=self._serve, name="mapfold-coordinator", daemon=True)
        self._thread.start()
        # MPI deletes this attribute first thing in MPI_Finalize, which the user's program may call itself.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: self.retire()), True)

    def tickets(self, step: int, count: int) -> Iterator[int]:
        """Each rank starts with its own number, so that short jobs need no messages.

        An answer takes tens of milliseconds while rank 0 runs Python. So a rank whose tasks are short asks for several,
        and asks ahead; one whose tasks are long does not, since another rank may fall idle sooner.
        """
        if self._rank == 0 and count > self._comm.size:
            self._open(step)
            self._woken.set()
        held, asked = range(self._rank, min(self._rank + 1, count)), False
        while held:
            start = time.perf_counter()
            yield from held
            pace = (time.perf_counter() - start) / len(held)
            if count <= self._comm.size:
                return
            if self._rank == 0:
                held = self._draw(step, count, 1)
                continue
            request = ("_on_request", step, count, max(1, int(_BATCH_SECONDS / (pace + 1e-6))), self._rank)
            if not asked:
                self._post(0, *request)
            held = self._answer(step)
            if asked := bool(held) and pace < _AHEAD_SECONDS:
                self._post(0, *request)

    def report(self, position: Position, failure: Failure) -> None:
        self._post(0, "_on_failure", position, _shortened(failure))

    def failed_before(self, position: Position) -> bool:
        first = self._first
        return first is not None and first[0] < position

    def settle(self, step: int) -> None:
        """The ranks have met, so the reported failures are the program's to handle."""
        with self._lock:
            self._settled_step, self._first = step, None
            self._dealing.clear()

    def abort(self, failure: Failure) -> NoReturn:
        with suppress(ValueError):
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                signal.signal(number, signal.SIG_IGN)
        self._post(0, "_on_abort", _shortened(failure))
        time.sleep(_tidy_seconds(failure) + _GRACE_SECONDS + _GRACE_SECONDS * self._rank / self._comm.size)
        # Rank 0 is stuck in a call that holds the GIL. The waits differ so that only one rank gets this far.
        terminal.last_words(failure)
        self._end(failure)

    def retire(self) -> None:
        self._retired = True
        self._woken.set()
        self._thread.join()
        self.heartbeat.stop()

    def close(self) -> None:
        """Once all ranks have retired. A message that is left might reach a later communicator."""
        while message := self._comm.Improbe(status=(status := MPI.Status())) or self._comm.Improbe(status=status):
            message.Recv(bytearray(status.count))
        self._comm.Free()

    def _answer(self, step: int) -> range:
        """Answers to requests from before a failure may still be on their way."""
        while True:
            if message := self._comm.improbe(0, _TICKET):
                answered, tickets = message.recv()
                if answered == step:
                    return range(*tickets)
            time.sleep(_BUSY_NAP / 4)

    def _open(self, step: int) -> None:
        with self._lock:
            if step not in self._drawn:
                self._drawn = Counter({step: self._comm.size})  # every rank has left the earlier steps
                self._dealing[step] = self._comm.size - 1

    def _draw(self, step: int, count: int, wanted: int) -> range:
        """Fewer towards the end, so that the ranks finish together."""
        with self._lock:
            first = self._drawn[step]
            self._drawn[step] += max(1, min(wanted, (count - first) // (4 * self._comm.size)))
            return range(first, min(self._drawn[step], count))

    def _post(self, rank: int, *message: Any) -> None:
        self._sending.put(self._comm.isend(message, rank, _TO_COORDINATOR))

    def _tell_all(self, *message: Any) -> None:
        for rank in self._others():
            self._post(rank, *message)

    def _others(self) -> list[int]:
        return [rank for rank in range(self._comm.size) if rank != self._rank]

    def _serve(self) -> None:
        unfinished: list[MPI.Request] = []
        while not self._retired:
            used = time.thread_time()
            if self._woken.wait(_BUSY_NAP if self._dealing or self._ending else _IDLE_NAP):
                self._woken.clear()
            # A probe also drives MPI's progress, and may only see a message at the next try.
            while message := self._comm.improbe(tag=_TO_COORDINATOR) or self._comm.improbe(tag=_TO_COORDINATOR):
                handler, *arguments = message.recv()
                getattr(self, handler)(*arguments)
            while not self._sending.empty():
                unfinished.append(self._sending.get())
            unfinished = [request for request in unfinished if not request.Test()]
            self._check_deadlines()
            statistics.count_waiting(0, time.thread_time() - used)

    def _check_deadlines(self) -> None:
        if self._rank == 0 and (first := self._first) and time.monotonic() > first[2]:
            self._on_abort(first[1])
        if self._rank == 0 and parent.is_gone():
            self._on_abort(Failure("", 1))
        if not self._ending and (seconds := self.heartbeat.silence()):
            rank = self.heartbeat.watched
            message = f"rank {rank} on {self._hosts[rank]} has not answered for {seconds:.0f} s"
            self._tidied = 1  # it never will
            self._on_abort(Failure(f"mapfold: error: {message}; it is frozen, or its node or link is down", LOST_RANK))
        if self._ending and (self._tidied >= self._comm.size - 1 or time.monotonic() > self._ending[1]):
            failure = self._ending[0]
            # srun would answer MPI_Abort by killing the ranks, and report that in place of their status.
            if is_under_srun() and failure.status != LOST_RANK and self._tidied == self._comm.size - 1:
                _tidy()
                MPI.Request.waitall(
                    [self._comm.isend(("_on_exit", failure.status), r, _TO_COORDINATOR) for r in self._others()]
                )
                self._on_exit(failure.status)
            self._end(failure)

    def _on_request(self, step: int, count: int, wanted: int, rank: int) -> None:
        if step < self._settled_step:
            return
        self._open(step)
        tickets = self._draw(step, count, wanted)
        self._sending.put(self._comm.isend((step, (tickets.start, tickets.stop)), rank, _TICKET))
        with self._lock:
            if not tickets and step in self._dealing:
                self._dealing[step] -= 1
                if not self._dealing[step]:
                    del self._dealing[step]

    def _on_failure(self, position: Position, failure: Failure) -> None:
        with self._lock:
            if position[0] < self._settled_step or (self._first and self._first[0] <= position):
                return
            self._first = (position, failure, self._first[2] if self._first else time.monotonic() + _GRACE_SECONDS)
        if self._rank == 0:
            self._tell_all("_on_failure", position, failure)

    def _on_abort(self, failure: Failure) -> None:
        if self._ending is None:
            self._ending = (failure, time.monotonic() + _tidy_seconds(failure))
            terminal.last_words(failure)
            self._tell_all("_on_tidy", self._rank)

    def _on_tidy(self, rank: int) -> None:
        self.heartbeat.excuse()
        _tidy()
        self._post(rank, "_on_tidied")

    def _on_tidied(self) -> None:
        self._tidied += 1

    def _on_exit(self, status: int) -> NoReturn:
        time.sleep(0.2)  # so that no rank sees another vanish first
        os._exit(status or 1)

    def _end(self, failure: Failure) -> NoReturn:
        _tidy()
        time.sleep(0.1)  # the launcher drops output that it has not forwarded yet
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI_Abort would add a message of its own
        signal.alarm(_ABORT_SECONDS)  # it may wait for ever for a launcher that cannot be reached
        with suppress(MPI.Exception):
            MPI.COMM_WORLD.Abort(failure.status or 1)
        time.sleep(1)  # or it may return, and leave the rest to such a launcher
        os._exit(failure.status or 1)


def _tidy_seconds(failure: Failure) -> float:
    return GRACE_SECONDS if failure.status == SUSPENDED else _TIDY_SECONDS


def _tidy() -> None:
    flush_journals()
    cleanup.remove_all()
    for folder in parent.own_folders() if parent.is_gone() else ():
        cleanup.remove(folder)
    with suppress(OSError, ValueError):
        sys.stdout.flush()


def _shortened(failure: Failure) -> Failure:
    """Small enough to be delivered without the sender's help, as it may be busy."""
    text, half = failure.message, _LONGEST_MESSAGE // 2
    return Failure(f"{text[:half]}\n...\n{text[-half:]}", failure.status) if len(text) > _LONGEST_MESSAGE else failure
