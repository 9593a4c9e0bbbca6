"""A fitted model: predicting, scoring, saving and loading."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.atomic import whole_file
from mapfold.formats.files import find_files
from mapfold.formats.forecast import OutputSize, forecast
from mapfold.formats.layout import Expect
from mapfold.formats.read_options import ColumnName, read_options, separate
from mapfold.formats.read_table import names_among, open_table
from mapfold.formats.result import Pieces, Result
from mapfold.formats.table import Rows, Table
from mapfold.runtime import sums
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import Job, note_method
from mapfold.runtime.ranks import world
from mapfold.runtime.store import Store
from mapfold.runtime.tasks import all_tasks, tasks
from mapfold.trees.labelled import Labelled, read_labelled, target_array
from mapfold.trees.model_file import Contents, ModelColumn, decode_model, encode_model


class Model:
    """Every rank has the whole model. Methods are collective; their other keywords are the reader's and common options.

    Columns are matched by name or, where either table has no header, by position.
    """

    def __init__(self, contents: Contents, job: Job) -> None:
        self._contents, self._job = contents, job

    def __repr__(self) -> str:
        return f"<Model: a regression tree with {self._contents.tree.leaf_count:,} leaves>"

    @property
    def stats(self) -> dict[str, Any]:
        return self._job.stats

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON, whole or not at all."""
        with Job().running("save"):
            if world().rank == 0:
                with whole_file(os.path.expanduser(os.fspath(path))) as file:
                    file.write(encode_model(self._contents))

    def predict(self, table: Any, **options: Any) -> Array:
        """A prediction for each row, on every rank."""
        predictions: Any = self.predictions(table, **options).to_arrow()
        return np.array(predictions["prediction"].to_numpy())

    def predictions(self, table: Any, *, id: ColumnName | None = None, **options: Any) -> Result:
        """As `predict`, as a table that can stream to a file. `id` names a column to copy beside each prediction."""
        reading, common = separate(options)
        with (job := Job(**common)).running("predict"):
            note_method("regression tree")
            source = self._open(table, reading, id)
            ids = [] if id is None else [source.find(id, "--id")]
            features, store, types = self._features(source), Store(), set()
            names = [*(source.names[column] if source.has_header else "id" for column in ids), "prediction"]

            forecast(OutputSize())

            def predict(_: int, rows: Rows) -> Any:
                copied = [pa.concat_arrays([rows.column(len(features))])] if ids else []
                piece = pa.Table.from_arrays([*copied, self._apply(rows.matrix(len(features)))], names)
                types.add(piece.schema)
                return store.put(piece, piece.nbytes)

            pieces = Pieces.of_stored(tasks("predict", source.select([*features, *ids]), predict).items())
            schemas = world().union(types) or {pa.schema([(name, pa.float64()) for name in names])}
            if len(schemas) > 1:
                raise InputError(
                    f"{source.name}: the files give {source.label(ids[0])} different types; make them alike"
                )
            return Result(job, schemas.pop(), pieces)

    def score(self, table: Any, target: Any = None, **options: Any) -> dict[str, float]:
        """rmse, mae and r2 against the table's target column, or against the array `target`."""
        scores: Any = self.scores(table, target, **options).to_arrow()
        return dict(zip(scores["metric"].to_pylist(), scores["value"].to_pylist(), strict=True))

    def scores(self, table: Any, target: Any = None, **options: Any) -> Result:
        """As `score`, as a table of metric and value."""
        reading, common = separate(options)
        with (job := Job(**common)).running("score"):
            note_method("regression tree")
            source = self._open(table, reading, None)
            features = self._features(source)
            forecast(OutputSize())
            labelled = read_labelled(source, features, self._target(source, target), lambda *_: None)
            rows = labelled.firsts[-1]
            (total,) = _totals(labelled, lambda _, targets: [targets])

            def errors(values: Array, targets: Array) -> list[Array]:
                misses = self._apply(values) - targets
                return [misses**2, np.abs(misses), (targets - total / rows) ** 2]

            squared, absolute, spread = _totals(labelled, errors)
            r2 = 1 - squared / spread if spread else float(not squared)
            scores = pa.table(
                {"metric": ["rmse", "mae", "r2"], "value": [np.sqrt(squared / rows), absolute / rows, r2]}
            )
            return Result.of_table(job, scores)

    def _apply(self, values: Array) -> Array:
        return np.take(self._contents.tree.value[:, 0], self._contents.tree.leaves(values))

    def _open(self, table: Any, reading: dict[str, Any], also: ColumnName | None) -> Table:
        names = [feature.name for feature in self._contents.features if feature.name]
        return open_table(table, read_options(reading), Expect([names, names_among([also])]))

    def _by_name(self, table: Table) -> bool:
        return table.has_header and self._contents.features[0].name is not None

    def _features(self, table: Table) -> list[int]:
        contents = self._contents
        if self._by_name(table):
            return [_named(table, feature) for feature in contents.features]
        positions = [int(feature.position or 0) - 1 for feature in contents.features]
        if len(table.names) == contents.width:
            return positions
        if len(table.names) == len(positions):
            return list(range(len(positions)))
        if contents.target.position and len(table.names) == contents.width - 1:
            return [position - (position >= contents.target.position) for position in positions]
        raise InputError(
            f"{table.name} has {len(table.names):,} column(s), which cannot be matched by name; give it the "
            f"{contents.width:,} of the training table, or just the model's {len(positions):,} features, in their order"
        )

    def _target(self, table: Table, given: Any) -> int | Array:
        target = self._contents.target
        if given is not None:
            return table.find(given, "the target") if isinstance(given, str | int) else target_array(given)
        if target.name is not None and self._by_name(table):
            return _named(table, target)
        if target.position is None or len(table.names) != self._contents.width:
            raise InputError(f"{table.name} has no column that the model knows as its target; name one with --target")
        return target.position - 1


def _named(table: Table, column: ModelColumn) -> int:
    if (found := table.named(str(column.name))) is None:
        raise InputError(f"{table.name} lacks the model's column {column.name!r}; add it. It has {table.listing()}")
    return found


def _totals(labelled: Labelled, terms: Callable[[Array, Array], list[Array]]) -> list[float]:
    """The sum of each kind of term over all rows, whatever their order. Collective."""

    def add(_: int, split: tuple[Array, Array]) -> Array:
        columns = np.array(terms(*split))
        states = np.zeros((len(columns), sums.FLOAT_WORDS), np.int64)
        sums.add_floats(states, np.repeat(np.arange(len(columns)), columns.shape[1]), columns.ravel())
        return states

    total, *others = all_tasks("score", labelled.splits, add)
    for other in others:
        sums.merge_floats(total, np.arange(len(total)), other)
    return list(sums.float_totals(total).tolist())


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model that `save` or `mapfold tree fit` wrote. Collective."""
    with (job := Job()).running("load_model"):
        file, *others = find_files(path)
        if others:
            raise InputError(f"{os.fspath(path)} stands for several files, but a model is one; name it")
        return Model(world().on_root(lambda: decode_model(file)), job)
