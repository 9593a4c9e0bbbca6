"""Tables in JSON Lines: an object on each line. Values are read as CSV's cells are, and nested ones as text."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from types import NoneType
from typing import Any

import pyarrow as pa

from mapfold.data.table import Rows, TableData, column_label
from mapfold.data.types.numbers import NOT_COMMA
from mapfold.io.csv.layout import MOST_COLUMNS
from mapfold.io.files import File
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import BOM, Text, check_plain_text
from mapfold.jit.hashing import TEXT
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_TYPES: list[tuple[set[Any], pa.DataType]] = [
    ({str}, TEXT),
    ({bool}, pa.bool_()),
    ({"short", "long"}, pa.int64()),
    ({"short", float}, pa.float64()),
]


def open_json_lines(name: str, files: list[File], decimal: str | None, needed: Sequence[str] = ()) -> TableData:
    """Collective. The columns are all the keys, in the order in which they first appear.

    If the first split has all that are `needed`, those of that split will do.
    """
    texts = split_text([Body(file, kin=0) for file in files])
    respell = (lambda number: number.replace(".", ",")) if decimal == "," else str
    decoder = json.JSONDecoder(parse_float=respell, parse_int=str, parse_constant=str)

    def survey(_: int, text: Text) -> list[str]:
        return list({key: None for _, record in _records(text, decoder) for key in record})[: MOST_COLUMNS + 1]

    def keys_of(splits: Splits[Text]) -> list[str]:
        return list(dict.fromkeys(key for keys in all_tasks("read", splits, survey, threaded=False) for key in keys))

    names = keys_of(texts.part(slice(0, 1))) if needed else []
    if not (is_partial := bool(needed) and set(needed) <= set(names)):
        names = keys_of(texts)
    if not names:
        raise InputError(f"{name} is empty: it holds no rows; check the path")
    _check_width(name, len(names))

    def select(wanted: list[int]) -> Splits[Rows]:
        def load(text: Text) -> Rows:
            records = list(_records(text, decoder))
            cells = ([_cell(record.get(names[column])) for _, record in records] for column in wanted)
            try:
                columns = [pa.array(column, pa.large_string()) for column in cells]
            except UnicodeEncodeError as error:
                line = next(line for line, record in records if error.object in map(_cell, record.values()))
                raise InputError(f"{text.place(line)} holds half of a surrogate pair; correct it") from None
            labels = [column_label(names, column) for column in wanted]
            return Rows(columns, labels, lambda row: text.place(records[row][0]), decimal or NOT_COMMA)

        return texts.then(load)

    notes = [f"{name}: JSON Lines" + ("" if is_partial else f", {plural(len(names), 'column')}")]
    return TableData(name, names, True, select, notes=notes, json_lines=texts.then(_lines))


def typed_schema(name: str, lines: Splits[list[bytes]]) -> pa.Schema:
    """A column of one kind of value, or of lists of one kind, has that type. Any other is text. Collective."""

    def loaded(line: bytes) -> Any:
        try:
            return json.loads(line)
        except ValueError as error:
            raise InputError(f"{name} has a line that is not strict JSON ({error}); write JSON Lines") from None

    def survey(_: int, own: list[bytes]) -> dict[str, set[Any]]:
        return _kinds(name, ((key, _kinds_of(value)) for line in own for key, value in loaded(line).items()))

    kinds = _kinds(name, (entry for own in all_tasks("read", lines, survey, threaded=False) for entry in own.items()))
    return pa.schema({key: _type_of(own) for key, own in kinds.items()})


def typed_table(lines: list[bytes], schema: pa.Schema) -> pa.Table:
    records, columns = list(map(json.loads, lines)), []
    for name, kind in zip(schema.names, schema.types, strict=True):
        values = [record.get(name) for record in records]
        if kind == TEXT:
            values = [own if own is None or isinstance(own, str) else _cell(own) for own in values]
        try:
            columns.append(pa.array(values, kind))
        except UnicodeError as error:
            raise InputError(f"column {name!r} holds half of a surrogate pair ({error}); correct it") from None
    return pa.table(columns, schema=schema)


def _kinds(name: str, found: Iterable[tuple[str, set[Any]]]) -> dict[str, set[Any]]:
    kinds = defaultdict[str, set[Any]](set)
    for key, own in found:
        kinds[key] |= own
        _check_width(name, len(kinds))
    return dict(kinds)


def _kinds_of(value: Any) -> set[Any]:
    """Whether it is in a list, with its type. An integer's is its size: exact as a float, or in 64 bits, or neither."""
    items = value if isinstance(value, list) else [value]
    kinds: set[Any] = set(map(type, items))
    if int in kinds:
        largest = max(abs(item) for item in items if type(item) is int)
        kinds = kinds - {int} | {"short" if largest <= 2**53 else "long" if largest < 2**63 else "huge"}
    return {(items is value, kind) for kind in kinds or [NoneType]} - {(False, NoneType)}


def _type_of(kinds: set[Any]) -> pa.DataType:
    are_lists, own = {is_list for is_list, _ in kinds}, {kind for _, kind in kinds} - {NoneType}
    kind = next((kind for allowed, kind in _TYPES if own <= allowed), None)
    if kind is None or len(are_lists) > 1:
        return TEXT
    return pa.large_list(kind) if True in are_lists else kind


def _check_width(name: str, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(f"{name} has more than {MOST_COLUMNS:,} keys, which is the limit")


def _lines(text: Text) -> list[bytes]:
    """Those that `_records` reads."""
    lines = (line.removeprefix(BOM).rstrip(b"\r\n") for line in text.lines())
    return [line for line in lines if line.startswith(b"{") or line.replace(BOM, b"").strip()]


def _records(text: Text, decoder: json.JSONDecoder) -> Iterator[tuple[int, dict[str, Any]]]:
    check_plain_text(text)
    for number, line in enumerate(text.checked().lines()):
        if not line.isspace():
            try:
                record = decoder.decode(line.decode())
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{text.place(number)} is not a whole JSON object ({error}); put one on each line"
                ) from None
            if not isinstance(record, dict):
                raise InputError(f'{text.place(number)} is not an object such as {{"name": 1}}; put one on each line')
            if any(isinstance(value, list | dict) for value in record.values()):  # whose numbers must stay numbers
                record |= {key: value for key, value in json.loads(line).items() if isinstance(value, list | dict)}
            yield number, record


def _cell(value: Any) -> str:
    return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
