"""A fitted model: predicting, scoring, explaining, saving and loading."""

import os
from collections.abc import Callable, Iterator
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
from mapfold.runtime.job import Job, current_job, note_method, plural, running_job, warn, warn_now
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.options import takes
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import parallel
from mapfold.trees.models import rules
from mapfold.trees.models.in_memory import InMemory
from mapfold.trees.models.lightgbm_text import encode_lightgbm, unlisted_unlike_missing
from mapfold.trees.models.matching import Matched, match, unlisted
from mapfold.trees.models.model_file import Contents, decode_model, encode_model
from mapfold.trees.models.picture import picture
from mapfold.trees.models.predictions import computed_rows, explained, predicted
from mapfold.trees.models.predictor import Predictor
from mapfold.trees.models.scoring import labelled_values, metrics
from mapfold.trees.models.shap import Explainer
from mapfold.trees.models.tree import LEAF
from mapfold.trees.options import ExplainOptions, PredictOptions, ScoreOptions

#: What reading JSON takes, with the arrays that come of it.
_COPIES_OF_THE_TEXT, _BYTES_PER_NUMBER = 2, 48
_CELLS_AT_ONCE = 1 << 21


class Model:
    """A fitted tree, forest or boosted trees. Every rank has all of it.

    Methods that take a table or a path are collective. A table's columns are matched to the model's by name or, where
    either has no header, by position.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents, self._job = contents, current_job()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_predictor", "_in_memory", "_mark")}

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
    def curve(self) -> dict[str, list[float]]:
        """The loss after each round of boosting: on a sample of the `training` rows, and on any for `validation`."""
        return {name: list(losses) for name, losses in self._contents.curve.items()}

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
            np.add.at(gains, self._contents.sources[tree.feature[tree.left != LEAF]], tree.gain[tree.left != LEAF])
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
        figures = [("The top of the first tree", self.picture()), ("The most important features", importances)]
        if self.curve:
            figures.append((f"The {self._contents.objective.name} loss after each round", charts.lines(self.curve)))
        return figures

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
            self._write(path, encode_model)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model in LightGBM's text format, whole or not at all.

        Args:
            path: The file to write.
        """
        with Job().running("export"):
            self._write(path, encode_lightgbm)
            for feature in unlisted_unlike_missing(self._contents):
                warn(
                    f"from a frame, LightGBM takes a new category in column {feature.label!r} for a missing one, "
                    "so its prediction for such a row may differ"
                )

    def _write(self, path: str | os.PathLike[str], encode: Callable[[Contents], Iterator[bytes]]) -> None:
        self._check_same()
        if world().rank == 0:
            with whole_file(os.path.expanduser(os.fspath(path))) as file:
                file.writelines(encode(self._contents))

    @takes(TableOptions)
    def predict(self, options: TableOptions) -> Array:
        """A number or a class for each row, on every rank."""
        if self._contents.classes is None:
            return self._gathered(options, lambda found: found[:, 0], slice(0, 1)).reshape(-1)
        labels = np.array(self._contents.classes, object if isinstance(self._contents.classes[0], str) else None)
        return self._gathered(options, lambda found: labels[found.argmax(axis=1)], slice(0, 1)).reshape(-1)

    @takes(TableOptions)
    def predict_proba(self, options: TableOptions) -> Array:
        """The probabilities, as rows by classes, on every rank."""
        if self._contents.classes is None:
            raise InputError("this model predicts numbers, not classes; use predict")
        return self._gathered(options, lambda found: found, slice(1, None))

    def _gathered(self, options: TableOptions, pick: Callable[[Array], Array], columns: slice) -> Array:
        """What `pick` takes from the outcome, which is also those columns of the predictions."""
        if (found := self._at_once(options, pick)) is not None:
            return found
        return np.column_stack([column.to_numpy() for column in self._predictions(options).to_arrow().columns[columns]])

    def _at_once(self, options: TableOptions, pick: Callable[[Array], Array]) -> Array | None:
        """Without a job, if one process has a plain table in memory."""
        table, contents, given = options.table, self._contents, options._given()
        if not {"table", "threads"}.issuperset(given) or world().size > 1 or not self._in_memory.takes(table):
            return None
        unlisted_in: set[int] = set()

        def predict(rows: Any) -> Array | None:
            if (found := self._in_memory.values(rows)) is None:
                return None
            unlisted_in.update(found[1])
            return pick(self._predictor.outcome(contents.inputs(found[0])))

        height = max(_CELLS_AT_ONCE // (len(contents.features) + 4 * len(contents.base)), 1)
        if len(table) <= height:
            parts = [predict(table)]
        else:
            parts = parallel(
                lambda band: predict(getattr(table, "iloc", table)[band]), spans(len(table), height), options.threads
            )
        if any(part is None for part in parts):
            return None
        for place in sorted(unlisted_in):
            warn_now(unlisted(f"column {contents.features[place].label!r}"))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)  # type: ignore[arg-type]

    @takes(ExplainOptions)
    def explain(self, options: ExplainOptions) -> Result:
        """Exact SHAP values: a column for each feature, and then `base`. They add up to the row's prediction.

        For boosting, that is its logarithm, log odds or score where the loss has one. With more than two classes,
        each row of the table gives a row for each `class`.
        """
        with running_job("explain", options):
            matched = self._matched(options, options.id)
            require("the model's paths", each=4 * sum(tree.nbytes for tree in self._contents.trees))
            forecast(OutputSize())
            output = explained(self._contents, Explainer(self._contents))
            return computed_rows(self._contents, output, matched, options.id, options)

    @takes(PredictOptions)
    def predictions(self, options: PredictOptions) -> Result:
        """The predictions and any probabilities, as a table that can stream to a file."""
        return self._predictions(options, options.id)

    @takes(ScoreOptions)
    def score(self, options: ScoreOptions) -> dict[str, float]:
        """How well it predicts a table's target: rmse, mae and r2, or accuracy, log_loss and auc."""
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
            return computed_rows(
                self._contents, predicted(self._contents, self._predictor.outcome), matched, id, options
            )

    def _metrics(self, options: ScoreOptions) -> dict[str, float]:
        values = labelled_values(self._contents, self._matched(options), options.target)
        forecast(OutputSize())
        return metrics(self._contents, values, self._predictor.outcome)

    def _matched(self, options: TableOptions, id: ColumnName | None = None) -> Matched:
        self._check_same()
        note_method(self._contents.kind)
        # For its trees, and for their copy in the form that predicts.
        require("the model", each=2 * sum(tree.nbytes for tree in self._contents.trees))
        return match(self._contents, options.table, ReadOptions.of(options), id)

    def _check_same(self) -> None:
        """Collective."""
        if world().size > 1:
            remedy = "If each group of ranks has its own, use it under that group's mf.options(comm=)"
            check_same(self._mark, "the model", remedy)

    @cached_property
    def _mark(self) -> str:
        contents = self._contents
        arrays = [(tree.feature, tree.threshold, tree.missing_left, tree.value) for tree in contents.trees]
        marks = [checksum(*map(np.ascontiguousarray, own)) for own in (*arrays, *contents.encodings)]
        return fingerprint(
            (marks, [tree.categories for tree in contents.trees], contents.features, self.classes, contents.base)
        )

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._contents)

    @cached_property
    def _in_memory(self) -> InMemory:
        return InMemory(self._contents)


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
