"""Running Mapfold as a user does: its command, and functions on real MPI ranks."""

import os
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from multiprocessing.connection import Client, Listener
from pathlib import Path
from unittest import mock

import cloudpickle
import pytest
import warm

import mapfold as mf
from mapfold.runtime.job import together

BIN = Path(sys.executable).parent
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TIMEOUT, LIFETIME = 180, 1500


def data(name):
    if not DATA.is_dir():
        pytest.skip("../shared/data is absent")
    return DATA / name


def execute(*command, cwd=None, **environment):
    if not environment and warm.can_run(arguments := list(map(str, command))):
        return warm.run(arguments, cwd, TIMEOUT)
    environment = {**os.environ, "MPIEXEC_TIMEOUT": str(TIMEOUT), **environment}
    arguments = list(map(str, command))
    return subprocess.run(arguments, cwd=cwd, env=environment, capture_output=True, text=True, timeout=TIMEOUT)


def mapfold(*arguments, status=0, **options):
    done = execute(BIN / "mapfold", *arguments, **options)
    assert done.returncode == status, done.stderr
    return done


def rows(result):
    table = result.to_arrow()
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def graph_read(source, **options):
    """(nodes, sorted arcs, directed)."""
    graph = mf.read_graph(source, **options)
    nodes = graph.nodes
    parts = graph._as_graph().arcs.survey(
        lambda e: list(zip(e.rows.tolist(), e.columns.tolist(), e.values.tolist(), strict=True))
    )
    return nodes, [(nodes[s], nodes[t], w) for s, t, w in sorted(arc for part in parts for arc in part)], graph.directed


@contextmanager
def as_one_program():
    """pytest and the ranks must pass for the same program, or neither would take up the other's checkpoint."""
    with mock.patch.object(sys, "argv", ["test"]), mock.patch.dict(os.environ, MPIEXEC_TIMEOUT=str(TIMEOUT)):
        yield


class Ranks:
    """Ranks that stay up between tests, since starting them takes far longer than most tests do."""

    def __init__(self, size):
        self.size, self._process, self._connections = size, None, []

    def __call__(self, function, *args, **options):
        """Rank 0's value. An error must be raised by every rank."""
        return self.each(function, *args, **options)[0]

    def each(self, function, *args, **options):
        if self.size == 1:
            with as_one_program(), mf.options(**options):
                return [function(*args)]
        if self._process and time.monotonic() > self._started + LIFETIME - TIMEOUT:
            self.stop()
        if self._process is None:
            self._start()
        for connection in self._connections:
            connection.send_bytes(cloudpickle.dumps((os.getcwd(), function, args, options)))
        if not all(connection.poll(TIMEOUT) for connection in self._connections):
            self.stop()
            pytest.fail("the ranks hung")
        try:
            _, values, errors = zip(*sorted(cloudpickle.loads(c.recv_bytes()) for c in self._connections), strict=True)
        except EOFError:
            self.stop()
            pytest.fail("the ranks ended")
        if any(errors):
            assert len({(type(error), str(error)) for error in errors}) == 1, errors
            raise errors[0]
        return list(values)

    def stop(self):
        for connection in self._connections:
            connection.close()
        if self._process:
            try:
                self._process.wait(10)
            except subprocess.TimeoutExpired:
                self._process.kill()
        self._process, self._connections = None, []

    def _start(self):
        with tempfile.TemporaryDirectory() as folder, Listener(f"{folder}/socket", backlog=self.size) as listener:
            listener._listener._socket.settimeout(TIMEOUT)
            command = [BIN / "mpiexec", "-n", str(self.size), sys.executable, __file__, listener.address]
            environment = {**os.environ, "MPIEXEC_TIMEOUT": str(LIFETIME)}
            self._started = time.monotonic()
            self._process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
            self._connections = [listener.accept() for _ in range(self.size)]


RANKS = {size: Ranks(size) for size in (1, 2, 3, 4, 7)}


def _serve(address):
    rank = mf.world().rank
    with Client(address) as connection:
        while True:
            try:
                folder, function, args, options = cloudpickle.loads(connection.recv_bytes())
            except EOFError:
                return
            os.chdir(folder)
            try:
                with as_one_program(), together(), mf.options(**options):
                    outcome = (rank, function(*args), None)
                    mf.world().barrier()
            except Exception as error:
                error.add_note(traceback.format_exc())
                outcome = (rank, None, error)
            connection.send_bytes(cloudpickle.dumps(outcome))


if __name__ == "__main__":
    _serve(sys.argv[1])
