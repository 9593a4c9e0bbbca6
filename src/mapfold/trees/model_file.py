"""The model file: versioned JSON, described in docs/model-file.md."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from mapfold.data.read_options import ReadOptions
from mapfold.data.types.dates import POSIX_YEARS
from mapfold.data.types.inference import CATEGORY, DATE
from mapfold.data.types.inference import KINDS as TYPES
from mapfold.io.files import File
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import spans
from mapfold.trees.columns import MOST_CATEGORIES, ModelColumn
from mapfold.trees.options import BOOSTED, CLASSIFICATION, FOREST, MODEL_KINDS, REGRESSION, TASKS, TREE
from mapfold.trees.predictor import softmax
from mapfold.trees.tree import LEAF, Tree

FORMAT, VERSION = "mapfold-model", 2
_ARRAYS = [field.name for field in fields(Tree) if field.name != "categories"]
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

    @property
    def task(self) -> str:
        return REGRESSION if self.classes is None else CLASSIFICATION

    def bands(self, rows: int) -> list[slice]:
        """So many rows at a time as have scores of a bounded size, however many the classes."""
        return spans(rows, max(_BAND_SCORES // len(self.classes or [0]), 1))

    def starting_scores(self, rows: int) -> Array:
        return np.tile(np.array(self.base, float), (rows, 1))

    def outcome(self, scores: Array) -> Array:
        """From the sums over the trees, a column of predictions or one of probabilities for each class."""
        if self.kind != BOOSTED or self.classes is None:
            return scores / len(self.trees) if self.kind == FOREST else scores
        shares = (
            np.hstack([np.zeros_like(scores), scores])[:, : len(self.classes)] if len(self.base) == 1 else scores.copy()
        )
        softmax(shares := np.ascontiguousarray(shares))
        return shares


def encode_model(contents: Contents) -> Iterator[bytes]:
    """In pieces, since the text is far larger than the arrays."""

    def column(own: ModelColumn) -> dict[str, Any]:
        return {name: value for name, value in asdict(own).items() if value is not None or name in ("name", "position")}

    def tree(own: Tree) -> Iterator[str]:
        for name in _ARRAYS:
            yield f'{"{" if name == _ARRAYS[0] else ","}"{name}":['
            for band in contents.bands(len(own.left)) if name == "value" else spans(len(own.left), _BAND_SCORES):
                values = getattr(own, name)[band].tolist()
                values = [None if value == math.inf else value for value in values] if name == "threshold" else values
                yield ("," if band.start else "") + text(values)[1:-1]
            yield "]"
        yield f',"categories":{text(own.categories)}}}'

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
    }
    lines = "".join(f" {text(name)}: {text(part)},\n" for name, part in document.items())
    yield ("{\n" + lines + ' "trees": [').encode()
    for number, own in enumerate(contents.trees):
        yield (b"," if number else b"") + b"\n  "
        yield from (piece.encode() for piece in tree(own))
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
        raise InputError(f"{file.path} is damaged or is not a Mapfold model ({cause}); fit the model again") from None


def _contents(path: str, document: dict[str, Any]) -> Contents:
    if document["version"] > VERSION:
        raise InputError(f"{path} is of format version {document['version']}, newer than {VERSION}; upgrade Mapfold")
    features, target = [ModelColumn(**feature) for feature in document["features"]], ModelColumn(**document["target"])
    if document["version"] == 1:  # which never asked about the century
        features = [replace(own, first_year=POSIX_YEARS) if own.type == DATE else own for own in features]
    unknown = [
        f"the {name} {document[name]!r}"
        for name, known in (("task", TASKS), ("kind", MODEL_KINDS))
        if document[name] not in known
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
    trees = [_tree(stored, features, 1 if kind == BOOSTED else outputs) for stored in document["trees"]]
    if not trees or (kind == TREE and len(trees) > 1) or (kind == BOOSTED and len(trees) % outputs):
        raise ValueError("it has the wrong number of trees")
    return Contents(kind, classes, base, features, target, width, dict(document["settings"]), trees)


def _is_sound(column: ModelColumn, width: int) -> bool:
    listed = column.categories or []
    is_placed = column.position is None or (type(column.position) is int and 1 <= column.position <= width)
    are_listed = isinstance(listed, list) and len(listed) <= MOST_CATEGORIES and all(isinstance(c, str) for c in listed)
    try:
        ReadOptions(
            dates=column.date_order, first_year=column.first_year, timezone=column.timezone, decimal=column.decimal
        )
    except InputError:
        return False
    return is_placed and are_listed and isinstance(column.name, str | None) and isinstance(column.unit, str | None)


def _are_sound(classes: Any) -> bool:
    if classes is None:
        return True
    return (
        isinstance(classes, list)
        and {*map(type, classes)} in ({str}, {int}, {float}, {bool})
        and classes == sorted({*classes})
    )


def _tree(stored: dict[str, Any], features: list[ModelColumn], outputs: int) -> Tree:
    """Prediction trusts these arrays, so everything that it relies on is checked."""
    stored = {**stored, "threshold": [np.inf if threshold is None else threshold for threshold in stored["threshold"]]}
    arrays = {name: np.array(stored[name]) for name in _ARRAYS}
    count = len(stored["left"])
    for name, array in arrays.items():
        kinds = _KINDS.get(name, "if")
        if array.shape != ((count, outputs) if name == "value" else (count,)) or array.dtype.kind not in kinds:
            raise ValueError(f"its tree's {name!r} is not well formed")
        arrays[name] = array.astype(np.float64) if "f" in kinds else array
    tree = Tree(**arrays, categories={int(node): list(left) for node, left in stored["categories"].items()})
    inner = np.flatnonzero(tree.left != LEAF)
    children = np.concatenate([tree.left[inner], tree.right[inner]])
    linked = (np.tile(inner, 2) < children).all() and np.array_equal(np.sort(children), np.arange(1, count))
    if (
        not linked
        or (tree.right[inner] != tree.left[inner] + 1).any()
        or not np.isin(tree.feature[inner], range(len(features))).all()
    ):
        raise ValueError("its tree points to nodes or columns that it does not have")
    by_category = inner[np.array([feature.type == CATEGORY for feature in features])[tree.feature[inner]]]
    if by_category.tolist() != sorted(tree.categories) or not all(
        type(place) is int and 0 <= place < len(features[tree.feature[node]].categories or ())
        for node, left in tree.categories.items()
        for place in left
    ):
        raise ValueError("its tree's categories are not well formed")
    if not np.isfinite(tree.value).all() or not np.isfinite(tree.gain).all() or not (tree.threshold > -np.inf).all():
        raise ValueError("its tree holds numbers that are not finite")
    return tree
