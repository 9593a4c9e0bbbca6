"""The output formats. Any rank encodes pieces of a result, and one puts them in order between a header and a footer."""

import gzip
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from mapfold.io.formats.sheets import sheet_writer
from mapfold.results import parquet
from mapfold.results.atomic import TABLE_ENDINGS, format_of_parts, is_folder
from mapfold.results.render import delimited_lines, json_lines
from mapfold.results.shared_file import Encoded, Sink
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, plural

MATRIX_ENDINGS = (*TABLE_ENDINGS, ".npy", ".mtx")
#: That of a table whose rows are JSON Lines already.
JSON_LINES = pa.schema({"line": pa.large_binary()}, {"is_json": "true"})


@dataclass(frozen=True)
class Writer:
    encode: Callable[[Any], Any]
    append: Callable[[Any, Iterable[Any]], None]  # to a Sink
    needs_real_file: bool = False
    run: int = 1  # how many of a result's pieces are best encoded as one


def output_ending(path: str, endings: tuple[str, ...]) -> str:
    for ending in endings:
        if path.lower().endswith(ending):
            return ending
    if is_folder(path):
        raise InputError(f"cannot write the folder {path}: this is one file, which ends in one of {', '.join(endings)}")
    found = f"the ending {ending}" if (ending := os.path.splitext(path)[1]) else "no ending"
    raise InputError(f"cannot write {path}: it has {found}, and this result needs one of {', '.join(endings)}")


def check_ending(path: str, endings: tuple[str, ...]) -> None:
    """Of a file, or of a folder of parts."""
    if is_folder(path):
        format_of_parts(path)
    else:
        output_ending(path, endings)


def table_writer(ending: str, schema: pa.Schema, *, verbatim: bool) -> Writer:
    if ending == ".parquet":
        return Writer(partial(parquet.encode, schema), partial(parquet.append, schema), run=parquet.run_length(schema))
    if ending == ".xlsx":
        return Writer(lambda table: table.cast(schema), sheet_writer(schema), needs_real_file=True)
    kind = ending.removesuffix(".gz")

    def encode(table: pa.Table) -> Encoded:
        if kind == ".jsonl" and schema.equals(JSON_LINES, check_metadata=True):
            data, defused = b"\n".join([*table.column(0).to_pylist(), b""]), 0
        elif kind == ".jsonl":
            data, defused = json_lines(table), 0
        else:
            data, defused = delimited_lines(table, "\t" if kind == ".tsv" else ",", verbatim=verbatim)
        # Gzip members may follow one another, so pieces compress in parallel.
        return Encoded(gzip.compress(data, 4, mtime=0) if kind != ending else data, defused)

    def append(file: Sink, pieces: Iterable[Encoded]) -> None:
        names = pa.Table.from_arrays([pa.array([name]) for name in schema.names], schema.names)
        total = 0
        for piece in chain([encode(names[: 0 if kind == ".jsonl" else 1])], pieces):
            file.write(piece.data)
            total += piece.about
        if total:
            note(f"{plural(total, 'cell')} that a spreadsheet would run got an apostrophe; --verbatim turns that off")

    return Writer(encode, append)
