"""A result with a row for each node."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from mapfold.formats.forecast import OutputSize
from mapfold.formats.graph import Graph
from mapfold.formats.result import Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import Job

_SAMPLE_ROWS = 1024


def node_table(job: Job, graph: Graph, columns: Mapping[str, Array | pa.Array]) -> Result:
    """Every rank has the values, in node order."""
    return Result.of_table(job, pa.table({"node": graph.names, **columns}))


def node_table_size(graph: Graph, columns: Sequence[str], rows: int | None = None) -> OutputSize:
    """The most that such a table takes, which is with every digit of a float in each cell."""

    def sample() -> pa.Table:
        names = graph.names[-_SAMPLE_ROWS:]
        return pa.table({"node": names, **{name: np.random.default_rng(0).random(len(names)) for name in columns}})

    count = len(graph) if rows is None else rows
    return OutputSize(lambda: (count, count), sample, sample_is_longest=True)
