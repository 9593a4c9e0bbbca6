"""The options that decide a model, checked and with the defaults of its kind."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from mapfold.runtime.errors import InputError, check_choice, check_whole
from mapfold.runtime.settings import settings
from mapfold.trees.bins import MOST_BINS
from mapfold.trees.model_file import BOOSTED, FOREST, KINDS, TREE
from mapfold.trees.schema import Schema
from mapfold.trees.tallies import Layout

_DEFAULTS: dict[str, dict[str, Any]] = {
    TREE: {"max_depth": 20},
    FOREST: {"max_depth": 20, "trees": 100},
    BOOSTED: {"max_depth": 6, "trees": 100, "learning_rate": 0.1},
}
_COMMON_DEFAULTS = {"min_leaf": 20, "min_gain": 0.0, "bins": MOST_BINS, "max_features": None}
_PATIENCE, _NODE_BYTES = 10, 130
_WHOLE = {
    "max_depth": (0, 2**40),
    "min_leaf": (1, 2**40),
    "bins": (2, MOST_BINS),
    "trees": (1, 10**6),
    "patience": (1, 10**6),
}
_NEEDS = {"trees": "--kind forest or boosted", "learning_rate": "--kind boosted", "patience": "--validation"}


@dataclass(frozen=True)
class Recipe:
    kind: str
    max_depth: int
    min_leaf: int
    min_gain: float
    bins: int
    seed: int
    trees: int | None = None
    learning_rate: float | None = None
    max_features: float | None = None  # a share of the columns
    patience: int | None = None

    def outputs(self, schema: Schema) -> int:
        """One number describes two classes."""
        return 1 if schema.classes is None or len(schema.classes) <= 2 else len(schema.classes)

    def layout(self, schema: Schema, rows: int, has_weights: bool) -> Layout:
        weighted = has_weights or self.kind == FOREST or (self.kind == BOOSTED and schema.classes is not None)
        outputs = 1 if self.kind == BOOSTED else self.outputs(schema)
        return Layout.of(outputs, rows, weighted=weighted, may_pack=not has_weights)

    def model_bytes(self, schema: Schema, rows: int) -> float:
        """Every rank holds the whole model. Leaves have about twice the fewest rows that they may."""
        nodes = min(rows / self.min_leaf, 2.0 ** min(self.max_depth + 1, 62))
        trees, outputs = (self.trees or 1), self.outputs(schema)
        return nodes * trees * (outputs * _NODE_BYTES if self.kind == BOOSTED else _NODE_BYTES + 8 * outputs)

    def bytes_per_row(self, schema: Schema) -> int:
        return 28 + (24 * self.outputs(schema) if self.kind == BOOSTED else 0)


def recipe_for(kind: str, given: dict[str, Any], *, validates: bool) -> Recipe:
    """None is the default."""
    check_choice("--kind", kind, KINDS)
    if validates and kind != BOOSTED:
        raise InputError("--validation applies only with --kind boosted; give that, or leave it out")
    values: dict[str, Any] = _COMMON_DEFAULTS | _DEFAULTS[kind] | ({"patience": _PATIENCE} if validates else {})
    for name, value in ((name, value) for name, value in given.items() if value is not None):
        flag = f"--{name.replace('_', '-')}"
        if name not in values:
            raise InputError(f"{flag} applies only with {_NEEDS[name]}; give that, or leave it out")
        if name in _WHOLE:
            check_whole(flag, value, *_WHOLE[name])
        elif name == "min_gain" and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise InputError(f"{flag} must be a number of at least 0, not {value!r}")
        elif name != "min_gain" and not (isinstance(value, Real) and 0 < float(value) <= 1):
            raise InputError(f"{flag} must be a number above 0 and at most 1, not {value!r}")
        values[name] = int(value) if name in _WHOLE else float(value)
    return Recipe(kind, seed=int(settings().seed), **values)
