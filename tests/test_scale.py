"""What a rank holds, sends and does must fall as ranks are added, and the result must stay the same."""

import gzip
import json
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RANKS, mapfold, rows

import mapfold as mf
from mapfold.jit.integer_set import IntegerSet
from mapfold.mapreduce.partitioning import default_partitions
from mapfold.runtime import statistics
from mapfold.trees.growing import grower


def spent(measure, call):
    """By this rank."""
    before = statistics.reading()
    call()
    return sum(amount - before.get(key, 0) for key, amount in statistics.reading().items() if key[1] == measure)


@given(st.lists(st.integers(0, 199)), st.sampled_from([200, 10**9]))
def test_a_set_of_integers_knows_their_places(values, span):
    found = IntegerSet([np.array(values[:3], np.int32), np.array(values[3:], np.int32)], len(values), span)
    assert found.members.tolist() == sorted(set(values))
    assert found.places(np.arange(201)).tolist() == [sum(own < value for own in set(values)) for value in range(201)]


NAMES = {
    "text": lambda number: f"page {number}",
    "integers with gaps": lambda number: 3 * number - 500,
    "scattered integers": lambda number: number * 10**12 - 7,
    "past 64 bits": lambda number: (number - 9) * 10**30,
    "text in one split": lambda number: number if number != 1999 else "last",
}


@pytest.mark.parametrize("kind", NAMES)
def test_each_rank_holds_a_range_of_the_names(kind, file):
    ends = [*np.random.default_rng(0).integers(0, 1999, (6000, 2)).tolist(), (1999, 0)]
    edges = [tuple(map(NAMES[kind], pair)) for pair in ends]
    edges = [tuple(map(str, pair)) for pair in edges] if kind == "text in one split" else edges
    file("edges.csv", "source,target\n" + "".join(f"{a},{b}\n" for a, b in edges))

    def main():
        from mapfold.data.nodes import directory

        with mock.patch.object(directory, "_LEAST_SENT_BYTES", 0):
            graph = mf.toolkit.PartitionedGraph("edges.csv")
        arcs = [
            (graph.nodes[part.nodes].repeat(np.diff(part.offsets)), graph.visible[part.neighbours])
            for part in graph.parts
        ]
        sources, targets = (graph.names(np.concatenate(own)).to_pylist() for own in zip(*arcs, strict=True))
        return graph._graph.node_names.own.to_pylist(), list(zip(sources, targets, strict=True))

    names, arcs = zip(*RANKS[7].each(main, split_bytes=2000), strict=True)
    expected = sorted({name for pair in edges for name in pair})
    assert [str(name) for own in names for name in own] == list(map(str, expected))
    assert max(map(len, names)) < 1.4 * len(expected) / 7
    assert sorted(str(list(map(str, arc))) for own in arcs for arc in own) == sorted(
        str(list(map(str, e))) for e in edges
    )


def test_spellings_of_one_name_meet_from_different_ranks(file):
    lines = [f"Caf\u00e9 {n},cafe\u0301 {n + 1}\nCAF\u00c9 {n},{n}.0\n{n},caf\u00e9 {n}\n" for n in range(200)]
    file("edges.csv", "source,target\n" + "".join(lines))

    def main(**options):
        result = mf.pagerank("edges.csv", directed=True, split_bytes=300, **options)
        return rows(result), result.stats["warnings"]

    for options, count in (({"ignore_case": True}, 401), ({}, 801)):
        assert len((alone := main(**options))[0]) == count
        assert RANKS[4](lambda options=options: main(**options)) == alone


def test_a_graph_that_one_rank_refuses_runs_on_several(file):
    ends = np.random.default_rng(0).integers(0, 30_000, (60_000, 2)).tolist()
    file("edges.csv", "source,target\n" + "".join(f"{'x' * 60}{a},{'x' * 60}{b}\n" for a, b in ends))

    def main(**options):
        return rows(mf.components("edges.csv", **options))

    with pytest.raises(mf.InputError, match=r"numbering the nodes .* ranks with the present budget"):
        main(memory="8M")
    assert RANKS[7](main, memory="8M") == main()


def test_a_node_holds_one_copy_of_all_the_names(file):
    file("edges.csv", "source,target\n" + "".join(f"n{n},n{n * n % 500}\n" for n in range(500)))

    def main(leaders):
        from mapfold.runtime.comm import shared_memory

        ranks = mf.world()
        node = {"node_leader": leaders[ranks.rank], "node_size": leaders.count(leaders[ranks.rank])}
        with mock.patch.object(shared_memory, "SHARED_FROM_BYTES", 1), mock.patch.multiple(ranks, **node):
            graph = mf.read_graph("edges.csv", directed=True)
            return graph.nodes, mf.distances(graph, method="dijkstra").to_numpy().tolist()

    for leaders in ([0, 0, 0, 0], [0, 1, 0, 3]):
        assert RANKS[4].each(main, leaders) == [main([0])] * 4


@pytest.mark.parametrize("size", [2, 7])
def test_a_round_and_a_level_take_few_collectives(size):
    def main():
        edges = np.random.default_rng(0).integers(0, 500, (4000, 2)).tolist()
        table = mf.generate_table(40_000, 8).to_arrow()

        def ranked(rounds):
            return mf.pagerank(edges, directed=True, iterations=rounds, checkpoint=f"saved {rounds}")

        def fitted(depth):
            return mf.fit_tree(table, "y", max_depth=depth, checkpoint=f"saved {depth}")

        calls = [ranked(10), ranked(20), fitted(1), fitted(3)]
        return np.diff([call.stats["collectives"] for call in calls])[::2].tolist()

    rounds, levels = RANKS[size](main, split_bytes=100_000)
    assert rounds == 3 * 10
    assert 0 < levels <= 4 * 2


def test_an_exchange_troubles_only_the_ranks_that_it_is_for():
    def main():
        ranks = mf.world()
        return [
            spent(m, lambda: ranks.exchange({3: "x"} if ranks.rank == 1 else {})) for m in ("messages", "collectives")
        ]

    assert RANKS[7].each(main) == [[rank == 1, 1] for rank in range(7)]


def test_arrays_are_reduced_in_two_collectives_if_the_ranks_agree_on_their_type():
    def main():
        ranks, found = mf.world(), []
        calls = spent("collectives", lambda: found.append(ranks.allreduce(np.arange(300_000) * ranks.rank, np.add)))
        mixed = ranks.allreduce(np.full(2, 0.5) if ranks.rank else np.zeros(2, int), np.add)
        return calls, np.array_equal(found[0], np.arange(300_000) * 21), mixed.tolist()

    assert RANKS[7].each(main) == [(2, True, [3, 3])] * 7


def fail_if(condition):
    if condition:
        raise ValueError("on one rank")


def partners(ranks):
    return range(ranks.rank // 2 * 2, ranks.rank // 2 * 2 + 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda w: w.allreduce_in_step(lambda _: fail_if(w.rank == 2), np.zeros(3), np.maximum),
        lambda w: w.exchange_in_step(lambda: fail_if(w.rank == 2) or dict.fromkeys(partners(w), 1), partners(w)),
        lambda w: w.deliver(((r, fail_if(w.rank == r + 1 == 3) or np.ones(10**6)) for r in range(4)), lambda *_: None),
        lambda w: w.deliver(((r, np.ones(10**6)) for r in range(4)), lambda r, _: fail_if((w.rank, r) == (2, 1)), 1),
    ],
    ids=["a reduction", "partners", "a sender", "a receiver"],
)
def test_a_failure_within_a_collective_reaches_all_ranks(call):
    with pytest.raises(ValueError, match="on one rank"):
        RANKS[4](lambda: call(mf.world()))
    assert RANKS[4].each(lambda: mf.world().exchange({0: 1})) == [dict.fromkeys(range(4), 1), {}, {}, {}]


@pytest.mark.parametrize("kind", ["tree", "forest", "boosted"])
def test_every_grid_of_ranks_grows_the_same_model(kind):
    mf.generate_table(20_000, 11).write("table.parquet")

    def main(width):
        with mock.patch.object(grower, "grid_width", lambda *_: width):
            model = mf.fit_tree(
                "table.parquet", "y", kind=kind, max_depth=6, min_leaf=20, **({} if kind == "tree" else {"trees": 2})
            )
        model.save("model.json")
        return Path("model.json").read_bytes(), model.stats["bytes_sent"]

    (alone, _), *on_grids = main(1), *(RANKS[4](main, width, threads=2, split_bytes=100_000) for width in (1, 2, 4))
    assert [model for model, _ in on_grids] == [alone] * 3
    assert on_grids[2][1] < on_grids[0][1] or kind == "forest"  # whose weights travel too


def test_rows_are_evened_out_and_draw_what_they_would_have():
    table = mf.generate_table(3000, 3).to_arrow()
    pq.write_table(table.append_column("w", pa.array(np.arange(3000) % 3)), "table.parquet", row_group_size=2000)

    def main():
        model = mf.fit_tree("table.parquet", "y", weight="w", kind="forest", trees=2)
        model.save("model.json")
        return Path("model.json").read_bytes(), model.stats["phases"]["collate"]["bytes_sent"]

    (alone, _), (spread, sent) = main(), RANKS[4](main)
    assert spread == alone
    assert min(sent) > 750 * 3  # so each had rows to hand over


def test_a_dense_table_with_few_updates_holds_no_state_for_other_keys():
    def main():
        table, rank = mf.SharedTable("sum", 4096, size=200_000_000, dtype=np.int64), mf.world().rank
        table.update_many(mf.local([7, 7, 199_999_999]), mf.local([2**62, 2**62, 1] if rank else [-(2**63)] * 2 + [1]))
        return table.get_many([199_999_999, 7, 8, 7], -1).tolist(), table._shard.storage._updates

    assert RANKS[3](main, memory="2G") == ([3, 0, -1, 0], None)


def test_many_partitions_are_reached_in_two_steps_and_keep_their_order(run):
    keys = np.random.default_rng(0).integers(0, 5000, 100_000)
    expected = defaultdict(list)
    for value, key in enumerate(keys.tolist()):
        expected[key].append(value)

    def main():
        from mapfold.mapreduce import ranges
        from mapfold.runtime.comm.shuffle import Shuffle

        pairs = mf.Pairs.from_arrays(keys, np.arange(len(keys)))
        with mock.patch.object(Shuffle, "add", autospec=True, side_effect=Shuffle.add) as add:
            groups = pairs.collate(400)
        with mock.patch.object(ranges, "default_partitions", lambda _: 200):
            ordered = pairs.map(lambda key, value: [(f"{key:05}", value)]).sort().collect()
        sums, joined = pairs.fold("sum", 400).collect(), pairs.join(pairs.fold("count"), partitions=400).count()
        return groups.collect(), mf.world().total(add.call_count), [value for _, value in ordered], sums, joined

    groups, parts, ordered, sums, joined = run(main, split_bytes=16_000)
    assert groups == sorted(expected.items())
    assert parts <= 2 * 100 * 20
    assert ordered == np.argsort(keys, kind="stable").tolist()
    assert (sums, joined) == ([(key, sum(values)) for key, values in groups], len(keys))
    assert default_partitions(2**40 // 2**22) >= 4 * 4096


def test_a_compressed_file_is_dealt_out_as_it_is_read(file):
    file("lines.gz", gzip.compress(b"".join(b"%099d\n" % (number * 7**100 % 10**99) for number in range(60_000)), 1))

    def main():
        found = []
        spilled = spent("bytes_spilled", lambda: found.append(mf.read_lines("lines.gz")))
        return spilled, found[0].count()

    assert RANKS[4].each(main, memory="5M", split_bytes=50_000) == [(0, 60_000)] * 4


def mixed_result():
    """Pieces of both sizes: those that make row groups of their own, and those that are joined."""
    from mapfold.results.pieces import Pieces
    from mapfold.runtime.splits import Splits

    numbers = np.arange(100_000)
    columns = {"n": numbers, "x": np.sqrt(numbers), "text": pa.array(numbers.astype(str), mask=numbers % 7 == 0)}
    table = pa.table({**columns, "list": [[{"a": n}] * (n % 3) for n in range(len(numbers))]})
    cuts = [0, 5, 5, 20_000, 50_000, 50_100, *range(51_000, 56_000, 20), 99_990, 100_000]
    pieces = Splits.of(list(map(slice, cuts, cuts[1:]))).dealt().then(table.__getitem__)
    return table, mf.Result(table.schema, Pieces.of(pieces))


def test_all_ranks_write_one_parquet_file():
    def main(path):
        result = mixed_result()[1]
        result.write(path)
        return result.stats["bytes_sent"]

    main("alone.parquet")
    assert RANKS[3](main, "ranks.parquet", threads=2) < Path("ranks.parquet").stat().st_size / 2
    assert Path("ranks.parquet").read_bytes() == Path("alone.parquet").read_bytes()
    table = mixed_result()[0]
    assert pq.read_table("ranks.parquet", page_checksum_verification=True).equals(table)
    assert pq.ParquetFile("ranks.parquet").num_row_groups == 6
    assert pytest.importorskip("polars").read_parquet("ranks.parquet").to_dicts() == table.to_pylist()


def test_long_columns_are_encoded_to_suit_their_values():
    random, count = np.random.default_rng(0), 80_000
    columns = {"id": np.arange(count) * 3, "few": random.integers(0, 9, count), "noise": random.random(count)}
    table = pa.table({**columns, "half": random.integers(0, 9, count) / 2})
    mf.Result.from_table(table).write("table.parquet")
    group = pq.ParquetFile("table.parquet").metadata.row_group(0)
    chunks = [group.column(index) for index in range(4)]
    assert ["DELTA_BINARY_PACKED" in chunk.encodings for chunk in chunks] == [True, False, False, False]
    assert [chunk.compression for chunk in chunks] == ["ZSTD", "ZSTD", "UNCOMPRESSED", "ZSTD"]
    assert pytest.importorskip("polars").read_parquet("table.parquet").to_arrow().equals(table)


def test_a_result_is_written_as_parts():
    def files(folder):
        return [(path.name, path.read_bytes()) for path in sorted(Path(folder).iterdir())]

    mixed_result()[1].write_parts("alone")
    RANKS[3](lambda: mixed_result()[1].write_parts("ranks"))
    assert files("ranks") == files("alone")
    assert pa.concat_tables(map(pq.read_table, sorted(Path("ranks").iterdir()))).equals(mixed_result()[0])
    mf.similar(["a", "b"], threshold=1).write_parts("ranks", "csv")
    assert files("ranks") == [("part-0000000.csv", b"left,right,similarity\n")]


def test_a_command_writes_a_folder_and_counts_its_work(file):
    file("in/part-0.csv", "source,target\na,b\nc,d\n")
    mapfold("components", "in/", "-o", "out.csv/", "--ranks", 2, "--stats", "stats.json")
    assert Path("out.csv/part-0000000.csv").read_text() == "node,component\na,a\nb,a\nc,c\nd,c\n"
    stats = json.loads(Path("stats.json").read_text())
    assert min(stats["collectives"], stats["messages"], *stats["working_seconds"], *stats["waiting_seconds"]) > 0
    assert [50e6 < peak < 1e9 for peak in stats["peak_memory"]] == [True, True]
    assert "also reads or writes a file in it" in mapfold("components", "in/", "-o", "in/", status=2).stderr
    assert "parts are tables" in mapfold("components", "in/", "-o", "out.npy/", status=2).stderr


def test_only_a_folder_of_mapfolds_parts_is_replaced(file):
    result = mf.components([(1, 2)])
    with pytest.raises(mf.InputError, match="it is the current one"):
        result.write_parts(".")
    file("theirs/part-0.parquet", "from another tool")
    with pytest.raises(mf.InputError, match=r"part-0\.parquet in it is not a part"):
        result.write_parts("theirs")
    with pytest.raises(mf.InputError, match="a file has that name"):
        result.write_parts("theirs/part-0.parquet")


def test_the_grid_is_chosen_for_the_size_that_boosted_trees_reach():
    table = mf.generate_table(600_000, 5).to_arrow()
    with mock.patch.object(grower, "grid_width", wraps=grower.grid_width) as choice:
        mf.fit_tree(table, "y", kind="boosted", trees=20).save("model.json")
    splits = np.mean(
        [(np.array(tree["left"]) >= 0).sum() for tree in json.loads(Path("model.json").read_text())["trees"]]
    )
    assert splits / 2 < choice.call_args.args[3] < 2 * splits
