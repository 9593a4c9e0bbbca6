import json
import os
import struct
import zlib
from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RANKS

import mapfold as mf
from mapfold.runtime.checkpoint import codec

PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda parts: st.lists(parts) | st.lists(parts).map(tuple) | st.dictionaries(st.integers() | st.text(), parts),
    max_leaves=8,
)
ARRAYS = [
    np.arange(6.0).reshape(2, 3).T,
    np.empty((0, 3), np.uint8),
    np.array(5),
    np.float32(0.1),
    np.zeros(2, [("a", "i4"), ("b", "f8", (2,))]),
    np.array(["2020-01-01"], "M8[D]"),
    np.fromiter([(1, "a"), None], object),
    pa.array(["sliced", "é", None])[1:],
]


@given(PLAIN | st.sampled_from(ARRAYS))
def test_plain_values_and_arrays_are_stored_without_pickle(value):
    again = codec.decode(codec.encode(value), allow_pickle=pytest.fail)
    assert type(again) is type(value)
    assert again.equals(value) if isinstance(value, pa.Array) else repr(again) == repr(value)


def program(last, how="sum", damping=0.5, weight=1):
    """Runs the rounds that are left up to `last`, and returns where it started and what it has."""
    table, dense = mf.SharedTable(how, 5), mf.SharedTable("sum", size=7, shape=(2,), replicated=True)
    pairs = mf.Pairs.from_items([("start", weight)])
    chosen = {"table": table, "dense": dense, "pairs": pairs}
    saved = mf.restore(chosen, damping=damping)
    for number in range(saved.get("rounds", 0), last):
        mf.launch(
            lambda p, t, d, n: (t.update((n % 2, str(p)), 0.1 * n), d.update(p, d.get(0, 0) + np.ones(2))),
            table,
            dense,
            number,
        )
        chosen["pairs"] = chosen["pairs"].add(mf.Pairs.from_items([(number, weight)]))
        mf.checkpoint(chosen, rounds=number + 1, rank=mf.world().rank)
    return saved, table.to_pairs().collect(), dense.get_many(range(5)).tolist(), chosen["pairs"].collect(sort=False)


@pytest.mark.parametrize(("first", "second"), [(1, 1), (3, 2), (2, 7)])
def test_a_program_resumes_on_other_ranks(first, second):
    assert RANKS[first](program, 3, checkpoint="ck")[0] == {}
    saved, *resumed = RANKS[second](program, 6, checkpoint="ck")
    assert saved == {"rounds": 3, "rank": 0}
    assert resumed == list(program(6)[1:])
    assert sorted(os.listdir("ck/program")) == ["job.json", "state-000000005", "state-000000006"]


def test_checkpoint_every_thins_the_saves():
    with mf.options(checkpoint="ck", checkpoint_every=3600):
        program(3)
    assert os.listdir("ck/program") == ["job.json"]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("1.records", lambda path: os.truncate(path, path.stat().st_size // 2)),
        ("0.records", flip_a_bit),
        ("1.records", Path.unlink),
        ("manifest.json", Path.unlink),
        ("manifest.json", lambda path: os.truncate(path, 9)),
    ],
)
def test_a_torn_checkpoint_falls_back_to_the_one_before_and_says_so(name, damage):
    RANKS[2](program, 3, checkpoint="ck")
    damage(Path("ck/program/state-000000003", name))

    def resume():
        with mock.patch("mapfold.runtime.checkpoint.folder.notice") as notice:
            return program(5), str(notice.call_args)

    (saved, *resumed), said = RANKS[3](resume, checkpoint="ck")
    assert saved["rounds"] == 2
    assert resumed == list(program(5)[1:])
    assert "state-000000003 is damaged" in said


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda: program(2, how="max"), "'table' was .* accumulator sum and is now .* accumulator max"),
        (lambda: program(2, damping=0.9), "damping was 0.5 and is now 0.9"),
        (lambda: mf.restore({"table": mf.SharedTable("sum", 5)}, damping=0.5), "'dense' was a table .* is now absent"),
        (lambda: (mf.list_files(__file__), program(2)), "test_checkpoints.py was absent"),
    ],
)
def test_a_checkpoint_of_another_program_is_refused_with_the_difference(run, changed, message):
    run(program, 1, checkpoint="ck")
    with pytest.raises(mf.InputError, match=message):
        run(changed, checkpoint="ck")


def test_a_changed_file_or_partition_function_is_refused(run, file):
    def main(partition_by):
        table = mf.SharedTable("sum", 3, partition_by)
        table.update_from(mf.read_lines("in.txt").map(lambda _, line: [(int(line), 1)]))
        mf.restore({"t": table})
        mf.checkpoint({"t": table})

    file("in.txt", "1\n")
    run(main, int, checkpoint="ck")
    with pytest.raises(mf.InputError, match="partition_by has changed"):
        run(main, lambda key: key + 1, checkpoint="ck")
    file("in.txt", "1\n2\n")
    with pytest.raises(mf.InputError, match=r"in\.txt was 2 bytes.* is now 4 bytes"):
        run(main, int, checkpoint="ck")


@pytest.mark.parametrize("opened", ["ck", "ck/program", "ck/program/state-000000001/0.records"])
def test_objects_are_loaded_only_from_a_private_folder(run, opened):
    for folder, weight in (("ck", Fraction(1, 3)), ("plain/ck", 1)):
        run(program, 1, "sum", 0.5, weight, checkpoint=folder)
        assert run(program, 1, checkpoint=folder)[3][0] == ("start", weight)
    for path in (opened, f"plain/{opened}"):
        os.chmod(path, 0o770)
    assert run(program, 1, checkpoint="plain/ck")[0]["rounds"] == 1
    with pytest.raises(mf.InputError, match=f"another user owns or can write .*{opened},"):
        run(program, 1, checkpoint="ck")


def record(name, description, *buffers):
    frames = [name.encode(), json.dumps(description).encode(), *buffers]
    body = struct.pack(f"<{len(frames)}Q", *map(len, frames)) + b"".join(frames)
    return struct.pack("<II", len(frames), zlib.crc32(body)) + body


def test_a_checkpoint_of_format_version_1_opens(file):
    """Written here byte by byte, as docs/checkpoints.md describes it."""
    identity = ["dict", ["tuple", "'t'", "a table of 1 partitions with the accumulator sum"], ["tuple", "seed", 0]]
    about = [
        "dict",
        ["tuple", "identity", identity],
        ["tuple", "files", ["dict"]],
        ["tuple", "all files", ["dict"]],
        ["tuple", "splits", ["dict", ["tuple", "t", 1]]],
    ]
    columns = ["tuple", ["array", "<i8", [2], 1], ["objects", ["float", "0x1.8p+0"], ["int", "0x10000000000000000"]]]
    data = (
        record("about", about)
        + record("values", ["dict", ["tuple", "round", 7]])
        + record("0/0/0", columns, struct.pack("<2q", 3, 4))
    )
    file("ck/program/job.json", '{"format": "mapfold-checkpoint", "version": 1, "identity": {}}')
    file("ck/program/state-000000001/0.records", data)
    file("ck/program/state-000000001/manifest.json", json.dumps({"sizes": [len(data)]}))
    table = mf.SharedTable("sum", 1)
    with mf.options(checkpoint="ck"):
        assert mf.restore({"t": table}) == {"round": 7}
    assert table.to_pairs().collect() == [(3, 1.5), (4, 2**64)]
    file("ck/program/job.json", '{"format": "mapfold-checkpoint", "version": 2, "identity": {}}')
    with mf.options(checkpoint="ck"), pytest.raises(mf.InputError, match="upgrade Mapfold"):
        mf.restore({"t": table})


def test_fewer_files_or_another_array_are_refused_but_a_sets_order_is_not(file):
    def main(paths, middle, names):
        mf.read_lines(paths)
        saved = mf.restore({}, start=np.insert(np.zeros(5000), 2500, middle), names=names)
        mf.checkpoint({}, done=True)
        return saved

    paths = [file("a.txt", "a"), file("b.txt", "b")]
    RANKS[1](main, paths, 0, {0, 8}, checkpoint="ck")
    assert RANKS[1](main, paths, 0, {8, 0}, checkpoint="ck") == {"done": True}
    for arguments, message in (((paths[:1], 0), r"b\.txt was .* is now absent"), ((paths, 1), "start was an array")):
        with pytest.raises(mf.InputError, match=message):
            RANKS[1](main, *arguments, {0, 8}, checkpoint="ck")


def test_a_file_that_is_read_after_restore_may_not_change_either(file):
    def main():
        mf.restore({})
        mf.read_lines("in.txt")
        mf.checkpoint({})

    file("in.txt", "a")
    RANKS[1](main, checkpoint="ck")
    file("in.txt", "ab")
    with pytest.raises(mf.InputError, match=r"in\.txt has changed"):
        RANKS[1](main, checkpoint="ck")
