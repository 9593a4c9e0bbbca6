"""Tables in Parquet. Folders named `column=value` hold columns too."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from mapfold.formats.files import File
from mapfold.formats.numbers import is_numeric
from mapfold.formats.row_groups import Cursors, Piece, cut_row_groups, row_bytes
from mapfold.formats.table import Rows, Table, align, boolean_columns, column_label
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(name: str, files: list[File]) -> Table:
    """Collective."""
    schemas, footers, row_sizes = zip(*all_tasks("read", Splits.of(files), _footer), strict=True)
    names, by_folder = schemas[0].names, _folder_columns(name, files, schemas[0].names)
    columns = [align(names, s.names, file.path, files[0].path) for s, file in zip(schemas, files, strict=True)]
    pieces = cut_row_groups(footers, row_sizes)
    schema = pa.schema([*schemas[0], *((key, values.type) for key, values in by_folder.items())])
    every_name = schema.names

    def select(wanted: list[int]) -> Splits[Rows]:
        labels = [column_label(every_name, column) for column in wanted]

        def fields_of(part: int) -> dict[int, str]:
            own = schemas[part].names  # a new list at each use
            return {c: own[columns[part][c]] for c in wanted if c < len(names)}

        def batches(piece: Piece) -> Iterator[pa.Table]:
            fields = list(dict.fromkeys(fields_of(piece.part).values()))
            with _opened(files[piece.part], footers[piece.part], streamed=piece.count > 1) as source:
                if piece.count == 1:
                    yield source.read_row_group(piece.group, fields, use_threads=False)
                    return
                for batch in source.iter_batches(piece.rows, [piece.group], fields, use_threads=False):
                    yield pa.table(batch)

        cursors = Cursors(pieces, batches)

        def load(piece: Piece) -> Rows:
            part, first, fields, table = piece.part, piece.first, fields_of(piece.part), cursors.read(piece)
            cells = [
                table[fields[c]].combine_chunks()
                if c in fields
                else pa.repeat(by_folder[every_name[c]][part], len(table))
                for c in wanted
            ]
            return Rows(cells, labels, lambda row: f"{files[part].path}, row {first + row + 1:,}")

        return pieces.then(load)

    notes = [f"{name}: Parquet, {plural(len(schema), 'column')}"]
    return Table(
        name,
        every_name,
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


def _footer(_: int, file: File) -> tuple[pa.Schema, pq.FileMetaData, int]:
    with _opened(file, streamed=True) as source:
        # pandas stores an unnamed index as a column, which its user never sees as one.
        fields = [field for field in source.schema_arrow if not field.name.startswith("__index_level_")]
        return pa.schema(fields), source.metadata, row_bytes(source)


@contextmanager
def _opened(file: File, footer: pq.FileMetaData | None = None, *, streamed: bool = False) -> Iterator[pq.ParquetFile]:
    buffering = {"pre_buffer": False, "buffer_size": 1 << 16} if streamed else {}
    with file.open_seekable() as stream:
        try:
            yield pq.ParquetFile(stream, metadata=footer, page_checksum_verification=True, **buffering)
        except pa.ArrowInvalid as error:
            raise InputError(f"{file.path} is truncated, empty or not Parquet ({error}); write it again") from None
