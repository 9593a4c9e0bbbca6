"""The model file: versioned JSON, described in docs/model-file.md."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from mapfold.data.read_options import ReadOptions
from mapfold.data.types.dates import POSIX_YEARS
from mapfold.data.types.inference import CATEGORY, DATE
from mapfold.data.types.inference import KINDS as TYPES
from mapfold.io.files import File
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import spans
from mapfold.trees.data.columns import OTHER, Encoding, ModelColumn
from mapfold.trees.losses import LOGISTIC, Loss
from mapfold.trees.models.tree import LEAF, JoinedTrees, Tree
from mapfold.trees.options import (
    BOOSTED,
    CLASSIFICATION,
    FOREST,
    LOSSES,
    MODEL_KINDS,
    QUANTILE,
    REGRESSION,
    SQUARED,
    TASKS,
    TREE,
)

FORMAT, VERSION = "mapfold-model", 2
_ARRAYS = [own.name for own in fields(Tree) if own.name != "categories"]
_BAND_SCORES = 1 << 18
_KINDS = {"feature": "i", "threshold": "if", "missing_left": "b", "left": "i", "right": "i", "rows": "i"}


@dataclass(frozen=True)
class Contents:
    kind: str
    classes: list[Any] | None
    base: list[float]
    features: list[ModelColumn]
    target: ModelColumn
    width: int  # of the training table
    settings: dict[str, Any]
    trees: list[Tree]
    encodings: list[Encoding] = field(default_factory=list)
    loss: str | None = None  # if one was asked for
    quantile: float | None = None
    curve: dict[str, list[float]] = field(default_factory=dict)

    @cached_property
    def objective(self) -> Loss:
        return Loss.of(self.loss or (SQUARED if self.classes is None else LOGISTIC), self.quantile)

    @cached_property
    def sources(self) -> Array:
        """The feature of each input of the trees."""
        return np.array([*range(len(self.features)), *(encoding.feature for encoding in self.encodings)])

    def inputs(self, values: Array) -> Array:
        """The features' values, and then their encodings."""
        if not self.encodings:
            return values
        columns = [*values.T]
        for feature, ranks in self.encodings:
            columns.append(ranks.take(np.fmin(values[:, feature], len(ranks) - 1).astype(np.int64)))
        return np.stack(columns).T

    def missing_goes_left(self, tree: Tree, node: int) -> bool:
        if tree.feature[node] < len(self.features) or (goes_left := self.left_categories(tree, node)) is None:
            return bool(tree.missing_left[node])
        return bool(goes_left[-1])

    def left_categories(self, tree: Tree, node: int) -> Array | None:
        """If the node splits categories: whether each that is listed goes left, and then whether any other does."""
        if (encoding := tree.feature[node] - len(self.features)) >= 0:
            values = self.encodings[encoding].ranks
        elif node in tree.categories:
            values = np.arange(len(self.features[tree.feature[node]].categories or ()) + 1)
        else:
            return None
        return np.isin(values, tree.categories[node]) if node in tree.categories else values <= tree.threshold[node]

    @property
    def task(self) -> str:
        return REGRESSION if self.classes is None else CLASSIFICATION

    def bands(self, rows: int, width: int = 1) -> list[slice]:
        """So many rows at a time as have scores of a bounded size, however many the classes."""
        return spans(rows, max(_BAND_SCORES // len(self.classes or [0]) // width, 1))

    def starting_scores(self, rows: int) -> Array:
        return np.full((rows, len(self.base)), self.base, float)

    def outcome(self, scores: Array) -> Array:
        """From the sums over the trees, a column of predictions or one of probabilities for each class."""
        if self.kind != BOOSTED:
            return scores / len(self.trees) if self.kind == FOREST else scores
        return self.objective.predicted(scores)[:, : len(self.classes or [0])]


def encode_model(contents: Contents) -> Iterator[bytes]:
    """In pieces, since the text is far larger than the arrays."""

    def column(own: ModelColumn) -> dict[str, Any]:
        return {name: value for name, value in asdict(own).items() if value is not None or name in ("name", "position")}

    def tree(own: Tree) -> Iterator[bytes]:
        for name in _ARRAYS:
            yield f'{"{" if name == _ARRAYS[0] else ","}"{name}":['.encode()
            for band in contents.bands(len(own.left)) if name == "value" else spans(len(own.left), _BAND_SCORES):
                values = np.ascontiguousarray(getattr(own, name)[band])
                if not (values > -np.inf if name == "threshold" else np.isfinite(values)).all():  # null stands for +inf
                    raise ValueError(f"a tree's {name} is not finite")
                yield (b"," if band.start else b"") + orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
            yield b"]"
        yield f',"categories":{text(own.categories)}}}'.encode()

    def text(part: Any) -> str:
        return json.dumps(part, allow_nan=False, separators=(",", ":"))

    document = {
        "format": FORMAT,
        "version": VERSION,
        **{name: getattr(contents, name) for name in ("task", "kind", "classes", "base")},
        "target": column(contents.target),
        "features": list(map(column, contents.features)),
        "width": contents.width,
        "settings": contents.settings,
        **{name: getattr(contents, name) for name in ("loss", "quantile", "curve") if getattr(contents, name)},
    }
    if contents.encodings:
        document["encodings"] = [{"feature": own.feature, "ranks": own.ranks.tolist()} for own in contents.encodings]
    lines = "".join(f" {text(name)}: {text(part)},\n" for name, part in document.items())
    yield ("{\n" + lines + ' "trees": [').encode()
    for number, own in enumerate(contents.trees):
        yield (b"," if number else b"") + b"\n  "
        yield from tree(own)
    yield b"\n ]\n}\n"


def decode_model(file: File) -> Contents:
    try:
        with file.open() as stream:
            document = json.loads(stream.read())
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError(f"{file.path} is not a Mapfold model; name a file that `mapfold tree fit` wrote")
        return _contents(file.path, document)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file.path} is damaged or is not a Mapfold model ({cause}); name the model first, or fit it again"
        ) from None


def _contents(path: str, document: dict[str, Any]) -> Contents:
    if document["version"] > VERSION:
        raise InputError(f"{path} is of format version {document['version']}, newer than {VERSION}; upgrade Mapfold")
    features, target = [ModelColumn(**feature) for feature in document["features"]], ModelColumn(**document["target"])
    if document["version"] == 1:  # which never asked about the century
        features = [replace(own, first_year=POSIX_YEARS) if own.type == DATE else own for own in features]
    unknown = [
        f"the {name} {document[name]!r}"
        for name, known in (("task", TASKS), ("kind", MODEL_KINDS), ("loss", LOSSES))
        if name in document and document[name] not in known
    ]
    unknown += [f"a column of the type {column.type!r}" for column in features if column.type not in TYPES]
    if unknown:
        raise InputError(f"{path} has {unknown[0]}, which this release cannot use; upgrade Mapfold")
    kind, classes, width, base = document["kind"], document["classes"], document["width"], list(document["base"])
    if (
        not features
        or not all(_is_sound(column, width) for column in [*features, target])
        or None in (f.position for f in features)
    ):
        raise ValueError("its columns are not well formed")
    if (classes is None) != (document["task"] == REGRESSION) or not _are_sound(classes):
        raise ValueError("its classes are not well formed")
    count = len(classes or [0])
    outputs = 1 if kind == BOOSTED and count <= 2 else count
    if len(base) != outputs or not all(map(math.isfinite, base)):
        raise ValueError("its base is not well formed")
    encodings = [_encoding(stored, features) for stored in document.get("encodings", ())]
    trees = [_tree(stored, 1 if kind == BOOSTED else outputs) for stored in document["trees"]]
    if not trees or (kind == TREE and len(trees) > 1) or (kind == BOOSTED and len(trees) % outputs):
        raise ValueError("it has the wrong number of trees")
    _check_trees(trees, features + [ModelColumn(None, None)] * len(encodings))
    loss, quantile = document.get("loss"), document["quantile"] if document.get("loss") == QUANTILE else None
    if (loss and (kind != BOOSTED or classes)) or (loss == QUANTILE and not 0 < (quantile or 0) < 1):
        raise ValueError("its loss is not well formed")
    curve = {str(name): list(map(float, losses)) for name, losses in document.get("curve", {}).items()}
    settings = dict(document["settings"])
    return Contents(kind, classes, base, features, target, width, settings, trees, encodings, loss, quantile, curve)


def _encoding(stored: dict[str, Any], features: list[ModelColumn]) -> Encoding:
    feature, ranks = stored["feature"], np.array(stored["ranks"])
    is_category = type(feature) is int and 0 <= feature < len(features) and features[feature].type == CATEGORY
    if (
        not is_category
        or ranks.dtype.kind != "i"
        or ranks.min() < 0
        or ranks.shape != (len(features[feature].categories or ()) + 1,)
    ):
        raise ValueError("its encodings are not well formed")
    return Encoding(feature, ranks)


def _is_sound(column: ModelColumn, width: int) -> bool:
    listed = column.categories or []
    is_placed = column.position is None or (type(column.position) is int and 1 <= column.position <= width)
    are_listed = isinstance(listed, list) and all(isinstance(text, str) for text in listed)
    try:
        ReadOptions(
            dates=column.date_order, first_year=column.first_year, timezone=column.timezone, decimal=column.decimal
        )
    except InputError:
        return False
    is_placed &= column.stored_as in (None, "bool", "int", "float")
    return is_placed and are_listed and isinstance(column.name, str | None) and isinstance(column.unit, str | None)


def _are_sound(classes: Any) -> bool:
    if classes is None:
        return True
    return (
        isinstance(classes, list)
        and {*map(type, classes)} in ({str}, {int}, {float}, {bool})
        and classes == sorted({*classes})
    )


def _tree(stored: dict[str, Any], outputs: int) -> Tree:
    stored = {**stored, "threshold": [np.inf if threshold is None else threshold for threshold in stored["threshold"]]}
    arrays = {name: np.array(stored[name]) for name in _ARRAYS}
    count = len(stored["left"])
    for name, array in arrays.items():
        kinds = _KINDS.get(name, "if")
        if array.shape != ((count, outputs) if name == "value" else (count,)) or array.dtype.kind not in kinds:
            raise ValueError(f"its tree's {name!r} is not well formed")
        arrays[name] = array.astype(np.float64, copy=False) if "f" in kinds else array
    return Tree(**arrays, categories={int(node): list(left) for node, left in stored["categories"].items()})


def _check_trees(trees: list[Tree], features: list[ModelColumn]) -> None:
    """Prediction trusts the arrays, so everything that it relies on is checked."""
    nodes = JoinedTrees(trees)
    left, right, feature = nodes.of("left"), nodes.of("right"), nodes.of("feature")
    inner = np.flatnonzero(left != LEAF)
    trees_of = nodes.trees[inner]
    children = nodes.roots[trees_of] + left[inner]
    if (
        ((children <= inner) | (children >= nodes.roots[trees_of + 1] - 1) | (right[inner] != left[inner] + 1)).any()
        or (np.bincount(np.concatenate([nodes.roots[:-1], children, children + 1]), minlength=len(left)) != 1).any()
        or ((feature[inner] < 0) | (feature[inner] >= len(features))).any()
    ):
        raise ValueError("its tree points to nodes or columns that it does not have")
    # An encoding, which has no position, may be split either way.
    sizes = [OTHER if own.position is None else min(len(own.categories or ()), OTHER) for own in features]
    kinds_of = np.array([(own.type == CATEGORY, own.position is None) for own in features])[feature[inner]]
    if (
        not all(0 <= node < len(tree.left) and tree.left[node] != LEAF for tree in trees for node in tree.categories)
        or ((nodes.is_set[inner] != kinds_of[:, 0]) & ~kinds_of[:, 1]).any()
        or not all(
            type(place) is int and 0 <= place < sizes[tree.feature[node]]
            for tree in trees
            for node, places in tree.categories.items()
            for place in places
        )
    ):
        raise ValueError("its tree's categories are not well formed")
    is_finite = all(np.isfinite(tree.value).all() for tree in trees) and np.isfinite(nodes.of("gain")).all()
    if not is_finite or not (nodes.of("threshold") > -np.inf).all():
        raise ValueError("its tree holds numbers that are not finite")
