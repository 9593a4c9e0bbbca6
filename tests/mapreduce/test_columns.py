"""Pairs of several columns: their names, what batch functions get, and what a join reads and sends."""

import datetime
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import RANKS, data

import mapfold as mf
from mapfold.mapreduce.columns.column import objects
from mapfold.mapreduce.columns.keys import canonical, hash_keys


@pytest.fixture
def shop(file):
    file("orders.csv", "customer,name,year,amount\n1,tea,2020,5\n2,jam,2020,\n1,jam,2021,7.5\n9,tea,2021,1\n")
    file("customers.csv", "Customer;name;country\n1;Ada;UK\n2;Bo;SE\n3;Cy;SE\n")
    return lambda how="inner": mf.Pairs.from_table("orders.csv", "customer").join(
        mf.Pairs.from_table("customers.csv", "customer"), how
    )


def test_a_joined_table_has_the_columns_of_both_sides(run, shop):
    run(lambda: shop("outer").write("joined.csv"))
    assert Path("joined.csv").read_text().splitlines() == [
        "customer,name,year,amount,name_right,country",
        *("1,tea,2020,5,Ada,UK", "1,jam,2021,7.5,Ada,UK", "2,jam,2020,,Bo,SE", "3,,,,Cy,SE", "9,tea,2021,1,,"),
    ]


def test_objects_that_were_joined_have_their_columns_though_none_matched(run):
    def main():
        left, right = (mf.Pairs.from_items({key: {name: [key], "n": key}}) for key, name in ((1, "a"), (2, "b")))
        return left.join(right, "outer").to_arrow().to_pydict(), left.join(right).to_arrow().column_names

    table, names = run(main)
    assert table == {"key": [1, 2], "a": [[1], None], "n": [1, None], "b": [None, [2]], "n_right": [None, 2]}
    assert names == list(table)


def test_a_join_with_aggregates_from_file_to_file(run, shop):
    spec = {"revenue": ("Amount", "sum"), "buyers": ("name_right", "distinct"), "first": ("name", "min"), "n": "count"}
    run(lambda: shop("left").key_by(["country", "year"]).fold(spec).sort("revenue", reverse=True).write("out.csv"))
    assert Path("out.csv").read_text().splitlines() == [
        "country,year,revenue,buyers,first,n",
        *("UK,2021,7.5,1,jam,1", "UK,2020,5,1,tea,1", ",2021,1,0,tea,1", "SE,2020,,1,jam,1"),
    ]


def test_a_public_table_aggregates_as_in_pandas(run):
    frame = pd.read_csv(path := data("tables/housing.csv"))
    key = ["ocean_proximity", "housing_median_age"]
    spec = {how: ("total_bedrooms", how) for how in ("sum", "min", "max", "mean", "count")}
    found = run(lambda: mf.Pairs.from_table(path, key).fold({**spec, "n": ("households", "distinct")}).to_pandas())
    expected = frame.groupby(key).agg(**spec, n=("households", "nunique")).reset_index()
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


@pytest.mark.parametrize("tasks", [1, 2])
@pytest.mark.parametrize("how", ["min", "max"])
def test_text_and_bytes_have_no_extreme_however_they_are_batched(tasks, how):
    pairs = mf.Pairs.from_tasks(tasks).map(lambda n, _: [("key", {"cell": cell}) for cell in ["b", b"a"][n::tasks]])
    with pytest.raises(mf.InputError, match=r"'cell' mixes types \(bytes and str\)"):
        pairs.fold({"extreme": ("cell", how)}).collect()


def test_a_join_reads_only_the_columns_that_are_used():
    pq.write_table(pa.table({"k": [1, 2], "x": [3, 4], "unused": [5, 6]}), "left.parquet")
    pq.write_table(pa.table({"k": [1, 2], "group": [0, 0], "unused": [7, 8]}), "right.parquet")
    read = pq.ParquetFile.read_row_group
    with mock.patch.object(pq.ParquetFile, "read_row_group", autospec=True, side_effect=read) as reads:
        joined = mf.Pairs.from_table("left.parquet", "k").join(mf.Pairs.from_table("right.parquet", "k"))
        assert joined.key_by("group").fold({"x": ("x", "sum")}).collect() == [(0, {"x": 7})]
    assert {name for call in reads.call_args_list for name in call.args[2]} == {"k", "x", "group"}


def test_the_large_side_of_a_join_stays_where_it_is_and_a_hot_key_is_spread():
    keys = np.where(np.arange(400_000) % 10, 7, np.arange(400_000))

    @mf.toolkit.job(mf.toolkit.Options)
    def join(_):
        joined = mf.Pairs.from_arrays(keys, keys).join(mf.Pairs.from_arrays(np.arange(999), np.arange(999)), "left")
        sizes = []
        joined.map_batches(lambda keys, _: sizes.append(len(keys))).count()
        return mf.Result.from_table({"rows": mf.world().allgather(sum(sizes))})

    def main(limit):
        with mock.patch("mapfold.mapreduce.joins.join.HELD_BYTES", limit):
            result = join()
        return result.stats["bytes_sent"], result.to_arrow()["rows"].to_pylist()

    (broadcast_bytes, rows), (shuffled_bytes, loads) = RANKS[2](main, 1 << 20), RANKS[2](main, 1 << 13)
    assert broadcast_bytes < 200_000 < 1_000_000 < shuffled_bytes
    assert sum(rows) == sum(loads) == len(keys) and max(loads) < 0.6 * len(keys)


def test_batch_functions_take_and_return_columns():
    seen = []

    def look(keys, values):
        seen.extend([keys.columns, values.names, values["x"], list(keys), keys[-1], values[values["x"] > 1].tolist()])
        values["twice"] = 2 * values["x"]
        return keys.columns[::-1], values

    pairs = mf.Pairs.from_arrays([("a", 1), ("b", 2)], [{"x": 1}, {"x": 2}])
    assert pairs.map_batches(look).collect() == [((1, "a"), {"x": 1, "twice": 2}), ((2, "b"), {"x": 2, "twice": 4})]
    (texts, numbers), names, column, *as_rows = seen
    assert (type(texts), type(numbers), names, type(column)) == (pa.LargeStringArray, np.ndarray, ["x"], np.ndarray)
    assert as_rows == [[("a", 1), ("b", 2)], ("b", 2), [{"x": 2}]]


@pytest.mark.parametrize(
    "function",
    [
        lambda table: pl.from_arrow(table).with_columns(pl.col("v") * 2),
        lambda table: table.to_pandas().eval("v = v * 2").set_index("k"),
        lambda table: {"k": table["k"], "v": table["v"].to_numpy() * 2},
    ],
    ids=["Polars", "pandas", "dict"],
)
def test_map_tables_takes_any_table_back(function):
    mapped = mf.Pairs.from_table({"k": ["b", "a"], "v": [1, 2]}, "k", "v").map_tables(function)
    assert mapped.to_arrow().to_pydict() == {"k": ["a", "b"], "v": [4, 2]}


def test_a_shared_table_keeps_tuples_in_columns(run):
    def main():
        table = mf.SharedTable("sum", 3)
        table.update_many((np.array([1, 1, 2]), pa.array(["a", "a", "b"])), (np.array([1, 2, 3]), np.ones(3)))
        table.update((2, "b"), (1, 0.5))
        found = table.get_many([(2, "b"), (1, "a")])
        return [column.tolist() for column in found.columns], table[1, "a"], table.contains_many([(1, "b")]).tolist()

    assert run(main) == ([[4, 3], [1.5, 2.0]], (3, 2.0), [False])


def test_none_in_the_place_of_a_tuple_stays_apart_from_a_tuple_of_none(run):
    keys = [("a", None), ("a", (None, None)), ("a", (1, 2))]

    def main():
        pairs = mf.Pairs.from_items((key, 1) for key in keys)
        steps = pairs.fold("sum", 1), pairs.distinct(1), pairs.sort(), pairs.collate(1).reduce(lambda k, v: [(k, *v)])
        return [step.collect() for step in steps], pairs.aggregate(1).join(pairs, partitions=7).count()

    assert run(main) == ([[(key, 1) for key in keys]] * 4, 3)


def test_top_by_columns_puts_none_last_and_sort_keeps_rows_of_arrays(run):
    table = {"a": [9, 1, 1], "b": [1, None, 3]}
    assert run(lambda: mf.Pairs.from_table(table).top(2, ["a", "b"]).to_arrow()["b"].to_pylist()) == [1, 3]
    rows = mf.Pairs.from_arrays([1, 2], np.array([[3, 4], [1, 2]])).sort(sum)
    assert rows.map_batches(lambda keys, values: (keys, values.sum(axis=1))).collect(sort=False) == [(2, 3), (1, 7)]


def test_a_name_that_mapfold_makes_up_never_hides_a_users():
    table = {"key": ["a", "a", "b"], "v": [2, 3, 4]}
    rows = mf.Pairs.from_table(table)
    for pairs in (rows, rows.map(lambda *pair: [pair])):
        assert pairs.key_by("key").fold({"v": ("v", "sum")}).collect() == [("a", {"v": 5}), ("b", {"v": 4})]
    left, right = (
        mf.Pairs.from_table(own, "k") for own in ({"k": [1], "a": [2]}, {"k": [1], "a": [3], "a_right": [4]})
    )
    assert left.join(right).key_by("a_right", "a_right_right").collect() == [(4, 3)]


def test_a_step_that_changes_nothing_keeps_nanoseconds_and_the_repeated_hour(run):
    table = pa.table(
        {
            "k": pa.array([1699162200, 1699165800, 0], pa.timestamp("s", "America/New_York")),
            "took": pa.array([1500, 1700, 3000], pa.duration("ns")),
            "at": pa.array([1500, None, 2000], pa.timestamp("ns")),
        }
    )

    def main():
        same = (pairs := mf.Pairs.from_table(table, "k")).filter(lambda *_: True)
        totals = same.map(lambda _, row: [(0, row)]).fold({"sum": ("took", "sum"), "mean": ("took", "mean")})
        return same.to_arrow(sort=False), same.fold("count").count(), pairs.join(same).count(), totals.to_arrow()

    written, keys, matches, totals = run(main, split_bytes=20)
    assert written.rename_columns(table.column_names).cast(table.schema) == table and keys == matches == 3
    assert [totals[name].cast(pa.int64())[0].as_py() for name in ("sum", "mean")] == [6200, 2066]


def test_rows_are_distinct_and_an_empty_result_has_their_columns(run):
    def main():
        rows = mf.Pairs.from_table({"g": [1, 1, 1], "c": [2, None, 2], "t": ["x", "y", "x"]}, "g")
        return (
            rows.distinct().collect(),
            rows.filter(lambda *_: False).to_arrow().column_names,
            rows.top(1, "c").count(),
        )

    assert run(main) == ([(1, {"c": None, "t": "y"}), (1, {"c": 2, "t": "x"})], ["key", "c", "t"], 1)


def changes_a_row(keys, values):
    for row in values.columns[0]:
        row["year"] += 1
    return keys, values.columns[0]


def moments(zone):
    return mf.Pairs.from_items({datetime.datetime(2020, 1, 1, tzinfo=zone): 1})


def test_restored_pairs_have_the_names_and_the_order_that_were_saved(shop):
    def main():
        pairs = mf.Pairs.from_items([])
        if not mf.restore({"pairs": pairs}):
            mf.checkpoint({"pairs": (pairs := shop().sort("amount", reverse=True))}, is_done=True)
        return pairs.to_arrow()

    fresh, restored = (RANKS[size](main, checkpoint="ck") for size in (1, 3))
    assert restored == fresh and fresh["amount"].to_pylist() == [7.5, 5, None]


def test_the_hashes_of_tuples_are_those_that_checkpoints_were_saved_with():
    keys = [(1, "a"), (None, "b"), (2, None)]
    released = [9006700407025659623, 14720772987182732977, 14088941239336543930]
    assert hash_keys(canonical(objects(keys))).tolist() == hash_keys(objects([*keys, 0]))[:3].tolist() == released


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda p: p.key_by("contry"), "no column 'contry' for key_by.*did you mean 'country'"),
        (lambda p: p.fold({"n": ("amont", "sum")}), "no column 'amont' for fold.*did you mean 'amount'"),
        (lambda p: p.fold({"n": "sum"}), r"give each aggregate a name and \(column, how\)"),
        (lambda p: p.fold({"n": ("amount", "median")}), "median"),
        (lambda p: p.fold({"n": ("country", "sum")}), "cannot take the sum of the column 'country'"),
        (lambda p: p.map_tables(lambda table: table.select(["year"])).count(), "give map_tables another with key="),
        (lambda p: p.map_batches(changes_a_row).count(), "changed a row"),
        (lambda _: moments(None).join(moments(datetime.UTC)), "times with a zone"),
        (lambda p: p.key_by("year").fold("sum").count(), "cannot add dicts"),
        (lambda p: p.sort(["year", "name"], [True, False]), "reverse must be True or False"),
        (lambda p: p.key_by(["year"]).join(p.key_by(["year", "name"])).count(), "tuples of 1"),
        (lambda p: p.map_tables(len).count(), "must return a table"),
        (lambda p: p.count_by(lambda _, value: "tea"), "give a list of keys"),
        (lambda p: p.key_by(["year", "country"]).join(p.key_by(["country", "year"])).count(), "in column 1 of its"),
        (lambda p: p.key_by("name").join(mf.Pairs.from_items({datetime.date.min: 1})).count(), "nothing could match"),
    ],
)
def test_a_slip_is_named(shop, slip, message):
    with pytest.raises(mf.InputError, match=message):
        slip(shop())
