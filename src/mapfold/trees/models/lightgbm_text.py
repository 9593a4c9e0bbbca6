"""A model in LightGBM's text format, version 4.

LightGBM sends a missing category right, so where ours go left, the children change places. A tree with several outputs
becomes a tree for each, and the base goes into the first round's leaves.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from mapfold.data.types.inference import CATEGORY
from mapfold.runtime.arrays import Array
from mapfold.trees.data.columns import ModelColumn
from mapfold.trees.models.model_file import Contents
from mapfold.trees.models.tree import LEAF, Tree
from mapfold.trees.options import ABSOLUTE, BOOSTED, FOREST, POISSON, QUANTILE

_CATEGORICAL, _MISSING_LEFT, _MISSING_IS_NAN = 1, 2, 8
_OBJECTIVES = {ABSOLUTE: "regression_l1", QUANTILE: "quantile", POISSON: "poisson"}


def encode_lightgbm(contents: Contents) -> Iterator[bytes]:
    classes, listed = len(contents.classes or ()), [_as_stored(f) for f in contents.features if f.type == CATEGORY]
    outputs = classes if classes > 2 else 1
    ranges = (
        ":".join(map(str, range(-1, len(f.categories or ()) + 1))) if f.type == CATEGORY else "[-1e300:1e300]"
        for f in contents.features
    )
    header = {
        "version": "v4",
        "num_class": outputs,
        "num_tree_per_iteration": outputs,
        "label_index": 0,
        "max_feature_idx": len(contents.features) - 1,
        "objective": _objective(contents, outputs),
        "feature_names": " ".join(_names(contents)),
        "feature_infos": " ".join(ranges),
    }
    yield b"tree\n" + _lines(header) + b"\n"
    number = 0
    for tree in contents.trees:
        splits = _lines(_splits(contents, tree))
        for values in tree.value.T[-outputs:] / (len(contents.trees) if contents.kind == FOREST else 1):
            first = contents.base[number] if contents.kind == BOOSTED and number < outputs else 0
            yield f"Tree={number}\n".encode() + splits + _lines(_values(tree, values + first)) + b"\n\n"
            number += 1
    yield f"end of trees\n\npandas_categorical:{json.dumps(listed or None)}\n".encode()


def unlisted_unlike_missing(contents: Contents) -> list[ModelColumn]:
    """The features in which some split parts an unlisted category from a missing one."""
    found = set()
    for tree in contents.trees:
        for node in tree.categories:
            goes_left = contents.left_categories(tree, node)
            if goes_left is not None and goes_left[-1] != contents.missing_goes_left(tree, node):
                found.add(contents.sources[tree.feature[node]])
    return [contents.features[place] for place in sorted(found)]


def _as_stored(feature: ModelColumn) -> list[Any]:
    """LightGBM compares a frame's categories with these by value, and takes any other for missing."""
    texts = feature.categories or []
    convert: Any = {"bool": "true".__eq__, "int": int, "float": float}.get(feature.stored_as or "", str)
    with suppress(ValueError):
        if len(set(values := list(map(convert, texts)))) == len(texts):
            return values
    return texts


def _objective(contents: Contents, outputs: int) -> str | None:
    """Trees and forests hold their probabilities as they are."""
    if contents.kind != BOOSTED or contents.classes is None:
        return _OBJECTIVES.get(contents.loss or "", "regression") if outputs == 1 else None
    return "binary sigmoid:1" if outputs == 1 else f"multiclass num_class:{outputs}"


def _names(contents: Contents) -> list[str]:
    """LightGBM's hold no blanks and none of JSON's marks, and must differ."""
    names = [re.sub(r'[\s\x00-\x1f",:=\[\]{}]', "_", f.name or f"Column_{n}") for n, f in enumerate(contents.features)]
    while max((counts := Counter(names)).values()) > 1:
        names = [f"{name}_{place}" if counts[name] > 1 else name for place, name in enumerate(names)]
    return names


def _splits(contents: Contents, tree: Tree) -> dict[str, Any]:
    is_leaf = tree.left == LEAF
    inner, names = np.flatnonzero(~is_leaf), np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    left, right = names[tree.left[inner]], names[tree.right[inner]]
    thresholds = np.minimum(tree.threshold[inner], sys.float_info.max).astype(object)
    kinds, sets = _MISSING_IS_NAN + _MISSING_LEFT * tree.missing_left[inner], list[Array]()
    for place, node in enumerate(inner.tolist()):
        if (goes_left := contents.left_categories(tree, node)) is not None:
            if contents.missing_goes_left(tree, node):
                goes_left, left[place], right[place] = ~goes_left, right[place], left[place]
            thresholds[place], kinds[place] = len(sets), _MISSING_IS_NAN + _CATEGORICAL
            sets.append(np.packbits(np.pad(goes_left, (0, -len(goes_left) % 32)), bitorder="little").view("<u4"))
    return {
        "num_leaves": len(inner) + 1,
        "num_cat": len(sets),
        "split_feature": contents.sources[tree.feature[inner]],
        "split_gain": np.minimum(tree.gain[inner], np.finfo(np.float32).max),
        "threshold": thresholds,
        "decision_type": kinds,
        "left_child": left,
        "right_child": right,
        "cat_boundaries": np.cumsum([0, *map(len, sets)]) if sets else None,
        "cat_threshold": np.concatenate(sets) if sets else None,
    }


def _values(tree: Tree, values: Array) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, nodes in (("leaf", tree.left == LEAF), ("internal", tree.left != LEAF)):
        found |= {f"{name}_value": values[nodes], f"{name}_weight": tree.rows[nodes], f"{name}_count": tree.rows[nodes]}
    return found | {"is_linear": 0, "shrinkage": 1}


def _lines(fields: dict[str, Any]) -> bytes:
    def text(value: Any) -> str:
        return " ".join(map(repr, value.tolist())) if isinstance(value, np.ndarray) else str(value)

    return "".join(f"{name}={text(value)}\n" for name, value in fields.items() if value is not None).encode()
