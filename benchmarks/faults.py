"""Injects seeded faults into every job, and looks for hangs, wrong or partial outputs, and anything left behind.

A full disk and a cut link are made in private namespaces, which needs root.
"""

import os
import random
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import mapfold as mf
from benchmarks.harness import MAPFOLD, row, table

CLUSTER = Path(__file__).resolve().parents[1] / "tests" / "cluster"
HANG_SECONDS, LAUNCHER_SECONDS = 90, 25
SCRIPT = """
import sys, mapfold as mf
words = mf.read_lines(sys.argv[1]).map(lambda place, line: ((word, 1) for word in line.split()))
words.fold("sum").write(sys.argv[2])
"""
#: Each job's arguments, up to its output, and the output's name. Inputs lie in the folder above.
JOBS = {
    "distances": ("distances ../graph.csv --memory 500M -o", "out.npy"),
    "near pairs": ("distances ../graph.csv --cutoff 0.1 -o", "out.parquet"),
    "trips": ("distances ../graph.csv --pairs ../trips.csv -o", "out.csv"),
    "routes": ("route ../graph.csv --pairs ../trips.csv -o", "out.csv"),
    "nearest": ("distances ../graph.csv --sources ../depots.csv --nearest 5 -o", "out.csv"),
    "floyd-warshall": ("distances ../small.csv --method floyd-warshall -o", "out.npy"),
    "squaring": ("distances ../small.csv --method squaring --unweighted -o", "out.npy"),
    "centrality": ("centrality ../graph.csv --weights-are length --sample 1500 -o", "out.csv"),
    "pagerank": ("pagerank ../graph.csv --iterations 100 -o", "out.csv"),
    "components": ("components ../graph.csv -o", "out.csv"),
    "structure": ("structure ../graph.csv -o", "out.csv"),
    "communities": ("communities ../graph.csv -o", "out.csv"),
    "spread": ("spread ../graph.csv --labels ../known.csv -o", "out.csv"),
    "kmeans": ("kmeans ../a.npy --clusters 50 -o", "out.csv"),
    "dedupe": ("dedupe ../words.txt --format lines --shingle 2 -o", "out.csv"),
    "similar": ("similar ../graph.csv --graph --top 20 -o", "out.csv"),
    "tree": ("tree fit ../table.parquet --target y -o", "out.json"),
    "boosted": ("tree fit ../table.parquet --target y --kind boosted --trees 20 -o", "out.json"),
    "predict": ("tree predict ../model.json ../table.parquet -o", "out.csv"),
    "wordcount": ("wordcount ../words.txt -o", "out.csv"),
    "backlinks": ("backlinks ../site -o", "out.csv"),
    "matmul": ("matmul ../a.npy ../a.npy -o", "out.npy"),
    "generate": ("generate table --rows 100000 --columns 10 -o", "out.csv"),
    "a script": ("run ../count.py ../words.txt", "out.csv"),
}


def make_inputs(folder):
    draws = np.random.default_rng(0)
    with mf.options(quiet=True):
        mf.generate_graph(5000, 50_000, weighted=True).write(folder / "graph.csv")
        nodes = np.array(mf.read_graph(folder / "graph.csv").nodes[:40])
        mf.generate_graph(1200, 20_000, weighted=True).write(folder / "small.csv")
        mf.generate_table(100_000, 10).write(folder / "table.parquet")
        mf.fit_tree(folder / "table.parquet", "y").save(folder / "model.json")
    np.save(folder / "a.npy", draws.random((1200, 1200)))
    np.savetxt(folder / "words.txt", draws.zipf(1.3, (150_000, 10)) % 100_000, "w%d")
    (folder / "known.csv").write_text("node,label\n" + "".join(f"{node},{node % 20}\n" for node in nodes))
    np.savetxt(folder / "trips.csv", draws.choice(nodes, (5000, 2)), "%d", ",")
    np.savetxt(folder / "depots.csv", nodes, "%d")
    (folder / "count.py").write_text(SCRIPT)
    (folder / "site").mkdir()
    for page, links in enumerate(draws.integers(0, 500, (500, 40))):
        (folder / "site" / f"{page}.html").write_text("".join(f'<a href="{link}.html">on</a>' for link in links))


def mpi_files():
    return {*Path("/dev/shm").iterdir(), *Path("/tmp").glob("hydra_*")}


def mpi_files_left(before):
    """Ranks that another test is just starting have such files for a moment."""
    left, deadline = mpi_files() - before, time.monotonic() + 30
    while left and time.monotonic() < deadline:
        time.sleep(0.1)
        left &= mpi_files()
    return left


@dataclass
class Run:
    """One command in a folder of its own. Its processes are known by a mark in their environment."""

    folder: Path
    process: subprocess.Popen
    mark: str

    def processes(self, *, ranks=False):
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                variables = path.read_bytes().split(b"\0")
                if f"FAULT_MARK={self.mark}".encode() in variables and (
                    not ranks or any(v.startswith(b"PMI_RANK=") for v in variables)
                ):
                    found.append(int(path.parent.name))
        return sorted(found)

    def until(self, is_time):
        while self.process.poll() is None and not is_time():
            time.sleep(0.001)

    def signal_a_rank(self, number, draws):
        """Whether one was still there to get it."""
        self.until(lambda: self.processes(ranks=True))
        with suppress(IndexError, ProcessLookupError):
            os.kill(draws.choice(self.processes(ranks=True)), number)
            return True
        return False

    def end_stuck_launcher(self):
        """Whether mpiexec has outlived all its ranks. It waits for ever for the status of one that it cannot reach."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(LAUNCHER_SECONDS)
        if self.processes(ranks=True):
            return False
        launchers = [pid for pid in self.processes() if Path(f"/proc/{pid}/comm").read_text() == "mpiexec\n"]
        for pid in launchers:
            os.kill(pid, signal.SIGKILL)
        return bool(launchers)

    def finish(self):
        try:
            output, errors = self.process.communicate(timeout=HANG_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.send_signal(signal.SIGABRT)  # on which it prints its stack
            output, errors = None, ""
            with suppress(subprocess.TimeoutExpired):
                errors = self.process.communicate(timeout=5)[1]
        deadline = time.monotonic() + 10
        while output is not None and self.processes() and time.monotonic() < deadline:
            time.sleep(0.05)
        for pid in (orphans := self.processes()):
            os.kill(pid, signal.SIGKILL)
        assert output is not None, f"it hung: {errors}"
        assert not orphans, "it left orphans"
        assert output == "", f"it printed {output!r}"
        return self.process.returncode, errors


class Campaign:
    def __init__(self, folder):
        self.folder, self.known, self.replacements = folder, {}, []
        self.stuck_launchers = 0
        make_inputs(folder)

    def start(self, job, *options, wrapper=(), where=""):
        (work := self.folder / "work").mkdir(exist_ok=True)
        (temporary := self.folder / "tmp").mkdir(exist_ok=True)
        mark, (arguments, output) = secrets.token_hex(8), JOBS[job]
        environment = {**os.environ, "FAULT_MARK": mark, "MAPFOLD_SILENCE": "2", "TMPDIR": str(temporary)}
        environment["PYTHONFAULTHANDLER"] = "1"
        command = [*map(str, wrapper), MAPFOLD, *arguments.split(), where + output, "--threads", "1", *options]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return Run(work, subprocess.Popen(command, cwd=work, env=environment, **streams), mark)

    def unbroken(self, job):
        """Its output, and how long two ranks take."""
        if job not in self.known:
            assert (ending := self.start(job).finish())[0] == 0, ending[1]
            expected, start = self._take(job), time.monotonic()
            assert self.start(job, "--ranks", "2").finish()[0] == 0
            self.known[job] = expected, time.monotonic() - start
            assert self._take(job) == expected
        return self.known[job]

    def inject(self, job, fault, seed):
        """Whether the fault struck before the job was done."""
        (expected, seconds), draws = self.unbroken(job), random.Random(seed)
        before = mpi_files()
        try:
            struck = FAULTS[fault](self, job, draws, seconds * draws.uniform(0.3, 0.85))
            assert self._take(job) == expected, "the output is wrong"
            assert not mpi_files_left(before), "it left files of MPI's"
        except AssertionError as error:
            error.add_note(f"{job}, {fault}, seed {seed}")
            for folder in ("work", "tmp"):  # or each later fault would be blamed for these
                shutil.rmtree(self.folder / folder, ignore_errors=True)
            raise
        return struck

    def _take(self, job):
        work, output = self.folder / "work", JOBS[job][1]
        assert {path.name for path in work.iterdir()} <= {output, "out.nodes.txt", "ck"}, list(work.iterdir())
        assert not any((self.folder / "tmp").iterdir()), "it left scratch files"
        content = (work / output).read_bytes()
        shutil.rmtree(work)
        return content

    def again(self, job, *options):
        """After a run that did not finish, there is no output, or else a whole one."""
        path = self.folder / "work" / JOBS[job][1]
        assert not path.exists() or path.read_bytes() == self.unbroken(job)[0], "it left a partial output"
        assert (ending := self.start(job, *options).finish())[0] == 0, ending[1]


SAVING = ("--checkpoint", "ck", "--checkpoint-every", "0")


def _lose_a_rank(number, moment=None):
    """`moment` is a pattern for the file whose writing is the time to strike."""

    def fault(campaign, job, draws, delay):
        saves = job == "a script" or (moment or "").startswith("ck")
        run = campaign.start(job, "--ranks", "2", *SAVING * saves)
        if moment:
            run.until(lambda: any(map(_has_bytes, run.folder.glob(moment))))
        else:
            time.sleep(delay)
        first, _ = set(run.processes(ranks=True)), run.signal_a_rank(number, draws)
        start = time.monotonic()
        run.until(lambda: len(set(run.processes(ranks=True)) - first) == 2 or time.monotonic() > start + HANG_SECONDS)
        replaced = time.monotonic() - start
        status, errors = run.finish()
        assert status == 0, errors
        if (struck := "Starting the ranks again" in errors) and number == signal.SIGKILL:
            campaign.replacements.append(replaced)
        return struck

    return fault


def _has_bytes(path):
    with suppress(OSError):
        return path.stat().st_size > 0
    return False


def _terminate(campaign, job, draws, delay):
    run = campaign.start(job, "--ranks", "2", "--checkpoint", "ck")
    time.sleep(delay)
    run.process.send_signal(draws.choice([signal.SIGTERM, signal.SIGUSR1]))
    status, errors = run.finish()
    assert status in (0, 75) or "done" in errors or " s, " in errors, (status, errors)
    campaign.again(job, "--checkpoint", "ck")
    return status == 75


def _fill_the_disk(campaign, job, draws, delay):
    """The disk is a small one of the command's own, so what is left on it is listed from inside."""
    size = max(int(len(campaign.unbroken(job)[0]) * draws.uniform(0.05, 0.8)), 1)
    inside = f'mkdir ../disk; mount -t tmpfs -o size={size} tmpfs ../disk; "$@"; status=$?; ls -A ../disk; exit $status'
    status, errors = campaign.start(
        job, "--ranks", "2", wrapper=("unshare", "-m", "sh", "-c", inside, "sh"), where="../disk/"
    ).finish()
    (campaign.folder / "disk").rmdir()
    assert status in (1, 2), errors
    assert errors.count("mapfold: error") == 1, errors
    campaign.again(job)
    return True


def _cut_a_link(campaign, job, draws, delay):
    mpiexec = [
        Path(MAPFOLD).with_name("mpiexec"),
        "-launcher",
        "ssh",
        "-launcher-exec",
        CLUSTER / "nsh",
        "-iface",
        "br0",
    ]
    # The cut comes once the job has started, since ranks watch each other only from then on.
    inside = (
        f'"$@" > /dev/null & job=$!; until [ -e ck ] || ! kill -0 $job; do sleep 0.01; done; sleep {delay / 8:.3f}; '
        f"ip link set v{draws.choice('12')} down; wait $job; status=$?; "
        "for _ in $(seq 100); do pgrep -f '^[^ ]*python[^ ]* [^ ]*mapfold ' > /dev/null || break; sleep 0.1; done; "
        "pgrep -f '^[^ ]*python[^ ]* [^ ]*mapfold '; exit $status"
    )
    wrapper = [CLUSTER / "private.sh", "sh", "-c", inside, "sh", *mpiexec, "-hosts", "10.77.0.1,10.77.0.2", "-n", 2]
    run = campaign.start(job, *SAVING, wrapper=wrapper)
    campaign.stuck_launchers += (is_stuck := run.end_stuck_launcher())
    status, errors = run.finish()
    is_done = " s, 2 ranks" in errors
    assert status == 0 or is_done or ("has not answered" in errors and not is_stuck), errors
    campaign.again(job, *SAVING[:2])
    return status != 0


FAULTS = {
    "SIGKILL to a rank": _lose_a_rank(signal.SIGKILL),
    "SIGSTOP to a rank": _lose_a_rank(signal.SIGSTOP),
    "SIGTERM or SIGUSR1": _terminate,
    "SIGKILL while a checkpoint is written": _lose_a_rank(signal.SIGKILL, "ck/*/*/*.records"),
    "SIGKILL while the output is written": _lose_a_rank(signal.SIGKILL, ".out.*.partial"),
    "A full disk": _fill_the_disk,
    "A cut link": _cut_a_link,
}


@contextmanager
def new_campaign():
    with tempfile.TemporaryDirectory() as folder:
        yield Campaign(Path(folder))


def campaign(least=1000):
    """Every fault in turn on every job, on two ranks, until enough have struck."""
    struck, missed, failed, seed = Counter(), Counter(), Counter(), 0
    with new_campaign() as trials:
        while struck.total() + failed.total() < least:
            job, fault = list(JOBS)[seed % len(JOBS)], list(FAULTS)[seed % len(FAULTS)]
            try:
                (struck if trials.inject(job, fault, seed) else missed)[fault] += 1
            except AssertionError as error:
                failed[fault] += 1
                print(error, *getattr(error, "__notes__", ()), file=sys.stderr, flush=True)
            seed += 1
    table("Fault", "Struck", "Came too late", "Hangs, wrong or partial outputs, and leftovers")
    for fault in FAULTS:
        row(fault, struck[fault] + failed[fault], missed[fault], failed[fault])
    table("Killed ranks that were replaced", "Longest time until the new processes started")
    row(len(trials.replacements), f"{max(trials.replacements):.2f} s")
    table("Cut links after which the job was done and all ranks had ended, but mpiexec still waited")
    row(trials.stuck_launchers)
    assert not failed


BENCHMARKS = (campaign,)
