"""A task gives the same output whenever and wherever it runs."""

import datetime
import operator
import os
import random
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from support import BIN, RANKS, execute, mapfold

import mapfold as mf

DRAWS = ("random", "numpy", "normal")


def draw(name):
    """By name, since a bound method would be sent to the ranks with a copy of its generator."""
    return random.random() if name == "random" else np.random.random() if name == "numpy" else np.random.normal()


@pytest.mark.parametrize("name", DRAWS)
def test_two_filters_on_one_random_column_split_the_rows(run, name):
    def main():
        rows = mf.Pairs.from_arrays(np.arange(6000), np.zeros(6000)).map_values(lambda _: draw(name))
        busy = rows.filter(lambda _, value: draw(name) < 100 and value < 0.8)  # its own draws change nothing
        return busy.collect(), rows.filter(lambda _, value: value >= 0.8).collect(), rows.collect()

    first, second, whole = run(main, split_bytes=40_000)
    assert sorted(first + second) == whole
    assert len({value for _, value in whole}) == 6000


@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_the_seed_the_step_and_the_task(name):
    def main(seed):
        random.seed(seed), np.random.seed(seed)
        steps = [mf.Pairs.from_tasks(4).map_values(lambda _: draw(name)).collect() for _ in range(2)]
        table = mf.SharedTable(partitions=4)
        values = [*(value for step in steps for _, value in step), *mf.launch(lambda *_: draw(name), table)]
        return values, draw(name)

    values, afterwards = RANKS[1](main, 1)
    assert RANKS[3](main, 1) == RANKS[1](main, 1) == (values, afterwards)
    assert len({*values, *RANKS[3](main, 2)[0]}) == 24
    random.seed(1), np.random.seed(1)
    assert afterwards == draw(name)  # the program's own numbers are untouched


def test_a_program_that_seeds_nothing_follows_the_option(file):
    pair = "(random.random(), np.random.random(), *set('abcdefgh'))"
    source = f"mf.Pairs.from_tasks(3).map_values(lambda _: {pair}).write('out.csv')"
    file("job.py", f"import random, numpy as np, mapfold as mf\n{source}")

    def output(*command):
        assert execute(*command).returncode == 0
        return Path("out.csv").read_text()

    command = BIN / "mapfold", "run", "job.py"
    assert output(*command) == output(BIN / "mpiexec", "-n", 2, *command) != output(*command, "--seed", 1)


def test_a_compiled_function_draws_alike_on_any_threads(run):
    def main():
        noisy = numba.njit(nogil=True)(lambda keys, values: (keys, np.random.random(len(keys))))
        return mf.Pairs.from_arrays(np.arange(4000), np.zeros(4000)).map_batches(noisy).collect()

    found = run(main, seed=3, split_bytes=8000, threads=2)
    assert found == RANKS[1](main, seed=3, split_bytes=8000, threads=1)
    assert len({value for _, value in found}) == 4000


def test_global_draws_on_several_threads_are_refused(run):
    with pytest.raises(mf.InputError, match="releases_gil"):
        run(lambda: mf.Pairs.from_tasks(6).map_values(mf.releases_gil(lambda _: random.random())).count(), threads=2)


@dataclass
class Box:
    items: list


BUFFERS = {
    "an array": (lambda: np.zeros(1), lambda buffer: buffer),
    "a list in a tuple": (lambda: (0, [0]), lambda buffer: buffer[1]),
    "a list in a dict": (lambda: {"a": [0]}, lambda buffer: buffer["a"]),
    "an object": (lambda: Box([0]), lambda buffer: buffer.items),
}
AFTER = {
    "nothing": lambda pairs: pairs,
    "a filter": lambda pairs: pairs.filter(lambda *_: True),
    "a shuffle": lambda pairs: pairs.aggregate(),
    "a fold": lambda pairs: pairs.fold(lambda _, later: later),
    "a join": lambda pairs: pairs.join(pairs).map_values(operator.itemgetter(1)),
}


@pytest.mark.parametrize("name", BUFFERS)
def test_what_was_emitted_cannot_change(run, name):
    make, cells = BUFFERS[name]

    def refilled(*_):
        buffer = make()
        for number in range(100):
            cells(buffer)[0] = number
            yield from [(-1 - number, number), (number, buffer)]

    def main():
        sources = mf.Pairs.from_tasks(1).map(refilled), mf.Pairs.from_items(refilled())
        found = [step(source).collect()[100:] for source in sources for step in AFTER.values()]
        return [[cells(value)[0] for _, value in pairs] for pairs in found]

    assert run(main) == [list(range(100))] * 2 * len(AFTER)


def test_a_batch_function_may_reuse_its_arrays(run):
    def main():
        buffer = np.empty(10)
        doubled = mf.Pairs.from_arrays(np.arange(100), np.arange(100.0)).map_batches(
            lambda keys, values: (keys, np.multiply(values, 2, out=buffer))
        )
        return doubled.collect()

    assert run(main, split_bytes=160) == [(number, 2 * number) for number in range(100)]


@pytest.mark.parametrize("memory", ["1G", "20K"])
def test_what_a_function_is_given_is_its_own(run, memory):
    def add_into_first(key, values):
        total = values[0]
        for value in list(values)[1:]:
            total += value
        return [(key, total.tolist())]

    def main():
        kept = mf.Pairs.from_items((number % 2, np.ones(2)) for number in range(200)).keep()
        for _, value in kept.collect():
            value += 1
        kept.map_values(lambda value: operator.iadd(value, 1)).count()
        kept.map_batches(lambda keys, values: (keys, [operator.iadd(value, 1) for value in values])).count()
        sums, folds = kept.collate().reduce(add_into_first), kept.fold(lambda left, right: operator.iadd(right, left))
        return [sums.collect(), sums.collect(), *(folds.map_values(list).collect() for _ in range(2))]

    assert run(main, memory=memory) == [[(0, [100, 100]), (1, [100, 100])]] * 4


def test_a_table_shares_nothing_with_its_user(run):
    def main():
        table, box = mf.SharedTable(partitions=1), Box([[1]])
        table.put("key", box)
        box.items[0].append(2)
        table.get("key").items[0].append(3)
        mf.launch(lambda partition, own: [box.items[0].append(4) for _, box in own.items(partition)], table)
        return table.get("key")

    assert run(main).items == [[1]]


def test_a_bare_pair_of_tuples_is_refused(run):
    with pytest.raises(mf.InputError, match="bare pair"):
        run(lambda: mf.Pairs.from_tasks(1).map(lambda *_: (("u1", "day"), (30.5, 1))).collect())


@pytest.mark.parametrize("step", ["collate", "fold", "table"])
def test_a_partition_function_that_differs_by_rank_is_refused(step):
    def main():
        def by(word):
            return len(word) + mf.world().rank * (word == "word 7" or step == "table")

        words = [(f"word {number}", 1) for number in range(1000)]
        pairs = mf.Pairs.from_items(mf.local(words))
        if step == "table":
            return mf.SharedTable("sum", 8, by).update_from(pairs)
        return pairs.collate(partition_by=by) if step == "collate" else pairs.fold("sum", partition_by=by)

    with pytest.raises(mf.InputError, match="partition_by"):
        RANKS[3](main)


def test_equal_keys_of_two_types_never_make_two_groups(run):
    with pytest.raises(mf.InputError, match="partition_by gave the key 1"):
        run(lambda: mf.Pairs.from_items([(1, 0), (1.0, 0)]).collate(partition_by=lambda key: len(str(key))))


def test_pythons_hash_serves_under_mapfold_run(file):
    pairs = "mf.Pairs.from_items((str(n % 1000), 1) for n in range(9000))"
    file("job.py", f"import mapfold as mf\nprint(len({pairs}.collate(partition_by=hash).collect()))")
    assert mapfold("run", "job.py", "--ranks", 2).stdout.replace("\n", "") == "1000" * 2


@pytest.mark.parametrize(("terms", "total"), [((-1, 0, 1, 1), 2**62), ((1, 1, 1, -1, -1, -1), 0), ((1, 0, 1), None)])
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_a_dense_sum_may_overflow_on_the_way(ranks, terms, total):
    def main():
        table = mf.SharedTable("sum", len(terms), size=60, dtype=np.int64)
        mf.launch(lambda partition, own: own.update(59, terms[partition] * 2**62), table)
        return table.get(59)

    if total is None:
        with pytest.raises(mf.InputError, match="does not fit"):
            RANKS[ranks](main)
    else:
        assert RANKS[ranks](main) == total


NOON = datetime.datetime(2020, 1, 1, 13, 30)
MIXED = [(NOON.date(), NOON), (NOON, NOON.replace(tzinfo=datetime.UTC)), (NOON, pd.Timestamp(NOON) + pd.Timedelta(1))]


@pytest.mark.parametrize("values", [*MIXED, *(pair[::-1] for pair in MIXED), ([NOON.date()], [NOON])])
@pytest.mark.parametrize("split_bytes", [1, 10_000])
def test_mixed_times_are_kept_or_refused(run, values, split_bytes):
    def main():
        mf.Pairs.from_items(enumerate(values)).write("out.parquet", sort=False)

    try:
        run(main, split_bytes=split_bytes)
    except mf.InputError as refusal:
        assert "map them to one type" in str(refusal)
    else:
        assert pd.read_parquet("out.parquet")["value"].tolist() == list(values)


@pytest.mark.parametrize("name", ["in.txt", "in.parquet", "in.npy"])
def test_an_input_that_is_rewritten_during_the_run_is_an_error(run, name):
    Path("in.txt").write_text("1\n2\n"), pd.DataFrame({"a": [1]}).to_parquet("in.parquet"), np.save("in.npy", np.eye(3))
    os.utime(name, (0, 0))

    def main():
        read = {"in.txt": mf.read_lines, "in.parquet": mf.Pairs.from_table, "in.npy": lambda n: mf.matmul(n, n)}
        source = read[name](name)
        mf.world().on_root(lambda: os.utime(name))
        source.to_arrow()

    with pytest.raises(mf.InputError, match=f"{name} changed while it was being read"):
        run(main)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_ranks_do_not_repeat_the_draws_of_a_programs_own_generator(make):
    def main(by_rank):
        generator = make(42 + by_rank * mf.world().rank)
        return len({value for _, value in mf.Pairs.from_tasks(9).map_values(lambda _: generator.random()).collect()})

    assert RANKS[1](main, False) == RANKS[3](main, True) == 9
    with pytest.raises(mf.InputError, match="repeat each other's numbers"):
        RANKS[3](main, False)
