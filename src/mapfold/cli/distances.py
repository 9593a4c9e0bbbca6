"""`mapfold distances`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import GRAPH, OUTPUT, GraphPath, shares
from mapfold.cli.shell import produce


@shares(OUTPUT, GRAPH)
def distances(
    graph: GraphPath,
    method: Annotated[str, typer.Option(metavar="auto|floyd-warshall|squaring", help="How to find them.")] = "auto",
    dtype: Annotated[str, typer.Option(metavar="float64|float32", help="float32 is faster and smaller.")] = "float64",
    **options: Any,
) -> None:
    """Shortest-path distances between all pairs of nodes.

    Example: mapfold distances roads.gr -o distances.npy
    """
    produce(
        lambda **rest: mf.distances(graph, method=method, dtype=dtype, **rest), graph, options, matrix=True, names=True
    )
