"""What is read must not depend on where the file is cut."""

import bz2
import csv
import gzip
import io

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mapfold as mf
from mapfold.io.csv.cells import records
from mapfold.io.csv.regular_cells import cut_cells
from mapfold.runtime.tasks import all_tasks

COMPRESS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".zst": lambda data: pa.compress(data, "zstd", True)}


def cells(path, **options):
    table = mf.read_table(path, **options)
    columns = range(len(table.names))
    parts = all_tasks(
        "read", table._as_table().select(list(columns)), lambda _, rows: [rows.column(c).to_pylist() for c in columns]
    )
    return [list(row) for part in parts for row in zip(*part, strict=True)]


@pytest.mark.parametrize("ending", COMPRESS)
def test_lines_at_every_split_size(run, file, ending):
    path = file(f"text{ending}", COMPRESS[ending]("né a\r\n\r\na b".encode()))

    def main():
        lines = mf.read_lines(path)
        return lines.collect(), lines.map(lambda _, line: [(word, 1) for word in line.split()]).fold("sum").collect()

    for size in range(1, 14):
        lines, counts = run(main, split_bytes=size)
        assert lines == [((path, 0), "né a"), ((path, 7), ""), ((path, 9), "a b")]
        assert counts == [("a", 2), ("b", 1), ("né", 1)]


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_a_quoted_line_break_at_every_split_size(run, file, ending):
    path = file(f"table.csv{ending}", COMPRESS[ending](b'id,t\n1,"p\n2,q"\n3,r\n'))
    for size in range(1, 21):
        assert run(cells, path, split_bytes=size) == [["1", "p\n2,q"], ["3", "r"]]


@given(
    st.lists(
        st.lists(st.text('a,"\n\r;é', max_size=5).map("x{}y".format), min_size=2, max_size=2), min_size=1, max_size=8
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", ".gz"]),
    st.integers(1, 30),
)
def test_cells_match_pythons_csv_writer(file, table, line_end, ending, size):
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end, quoting=csv.QUOTE_ALL if size % 2 else csv.QUOTE_MINIMAL).writerows(table)
    expected = list(csv.reader(io.StringIO(text.getvalue(), newline="")))
    if expected == table:  # older Pythons leave a line break unquoted unless it is the terminator
        path = file(f"table.csv{ending}", COMPRESS[ending](text.getvalue().encode()))
        with mf.options(split_bytes=size):
            assert cells(path, delimiter=",", header=False) == table


def test_a_quote_inside_a_cell_is_a_character(file):
    path = file("parts.csv", 'id,t\n1,5" disk\n2, "a,b"\n3,"Hi" there\n4,x\n')
    for size in range(1, 40, 3):
        with mf.options(split_bytes=size):
            assert [text for _, text in cells(path)] == ['5" disk', "a,b", '"Hi" there', "x"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_encodings(run, file, encoding):
    path = file("text.txt", "né\rça\n".encode(encoding))
    given_as = None if encoding == "utf-8-sig" else encoding
    assert [line for _, line in run(lambda: mf.read_lines(path, encoding=given_as).collect(), split_bytes=3)] == [
        "né",
        "ça",
    ]


def test_bytes_that_do_not_decode_name_the_line_and_the_option(run, file):
    path = file("text.txt", b"one\r\ntwo\r\nn\xe9\n")
    with pytest.raises(mf.InputError, match=r"text.txt, line 3: byte 0xe9 is not UTF-8.*encoding="):
        run(lambda: mf.read_lines(path).collect(), split_bytes=4)


def test_folders_and_globs(run, file):
    for name in ("in/b.txt", "in/a.txt", "in/_sub/c.txt", "in/.hidden", "in/_SUCCESS", "in/empty.txt"):
        file(name, "" if "empty" in name else name)
    assert [line for _, line in run(lambda: mf.read_lines("in").collect())] == ["in/_sub/c.txt", "in/a.txt", "in/b.txt"]
    assert [line for _, line in run(lambda: mf.read_lines("in/*.txt").collect())] == ["in/a.txt", "in/b.txt"]


def test_later_files_follow_the_first(run, file):
    file("in/0.csv", "")
    file("in/1.csv", "x,y\n1,2\n")
    file("in/2.csv.gz", gzip.compress(b"Y;X\n4;3\n"))
    file("in/3.csv", "x,y\n")
    file("in/4.csv", "5,6\n")
    assert run(cells, "in") == [["1", "2"], ["3", "4"], ["5", "6"]]
    file("in/5.csv", "x,z\n7,8\n")
    with pytest.raises(mf.InputError, match=r"5.csv has the columns \['x', 'z'\]"):
        run(cells, "in")


@given(
    st.lists(
        st.sampled_from(["a", "0123456789abcdefg", '"', '""', "\\", ",", " ", "\t", "\n", "\r\n", "\r", "\xa0", "à"]),
        max_size=14,
    ),
    st.sampled_from([",", "\t", " "]),
    st.sampled_from(["double", "backslash", "none"]),
    st.integers(1, 3),
)
@settings(max_examples=3000)
def test_the_kernel_cuts_cells_as_the_pattern_does(parts, delimiter, quoting, width):
    text = "".join(parts)
    rows = [own.cells for own in records(text, delimiter, quoting) if width == 1 or any(own.cells)]
    cut = cut_cells(text.encode(), delimiter, quoting, width, list(range(width)), line_breaks=True)
    is_regular = all(len(row) >= width and not any(row[width:]) for row in rows)
    if cut is None:
        assert '"' in text or not is_regular
    else:
        assert is_regular
        assert list(zip(*(column.to_pylist() for column in cut.columns), strict=True)) == [
            tuple(row[:width]) for row in rows
        ]


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("header", ["x,y\n", ""])
def test_small_files_share_a_split_and_keep_their_places(run, file, ending, header):
    def write(number, text):
        file(f"in/{number:03}.csv{ending}", COMPRESS[ending](text.encode()))

    for number in range(300):
        write(number, f"{header}{number},1\r\n{number},2" if number % 50 != 7 else "")
    expected = [[str(number), y] for number in range(300) for y in "12" if number % 50 != 7]
    assert run(cells, "in") == expected
    assert len(mf.read_table("in")._as_table().select([0])) < 5
    for text, message in (
        ("1,2\n3\n", "line 2: expected 2"),
        ('1,2\n1,"2\n', "a quote opens"),
        ("1,2\n,\n1,2,3\n1,2", "line 3"),
    ):
        write(200, text)
        with pytest.raises(mf.InputError, match=rf"200.csv.*{message}"):
            run(cells, "in")
