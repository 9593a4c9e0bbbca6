"""Under a launcher, makes a program's uncaught exception or sys.exit(1) on one rank end the others too."""

import atexit
import math
import os
import signal
import sys
from contextlib import suppress
from types import TracebackType
from typing import Any, NoReturn

from mapfold.runtime import terminal
from mapfold.runtime.comm.launches import detect_launch
from mapfold.runtime.comm.ranks import has_joined, joined_world
from mapfold.runtime.errors import Failure, InputError, describe, ending
from mapfold.runtime.settings import silence_seconds
from mapfold.runtime.supervision import parent

_JOIN_SECONDS, _ENDING_SECONDS = 10, 5


def watch_exits() -> None:
    _keep_output_clean()
    sys.excepthook, sys.exit = _uncaught, _exit


def _keep_output_clean() -> None:
    """Standard output may carry a result, and both the launcher and UCX, which most MPIs send with, print there."""
    parent.redirect_output()
    if "mpi4py.MPI" not in sys.modules:  # UCX reads this as it loads, and would later warn of it as unused
        os.environ.setdefault("UCX_LOG_FILE", "stderr")


def limit_ending() -> None:
    """Ends this rank if MPI has not shut down soon after all have finished, as over a link that is down.

    Call it before the ranks join. It is only for a process without a user's code, whose exit handlers may take long.
    """
    if (seconds := silence_seconds()) < math.inf:
        atexit.register(signal.alarm, math.ceil(seconds) + _ENDING_SECONDS)


def _end_all(failure: Failure) -> None:
    """The others may be waiting for this rank to start MPI. If they never start it, the alarm ends the wait."""
    if has_joined():
        joined_world().abort(failure)
    terminal.last_words(failure)
    signal.alarm(_JOIN_SECONDS)
    with suppress(InputError):
        joined_world().abort(Failure("", failure.status))


def _uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    ending.status = 1
    if detect_launch():
        _end_all(describe(error))
    else:  # a forked child, or a process that had only inherited the launcher's variables
        sys.__excepthook__(kind, error, trace)


class _Exit(SystemExit):
    """Exit handlers are not told the status, but the interpreter reads it from here once nothing has caught it."""

    @property
    def code(self) -> Any:  # type: ignore[override]
        code = self.args[0]
        if code not in (None, 0) and sys._getframe().f_back is None:
            ending.status = (failure := describe(SystemExit(code))).status
            if detect_launch():
                _end_all(failure)
        return code


def _exit(code: Any = None, /) -> NoReturn:
    raise _Exit(code)
