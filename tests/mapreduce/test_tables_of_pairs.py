"""Random pipelines over tables of many types, with missing values, against a few lines of plain Python each."""

import datetime
import math
from contextlib import ExitStack
from decimal import Decimal
from functools import reduce
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RANKS

import mapfold as mf

DAY = datetime.datetime(2020, 1, 1)
KINDS = {
    "integer": lambda n: (n - 3) * 2**40,
    "float": lambda n: n / 4 - 1,
    "text": lambda n: "é" * (n % 11) + "abc"[n % 3] * (n // 11),
    "flag": lambda n: n % 2 == 0,
    "date": lambda n: (DAY + datetime.timedelta(n)).date(),
    "moment": lambda n: DAY + datetime.timedelta(hours=n),
    "zoned": lambda n: (DAY + datetime.timedelta(hours=n)).replace(tzinfo=datetime.UTC),
    "money": lambda n: Decimal(n) / 4,
}
AGGREGATES = {
    "a": ("a", "max"),
    "b": ("b", "distinct"),
    "least": ("a", "min"),
    "known": ("a", "count"),
    "n": ("n", "sum"),
    "mean": ("n", "mean"),
    "rows": "count",
}
FOLDS = {"sum": sum, "min": min, "max": max, "mean": lambda own: sum(own) / len(own)}


def order(item):
    return tuple(map(order, item)) if isinstance(item, tuple) else (item is not None, item)


def by_key(pairs):
    return sorted(pairs, key=lambda pair: order(pair[0]))


def aggregate(rows, spec):
    if spec == "count":
        return len(rows)
    present = [row[spec[0]] for row in rows if row[spec[0]] is not None]
    if spec[1] in ("count", "distinct"):
        return len(present if spec[1] == "count" else set(present))
    return FOLDS[spec[1]](present) if present else None


def groups(pairs):
    found = {}
    for key, value in by_key(pairs):
        found.setdefault(key, []).append(value)
    return found


def joined(left, right, how):
    lefts, rights = groups(left), groups(right)
    keys = {"inner": lefts.keys() & rights.keys(), "left": lefts, "right": rights, "outer": lefts | rights}[how]
    return [(key, (a, b)) for key in keys for a in lefts.get(key, [None]) for b in rights.get(key, [None])]


def key_of(row, names):
    return row[names] if isinstance(names, str) else tuple(row[name] for name in names)


def keyed(rows, names):
    return [(key_of(row, names), row) for row in rows]


def halved(table):
    return table.filter(pc.less(table["id"], pc.multiply(table["n"], 99)))


def swapped(keys, values):
    return (values["a"], values["n"]), values


#: Each keeps the values as whole rows, in an order that both sides agree on.
STEPS = {
    "key_by": (lambda p: p.key_by(["b", "a"], ["id", "a", "b", "n"]), lambda p: keyed((v for _, v in p), ["b", "a"])),
    "key_by one": (lambda p: p.key_by("b", ["id", "a", "b", "n"]), lambda p: keyed((v for _, v in p), "b")),
    "map": (lambda p: p.map(lambda k, v: [((v["a"], k), v)]), lambda p: [((v["a"], k), v) for k, v in p]),
    "map_batches": (lambda p: p.map_batches(swapped), lambda p: [((v["a"], v["n"]), v) for _, v in p]),
    "sort": (lambda p: p.sort(), by_key),
    "falling": (
        lambda p: p.sort(["a", "n"], reverse=True),
        lambda p: sorted(p, key=lambda pair: order(key_of(pair[1], ["a", "n"])), reverse=True),
    ),
    "by a function": (lambda p: p.sort(lambda v: v["b"]), lambda p: sorted(p, key=lambda pair: order(pair[1]["b"]))),
    "collate": (lambda p: p.collate().reduce(lambda k, own: [(k, v) for v in own]).sort(), by_key),
    "top": (lambda p: p.top(9, "id"), lambda p: sorted(p, key=lambda pair: -pair[1]["id"])[:9]),
}
ENDS = {
    "collect": (lambda p: p.collect(sort=False), list),
    "aggregates": (
        lambda p: p.map(lambda k, v: [(k, v)]).fold(AGGREGATES).collect(),
        lambda p: [(k, {n: aggregate(own, spec) for n, spec in AGGREGATES.items()}) for k, own in groups(p).items()],
    ),
    "distinct": (
        lambda p: p.map_values(lambda v: (v["a"], v["n"])).distinct().collect(),
        lambda p: sorted({(k, (v["a"], v["n"])) for k, v in p}, key=order),
    ),
    "count_by": (
        lambda p: p.count_by(lambda k, v: [(k, v["b"])] * 2).collect(),
        lambda p: [(key, 2 * len(own)) for key, own in groups(((k, v["b"]), v) for k, v in p).items()],
    ),
    "sums by position": (
        lambda p: p.map_values(lambda v: (v["id"], v["id"] / 2)).fold("sum").collect(),
        lambda p: [(k, (total := sum(v["id"] for v in own), total / 2)) for k, own in groups(p).items()],
    ),
    "map_tables": (
        lambda p: p.key_by("id", ["n", "a"]).map_tables(halved, "a").collect(sort=False),
        lambda p: [(v["a"], {"id": v["id"], "n": v["n"]}) for _, v in p if v["id"] < 99 * (v["n"] or 0)],
    ),
}


@st.composite
def row_lists(draw, kinds, most):
    count, keys = draw(st.sampled_from([0, 1, 40, most])), draw(st.sampled_from([1, 4, 60]))
    random, gaps = np.random.default_rng(draw(st.integers(0, 999))), draw(st.sampled_from([0, 0.02, 0.5]))

    def cell(make):
        return None if random.random() < gaps else make(int(random.integers(keys)))

    return [{"id": at, "a": cell(KINDS[kinds[0]]), "b": cell(KINDS[kinds[1]]), "n": cell(int)} for at in range(count)]


def source(rows, key, is_table):
    if not (is_table and rows):
        return mf.Pairs.from_items(keyed(rows, key))
    table = pa.Table.from_pylist(rows)
    table = pa.table({"k1": table["a"], "k2": table["b"], **{name: table[name] for name in rows[0]}})
    return mf.Pairs.from_table(table, "k1" if key == "a" else ["k1", "k2"], list(rows[0]))


PLACES = st.tuples(
    st.sampled_from([1, 1, 2, 3]),
    st.fixed_dictionaries(
        {
            "threads": st.sampled_from([1, 2]),
            "memory": st.sampled_from(["300K", None]),
            "split_bytes": st.sampled_from([2000, 20_000, None]),
        }
    ),
)
TWO_KINDS = st.lists(st.sampled_from(sorted(KINDS)), min_size=2, max_size=2)
KEYS = st.sampled_from(["a", ["a", "b"]])


@settings(max_examples=120)
@given(st.data(), TWO_KINDS, KEYS, st.lists(st.sampled_from(sorted(STEPS)), max_size=3), st.sampled_from(sorted(ENDS)))
def test_a_random_pipeline_over_a_table(data, kinds, key, names, end):
    rows, is_table, (ranks, options) = data.draw(row_lists(kinds, 1500)), data.draw(st.booleans()), data.draw(PLACES)

    def main():
        return ENDS[end][0](reduce(lambda pairs, name: STEPS[name][0](pairs), names, source(rows, key, is_table)))

    expected = ENDS[end][1](reduce(lambda pairs, name: STEPS[name][1](pairs), names, keyed(rows, key)))
    assert RANKS[ranks](main, **options) == expected


@settings(max_examples=60)
@given(st.data(), TWO_KINDS, KEYS, st.sampled_from(["inner", "left", "right", "outer"]), st.sampled_from([1, 900, 9e9]))
def test_a_random_join_has_one_order_anywhere(data, kinds, key, how, held_bytes):
    """With the limits lowered, so that small tables are shuffled, have hot keys and are held in blocks."""
    sides = [(data.draw(row_lists(kinds, 120)), key, data.draw(st.booleans())) for _ in range(2)]
    ranks, options = data.draw(PLACES)

    def main():
        limits = {"join.HELD_BYTES": max(int(held_bytes), 200), "hash_join.HELD_BYTES": held_bytes}
        with ExitStack() as stack:
            for name, limit in {**limits, "join._LEAST_PAIRS": 10}.items():
                stack.enter_context(mock.patch(f"mapfold.mapreduce.joins.{name}", limit))
            pairs = source(*sides[0]).join(source(*sides[1]), how)
            return pairs.collect(sort=False), pairs.count()

    def ids(pair):
        return [-1 if side is None else side["id"] for side in pair[1]]

    found, count = RANKS[ranks](main, **options)
    expected = joined(keyed(sides[0][0], key), keyed(sides[1][0], key), how)
    assert (sorted(found, key=ids), count) == (sorted(expected, key=ids), len(expected))
    assert RANKS[1](main, split_bytes=options["split_bytes"])[0] == found


@pytest.mark.parametrize("key", ["text", ["text", "number"], ["number", "gaps"]], ids=str)
def test_many_keys_give_what_arrow_gives(key):
    """Enough for the buckets of the combiner, and for the sort by ranges of a result."""
    random, names = np.random.default_rng(0), [key] if isinstance(key, str) else key
    numbers = random.integers(0, 10**6, 1_300_000)
    texts = pc.binary_repeat(
        pc.binary_join_element_wise("id", pa.array(numbers).cast(pa.string()), ""), numbers % 3 + 1
    )
    gaps = pa.array(random.integers(0, 9, len(numbers)), mask=random.random(len(numbers)) < 0.1)
    table = pa.table({"text": texts, "number": numbers, "gaps": gaps, "x": gaps.take(np.argsort(numbers))})

    def main():
        return mf.Pairs.from_table(table, key).fold({"x_sum": ("x", "sum"), "count_all": "count"}).to_arrow()

    expected = table.group_by(names).aggregate([("x", "sum"), ([], "count_all")])
    filled = pa.table({name: expected[name].fill_null(-1) if name == "gaps" else expected[name] for name in names})
    expected = expected.take(pc.sort_indices(filled, [(name, "ascending") for name in names]))
    found = RANKS[1](main, threads=2)
    assert found.equals(expected.cast(found.schema))


def test_equal_keys_meet_whatever_column_holds_them(run):
    moment = datetime.datetime(2020, 1, 1, 12)
    seconds, nanoseconds = (np.array([moment], f"datetime64[{unit}]") for unit in ("s", "ns"))
    parts = [
        ((np.array([1], np.int8), seconds), [1]),
        ((np.array([1.0]), nanoseconds), [10]),
        ([(True, moment), (Decimal(1), np.datetime64(moment)), (1, moment.date())], [100, 1000, 5]),
    ]

    def main():
        first, *others = (mf.Pairs.from_arrays(*part) for part in parts)
        return first.add(*others).fold("sum").collect()

    assert run(main) == [((1, moment.date()), 5), ((1, moment), 1111)]


def test_aggregates_of_a_column_that_changes_its_type(run):
    batches = [[None, None], [2**62, 2**62], [0.5, 1e30], [2**70, None]]
    parts = [[("a", {"x": first}), ("b", {"x": second})] for first, second in batches] + [[("c", {"x": 1e30})]]

    def main():
        pairs = mf.Pairs.from_tasks(len(parts)).map(lambda number, _: parts[number])
        return pairs.fold({how: ("x", how) for how in ("sum", "min", "count", "distinct")}).collect()

    assert run(main) == [
        ("a", {"sum": pytest.approx(2**70 + 2**62), "min": 0.5, "count": 3, "distinct": 3}),
        ("b", {"sum": 1e30 + 2**62, "min": 2**62, "count": 2, "distinct": 2}),
        ("c", {"sum": 1e30, "min": 1e30, "count": 1, "distinct": 1}),
    ]


def test_nan_is_a_value_and_sums_do_not_wrap():
    table = {"k": [1, 1, 1], "x": pa.array([math.nan, math.nan, 1]), "n": [2**62] * 3}
    spec = {"least": ("x", "min"), "kinds": ("x", "distinct"), "total": ("n", "sum"), "mean": ("n", "mean")}
    ((_, found),) = mf.Pairs.from_table(table, "k").fold(spec).collect()
    assert ascii(found) == ascii({"least": math.nan, "kinds": 2, "total": 3 * 2**62, "mean": 2.0**62})
