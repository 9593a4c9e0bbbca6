"""A column has one type, whichever job reads it and whatever holds it."""

import datetime
import json
import math
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from support import data, graph_read, mapfold, rows

import mapfold as mf


def values(source, **options):
    return [value for _, value in mf.Pairs.from_table(source, value="x", **options).collect()]


def saved(cells, how):
    frame = pd.DataFrame({"n": range(len(cells)), "x": cells})
    if how == "frame":
        return frame
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
    if how == "jsonl":
        frame.to_json("t.jsonl", orient="records", lines=True)
    else:
        writers[how](f"t.{how}", index=False)
    return f"t.{how}"


def feature(model, name="x"):
    model.save("m.json")
    return next(own for own in json.loads(Path("m.json").read_text())["features"] if own["name"] == name)


SOURCES = ["frame", "csv", "parquet", "xlsx", "jsonl"]
NUMBERS = [
    (["$1,200", "$950", "-$3", "$-4.50", "7"], [1200, 950, -3, -4.5, 7]),
    ([" $1,618.50 ", " $-   ", " $(4,533.75)", "($2.00)"], [1618.5, 0, -4533.75, -2]),
    (["12.5%", "-0.7 %", "150%", "0"], [0.125, -0.007, 1.5, 0]),
    (["45 kg", "4.5KG", "1,200.5 kg"], [45, 4.5, 1200.5]),
    (["1 year", "2 years"], [1, 2]),
    (["23.4 kmpl", "9 kmpl"], [23.4, 9]),
    (["(12)", "7-", "\N{MINUS SIGN}3", "1 200"], [-12, -7, -3, 1200]),
    (["300,-", "1.200,-", "12,50"], [300, 1200, 12.5]),
    (["₹1,20,000", "₹5"], [120_000, 5]),
    (["1", "N/A", "#N/A", "n/a", "\\N", "-", "None", "2"], [1, *[None] * 6, 2]),
]


@pytest.mark.parametrize("how", SOURCES)
@pytest.mark.parametrize(("cells", "expected"), NUMBERS)
def test_numbers_as_people_write_them(run, how, cells, expected):
    options = {"decimal": "comma"} if how == "jsonl" and "12,50" in cells else {}  # JSON's own numbers have points
    assert run(lambda own: values(own, **options), saved(cells, how), split_bytes=20) == expected


@pytest.mark.parametrize(("cells", "expected"), NUMBERS)
def test_trees_read_the_same_numbers(run, cells, expected):
    def main(column):
        table = {"x": column, "y": np.arange(len(column)) / 2}
        model = mf.fit_tree(table, "y", min_leaf=1, task="regression")
        return model.rules(), model.predict(table).tolist()

    assert run(main, cells, split_bytes=20) == main(expected)


@pytest.mark.parametrize("how", ["frame", "csv", "parquet", "xlsx"])
def test_a_column_may_prove_a_decimal_comma(how):
    assert values(saved(["1.234,5 €", "2 €", "1.125 €"], how)) == [1234.5, 2, 1125]


@pytest.mark.parametrize("how", SOURCES)
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$5", "€7"], r"mixes '\$' and '€'.*text=\["),
        (["45 kg", "90 lbs"], "mixes 'kg' and 'lb'"),
        (["12%", "0.5"], "mixes '%' and numbers without a unit"),
        (["$5M", "$300K"], r"mixes '\$K' and '\$M'"),
        (["5 Mb", "5 MB"], "mixes 'MB' and 'Mb'"),
        (["1", "#DIV/0!", "3"], "'#DIV/0!', which is not a number"),
        (["1,200 kg", "7 kg"], "decimal="),
    ],
)
def test_a_column_with_two_readings_asks(run, how, cells, message):
    with pytest.raises(mf.InputError, match=message):
        run(values, saved(cells, how), split_bytes=8)


@pytest.mark.parametrize("cells", [["12 Oak", "7 Elm"], ["12A", "7B"], ["4G", "5G"], ["007", *"1" * 50], ["-", "+"]])
def test_text_that_only_starts_like_a_number_stays_text(cells):
    path = saved(cells, "csv")
    assert values(path) == cells
    assert feature(mf.fit_tree(path, "n", task="regression"))["type"] == "category"


def test_numerals_that_a_frame_holds_as_text_stay_so_for_a_program():
    assert values({"x": ["12", "1.10"]}) == ["12", "1.10"]


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=20),
    st.sampled_from(["${}", "{} €", "USD {}", "{} kg", "{}%", "{}"]),
    st.sampled_from(["-{}", "({})"]),
    st.sampled_from([".,", ",.", ", ", ".'"]),
)
def test_any_amount_reads_back(cents, unit, negative, marks):
    def spelled(amount):
        text = unit.format(f"{abs(amount) / 100:,.2f}".translate(str.maketrans(".,", marks)))
        return negative.format(text) if amount < 0 else text

    expected = [float(f"{amount}e{-4 if '%' in unit else -2}") for amount in cents]
    assert values(saved(list(map(spelled, cents)), "csv")) == expected


def test_financials_and_telco(run):
    frame = pd.read_csv(path := data("tables/Financials.csv"))
    profit = (
        frame.Profit.str.replace(r"[$, )]", "", regex=True).str.replace("-", "0").str.replace("(", "-").astype(float)
    )
    found = run(lambda: mf.Pairs.from_table(path, value="Profit").collect())
    assert [value for _, value in found] == profit.tolist()
    model = mf.fit_tree(path, "Profit", dates="dmy", min_leaf=2)
    assert (model.classes, model.score(frame, dates="dmy")["r2"] > 0.95) == (None, True)
    assert feature(mf.fit_tree(data("tables/telco.csv"), "Churn"), "TotalCharges")["type"] == "number"


def test_a_model_holds_a_new_table_to_its_unit():
    table = {"x": ["10%", "20%"], "w": ["1 kg", "2 kg"], "y": ["$1.50", "$2.50"]}
    mf.fit_tree(table, "y", min_leaf=1, task="regression").save("m.json")
    model = mf.load_model("m.json")
    assert model.predict({"x": [0.1, 0.2], "w": [1, 2]}).tolist() == [1.5, 2.5]
    assert model.score(table)["mae"] == 0
    for other, message in (({"x": [20]}, "may or may not be in '%'"), ({"w": ["1 lb"]}, "have the unit 'kg'")):
        with pytest.raises(mf.InputError, match=message):
            model.predict({"x": [0.1], "w": [1], **other})


def test_a_model_that_learned_decimal_commas_does_not_guess():
    table = {"x": [*(f"1.{n % 9:03}" for n in range(1000)), "2.000,5"], "y": [0.5] * 1000 + [9.5]}
    mf.fit_tree(table, "y", min_leaf=1, task="regression").save("m.json")
    model = mf.load_model("m.json")
    assert model.predict(table).tolist() == table["y"]
    assert model.predict({"x": ["2000.5"]}) == model.predict({"x": ["2.000"]}, decimal="comma") == 9.5
    with pytest.raises(mf.InputError, match="decimal="):
        model.predict({"x": ["2.000"]})


def test_a_unit_speaks_only_for_its_own_column(file):
    assert values(file("t.csv", "x;rate;share\n1.200;0,5;12.5%\n")) == [1200]
    assert mf.read_table(file("t.csv", "city,25%,7 days\nRome,1,2\nOslo,3,4\n")).names == ["city", "25%", "7 days"]


def test_bytes_pass_through():
    table = {"source": [1], "target": [2], "x": [b"\xff"]}
    assert (values(table), graph_read(table, directed=True)[0]) == ([b"\xff"], [1, 2])


def test_a_ranks_part_of_a_frame_may_be_square(run):
    def main():
        return values(mf.local(pd.DataFrame({"n": 0, "x": range(2 + mf.world().rank)})))[:2]

    assert run(main) == [0, 1]


def test_dates_in_two_orders_or_with_the_year_first():
    with pytest.raises(mf.InputError, match="which is not a date"):
        dated(["25/03/2021", "03/25/2021"])
    with pytest.raises(mf.InputError, match="dates='ymd'"):
        dated(["20/12/31", "21/01/01"])
    assert dated(["20/12/31", "21/01/02"], dates="ymd").rules().startswith("if x <= 2021-01-01")


def test_weights_of_rows_may_be_amounts():
    assert (
        mf.fit_tree({"x": [1, 1], "w": ["75%", "25%"], "y": [0.5, 4.5]}, "y", weight="w", task="regression").predict(
            [[1]]
        )
        == 1.5
    )


def dated(days, **options):
    return mf.fit_tree({"x": days, "y": np.arange(len(days)) + 0.5}, "y", min_leaf=1, task="regression", **options)


def test_an_open_century_asks_and_the_model_keeps_the_answer(run):
    with pytest.raises(mf.InputError, match="first_year="):
        run(dated, ["16-Mar-50", "16-Mar-90"])
    dated(["16-Mar-50", "16-Mar-90"], first_year=1930).save("m.json")
    assert mf.load_model("m.json").predict({"x": ["1950-01-01", "1-Jan-40", "1-Jan-10"]}).tolist() == [0.5, 0.5, 1.5]
    with pytest.raises(mf.InputError, match="first_year="):
        dated(["16-Mar-10", "16-Mar-20"]).predict({"x": ["16-Mar-50"]})


@pytest.mark.parametrize("cell", ["2021-03-04 25:00 pm", "2021-03-04 13:00 pm", "10:00:99", "2021-03-04 10:61"])
def test_an_impossible_time_is_an_error(run, cell):
    with pytest.raises(mf.InputError, match="impossible time"):
        run(dated, ["2021-03-04 10:00", cell])


def test_times_with_and_without_a_zone_are_not_compared_unasked(run):
    zoned, local = ["2021-07-01T10:00+02:00", "2021-07-01T11:00+02:00"], ["2021-07-01 10:10", "2021-07-01 10:50"]
    for one, other in ((zoned, local), (local, zoned), (zoned, pd.to_datetime(local))):
        with pytest.raises(mf.InputError, match="timezone="):
            run(lambda a, b: dated(a).predict({"x": b}), one, other)
        assert run(lambda a, b: dated(a).predict({"x": b}, timezone="Europe/Paris").tolist(), one, other) == [0.5, 1.5]
    with pytest.raises(mf.InputError, match="with a zone and times without"):
        dated([zoned[0], local[1]])
    dated(local, timezone="Europe/Paris").save("m.json")
    assert mf.load_model("m.json").predict({"x": [zoned[0], local[1]]}).tolist() == [0.5, 1.5]


STRAY = 'id\tx\n1\t"Blue mug\n2\tCup\n3\tPlate\n4\tStone 12"\n5\tFork\n'


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("before", [0, 2000])
def test_a_stray_quote_asks(run, file, delimiter, before):
    path = file("t.txt", STRAY.replace("x\n", "x\n" + "0\ty\n" * before).replace("\t", delimiter))
    with pytest.raises(mf.InputError, match=f"line {before + 2:,}: .*quoting='none'.*quoting='double'"):
        run(values, path, split_bytes=10 + before)
    assert run(lambda: values(path, quoting="none"))[before:] == ['"Blue mug', "Cup", "Plate", 'Stone 12"', "Fork"]
    assert len(run(lambda: values(path, quoting="double"))) == before + 2


@pytest.mark.parametrize("name", ['Acme "Blue", Ltd', 'Acme "Blue"', '5" disk', 'two\n"lines", C:\\'])
def test_quotes_after_backslashes(run, file, name):
    escaped = name.replace("\\", "\\\\").replace('"', '\\"')
    path = file("t.csv", f'id,x\n1,"{escaped}"\n2,\\N\n3,z\n')
    with pytest.raises(mf.InputError, match="quoting='backslash'"):
        run(values, path)
    for size in (3, 11, 99):
        assert run(lambda: values(path, quoting="backslash"), split_bytes=size) == [name, "\\N", "z"]


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_missing_name_keeps_its_row(run, ending):
    frame = pd.DataFrame({"name": ["acme", None, "zenith", "acme"]})
    (frame.to_csv if ending == "csv" else frame.to_excel)(f"t.{ending}", index=False)
    assert run(lambda: rows(mf.similar(f"t.{ending}", text="name", threshold=0.9))) == [(0, 3, 1)]


def test_files_joined_by_cat(run, file):
    path = file("t.txt", "a b\n".encode("utf-8-sig") + "b a\n".encode("utf-8-sig"))
    assert run(graph_read, path)[0] == run(lambda: graph_read(path, format="adjacency"))[0] == ["a", "b"]
    assert run(lambda: rows(mf.wordcount(path))) == [("a", 2), ("b", 2)]
    assert [line for _, line in run(lambda: mf.read_lines(path).collect())] == ["a b", "b a"]
    with pytest.raises(mf.InputError, match="line 3 repeats the header"):
        run(values, file("t.csv", "n,x\n1,a\n".encode("utf-8-sig") * 2))


class Subclass(pd.DataFrame):
    @property
    def _constructor(self):
        return Subclass


TRIPS = pd.DataFrame({"u": [1, 1, 2, 3], "v": [2, 2, 3, 1]})


@pytest.mark.parametrize(
    ("frame", "weights"),
    [
        (TRIPS.groupby(["u", "v"]).size().to_frame("n"), [2, 1, 1]),
        (pd.DataFrame({"target": [2, 3, 1]}, pd.RangeIndex(1, 4, name="source")), [1, 1, 1]),
        (Subclass(TRIPS)[[False, True, True, True]], [1, 1, 1]),
        (Subclass(TRIPS.iloc[[3, 1, 2]]), [1, 1, 1]),
    ],
)
def test_a_pandas_index_means_the_same_in_memory_and_in_files(run, frame, weights):
    frame.to_parquet("t.parquet", row_group_size=2), frame.to_csv("t.csv")
    for source in (frame, "t.parquet", "t.csv"):
        assert run(lambda own: graph_read(own, directed=True)[1], source) == list(
            zip((1, 2, 3), (2, 3, 1), weights, strict=True)
        )


def test_an_index_is_no_feature_and_an_integer_categorical_is_no_number():
    frame = pd.DataFrame({"x": pd.Categorical([3, 1, 2]), "y": [0.5, 9, 0.5]}, pd.Index([5, 9, 7], name="row"))
    frame.to_parquet("t.parquet")
    for source in (frame, "t.parquet"):
        with pytest.warns(mf.InputWarning, match="'row' is the frame's index"):
            model = mf.fit_tree(source, "y", min_leaf=1, task="regression")
        assert (model.features, feature(model)["type"]) == (["x"], "category")
        assert rows(model.predictions(source, id="row")) == [(5, 0.5), (9, 9), (7, 0.5)]


@pytest.mark.parametrize("source", ["_set", "_set/**/*.parquet"])
def test_staging_files_are_no_part_of_a_table(run, source):
    for number, name in enumerate(("a", "_k=1/b", "_tmp", "_staging/c", "_temporary/0/d")):
        (path := Path(f"_set/{name}.parquet")).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"x": [number]}).to_parquet(path)
    assert sorted(run(values, source)) == [0, 1]
    assert values("_set/_tmp.parquet") == values("_set/_t*.parquet") == [2]


def test_formulas_that_were_never_calculated():
    for value in (0, 7):
        with xlsxwriter.Workbook("t.xlsx") as book:
            (sheet := book.add_worksheet()).write_column(0, 0, ["x", *range(1500)])
            sheet.write_formula(1501, 0, "=A9", value=value)
        if value:
            assert values("t.xlsx")[-1] == 7
        else:
            with pytest.raises(mf.InputError, match="formulas but not their values"):
                values("t.xlsx")


def test_typed_cells_beside_text(run):
    book = openpyxl.Workbook()
    for row in (("from", "to", "x"), ("a", "#N/A", 1.125), ("b", "a", "2,5")):
        book.active.append(row)
    book.save("t.xlsx")
    assert run(values, "t.xlsx") == run(lambda: values("t.xlsx", decimal="comma")) == [1.125, 2.5]
    with pytest.raises(mf.InputError, match="line 2: column 'to' is #N/A"):
        run(mf.components, "t.xlsx")
    mixed = pd.DataFrame({"x": [1.125, "2,5", math.nan]})
    mixed.to_json("t.jsonl", orient="records", lines=True)
    for source in (mixed, "t.jsonl"):
        with pytest.raises(mf.InputError, match="decimal="):
            values(source)
        assert values(source, decimal="comma") == [1.125, 2.5, None]


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["b", "a"])], ids=str)
@pytest.mark.parametrize("form", ["frame", "lazy", "arrow", "parquet"])
def test_polars_texts(run, kind, form):
    frame = pl.DataFrame(
        {"x": ["a", "b", "a"], "to": ["b", "a", "a"], "y": [0.5, 2, 0.5]}, {"x": kind, "to": kind, "y": float}
    )
    frame.write_parquet("t.parquet")

    def main():
        source = {"frame": frame, "lazy": frame.lazy(), "arrow": pa.table(frame), "parquet": "t.parquet"}[form]
        model = mf.fit_tree(source, "y", min_leaf=1, task="regression")
        pairs = rows(mf.similar(source, text="x", id="to", threshold=1))
        return values(source), rows(model.predictions(source, id="x")), pairs, rows(mf.components(source))

    assert run(main, split_bytes=40) == (
        list("aba"),
        [("a", 0.5), ("b", 2), ("a", 0.5)],
        [("b", "a", 1)],
        [("a", "a"), ("b", "a")],
    )


def test_polars_categories_and_nested_texts_in_a_program():
    frame = pl.DataFrame({"k": pl.Series(["a", "a"], dtype=pl.Categorical), "x": [["p"], ["q"]]})
    assert mf.Pairs.from_arrays(frame["k"], [1, 2]).fold("sum").collect() == [("a", 3)]
    assert values(frame) == [["p"], ["q"]]


TEXTS = ["Acme Ltd", None, "Zenith", "acme ltd"]


@pytest.mark.parametrize("form", [list, tuple, pd.Series, pl.Series, pa.array, np.array, pd.array])
def test_a_column_of_texts_needs_no_table(run, form):
    assert run(lambda: rows(mf.similar(form(TEXTS), against=form(["zenith"]), threshold=0.9))) == [(2, 0, 1)]


def test_a_list_of_missing_files_is_not_taken_for_texts():
    with pytest.raises(mf.InputError, match="no such file"):
        mf.similar(["a.npy", "b.npy"], top=1)
    Path("jan").mkdir()
    with pytest.raises(mf.InputError, match="'jan' is a path"):
        mf.similar(["jan", "febr"], top=1)


def test_what_a_user_must_know_is_a_warning_in_python_and_in_the_summary(file):
    table = {"name": [f"n{n}" for n in range(30)], "town": ["Ghent", "GHENT"] * 15, "y": np.arange(30) / 4}
    with pytest.warns(mf.InputWarning) as caught:
        model = mf.fit_tree(table, "y")
        model.predictions({"town": ["Rome"]}).write("out.csv")
    texts = ("looks like an identifier", "holds both 'GHENT' and 'Ghent'", "categories that the model does not list")
    assert [(text in str(own.message), own.filename) for own, text in zip(caught, texts, strict=True)] == [
        (True, __file__)
    ] * 3
    done = mapfold("components", file("e.csv", "from,to\nGhent,Rome\nGHENT,Oslo\n"), "--quiet", "--ranks", 2)
    assert done.stderr.startswith("warning: e.csv has the nodes 'GHENT' and 'Ghent'")
    with warnings.catch_warnings(action="error"):
        assert dated([datetime.date(2021, 1, 1)] * 2).features == ["x"]


@pytest.mark.parametrize(("numbers", "is_text"), [(300, True), (2000, False)])
def test_words_in_the_first_splits_make_a_column_text_only_if_they_are_enough_for_the_whole(
    run, file, numbers, is_text
):
    """The words are long, so they fill the first splits, though they are 6% or 1% of the rows."""
    words = [f"word {number} {'x' * 300}" for number in range(20)]
    path = file("t.csv", "id,cell\n" + "".join(f"1,{cell}\n" for cell in [*words, *range(numbers)]))

    def main():
        return mf.Pairs.from_table(path, key="id", value="cell", header=True).collect()

    if is_text:
        assert run(main, split_bytes=400) == [(1, str(cell)) for cell in [*words, *range(numbers)]]
    else:
        with pytest.raises(mf.InputError, match=r"line 2: column 'cell' is 'word 0 .* not a number"):
            run(main, split_bytes=400)
