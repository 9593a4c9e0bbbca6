"""`mapfold distances`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import GRAPH, OUTPUT, GraphPath, shares
from mapfold.cli.shell import produce


@shares(OUTPUT, GRAPH)
def distances(
    graph: GraphPath,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="auto, bfs, dijkstra, sweeps, floyd-warshall or squaring.")
    ] = "auto",
    sources: Annotated[str | None, typer.Option(metavar="FILE", help="Only from these nodes, one a line.")] = None,
    targets: Annotated[str | None, typer.Option(metavar="FILE", help="Only to these nodes, one a line.")] = None,
    cutoff: Annotated[float | None, typer.Option(metavar="D", help="Only distances of at most D.")] = None,
    dtype: Annotated[str, typer.Option(metavar="float64|float32", help="float32 is faster and smaller.")] = "float64",
    **options: Any,
) -> None:
    """Shortest-path distances between all pairs of nodes.

    Example: mapfold distances roads.gr -o distances.npy
    """
    options |= {"method": method, "sources": sources, "targets": targets, "cutoff": cutoff, "dtype": dtype}
    inputs = [*graph, *filter(None, [sources, targets])]
    produce(lambda **rest: mf.distances(graph, **rest), inputs, options, matrix=True, names=True)
