"""`mapfold generate`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import OUTPUT, shares
from mapfold.cli.shell import produce

app = typer.Typer(
    help="Make a graph or a table to try things on.\n\n"
    "Example: mapfold generate graph --nodes 1024 --edges 10240 -o graph.csv",
    no_args_is_help=True,
)


@app.command()
@shares(OUTPUT)
def graph(
    nodes: Annotated[int, typer.Option(metavar="N", help="Nodes are numbered from 0; some may get no edge.")],
    edges: Annotated[int, typer.Option(metavar="M", help="Exactly this many, all different.")],
    weighted: Annotated[bool, typer.Option("--weighted", help="Add a weight above 0 and at most 1.")] = False,
    **options: Any,
) -> None:
    """A directed R-MAT graph, whose degrees follow a power law.

    Example: mapfold generate graph --nodes 1024 --edges 10240 -o graph.csv
    """
    produce(lambda: mf.generate_graph(nodes, edges, weighted=weighted), [], options)


@app.command()
@shares(OUTPUT)
def table(
    rows: Annotated[int, typer.Option(metavar="N", help="The number of rows.")],
    columns: Annotated[int, typer.Option(metavar="D", help="The number of features, x1 to xD.")],
    **options: Any,
) -> None:
    """A regression table whose target y is a nonlinear function of five columns, plus noise.

    Example: mapfold generate table --rows 100000 --columns 10 -o table.parquet
    """
    produce(lambda: mf.generate_table(rows, columns), [], options)
