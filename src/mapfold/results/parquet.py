"""One Parquet file from pieces that any rank encodes. Each is written as a file of its own, in memory. Their row groups
are then put end to end, under one footer in which their places are moved up.
"""

import io
from collections.abc import Iterable, Iterator

import pyarrow as pa

from mapfold.results.shared_file import Encoded, Sink
from mapfold.results.thrift import Struct, read_struct, struct_bytes

_MAGIC = b"PAR1"
_ROW_GROUP_CELLS, _LEAST_ROWS = 1 << 21, 1024
#: A piece with fewer rows would make a poor row group, so it is joined to its neighbours first.
_FEWEST_ROWS = 1 << 13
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

    # A dictionary of floats seldom pays for the time that it takes.
    repeated = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    groups = max(round(len(table) / _group_rows(table.schema)), 1)  # equal ones, which readers deal out evenly
    pq.write_table(
        table.combine_chunks(),
        stream := pa.BufferOutputStream(),
        max(-(-len(table) // groups), 1),
        compression="zstd",
        use_dictionary=repeated,
        write_page_checksum=True,
        write_page_index=False,
        write_batch_size=1 << 13,
    )
    whole = stream.getvalue()
    end = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    return Encoded(whole[len(_MAGIC) : end], whole[end:-8].to_pybytes())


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
