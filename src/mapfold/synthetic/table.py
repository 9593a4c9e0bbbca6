"""Regression tables with a nonlinear signal: Friedman's first function of five columns, plus noise.

    y = 10 sin(pi x1 x2) + 20 (x3 - 1/2)^2 + 10 x4 + 5 x5 + N(0, 1)

Every x is uniform from 0 to 1. Further columns carry no signal; with fewer than five, the first ones serve again.
"""

import numpy as np
import pyarrow as pa

from mapfold.io.csv.layout import MOST_COLUMNS
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.pieces import PIECE_BYTES, Pieces
from mapfold.results.result import Result
from mapfold.runtime.errors import check_whole
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Splits
from mapfold.synthetic.options import GenerateTableOptions
from mapfold.toolkit import job


@job(GenerateTableOptions, method="Friedman's first function")
def generate_table(options: GenerateTableOptions) -> Result:
    """A table for regression, of the features `x1`, `x2` and so on, and the target `y`. Collective."""
    rows, columns = options.rows, options.columns
    check_whole("--columns", columns, 1, MOST_COLUMNS - 1)
    seed, height = settings().seed, max(16, PIECE_BYTES // (8 * columns))
    schema = pa.schema([(name, pa.float64()) for name in [*(f"x{n + 1}" for n in range(columns)), "y"]])

    def make(top: int) -> pa.Table:
        count = min(height, rows - top)
        x = np.random.default_rng([seed, 0, top]).random((count, columns)).T.copy()
        x1, x2, x3, x4, x5 = (x[column % columns] for column in range(5))
        signal = 10 * np.sin(np.pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5
        return pa.table([*x, signal + np.random.default_rng([seed, 1, top]).standard_normal(count)], schema=schema)

    forecast(OutputSize(lambda: (rows, rows), lambda: make(0), remedy="ask for fewer --rows or --columns"))
    tops = range(0, rows, height)
    return Result(schema, Pieces(len(tops), lambda span: Splits.of(tops[span]).then(make)))
