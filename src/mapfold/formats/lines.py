"""Files with a record on each line: one text, or one set of items.

An empty line is a record too, so that rows keep the numbers of their lines.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.formats.cells import records
from mapfold.formats.delimiter import NAMES
from mapfold.formats.files import File, find_files, is_path, label
from mapfold.formats.read_options import BLANKS, ReadOptions
from mapfold.formats.splitting import Body, split_text
from mapfold.formats.table import Rows, Table
from mapfold.formats.text import Text, check_plain_text, first_lines
from mapfold.runtime.errors import InputError
from mapfold.runtime.ranks import world
from mapfold.runtime.sameness import check_same
from mapfold.runtime.splits import Local, Splits, row_spans, unwrap

_SAMPLE_LINES = 200
_ITEMS = pa.list_(pa.large_string())


def open_lines(name: str, files: list[File], options: ReadOptions) -> Table:
    """A table of one column. Collective."""
    texts = _texts(files, options)

    def select(wanted: list[int]) -> Splits[Rows]:
        return texts.then(lambda text: Rows([_lines(text)] * len(wanted), ["the line"] * len(wanted), text.place))

    return Table(name, ["1"], False, [False], select, notes=[f"{name}: one text a line"], is_text=True)


def read_sets(source: Any, options: ReadOptions) -> tuple[str, Splits[pa.Array]]:
    """A name for the source, and its sets as lists of text, which may hold empty and repeated items. Collective."""
    if not is_path(source):
        options.refuse_for("sets in memory")
        return "the sets", _sets_in_memory(source)
    options.refuse_for("sets, one a line", allowed=("encoding", "delimiter", "skip_rows", "header"))
    files = find_files(source, options.encoding)
    if options.delimiter is None:
        world().on_root(lambda: _refuse_other_delimiter(files[0]))
    return label(source), _texts(files, options).then(lambda text: _items(text, options.delimiter or BLANKS))


def _texts(files: list[File], options: ReadOptions) -> Splits[Text]:
    def body(file: File) -> Body:
        skipped = islice(first_lines(file), (options.skip_rows or 0) + bool(options.header))
        return Body(file, max((line.end for line in skipped), default=0))

    return split_text(world().on_root(lambda: list(map(body, files))))


def _lines(text: Text) -> pa.Array:
    check_plain_text(text)
    text.check_encoding()
    return pc.utf8_trim_whitespace(text.as_array(text.line_offsets()))


def _items(text: Text, delimiter: str) -> pa.Array:
    lines = _lines(text)
    if b'"' in text.data:
        cells = (next(records(line, delimiter), None) for line in lines.to_pylist())
        return pa.array([record.cells if record else [] for record in cells], _ITEMS)
    lists = pc.utf8_split_whitespace(lines) if delimiter == BLANKS else pc.split_pattern(lines, delimiter)
    return pa.ListArray.from_arrays(lists.offsets, pc.utf8_trim_whitespace(lists.values))


def _refuse_other_delimiter(file: File) -> None:
    lines = [line.text for line in islice(first_lines(file), _SAMPLE_LINES) if line.text.strip()]
    for mark in ",;|":
        if 4 * sum(mark in line for line in lines) > len(lines):
            raise InputError(
                f"{file.path}: many lines hold a {NAMES[mark]}, which may lie between items or be part of one; "
                f"give --delimiter {NAMES[mark]} or --delimiter blanks"
            )


def _sets_in_memory(source: Any) -> Splits[pa.Array]:
    part, as_splits = unwrap(source)
    given = part.to_pylist() if hasattr(part, "to_pylist") else part
    if not isinstance(given, Iterable) or any(isinstance(one, str) or not isinstance(one, Iterable) for one in given):
        raise InputError(
            "sets in memory must be a list of sets or lists; for the rows of a matrix, give measure instead"
        )
    sets = pa.array([sorted(map(str, one)) for one in given], _ITEMS)
    check_same(None if isinstance(source, Local) else sets, "the sets")
    return as_splits(row_spans(len(sets), sets.nbytes)).then(lambda span: pa.concat_arrays([sets[span]]))
