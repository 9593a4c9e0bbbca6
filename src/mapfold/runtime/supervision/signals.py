"""SIGTERM, and the SIGUSR1 that Slurm can send ahead of a time limit, unwind the stack as Ctrl-C does.

With a checkpoint, the run is suspended and not just ended. A loop that saves between rounds gets a little time to
finish the round that it is in.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from mapfold.runtime.errors import Suspended, Terminated
from mapfold.runtime.settings import settings

#: Slurm kills a job 30 s after its SIGTERM, unless the site says otherwise.
GRACE_SECONDS = 15

_SIGNALS = {getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)}

_blocked_before = threading.local()
_stopping = threading.Event()
_saving_loops = 0


def raise_on_sigterm() -> None:
    """Leaves a program's own handlers alone."""
    for number in _SIGNALS:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _terminate)


def is_stopping() -> bool:
    """Whether the loop in progress is to save and then raise `suspension()`."""
    return _stopping.is_set()


def suspension() -> Suspended:
    _stopping.clear()
    return Suspended()


@contextmanager
def saving_loop() -> Iterator[None]:
    global _saving_loops
    _saving_loops += 1
    try:
        yield
    finally:
        _saving_loops -= 1


def _terminate(number: int, frame: FrameType | None) -> None:
    scope = settings().checkpoint
    if scope is None or scope.automatic:
        raise Terminated
    if not (_saving_loops or scope.tables) or _stopping.is_set():
        raise suspension()
    _stopping.set()
    timer = threading.Timer(GRACE_SECONDS, _insist, [number])
    timer.daemon = True
    timer.start()


def _insist(number: int) -> None:
    if _stopping.is_set():
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident or 0, number)
        else:
            signal.raise_signal(number)


class HeldSignals:
    """Within it, signals raise only where they are `allowed`, or else at its end.

    An exception at any other point could leave a lock of subprocess's held, or a new process without an owner.
    """

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._pending, self._is_allowed = list[int](), False

    def __enter__(self) -> "HeldSignals":
        for number in {signal.SIGINT, *_SIGNALS} if threading.current_thread() is threading.main_thread() else ():
            if callable(signal.getsignal(number)):
                self._handlers[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if error is None:
            self._deliver()

    @contextmanager
    def allowed(self) -> Iterator[None]:
        try:
            self._is_allowed = True
            self._deliver()
            yield
        finally:
            self._is_allowed = False

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._pending.append(number)
        if self._is_allowed:
            self._deliver()

    def _deliver(self) -> None:
        while self._pending:
            number = self._pending.pop(0)
            self._handlers[number](number, None)


def _block() -> None:
    """Or a signal that reached a new child before its handlers were reset would be lost."""
    _blocked_before.signals = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _blocked_before.signals)


def _reset_in_child() -> None:
    """A pool ends its workers with SIGTERM, which must kill them."""
    for number in _SIGNALS:
        if signal.getsignal(number) is _terminate:
            signal.signal(number, signal.SIG_DFL)
    _unblock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_reset_in_child)
