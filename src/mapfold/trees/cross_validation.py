"""`cross_validate`: the table is read and binned once, and a model is fitted to all but each fold in turn."""

import math
import statistics

from mapfold.results.result import Result
from mapfold.runtime.errors import InputError
from mapfold.toolkit import job
from mapfold.trees.data.holdout import Share
from mapfold.trees.learning.training import Training
from mapfold.trees.models.predictor import Predictor
from mapfold.trees.models.scoring import metrics
from mapfold.trees.options import CrossValidationOptions


@job(CrossValidationOptions, name="cross-validation")
def cross_validate(options: CrossValidationOptions) -> Result:
    """A table of `metric`, `mean` and `deviation`: how well such a model predicts new rows. Collective."""
    training, found = Training(options), dict[str, list[float]]()
    if training.rows < options.folds:
        raise InputError(f"{training.rows:,} row(s) cannot make {options.folds:,} folds; give fewer --folds")
    for fold in range(options.folds):
        held = Share(fold / options.folds, (fold + 1) / options.folds, training.rows, series=1)
        contents = training.fit(held)
        for name, value in metrics(
            contents, training.values(contents, held.holds), Predictor(contents).outcome
        ).items():
            found.setdefault(name, []).extend([] if math.isnan(value) else [value])
    return Result.from_table(
        {
            "metric": list(found),
            "mean": [statistics.fmean(values) if values else math.nan for values in found.values()],
            "deviation": [statistics.stdev(values) if len(values) > 1 else math.nan for values in found.values()],
        }
    )
