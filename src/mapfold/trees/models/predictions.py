"""A model's predictions or explanations for a table, held in bands of rows until they are written."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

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
from mapfold.trees.models.matching import Matched
from mapfold.trees.models.model_file import Contents, encode_model
from mapfold.trees.models.shap import Explainer

#: The column of ids, if there is one, and what the model makes of the rows.
_Band = tuple[list[pa.Array], Array]


class Output(NamedTuple):
    """What is made of the rows."""

    compute: Callable[[Array], Array]  # from their inputs
    width: int  # how many numbers that gives for a row and a class
    table: Callable[[list[str], _Band], pa.Table]  # with the names of the ids


def computed_rows(
    contents: Contents, output: Output, matched: Matched, id: ColumnName | None, options: TableOptions
) -> Result:
    """Collective."""
    source, ids = matched.table, [] if id is None else [matched.table.find(id, "--id")]
    splits, store, kinds = source.select([*matched.columns, *ids]), Store(), set[pa.DataType]()

    def computed(index: int) -> Iterator[_Band]:
        inputs = contents.inputs(matched.values(rows := splits.load(index)))
        copied = [rows.column(len(matched.columns))] if ids else []
        for band in contents.bands(len(rows), output.width):
            yield [pa.concat_arrays([column[band]]) for column in copied], output.compute(inputs[band])

    def predict(index: int, _: None) -> list[Stored[_Band]]:
        held = []
        for band in results.through(index, lambda: computed(index)):
            kinds.update(column.type for column in band[0])
            held.append(store.put(band))
        return held

    def identity() -> dict[str, Any]:
        model, files = fingerprint(list(map(checksum, encode_model(contents)))), stamps(find_files(options.table))
        reading = repr((ReadOptions.of(options), ids))
        return {"the model": model, "the reading": reading, **files, "the files": label(options.table), "revision": 4}

    if is_path(options.table):
        identify(identity)
    results = SavedResults[_Band](journal("predictions"))
    mine = tasks("predict", Splits(splits.owners, lambda _: None), predict)
    results.journal.close()
    if len(found := world().union(kinds) or {pa.string()}) > 1:
        raise InputError(f"{source.name}: the files give {source.label(ids[0])} different types; make them alike")
    as_table = partial(output.table, [source.names[column] if source.has_header else "id" for column in ids])
    nothing = [pa.nulls(0, found.pop())] * len(ids), output.compute(np.empty((0, len(contents.sources))))
    pieces = Pieces.of_stored(((index, n), band) for index, bands in mine.items() for n, band in enumerate(bands))
    return Result(as_table(nothing).schema, pieces.then(as_table))


def predicted(contents: Contents, outcome: Callable[[Array], Array]) -> Output:
    if contents.classes is None:
        return Output(outcome, 1, lambda ids, band: pa.table([*band[0], band[1][:, 0]], [*ids, "prediction"]))
    labels, names = pa.array(contents.classes), ["prediction", *(f"probability_{c}" for c in contents.classes)]
    return Output(
        outcome, 1, lambda ids, band: pa.table([*band[0], labels.take(band[1].argmax(axis=1)), *band[1].T], ids + names)
    )


def explained(contents: Contents, explainer: Explainer) -> Output:
    def table(ids: list[str], band: _Band) -> pa.Table:
        rows, columns, names = np.arange(len(band[1]) * explainer.outputs), band[0], ids
        if explainer.outputs > 1:
            columns = [own.take(rows // explainer.outputs) for own in columns]
            columns, names = [*columns, pa.array(contents.classes).take(rows % explainer.outputs)], [*ids, "class"]
        labels = [f"{f.label} (feature)" if f.label in (*names, "base") else f.label for f in contents.features]
        return pa.table([*columns, *band[1].reshape(len(rows), len(labels) + 1).T.copy()], [*names, *labels, "base"])

    return Output(explainer.values, len(contents.features) // 8 + 1, table)
