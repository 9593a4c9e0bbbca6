"""Random pipelines, on random budgets, split sizes and ranks, against a few lines of plain Python each."""

import operator
from functools import reduce

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RANKS

import mapfold as mf

OTHER = [(key, 10 * key) for key in (0, 1, 1, 5, 99)]


def by_key(pairs):
    return sorted(pairs, key=operator.itemgetter(0))


def groups(pairs):
    return [(key, [value for own, value in pairs if own == key]) for key in sorted({key for key, _ in pairs})]


def spread(key, value):
    return [((key * 7 + value) % 11, value + 1), (key, value)][: value % 3]


def positions(key, values):
    """Shows the order of the values."""
    return [(key, sum(position * value for position, value in enumerate(values, 1)) % 1009)]


def outer_join(pairs):
    lefts, rights = dict(groups(pairs)), dict(groups(OTHER))
    return [(k, (a, b)) for k in sorted(lefts | rights) for a in lefts.get(k, [None]) for b in rights.get(k, [None])]


def one_number(pair):
    return 3 * (pair[0] or 0) + (pair[1] or 0)


# Steps that hash are followed by a sort, so that both sides agree on the order that the next step sees.
STEPS = {
    "map": (lambda p: p.map(spread), lambda p: [new for pair in p for new in spread(*pair)]),
    "map_batches": (lambda p: p.map_batches(lambda k, v: (v % 5, k)), lambda p: [(v % 5, k) for k, v in p]),
    "map_values": (lambda p: p.map_values(lambda v: v * v % 97), lambda p: [(k, v * v % 97) for k, v in p]),
    "filter": (lambda p: p.filter(lambda k, v: (k + v) % 4), lambda p: [(k, v) for k, v in p if (k + v) % 4]),
    "add": (lambda p: p.add(p), lambda p: p + p),
    "keep": (lambda p: p.keep(), list),
    "gather": (lambda p: p.gather(2), list),
    "sort": (lambda p: p.sort(), by_key),
    "aggregate": (lambda p: p.aggregate(3, lambda k: k), lambda p: sorted(p, key=lambda pair: pair[0] % 3)),
    "reduce": (lambda p: p.collate().reduce(positions).sort(), lambda p: [positions(*group)[0] for group in groups(p)]),
    "reduce_batches": (
        lambda p: p.collate(2).reduce_batches(lambda keys, at, values: (keys, values[at[1:] - 1])).sort(),
        lambda p: [(key, values[-1]) for key, values in groups(p)],
    ),
    "sort_values": (
        lambda p: p.collate().sort_values(lambda v: v % 7, reverse=True).reduce(positions).sort(),
        lambda p: [positions(k, sorted(values, key=lambda v: v % 7, reverse=True))[0] for k, values in groups(p)],
    ),
    "compress": (
        lambda p: p.compress(lambda key, values: [(key, sum(values))]).fold("sum").sort(),
        lambda p: [(key, sum(values)) for key, values in groups(p)],
    ),
    "fold count": (lambda p: p.fold("count").sort(), lambda p: [(key, len(values)) for key, values in groups(p)]),
    "fold last": (lambda p: p.fold(lambda a, b: b).sort(), lambda p: [(key, values[-1]) for key, values in groups(p)]),
    "fold xor": (
        lambda p: p.fold(operator.xor, any_order=True).sort(),
        lambda p: [(key, reduce(operator.xor, values)) for key, values in groups(p)],
    ),
    "distinct": (
        lambda p: p.distinct().collate().sort_values().reduce(lambda key, values: [(key, v) for v in values]).sort(),
        lambda p: sorted(set(p)),
    ),
    "join": (
        lambda p: p.join(mf.Pairs.from_items(OTHER), "outer").map_values(one_number).sort(),
        lambda p: [(key, one_number(both)) for key, both in outer_join(p)],
    ),
    "top": (lambda p: p.top(7), lambda p: sorted(by_key(p), key=operator.itemgetter(1), reverse=True)[:7]),
}


@settings(max_examples=120)
@given(
    st.lists(st.sampled_from(sorted(STEPS)), max_size=4),
    st.sampled_from([0, 1, 30, 400, 2500]),
    st.sampled_from([1, 3, 200]),
    st.sampled_from([1, 1, 2, 3]),
    st.sampled_from([1, 2]),
    st.sampled_from(["200K", "400K", None]),
    st.sampled_from([1000, 8000, None]),
    st.integers(0, 2**32),
)
def test_a_random_pipeline(names, count, keys, ranks, threads, memory, split_bytes, seed):
    columns = np.random.default_rng(seed).integers(0, [[keys], [50]], (2, count))

    def main():
        pairs = reduce(lambda pairs, name: STEPS[name][0](pairs), names, mf.Pairs.from_arrays(*columns))
        return pairs.collect(sort=False), pairs.count()

    expected = reduce(lambda pairs, name: STEPS[name][1](pairs), names, list(zip(*columns.tolist(), strict=True)))
    assert RANKS[ranks](main, threads=threads, memory=memory, split_bytes=split_bytes) == (expected, len(expected))
