"""Starts ranks on this machine, for `--ranks` and `mf.run`, watches them, and starts them again if one is lost."""

import os
import selectors
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mapfold.runtime import terminal
from mapfold.runtime.comm.launches import detect_launch, disown, is_surely_a_rank
from mapfold.runtime.comm.ranks import INSTALL_MPI, has_joined, world
from mapfold.runtime.errors import LOST_RANK, Failure, InputError, Suspended, check_whole
from mapfold.runtime.settings import silence_seconds
from mapfold.runtime.supervision import cleanup, parent, processes
from mapfold.runtime.supervision.signals import GRACE_SECONDS, HeldSignals

_PROBE = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.get_vendor()[0])"
_OPEN_MPI_FLAGS = ("--oversubscribe", "--allow-run-as-root", "--bind-to", "none")
_OPEN_MPI_FOLDERS = ("PRTE_MCA_prte_tmpdir_base", "OMPI_MCA_orte_tmpdir_base")  # of versions 5 and 4
_STOP_SECONDS, _LOOK_SECONDS = 4, 0.2
MOST_RELAUNCHES = 3


@dataclass(frozen=True)
class Launching:
    """`python ARGUMENTS` on each rank. Their two streams go to `output` and `errors`."""

    ranks: int
    arguments: Sequence[str]
    folder: str  # private
    output: Callable[[bytes], None]
    errors: Callable[[bytes], None]
    may_repeat: Callable[[], bool]
    checkpoint: str | None = None  # an automatic one


def must_launch(ranks: int | None) -> bool:
    """False if this process is all that was asked for, or is already one of the ranks."""
    if ranks is None:
        return False
    check_whole("--ranks", ranks, 1)
    if detect_launch() and not has_joined() and not is_surely_a_rank():
        disown()
    if detect_launch() is None:
        return ranks > 1
    if ranks != world().size:
        message = f"--ranks={ranks} contradicts the launcher, which started {world().size}; leave --ranks out"
        raise InputError(message)
    return False


def run(launching: Launching) -> Failure | None:
    command = [*mpiexec(), "-n", str(launching.ranks), sys.executable, "-P", *launching.arguments]
    os.mkfifo(os.path.join(launching.folder, parent.OUTPUT), 0o600)
    for attempt in range(1, MOST_RELAUNCHES + 2):
        with HeldSignals() as signals, _Attempt(launching, command, signals) as ranks:
            failure = ranks.watch()
        if failure is None or failure.status != LOST_RANK or attempt > MOST_RELAUNCHES or not launching.may_repeat():
            break
        cause = failure.message.removeprefix("mapfold: error: ").partition(";")[0]
        terminal.notice(f"{cause[0].upper()}{cause[1:]}. Starting the ranks again ({attempt} of {MOST_RELAUNCHES}).")
    return failure


def mpiexec() -> list[str]:
    if not hasattr(os, "mkfifo"):
        raise InputError("--ranks does not work on this system; leave it out, and one process uses all the cores")
    # In a child, because loading MPI here without starting it would break the caller's own use of mpi4py.
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, check=False)
    if probe.returncode:
        raise InputError(f"--ranks needs an MPI library, and none loads. {INSTALL_MPI}")
    # mpi4py prefers the environment's library to the system's, so the launcher must be chosen alike.
    path = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if path is None:
        raise InputError(f"--ranks needs mpiexec, which is not on PATH. {INSTALL_MPI}")
    # In a Slurm allocation mpiexec would spread the ranks over its nodes.
    if probe.stdout.strip() == "Open MPI":
        return [path, "--host", "localhost", *_OPEN_MPI_FLAGS]
    return [path, "-launcher", "fork", "-hosts", "localhost"]


class _Attempt:
    """The launcher gets a session of its own, so that Ctrl-C reaches this process alone, which passes it on."""

    def __init__(self, launching: Launching, command: list[str], signals: HeldSignals) -> None:
        self._folder, self._stack, self._began = Path(launching.folder), ExitStack(), time.time()
        self._streams = self._stack.enter_context(selectors.DefaultSelector())
        # Open for writing too, so that it does not end between two ranks.
        pipe = self._stack.enter_context(open(self._folder / parent.OUTPUT, "r+b", buffering=0))  # noqa: SIM115
        environment = dict.fromkeys(_OPEN_MPI_FOLDERS, launching.folder)  # a killed launcher leaves its files
        environment["PYTHONHASHSEED"] = "0"  # so that a set has one order on all ranks
        environment |= os.environ | terminal.environment_for_ranks()
        environment |= parent.environment_for_ranks(launching.folder, launching.checkpoint)
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        self._process = subprocess.Popen(command, env=environment, start_new_session=True, **streams)  # type: ignore[call-overload]
        self._streams.register(pipe, selectors.EVENT_READ, launching.output)
        self._streams.register(self._stack.enter_context(self._process.stderr), selectors.EVENT_READ, launching.errors)
        self._family, self._signals = set[Any](), signals

    def __enter__(self) -> "_Attempt":
        return self

    def watch(self) -> Failure | None:
        """Ranks watch each other only while MPI runs, so a stop before or after that is noticed here."""
        stopped, looked = 0.0, time.monotonic()
        while self._relay(_LOOK_SECONDS if self._process.poll() is None else 0) or self._process.returncode is None:
            if time.monotonic() > looked + _LOOK_SECONDS:
                self._family |= (family := processes.descendants(self._process.pid))
                stopped = stopped + _LOOK_SECONDS if any(map(processes.is_stopped, family)) else 0
                looked = time.monotonic()
            if stopped > silence_seconds() + _STOP_SECONDS:
                return Failure("mapfold: error: a rank was stopped; see what stopped it", LOST_RANK)
        if not (status := self._process.returncode):
            return None
        with suppress(FileNotFoundError, ValueError):
            status, _, message = (self._folder / parent.FAILURE).read_text(encoding="utf-8").partition("\n")
            return Failure(message, int(status))
        return Failure(f"mapfold: error: a rank died (status {status}); was it killed, or out of memory?", LOST_RANK)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """After an error here, the ranks get a moment to save and tidy up. The caller prints the message."""
        with self._stack:
            self._family |= processes.descendants(self._process.pid)
            if error is not None and self._process.poll() is None:
                deadline = time.monotonic() + _STOP_SECONDS + (2 * GRACE_SECONDS if isinstance(error, Suspended) else 0)
                told: set[int] = set()
                with suppress(KeyboardInterrupt):
                    while self._process.poll() is None and time.monotonic() < deadline and self._tell_ranks(told):
                        self._relay(_LOOK_SECONDS, discard=True)
            self._process.kill()
            deadline = time.monotonic() + _STOP_SECONDS
            while (living := self._living()) and time.monotonic() < deadline:
                for pid in living:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.01)
            if self._process.wait():
                cleanup.remove_abandoned_mpi_files(self._began)
            cleanup.remove_listed(str(self._folder / parent.LEFTOVERS))
            (self._folder / parent.FAILURE).unlink(missing_ok=True)

    def _tell_ranks(self, told: set[int]) -> bool:
        """To stop, with any that have only now started. Open MPI's launcher would kill them within a second.

        Returns whether there has been any to wait for.
        """
        self._family |= processes.descendants(self._process.pid)
        for pid in {process.pid for process in self._family if processes.is_rank(process)} - told:
            told.add(pid)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        return bool(told)

    def _living(self) -> list[int]:
        return [process.pid for process in self._family if not processes.has_ended(process)]

    def _relay(self, wait: float, *, discard: bool = False) -> bool:
        """Whether there was anything to pass on."""
        with self._signals.allowed():
            events = self._streams.select(wait)
        for key, _ in events:
            if not (data := os.read(key.fd, 1 << 20)):
                self._streams.unregister(key.fileobj)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_LOOK_SECONDS)
            elif not discard:
                with self._signals.allowed():  # a reader may keep it waiting
                    key.data(data)
        return bool(events)
