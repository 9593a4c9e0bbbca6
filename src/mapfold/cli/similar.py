"""`mapfold similar`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import GRAPH, OUTPUT, shares
from mapfold.cli.shell import produce


@shares(OUTPUT, GRAPH)
def similar(
    source: Annotated[list[str], typer.Argument(metavar="INPUT", help="A matrix whose rows are vectors, or a graph.")],
    threshold: Annotated[float | None, typer.Option(metavar="T", help="The least similarity to report.")] = None,
    measure: Annotated[str, typer.Option(metavar="cosine|dot", help="How to score a pair.")] = "cosine",
    graph: Annotated[bool, typer.Option("--graph", help="Compare nodes by their out-neighbours.")] = False,
    method: Annotated[str, typer.Option(metavar="auto|outer", help="How to find the pairs.")] = "auto",
    **options: Any,
) -> None:
    """All pairs of rows, or of nodes, that are at least as alike as a threshold.

    Example: mapfold similar votes.txt --graph --threshold 0.5 -o pairs.csv
    """
    options |= {"threshold": threshold, "measure": measure, "graph": graph, "method": method}
    produce(lambda **rest: mf.similar(source, **rest), source, options)
