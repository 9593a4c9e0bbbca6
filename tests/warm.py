"""Runs commands in forks of a process that has loaded the libraries, which spares each most of a second."""

import atexit
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from functools import cache
from pathlib import Path

#: These depend on how their process began.
_NEEDS_FRESH_START = re.compile(r"\brun\b|ranks|doctor|checkpoint|memory|stats|import sys|subprocess|environ|/dev/")
_lock = threading.Lock()


def can_run(arguments):
    is_ours = Path(arguments[0]).name == "mapfold" or arguments[:2] == [sys.executable, "-c"]
    return is_ours and not _NEEDS_FRESH_START.search(" ".join(arguments[1:]))


def run(arguments, cwd, timeout):
    with _lock, tempfile.TemporaryDirectory() as folder:
        outputs, server = [f"{folder}/out", f"{folder}/err"], _server()
        request = [arguments, os.path.abspath(cwd or "."), dict(os.environ), outputs, timeout]
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, *(Path(path).read_text() for path in outputs))


@cache
def _server():
    return subprocess.Popen([sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _be(arguments, cwd, environment, outputs, timeout):
    signal.alarm(timeout)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    if arguments[1:2] == ["-c"]:
        sys.argv, sys.path[:0] = ["-c", *arguments[3:]], [""]
        sys.modules["__main__"] = program = type(sys)("__main__")
        exec(arguments[2], vars(program))
    else:
        sys.argv = arguments
        sys.modules["mapfold.cli.main"].main()


def _serve():
    import pandas  # noqa: F401

    import mapfold.cli.main  # noqa: F401
    from mapfold.jit.sums import exact_totals

    exact_totals([[1.0]])  # Numba sets itself up on its first call
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        try:
            _be(*json.loads(line))
            status = 0
        except SystemExit as stop:
            status = stop.code or 0
        except BaseException:
            traceback.print_exc()
            status = 1
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    _serve()
