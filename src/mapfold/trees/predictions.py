"""A model's predictions for a table, held in bands of rows until they are written."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.files import find_files, is_path, label, stamps
from mapfold.formats.read_options import ColumnName, ReadOptions
from mapfold.formats.result import Pieces, Result
from mapfold.runtime import ledger
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import Job
from mapfold.runtime.ranks import world
from mapfold.runtime.records import checksum
from mapfold.runtime.resume import fingerprint, journal, resumable
from mapfold.runtime.splits import Splits
from mapfold.runtime.store import Store, Stored
from mapfold.runtime.tasks import tasks
from mapfold.trees.matching import Matched
from mapfold.trees.model_file import Contents, encode_model

#: The column of ids, if there is one, and what the model makes of the rows.
_Band = tuple[list[pa.Array], Array]


def predictions(
    job: Job,
    contents: Contents,
    outcome: Callable[[Array], Array],
    matched: Matched,
    id: ColumnName | None,
    table: Any,
    reading: ReadOptions,
) -> Result:
    """Collective."""
    source, ids = matched.table, [] if id is None else [matched.table.find(id, "--id")]
    splits, store, kinds = source.select([*matched.columns, *ids]), Store(), set[pa.DataType]()

    def computed(index: int) -> Iterator[_Band]:
        features = matched.values(rows := splits.load(index))
        copied = [rows.column(len(matched.columns))] if ids else []
        for band in contents.bands(len(rows)):
            yield [pa.concat_arrays([column[band]]) for column in copied], outcome(features[band])

    def held(band: _Band) -> Stored[_Band]:
        kinds.update(column.type for column in band[0])
        return store.put(band, sum(part.nbytes for part in (*band[0], band[1])))

    def predict(index: int, _: None) -> list[Stored[_Band]]:
        if str(index) in done.saved:
            ledger.count_restored_instead()
            return [held(done.saved[f"{index}/{number}"]) for number in range(done.saved[str(index)])]
        bands = list(map(held, computed(index)))
        done.add_records(lambda: _records(index, bands))
        return bands

    def identity() -> dict[str, Any]:
        model, files = fingerprint(list(map(checksum, encode_model(contents)))), stamps(find_files(table))
        return {
            "the model": model,
            "the reading": repr((reading, ids)),
            **files,
            "the files": label(table),
            "revision": 2,
        }

    with resumable("predict", identity) if is_path(table) else nullcontext():
        done = journal("predictions" if is_path(table) else None)
        mine = tasks("predict", Splits(splits.owners, lambda _: None), predict)
        done.close()
    if len(found := world().union(kinds) or {pa.string()}) > 1:
        raise InputError(f"{source.name}: the files give {source.label(ids[0])} different types; make them alike")
    as_table = _tabulator(contents, [source.names[column] if source.has_header else "id" for column in ids])
    nothing = [pa.nulls(0, found.pop())] * len(ids), outcome(np.empty((0, len(matched.columns))))
    pieces = Pieces.of_stored(((index, n), band) for index, bands in mine.items() for n, band in enumerate(bands))
    return Result(job, as_table(nothing).schema, pieces.then(as_table))


def _records(index: int, bands: list[Stored[_Band]]) -> Iterator[tuple[str, Any]]:
    """The count comes last, and says that the split is whole."""
    for number, band in enumerate(bands):
        yield f"{index}/{number}", band.get()
    yield str(index), len(bands)


def _tabulator(contents: Contents, names: list[str]) -> Callable[[_Band], pa.Table]:
    if contents.classes is None:
        return lambda band: pa.table([*band[0], band[1][:, 0]], [*names, "prediction"])
    labels, names = pa.array(contents.classes), [*names, "prediction", *(f"probability_{c}" for c in contents.classes)]
    return lambda band: pa.table([*band[0], labels.take(band[1].argmax(axis=1)), *band[1].T], names)
