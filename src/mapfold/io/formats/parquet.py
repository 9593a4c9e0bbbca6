"""Tables in Parquet. Folders named `column=value` hold columns too."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mapfold.data.frames import index_names, plain_column, plain_type
from mapfold.data.table import Rows, TableData, align, column_label
from mapfold.io.files import File
from mapfold.io.formats.row_groups import Cursors, Piece, cut_row_groups, row_bytes
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class _Footer:
    """A file's columns, as the pandas frame that was saved in it had them: those of an index come last."""

    metadata: pq.FileMetaData
    row_bytes: int
    names: list[str]
    sources: list[str | range]  # a stored column, or an index that only the metadata describes
    types: list[pa.DataType]
    index_width: int


def open_parquet(name: str, files: list[File], decimal: str | None) -> TableData:
    """Collective."""
    parts = all_tasks("read", Splits.of(files), lambda _, file: _footer(file, is_alone=len(files) == 1))
    footers, stored = [part.metadata for part in parts], parts[0].names
    places = [align(stored, part.names, file.path, files[0].path) for part, file in zip(parts, files, strict=True)]
    pieces, by_folder = (
        cut_row_groups(footers, [part.row_bytes for part in parts]),
        _folder_columns(name, files, stored),
    )
    own = len(stored) - parts[0].index_width
    order: list[int | str] = [*range(own), *by_folder, *range(own, len(stored))]
    names = [key if isinstance(key, str) else stored[key] for key in order]
    types = [by_folder[key].type if isinstance(key, str) else parts[0].types[key] for key in order]

    def select(wanted: list[int]) -> Splits[Rows]:
        labels, keys = [column_label(names, column) for column in wanted], [order[column] for column in wanted]

        def batches(piece: Piece) -> Iterator[pa.Table]:
            sources = (parts[piece.part].sources[places[piece.part][key]] for key in keys if isinstance(key, int))
            fields = list(dict.fromkeys(source for source in sources if isinstance(source, str)))
            with _opened(files[piece.part], footers[piece.part], streamed=piece.count > 1) as source:
                if piece.count == 1:
                    yield source.read_row_group(piece.group, fields, use_threads=False)
                    return
                for batch in source.iter_batches(piece.rows, [piece.group], fields, use_threads=False):
                    yield pa.table(batch)

        cursors = Cursors(pieces, batches)

        def column(piece: Piece, table: pa.Table, key: int | str) -> pa.Array:
            if isinstance(key, str):
                return pa.repeat(by_folder[key][piece.part], len(table))
            part, place = parts[piece.part], places[piece.part][key]
            if isinstance(source := part.sources[place], range):
                return pa.array(source.start + source.step * np.arange(piece.first, piece.first + len(table)))
            cells = plain_column(table[source])
            return cells.dictionary_encode() if pa.types.is_dictionary(part.types[place]) else cells

        def load(piece: Piece) -> Rows:
            table, path = cursors.read(piece), files[piece.part].path
            cells = [column(piece, table, key) for key in keys]
            return Rows(cells, labels, lambda row: f"{path}, row {piece.first + row + 1:,}", decimal)

        return pieces.then(load)

    notes = [f"{name}: Parquet, {plural(len(list(filter(None, names))), 'column')}"]
    return TableData(name, names, True, select, types, notes=notes, index=range(own + len(by_folder), len(names)))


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


def _footer(file: File, *, is_alone: bool) -> _Footer:
    with _opened(file, streamed=True) as source:
        schema, metadata, size = source.schema_arrow, source.metadata, row_bytes(source)
    pandas = schema.pandas_metadata or {}
    described = {column.get("field_name"): column for column in pandas.get("columns", ())}
    levels: list[tuple[Any, str | range]] = []
    for level in pandas.get("index_columns", ()):
        if isinstance(level, str) and level in schema.names:
            levels.append((described.get(level, {}).get("name"), level))
        elif (
            isinstance(level, dict)
            and len(rows := range(level["start"], level["stop"], level["step"])) == metadata.num_rows
        ):
            levels.append((level["name"], rows))
    fields = [field for field in schema if not field.name.startswith("__index_level_")]
    fields = [field for field in fields if field.name not in pandas.get("index_columns", ())]
    names = [field.name for field in fields]
    index = index_names([name for name, _ in levels], names, metadata.num_rows if is_alone else -1)
    sources = [*names, *(source for _, source in levels[: len(index)])]

    def type_of(source: str | range, kind: pa.DataType) -> pa.DataType:
        is_categorical = described.get(source, {}).get("pandas_type") == "categorical"
        return pa.dictionary(pa.int32(), kind) if is_categorical and not pa.types.is_dictionary(kind) else kind

    kinds = [field.type for field in fields]
    kinds += [pa.int64() if isinstance(own, range) else schema.field(own).type for own in sources[len(names) :]]
    types = [plain_type(type_of(source, kind)) for source, kind in zip(sources, kinds, strict=True)]
    return _Footer(metadata, size, [*names, *index], sources, types, len(index))


@contextmanager
def _opened(file: File, footer: pq.FileMetaData | None = None, *, streamed: bool = False) -> Iterator[pq.ParquetFile]:
    buffering = {"pre_buffer": False, "buffer_size": 1 << 16} if streamed else {}
    with file.open_seekable() as stream:
        try:
            yield pq.ParquetFile(stream, metadata=footer, page_checksum_verification=True, **buffering)
        except pa.ArrowInvalid as error:
            raise InputError(f"{file.path} is truncated, empty or not Parquet ({error}); write it again") from None
