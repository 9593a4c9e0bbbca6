"""The options of the generators. A class's docstring is its command's help."""

from dataclasses import KW_ONLY
from typing import Annotated

from mapfold.toolkit import Option, Options


class GenerateGraphOptions(Options):
    """A directed R-MAT graph, whose degrees follow a power law.

    Example: mapfold generate graph --nodes 1024 --edges 10240 -o graph.csv
    """

    nodes: Annotated[int, Option("Nodes are numbered from 0; some may get no edge.", flag="--nodes")]
    edges: Annotated[int, Option("Exactly this many, all different.", "M", flag="--edges")]
    _: KW_ONLY
    weighted: Annotated[bool, Option("Add a weight above 0 and at most 1.")] = False


class GenerateTableOptions(Options):
    """A regression table whose target y is a nonlinear function of five columns, plus noise.

    Example: mapfold generate table --rows 100000 --columns 10 -o table.parquet
    """

    rows: Annotated[int, Option("The number of rows.", least=1, most=10**12, flag="--rows")]
    columns: Annotated[int, Option("The number of features, x1 to xD.", "D", flag="--columns")]
