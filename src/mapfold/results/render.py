"""Tables as lines of text: CSV, TSV and JSON Lines. Floats get the shortest digits that read back exactly."""

import io
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mapfold.data.frames import is_of_pandas, pandas_text
from mapfold.data.types.numbers import is_numeric, python_values

_TEXT = pa.large_string()
_ROWS_AT_ONCE = 1 << 13
_FORMULA = r"\A(=|[-+@][^(|!]*[(|!])"


def delimited_lines(table: pa.Table, delimiter: str, *, verbatim: bool) -> tuple[bytes, int]:
    """The rows, and the number of cells that got an apostrophe to keep a spreadsheet from running them."""
    columns, cells, defused = _columns(table), [], 0
    if all(is_numeric(column.type) for column in columns):  # nothing needs quotes, and this copies less
        lines = io.BytesIO()
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, batch_size=_ROWS_AT_ONCE)
        pyarrow.csv.write_csv(table, lines, options)
        return lines.getvalue(), 0
    for column in columns:
        if is_numeric(_value_type(column)):
            cells.append(column.cast(_TEXT).fill_null(""))
            continue
        # Names repeat, so those of a dictionary are checked once each.
        indices = column.indices if pa.types.is_dictionary(column.type) else None
        text = _as_text(column if indices is None else column.dictionary)
        if not verbatim:
            formulas = pc.match_substring_regex(text, _FORMULA)
            defused += (formulas if indices is None else formulas.take(indices)).true_count
            text = pc.if_else(formulas, _join("'", text), text) if formulas.true_count else text
        awkward = pc.match_substring_regex(text, rf'["{delimiter}\r\n]|\A\s|\s\z|\A\z')
        if awkward.true_count:
            text = pc.if_else(awkward, _join('"', pc.replace_substring(text, '"', '""'), '"'), text)
        cells.append((text if indices is None else text.take(indices)).fill_null(""))
    return _concatenated(_join(*cells[:-1], _join(cells[-1], "\n"), between=delimiter)), defused


def json_lines(table: pa.Table) -> bytes:
    parts: list[Any] = []
    for name, column in zip(table.column_names, _columns(table), strict=True):
        parts += [("," if parts else "{") + json.dumps(name, ensure_ascii=False) + ":", _as_json(column)]
    return _concatenated(_join(*parts, "}\n"))


def _columns(table: pa.Table) -> list[pa.Array]:
    columns = [column.combine_chunks() for column in table.columns]
    return [
        column.dictionary_decode()
        if pa.types.is_dictionary(column.type) and len(column.dictionary) > len(column)
        else column
        for column in columns
    ]


def _value_type(column: pa.Array) -> pa.DataType:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def _as_text(column: pa.Array) -> pa.Array:
    if is_of_pandas(column.type):
        return pandas_text(column)
    if pa.types.is_nested(column.type):
        return _dumped(column)
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return pa.array([None if cell is None else _spelled(cell) for cell in column.to_pylist()], _TEXT)
    return column.cast(_TEXT)


def _as_json(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):  # JSON has no NaN or infinity
        column = pc.if_else(pc.is_finite(column), column, None)
    text = _as_text(column)
    if not is_numeric(column.type) and not pa.types.is_nested(column.type):
        needs_escapes = pc.match_substring_regex(text, r'["\\\x00-\x1f]').true_count
        text = _dumped(text) if needs_escapes else _join('"', text, '"')
    return text.fill_null("null")


def _dumped(column: pa.Array) -> pa.Array:
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_spelled)
    return pa.array([None if cell is None else encoder.encode(cell) for cell in python_values(column)], _TEXT)


def _spelled(cell: Any) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _join(*parts: Any, between: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*(pa.scalar(p, _TEXT) if isinstance(p, str) else p for p in (*parts, between)))


def _concatenated(lines: pa.Array) -> bytes:
    if not len(lines):
        return b""
    offsets = np.frombuffer(lines.buffers()[1], np.int64)[lines.offset :]
    return bytes(lines.buffers()[2][offsets[0] : offsets[len(lines)]].to_pybytes())
