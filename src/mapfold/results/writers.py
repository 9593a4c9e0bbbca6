"""The output formats. Any rank encodes pieces of a result; rank 0 appends them to the file in order."""

import gzip
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from mapfold.io.formats.sheets import sheet_writer
from mapfold.results.render import delimited_lines, json_lines
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, plural

TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".csv.gz", ".tsv.gz", ".jsonl.gz", ".parquet", ".xlsx")
MATRIX_ENDINGS = (*TABLE_ENDINGS, ".npy", ".mtx")
_ROW_GROUP_CELLS = 1 << 21


@dataclass(frozen=True)
class Writer:
    encode: Callable[[Any], Any]
    append: Callable[[BinaryIO, Iterable[Any]], None]


def output_ending(path: str, endings: tuple[str, ...]) -> str:
    for ending in endings:
        if path.lower().endswith(ending):
            return ending
    found = f"the ending {ending}" if (ending := os.path.splitext(path)[1]) else "no ending"
    raise InputError(f"cannot write {path}: it has {found}, and this result needs one of {', '.join(endings)}")


def table_writer(ending: str, schema: pa.Schema, *, verbatim: bool) -> Writer:
    if ending == ".parquet":
        return Writer(lambda table: table.cast(schema), lambda file, tables: _append_parquet(file, schema, tables))
    if ending == ".xlsx":
        return Writer(lambda table: table.cast(schema), sheet_writer(schema))
    kind = ending.removesuffix(".gz")

    def encode(table: pa.Table) -> tuple[bytes, int]:
        if kind == ".jsonl":
            data, defused = json_lines(table), 0
        else:
            data, defused = delimited_lines(table, "\t" if kind == ".tsv" else ",", verbatim=verbatim)
        # Gzip members may follow one another, so pieces compress in parallel.
        return gzip.compress(data, 4, mtime=0) if kind != ending else data, defused

    def append(file: BinaryIO, pieces: Iterable[tuple[bytes, int]]) -> None:
        names = pa.Table.from_arrays([pa.array([name]) for name in schema.names], schema.names)
        header, total = encode(names[: 0 if kind == ".jsonl" else 1])
        file.write(header)
        for data, defused in pieces:
            file.write(data)
            total += defused
        if total:
            note(f"{plural(total, 'cell')} that a spreadsheet would run got an apostrophe; --verbatim turns that off")

    return Writer(encode, append)


def _append_parquet(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Row groups are of a fixed size, whatever the pieces."""
    import pyarrow.parquet as pq

    rows = max(_ROW_GROUP_CELLS // len(schema), 1024)
    # A dictionary of floats seldom pays for the time that it takes.
    repeated = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(
        file, schema, compression="zstd", use_dictionary=repeated, write_page_checksum=True
    ) as writer:
        pending = schema.empty_table()
        for table in tables:
            pending = pa.concat_tables([pending, table])
            while len(pending) >= rows:
                writer.write_table(pending[:rows].combine_chunks(), rows)
                pending = pending[rows:]
        if len(pending):
            writer.write_table(pending.combine_chunks(), rows)
