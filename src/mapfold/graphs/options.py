"""The options of the jobs on graphs. A class's docstring is its command's help."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Annotated, Any

from mapfold import InputError
from mapfold.toolkit import GraphOptions, Option

MEASURE_NAMES = ("betweenness", "closeness", "harmonic", "eccentricity", "reach")
SEARCHES, DENSE_METHODS = ("bfs", "dijkstra", "sweeps"), ("floyd-warshall", "squaring")
_LISTED = "a file with one name a line or, in Python, a list. The result keeps their order"


class DistancesOptions(GraphOptions):
    """Shortest-path distances between all pairs of nodes.

    Example: mapfold distances roads.gr -o distances.npy
    """

    _: KW_ONLY
    method: Annotated[str, Option("The algorithm.", "NAME", choices=("auto", *SEARCHES, *DENSE_METHODS))] = "auto"
    sources: Annotated[Any, Option(f"Only from these nodes: {_LISTED}.", "FILE", is_input=True)] = None
    targets: Annotated[Any, Option(f"Only to these nodes: {_LISTED}.", "FILE", is_input=True)] = None
    cutoff: Annotated[float | None, Option("Longer distances count as unreachable.", "D", least=0)] = None
    dtype: Annotated[Any, Option("float64, or float32, which is faster and smaller.", "TYPE")] = "float64"


class RouteOptions(GraphOptions):
    """One shortest path, node by node.

    Example: mapfold route roads.gr 1 3353
    """

    source: Annotated[Any, Option("The node to start from.", "FROM")]
    target: Annotated[Any, Option("The node to reach.", "TO")]


class CentralityOptions(GraphOptions):
    """How central each node is, by the shortest paths to it and through it.

    Example: mapfold centrality friends.txt --undirected --measures betweenness,harmonic -o scores.csv
    """

    _: KW_ONLY
    measures: Annotated[
        str | Iterable[str] | None,
        Option(f"Any of {', '.join(MEASURE_NAMES)}, with commas between. Default: all.", "NAMES", repeats=True),
    ] = None
    sample: Annotated[int | None, Option("Estimate from K sources, and add standard errors.", "K", least=2)] = None
    edges: Annotated[bool, Option("The betweenness of edges, not of nodes.")] = False
    weights_are: Annotated[
        str | None, Option("A strength s is the length 1/s.", choices=("length", "strength"), decides=False)
    ] = None


class PageRankOptions(GraphOptions):
    """Each node's PageRank. Weights are strengths.

    Example: mapfold pagerank links.txt --directed -o ranks.csv
    """

    _: KW_ONLY
    damping: Annotated[float, Option("The chance of following a link.", "D", least=0, most=1)] = 0.85
    tolerance: Annotated[
        float | None,
        Option("Stop when a round changes the ranks by less in all. Default: 1e-10.", "T", above=0, most=1e300),
    ] = None
    iterations: Annotated[int | None, Option("Stop after N rounds instead.", least=0)] = None
    personalize: Annotated[
        Any,
        Option("Nodes to teleport to, with any weights: a file or, in Python, a list or dict.", "FILE", is_input=True),
    ] = None
    placement: Annotated[
        str,
        Option("hash ignores the graph's locality, for comparison.", choices=("auto", "hash"), flag="", decides=False),
    ] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.iterations is not None and self.tolerance is not None:
            raise InputError("--tolerance and --iterations are two ways to stop; give one")
        if self.iterations is None and self.tolerance is None:
            self._settle(tolerance=1e-10)


class ComponentsOptions(GraphOptions):
    """Each node's weakly connected component, named by its first node.

    Example: mapfold components friends.txt -o components.csv
    """
