"""Lost ranks, time limits and shared folders. benchmarks/faults.py does much more of the first."""

import json
import os
import signal
import subprocess
import textwrap
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from support import BIN, RANKS, TIMEOUT, execute, mapfold

import mapfold as mf
from benchmarks import faults
from mapfold.results.partial_matrix import PartialMatrix


def script(body):
    Path("job.py").write_text("import os, sys, time, mapfold as mf\nrank = mf.world().rank\n" + textwrap.dedent(body))
    return "job.py"


def started(*arguments):
    return subprocess.Popen(
        [BIN / "mapfold", *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def wait_for(process, is_ready):
    while process.poll() is None and not is_ready():
        time.sleep(0.01)


def test_a_sample_of_the_fault_campaign():
    sample = [
        ("distances", "SIGKILL to a rank"),
        ("pagerank", "SIGSTOP to a rank"),
        ("pagerank", "SIGKILL while a checkpoint is written"),
    ]
    with faults.new_campaign() as campaign:
        struck = [campaign.inject(job, fault, seed) for seed, (job, fault) in enumerate(sample)]
    assert any(struck)


DIES = "open('starts', 'a').write(str(rank)); mf.world().barrier(); rank and os.kill(os.getpid(), 9); time.sleep(60)"


def test_a_script_is_started_again_only_with_a_checkpoint_and_not_for_ever():
    done = mapfold("run", script(DIES), "--ranks", 2, status=76)
    assert (Path("starts").read_text().count("1"), done.stdout) == (1, "")
    mapfold("run", "job.py", "--ranks", 2, "--checkpoint", "ck", status=76)
    assert Path("starts").read_text().count("1") == 1 + 4


def test_an_error_is_not_tried_again():
    mapfold(
        "run",
        script("open('starts', 'a').write(str(rank)); mf.world().barrier(); 1 / rank"),
        "--ranks",
        2,
        "--checkpoint",
        "ck",
        status=1,
    )
    assert Path("starts").read_text().count("0") == 1


@pytest.mark.parametrize("frozen", [0, 2])
def test_a_frozen_rank_is_named_under_any_launcher(frozen):
    body = f"mf.world().barrier(); rank == {frozen} and os.kill(os.getpid(), 19); mf.world().barrier()"
    done = execute(BIN / "mpiexec", "-n", 3, BIN / "python", script(body), MAPFOLD_SILENCE="2")
    assert (done.returncode, done.stderr.count(f"rank {frozen} on ")) == (76, 1)


def test_a_rank_that_keeps_the_interpreter_busy_is_not_taken_for_dead():
    body = "import ctypes; mf.world().barrier(); rank and ctypes.PyDLL(None).sleep(4); mf.world().barrier()"
    body += "\nfrom mpi4py import MPI; rank and time.sleep(3); MPI.Finalize()"  # nor is one that has finished
    done = execute(BIN / "mpiexec", "-n", 2, BIN / "python", script(body), MAPFOLD_SILENCE="1.5")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("prefix", ["/dev/shm/mpich_shm", "/dev/shm/ucx_shm_posix", "/tmp/hydra_hwloc_xmlfile"])
def test_a_rank_that_dies_while_mpi_starts_leaves_none_of_its_files(prefix):
    """The script stands in for MPICH, since that moment is too short to hit."""
    abandoned, held = (Path(f"{prefix}_test_{os.getpid()}_{number}") for number in range(2))
    body = f"open('{abandoned}', 'w').close(); os.utime('{held}'); os.kill(os.getpid(), 9)"
    try:
        with held.open("w"):
            mapfold("run", script(body), "--ranks", 2, status=76)
        assert (abandoned.exists(), held.exists()) == (False, True)
    finally:
        for path in (abandoned, held):
            path.unlink(missing_ok=True)


def test_a_rank_that_is_slow_to_die_leaves_no_shared_memory():
    """Its last thread lets go of the file only after it has freed the memory."""
    segment = Path(f"/dev/shm/mpich_shm_test_{os.getpid()}")
    body = f"""
    import threading
    if rank == 0:
        file, ballast = open("{segment}", "w"), b"x" * 2**29
        for _ in range(32):
            threading.Thread(target=time.sleep, args=({TIMEOUT},)).start()
        os.kill(os.getpid(), {signal.SIGSTOP:d})
    """
    done = execute(BIN / "mapfold", "run", script(body), "--ranks", 2, MAPFOLD_SILENCE="1")
    is_left = segment.exists()
    segment.unlink(missing_ok=True)
    assert (done.returncode, is_left) == (76, False)


def test_a_script_may_end_by_finalizing_mpi():
    mapfold("run", script("from mpi4py import MPI; MPI.Finalize()"), "--ranks", 2, "--stats", "stats.json")
    assert json.loads(Path("stats.json").read_text())["ranks"] == 2


SLOW_TASKS = """
def square(number, _):
    open("calls", "a").write(f"{number}\\n")
    mf.count("calls")
    time.sleep(60 * (number >= 6 and not os.path.exists("hurry")))
    return [(number % 2, number**2)]
mf.Pairs.from_tasks(10).map(square).fold("sum").write("out.csv")
"""
SLOW_ROUNDS = """
total = mf.SharedTable("sum", partitions=1)
for number in range(mf.restore({"total": total}).get("done", 0), 10):
    rank or open("calls", "a").write(f"{number}\\n")
    time.sleep(2 * (number >= 6 and not os.path.exists("hurry")))
    mf.launch(lambda _, table: table.update(number % 2, number**2), total)
    mf.checkpoint({"total": total}, done=number + 1)
mf.Pairs.from_items([(key, total.get(key)) for key in (0, 1)]).write("out.csv")
"""


@pytest.mark.parametrize(
    ("body", "ranks", "number"),
    [(SLOW_TASKS, 1, signal.SIGTERM), (SLOW_TASKS, 2, signal.SIGUSR1), (SLOW_ROUNDS, 2, signal.SIGTERM)],
    ids=["tasks", "tasks on ranks", "rounds on ranks"],
)
def test_a_time_limit_saves_what_is_finished(file, body, ranks, number):
    job = ["run", script(body), "--checkpoint", "ck", "--checkpoint-every", 1000]
    process, calls = started(*job, "--ranks", ranks), Path(file("calls", ""))
    wait_for(process, lambda: {*"0123456"} <= {*calls.read_text().split()})
    time.sleep(0.3)
    assert "is using" in mapfold(*job, status=2).stderr if ranks == 1 else process.poll() is None
    process.send_signal(number)
    assert "suspended" in process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == 75
    file("hurry", ""), file("calls", "")
    mapfold(*job, "--stats", "stats.json")
    assert Path("out.csv").read_text() == "key,value\n0,120\n1,165\n"
    repeated = [number for number in calls.read_text().split() if int(number) < 6]
    assert len(repeated) == (body == SLOW_TASKS)  # one saved task runs again, to be compared
    assert json.loads(Path("stats.json").read_text())["counters"] == ({"calls": 10} if body == SLOW_TASKS else {})


def test_a_matrix_grows_in_its_checkpoint_and_an_edited_output_is_not_trusted():
    graph = scipy.sparse.random_array((400, 400), density=0.01, rng=0)
    expected = mf.distances(graph).to_numpy()

    def main(name):
        (result := mf.distances(graph)).write(name)
        return result.stats["tasks_restored"]

    assert RANKS[3](main, "a.npy", checkpoint="ck") == 0
    assert RANKS[1](main, "b.npy", checkpoint="ck") > 0
    edited = np.load("a.npy", "r+")
    edited[0] = 7
    edited.flush()
    os.utime("a.npy")
    assert RANKS[2](main, "c.npy", checkpoint="ck") == 0
    np.testing.assert_array_equal([np.load("b.npy"), np.load("c.npy")], [expected] * 2)


def test_doctor():
    assert [line.split(":")[0] for line in mapfold("doctor").stdout.splitlines()] == [
        *("version", "library", "launcher", "cores", "memory", "scratch", "kernels", "shuffle")
    ]


def change_a_byte(path):
    with open(path, "r+b") as file:
        file.seek(500_000)
        file.write(b"\x55")


@pytest.mark.parametrize(
    ("damage", "is_used"), [(lambda path: os.truncate(path, 500_000), False), (change_a_byte, True)]
)
def test_the_damaged_rows_of_a_matrix_in_its_checkpoint_are_made_again(run, damage, is_used):
    graph = scipy.sparse.random_array((400, 400), density=0.01, rng=0)

    def main():
        (result := mf.distances(graph)).write("d.npy")
        return result.stats["tasks_restored"]

    with mock.patch.object(PartialMatrix, "deliver", side_effect=KeyError), pytest.raises(KeyError):
        RANKS[1](main, checkpoint="ck", checkpoint_every=0)
    damage(next(Path("ck").rglob("*.npy")))
    assert (run(main, checkpoint="ck") > 0) == is_used
    np.testing.assert_array_equal(np.load("d.npy"), mf.distances(graph).to_numpy())
