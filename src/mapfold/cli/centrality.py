"""`mapfold centrality`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import GRAPH, OUTPUT, GraphPath, shares
from mapfold.cli.shell import produce

_MEASURES = "With commas between: betweenness, closeness, harmonic, eccentricity, reach. Default: all."


@shares(OUTPUT, GRAPH)
def centrality(
    graph: GraphPath,
    measures: Annotated[list[str] | None, typer.Option(metavar="NAMES", help=_MEASURES)] = None,
    sample: Annotated[int | None, typer.Option(metavar="K", help="Estimate from K sources, with errors.")] = None,
    edges: Annotated[bool, typer.Option("--edges", help="The betweenness of edges, not of nodes.")] = False,
    weights_are: Annotated[
        str | None, typer.Option(metavar="length|strength", help="A strength s is the length 1/s.")
    ] = None,
    **options: Any,
) -> None:
    """How central each node is, by the shortest paths to it and through it.

    Example: mapfold centrality friends.txt --undirected --measures betweenness,harmonic -o scores.csv
    """
    options |= {
        "measures": measures and ",".join(measures),
        "sample": sample,
        "edges": edges,
        "weights_are": weights_are,
    }
    produce(lambda **rest: mf.centrality(graph, **rest), graph, options)
