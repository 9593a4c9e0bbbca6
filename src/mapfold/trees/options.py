"""The options of fitting and of using a model. A class's docstring is its command's help."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real
from typing import Annotated, Any

from mapfold.data.read_options import ColumnName, Columns, column_option
from mapfold.runtime.errors import InputError
from mapfold.runtime.flags import flag
from mapfold.toolkit import Option, TableOptions

MODEL_KINDS = TREE, FOREST, BOOSTED = ("tree", "forest", "boosted")
TASKS = REGRESSION, CLASSIFICATION = ("regression", "classification")
LOSSES = SQUARED, ABSOLUTE, QUANTILE, POISSON = ("squared", "absolute", "quantile", "poisson")
DIRECTIONS = {"up": 1, "down": -1}
NO_LIMIT = 2**40
#: Of the options whose default depends on the kind.
KIND_DEFAULTS: dict[str, dict[str, Any]] = {
    TREE: {"max_depth": 20, "min_leaf": 20, "trees": 1},
    FOREST: {"max_depth": 64, "trees": 100},
    BOOSTED: {"max_depth": 12, "min_leaf": 10, "trees": 100, "learning_rate": 0.1, "max_features": 0.5},
}
#: Of the columns, for a forest of amounts to try at each node.
FOREST_SHARE = 0.7
_ROUNDS_WITH_VALIDATION, _PATIENCE = 10_000, 30
#: By default a forest's leaves have a row for every so many of the table's, up to a limit.
_ROWS_PER_LEAF_ROW, _LARGEST_LEAF = 50_000, 20
_FEW_ROWS, _FEW_BINS = 100_000, 128
_KINDS_THAT_TAKE = {
    **dict.fromkeys(("trees", "subsample"), (FOREST, BOOSTED)),
    **dict.fromkeys(("learning_rate", "loss", "l2", "validation"), (BOOSTED,)),
}
_OR_ARRAY = "a column's name, or its position from 1; in Python, also an array with a value for each row"


@dataclass(frozen=True)
class Learning:
    """How trees are grown, with the defaults filled in. A model's file records these."""

    kind: str
    max_depth: int
    min_leaf: int
    trees: int
    learning_rate: float = 1.0
    max_features: float | None = None
    min_gain: float | None = None
    l2: float | None = None
    subsample: float = 1.0
    patience: int = _PATIENCE
    bins: int = 255


class FitOptions(TableOptions):
    """Fit a model to a table's numbers, categories and dates.

    Example: mapfold tree fit houses.csv --target price --kind boosted -o model.json
    """

    target: Annotated[Any, Option(f"What to predict: {_OR_ARRAY}.", "COLUMN", decides=False)] = None
    _: KW_ONLY
    task: Annotated[
        str | None, Option("Needed for a target of 3 to 20 whole numbers.", "TASK", choices=TASKS, decides=False)
    ] = None
    ignore: Annotated[Columns, column_option("What to leave out", repeats=True)] = None
    categorical: Annotated[Columns, column_option("What to treat as categories", repeats=True)] = None
    keep_identifiers: Annotated[
        bool, Option("Keep row numbers, and text that hardly ever repeats, among the features.", decides=False)
    ] = False
    weight: Annotated[Any, Option(f"How much each row counts: {_OR_ARRAY}.", "COLUMN", decides=False)] = None
    balanced: Annotated[bool, Option("Weigh the rows so that all classes count alike.")] = False
    kind: Annotated[str, Option("The kind of model.", "KIND", choices=MODEL_KINDS)] = TREE
    loss: Annotated[
        str | None, Option("What boosting lowers, for a target of numbers. Default: squared.", "LOSS", choices=LOSSES)
    ] = None
    quantile: Annotated[
        float | None, Option("For that loss, the share of targets to lie below the prediction.", "Q", above=0, most=1)
    ] = None
    monotone: Annotated[
        Any,
        Option(
            "The prediction may only rise, or only fall, as that column rises. In Python, also a dict of them.",
            "COLUMN=up|down",
            repeats=True,
        ),
    ] = None
    max_depth: Annotated[
        int | None,
        Option("The most splits above a leaf. Default: 20; 64 in a forest; 12 if boosted.", least=0, most=NO_LIMIT),
    ] = None
    min_leaf: Annotated[
        int | None,
        Option(
            "The fewest rows in a leaf. Default: 20; 10 if boosted; in a forest, 1 for 50,000 rows.",
            least=1,
            most=NO_LIMIT,
        ),
    ] = None
    min_gain: Annotated[
        float | None,
        Option(
            "The least fall in mean error that a split needs. Default: 0; if boosted, by the noise.",
            "G",
            least=0,
            most=1e300,
        ),
    ] = None
    bins: Annotated[
        int | None,
        Option("The most bins for a column. Default: 255; 128 to boost up to 100,000 rows.", least=2, most=255),
    ] = None
    trees: Annotated[
        int | None,
        Option(
            "The trees of a forest, or the rounds of boosting. Default: 100; 10,000 with validation.",
            least=1,
            most=10**6,
        ),
    ] = None
    learning_rate: Annotated[
        float | None, Option("How much each round of boosting counts. Default: 0.1.", "R", above=0, most=1)
    ] = None
    l2: Annotated[
        float | None,
        Option(
            "Boosting's penalty on a leaf's squared value. Default: the mean weight of a row.",
            "PENALTY",
            least=0,
            most=1e150,
        ),
    ] = None
    subsample: Annotated[
        float | None, Option("The share of the rows to draw for each tree. Default: 1.", "SHARE", above=0, most=1)
    ] = None
    max_features: Annotated[
        float | None,
        Option(
            "The share of the columns to try at each node. Default: by the kind of model.", "SHARE", above=0, most=1
        ),
    ] = None
    validation: Annotated[
        Any,
        Option(
            "Boost until the loss stops falling on this table, or on this share of the rows, such as 0.2. "
            "In Python, also a pair (features, targets).",
            "TABLE|SHARE",
            repeats=True,
            is_input=True,
        ),
    ] = None
    patience: Annotated[int | None, Option("The rounds to wait for that. Default: 30.", least=1, most=10**6)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kinds in _KINDS_THAT_TAKE.items():
            if self.kind not in kinds and getattr(self, name) is not None:
                needed = " or ".join(f"--kind={kind}" for kind in kinds)
                raise InputError(f"{flag(name)} applies only with {needed}; give that, or leave it out")
        if self.patience is not None and self.validation is None:
            raise InputError("--patience applies only with --validation; give that, or leave it out")
        if (self.loss == QUANTILE) != (self.quantile is not None) or self.quantile == 1:
            raise InputError("--loss=quantile and a --quantile between 0 and 1, such as --quantile=0.9, go together")
        if self.loss and self.task == CLASSIFICATION:
            raise InputError(f"--loss={self.loss} is for a target of amounts, not of classes; leave it out")
        if self.target is None:
            raise InputError("give --target, the column to predict")
        self._settle(monotone=_directions(self.monotone), validation=share_or_table(self.validation))

    def _identity(self) -> dict[str, Any]:
        return super()._identity() | {"revision": 3}

    def _learning(self, rows: int) -> Learning:
        defaults = {"min_leaf": min(-(-rows // _ROWS_PER_LEAF_ROW), _LARGEST_LEAF), **KIND_DEFAULTS[self.kind]}
        defaults |= {} if self.validation is None else {"trees": _ROUNDS_WITH_VALIDATION}
        defaults |= {"bins": _FEW_BINS} if self.kind == BOOSTED and rows <= _FEW_ROWS else {}
        if self.quantile is not None:  # or a leaf's quantile would be its most extreme row
            defaults["min_leaf"] = max(
                defaults["min_leaf"], round(2 / max(min(self.quantile, 1 - self.quantile), 0.002))
            )
        given = {field.name: getattr(self, field.name) for field in fields(Learning)}
        return Learning(**defaults | {name: value for name, value in given.items() if value is not None})


def _directions(given: Any) -> dict[ColumnName, str] | None:
    if given is None:
        return None
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        texts = given if isinstance(given, list | tuple) else [given]
        pairs = [str(text).rpartition("=")[::2] for text in texts]
    found: dict[ColumnName, str] = {}
    for column, direction in pairs:
        word = {1: "up", -1: "down"}.get(direction, str(direction).strip().lower())
        if column == "" or word not in DIRECTIONS or found.setdefault(column, word) != word:
            raise InputError(f"--monotone takes each column once, as COLUMN=up or COLUMN=down, not {given!r}")
    return found


def share_or_table(given: Any) -> Any:
    if isinstance(given, str) and not os.path.exists(given):
        with suppress(ValueError):
            given = float(given.replace(",", "."))
    if isinstance(given, Real) and not 0 < float(given) < 1:
        raise InputError(f"--validation takes a table, or a share of the rows between 0 and 1, not {given!r}")
    return float(given) if isinstance(given, Real) else given


class CrossValidationOptions(FitOptions):
    """How well such a model predicts rows that it was not fitted to: each metric's mean and deviation over the folds.

    Example: mapfold tree cv houses.csv --target price --kind boosted
    """

    _: KW_ONLY
    folds: Annotated[int, Option("The parts of the table, of which each is held out once.", least=2, most=1000)] = 5


class PredictOptions(TableOptions):
    """A prediction for each row, in the table's order, with the probability of each class.

    Example: mapfold tree predict model.json houses.csv --id address -o prices.csv
    """

    _: KW_ONLY
    id: Annotated[ColumnName | None, column_option("What to copy beside each prediction")] = None


class ExplainOptions(PredictOptions):
    """What each feature adds to each row's prediction, as exact SHAP values.

    Example: mapfold tree explain model.json houses.csv --id address -o reasons.csv
    """


class ScoreOptions(TableOptions):
    """How well the model predicts a table's target: rmse, mae and r2, or accuracy, log_loss and auc.

    Example: mapfold tree score model.json held-out.csv
    """

    target: Annotated[Any, Option(f"The true values: {_OR_ARRAY}. Default: the model's target.", "COLUMN")] = None
