import operator
from collections import Counter
from pathlib import Path

import numba
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RANKS, data

import mapfold as mf
from mapfold.mapreduce.columns.column import objects
from mapfold.mapreduce.columns.keys import canonical, hash_keys

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-2, 2)
    | st.sampled_from([2**63, -(2**63), 2**70, 2**53 + 1])
    | st.sampled_from([0.0, -0.0, 1.0, 0.5, 2.0**63, -(2.0**63), 2.0**70, 2.0**53, np.inf])
    | st.sampled_from(["", "a", "é", "a long key past eight bytes", "\ud800"])
    | st.sampled_from([b"", b"a"])
)
KEYS = st.recursive(SCALARS, lambda keys: st.lists(keys, max_size=2).map(tuple), max_leaves=3)


def in_order(key):
    if isinstance(key, tuple):
        return (4, [in_order(part) for part in key])
    return (0, 0) if key is None else (2 if isinstance(key, str) else 3 if isinstance(key, bytes) else 1, key)


def groups_of(items):
    groups = {}
    for key, value in items:
        groups.setdefault(key, []).append(value)
    return sorted(groups.items(), key=lambda group: in_order(group[0]))


@given(st.lists(KEYS, max_size=40), st.sampled_from([64, 300, None]), st.sampled_from(["1K", None]))
def test_groups_and_folds_match_plain_python(run, keys, split_bytes, memory):
    items = list(zip(keys, range(len(keys)), strict=True))

    def main():
        pairs = mf.Pairs.from_items(items)
        folds = [pairs.fold(how).collect() for how in ("sum", "min", "max", "count")]
        joined = pairs.map(lambda key, value: [(key, [value])]).fold(operator.add).collect()
        return pairs.collate().collect(), joined, folds

    groups, joined, folds = run(main, split_bytes=split_bytes, memory=memory)
    assert groups == joined == groups_of(items)
    assert folds == [[(key, how(values)) for key, values in groups] for how in (sum, min, max, len)]
    assert repr((groups, joined, folds)) == repr(RANKS[1](main, split_bytes=split_bytes))  # 1, 1.0 or True alike


@given(st.lists(KEYS, min_size=1, max_size=10))
def test_a_keys_hash_does_not_depend_on_its_neighbours(keys):
    together = hash_keys(canonical(objects(keys))).tolist()
    assert together == [hash_keys(canonical(objects([key])))[0] for key in keys]
    assert all(together[keys.index(key)] == value for key, value in zip(keys, together, strict=True))


def test_equal_numbers_are_one_key_in_any_column(run):
    def main():
        columns = (np.array([1], np.uint8), np.array([1.0], np.float32), pa.array([1]), [True], [np.int64(1)])
        first, *others = (mf.Pairs.from_arrays(keys, [1]) for keys in columns)
        return first.add(*others).fold("sum").collect(), first.add(*others).collate().collect()

    assert run(main) == ([(1, 5)], [(1, [1] * 5)])


@pytest.mark.parametrize(
    ("key", "message"),
    [(np.nan, "NaN cannot be a key"), ((1, np.nan), "NaN"), ([1], "not list"), (frozenset(), "not frozenset")],
)
@pytest.mark.parametrize("step", [lambda p: p.collate(), lambda p: p.fold("sum"), lambda p: p.fold(max)])
def test_a_wrong_key_is_refused(run, key, message, step):
    with pytest.raises(mf.InputError, match=message):
        run(lambda: step(mf.Pairs.from_items([(1, 1), (key, 1)])))


@pytest.mark.parametrize("step", [lambda p: p, lambda p: p.fold(max), lambda p: p.map(lambda *pair: [pair])])
def test_a_bare_pair_from_a_mapper_is_explained(step):
    with pytest.raises(mf.InputError, match="list of pairs"):
        step(mf.Pairs.from_items([("ab", "cd")]).map(lambda key, value: (key, value))).collect()


def test_a_reducer_sees_its_partitions_keys_in_order(run):
    def main():
        seen = []
        pairs = mf.Pairs.from_items((key, 0) for key in [(1,), b"a", "b", "a", 2.5, -1, None])
        pairs.collate(partitions=1).reduce(lambda key, _: seen.append(key)).collect()
        return seen

    assert run(main) == [None, -1, 2.5, "a", "b", b"a", (1,)]


def test_convert_groups_within_a_split_and_aggregate_across_them(run):
    def main():
        pairs = mf.Pairs.from_items([("a", 1), ("a", 2), ("a", 3)])
        return pairs.convert().collect(), pairs.aggregate().convert().collect()

    assert run(main, split_bytes=128) == ([("a", [1, 2]), ("a", [3])], [("a", [1, 2, 3])])


def test_local_steps_stream():
    events = []
    first = mf.Pairs.from_items([(0, 0)]).map(lambda *_: (events.append("made") or (n, [n]) for n in range(2)))
    second = first.map(lambda *_: events.append("used"))
    assert events == []
    second.collect()
    assert events == ["made", "used", "made", "used"]


def test_batches_with_numba_kernels(run):
    random = np.random.default_rng(0)
    keys, values = random.integers(0, 500, 40_000), random.random(40_000)

    def main():
        @numba.njit(nogil=True)
        def halve(keys, values):
            values /= 2
            return keys // 2, values

        @numba.njit(nogil=True)
        def lasts(keys, offsets, values):
            return keys, values[offsets[1:] - 1]

        pairs = mf.Pairs.from_arrays(keys, values).map_batches(halve)
        return pairs.fold("min").to_arrow().to_pydict(), pairs.collate().reduce_batches(lasts).collect()

    least, last = run(main, split_bytes=50_000, threads=2)
    groups = groups_of(zip((keys // 2).tolist(), (values / 2).tolist(), strict=True))
    assert least == {"key": [key for key, _ in groups], "value": [min(group) for _, group in groups]}
    assert last == [(key, group[-1]) for key, group in groups]


def test_float_sums_are_the_same_on_any_ranks_threads_and_budget():
    random = np.random.default_rng(0)
    keys, values = (
        random.integers(0, 3000, 100_000),
        random.normal(size=100_000) * 10.0 ** random.integers(-9, 9, 100_000),
    )

    def main(name):
        pairs = mf.Pairs.from_arrays(keys, values)
        pairs.fold("sum").add(pairs.fold(operator.add)).write(name)

    for size, threads, memory in ((1, 1, None), (1, 2, "1M"), (2, 2, None), (7, 1, "1M")):
        RANKS[size](main, f"{size}{threads}.csv.gz", threads=threads, memory=memory, split_bytes=100_000)
    assert len({path.read_bytes() for path in Path().iterdir()}) == 1


@pytest.mark.parametrize(
    ("values", "how", "total"),
    [
        (np.full(4, 2**62), "sum", 2**64),
        (np.full(3, 2**64 - 1, np.uint64), "sum", 3 * (2**64 - 1)),
        (np.full(3, 100, np.int8), "sum", 300),
        ([np.int8(100), np.int8(100), np.int8(100)], "sum", 300),
        ([2**70, 1, 0.5, -(2**70)], "max", 2**70),
        ([1, 0.5, True], "sum", 2.5),
        (["b", "a", "c"], "min", "a"),
        (np.array([[1.0, 2], [3, 4], [5, 6]]), "sum", [9, 12]),
        ([np.array([1, 5]), np.array([3, 2])], "max", [3, 5]),
        (np.array([1, np.nan, 0]), "min", np.nan),
        ([(1, 0.5), (3, 1), (5, 2)], "sum", (9, 3.5)),
        ([np.array([2**62, 1])] * 4, "sum", [2**64, 4]),
        ([None, "x", 3], "count", 3),
    ],
)
def test_built_in_folds_on_every_kind_of_value(run, values, how, total):
    for split_bytes in (16, None):
        ((_, found),) = run(
            lambda: mf.Pairs.from_arrays([0] * len(values), values).fold(how).collect(), split_bytes=split_bytes
        )
        np.testing.assert_equal(found, total)


def test_word_count_both_ways(run):
    path = data("text/moby-dick-2701-0.txt")

    def main():
        words = mf.read_lines(path).map(lambda _, line: ((word, 1) for word in line.split()))
        return words.fold("sum").collect(), words.collate().reduce(lambda word, ones: [(word, sum(ones))]).collect()

    expected = sorted(Counter(path.read_text("utf-8-sig").split()).items())
    assert run(main) == (expected, expected)


def test_tuples_and_dicts_become_columns(run):
    def main():
        pairs = mf.Pairs.from_items([(("b", 2), {"x": 1, "y": None}), (("a", 1), {"x": 0.5, "y": "t"})])
        pairs.write("out.csv")
        return pairs.to_arrow(columns=["p", "q", "r", "s"]).to_pylist()

    assert run(main) == [{"p": "a", "q": 1, "r": 0.5, "s": "t"}, {"p": "b", "q": 2, "r": 1, "s": None}]
    assert Path("out.csv").read_text() == "key_1,key_2,x,y\na,1,0.5,t\nb,2,1,\n"


def test_no_pairs(run):
    def main():
        nothing = mf.Pairs.from_items([]).add(mf.Pairs.from_arrays(np.empty(0, int), np.empty(0)))
        nothing.fold("sum").write("out.csv")
        return nothing.collate().collect(), nothing.fold(max).to_arrow().num_rows

    assert run(main) == ([], 0)
    assert Path("out.csv").read_text() == "key,value\n"


def test_a_fold_may_work_in_place(run):
    def main():
        shared = [1]
        totals = mf.Pairs.from_items([(key % 2, shared) for key in range(6)]).fold(operator.iadd)
        return totals.collect(), totals.collect(), shared

    assert run(main, split_bytes=200) == ([(0, [1] * 3), (1, [1] * 3)], [(0, [1] * 3), (1, [1] * 3)], [1])


def test_text_is_not_summed(run):
    with pytest.raises(mf.InputError, match="cannot add '1' and '2'"):
        run(lambda: mf.Pairs.from_items([("a", "1"), ("a", "2")]).fold(sum).collect())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mf.Pairs.from_items([(mf.world().rank, 1)]), "from_items differs between ranks 0 and 1.*mf.local"),
        (lambda: mf.Pairs.from_arrays(np.arange(9), np.random.default_rng().random(9)), "differs between ranks"),
        (lambda: mf.distances(np.random.default_rng().random((9, 9))), "differs between ranks"),
        (lambda: mf.read_table({"x": [str(mf.world().rank)]}), "differs between ranks"),
        (lambda: mf.Pairs.from_tasks(1).fold(["sum", "min"][mf.world().rank]), "different calls.*sum.*min"),
        (lambda: mf.Pairs.from_tasks(1).write(f"{mf.world().rank}.csv"), "different calls.*0.csv.*1.csv"),
        (lambda: mf.read_lines(f"{mf.world().rank}.txt"), "different calls.*0.txt.*1.txt"),
    ],
)
def test_ranks_that_disagree_are_told(call, message):
    with pytest.raises((mf.InputError, mf.JobError), match=message):
        RANKS[2](call)
