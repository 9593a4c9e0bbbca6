"""A table that has been read for fitting, and the fitting of a model to its rows."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from mapfold.data.read_options import DATE_OPTIONS, ReadOptions
from mapfold.data.types.inference import CATEGORY
from mapfold.io.files import is_path
from mapfold.results.forecast import OutputSize, forecast
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.resume import identify
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, note_method, plural, warn
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.settings import settings
from mapfold.runtime.threads import thread_count
from mapfold.trees.data.columns import OTHER, ModelColumn
from mapfold.trees.data.examples import UNORDERED, Columns, Examples, read_examples
from mapfold.trees.data.holdout import Share
from mapfold.trees.data.opening import open_training
from mapfold.trees.data.schema import named_column
from mapfold.trees.growing.bundles import FEW_BINS
from mapfold.trees.growing.depth_first import most_histograms
from mapfold.trees.growing.level_search import histogram_bytes
from mapfold.trees.learning.boosting import NODE_BYTES, Booster
from mapfold.trees.learning.encodings import encode
from mapfold.trees.learning.ensembles import averaged_trees, bin_layout, output_count
from mapfold.trees.learning.finishing import Inputs
from mapfold.trees.learning.validation import Validation
from mapfold.trees.models.matching import Matched, match
from mapfold.trees.models.model_file import Contents
from mapfold.trees.models.scoring import Values, labelled_values, training_values
from mapfold.trees.options import (
    BOOSTED,
    DIRECTIONS,
    FOREST,
    POISSON,
    TREE,
    CrossValidationOptions,
    FitOptions,
    Learning,
)

_UNRECORDED = {TREE: ("trees", "learning_rate", "subsample"), FOREST: ("learning_rate",), BOOSTED: ()}
#: A boosted tree that is sized by the noise has about so many nodes at most.
_SIZED_NODES = 200


class Training:
    """Methods are collective."""

    def __init__(self, options: FitOptions) -> None:
        self._options, self._reading = options, ReadOptions.of(options)
        self._labelled, self._schema = labelled, schema = open_training(options, self._reading)
        self.rows, self._classes = labelled.count, len(schema.classes or ())
        self._learning, self._inputs = options._learning(self.rows), self._first_inputs()
        if options.balanced and not self._classes:
            raise InputError("--balanced is for a target of classes, but this one holds amounts; see --task")
        note_method(f"{options.kind}, by levels")
        self._outline = self._outlined()
        self._held_out = None if isinstance(options.validation, float | None) else self._matched(options.validation)
        self._require_room()
        forecast(OutputSize())
        self._examples, mark = read_examples(labelled, schema)
        identify(lambda: {"the table": mark, "--seed": settings().seed})

    def fit(self, without: Share | None = None) -> Contents:
        examples, share = self._examples, self._options.validation
        own = Share(0, share, self.rows) if isinstance(share, float) else None
        for held in filter(None, (without, own)):
            examples = examples.where(~held.holds(examples.numbers))
        self._check_targets(examples)
        class_weights = _balancing(examples, self._classes) if self._options.balanced else None
        if class_weights is not None:
            examples = examples.with_weights(class_weights[examples.targets.astype(np.int64)])
        examples, inputs, encodings = encode(examples, self._inputs, self._schema, self._learning.kind == BOOSTED)
        contents = replace(self._outline, encodings=encodings)
        if self._learning.kind != BOOSTED:
            grown = averaged_trees(examples, inputs, self._classes, self._learning)
            return replace(contents, base=[0] * max(self._classes, 1), trees=inputs.trees(grown))
        validation = (
            None if share is None else Validation(contents, self._validating(contents, own, without), class_weights)
        )
        identify(lambda: {"--validation": validation and validation.fingerprint()})
        booster = Booster(examples, inputs, self._classes, contents.objective, self._learning)
        model = booster.boost((lambda base, grown: validation.loss(base, inputs.trees(grown))) if validation else None)
        if validation:
            self._note_stop(model.validation, len(model.grown) // len(model.base))
        curve = {"training": model.training} | ({"validation": model.validation} if validation else {})
        return replace(contents, base=model.base, trees=inputs.trees(model.grown), curve=curve)

    def values(self, contents: Contents, is_wanted: Callable[[Array], Array]) -> Values:
        """Those of the table's rows that are wanted, by their numbers."""
        return training_values(contents, self._labelled, self._schema, is_wanted)

    def _validating(self, contents: Contents, own: Share | None, without: Share | None) -> Values:
        if own is None:
            assert self._held_out is not None
            return labelled_values(contents, *self._held_out)
        return self.values(
            contents, lambda rows: own.holds(rows) & ~without.holds(rows) if without else own.holds(rows)
        )

    def _first_inputs(self) -> Inputs:
        features, table = self._schema.features, self._labelled.table
        is_category = np.array([feature.type == CATEGORY for feature in features])
        kinds, places = UNORDERED * is_category, {feature.position: place for place, feature in enumerate(features)}
        for name, direction in (self._options.monotone or {}).items():
            place = places.get((column := table.find(name, "--monotone")) + 1)
            if place is None or is_category[place]:
                fault = "is not a feature" if place is None else "holds categories, which have no order"
                raise InputError(f"{table.label(column)} {fault}; leave it out of --monotone")
            if self._classes > 2:
                raise InputError(f"--monotone needs amounts or two classes, but the target has {self._classes:,}")
            kinds[place] = DIRECTIONS[direction]
        return Inputs(Columns(kinds, self._schema.sizes), self._schema.edges)

    def _outlined(self) -> Contents:
        """The model, as yet without trees."""
        options, table, target = self._options, self._labelled.table, self._labelled.besides[0]
        goal = named_column(table, target) if isinstance(target, int) else ModelColumn(None, None)
        recorded = {**asdict(self._learning), "seed": settings().seed}
        recorded |= {"balanced": options.balanced or None, "monotone": options.monotone}
        for name in ("kind", *_UNRECORDED[options.kind], *(["patience"] if options.validation is None else [])):
            del recorded[name]
        return Contents(
            options.kind,
            self._schema.classes,
            [],
            self._schema.features,
            replace(goal, unit=self._schema.target.unit),
            table.width,
            {name: value for name, value in recorded.items() if value is not None},
            [],
            loss=options.loss,
            quantile=options.quantile,
        )

    def _matched(self, validation: Any) -> tuple[Matched, Any]:
        is_pair = isinstance(validation, tuple) and len(validation) == 2 and not is_path(validation)
        (table, target), reading = validation if is_pair else (validation, None), self._reading
        if not is_path(table):
            reading = ReadOptions(**{name: getattr(reading, name) for name in DATE_OPTIONS})
        return match(self._outline, table, reading), target

    def _check_targets(self, examples: Examples) -> None:
        if not examples.total_rows:
            raise InputError(f"of the {plural(self.rows, 'row')}, none is left to learn from; hold out fewer")
        if not examples.total_weight():
            raise InputError("every weight is zero, so there is nothing to learn from; check --weight")
        if self._options.loss != POISSON:
            return
        if (least := world().allreduce(float(examples.targets.min(initial=0)), min)) < 0:
            raise InputError(f"--loss=poisson is for counts, but the target goes down to {least:g}; use another loss")
        weighed = examples.targets * examples.row_weights()
        if not world().any(bool(weighed.any())):
            raise InputError("--loss=poisson needs a target that is not always 0; check --target")

    def _note_stop(self, losses: list[float], best: int) -> None:
        note(f"the validation loss was least, at {min(losses):.6g}, after {plural(best, 'round')}")
        if self._options.trees is None and len(losses) == self._learning.trees:
            warn("the validation loss was still falling at the last round; raise --learning-rate or --trees")

    def _require_room(self) -> None:
        learning, labelled, options = self._learning, self._labelled, self._options
        width, outputs = len(self._schema.features), output_count(self._classes)
        is_boosted = learning.kind == BOOSTED
        is_divided = isinstance(options.validation, float) or isinstance(options, CrossValidationOptions)
        layout = bin_layout(
            learning, 0 if is_boosted else self._classes, self.rows, labelled.is_weighted or options.balanced
        )
        waiting = most_histograms(self.rows, learning.min_leaf, learning.max_depth) if is_boosted else 0
        histograms = (3 + (2 + waiting) * thread_count()) * histogram_bytes(layout, width)
        further = sum(common // OTHER + outputs.bit_length() for common in self._schema.encoded.values())
        copies = 1 + is_divided + bool(further)
        row_bytes = copies * (2 * (width + further) + 20 + 4 * len(self._schema.encoded)) + 12
        if world().size > 1 or (is_boosted and self._inputs.columns.sizes.min() <= FEW_BINS):  # lent, or bundled
            row_bytes += width
        if is_boosted:
            row_bytes += 24 * (outputs + min(outputs, thread_count())) + 48 * self._outline.objective.takes_quantiles
        require(
            f"{self.rows:,} binned rows, with histograms and the model",
            divided=self.rows * row_bytes,
            each=histograms + _model_bytes(learning, options, self.rows, outputs) + labelled.reading_bytes(width),
            remedy="a larger --min-leaf" if learning.kind == FOREST else "",
        )


def _model_bytes(learning: Learning, options: FitOptions, rows: int, outputs: int) -> float:
    """Every rank holds the whole model. Leaves have about twice the fewest rows that they may."""
    nodes = min(rows / learning.min_leaf, 2.0 ** min(learning.max_depth + 1, 62))
    if learning.kind != BOOSTED:
        return nodes * learning.trees * (NODE_BYTES + 16 * (outputs - 1))
    rounds = learning.trees if options.validation is None else 1
    return (min(nodes, _SIZED_NODES) if learning.min_gain is None else nodes) * rounds * outputs * NODE_BYTES


def _balancing(examples: Examples, classes: int) -> Array:
    """Weights for the classes, which leave the total as it is."""
    totals = examples.class_weights(classes)
    return np.divide(examples.total_weight() / np.count_nonzero(totals), totals, out=np.ones(classes), where=totals > 0)
