"""The jobs on Open MPI, across hosts and on Slurm. `make test-cluster` runs this inside private.sh."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from support import BIN, execute, mapfold

from benchmarks import faults

HERE = Path(__file__).resolve().parent
OPEN_MPI = Path(os.environ["OPEN_MPI_BIN"])
HOSTS = "10.77.0.1,10.77.0.2,10.77.0.3"
MPICH_HOSTS = [
    BIN / "mpiexec",
    "-launcher",
    "ssh",
    "-launcher-exec",
    HERE / "nsh",
    "-iface",
    "br0",
    "-hosts",
    HOSTS,
    "-n",
    3,
]
OPEN_MPI_HOSTS = [
    *(OPEN_MPI / "mpiexec", "--allow-run-as-root", "--bind-to", "none", "--host", HOSTS, "-n", 3),
    *("--mca", "plm_ssh_agent", HERE / "nsh", "--mca", "plm_ssh_no_tree_spawn", 1),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,sm,tcp"),  # or the data would bypass the links
]
WAYS = {
    "Open MPI": ([OPEN_MPI / "mapfold"], ["--ranks", 3]),
    "MPICH on three hosts": ([*MPICH_HOSTS, BIN / "mapfold"], []),
    "Open MPI on three hosts": ([*OPEN_MPI_HOSTS, OPEN_MPI / "mapfold"], []),
    "srun with MPICH": (["srun", "--mpi=pmi2", "-n", 3, BIN / "mapfold"], []),
    "srun with Open MPI": (["srun", "--mpi=pmix", "-n", 3, OPEN_MPI / "mapfold"], []),
}
SLURM = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={0}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MpiDefault=none
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 State=UNKNOWN
PartitionName=test Nodes=ALL Default=YES State=UP
"""


def wait_until(is_ready, seconds=60):
    deadline = time.monotonic() + seconds
    while not is_ready():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="session", autouse=True)
def slurm(tmp_path_factory):
    """The daemons end with the namespace."""
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(SLURM.format(folder))
    os.environ |= {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run(["mungekey", "-c", "-k", folder / "munge.key"], check=True)
    files = [
        f"--{name}={folder}/munge.{end}"
        for name, end in (("key-file", "key"), ("socket", "sock"), ("pid-file", "pid"), ("seed-file", "seed"))
    ]
    with open(folder / "log", "w") as log:
        subprocess.Popen(["munged", "-F", "-f", *files], stdout=log, stderr=log)
        wait_until((folder / "munge.sock").exists)
        for daemon in ("slurmctld", "slurmd"):
            subprocess.Popen([daemon, "-D"], stdout=log, stderr=log)
    wait_until(lambda: "idle" in execute("sinfo").stdout)


@pytest.fixture(scope="session")
def campaign():
    with faults.new_campaign() as inputs:
        yield inputs


def bytes_on_links():
    lines = (line.split() for line in Path("/proc/net/dev").read_text().splitlines())
    return {cells[0]: int(cells[1]) for cells in lines if re.fullmatch(r"v\d:", cells[0])}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("job", faults.JOBS)
def test_jobs_write_the_same_bytes(campaign, job, way):
    (launcher, options), (arguments, output), expected = WAYS[way], faults.JOBS[job], campaign.unbroken(job)[0]
    (work := campaign.folder / "on ranks").mkdir(exist_ok=True)
    before, mpi_files = bytes_on_links(), faults.mpi_files()
    done = execute(*launcher, *arguments.split(), output, *options, cwd=work)
    assert done.returncode == 0, done.stderr
    assert (work / output).read_bytes() == expected
    assert faults.mpi_files() <= mpi_files
    (work / output).unlink()
    if "hosts" in way:
        least = 2000 if job in ("predict", "generate") else 50_000  # whose ranks each read and write their own rows
        assert all(sent - before[link] > least for link, sent in bytes_on_links().items())


@pytest.mark.parametrize("way", WAYS)
def test_a_frozen_rank_is_named(file, way):
    file(
        "job.py",
        "import os, mapfold as mf\nw = mf.world()\nw.barrier()\nw.rank == 1 and os.kill(os.getpid(), 19)\nw.barrier()",
    )
    mpi_files, (launcher, options) = faults.mpi_files(), WAYS[way]
    done = execute(*launcher, "run", "job.py", *options, MAPFOLD_SILENCE="2")
    assert (done.returncode != 0, done.stderr.count("rank 1 on ")) == (True, 1), done.stderr
    assert faults.mpi_files() <= mpi_files


def test_open_mpi_leaves_nothing_when_its_launcher_must_be_killed(file):
    """With every rank frozen, only the parent process is left to notice."""
    job = "import os, mapfold as mf\nmf.world().barrier()\nos.kill(os.getpid(), 19)"
    Path("tmp").mkdir()
    mpi_files, variables = faults.mpi_files(), {"MAPFOLD_SILENCE": "1", "TMPDIR": os.path.abspath("tmp")}
    done = execute(OPEN_MPI / "mapfold", "run", file("job.py", job), "--ranks", 2, **variables)
    assert (done.returncode, "a rank was stopped" in done.stderr) == (76, True), done.stderr
    assert faults.mpi_files() <= mpi_files
    assert not os.listdir("tmp")


def test_open_mpi_replaces_a_killed_rank_and_carries_over_2_gib(file):
    lines = [
        "import os, numpy, mapfold as mf",
        "if mf.world().rank and not os.path.exists('died'): open('died', 'w'); os.kill(os.getpid(), 9)",
        "data = mf.world().on_root(lambda: numpy.ones(2**31 + 1, bool))",
        "if mf.world().rank: print(numpy.count_nonzero(data))",
    ]
    done = execute(OPEN_MPI / "mapfold", "run", file("job.py", "\n".join(lines)), "--ranks", 2, "--checkpoint", "ck")
    assert (done.returncode, done.stdout) == (0, f"{2**31 + 1}\n"), done.stderr


@pytest.mark.parametrize("fault", ["A cut link", "A full disk"])
def test_faults_that_need_root(campaign, fault):
    assert campaign.inject("pagerank", fault, 0)


def test_doctor_sees_the_allocation_and_the_wrong_launcher():
    assert "3 ranks on 3 nodes" in execute(*MPICH_HOSTS, BIN / "mapfold", "doctor").stdout
    assert "cores:    1 thread(s)" in execute("srun", "-n", 1, "-c", 1, BIN / "mapfold", "doctor", "--ranks", 1).stdout
    done = execute("srun", "--mpi=none", "-n", 2, BIN / "mapfold", "doctor")
    assert (done.returncode, done.stderr.count("does not match")) == (2, 1)


@pytest.mark.parametrize("way", WAYS)
def test_bad_input_has_status_2_under_every_launcher(way):
    launcher, options = WAYS[way]
    done = execute(*launcher, "pagerank", "absent.csv", *options)
    assert (done.returncode, done.stderr.count("no such file")) == (2, 1), done.stderr


def manual_scripts():
    return re.findall(r"```sh\n(#!.*?)```", (HERE.parents[1] / "docs" / "clusters.md").read_text(), re.S)


def test_two_jobs_share_the_node(file):
    folders = [Path("first"), Path("second")]
    for seed, folder in enumerate(folders):
        file(folder / "job.sh", manual_scripts()[0])
        mapfold("generate", "graph", "--nodes", 9999, "--edges", 99_999, "--seed", seed, "-o", folder / "graph.csv")
    jobs = [subprocess.Popen(["sbatch", "--wait", "job.sh"], cwd=folder) for folder in folders]
    wait_until(lambda: execute("squeue", "-h", "-t", "running").stdout.count("\n") == 2)
    assert [job.wait(120) for job in jobs] == [0, 0]
    for folder in folders:
        assert (folder / "ranks.csv").read_text() == mapfold("pagerank", folder / "graph.csv").stdout


def test_a_job_that_hits_its_time_limit_requeues_itself_and_resumes(file):
    lines = [
        "import os, time, mapfold as mf",
        "def square(number, _):",
        "    open('calls', 'a').write(f'{number}\\n')",
        "    time.sleep(600 * (number >= 6 and not os.path.exists('hurry')))",
        "    return [(0, number**2)]",
        "mf.Pairs.from_tasks(10).map(square).fold('sum').write('out.csv')",
    ]
    file("job.py", "\n".join(lines))
    job = execute("sbatch", "--parsable", "--time=2", file("job.sh", manual_scripts()[1])).stdout.strip()
    wait_until(lambda: "Restarts=1" in execute("scontrol", "show", "job", job).stdout, 150)
    file("hurry", "")
    time.sleep(3)  # Slurm would hold it back for minutes, but refuses a start in the second of the requeue
    wait_until(
        lambda: Path("out.csv").exists() or not execute("scontrol", "update", f"job={job}", "StartTime=now"), 200
    )
    assert Path("out.csv").read_text() == "key,value\n0,285\n"
    early = [number for number in Path("calls").read_text().split() if int(number) < 6]
    assert len(early) == 6 + 1  # one saved task runs again, to be compared
