"""A model's predictions for a table, held in bands of rows until they are written."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.read_options import ColumnName, ReadOptions, TableOptions
from mapfold.io.files import find_files, is_path, label, stamps
from mapfold.results.pieces import Pieces
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint, identify, journal
from mapfold.runtime.checkpoint.saved_results import SavedResults
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks
from mapfold.trees.matching import Matched
from mapfold.trees.model_file import Contents, encode_model

#: The column of ids, if there is one, and what the model makes of the rows.
_Band = tuple[list[pa.Array], Array]


def predictions(
    contents: Contents,
    outcome: Callable[[Array], Array],
    matched: Matched,
    id: ColumnName | None,
    options: TableOptions,
) -> Result:
    """Collective."""
    source, ids = matched.table, [] if id is None else [matched.table.find(id, "--id")]
    splits, store, kinds = source.select([*matched.columns, *ids]), Store(), set[pa.DataType]()

    def computed(index: int) -> Iterator[_Band]:
        features = matched.values(rows := splits.load(index))
        copied = [rows.column(len(matched.columns))] if ids else []
        for band in contents.bands(len(rows)):
            yield [pa.concat_arrays([column[band]]) for column in copied], outcome(features[band])

    def predict(index: int, _: None) -> list[Stored[_Band]]:
        held = []
        for band in results.through(index, lambda: computed(index)):
            kinds.update(column.type for column in band[0])
            held.append(store.put(band))
        return held

    def identity() -> dict[str, Any]:
        model, files = fingerprint(list(map(checksum, encode_model(contents)))), stamps(find_files(options.table))
        reading = repr((ReadOptions.of(options), ids))
        return {"the model": model, "the reading": reading, **files, "the files": label(options.table), "revision": 3}

    if is_path(options.table):
        identify(identity)
    results = SavedResults[_Band](journal("predictions"))
    mine = tasks("predict", Splits(splits.owners, lambda _: None), predict)
    results.journal.close()
    if len(found := world().union(kinds) or {pa.string()}) > 1:
        raise InputError(f"{source.name}: the files give {source.label(ids[0])} different types; make them alike")
    as_table = _tabulator(contents, [source.names[column] if source.has_header else "id" for column in ids])
    nothing = [pa.nulls(0, found.pop())] * len(ids), outcome(np.empty((0, len(matched.columns))))
    pieces = Pieces.of_stored(((index, n), band) for index, bands in mine.items() for n, band in enumerate(bands))
    return Result(as_table(nothing).schema, pieces.then(as_table))


def _tabulator(contents: Contents, names: list[str]) -> Callable[[_Band], pa.Table]:
    if contents.classes is None:
        return lambda band: pa.table([*band[0], band[1][:, 0]], [*names, "prediction"])
    labels, names = pa.array(contents.classes), [*names, "prediction", *(f"probability_{c}" for c in contents.classes)]
    return lambda band: pa.table([*band[0], labels.take(band[1].argmax(axis=1)), *band[1].T], names)
