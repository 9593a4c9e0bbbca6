"""Tables in JSON Lines: an object on each line. Values are read as CSV's cells are, and nested ones as text."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from mapfold.data.table import Rows, TableData, column_label
from mapfold.data.types.numbers import NOT_COMMA
from mapfold.io.csv.layout import MOST_COLUMNS
from mapfold.io.files import File
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import Text, check_plain_text
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks


def open_json_lines(name: str, files: list[File], decimal: str | None) -> TableData:
    """Collective. The columns are all the keys, in the order in which they first appear."""
    texts = split_text([Body(file, kin=0) for file in files])
    respell = (lambda number: number.replace(".", ",")) if decimal == "," else str
    decoder = json.JSONDecoder(parse_float=respell, parse_int=str, parse_constant=str)

    def survey(_: int, text: Text) -> list[str]:
        return list({key: None for _, record in _records(text, decoder) for key in record})[: MOST_COLUMNS + 1]

    names = list(dict.fromkeys(key for keys in all_tasks("read", texts, survey, threaded=False) for key in keys))
    if not names or len(names) > MOST_COLUMNS:
        raise InputError(
            f"{name} "
            + (
                f"has more than {MOST_COLUMNS:,} keys, which is the limit"
                if names
                else "is empty: it holds no rows; check the path"
            )
        )

    def select(wanted: list[int]) -> Splits[Rows]:
        def load(text: Text) -> Rows:
            records = list(_records(text, decoder))
            cells = ([_cell(record.get(names[column])) for _, record in records] for column in wanted)
            try:
                columns = [pa.array(column, pa.large_string()) for column in cells]
            except UnicodeError as error:
                raise InputError(f"{text.file.path} holds half of a surrogate pair ({error}); correct it") from None
            labels = [column_label(names, column) for column in wanted]
            return Rows(columns, labels, lambda row: text.place(records[row][0]), decimal or NOT_COMMA)

        return texts.then(load)

    notes = [f"{name}: JSON Lines, {plural(len(names), 'column')}"]
    return TableData(name, names, True, select, notes=notes)


def _records(text: Text, decoder: json.JSONDecoder) -> Iterator[tuple[int, dict[str, Any]]]:
    check_plain_text(text)
    for number, line in enumerate(text.checked().data.splitlines()):
        if line.strip():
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
