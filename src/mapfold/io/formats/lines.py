"""Files with a record on each line: one text, or one set of items.

An empty line is a record too, so that rows keep the numbers of their lines.
"""

from collections.abc import Iterable
from itertools import count, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.read_options import BLANKS, DOUBLE, NO_QUOTING, ReadOptions
from mapfold.data.table import Rows, TableData
from mapfold.io.csv.cells import records
from mapfold.io.csv.delimiter import NAMES
from mapfold.io.detect import detect_format
from mapfold.io.files import File, find_files, is_path, label
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import Text, check_plain_text, first_lines
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note
from mapfold.runtime.splits import Local, Splits, row_spans, unwrap

_SAMPLE_LINES = 200
_FOR_MATRICES = "for the rows of a matrix, such as a .npy file, give --measure jaccard and not --sets"
_ITEMS = pa.list_(pa.large_string())


def open_lines(name: str, files: list[File], options: ReadOptions) -> TableData:
    """A table of one column. Collective."""
    texts = _texts(files, options)

    def select(wanted: list[int]) -> Splits[Rows]:
        return texts.then(lambda text: Rows([_lines(text)] * len(wanted), ["the line"] * len(wanted), text.place))

    return TableData(name, ["1"], False, select, notes=[f"{name}: one text a line"])


def read_sets(source: Any, options: ReadOptions) -> tuple[str, Splits[pa.Array]]:
    """A name for the source, and its sets as lists of text, which may hold empty and repeated items. Collective."""
    if not is_path(source):
        options.refuse_for("sets in memory")
        return "the sets", _sets_in_memory(source)
    options.refuse_for("sets, one a line", allowed=("encoding", "delimiter", "quoting", "skip_rows", "header"))
    files = find_files(source, options.encoding)
    detect_format(files, options, ("csv", "lines"), "one set a line", "lines")
    world().on_root(lambda: _refuse_other_reading(max(files, key=lambda file: file.size), options.delimiter))
    note(f"{label(source)}: one set a line, its items {NAMES.get(options.delimiter or BLANKS, 'mark')}-separated")
    delimiter, quoting = options.delimiter or BLANKS, options.quoting or DOUBLE
    return label(source), _texts(files, options).then(lambda text: _items(text, delimiter, quoting))


def _texts(files: list[File], options: ReadOptions) -> Splits[Text]:
    def body(file: File) -> Body:
        skipped = islice(first_lines(file), (options.skip_rows or 0) + bool(options.header))
        return Body(file, max((line.end for line in skipped), default=0), kin=0)

    return split_text(world().on_root(lambda: list(map(body, files))))


def _lines(text: Text) -> pa.Array:
    check_plain_text(text)
    text = text.checked()
    return pc.utf8_trim_whitespace(text.as_array(text.line_offsets()))


def _items(text: Text, delimiter: str, quoting: str) -> pa.Array:
    lines = _lines(text)
    if b'"' not in text.data or quoting == NO_QUOTING:
        lists = pc.utf8_split_whitespace(lines) if delimiter == BLANKS else pc.split_pattern(lines, delimiter)
        return pa.ListArray.from_arrays(lists.offsets, pc.utf8_trim_whitespace(lists.values))

    def items(number: int, line: str) -> list[str]:
        record = next(records(line, delimiter, quoting), None) if '"' in line else None
        if record and record.misquoted:
            raise InputError(
                f"{text.place(number)}: a quote opens an item and the line ends in it; "
                "correct the line, or give --quoting=none"
            )
        return (
            record.cells
            if record
            else [item.strip() for item in line.split(None if delimiter == BLANKS else delimiter)]
        )

    return pa.array(map(items, count(), lines.to_pylist()), _ITEMS)


def _refuse_other_reading(file: File, delimiter: str | None) -> None:
    lines = [line.text for line in islice(first_lines(file), _SAMPLE_LINES) if line.text.strip()]
    if not file.size:
        raise InputError(f"{file.path} is empty: it holds no rows; check the path")
    rows = [line.strip().split(None if delimiter in (None, BLANKS) else delimiter) for line in lines[len(lines) > 2 :]]
    if (
        len(set(map(len, rows))) == 1
        and len(rows[0]) > 2
        and {cell.strip() for row in rows for cell in row} <= {"0", "1"}
    ):
        raise InputError(f"{file.path} looks like a matrix of 0 and 1, not like lists of items; {_FOR_MATRICES}")
    for mark in ",;|" + ("\t" if any(" " in line.strip() for line in lines) else ""):
        if delimiter is None and 4 * sum(mark in line.strip() for line in lines) > len(lines):
            raise InputError(
                f"{file.path}: many lines hold a {NAMES[mark]}, which may lie between items or be part of one; "
                f"give --delimiter={NAMES[mark]} or --delimiter=blanks"
            )


def _sets_in_memory(source: Any) -> Splits[pa.Array]:
    part, as_splits = unwrap(source)
    given = part.to_pylist() if hasattr(part, "to_pylist") else part
    is_matrix = getattr(given, "ndim", 1) > 1 or hasattr(given, "columns")
    given = list(given) if isinstance(given, Iterable) and not is_matrix else [None]
    if any(isinstance(one, str) or not isinstance(one, Iterable) for one in given):
        raise InputError(f"sets in memory must be a list of sets or lists; {_FOR_MATRICES}")
    sets = pa.array([sorted(map(str, one)) for one in given], _ITEMS)
    check_same(None if isinstance(source, Local) else sets, "the sets")
    return as_splits(row_spans(len(sets), sets.nbytes)).then(lambda span: pa.concat_arrays([sets[span]]))
