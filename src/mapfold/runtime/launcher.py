"""Starts ranks on this machine, for `--ranks` and `mf.run`."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mapfold.runtime import terminal
from mapfold.runtime.errors import InputError, check_whole
from mapfold.runtime.ranks import INSTALL_MPI, launch, world

_PROBE = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.get_vendor()[0])"
_OPEN_MPI_FLAGS = ("--oversubscribe", "--allow-run-as-root", "--bind-to", "none")
_STOP_SECONDS = 4


def must_launch(ranks: int | None) -> bool:
    """False if this process is all that was asked for, or is already one of the ranks."""
    if ranks is None:
        return False
    check_whole("--ranks", ranks, 1)
    if launch() is None:
        return ranks > 1
    if ranks != world().size:
        raise InputError(f"--ranks {ranks} contradicts the launcher, which started {world().size}; leave --ranks out")
    return False


def start(ranks: int, arguments: Sequence[str], folder: str, **streams: Any) -> "subprocess.Popen[bytes]":
    """Run `python ARGUMENTS` on each rank. If they fail, they leave their message in the private `folder`.

    The launcher gets a session of its own, so that Ctrl-C reaches this process alone and `wait` can pass it on.
    """
    command = [*_mpiexec(), "-n", str(ranks), sys.executable, "-P", *arguments]
    environment = {**os.environ, **terminal.environment_for_ranks(os.path.join(folder, "failure"))}
    return subprocess.Popen(command, env=environment, start_new_session=True, stdin=subprocess.DEVNULL, **streams)


def run(ranks: int, arguments: Sequence[str], folder: str) -> int:
    """Standard output passes through this process, so that a closed pipe or a full disk is met here."""
    process = start(ranks, arguments, folder, stdout=subprocess.PIPE, bufsize=0)
    with _stopped_on_error(process):
        while data := process.stdout.read(1 << 20):  # type: ignore[union-attr]
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
        return process.wait()


def wait(process: "subprocess.Popen[bytes]") -> int:
    with _stopped_on_error(process):
        return process.wait()


def failure_message(folder: str, status: int) -> str:
    try:
        return Path(folder, "failure").read_text(encoding="utf-8")
    except FileNotFoundError:
        return f"mapfold: error: a rank died without a word (status {status}); was it killed, or out of memory?"


@contextmanager
def _stopped_on_error(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """End the ranks, giving them a moment to tidy up. The caller prints the message."""
    try:
        yield
    except BaseException:
        process.send_signal(signal.SIGTERM)
        threading.Thread(target=process.stdout.read, daemon=True).start()  # type: ignore[union-attr]
        try:
            process.wait(_STOP_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            process.kill()  # the launcher's helpers then kill the ranks
            process.wait()
        raise


def _mpiexec() -> list[str]:
    # In a child, because loading MPI here without starting it would break the caller's own use of mpi4py.
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, check=False)
    if probe.returncode:
        raise InputError(f"--ranks needs an MPI library, and none loads. {INSTALL_MPI}")
    # mpi4py prefers the environment's library to the system's, so the launcher must be chosen alike.
    path = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if path is None:
        raise InputError(f"--ranks needs mpiexec, which is not on PATH. {INSTALL_MPI}")
    # In a Slurm allocation mpiexec would spread the ranks over its nodes.
    here = ("--host", "localhost", *_OPEN_MPI_FLAGS) if probe.stdout.strip() == "Open MPI" else ("-hosts", "localhost")
    return [path, *here]
