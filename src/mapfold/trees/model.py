"""A fitted model: predicting, scoring, explaining, saving and loading."""

import os
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from mapfold.data.read_options import ColumnName, ReadOptions, TableOptions
from mapfold.io.files import find_files
from mapfold.io.text import require_whole
from mapfold.results.atomic import whole_file
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.report import charts
from mapfold.results.report.page import write_report
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import Job, current_job, note_method, plural, running_job
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.options import takes
from mapfold.trees import rules
from mapfold.trees.matching import Matched, match
from mapfold.trees.model_file import Contents, decode_model, encode_model
from mapfold.trees.options import PredictOptions, ScoreOptions
from mapfold.trees.picture import picture
from mapfold.trees.predictions import predictions
from mapfold.trees.predictor import Predictor
from mapfold.trees.scoring import labelled_values, metrics
from mapfold.trees.tree import LEAF

#: What reading JSON takes, with the arrays that come of it.
_COPIES_OF_THE_TEXT, _BYTES_PER_NUMBER = 2, 48


class Model:
    """A fitted tree, forest or boosted trees. Every rank has all of it.

    Methods that take a table or a path are collective. A table's columns are matched to the model's by name or, where
    either has no header, by position.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents, self._job = contents, current_job()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    def __repr__(self) -> str:
        return f"<Model: {self._description()}>"

    def _repr_svg_(self) -> str:
        return self.picture()

    def _description(self) -> str:
        contents, leaves = self._contents, sum(tree.leaf_count for tree in self._contents.trees)
        kind = {"tree": "a tree", "forest": "a forest of {}", "boosted": "{}, boosted"}[contents.kind]
        return f"{contents.task} by {kind.format(plural(len(contents.trees), 'tree'))}, with {leaves:,} " + (
            "leaf" if leaves == 1 else "leaves"
        )

    @property
    def stats(self) -> dict[str, Any]:
        """What `--stats` writes of the fitting."""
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
    def _positions(self) -> list[int]:
        """Of those columns in the training table, from 1."""
        return [int(feature.position or 0) for feature in self._contents.features]

    def _importance_table(self) -> Result:
        """`importances`, as a table of feature and importance. Collective."""
        with Job().running("importances"):
            self._check_same()
            forecast(OutputSize())
            shares = self.importances()
            return Result.from_table({"feature": list(shares), "importance": list(shares.values())})

    def importances(self) -> dict[str | int, float]:
        """Each feature's share of the gain of all splits, the largest first."""
        gains = np.zeros(len(self.features))
        for tree in self._contents.trees:
            np.add.at(gains, tree.feature[tree.left != LEAF], tree.gain[tree.left != LEAF])
        shares = dict(zip(self.features, (gains / (gains.sum() or 1)).tolist(), strict=True))
        return dict(sorted(shares.items(), key=lambda entry: -entry[1]))

    def rules(self, tree: int = 1, depth: int | None = None) -> str:
        """One of its trees, as nested rules.

        Args:
            tree: Which tree, counted from 1.
            depth: The levels to show. By default, all.
        """
        return rules.as_text(self._contents, tree, depth)

    def picture(self, tree: int = 1, depth: int | None = None) -> str:
        """The top levels of one of its trees, as SVG.

        Args:
            tree: Which tree, counted from 1.
            depth: The levels to show. By default, 3.
        """
        return picture(self._contents, tree, depth)

    def _figures(self) -> list[tuple[str, str]]:
        """Pictures of the model, each a title and SVG."""
        shares = dict(islice(self.importances().items(), 15))
        importances = charts.bars(list(shares), {"share": list(shares.values())}, [f"{s:.1%}" for s in shares.values()])
        return [("The top of the first tree", self.picture()), ("The most important features", importances)]

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the fitting, and pictures of the model, as one HTML page.

        Args:
            path: The file to write.
        """
        with self._job.together():
            world().on_root(lambda: write_report(path, "A Mapfold model", self.stats, self._figures()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, whole or not at all.

        Args:
            path: The file to write.
        """
        with Job().running("save"):
            self._check_same()
            if world().rank == 0:
                with whole_file(os.path.expanduser(os.fspath(path))) as file:
                    file.writelines(encode_model(self._contents))

    @takes(TableOptions)
    def predict(self, options: TableOptions) -> Array:
        """A number or a class for each row, on every rank."""
        return np.array(self._predictions(options).to_arrow()["prediction"].to_numpy())

    @takes(TableOptions)
    def predict_proba(self, options: TableOptions) -> Array:
        """The probabilities, as rows by classes, on every rank."""
        if self.classes is None:
            raise InputError("this model predicts numbers, not classes; use predict")
        columns = self._predictions(options).to_arrow().columns[-len(self.classes) :]
        return np.column_stack([column.to_numpy() for column in columns])

    @takes(PredictOptions)
    def predictions(self, options: PredictOptions) -> Result:
        """The predictions and any probabilities, as a table that can stream to a file."""
        return self._predictions(options, options.id)

    @takes(ScoreOptions)
    def score(self, options: ScoreOptions) -> dict[str, float]:
        """How well it predicts a table's target: rmse, mae and r2, or accuracy and log_loss."""
        with running_job("score", options):
            return self._metrics(options)

    @takes(ScoreOptions)
    def scores(self, options: ScoreOptions) -> Result:
        """As `score`, as a table of `metric` and `value`."""
        with running_job("score", options):
            found = self._metrics(options)
            return Result.from_table({"metric": list(found), "value": list(found.values())})

    def _predictions(self, options: TableOptions, id: ColumnName | None = None) -> Result:
        with running_job("predict", options):
            matched = self._matched(options, id)
            forecast(OutputSize())
            return predictions(self._contents, self._outcome, matched, id, options)

    def _metrics(self, options: ScoreOptions) -> dict[str, float]:
        rows, splits = labelled_values(self._contents, self._matched(options), options.target)
        forecast(OutputSize())
        return metrics(self._contents, rows, splits, self._outcome)

    def _matched(self, options: TableOptions, id: ColumnName | None = None) -> Matched:
        self._check_same()
        note_method(self._contents.kind)
        # For its trees, and for their copy in the form that predicts.
        require("the model", each=2 * sum(tree.nbytes for tree in self._contents.trees))
        return match(self._contents, options.table, ReadOptions.of(options), id)

    def _check_same(self) -> None:
        """Collective."""
        if world().size > 1:
            trees = self._contents.trees
            marks = [checksum(*map(np.ascontiguousarray, (tree.threshold, tree.value))) for tree in trees]
            remedy = "If each group of ranks has its own, use it under that group's mf.options(comm=)"
            check_same(fingerprint((marks, self.features, self.classes, self._contents.base)), "the model", remedy)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.of(self._contents.trees)

    def _outcome(self, features: Array) -> Array:
        self._predictor.add(features, scores := self._contents.starting_scores(len(features)))
        return self._contents.outcome(scores)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model that `save` or `mapfold tree fit` wrote. Collective.

    Args:
        path: The model's file.
    """
    with Job().running("load_model"):
        file, *others = find_files(path)
        if others:
            raise InputError(f"{os.fspath(path)} stands for several files, but a model is one; name it")
        require_whole([file], _COPIES_OF_THE_TEXT, b",", _BYTES_PER_NUMBER)
        return Model(world().on_root(lambda: decode_model(file)))
