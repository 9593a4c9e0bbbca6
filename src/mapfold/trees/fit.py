"""`fit_tree`: reads a table's types, bins its rows as they stream, and grows a tree, a forest or boosted trees."""

from mapfold.runtime.job import note
from mapfold.toolkit import job
from mapfold.trees.learning.training import Training
from mapfold.trees.models.model import Model
from mapfold.trees.options import FitOptions


@job(FitOptions, name="tree")
def fit_tree(options: FitOptions) -> Model:
    """Fit a tree, a forest or boosted trees, for regression or classification. Collective."""
    model = Model(Training(options).fit())
    note(model._description())
    return model
