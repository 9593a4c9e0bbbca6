"""Every step of Pairs, with three kinds of key, few and many of them, on small and large tables."""

import operator
import os
import statistics
import tempfile
import zlib
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import mapfold as mf
from benchmarks.harness import (
    SCALING,
    in_child,
    one_core,
    peak_megabytes,
    race,
    ratio,
    row,
    scaling,
    seconds,
    table,
    timed,
)
from benchmarks.mapreduce import duck

SIZES = (100_000, 20_000_000)
CASES = list(product(("Integer", "Text", "Two columns"), ("few", "many")))
HEADINGS = [f"{kind}, {number}" for kind, number in CASES]
AGGREGATES = {"total": ("amount", "sum"), "least": ("amount", "min"), "typical": ("size", "mean"), "rows": "count"}


def tables(rows, kind, number):
    """Facts, a table with a row for each key, and the key's columns. There are 1,000 keys, or one for ten rows."""
    random, count = np.random.default_rng(0), 1000 if number == "few" else rows // 10
    ids = random.choice(10**10, count, replace=False)
    texts = pa.array([f"user{id}" for id in ids.tolist()], pa.large_string())
    keys = {
        "Integer": {"id": ids},
        "Text": {"id": texts},
        "Two columns": {"id": texts.take(np.arange(count) // 10), "year": 2000 + np.arange(count) % 10},
    }[kind]
    facts = pa.table(keys).take(random.integers(0, count, rows))
    facts = facts.append_column("amount", [random.random(rows)]).append_column("size", [random.integers(0, 4, rows)])
    return facts, pa.table({**keys, "region": random.integers(0, 50, count)}), list(keys)


def pairs_of(source, key, value):
    return mf.Pairs.from_table(source, key if len(key) > 1 else key[0], value)


def assert_alike(ours, theirs):
    assert (len(ours), ours.num_columns) == (len(theirs), theirs.num_columns)
    for own, other in zip(ours.columns, theirs.columns, strict=True):
        if pa.types.is_floating(own.type):
            np.testing.assert_allclose(own, other, rtol=1e-9)
        else:
            assert other.cast(own.type).equals(own)


def without_views(found):
    kinds = (pa.large_string() if kind == pa.string_view() else kind for kind in found.schema.types)
    return found.cast(pa.schema(zip(found.column_names, kinds, strict=True)))


def in_one_order(results):
    for name in results.keys() - {"Mapfold"}:
        assert_alike(results["Mapfold"], results[name])


def in_order_of_keys(width, results):
    """SQL does not fix the order of equal keys."""
    in_one_order({name: found.select(range(width)) for name, found in results.items()})
    in_any_order(results)


def in_any_order(results):
    import polars as pl

    names = results["Mapfold"].column_names
    assert len({pl.from_arrow(found.rename_columns(names)).hash_rows().sum() for found in results.values()}) == 1


def beside_the_faster(contenders, check):
    """Mapfold's time, and the faster peer's. A peer that takes half as long again as the other is run only once."""
    with one_core():
        firsts = {name: timed(call) for name, call in contenders.items()}
        check({name: without_views(found) for name, (_, found) in firsts.items()})
        times = {name: [spent] for name, (spent, _) in firsts.items()}
        del firsts
        too_slow = max(1.5 * min(times["DuckDB"] + times["Polars"]), 1)
        for name in [name for name in times if name == "Mapfold" or times[name][0] < too_slow] * 2:
            times[name].append(timed(contenders[name])[0])
    return statistics.median(times.pop("Mapfold")), min(map(statistics.median, times.values()))


def contests(facts, regions, key):
    """For each verb, its call in Mapfold, its query in DuckDB, its call in Polars, and the check of their results."""
    import polars as pl

    frame, other, columns = pl.from_arrow(facts), pl.from_arrow(regions), ", ".join(key)
    amounts, sizes = partial(pairs_of, facts, key, "amount"), partial(pairs_of, facts, key, "size")
    join = f"SELECT {columns}, amount, region FROM facts JOIN regions USING ({columns})"
    amount, size = pl.col("amount"), pl.col("size")

    def joined():
        return amounts().join(pairs_of(regions, key, "region"))

    return {
        "`fold`": (
            lambda: amounts().fold("sum").to_arrow(),
            f"SELECT {columns}, sum(amount) FROM facts GROUP BY ALL ORDER BY {columns}",
            lambda: frame.group_by(key).agg(amount.sum()).sort(key),
            in_one_order,
        ),
        "`fold`, four aggregates": (
            lambda: pairs_of(facts, key, None).fold(AGGREGATES).to_arrow(),
            f"SELECT {columns}, sum(amount), min(amount), avg(size), count(*) FROM facts GROUP BY ALL ORDER BY ALL",
            lambda: frame.group_by(key).agg(amount.sum(), amount.min().alias("least"), size.mean(), pl.len()).sort(key),
            in_one_order,
        ),
        "`distinct`": (
            lambda: sizes().distinct().to_arrow(),
            f"SELECT DISTINCT {columns}, size FROM facts ORDER BY ALL",
            lambda: frame.select(*key, size).unique().sort([*key, "size"]),
            in_one_order,
        ),
        "`sort`": (
            lambda: amounts().sort().to_arrow(),
            f"SELECT {columns}, amount FROM facts ORDER BY {columns}",
            lambda: frame.select(*key, amount).sort(key),
            partial(in_order_of_keys, len(key)),
        ),
        "`top`": (
            lambda: amounts().top(100).to_arrow(sort=False),
            f"SELECT {columns}, amount FROM facts ORDER BY amount DESC LIMIT 100",
            lambda: frame.select(*key, amount).top_k(100, by=amount).sort(amount, descending=True),
            in_one_order,
        ),
        "`join`": (
            lambda: joined().to_arrow(),
            f"{join} ORDER BY {columns}",
            lambda: frame.select(*key, amount).join(other, key).sort(key),
            partial(in_order_of_keys, len(key)),
        ),
        "`join`, unsorted": (
            lambda: joined().to_arrow(sort=False),
            join,
            lambda: frame.select(*key, amount).join(other, key),
            in_any_order,
        ),
    }


def beside_peers(sizes=SIZES):
    """From an Arrow table to a sorted one, on one core: Mapfold's time, and its speed beside the faster peer."""
    for rows in sizes:
        cells = {}
        for case in CASES:
            facts, regions, key = tables(rows, *case)
            database = duck().register("facts", facts).register("regions", regions)
            for verb, (ours, query, theirs, check) in contests(facts, regions, key).items():
                contenders = {
                    "Mapfold": ours,
                    "DuckDB": lambda query=query, database=database: database.sql(query).to_arrow_table(),
                    "Polars": lambda theirs=theirs: theirs().to_arrow(compat_level=newest_arrow()),
                }
                cells.setdefault(verb, []).append(beside_the_faster(contenders, check))
        table(f"{rows:,} rows", *HEADINGS, "Geometric mean")
        for verb, times in cells.items():
            mean = statistics.geometric_mean(peer / own for own, peer in times)
            row(verb, *(f"{seconds(own)}, {ratio(peer / own)}" for own, peer in times), ratio(mean))


def newest_arrow():
    """With this, Polars hands its texts over without a copy."""
    import polars as pl

    return pl.CompatLevel.newest()


def sums_of_groups(keys, offsets, values):
    return keys, np.add.reduceat(values, offsets[:-1])


def other_steps(sizes=SIZES):
    """The other steps, on one core, each with a count of its outcome: nanoseconds for a row."""
    with tempfile.TemporaryDirectory() as folder:
        steps = {
            "`map`": lambda pairs: pairs.map(lambda key, value: [(key, -value)]).keep(),
            "`map_values`": lambda pairs: pairs.map_values(abs).keep(),
            "`filter`": lambda pairs: pairs.filter(lambda _, value: value < 0.5).keep(),
            "`count_by`": lambda pairs: pairs.count_by(lambda key, _: [key]),
            "`fold` by a function": lambda pairs: pairs.fold(operator.add),
            "`compress`": lambda pairs: pairs.compress(lambda key, values: [(key, sum(values))]),
            "`collate`, `reduce`": lambda pairs: pairs.collate().reduce(lambda key, values: [(key, sum(values))]),
            "`collate`, `reduce_batches`": lambda pairs: pairs.collate().reduce_batches(sums_of_groups),
            "`collate`, `sort_values`": lambda pairs: pairs.collate().sort_values().reduce_batches(sums_of_groups),
            "`aggregate`": lambda pairs: pairs.aggregate(),
            "`map_batches`": lambda pairs: pairs.map_batches(lambda keys, values: (keys, -values)).keep(),
            "`map_tables`": lambda pairs: pairs.map_tables(lambda rows: rows.filter(pc.less(rows[-1], 0.5))).keep(),
            "`key_by`": lambda pairs: pairs.key_by("amount").keep(),
            "`sort` by a column": lambda pairs: pairs.sort("amount", reverse=True),
            "`add`, `gather`": lambda pairs: pairs.add(pairs).gather(),
            "`write_parts`": lambda pairs: pairs.write_parts(f"{folder}/parts") or pairs,
        }
        for rows in sizes:
            cells = {}
            for case in CASES:
                facts, _, key = tables(rows, *case)
                calls = {name: partial(counted, step, facts, key) for name, step in steps.items()}
                # The smallest size has warmed the kernels for the others.
                for name, spent in race(calls, all_gave_pairs if rows == min(sizes) else None).items():
                    cells.setdefault(name, []).append(spent / rows * 1e9)
            table(f"{rows:,} rows", *HEADINGS, "Two columns beside text")
            for name, times in cells.items():
                row(name, *(f"{own:.0f}" for own in times), ratio(min(times[2] / times[4], times[3] / times[5])))


def counted(step, facts, key):
    return step(pairs_of(facts, key, "amount")).count()


def all_gave_pairs(counts):
    assert counts["`count_by`"] == counts["`fold` by a function"] == counts["`collate`, `reduce`"]
    assert counts["`map`"] == counts["`aggregate`"] == counts["`key_by`"] == counts["`add`, `gather`"] / 2


def shop(folder, rows, customers):
    """Orders and their customers, as Parquet. Each has columns that the query does not use."""
    random = np.random.default_rng(0)
    notes, countries = (
        pa.array([f"{word} {n}" for n in range(count)]) for word, count in (("note", 1000), ("land", 50))
    )
    orders = {
        "order": np.arange(rows),
        "customer": random.integers(0, customers, rows),
        "year": random.integers(2015, 2025, rows),
        "product": random.zipf(1.3, rows) % 10_000,
        "amount": random.integers(100, 100_000, rows) / 100,
        "note": notes.take(random.integers(0, len(notes), rows)),
    }
    people = {
        "customer": random.permutation(customers),
        "name": [f"customer {n}" for n in range(customers)],
        "country": countries.take(random.integers(0, len(countries), customers)),
    }
    paths = f"{folder}/orders.parquet", f"{folder}/customers.parquet"
    for path, columns in zip(paths, (orders, people), strict=True):
        pq.write_table(pa.table(columns), path)
    return paths


def by_country(orders, customers):
    joined = mf.Pairs.from_table(orders, "customer").join(mf.Pairs.from_table(customers, "customer"))
    aggregates = {"revenue": ("amount", "sum"), "typical": ("amount", "mean"), "products": ("product", "distinct")}
    return joined.key_by(["country", "year"]).fold({**aggregates, "orders": "count"})


def join_with_aggregates(sizes=SIZES):
    """Orders join their customers; then a sum, a mean, a distinct count and a count. Parquet to a table, one core."""
    import polars as pl

    def with_duckdb(*paths):
        query = """SELECT country, year, sum(amount), avg(amount), count(DISTINCT product), count(*)
            FROM read_parquet(?) JOIN read_parquet(?) USING (customer) GROUP BY ALL ORDER BY ALL"""
        return duck().sql(query, params=list(paths)).to_arrow_table()

    def with_polars(orders, customers):
        amount, key = pl.col("amount"), ["country", "year"]
        groups = pl.scan_parquet(orders).join(pl.scan_parquet(customers), "customer").group_by(key)
        totals = groups.agg(amount.sum(), amount.mean().alias("typical"), pl.col("product").n_unique(), pl.len())
        return totals.sort(key).collect(engine="streaming").to_arrow()

    table("Orders", "Customers", "Mapfold", "DuckDB", "Polars", "Ratio to the faster")
    for rows, share in product(sizes, (1000, 10)):
        with tempfile.TemporaryDirectory() as folder:
            paths = shop(folder, rows, rows // share)
            calls = (lambda *paths: by_country(*paths).to_arrow(), with_duckdb, with_polars)
            times = race({name: partial(call, *paths) for name, call in zip(NAMES, calls, strict=True)}, in_one_order)
            best = min(times["DuckDB"], times["Polars"])
            row(f"{rows:,}", f"{rows // share:,}", *map(seconds, times.values()), ratio(best / times["Mapfold"]))


def digest_of(path):
    return zlib.crc32(Path(path).read_bytes())


def revenue_by(key, orders, _):
    return mf.Pairs.from_table(orders, key, ["amount"]).fold({"revenue": ("amount", "sum")})


def joined_orders(orders, customers):
    return mf.Pairs.from_table(orders, "customer", "amount").join(mf.Pairs.from_table(customers, "customer", "country"))


def written(query, paths, folder):
    query(*paths).write_parts(folder)
    return zlib.crc32(repr([digest_of(part) for part in sorted(Path(folder).iterdir())]).encode())


QUERIES = {
    "Sum by product and year": partial(revenue_by, ["product", "year"]),
    "Sum by customer": partial(revenue_by, "customer"),
    "Sum by customer and year": partial(revenue_by, ["customer", "year"]),
    "Join": joined_orders,
    "Join with aggregates": by_country,
}


def two_cores():
    """20M orders and 2M customers, from Parquet to a folder of Parquet parts."""
    table(*SCALING)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as small:
        paths, few = shop(folder, 20_000_000, 2_000_000), shop(small, 2_000_000, 200_000)

        def setup(query, paths):
            return partial(written, query, paths, mf.world().broadcast(f"{folder}/{os.getpid()}"))

        for name, query in QUERIES.items():
            scaling(name, partial(setup, query, paths), partial(setup, query, few))


def out_of_core():
    """The same with 40M orders and 4M customers, which is 640 MB or more in the columns used, on one thread."""

    def job(query, paths, few, folder, memory):
        with mf.options(threads=1, memory=memory):
            written(query, few, folder)
            return *timed(lambda: written(query, paths, folder)), peak_megabytes()

    table("Work", "In memory", "With a budget of 64 MB", "Slower by", "Peak memory, of 464 MB allowed")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as small:
        inputs = shop(folder, 40_000_000, 4_000_000), shop(small, 500_000, 50_000), f"{folder}/parts"
        for name, query in list(QUERIES.items())[2:]:  # the first two hold little
            runs = [[in_child(partial(job, query, *inputs, memory)) for _ in range(3)] for memory in ("16G", "64M")]
            assert len({digest for own in runs for _, digest, _ in own}) == 1, "the results differ"
            (whole, *_), (spilled, _, peak) = np.median(runs, axis=1)
            row(name, seconds(whole), seconds(spilled), ratio(spilled / whole), f"{peak:.0f} MB")


NAMES = ("Mapfold", "DuckDB", "Polars")
BENCHMARKS = (beside_peers, other_steps, join_with_aggregates, two_cores, out_of_core)
