import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapfold.jit.hashing import BYTES
from mapfold.mapreduce.columns.batch import Batch, Stream
from mapfold.mapreduce.columns.column import take
from mapfold.mapreduce.columns.key_order import key_order
from mapfold.mapreduce.columns.keys import hash_keys
from mapfold.mapreduce.columns.numbering import numbering_for

PARTS = st.lists(st.sampled_from([b"", b"\0", b"a", b"\xff", b"seven b", b"sixteen bytes..."]), max_size=4).map(
    b"".join
)


@given(st.lists(PARTS, min_size=1, max_size=40), st.sampled_from([1, 20, 3000]), st.integers(0, 2**32))
def test_texts_are_sorted_taken_and_numbered_as_in_python(stems, count, seed):
    random = np.random.default_rng(seed)
    texts = [stems[a] + bytes([b]) * (b % 3) for a, b in random.integers(0, [len(stems), 256], (count, 2)).tolist()]
    column = pa.array([b"sliced off", *texts], BYTES)[1:]
    order = key_order(column)
    assert order.tolist() == sorted(range(count), key=texts.__getitem__)
    assert take(column, order).to_pylist() == sorted(texts)
    numbering, firsts = numbering_for(column, 0), list(dict.fromkeys(texts))
    numbers = [*numbering.number(column[: count // 2 + 1]), *numbering.number(column)]
    assert numbering.keys().to_pylist() == firsts
    assert [firsts[number] for number in numbers] == texts[: count // 2 + 1] + texts
    assert len(set(zip(texts, hash_keys(column).tolist(), strict=True))) == len(firsts) == len(set(hash_keys(column)))


@pytest.mark.parametrize("values", [np.arange(5000), np.arange(5000, dtype=np.float32)])
def test_both_ways_of_sorting_by_hash_agree_with_the_hashes(values):
    keys = np.random.default_rng(0).integers(-500, 500, len(values))
    ranges = (hash_keys(keys) >> np.uint64(32)) * np.uint64(7) >> np.uint64(32)
    ordered, bounds = Batch(keys, values).by_hash(7)
    assert ordered.values.tolist() == np.argsort(ranges, kind="stable").tolist()
    assert np.diff(bounds).tolist() == np.bincount(ranges.astype(int)).tolist()


@pytest.mark.parametrize("rows", [3000, 70_000])
def test_integers_sort_as_in_numpy(rows):
    random = np.random.default_rng(0)
    wide, narrow = random.integers(-(2**63), 2**63, rows), random.integers(0, 50, rows)
    for keys in (wide, narrow, wide[narrow], wide[narrow] // 2 + wide % 999, wide >> narrow, narrow << 40, narrow[:1]):
        assert np.array_equal(key_order(keys), np.argsort(keys, kind="stable"))


ODD = [
    *((2**63, 2**63), (True, None), ("\ud800", "\ud800"), ["a", 1], ("y" * 2**21, "y" * 2**21)),
    *(((1, "a"), {"y": True, "x": 0.5}), ((1, "a", 2), {"x": 0.5, "y": True}), ((1, "a"), {"x": 0.5, 1: True})),
    *(((1.0, "a"), {"x": 0.5, "y": True}), ((1, "a"), {"x": 0.5, "y": 1}), (None, {"x": 0.5, "y": True})),
]


@pytest.mark.parametrize(
    "usual",
    [
        lambda n: (n, n / 2),
        lambda n: (f"é{n}", -n),
        lambda n: (0.5, "x" * (n % 90)),
        lambda n: ((n, None if n % 7 else "a"), {"x": None if n % 5 else n / 2, "y": n % 3 > 0}),
    ],
)
def test_records_become_columns_whatever_interrupts_them(usual):
    records = [*map(usual, range(70_000)), *(record for odd in ODD for record in (odd, *map(usual, range(4500))))]
    batches = list(Stream(records=iter(records)).batches())
    assert ascii([record for batch in batches for record in batch.records()]) == ascii(list(map(tuple, records)))
    assert max(map(len, batches)) > 20_000


def test_an_error_passes_through_the_kernel():
    def records():
        yield from ((n, n) for n in range(5000))
        raise LookupError("from the generator")

    with pytest.raises(LookupError, match="from the generator") as caught:
        list(Stream(records=records()).batches())
    assert caught.traceback[-1].name == "records"
