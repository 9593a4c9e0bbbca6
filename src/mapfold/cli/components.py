"""`mapfold components`."""

from typing import Any

import mapfold as mf
from mapfold.cli.options import GRAPH, OUTPUT, GraphPath, shares
from mapfold.cli.shell import produce


@shares(OUTPUT, GRAPH)
def components(graph: GraphPath, **options: Any) -> None:
    """Each node's weakly connected component, named by its first node.

    Example: mapfold components friends.txt -o components.csv
    """
    produce(lambda **rest: mf.components(graph, **rest), graph, options)
