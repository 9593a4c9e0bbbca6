"""`mapfold pagerank`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import GRAPH, OUTPUT, GraphPath, shares
from mapfold.cli.shell import produce


@shares(OUTPUT, GRAPH)
def pagerank(
    graph: GraphPath,
    damping: Annotated[float, typer.Option(metavar="D", help="The chance of following a link.")] = 0.85,
    tolerance: Annotated[
        float | None, typer.Option(metavar="T", help="Stop below this L1 change. Default: 1e-10.")
    ] = None,
    iterations: Annotated[int | None, typer.Option(metavar="N", help="Stop after N rounds instead.")] = None,
    personalize: Annotated[
        str | None, typer.Option(metavar="FILE", help="Nodes to teleport to, and any weights.")
    ] = None,
    **options: Any,
) -> None:
    """Each node's PageRank. Weights are strengths.

    Example: mapfold pagerank links.txt --directed -o ranks.csv
    """
    options |= {"damping": damping, "tolerance": tolerance, "iterations": iterations, "personalize": personalize}
    produce(lambda **rest: mf.pagerank(graph, **rest), [*graph, *filter(None, [personalize])], options)
