import gc
import operator
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RANKS

import mapfold as mf

PARTITIONS, SIZE = 4, 12
ACCUMULATORS = {"sum": operator.add, "min": min, "max": max, "replace": lambda _, new: new}
WRITES = st.lists(
    st.tuples(
        st.sampled_from(["put", "update", "update", "remove"]),
        st.lists(st.tuples(st.integers(0, SIZE - 1), st.integers(-9, 9)), min_size=1, max_size=3),
        st.booleans(),
    ),
    max_size=4,
)
#: Each step is what the program writes between launches, and then what each kernel writes.
PROGRAMS = st.lists(
    st.tuples(WRITES, st.lists(WRITES, min_size=PARTITIONS, max_size=PARTITIONS)), min_size=1, max_size=3
)


def perform(table, writes, name, wrap):
    for verb, pairs, as_batch in writes:
        columns = [[name(key) for key, _ in pairs], [wrap(value) for _, value in pairs]][: 1 if verb == "remove" else 2]
        for arguments in [columns] if as_batch else zip(*columns, strict=True):
            getattr(table, verb + "_many" * as_batch)(*arguments)


def barrier(contents, logs, how, wrap):
    """Puts and removals in the kernels' order, then the updates that their own kernel did not override."""
    updates = []
    for log in logs:
        own = []
        for verb, pairs, _ in log:
            for key, value in pairs:
                if verb == "update" and how != "replace":
                    own.append((key, wrap(value)))
                    continue
                own = [update for update in own if update[0] != key]
                contents.pop(key, None)
                contents.update({} if verb == "remove" else {key: wrap(value)})
        updates += own
    for key, value in updates:
        contents[key] = ACCUMULATORS.get(how, how)(contents[key], value) if key in contents else value


@pytest.mark.parametrize("kind", ["dense", "integers", "mixed keys", "own accumulator"])
@given(PROGRAMS, st.sampled_from(sorted(ACCUMULATORS)), st.booleans())
def test_a_table_matches_a_dict(run, kind, program, how, replicated):
    how, wrap = (operator.add, str) if kind == "own accumulator" else (how, int)  # joining text shows the order
    design = {"size": SIZE, "dtype": int} if kind == "dense" else {}

    def name(key):
        return (key, f"k{key}", (key, None))[key % 3] if kind == "mixed keys" else key

    def main():
        table, seen = mf.SharedTable(how, PARTITIONS, replicated=replicated, **design), []

        def kernel(partition, table, logs):
            perform(table, logs[partition], name, wrap)
            return [(key, table.get(key), key in table) for key, _ in table.items(partition)]

        for between, logs in program:
            perform(table, between, name, wrap)
            before = {key: value for part in mf.launch(kernel, table, logs) for key, value, there in part if there}
            keys = [name(key) for key in range(SIZE)]
            asked = list(zip(keys, table.contains_many(keys), list(table.get_many(keys, None)), strict=True))
            seen.append(
                (
                    before,
                    table.to_pairs().broadcast(),
                    {key: value for key, there, value in asked if there},
                    table.size(),
                )
            )
        return seen

    contents = {}
    for (between, logs), (before, after, asked, size) in zip(program, run(main), strict=True):
        barrier(contents, [between], how, wrap)
        assert before == {name(key): value for key, value in contents.items()}
        barrier(contents, logs, how, wrap)
        assert after == asked == {name(key): value for key, value in contents.items()}
        assert size == len(contents)


def test_a_table_may_be_collected_at_any_moment_of_a_launch():
    table, usual = mf.SharedTable("sum", 1), gc.get_threshold()
    try:
        for allocations in range(1, 200):
            gc.disable()
            gc.collect(0)
            garbage = [mf.SharedTable("sum", 1) for _ in range(20)]
            garbage.append(garbage)  # a cycle, which only the collector frees
            del garbage
            gc.set_threshold(gc.get_count()[0] + allocations)
            gc.enable()
            mf.launch(lambda _, table: table.update(0, 1), table)
    finally:
        gc.set_threshold(*usual)
        gc.enable()
    assert table.get(0) == 199


@pytest.mark.parametrize("design", [{}, {"size": 5, "shape": (3,)}], ids=["any keys", "dense"])
def test_float_sums_of_arrays_are_the_same_on_any_ranks_and_threads(design):
    values = np.random.default_rng(0).normal(size=(16, 200, 3)) * 10.0 ** np.arange(-8, 8)[:, None, None]

    def main():
        @mf.releases_gil
        def kernel(partition, table):
            table.update_many(np.arange(200) % 5, values[partition])
            table.update(0, np.ones(3))

        table = mf.SharedTable("sum", 16, **design)
        mf.launch(kernel, table)
        mf.launch(kernel, table)
        return table.get_many(range(5))

    found = [RANKS[size](main, threads=threads) for size, threads in ((1, 1), (1, 2), (3, 1), (7, 2))]
    assert len({array.tobytes() for array in found}) == 1
    np.testing.assert_allclose(
        found[0], 2 * values.reshape(-1, 5, 3).sum(axis=0) + [[32], [0], [0], [0], [0]], rtol=1e-12
    )


@pytest.mark.parametrize("design", [{}, {"size": 100}], ids=["any keys", "dense"])
def test_updates_are_combined_before_they_are_sent(design):
    def main():
        from mapfold.runtime.job import Job

        table = mf.SharedTable("sum", 8, **design)
        with (job := Job()).running("test"):
            mf.launch(lambda _, table: table.update_many(np.arange(100_000) % 100, np.ones(100_000)), table)
        return job.stats["bytes_sent"], table.get(7)

    sent, total = RANKS[2](main)
    assert total == 8000
    assert sent < 30_000  # the updates themselves are 12.8 MB


def test_sites_share_a_partition_and_grouped_tables_a_rank(run):
    def main():
        pages = mf.SharedTable("replace", 5, lambda page: page.partition("/")[0])
        titles, counts = pages.like(), mf.SharedTable("sum", 5, lambda page: page.partition("/")[0])
        for table in (pages, titles, counts):
            table.put_many([f"{site}/{page}" for site in "abcdefgh" for page in range(3)], range(24))
        mf.group_tables(pages, counts)
        own = mf.launch(lambda p, *tables: [(k[0], v + titles[k] + counts[k]) for k, v in pages.items(p)], pages)
        return [{site for site, _ in part} for part in own], sum(value for part in own for _, value in part)

    sites, total = run(main)
    assert sorted(site for part in sites for site in part) == list("abcdefgh")
    assert total == 3 * sum(range(24))


@pytest.mark.parametrize("design", [{}, {"size": 9, "dtype": int}], ids=["any keys", "dense"])
def test_reading_other_partitions(run, design):
    def main():
        rank, table = mf.world().rank, mf.SharedTable("sum", 3, **design)
        everywhere = table.like(replicated=True)
        own = np.arange(9)[rank :: mf.world().size]
        table.put_many(mf.local(own), mf.local(10 * own))
        everywhere.update_from(table.to_pairs())
        read = mf.launch(lambda p, t: (t.get(8 - p), t.get_many([5, 0, 5]).tolist(), t.contains(p)), everywhere)
        return table.get_many([rank, 8]).tolist() == [10 * rank, 80], table.get(4), read

    assert run.each(main) == [(True, 40, [(80 - 10 * p, [50, 0, 50], True) for p in range(3)])] * run.size


def test_swap_and_clear(run):
    def main():
        first = mf.SharedTable("sum")
        second = first.like()
        first.update("a", 1)
        second["b"] = 2
        first.swap(second)
        swapped = first.to_pairs(), second.to_pairs()
        second.clear()
        return [pairs.collect() for pairs in swapped], second.size(), second.get("a", "gone")

    assert run(main) == ([[("b", 2)], [("a", 1)]], 0, "gone")


@pytest.mark.parametrize("design", [{"partition_by": int}, {"size": 6, "dtype": int}], ids=["any keys", "dense"])
def test_partitions_move_from_an_overloaded_rank_with_their_whole_group(design):
    def main():
        table = mf.SharedTable("sum", 6, **design)
        other = table.like()
        other.put_many(range(6), range(10, 16))

        def kernel(partition, table, other):
            time.sleep(0.2 if partition < 3 else 0)
            table.update(partition, other.get(partition))
            return mf.world().rank

        return [mf.launch(kernel, table, other) for _ in range(2)], table.to_pairs().collect()

    (before, after), contents = RANKS[3](main)
    assert before == [0, 0, 1, 1, 2, 2]
    assert sorted(after[:3]) == [0, 1, 2]
    assert contents == [(key, 2 * (10 + key)) for key in range(6)]


def failing(old, new):
    raise ArithmeticError("the accumulator objects")


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        (
            lambda t: mf.launch(lambda p, t: t.get(1), t),
            mf.InputError,
            "partition 0 read the key 1 of partition 1.*replicated",
        ),
        (lambda t: mf.launch(lambda p, t: t.get_many([p, 3]), t), mf.InputError, "read the key 3 of partition 3"),
        (lambda t: mf.launch(lambda p, t: list(t.items(2)), t), mf.InputError, "partition 0 read partition 2"),
        (
            lambda t: mf.launch(lambda p, o: o.get(p), mf.SharedTable("sum", 4, int), locality=t),
            mf.InputError,
            "not grouped",
        ),
        (lambda t: mf.group_tables(t, mf.SharedTable("sum", 5)), mf.InputError, "4 and 5 partitions cannot be grouped"),
        (lambda t: t.swap(mf.SharedTable("sum", 4, int)), mf.InputError, "must be grouped"),
        (lambda t: mf.launch(lambda p, t: t.update(0, 5) or t.get(4 + p), t), KeyError, "^the table has no key 4"),
        (lambda t: t.get(9), KeyError, "no key 9"),
        (lambda t: mf.launch(lambda p, t: t.size(), t), mf.InputError, "a SharedTable cannot be used across"),
        (lambda t: mf.launch(lambda p, f: f.update(0, p), t.like(failing)), ArithmeticError, "the accumulator objects"),
        (lambda t: t.put(np.nan, 1) or t.size(), mf.InputError, "NaN"),
        (lambda t: mf.SharedTable("sum", size=3).update_many([3], [1]), mf.InputError, "key 3 is outside"),
        (
            lambda t: mf.launch(lambda p, d: d.put(0, 0.5), mf.SharedTable(size=3, dtype=int)),
            mf.InputError,
            "cannot take",
        ),
        (
            lambda t: mf.launch(lambda p, d: d.update(0, 2**62), mf.SharedTable("sum", size=3, dtype=int)),
            mf.InputError,
            "not fit",
        ),
        (lambda t: mf.SharedTable(size=10**13), mf.InputError, "the table needs"),
        (lambda t: mf.SharedTable(size=9, partitions=2).key_range(2), mf.InputError, "from 0 to 1"),
        (lambda t: mf.launch(lambda p, t: (yield t.update(p, 1)), t), mf.InputError, "yields never runs"),
        (lambda t: mf.launch(print), mf.InputError, "locality"),
    ],
)
def test_a_wrong_use_is_one_clear_error_and_changes_nothing(run, wrong, error, message):
    def main():
        table = mf.SharedTable("sum", 4, int)
        table.put_many(range(4), range(4))
        table.size()
        with pytest.raises(error, match=message):
            wrong(table)
        mf.launch(lambda partition, table: table.update(partition, 1), table)
        return table.to_pairs().collect()

    assert run(main) == [(key, key + 1) for key in range(4)]


@pytest.mark.parametrize("design", [{}, {"size": 4}], ids=["any keys", "dense"])
def test_a_caller_may_use_its_arrays_again(run, design):
    def main():
        table, keys, values = mf.SharedTable("sum", 2, **design), np.arange(2), np.ones(2)
        for _ in range(2):
            table.update_many(keys, values)
            keys += 2
            values += 1
        return table.to_pairs().collect()

    assert run(main) == [(0, 1), (1, 1), (2, 2), (3, 2)]


def test_containers_go_in_and_come_out_as_copies(run):
    def main():
        table, growing = mf.SharedTable("replace", 4, replicated=True), []
        for key in range(2):
            growing.append(key)
            table.put(key, growing)

        def kernel(_, table):
            for own in (
                table.get(0),
                table.get_many([0])[0],
                *(value for p in range(4) for _, value in table.items(p)),
            ):
                own.append("mine")
            return table.get(0)

        return mf.launch(kernel, table), table.get(1)

    assert run(main) == ([[0]] * 4, [0, 1])


def test_a_narrow_table_neither_wraps_a_default_nor_takes_half_a_barrier(run):
    def main():
        table = mf.SharedTable("sum", 2, size=4, dtype=np.uint8)
        table.put_many([0, 2], [1, 255])
        with pytest.raises(mf.InputError, match="does not fit"):
            mf.launch(lambda p, table: table.update(2 * p, 1), table)
        inside = mf.launch(lambda p, table: table.get_many(table.key_range(p), -1).tolist(), table)
        return inside, table.get_many(range(4), -1).tolist()

    assert run(main) == ([[1, -1], [255, -1]], [1, -1, 255, -1])


def test_many_keys_are_removed_at_once(run):
    def main():
        table = mf.SharedTable("sum", partitions=4)
        mf.launch(lambda _, own: own.update_many(np.arange(6), np.ones(6, int)), table)
        mf.launch(lambda partition, own: own.remove_many(np.array([partition, 99])), table)
        return [table.get(key, None) for key in range(6)]

    assert run(main) == [None] * 4 + [4, 4]
