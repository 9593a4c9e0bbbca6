"""One Parquet file from pieces that any rank encodes. Each is written as a file of its own, in memory. Their row groups
are then put end to end, under one footer in which their places are moved up.
"""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from mapfold.results.shared_file import Encoded, Sink
from mapfold.results.thrift import Struct, read_struct, struct_bytes

_MAGIC = b"PAR1"
_ROW_GROUP_CELLS, _LEAST_ROWS = 1 << 21, 1024
#: A piece with fewer rows would make a poor row group, so it is joined to its neighbours first.
_FEWEST_ROWS = 1 << 13
_LEAST_SAMPLED_ROWS, _SAMPLE, _MOSTLY = 1 << 16, 1 << 12, 0.85
#: The numbers of fields in parquet.thrift: of the footer, of a row group, and of a column's chunk.
_ROWS, _ROW_GROUPS = 3, 4
_CHUNKS, _GROUP_PLACE, _ORDINAL = 1, 5, 7
_CHUNK_PLACE, _ABOUT_CHUNK, _PAGE_PLACES = 2, 3, (9, 10, 11)


def run_length(schema: pa.Schema) -> int:
    """The pieces of a wide table have few rows, so several make a row group."""
    return min(len(schema) // 8 + 1, 8)


def encode(schema: pa.Schema, table: pa.Table) -> Encoded | pa.Table:
    table = table.cast(schema)
    return table if len(table) < min(_FEWEST_ROWS, _ROW_GROUP_CELLS // 2 // len(schema)) else _encoded(table)


def append(schema: pa.Schema, file: Sink, pieces: Iterable[Encoded | pa.Table]) -> None:
    footer, groups = _footer(_encoded(schema.empty_table())), list[bytes]()
    file.write(_MAGIC)
    for piece in _joined(schema, pieces):
        own, shift = _footer(piece), file.tell() - len(_MAGIC)
        file.write(piece.data)
        footer[_ROWS][1] += own[_ROWS][1]
        groups += [_moved(group, shift) for group in own[_ROW_GROUPS][1][1]]
    footer[_ROW_GROUPS][1][1] = groups
    data = struct_bytes(footer)
    file.write(data + len(data).to_bytes(4, "little") + _MAGIC)


def _group_rows(schema: pa.Schema) -> int:
    return max(_ROW_GROUP_CELLS // len(schema), _LEAST_ROWS)


def _encoded(table: pa.Table) -> Encoded:
    import pyarrow.parquet as pq

    groups = max(round(len(table) / _group_rows(table.schema)), 1)  # equal ones, which readers deal out evenly
    pq.write_table(
        table.combine_chunks(),
        stream := pa.BufferOutputStream(),
        max(-(-len(table) // groups), 1),
        write_page_checksum=True,
        write_page_index=False,
        write_batch_size=1 << 13,
        **_encodings(table),
    )
    whole = stream.getvalue()
    end = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    return Encoded(whole[len(_MAGIC) : end], whole[end:-8].to_pybytes())


def _encodings(table: pa.Table) -> dict[str, Any]:
    """Floats get no dictionary. A sample of each long column of numbers says what else would not pay for its time."""
    repeated = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    # Arrow finds a column by its path, which is its name only in a flat table.
    is_flat = not any(pa.types.is_nested(kind) for kind in table.schema.types)
    if len(table) < _LEAST_SAMPLED_ROWS or not is_flat or len(set(table.column_names)) < table.num_columns:
        return {"compression": "zstd", "use_dictionary": repeated}
    samples = dict(zip(table.column_names, table.slice(len(table) // 2, _SAMPLE).columns, strict=True))
    rising = [name for name, sample in samples.items() if _rises(sample)]
    return {
        "compression": {name: "none" if _is_random(sample) else "zstd" for name, sample in samples.items()},
        "use_dictionary": [name for name in repeated if name not in rising],
        "column_encoding": dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
    }


def _rises(sample: pa.ChunkedArray) -> bool:
    if sample.type not in (pa.int32(), pa.int64()) or sample.null_count:
        return False
    values = sample.to_numpy()
    return bool((values[1:] > values[:-1]).mean() > _MOSTLY)


def _is_random(sample: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(sample.type) or sample.null_count:
        return False
    values = sample.to_numpy()
    return bool(len(pa.compress(values.data, "zstd")) > _MOSTLY * values.nbytes)


def _joined(schema: pa.Schema, pieces: Iterable[Encoded | pa.Table]) -> Iterator[Encoded]:
    pending, rows = list[pa.Table](), 0
    for piece in pieces:
        if isinstance(piece, pa.Table):
            if rows and rows + len(piece) > _group_rows(schema):
                yield _encoded(pa.concat_tables(pending))
                pending, rows = [], 0
            pending.append(piece)
            rows += len(piece)
            continue
        if rows:
            yield _encoded(pa.concat_tables(pending))
        pending, rows = [], 0
        yield piece
    if rows:
        yield _encoded(pa.concat_tables(pending))


def _footer(piece: Encoded) -> Struct:
    return read_struct(io.BytesIO(piece.about))


def _moved(group: Struct, shift: int) -> bytes:
    """A place of 0 stands for none. The ordinal is optional, and has only 16 bits."""
    group.pop(_ORDINAL, None)
    places = [group.get(_GROUP_PLACE)]
    for chunk in group[_CHUNKS][1][1]:
        places += [chunk.get(_CHUNK_PLACE), *map(chunk[_ABOUT_CHUNK][1].get, _PAGE_PLACES)]
    for place in places:
        if place and place[1]:
            place[1] += shift
    return struct_bytes(group)
