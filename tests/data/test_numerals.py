"""The quick ways of reading agree with Python's, and with the slow ways that define the syntax."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BIN, execute

import mapfold as mf
from mapfold.data.types.numerals import read_numerals
from mapfold.data.types.spellings import shapes_of, spelling_of
from mapfold.io.csv.cells import _any_records, records

NUMERAL = r"[-+]?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,9})([eE][-+]?[0-9]{1,3})?"


@settings(max_examples=500)
@given(st.from_regex(NUMERAL, fullmatch=True) | st.text("0123456789+-.e", min_size=1, max_size=6))
def test_a_numeral_is_what_python_reads_as_a_float(cell):
    found = read_numerals(pa.array([cell]))
    try:
        value = float(cell)
    except ValueError:
        assert found is None
    else:
        assert found.integers == cell.removeprefix("-").isdigit()
        assert found.values is None or found.values[0].hex() == value.hex()
        assert found.values is not None or len(cell) > 15 or "e" in cell.lower()


@settings(max_examples=300)
@given(st.text("0129,. $%-e", max_size=10))
def test_a_shape_is_spelled_as_its_cell_is(cell):
    one, other = spelling_of(cell), spelling_of(*shapes_of([cell]))
    assert (one and (one.marks, one.unit, one.is_word)) == (other and (other.marks, other.unit, other.is_word))


@settings(max_examples=300)
@given(st.text("a1,;\t \r\n\xa0", max_size=20), st.sampled_from(",;\t "))
def test_text_without_quotes_is_cut_as_any_other(text, delimiter):
    assert list(records(text, delimiter)) == list(_any_records(text, delimiter, "double"))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *((word, -math.inf) for word in ("-inf", "-Infinity")),
        *((word, None) for word in ("-nan", "+NaN", "-nan(ind)")),
        ("+INF", math.inf),
        ("12345678901234568", 12345678901234568.0),
    ],
)
def test_one_odd_float_leaves_a_column_numbers(file, cell, value):
    pairs = mf.Pairs.from_table(file("t.csv", f"k,v\n1,9.5\n2,10.5\n3,{cell}\n"), "k", "v")
    assert pairs.collect() == pairs.collect() == [(1, 9.5), (2, 10.5), (3, value)]


def test_periods_and_intervals_are_their_text():
    months = pd.period_range("2020-01", periods=2, freq="M").repeat(20)
    frame = pd.DataFrame({"month": months, "band": pd.cut(np.arange(40), [-1, 19, 39]), "y": np.arange(40) // 20 / 2})
    assert mf.Pairs.from_table(frame, "month", "band").collect()[0] == ("2020-01", "(-1, 19]")
    for column in ("month", "band"):
        assert mf.fit_tree(frame[[column, "y"]], "y", task="regression").predict(frame).tolist() == frame["y"].tolist()


@pytest.mark.parametrize("output", ["kept.xlsx", "kept.jsonl"])
def test_a_command_writes_nanoseconds_without_pandas(output):
    times = pa.array([123456789], pa.timestamp("ns"))
    pq.write_table(pa.table({"text": ["a"], "at": times, "all": pa.ListArray.from_arrays([0, 1], times)}), "t.parquet")
    done = execute(
        BIN / "mapfold", "dedupe", "t.parquet", "--text", "text", "-o", output, "--report", "r.html", FRESH=""
    )
    assert done.returncode == 0, done.stderr
    kept = mf.Pairs.from_table(output, "text").collect()[0][1]
    assert [".123456789" in str(kept[name]) for name in ("at", "all")] == [True, True]
