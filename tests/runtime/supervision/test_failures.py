"""A failure on any rank ends all of them, soon, with one message, no output and no survivors."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import BIN, RANKS, TIMEOUT, execute, mapfold

import mapfold as mf
from benchmarks.faults import mpi_files, mpi_files_left

PRELUDE = """
import os, sys, time
import mapfold as mf
rank = mf.world().rank
open(f"pid{rank}", "w").write(str(os.getpid()))
"""


def script(body):
    Path("job.py").write_text(PRELUDE + textwrap.dedent(body))
    return "job.py"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def assert_no_survivors():
    pids = [path.read_text() for path in Path().glob("pid*")]
    deadline = time.monotonic() + 20
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert pids
    assert not any(map(is_running, pids))


LAUNCHES = {
    "one process": [BIN / "mapfold", "run"],
    "--ranks": [BIN / "mapfold", "run", "--ranks", "3"],
    "mpiexec mapfold": [BIN / "mpiexec", "-n", "3", BIN / "mapfold", "run"],
    "mpiexec python": [BIN / "mpiexec", "-n", "3", sys.executable],
    "mpiexec and a wrapper": [BIN / "mpiexec", "-n", "3", "sh", "-c", '"$@"; exit', "sh", sys.executable],
}


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize(("fault", "message"), [("int(line)", "invalid literal"), ("sys.exit(0)", "sys.exit(0)")])
def test_a_mapper_fails_on_one_record(file, launch, fault, message):
    file("lines.txt", "4\n2\noops\n8\n")
    body = f"""
    def parse(place, line):
        return [(0, int(line) if line.isdigit() else {fault})]
    with mf.options(split_bytes=2):
        mf.read_lines("lines.txt").map(parse).fold("sum").write("out.csv")
    """
    before = mpi_files()
    done = execute(*LAUNCHES[launch], script(body))
    assert done.returncode == 1
    assert done.stderr.count("Traceback") == (fault == "int(line)")
    assert sum(message in line for line in done.stderr.splitlines()) == 1
    assert done.stdout == ""
    assert {path.name for path in Path().iterdir() if not path.name.startswith("pid")} == {"job.py", "lines.txt"}
    assert not mpi_files_left(before)
    assert_no_survivors()


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [("1 / 0", 1, "ZeroDivisionError"), ("sys.exit(3)", 3, "status 3"), ("os.kill(os.getpid(), 9)", 76, "a rank died")],
)
def test_busy_ranks_do_not_delay_the_end(fault, status, message):
    body = f"""
    mf.world().barrier()
    if rank == 1:
        {fault}
    time.sleep({10 * TIMEOUT})
    """
    assert mapfold("run", "--ranks", 3, script(body), status=status).stderr.count(message) == 1
    assert_no_survivors()


@pytest.mark.parametrize(
    ("fault", "status", "message"), [("1 / 0", 1, "ZeroDivisionError"), ("sys.exit(3)", 3, "status 3")]
)
@pytest.mark.parametrize("before", ["", "mf.world()"], ids=["before any call", "after a call"])
def test_a_plain_script_under_mpiexec_fails_as_one(file, before, fault, status, message):
    lines = ["import os, sys, time, mapfold as mf", before, f"if os.environ['PMI_RANK'] == '1': {fault}"]
    file("job.py", "\n".join([*lines, "mf.world()", f"time.sleep({10 * TIMEOUT})"]))
    done = execute(*LAUNCHES["mpiexec python"], "job.py")
    assert (done.returncode, done.stderr.count(message)) == (status, 1)


@pytest.mark.parametrize("launch", ["--ranks", "mpiexec python"])
def test_a_rank_that_leaves_early_is_named(launch):
    body = """
    if rank == 2:
        sys.exit(0)
    mf.Pairs.from_items([(1, 1)]).collect()
    """
    done = execute(*LAUNCHES[launch], script(body))
    assert done.returncode == 1
    assert done.stderr.count("rank 0 is at from_items and rank 2 is at the end of") == 1


@pytest.mark.parametrize("launch", ["one process", "--ranks", "mpiexec mapfold"])
@pytest.mark.parametrize(("number", "message"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")])
def test_a_signal_while_writing_leaves_the_earlier_output(file, launch, number, message):
    file("out.csv", "earlier")
    body = f"""
    from mapfold.results.atomic import whole_file
    mf.world().barrier()
    with whole_file("out.csv" if rank == 0 else f"out{{rank}}.csv"):
        time.sleep({10 * TIMEOUT})
    """
    process = subprocess.Popen(
        [*LAUNCHES[launch], script(body)], stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    while not list(Path().glob(".out.csv*")) and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(number)
    errors = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == 128 + number
    assert errors == f"mapfold: {message}\n"
    assert_no_survivors()
    assert Path("out.csv").read_text() == "earlier"
    assert not list(Path().glob(".*"))


def test_ranks_do_not_outlive_a_killed_parent():
    process = subprocess.Popen(
        [*LAUNCHES["--ranks"], script(f"time.sleep({10 * TIMEOUT})")], env={**os.environ, "TMPDIR": "."}
    )
    while len(list(Path().glob("pid*"))) < 3 and process.poll() is None:
        time.sleep(0.05)
    process.kill()
    process.wait()
    assert_no_survivors()


def test_every_rank_raises_the_earliest_error_and_can_go_on():
    def main():
        def fail(key, _):
            if key in (5, 11, 12):
                raise KeyError(key)

        try:
            mf.Pairs.from_items((key, 0) for key in range(40)).map(fail).collect()
        except KeyError as error:
            return error.args, mf.Pairs.from_items([("a", 1), ("a", 2)]).fold("sum").collect()
        return None

    assert RANKS[3].each(main) == [((5,), [("a", 3)])] * 3


def test_the_counters_of_all_ranks_are_refused_inside_a_mapper(run):
    def main():
        mf.Pairs.from_items([(1, 1)]).map(lambda *_: mf.counters()).collect()

    with pytest.raises(mf.InputError, match="counters is collective"):
        run(main)


def test_a_command_that_is_done_does_not_wait_for_ever_to_end():
    stuck = "import atexit, time; atexit.register(time.sleep, 600); from mapfold.cli.main import main; main()"
    command = ("generate", "table", "--rows", 5, "--columns", 1, "-o", "t.csv")
    done = execute(BIN / "mpiexec", "-n", 2, sys.executable, "-c", stuck, *command, MAPFOLD_SILENCE="1")
    assert done.returncode
    assert len(Path("t.csv").read_text().splitlines()) == 6
