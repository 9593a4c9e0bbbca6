"""Tables in Parquet. A row group is a split."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from mapfold.formats.files import File
from mapfold.formats.numbers import is_numeric
from mapfold.formats.table import Rows, Table, align, boolean_columns, column_label
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks


def open_parquet(name: str, files: list[File]) -> Table:
    """Collective."""
    schemas, footers = zip(*all_tasks("read", Splits.of(files), _footer), strict=True)
    names = schemas[0].names
    columns = [align(names, s.names, file.path, files[0].path) for s, file in zip(schemas, files, strict=True)]
    groups = []
    for part, footer in enumerate(footers):
        sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        groups += [(part, group, end - sizes[group]) for group, end in enumerate(accumulate(sizes)) if sizes[group]]

    def select(wanted: list[int]) -> Splits[Rows]:
        labels = [column_label(names, column) for column in wanted]

        def load(split: tuple[int, int, int]) -> Rows:
            part, group, first = split
            fields = [schemas[part].names[columns[part][column]] for column in wanted]
            with _opened(files[part], footers[part]) as source:
                table = source.read_row_group(group, list(dict.fromkeys(fields)), use_threads=False)
            cells = [table[field].combine_chunks() for field in fields]
            return Rows(cells, labels, lambda row: f"{files[part].path}, row {first + row + 1:,}")

        return Splits.of(groups).then(load)

    notes = [f"{name}: Parquet, {plural(len(names), 'column')}"]
    return Table(
        name,
        names,
        True,
        [is_numeric(kind) for kind in schemas[0].types],
        select,
        notes=notes,
        booleans=boolean_columns(schemas[0]),
    )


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
