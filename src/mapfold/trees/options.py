"""The options of fitting and of using a model. A class's docstring is its command's help."""

from dataclasses import KW_ONLY
from typing import Annotated, Any

from mapfold.data.read_options import ColumnName, Columns, column_option
from mapfold.runtime.errors import InputError
from mapfold.runtime.flags import flag
from mapfold.toolkit import Option, TableOptions

MODEL_KINDS = TREE, FOREST, BOOSTED = ("tree", "forest", "boosted")
TASKS = REGRESSION, CLASSIFICATION = ("regression", "classification")
#: Of the options whose default depends on the kind. A kind that has none for an option does not take it.
KIND_DEFAULTS: dict[str, dict[str, Any]] = {
    TREE: {"max_depth": 20},
    FOREST: {"max_depth": 20, "trees": 100},
    BOOSTED: {"max_depth": 6, "trees": 100, "learning_rate": 0.1},
}
_NEEDS = {"trees": "--kind=forest or --kind=boosted", "learning_rate": "--kind=boosted", "patience": "--validation"}
_PATIENCE = 10
_OR_ARRAY = "a column's name, its position from 1 or, in Python, an array with a value for each row"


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
    weight: Annotated[Any, Option(f"How much each row counts: {_OR_ARRAY}.", "COLUMN", decides=False)] = None
    kind: Annotated[str, Option("The kind of model.", "KIND", choices=MODEL_KINDS)] = TREE
    max_depth: Annotated[
        int | None, Option("The most splits above a leaf. Default: 20; 6 if boosted.", least=0, most=2**40)
    ] = None
    min_leaf: Annotated[int, Option("The fewest rows in a leaf.", least=1, most=2**40)] = 20
    min_gain: Annotated[float, Option("The least fall in mean error that a split needs.", "G", least=0, most=1e300)] = (
        0.0
    )
    bins: Annotated[int, Option("The most bins for a column.", least=2, most=255)] = 255
    trees: Annotated[
        int | None, Option("The trees of a forest, or the rounds of boosting. Default: 100.", least=1, most=10**6)
    ] = None
    learning_rate: Annotated[
        float | None, Option("How much each round of boosting counts. Default: 0.1.", "R", above=0, most=1)
    ] = None
    max_features: Annotated[
        float | None, Option("The share of the columns to try at each node.", "SHARE", above=0, most=1)
    ] = None
    validation: Annotated[
        Any,
        Option(
            "Stop boosting when the loss on this table no longer falls. In Python, also a pair (features, targets).",
            "TABLE",
            repeats=True,
            is_input=True,
        ),
    ] = None
    patience: Annotated[int | None, Option("The rounds to wait for that. Default: 10.", least=1, most=10**6)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation is not None and self.kind != BOOSTED:
            raise InputError("--validation applies only with --kind=boosted; give that, or leave it out")
        defaults = KIND_DEFAULTS[self.kind] | ({} if self.validation is None else {"patience": _PATIENCE})
        for name in _NEEDS:
            if name not in defaults and getattr(self, name) is not None:
                raise InputError(f"{flag(name)} applies only with {_NEEDS[name]}; give that, or leave it out")
        if self.target is None:
            raise InputError("give --target, the column to predict")
        self._settle(**{name: value for name, value in defaults.items() if getattr(self, name) is None})


class PredictOptions(TableOptions):
    """A prediction for each row, in the table's order, with the probability of each class.

    Example: mapfold tree predict model.json houses.csv --id address -o prices.csv
    """

    _: KW_ONLY
    id: Annotated[ColumnName | None, column_option("What to copy beside each prediction")] = None


class ScoreOptions(TableOptions):
    """How well the model predicts a table's target: rmse, mae and r2, or accuracy and log_loss.

    Example: mapfold tree score model.json held-out.csv
    """

    target: Annotated[Any, Option(f"The true values: {_OR_ARRAY}. Default: the model's target.", "COLUMN")] = None
