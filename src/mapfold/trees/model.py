"""A fitted model: predicting, scoring, explaining, saving and loading."""

import os
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats import charts
from mapfold.formats.atomic import whole_file
from mapfold.formats.files import find_files
from mapfold.formats.forecast import OutputSize, forecast
from mapfold.formats.read_options import ColumnName, read_options, separate
from mapfold.formats.report import write_report
from mapfold.formats.result import Result
from mapfold.formats.text import require_whole
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import Job, note_method, plural
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.trees import rules
from mapfold.trees.matching import match
from mapfold.trees.model_file import Contents, decode_model, encode_model
from mapfold.trees.picture import picture
from mapfold.trees.predictions import predictions
from mapfold.trees.predictor import Predictor
from mapfold.trees.scoring import labelled_values, metrics
from mapfold.trees.tree import LEAF

#: What reading JSON takes, with the arrays that come of it.
_COPIES_OF_THE_TEXT, _BYTES_PER_NUMBER = 2, 48


class Model:
    """Every rank has the whole model. Methods that take a table or a path are collective.

    Their other keywords are the reader's and the common options. Columns are matched by name or, where either table
    has no header, by position.
    """

    def __init__(self, contents: Contents, job: Job) -> None:
        self._contents, self._job = contents, job

    def __repr__(self) -> str:
        return f"<Model: {self.description()}>"

    def _repr_svg_(self) -> str:
        return self.picture()

    def description(self) -> str:
        contents, leaves = self._contents, sum(tree.leaf_count for tree in self._contents.trees)
        kind = {"tree": "a tree", "forest": "a forest of {}", "boosted": "{}, boosted"}[contents.kind]
        return f"{contents.task} by {kind.format(plural(len(contents.trees), 'tree'))}, with {leaves:,} " + (
            "leaf" if leaves == 1 else "leaves"
        )

    @property
    def stats(self) -> dict[str, Any]:
        return self._job.stats

    @property
    def classes(self) -> list[Any] | None:
        """In the order of `predict_proba`'s columns; None for regression."""
        return self._contents.classes and list(self._contents.classes)

    @property
    def features(self) -> list[str | int]:
        """The columns that it needs: their names, or their positions from 1."""
        return [feature.name or int(feature.position or 0) for feature in self._contents.features]

    @property
    def positions(self) -> list[int]:
        """Of those columns in the training table, from 1."""
        return [int(feature.position or 0) for feature in self._contents.features]

    def importance_table(self) -> Result:
        """`importances`, as a table of feature and importance. Collective."""
        with (job := Job()).running("importances"):
            forecast(OutputSize())
            shares = self.importances()
            return Result.of_table(job, pa.table({"feature": list(shares), "importance": list(shares.values())}))

    def importances(self) -> dict[str | int, float]:
        """Each feature's share of the gain of all splits, the largest first."""
        gains = np.zeros(len(self.features))
        for tree in self._contents.trees:
            np.add.at(gains, tree.feature[tree.left != LEAF], tree.gain[tree.left != LEAF])
        shares = dict(zip(self.features, (gains / (gains.sum() or 1)).tolist(), strict=True))
        return dict(sorted(shares.items(), key=lambda entry: -entry[1]))

    def rules(self, tree: int = 1, depth: int | None = None) -> str:
        """One of its trees, counted from 1, as nested rules."""
        return rules.as_text(self._contents, tree, depth)

    def picture(self, tree: int = 1, depth: int | None = None) -> str:
        """The top levels of one of its trees, as SVG."""
        return picture(self._contents, tree, depth)

    def figures(self) -> list[tuple[str, str]]:
        """Pictures of the model, each a title and SVG."""
        shares = dict(islice(self.importances().items(), 15))
        importances = charts.bars(list(shares), {"share": list(shares.values())}, [f"{s:.1%}" for s in shares.values()])
        return [("The top of the first tree", self.picture()), ("The most important features", importances)]

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the fitting, and those pictures, as one HTML page."""
        with self._job.together():
            world().on_root(lambda: write_report(path, "A Mapfold model", self.stats, self.figures()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON, whole or not at all."""
        with Job().running("save"):
            if world().rank == 0:
                with whole_file(os.path.expanduser(os.fspath(path))) as file:
                    file.writelines(encode_model(self._contents))

    def predict(self, table: Any, **options: Any) -> Array:
        """A number or a class for each row, on every rank."""
        predictions: Any = self.predictions(table, **options).to_arrow()
        return np.array(predictions["prediction"].to_numpy())

    def predict_proba(self, table: Any, **options: Any) -> Array:
        """Rows by classes, on every rank."""
        if self.classes is None:
            raise InputError("this model predicts numbers, not classes; use predict")
        predictions: Any = self.predictions(table, **options).to_arrow()
        return np.column_stack([column.to_numpy() for column in predictions.columns[-len(self.classes) :]])

    def predictions(self, table: Any, *, id: ColumnName | None = None, **options: Any) -> Result:
        """Both, as a table that can stream to a file. `id` names a column to copy beside each prediction."""
        reading, common = separate(options)
        with (job := Job(**common)).running("predict", locals()):
            note_method(self._contents.kind)
            self._require_room()
            matched = match(self._contents, table, read_options(reading), id)
            forecast(OutputSize())
            return predictions(job, self._contents, self._outcome, matched, id, table, read_options(reading))

    def score(self, table: Any, target: Any = None, **options: Any) -> dict[str, float]:
        """rmse, mae and r2, or accuracy and log_loss: against the table's target column, or the array `target`."""
        scores: Any = self.scores(table, target, **options).to_arrow()
        return dict(zip(scores["metric"].to_pylist(), scores["value"].to_pylist(), strict=True))

    def scores(self, table: Any, target: Any = None, **options: Any) -> Result:
        """As `score`, as a table of metric and value."""
        reading, common = separate(options)
        with (job := Job(**common)).running("score", locals()):
            note_method(self._contents.kind)
            self._require_room()
            rows, splits = labelled_values(self._contents, match(self._contents, table, read_options(reading)), target)
            forecast(OutputSize())
            found = metrics(self._contents, rows, splits, self._outcome)
            return Result.of_table(job, pa.table({"metric": list(found), "value": list(found.values())}))

    def _require_room(self) -> None:
        """For its trees, and for their copy in the form that predicts."""
        require("the model", each=2 * sum(tree.nbytes for tree in self._contents.trees))

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.of(self._contents.trees)

    def _outcome(self, features: Array) -> Array:
        self._predictor.add(features, scores := self._contents.starting_scores(len(features)))
        return self._contents.outcome(scores)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model that `save` or `mapfold tree fit` wrote. Collective."""
    with (job := Job()).running("load_model"):
        file, *others = find_files(path)
        if others:
            raise InputError(f"{os.fspath(path)} stands for several files, but a model is one; name it")
        require_whole([file], _COPIES_OF_THE_TEXT, b",", _BYTES_PER_NUMBER)
        return Model(world().on_root(lambda: decode_model(file)), job)
