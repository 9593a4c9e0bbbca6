import datetime
import json
import re
from itertools import combinations
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RANKS, data, mapfold

import mapfold as mf
from mapfold.runtime.arrays import read_only
from mapfold.trees.data.bins import MISSING_BIN, bin_values, column_edges, few_values
from mapfold.trees.growing import grower, level_search


def fit(x, y, **options):
    x = np.array(x, float).reshape(len(y), -1)
    return mf.fit_tree(x, y, **{"task": "regression", "min_leaf": 1, **options})


def saved(model):
    model.save("model.json")
    return json.loads(Path("model.json").read_text())["trees"][0]


def naive_predictions(x, y, weights, depth, min_leaf):
    """Tries every split, with missing values on either side. `y` has a column for each output."""

    def error(rows):
        return (weights[rows] @ (y[rows] - np.average(y[rows], 0, weights[rows])) ** 2).sum()

    best = None
    for column in x.T if depth and np.ptp(y, axis=0).any() else ():
        for value in np.unique(column[~np.isnan(column)]):
            for left in (column <= value, ~(column > value)):
                if min(left.sum(), (~left).sum()) >= min_leaf and (
                    best is None or error(left) + error(~left) < best[0] - 1e-12
                ):
                    best = error(left) + error(~left), left
    predictions = np.tile(np.average(y, 0, weights), (len(y), 1))
    for side in (best[1], ~best[1]) if best else ():
        predictions[side] = naive_predictions(x[side], y[side], weights[side], depth - 1, min_leaf)
    return predictions


@settings(max_examples=60)
@given(
    st.integers(1, 60),
    st.integers(1, 10),
    st.integers(0, 4),
    st.integers(1, 4),
    st.booleans(),
    st.sampled_from([None, 2, 4]),
    st.booleans(),
    st.sampled_from([0, 12, 512]),
    st.integers(0, 2**32),
)
def test_a_tree_matches_a_naive_twin(run, count, width, depth, min_leaf, gaps, classes, weighted, small, seed):
    """`small` moves the line between the levels that all ranks share and the subtrees that one finishes."""
    random = np.random.default_rng(seed)
    x = np.where(random.random((count, width)) < 0.2 * gaps, np.nan, random.integers(0, 9, (count, width)))
    y = random.integers(0, classes, count) if classes else random.normal(size=count)
    weights = random.random(count) + 0.1 if weighted or classes else None  # classes would tie without them
    depth = min(depth, 1) if classes and min_leaf == 1 else depth
    options = {
        "max_depth": depth,
        "min_leaf": min_leaf,
        "weight": weights,
        "task": "classification" if classes else "regression",
    }

    def main():
        with mock.patch.multiple(grower, _LEAST_SMALL=small, _TINY=small):
            model = fit(x, y, **options)
        return model.predict_proba(x) if classes else model.predict(x)[:, None]

    outputs = y[:, None] == np.unique(y) if classes else y[:, None]
    expected = naive_predictions(x, outputs * 1.0, np.ones(count) if weights is None else weights, depth, min_leaf)
    np.testing.assert_allclose(run(main, split_bytes=600), expected, atol=1e-9)


@given(st.integers(2, 7), st.sampled_from([40, 6000]), st.integers(0, 2**32))
def test_categories_split_into_the_best_two_sets(count, rows, seed):
    random = np.random.default_rng(seed)
    names = random.choice([*"abcdefg"[:count], None], rows)
    y = random.normal(size=rows) + pd.Series(names).map(
        dict(zip("abcdefg", random.normal(size=7), strict=True))
    ).fillna(0)
    sides = (
        np.isin(names.astype(str), side) for n in range(1, count + 1) for side in combinations("abcdefg"[:count], n)
    )
    least = min(((y - y.groupby(side).transform("mean")) ** 2).sum() for side in sides)
    model = mf.fit_tree({"name": list(names)}, y, max_depth=1, min_leaf=1)
    assert ((model.predict({"name": list(names)}) - y) ** 2).sum() == pytest.approx(least)


@given(
    st.lists(st.floats(allow_infinity=False) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=400),
    st.integers(2, 255),
)
def test_binning_matches_a_search(values, bins):
    values = np.array(values)
    edges, binned = column_edges(values, few_values(values), bins), np.empty((len(values), 1), np.uint8)
    bin_values(read_only(values[:, None]), edges[None], binned, np.empty((1, len(values)), np.uint8), 0)
    assert binned[:, 0].tolist() == np.where(np.isnan(values), MISSING_BIN, np.searchsorted(edges, values)).tolist()
    distinct, used = (len(np.unique(array[~np.isnan(values)])) for array in (values, binned))
    assert used == distinct if distinct <= bins else used <= bins


@pytest.mark.parametrize("x", [(1e-9, 3e-9), (1700000001, 1700000002), (1.0, np.nextafter(1, 2)), (-1.7e308, 1.7e308)])
def test_close_values_are_told_apart(run, x):
    assert run(lambda: fit(x, [0, 1]).predict(np.array(x)[:, None]).tolist()) == [0, 1]


def test_missing_values_learn_their_side(run, file):
    path = file("t.csv", "x,y\n1,3\n2,3\n8,7\n9,7\nNA,3\n,3\n")
    found = run(lambda: mf.fit_tree(path, "y", task="regression", min_leaf=1, max_depth=1).predict(path).tolist())
    assert found == [3, 3, 7, 7, 3, 3]


@pytest.mark.parametrize("copies", [1, 3000])
@pytest.mark.parametrize(
    "y", [[1e-3, 2e-3, 3e-3, 4e-3, 1e30], [1e15 + n for n in range(5)], [n * 1e-300 for n in range(5)]]
)
def test_no_scale_offset_or_outlier_blurs_the_targets(y, copies):
    assert fit(np.tile(range(5), copies), np.tile(y, copies)).predict(np.arange(5)[:, None]).tolist() == y


def test_means_beside_an_outlier_keep_their_digits():
    y = np.append(np.random.default_rng(0).random(20_000), 1e30)
    assert fit(y > 1, y, max_depth=1).predict([[0]])[0] == pytest.approx(y[:-1].mean(), rel=1e-13)


@pytest.mark.parametrize("names", [("red", "blue"), ("blue", "red")])
def test_an_unseen_category_follows_the_larger_child(run, names):
    table = {"colour": [names[0]] * 8 + [names[1]] * 2, "y": [10] * 8 + [0] * 2}
    new = {"colour": ["green", names[1].upper()]}
    assert run(lambda: mf.fit_tree(table, "y", task="regression", min_leaf=1).predict(new).tolist()) == [10, 0]


def test_a_boolean_finds_its_category_beside_that_of_the_number_1():
    model = mf.fit_tree({"x": ["a", "True", "1"], "y": [0.5, 1.5, 2.5]}, "y", min_leaf=1)
    assert model.predict({"x": [True]}).tolist() == [1.5]
    assert model.predict({"x": [1, True]}).tolist() == [2.5, 1.5]


def test_more_categories_than_bins_are_told_apart():
    codes = np.random.default_rng(0).zipf(1.2, 20_000) % 900
    table = {"code": [f"c{code}" for code in codes], "y": codes % 7 * 1.5}
    assert mf.fit_tree(table, "y", max_depth=5).score(table)["r2"] > 0.99


def test_a_value_too_rare_for_the_sample_gets_its_own_split():
    x = np.zeros(400_000)
    x[[5, 200_000, 399_999]] = 1, 2, 3
    assert fit(x, x * 1.5).predict([[0], [1], [2], [3]]).tolist() == [0, 1.5, 3, 4.5]


@pytest.mark.parametrize("kind", ["tree", "forest", "boosted"])
def test_ranks_that_lack_a_class_or_any_rows(file, kind):
    path = file("t.csv", "x,y\n1,A\n2,A\n3,B\n4,C\n")
    found = RANKS[7](
        lambda: (
            mf.fit_tree(path, "y", min_leaf=1, kind=kind, trees=None if kind == "tree" else 15)
            .predictions(path)
            .to_arrow()
        ),
        split_bytes=4,
    )
    assert found.column_names == ["prediction", "probability_A", "probability_B", "probability_C"]
    assert found["prediction"].to_pylist() == ["A", "A", "B", "C"]


def test_a_weight_counts_as_copies_do():
    random = np.random.default_rng(0)
    x, y, copies = random.integers(0, 50, (9000, 3)), random.random(9000), random.integers(0, 4, 9000)
    options = {"kind": "boosted", "trees": 3, "max_depth": 3, "l2": 5, "min_gain": 0}
    expected = fit(x.repeat(copies, axis=0), y.repeat(copies), **options).predict(x)
    np.testing.assert_allclose(fit(x, y, weight=copies, **options).predict(x), expected, rtol=1e-9)


def test_equal_gains_go_to_the_earlier_column_on_any_ranks(file):
    path = file("t.csv", "a,b,y\n" + "".join(f"{x},{x},{5 * (x > 3)}\n" for x in range(1, 9)))
    for size in (1, 2, 3, 7):
        RANKS[size](
            lambda o: mf.fit_tree(path, "y", task="regression", min_leaf=1).save(o), f"{size}.json", split_bytes=12
        )
    assert len({path.read_bytes() for path in Path().glob("*.json")}) == 1
    tree = json.loads(Path("7.json").read_text())["trees"][0]
    assert (tree["feature"], tree["threshold"][0], tree["value"]) == ([0, -1, -1], 3.5, [[25 / 8], [0], [5]])


def test_both_stopping_rules():
    x, y = range(8), [0, 0, 1, 1, 10, 10, 11, 11]  # the lower splits each cut the mean squared error by 1/8
    assert saved(fit(x, y, min_gain=0.125))["rows"] == [8, 4, 4, 2, 2, 2, 2]
    assert saved(fit(x, y, min_gain=0.126))["rows"] == saved(fit(x, y, min_leaf=3))["rows"] == [8, 4, 4]


@pytest.mark.parametrize("kind", ["tree", "forest", "boosted"])
@pytest.mark.parametrize("target", ["median_house_value", "ocean_proximity"])
def test_the_same_bytes_on_any_ranks_threads_files_and_budget(file, kind, target):
    header, *lines = data("tables/housing.csv").read_text().splitlines(keepends=True)
    whole = file("all.csv", header + "".join(lines))
    parts = [file(f"{start:05}.csv", header + "".join(lines[start : start + 9000])) for start in (0, 9000, 18000)]

    def main(source, name, kept):
        with mock.patch.object(level_search, "_KEPT_BYTES", kept):  # without room, nothing comes by subtraction
            mf.fit_tree(source, target, kind=kind, trees=None if kind == "tree" else 2).save(name)

    for size, threads, source, kept in (
        (1, 1, whole, 0),
        (1, 2, parts, 1 << 26),
        (2, 1, whole, 1 << 26),
        (3, 2, parts, 99_000),
        (7, 1, whole, 1 << 26),
    ):
        RANKS[size](main, source, f"{size}{threads}.json", kept, threads=threads)
    assert len({path.read_bytes() for path in Path().glob("*.json")}) == 1


def test_the_commands_match_columns_by_name(file):
    file("train.csv", "Name,Size,Age,Price\np,1,5,10.5\nq,2,5,20.5\nr,2,9,30.5\n")
    file("new.csv", "age ;id;SIZE\n9;007;2\n5;x;1\n")
    mapfold("tree", "fit", "train.csv", "--target", "price", "--ignore", "name", "--min-leaf", 1, "-o", "m.json")
    assert mapfold("tree", "predict", "m.json", "new.csv", "--id", "id").stdout == "id,prediction\n007,30.5\nx,10.5\n"
    assert mapfold("tree", "score", "m.json", "train.csv").stdout == "metric,value\nrmse,0\nmae,0\nr2,1\n"
    assert "lacks the model's column 'Price'" in mapfold("tree", "score", "m.json", "new.csv", status=2).stderr


def test_without_a_header_columns_match_by_position(file):
    model = mf.fit_tree(file("train.csv", "0.5,1,7\n1.5,2,7\n2.5,2,9\n"), 1, min_leaf=1)
    assert model.predict(file("all.csv", "0,2,9\n")).tolist() == model.predict([[2, 9]]).tolist() == [2.5]
    with pytest.raises(mf.InputError, match="cannot be matched"):
        model.predict([[2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,z\n1,2\n", "no column 'y'"),
        ("x,y\n", "empty"),
        ("x,y\n1,0.5\n2,\n", "line 3: the target .* is missing"),
        ("x,y\n" + "1,0.5\n" * 30 + "red,2\n", "line 32: column 'x' is 'red'.*categorical="),
        ("x,y\n1,0.5\ninf,2\n", "line 3: column 'x' is infinite"),
        ("x,y\n1,0\n2,1\n3,2\n", "task='regression' or task='classification'"),
        ("x,x,y\n1,2,0.5\n", "both named"),
        ("x,y\n1,0.5\n2,tbd\n3,7\n", "line 3: column 'y' is 'tbd'.*task='classification'"),
        ("x,y\n03/04/2021,0.5\n", "dates='dmy' or dates='mdy'"),
        ("x,y\n1,a\n2,\n", "line 3: the target .* is missing"),
    ],
)
def test_a_table_that_cannot_be_learned(run, file, text, message):
    with pytest.raises(mf.InputError, match=message):
        run(mf.fit_tree, file("t.csv", text), "y")


@pytest.mark.parametrize(
    "days",
    [
        ("2021-03-04", "2021-03-20 13:00:00", "2021-04-03"),
        ("04.03.2021", "20.03.2021 13:00", "3.4.2021"),
        ("3/4/21", "3/20/21 1:00 PM", "4/3/21"),
        ("4 Mar 2021", "2021-03-20T14:00:00+01:00", '"April 3rd, 2021"'),
    ],
)
def test_dates_are_ordered_however_they_are_spelled(run, file, days):
    path = file("t.csv", "day,y\n" + "".join(f"{day},{y}\n" for day, y in zip(days, (0.5, 1.5, 2.5), strict=True)))
    new = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", "2021-03-21", "2030-01-01"])})
    found, rules = run(lambda: ((model := mf.fit_tree(path, "y", min_leaf=1)).predict(new).tolist(), model.rules()))
    assert found == [0.5, 1.5, 2.5]
    assert rules.startswith("if day <= 2021-03-12:")


def test_row_numbers_and_unrepeated_text_are_left_out(file):
    lines = (f"{n},{7 * n + 1000},c{n},{n},{n % 3:02},{n / 2}\n" for n in range(60))
    model = mf.fit_tree(file("t.csv", ",CustomerId,name,day,month,y\n" + "".join(lines)), "y")
    assert model.features == ["CustomerId", "day", "month"]
    assert {"column 'name' looks like an identifier, so it was left out", "read as categories: month"} <= {
        *model.stats["notes"]
    }


def test_rules_and_pictures_mean_what_the_model_does(file):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.random(300) / 3, "c": random.choice(["<b>", "a&b", "z"], 300)})
    model = mf.fit_tree(table, table.x + (table.c == "z"), min_leaf=5, max_depth=4)
    code = re.sub(r"(?m)^( *)([\d.e-]+) \(.*", r"\1found = \2", model.rules().replace(" or is missing", ""))
    edges = [float(number) for number in re.findall(r"<= (\S+):", code)]
    points = pd.DataFrame(
        [(x, c) for edge in edges for x in (edge, np.nextafter(edge, 1)) for c in ("<b>", "z", "new")],
        columns=["x", "c"],
    )
    for point, predicted in zip(points.to_dict("records"), model.predict(points), strict=True):
        exec(code, point)
        assert point["found"] == pytest.approx(predicted, rel=1e-9)
    model.save("m.json")
    assert mapfold("tree", "show", "m.json").stdout == model.rules()
    mapfold("tree", "show", "m.json", "-o", "m.svg")
    assert "c in {'z'}" in "".join(ElementTree.parse("m.svg").getroot().itertext())
    assert list(model.importances()) == ["c", "x"]


@pytest.mark.parametrize(
    "cells",
    [
        ["a ", " b"],
        [True, False],
        [datetime.time(9, 30), datetime.time(13)],
        [datetime.date(2021, 3, n) for n in (4, 5)],
    ],
    ids=["padded", "boolean", "time", "date"],
)
def test_a_frame_and_its_csv_are_the_same_table(cells):
    frame = pd.DataFrame({"x": cells, "y": [0.5, 9.5]})
    frame.to_csv("t.csv", index=False)
    for one, other in ((frame, "t.csv"), ("t.csv", frame)):
        assert mf.fit_tree(one, "y", min_leaf=1, task="regression").predict(other).tolist() == [0.5, 9.5]
    assert mf.fit_tree(frame, frame["y"]).features == ["x"]


def test_a_split_of_the_missing_from_the_rest_is_saved_as_it_was_found():
    for seed in range(12):
        random = np.random.default_rng(seed)
        x = np.where(random.random(20_000) < 0.5, np.nan, random.integers(0, 3, 20_000))
        y = random.normal(size=20_000) + 5 * np.isnan(x)
        y[:2], x[:2] = (-1e6, 1e3), 0
        model = fit(x, y, max_depth=1, min_leaf=9000)
        assert model.predict([[0], [np.nan]]) == pytest.approx([y[x >= 0].mean(), y[np.isnan(x)].mean()])


@pytest.mark.parametrize("source", ["run=1/parts", "run=1/parts/*/*/*/*.parquet"])
def test_a_partitioned_folder_keeps_the_columns_that_its_folders_name(run, source):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(600), "year": random.integers(2019, 2022, 600)})
    frame["town"], frame["rate"] = random.choice(["a/b", "New York"], 600), random.choice([0.5, 1.5, 10.5], 600)
    frame["y"] = frame.x + frame.year + 5 * (frame.town == "a/b") + frame.rate
    frame.to_parquet("run=1/parts", partition_cols=["year", "town", "rate"])
    frame[["x", "y", "year", "town", "rate"]].to_parquet("whole.parquet")

    def fitted(path):
        return mf.fit_tree(path, "y").predict(frame).tolist()

    assert run(fitted, source) == fitted("whole.parquet")
