"""Standard input, which the path `-` names. Readers go over a file more than once, so it is first saved to scratch."""

import atexit
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from functools import cache

from mapfold.runtime.errors import InputError, JobError
from mapfold.runtime.memory.scratch import scratch_path
from mapfold.runtime.supervision import cleanup, parent

PATH, NAME = "-", "standard input"

_kept = ExitStack()
atexit.register(_kept.close)


@cache
def saved_input() -> str:
    """Where it is. A parent that started the ranks has saved it for them."""
    if (path := parent.file(parent.INPUT)) and os.path.exists(path):
        return path
    descriptor, path = tempfile.mkstemp(prefix="mapfold-", dir=scratch_path())
    os.close(descriptor)
    _kept.enter_context(cleanup.temporary(path))
    save_input(path)
    return path


def save_input(path: str) -> None:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError(f"the path {PATH} stands for {NAME}, but nothing is piped in; name a file")
    try:
        with open(path, "wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file, 1 << 20)
    except OSError as error:
        raise JobError(f"cannot save {NAME} to {os.path.dirname(path)}: {error.strerror}; give --scratch") from None
