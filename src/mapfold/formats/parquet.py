"""Tables in Parquet. A row group is a split, and folders named `column=value` hold columns too."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from mapfold.formats.files import File
from mapfold.formats.numbers import is_numeric
from mapfold.formats.table import Rows, Table, align, boolean_columns, column_label
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(name: str, files: list[File]) -> Table:
    """Collective."""
    schemas, footers = zip(*all_tasks("read", Splits.of(files), _footer), strict=True)
    names, by_folder = schemas[0].names, _folder_columns(name, files, schemas[0].names)
    columns = [align(names, s.names, file.path, files[0].path) for s, file in zip(schemas, files, strict=True)]
    groups = []
    for part, footer in enumerate(footers):
        sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        groups += [(part, group, end - sizes[group]) for group, end in enumerate(accumulate(sizes)) if sizes[group]]

    schema = pa.schema([*schemas[0], *((key, values.type) for key, values in by_folder.items())])

    def select(wanted: list[int]) -> Splits[Rows]:
        labels = [column_label(schema.names, column) for column in wanted]

        def load(split: tuple[int, int, int]) -> Rows:
            part, group, first = split
            fields = {c: schemas[part].names[columns[part][c]] for c in wanted if c < len(names)}
            with _opened(files[part], footers[part]) as source:
                table = source.read_row_group(group, list(dict.fromkeys(fields.values())), use_threads=False)
            cells = [
                table[fields[c]].combine_chunks()
                if c in fields
                else pa.repeat(by_folder[schema.names[c]][part], len(table))
                for c in wanted
            ]
            return Rows(cells, labels, lambda row: f"{files[part].path}, row {first + row + 1:,}")

        return Splits.of(groups).then(load)

    notes = [f"{name}: Parquet, {plural(len(schema), 'column')}"]
    return Table(
        name,
        schema.names,
        True,
        [is_numeric(kind) for kind in schema.types],
        select,
        notes=notes,
        booleans=boolean_columns(schema),
    )


def _folder_columns(name: str, files: list[File], stored: list[str]) -> dict[str, pa.Array]:
    """Each file's values, as Spark and pandas partition a table. Only folders below the one that was named count."""
    folders = [Path(os.path.abspath(file.path)).parent for file in files]
    top = os.path.commonpath([os.path.abspath(os.path.expanduser(name)), *folders])
    named = ([part.split("=", 1) for part in folder.relative_to(top).parts if "=" in part] for folder in folders)
    found = [{unquote(key): unquote(value) for key, value in pairs} for pairs in named]

    def column(key: str) -> pa.Array:
        texts = [None if own.get(key, _NO_VALUE) == _NO_VALUE else own[key] for own in found]
        is_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts if text is not None)
        return pa.array(texts, pa.string()).cast(pa.int64() if is_whole else pa.string())

    return {key: column(key) for key in dict.fromkeys(key for own in found for key in own) if key not in stored}


def _footer(_: int, file: File) -> tuple[pa.Schema, pq.FileMetaData]:
    with _opened(file) as source:
        # pandas stores an unnamed index as a column, which its user never sees as one.
        fields = [field for field in source.schema_arrow if not field.name.startswith("__index_level_")]
        return pa.schema(fields), source.metadata


@contextmanager
def _opened(file: File, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    with file.open_seekable() as stream:
        try:
            yield pq.ParquetFile(stream, metadata=footer, page_checksum_verification=True)
        except pa.ArrowInvalid as error:
            raise InputError(f"{file.path} is truncated, empty or not Parquet ({error}); write it again") from None
