"""Past the budget: the same results, a bounded peak, and nothing left behind."""

import functools
import json
import os
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support import BIN, RANKS, TIMEOUT, execute, mapfold

import mapfold as mf

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="peak memory is read from /proc")


def within_budget(body, megabytes, ranks):
    """Runs a script, which checks its own answer, and returns the bytes that it spilled."""
    peak = "int(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0]) >> 10"
    ending = f"\nassert (peak := {peak}) <= {megabytes + 400}, peak"
    Path("job.py").write_text("import numpy as np, mapfold as mf\n" + textwrap.dedent(body) + ending)
    os.mkdir("scratch")
    mapfold("run", "job.py", "--memory", f"{megabytes}M", "--ranks", ranks, "--scratch", "scratch", "--stats", "s.json")
    assert os.listdir("scratch") == []
    return json.loads(Path("s.json").read_text())["bytes_spilled"]


@pytest.mark.parametrize("ranks", [1, 3])
def test_one_key_need_not_fit_in_memory(ranks):
    body = """
    def check(hub, values):
        yield hub, (len(values), values[-1], all(value == n for n, value in enumerate(values, 1)))
    pairs = mf.Pairs.from_tasks(5).map(lambda task, _: (("hub", task * 10**6 + n) for n in range(1, 10**6 + 1)))
    assert pairs.collate().reduce(check).collect() == [("hub", (5_000_000, 5_000_000, True))]
    """
    assert within_budget(body, 64, ranks) > 50e6


@pytest.mark.parametrize("ranks", [1, 3])
def test_data_in_transit_counts_against_the_budget(ranks):
    with open("words.txt", "w") as words:
        words.writelines(f"word-number-{number}\n" for number in range(5_000_000))
    body = """
    mf.wordcount("words.txt").write("counts.parquet")
    assert mf.Pairs.from_table("counts.parquet", "count", "count").fold("count").collect() == [(1, 5_000_000)]
    """
    assert within_budget(body, 100, ranks) > 50e6


def test_large_values_keep_to_the_budget():
    body = """
    tiles = mf.Pairs.from_tasks(2).map(lambda task, _: ((n % 3, np.full(1 << 17, n)) for n in range(400)))
    totals = tiles.collate().reduce(lambda key, values: [(key, sum(int(tile[0]) for tile in values))])
    assert totals.collect() == [(key, 2 * sum(range(key, 400, 3))) for key in range(3)]
    """
    assert within_budget(body, 64, 2) > 700e6


def test_a_streamed_group_behaves_as_a_list(run):
    values = np.random.default_rng(0).integers(0, 1000, 135_000)

    def main():
        groups = mf.Pairs.from_arrays(np.zeros(len(values), int), values).collate()
        ordered = [
            groups.sort_values(by, reverse=True).reduce(lambda *group: [group])
            for by in (None, functools.cmp_to_key(lambda a, b: a % 10 - b % 10))
        ]
        probes = groups.reduce(
            lambda key, own: [(key, (isinstance(own, list), own[5], own[-3:], 999 in own, sum(own)))]
        )
        return [pairs.collect()[0][1] for pairs in (*ordered, probes)]

    falling, by_digit, probes = run(main, memory="1M")
    assert falling == sorted(values.tolist(), reverse=True)
    assert by_digit == sorted(values.tolist(), key=lambda v: v % 10, reverse=True)
    assert probes == (False, values[5], values[-3:].tolist(), True, values.sum())


def test_what_a_kernel_is_given_does_not_depend_on_the_budget():
    keys = np.random.default_rng(0).integers(0, 50_000, 300_000)

    def main():
        pairs = mf.Pairs.from_arrays(keys, keys).add(mf.Pairs.from_arrays([7], [0.5]))
        shapes = pairs.collate(1).reduce_batches(
            lambda keys, at, values: ([keys[0]], [f"{len(values)} {values.dtype}"])
        )
        return shapes.collect(), pairs.fold("count", 1).map_batches(lambda keys, _: ([keys[0]], [len(keys)])).collect()

    assert RANKS[1](main) == RANKS[1](main, memory="500K") == RANKS[3](main, memory="2M")


def test_a_group_too_large_for_one_array_is_refused(run):
    def main():
        mf.Pairs.from_arrays(np.zeros(10**6, int), np.zeros(10**6)).collate().reduce_batches(print).count()

    with pytest.raises(mf.InputError, match=r"key 0.*needs .* of memory.*reduce or fold"):
        run(main, memory="4M")


SPILLING = """
import numpy as np, mapfold as mf, sys
keys = np.arange(2_000_000) % 1000
sums = mf.Pairs.from_arrays(keys, keys * int(sys.argv[1])).collate().reduce(lambda key, values: [(key, sum(values))])
sums.write(sys.argv[1] + ".csv")
"""


def test_two_jobs_share_a_scratch_folder(file):
    os.mkdir("scratch")
    command = [BIN / "mapfold", "run", file("job.py", SPILLING), "--memory", "4M", "--scratch", "scratch"]
    jobs = [subprocess.Popen([*command, factor], stderr=subprocess.PIPE, text=True) for factor in "12"]
    assert all("spilled" in job.communicate(timeout=TIMEOUT)[1] for job in jobs)
    for factor in (1, 2):
        assert Path(f"{factor}.csv").read_text().split()[1:] == [f"{key},{2000 * key * factor}" for key in range(1000)]
    assert os.listdir("scratch") == []


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_full_disk_is_a_clear_error(file, ranks):
    """A limit on the size of files stands in for the disk's."""
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 21, 1 << 21))"
    done = execute(
        BIN / "mapfold", "run", file("job.py", limit + SPILLING), 1, "--memory", "4M", "--ranks", ranks, "-q"
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot spill to" in done.stderr
    assert "--scratch" in done.stderr
    assert os.listdir() == ["job.py"]


def test_updates_that_wait_for_a_barrier_keep_to_the_budget():
    body = """
    table = mf.SharedTable("sum", 64)
    mf.launch(lambda _, table: table.update_many(np.arange(10**6) % 10, np.ones(10**6, int)), table)
    assert table.get(3) == 6_400_000
    """
    assert within_budget(body, 50, 1) > 500e6


def test_sorting_a_large_group_keeps_its_type():
    groups = mf.Pairs.from_arrays(np.zeros(140_000, int), np.ones(140_000, np.float32)).collate().sort_values()
    assert groups.reduce_batches(lambda keys, _, values: (keys, [values.dtype.name])).collect() == [(0, "float32")]
