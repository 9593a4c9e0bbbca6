import sys

import pytest
from support import BIN, execute, mapfold

import mapfold as mf


@pytest.fixture
def broken_mpi(file, tmp_path):
    file("broken/mpi4py/__init__.py", "raise RuntimeError('cannot load MPI library')")
    file("edges.txt", "a b 1\nb a 2\n")
    return {"PYTHONPATH": str(tmp_path / "broken")}


def test_one_process_never_loads_mpi(broken_mpi):
    assert "distances" in mapfold("--help", **broken_mpi).stdout
    assert mapfold("distances", "edges.txt", **broken_mpi).stdout == "source,target,distance\na,b,1\nb,a,2\n"


def test_ranks_without_mpi_say_what_to_install(broken_mpi):
    assert 'pip install ".[mpich]"' in mapfold("distances", "edges.txt", "--ranks", 2, status=2, **broken_mpi).stderr


def test_help_loads_nothing_heavy():
    program = (
        "import sys, mapfold.cli.main as m; m.main(); print({'numpy', 'numba', 'pyarrow', 'mpi4py'} & {*sys.modules})"
    )
    assert execute(sys.executable, "-c", program, "--help").stdout.endswith("\nset()\n")


@pytest.mark.parametrize(
    ("size", "rank"), [("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"), ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK")]
)
def test_the_wrong_launcher_is_refused_once(file, tmp_path, size, rank):
    file("edges.txt", "a b 1\nb a 2\n")
    first, second = (mapfold("distances", "edges.txt", "-o", "d.csv", status=2, **{size: "2", rank: r}) for r in "01")
    assert "does not match the MPI library (MPICH)" in first.stderr
    assert second.stderr == ""
    assert not (tmp_path / "d.csv").exists()


def test_a_plain_batch_script_is_one_process(file):
    file("job.py", "import mapfold as mf; print(mf.world().size)")
    assert mapfold("run", "job.py", SLURM_NTASKS="8").stdout == "1\n"


def test_ranks_must_agree_with_the_launcher(file):
    file("job.py", "")
    done = execute(BIN / "mpiexec", "-n", 2, BIN / "mapfold", "run", "job.py", "--ranks", 3)
    assert (done.returncode, done.stderr.count("contradicts the launcher")) == (2, 1)


def test_a_usage_error_is_printed_once():
    done = execute(BIN / "mpiexec", "-n", 3, BIN / "mapfold", "distances", "--wrong")
    assert (done.returncode, done.stderr.count("No such option")) == (2, 1)


@pytest.mark.parametrize("launcher", [(), (BIN / "mpiexec", "-n", 2)])
def test_the_messages_of_mpis_transport_stay_out_of_the_result(file, launcher):
    file("edges.txt", "a b 1\nb a 2\n")
    done = execute(*launcher, BIN / "mapfold", "distances", "edges.txt", "--ranks", 2, UCX_MISSPELT="1")
    assert done.stdout == "source,target,distance\na,b,1\nb,a,2\n"
    if "UCX_MISSPELT" not in done.stderr:
        pytest.skip("this MPI does not use UCX")


def test_run_passes_arguments_and_options(file):
    file("lib/helper.py", "NAME = 'helper'")
    file("lib/job.py", "import sys, helper, mapfold as mf\nif mf.world().rank == 1: print(helper.NAME, sys.argv[1:])")
    done = mapfold("run", "lib/job.py", "x", "--top", 3, "--ranks", 2, "--", "--seed")
    assert done.stdout == "helper ['x', '--top', '3', '--seed']\n"


def test_mf_run_returns_rank_zeros_value_and_relays_output(capsys):
    def main(offset):
        print(f"hello from {mf.world().rank}\n", end="")
        return mf.world().comm.allreduce(mf.world().rank) + offset

    assert mf.run(main, 10, ranks=3) == 13
    assert sorted(capsys.readouterr().out.splitlines()) == [f"hello from {rank}" for rank in range(3)]


def test_mf_run_raises_a_ranks_error():
    with pytest.raises(mf.JobError, match="ZeroDivisionError"):
        mf.run(lambda: 1 / (mf.world().rank - 1), ranks=2)
    with pytest.raises(mf.InputError, match=r"^absent\.txt: no such file"):
        mf.run(lambda: mf.read_graph("absent.txt"), ranks=2)


def test_keys_hash_alike_whatever_the_hash_seed(file):
    file(
        "job.py",
        "import mapfold as mf\n"
        "own = mf.local([('k', 1), (None, 1), (('k', None), 1)])\n"
        "groups = mf.Pairs.from_items(own).collate().reduce(lambda key, ones: [(key, len(ones))]).collect(root=0)\n"
        "if groups: print(groups)",
    )
    ranks = [[":", "-n", 1, "-env", "PYTHONHASHSEED", seed, sys.executable, "job.py"] for seed in range(1, 5)]
    done = execute(BIN / "mpiexec", *[word for rank in ranks for word in rank][1:])
    assert done.stdout == "[(None, 4), ('k', 4), (('k', None), 4)]\n"


def test_the_first_run_says_why_it_waits(file, tmp_path):
    file("edges.txt", "a b 1\nb a 2\n")
    first, second = (mapfold("distances", "edges.txt", "--ranks", 2, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (first.stderr.count("Compiling"), second.stderr.count("Compiling")) == (1, 0)
