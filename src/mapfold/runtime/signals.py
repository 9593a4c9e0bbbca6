"""Makes SIGTERM unwind the stack as Ctrl-C does, so that partial outputs are removed."""

import signal
import threading
from types import FrameType

from mapfold.runtime.errors import Terminated


def raise_on_sigterm() -> None:
    """Leaves a program's own handler alone."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise Terminated
