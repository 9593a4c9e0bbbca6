"""Mapfold among children, pools, threads, launchers, limits and other systems."""

import json
import os
import pty
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import BIN, RANKS, TIMEOUT, execute, mapfold

import mapfold as mf
from mapfold.runtime import locks, resources

PAIR = "a b 1\nb a 2\n"
DISTANCES = "source,target,distance\na,b,1\nb,a,2\n"


def script(body, name="job.py"):
    Path(name).write_text("import os, sys, mapfold as mf\n" + textwrap.dedent(body))
    return name


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_mapper_may_use_a_forked_pool(ranks):
    body = """
    import multiprocessing
    def total(number, _):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return [(0, sum(pool.map(abs, [number, -1])))]
    mf.Pairs.from_tasks(60).map(total).fold("sum").write("out.csv")
    """
    done = mapfold("run", script(body), "--ranks", ranks, "--checkpoint", "ck", "--quiet")
    assert (Path("out.csv").read_text(), done.stderr) == ("key,value\n0,1830\n", "")


def test_a_ranks_children_run_as_one_process_each(file):
    body = """
    import multiprocessing, subprocess, joblib
    def alone(_):
        return mf.world().size, mf.Pairs.from_tasks(3).count()
    def command():
        words = [sys.executable, "-m", "mapfold", "distances", "edges.txt"]
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout
    if __name__ == "__main__":
        found = [command()]  # before MPI has started, and after
        mf.world().barrier()
        found += [command(), joblib.Parallel(2)(joblib.delayed(alone)(n) for n in range(2))]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            found.append(pool.map(alone, range(2)))
        if not (child := os.fork()):
            sys.exit(3)
        found += [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), mf.Pairs.from_tasks(5).count()]
        open(f"out{mf.world().rank}", "w").write(repr(found))
    """
    file("edges.txt", PAIR)
    done = execute(BIN / "mpiexec", "-n", 2, BIN / "python", script(body))
    assert done.returncode == 0, done.stderr
    expected = repr([DISTANCES, DISTANCES, [(1, 3)] * 2, [(1, 3)] * 2, 3, 5])
    assert [Path(f"out{rank}").read_text() for rank in range(2)] == [expected] * 2


def test_calls_from_other_threads_work_in_one_process_and_are_refused_on_ranks():
    def main():
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda n: mf.Pairs.from_tasks(n).map_values(str).collate().collect(), range(1, 9)))

    assert RANKS[1](main) == [[(key, [str(n)]) for key in range(n)] for n in range(1, 9)]
    with pytest.raises(mf.InputError, match="only a program's main thread"):
        RANKS[3](main)


def test_libraries_get_one_thread_in_a_task_and_their_ranks_share_outside(run):
    def threads(*_):
        from threadpoolctl import threadpool_info

        return max(pool["num_threads"] for pool in threadpool_info())

    assert run(lambda: mf.Pairs.from_tasks(3).map_values(threads).collect()) == [(0, 1), (1, 1), (2, 1)]
    assert RANKS[3](threads) <= max(os.cpu_count() // 3, 1)


def test_mpichs_other_way_to_launch_makes_ranks():
    body = "mf.Pairs.from_items(mf.local([(0, 1)])).fold('sum').write('out.csv')"
    assert execute(BIN / "mpiexec", "-pmi-port", "-n", 2, BIN / "mapfold", "run", script(body)).returncode == 0
    assert Path("out.csv").read_text() == "key,value\n0,2\n"


@pytest.mark.parametrize(
    "variables",
    [{"PALS_RANKID": "1"}, {"ALPS_APP_PE": "1"}, {"MV2_COMM_WORLD_RANK": "0", "MV2_COMM_WORLD_SIZE": "2"}],
    ids=["PALS", "aprun", "mpirun_rsh"],
)
def test_other_launchers_copies_are_never_taken_for_single_processes(file, variables):
    message = mapfold("distances", file("edges.txt", PAIR), status=2, **variables).stderr
    assert all(part in message for part in ("cannot see each other", "--mpi=list", "MPI4PY_LIBMPI"))


def test_a_library_without_threads_is_refused_with_the_remedies():
    body = "import mpi4py; mpi4py.rc.thread_level = 'funneled'; from mpi4py import MPI; mf.world()"
    done = execute(BIN / "mpiexec", "-n", 2, BIN / "python", script(body))
    assert (done.returncode != 0, done.stderr.count("MPICH_MAX_THREAD_SAFETY")) == (True, 1)


STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_TASK_PID": "1", "SLURM_PTY_PORT": "1"}


@pytest.mark.parametrize("variables", [STEP, {"PMIX_RANK": "0"}], ids=["Slurm", "PMIx"])
def test_inherited_variables_stop_neither_help_nor_ranks(variables):
    script("mf.world().rank or print(mf.world().size)")
    assert mapfold("--version", **variables).stdout == f"mapfold {mf.__version__}\n"
    assert "Usage" in mapfold("pagerank", "--help", **variables).stdout
    assert "No such option" in mapfold("pagerank", "--wrong", status=2, **variables).stderr
    assert [mapfold("run", "job.py", "--ranks", n, **variables).stdout for n in (1, 2)] == ["1\n", "2\n"]


def test_a_command_typed_in_an_interactive_step_is_one_process():
    _, terminal = pty.openpty()
    command = ["setsid", "--wait", "--ctty", BIN / "python", script("print(mf.world().size)")]
    done = subprocess.run(command, stdin=terminal, capture_output=True, env=os.environ | STEP, timeout=TIMEOUT)
    assert done.stdout == b"1\n"


def test_a_launcher_that_a_ranks_child_starts_makes_ranks_again():
    inner = script("mf.world().rank or print(mf.world().size)", "inner.py")
    body = f"mf.world().rank or os.system('{BIN}/mpiexec -n 2 {BIN}/python {inner}')"
    assert execute(BIN / "mpiexec", "-n", 2, BIN / "python", script(body)).stdout == "2\n"


@pytest.mark.parametrize(
    "call",
    [
        lambda own: mf.pagerank(np.eye(3), damping=0.5 + own / 10, no_edge=0),
        lambda own: mf.distances(np.eye(3), no_edge=0, unweighted=bool(own)),
        lambda own: mf.generate_table(10, 5, seed=own),
        lambda own: mf.fit_tree(np.eye(9), 1, max_depth=1 + own),
    ],
)
def test_ranks_with_different_options_are_refused(call):
    with pytest.raises(mf.InputError, match=r"different options: rank 0 has \w+=.* and rank 1 has \w+="):
        RANKS[3](lambda: call(mf.world().rank))


def test_a_dense_product_is_refused_on_two_kinds_of_processor():
    def main(kind):
        with mock.patch("mapfold.algebra.matmul.processor_kind", kind):
            mf.matmul(np.eye(3), np.eye(3))

    with pytest.raises(mf.InputError, match="kernels 0 and on kernels 1"):
        RANKS[3](main, lambda: f"kernels {mf.world().rank}")
    RANKS[1](main, lambda: "old kernels", checkpoint="ck")
    with pytest.raises(mf.InputError, match="the processor was old kernels"):
        RANKS[3](main, lambda: "new kernels", checkpoint="ck")


@pytest.mark.parametrize("name", ["NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS", "OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"])
def test_a_schedulers_cores_are_respected(name):
    cores = set(range(64))
    with (
        mock.patch.multiple(resources, allowed_cores=lambda: cores, _cpu_quota=lambda: 64),
        mock.patch.dict(os.environ, {name: "6"}),
    ):
        shares = [resources.share_of_cores([cores] * ranks) for ranks in (1, 2)]
    assert shares == [6, 6 if name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK") else 3]


def test_a_cgroups_soft_limit_is_respected():
    def cgroup(controller, *names):
        return [{"memory.high": str(1 << 29)}.get(name, "max") for name in names]

    with mock.patch.object(resources, "_cgroup", cgroup):
        assert resources.node_memory.__wrapped__() == 1 << 29


def test_a_job_spills_within_ulimit_v():
    body = """
    import numpy as np
    tiles = mf.Pairs.from_tasks(250).map(lambda number, _: [(number, np.full(1 << 20, number))])
    assert sum(value for _, value in tiles.aggregate().map_values(np.mean).collect()) == 249 * 125
    """
    command = f"ulimit -v {2500 << 10}; exec {BIN}/mapfold run {script(body)} --stats stats.json"
    done = execute("sh", "-c", command)
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("stats.json").read_text())["bytes_spilled"] > 0


@pytest.mark.skipif(not resources.is_in_memory("/dev/shm"), reason="/dev/shm is not in memory")
def test_a_scratch_folder_in_memory_counts_against_the_budget(run):
    def main():
        return mf.Pairs.from_arrays(np.arange(2_000_000), np.zeros(2_000_000)).keep().count()

    with pytest.raises(mf.InputError, match="/dev/shm is in memory too"):
        run(main, memory="8M", scratch="/dev/shm")
    with mock.patch("tempfile.tempdir", "/dev/shm"):
        assert RANKS[1](main, memory="8M") == 2_000_000  # it goes to /var/tmp


def test_a_thread_keeps_its_lock_on_its_rows_when_another_closes_the_file(file):
    path = file("rows.npy", bytes(100))
    probe = "import os, sys; file = open(sys.argv[1], 'r+b'); file.seek(int(sys.argv[2])); "
    probe += "os.lockf(file.fileno(), os.F_TLOCK, 10)"
    with locks.locked_part(path, 0, 50):
        with locks.locked_part(path, 50, 100):
            pass
        assert [execute(sys.executable, "-c", probe, path, start).returncode for start in (0, 50)] == [1, 0]


WINDOWS = """
import builtins, os, signal, sys, numpy, numba, pyarrow, psutil, scipy.sparse, threadpoolctl, subprocess, tempfile
from fractions import Fraction
for name in "geteuid getuid sysconf sched_getaffinity lockf pread pwrite mkfifo posix_fadvise".split():
    delattr(os, name)
del os.fork, os.register_at_fork
for name in "SIGUSR1 SIGKILL SIGURG alarm pthread_kill pthread_sigmask".split():
    delattr(signal, name)
sys.modules["fcntl"] = sys.modules["resource"] = None
psutil.virtual_memory = lambda found=psutil.virtual_memory(): found
def refuse_proc(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/self/cgroup", "/sys/fs")):
        raise FileNotFoundError
sys.addaudithook(refuse_proc)
import mapfold as mf
for _ in range(2):
    with mf.options(checkpoint="ck", checkpoint_every=0):
        saved = mf.restore({})
        mf.checkpoint({}, share=Fraction(1, 3))
        mf.distances(scipy.sparse.eye_array(300, k=1)).write("d.npy")
        assert mf.Pairs.from_tasks(3).map_values(str).fold("count").count() == 3
print(saved["share"])
try:
    mf.run(print, ranks=2)
except mf.InputError as refusal:
    print(refusal)
"""


def test_one_process_needs_nothing_that_windows_lacks(file):
    done = execute(BIN / "python", file("job.py", WINDOWS))
    assert done.stdout.startswith("1/3\nranks= does not work on this system"), done.stderr
    assert np.load("d.npy")[0, 299] == 299


def test_a_lost_rank_is_reported_without_linuxs_leases():
    program = "import fcntl; del fcntl.F_SETSIG, fcntl.F_SETLEASE; from mapfold.cli.main import main; main()"
    job = script("mf.world().rank and os.kill(os.getpid(), 9); mf.world().barrier()")
    done = execute(BIN / "python", "-c", program, "run", job, "--ranks", 2)
    assert (done.returncode, "Traceback" in done.stderr) == (76, False)


@pytest.mark.parametrize("moment", ["subprocess.Popen.__init__", "subprocess.Popen.poll"])
def test_a_signal_inside_the_launchers_own_calls_ends_the_run(moment):
    """The second stands for a signal just after `poll` has taken its lock, which it would then never give back."""
    body = f"""
    import signal, subprocess, time
    def struck(self, *arguments, real={moment}, **options):
        found = real(self, *arguments, **options)
        if "mpiexec" in self.args[0] and not hasattr(self, "was_struck"):
            self.was_struck = self._waitpid_lock.acquire()
            signal.raise_signal(signal.SIGINT)
            self._waitpid_lock.release()
        return found
    {moment} = struck
    try:
        mf.run(time.sleep, 100, ranks=2)
    except KeyboardInterrupt:
        import psutil
        print(len(psutil.Process().children(recursive=True)))
    """
    assert execute(BIN / "python", script(body)).stdout == "0\n"
