"""`mapfold route`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import GRAPH, OUTPUT, GraphPath, shares
from mapfold.cli.shell import produce


@shares(OUTPUT, GRAPH)
def route(
    graph: GraphPath,
    source: Annotated[str, typer.Argument(metavar="FROM", help="The node to start from.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="The node to reach.")],
    **options: Any,
) -> None:
    """One shortest path, node by node.

    Example: mapfold route roads.gr 1 3353
    """
    produce(lambda **rest: mf.route(graph, source, target, **rest), graph, options)
