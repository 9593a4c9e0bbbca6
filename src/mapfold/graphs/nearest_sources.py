"""`distances --nearest`: for each target, the K sources that are nearest to it.

Rank 0 makes one search from all the sources, whose work grows with K. For a large K or few targets it is cheaper to
search back from each target, which all ranks share, and to keep the best of each row.
"""

import numpy as np
import pyarrow as pa

from mapfold.graphs.listing import Listed
from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.bit_search import LANES
from mapfold.graphs.paths.choice import Trial, choose, search_cost
from mapfold.graphs.paths.nearest import NODE_BYTES, ORIGIN_BYTES, nearest_origins
from mapfold.graphs.paths.prepared import Prepared
from mapfold.graphs.paths.request import Method, Request
from mapfold.results.forecast import forecast, node_table_size
from mapfold.results.pieces import Pieces, rows_per_piece
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import note_method
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.threads import thread_count

_MOST_CELLS = 1 << 22
#: In the nanoseconds of `choice.py`: a cell of a table that is sorted, and a step along a node's list of origins.
_SORTED_CELL, _LISTED_ORIGIN = 50, 2


def nearest_sources(prepared: Prepared, listed: Listed, request: Request, count: int, wanted: str) -> Result:
    """Collective."""
    nodes, names = listed.sources.nodes, prepared.graph.names
    origins, targets = nodes[np.sort(np.unique(nodes, return_index=True)[1])].astype(np.uint32), listed.targets.nodes
    count, back = min(count, len(origins)), request.reversed()
    method = prepared.on_root(lambda arcs: _backwards(prepared, arcs, back, count, wanted))
    note_method(method.name if method else "dijkstra")
    if method:
        height = min(max(_MOST_CELLS // len(origins), 1), LANES)
        each = thread_count() * (method.working_bytes + 32 * height * len(origins))
        require(f"searches on {thread_count()} thread(s)", each=each)
    else:
        height, size = max(rows_per_piece(3) // count, 1), len(names) * (NODE_BYTES + ORIGIN_BYTES * count)
        require(f"the {count:,} nearest of each node", each=size, remedy="a lower --nearest")
    forecast(node_table_size(names, ["target", "distance"], count * len(targets)))
    lists = None if method else prepared.on_root(lambda arcs: nearest_origins(arcs, origins, count, request.limit))

    def nearest(own: Array) -> tuple[Array, Array]:
        if lists is not None:
            return lists[0].take(own, axis=0), lists[1].take(own, axis=0)
        assert method is not None
        distinct, rows = np.unique(own, return_inverse=True)
        cells = np.asarray(method.rows(distinct.astype(np.uint32), back, np.empty((len(distinct), len(origins)))))
        cells = cells.take(back.columns[origins], axis=1)
        places = np.argsort(cells, axis=1, kind="stable")[:, :count]
        return np.take_along_axis(cells, places, axis=1)[rows], places[rows]

    def table(own: Array, distances: Array, places: Array) -> pa.Table:
        found = np.flatnonzero(distances.ravel() < np.inf)
        ends = {"source": origins.take(places.take(found)), "target": own.take(found // count if count > 1 else found)}
        columns = {name: names.take(end) for name, end in ends.items()}
        return pa.table({**columns, "distance": distances.take(found).astype(request.dtype, copy=False)})

    bands = Splits.of(spans(len(targets), height)).then(lambda band: table(targets[band], *nearest(targets[band])))
    return Result(table(targets[:0], np.empty(0), np.empty(0, np.uint32)).schema, Pieces.of(bands))


def _backwards(prepared: Prepared, arcs: Arcs, request: Request, count: int, wanted: str) -> Method | None:
    """The method for the table from the targets, if that is cheaper."""
    together = count * (3 * search_cost(arcs.nodes, len(arcs.heads)) + _LISTED_ORIGIN * count * len(arcs.heads))
    rival = together - _SORTED_CELL * len(request.sources) * len(request.targets)
    if wanted == "auto" and (count == 1 or rival <= 0):
        return None
    trial = Trial.of(prepared.reversed_arcs(arcs), request)
    chosen = choose(prepared.turned(), trial, wanted, rival)
    return chosen.method if chosen.cost < rival or wanted == "sweeps" else None
