"""A result with a row for each node."""

import pyarrow as pa

from mapfold.formats.graph import Graph
from mapfold.formats.result import PIECE_BYTES, Pieces, Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import Job
from mapfold.runtime.splits import Splits, spans


def node_table(job: Job, graph: Graph, name: str, values: Array | pa.Array) -> Result:
    """Every rank has the values, in node order."""
    table = pa.table({"node": graph.names, name: values})
    return Result(job, table.schema, Pieces.of(Splits.of(spans(len(table), PIECE_BYTES // 16)).then(table.__getitem__)))
