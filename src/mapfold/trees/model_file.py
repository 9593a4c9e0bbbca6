"""The model file: versioned JSON, described in docs/trees.md."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from mapfold.formats.files import File
from mapfold.runtime.errors import InputError
from mapfold.trees.tree import LEAF, Tree

FORMAT, VERSION = "mapfold-model", 1
#: What this release can predict with. The format has these fields so that others can be added.
_SUPPORTED = {"task": "regression", "kind": "tree", "classes": None, "base": [0]}
_KINDS = {"feature": "i", "threshold": "if", "missing_left": "b", "left": "i", "right": "i", "rows": "i"}


@dataclass(frozen=True)
class ModelColumn:
    name: str | None  # None if the training table had no header
    position: int | None  # from 1; None for a target that was given apart from the table
    type: str = "number"


@dataclass(frozen=True)
class Contents:
    features: list[ModelColumn]
    target: ModelColumn
    width: int  # of the training table
    settings: dict[str, Any]
    tree: Tree


def encode_model(contents: Contents) -> bytes:
    tree = {field.name: getattr(contents.tree, field.name).tolist() for field in fields(Tree)}
    tree["threshold"] = [None if threshold == np.inf else threshold for threshold in tree["threshold"]]
    document = {
        "format": FORMAT,
        "version": VERSION,
        **_SUPPORTED,
        "target": asdict(contents.target),
        "features": [asdict(feature) for feature in contents.features],
        "width": contents.width,
        "settings": contents.settings,
        "trees": [{**tree, "categories": {}}],
    }
    lines = (
        f" {json.dumps(name)}: {json.dumps(part, allow_nan=False, separators=(',', ':'))}"
        for name, part in document.items()
    )
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def decode_model(file: File) -> Contents:
    try:
        with file.open() as stream:
            document = json.loads(stream.read())
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError(f"{file.path} is not a Mapfold model; name a file that `mapfold tree fit` wrote")
        return _contents(file.path, document)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file.path} is damaged or is not a Mapfold model ({cause}); fit the model again") from None


def _contents(path: str, document: dict[str, Any]) -> Contents:
    if document["version"] > VERSION:
        raise InputError(f"{path} is of format version {document['version']}, newer than {VERSION}; upgrade Mapfold")
    features, target = [ModelColumn(**feature) for feature in document["features"]], ModelColumn(**document["target"])
    unknown = [f"the {name} {document[name]!r}" for name, value in _SUPPORTED.items() if document[name] != value]
    unknown += [f"a column of the type {column.type!r}" for column in features if column.type != "number"]
    if unknown:
        raise InputError(f"{path} has {unknown[0]}, which this release cannot use; upgrade Mapfold")
    width, (stored,) = document["width"], document["trees"]
    placed = all(c.position in range(1, width + 1) for c in [*features, *([target] if target.position else [])])
    if not features or not placed or not all(isinstance(c.name, str | None) for c in [*features, target]):
        raise ValueError("its columns are not well formed")
    return Contents(features, target, width, dict(document["settings"]), _tree(stored, len(features)))


def _tree(stored: dict[str, Any], features: int) -> Tree:
    """Prediction trusts these arrays, so everything that it relies on is checked."""
    stored = {**stored, "threshold": [np.inf if threshold is None else threshold for threshold in stored["threshold"]]}
    arrays = {field.name: np.array(stored[field.name]) for field in fields(Tree)}
    count = len(stored["left"])
    for name, array in arrays.items():
        kinds = _KINDS.get(name, "if")
        if array.shape != ((count, 1) if name == "value" else (count,)) or array.dtype.kind not in kinds:
            raise ValueError(f"its tree's {name!r} is not well formed")
        arrays[name] = array.astype(np.float64) if "f" in kinds else array
    tree = Tree(**arrays)
    inner = np.flatnonzero(tree.left != LEAF)
    linked = all(((inner < child[inner]) & (child[inner] < count)).all() for child in (tree.left, tree.right))
    if not linked or not np.isin(tree.feature[inner], range(features)).all():
        raise ValueError("its tree points to nodes or columns that it does not have")
    if not np.isfinite(tree.value).all() or np.isnan(tree.threshold).any():
        raise ValueError("its tree holds numbers that are not finite")
    return tree
