"""The options of the jobs on graphs. A class's docstring is its command's help."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any

from mapfold import InputError
from mapfold.toolkit import GraphOptions, Option

MEASURE_NAMES = ("betweenness", "closeness", "harmonic", "eccentricity", "reach")
STRUCTURE_NAMES = ("degree", "triangles", "clustering", "core")
SEARCHES, DENSE_METHODS = ("bfs", "dijkstra", "sweeps"), ("floyd-warshall", "squaring")
_LISTED = "a file with one name a line or, in Python, a list. The result keeps their order"
_PAIRS = "a file with a source and a target in each row or, in Python, a table or a list of pairs"


def _measures(names: Iterable[str]) -> Option:
    return Option(f"Any of {', '.join(names)}, with commas between. Default: all.", "NAMES", repeats=True)


def chosen_measures(given: str | Iterable[str] | None, known: Sequence[str], option: str = "--measures") -> list[str]:
    """In the order of the known ones."""
    if given is None:
        return list(known)
    lists = [given] if isinstance(given, str) else given
    wanted = {name.strip().lower() for names in lists for name in str(names).split(",")}
    for name in sorted(wanted) or [""]:
        if name not in known:
            raise InputError(f"{option} must be one of {', '.join(known)}, not {name!r}")
    return [name for name in known if name in wanted]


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
    pairs: Annotated[Any, Option(f"Only these trips, a row for each: {_PAIRS}.", "FILE", is_input=True)] = None
    nearest: Annotated[int | None, Option("For each target, only the K nearest of the sources.", "K", least=1)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("sources", "targets", "nearest") if self.pairs is not None else ():
            if getattr(self, name) is not None:
                raise InputError(f"--pairs and --{name} contradict each other; give one")
        if self.nearest is not None and self.sources is None:
            raise InputError("--nearest needs --sources, the nodes to choose among; give it")
        if self.method in DENSE_METHODS and (self.pairs is not None or self.nearest is not None):
            raise InputError(f"--method={self.method} makes a whole matrix; leave it out with --pairs or --nearest")


class RouteOptions(GraphOptions):
    """A shortest path, node by node. After the graph come the node to start from and the one to reach, or --pairs.

    Example: mapfold route roads.gr 1 3353
    """

    source: Annotated[Any, Option("The node to start from.", flag="")] = None
    target: Annotated[Any, Option("The node to reach.", flag="")] = None
    _: KW_ONLY
    pairs: Annotated[Any, Option(f"A path for each of these trips instead: {_PAIRS}.", "FILE", is_input=True)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if [end is None for end in (self.source, self.target)] != [self.pairs is not None] * 2:
            raise InputError("give the node to start from and the one to reach, or else --pairs")


class CentralityOptions(GraphOptions):
    """How central each node is, by the shortest paths to it and through it.

    Example: mapfold centrality friends.txt --undirected --measures betweenness,harmonic -o scores.csv
    """

    _: KW_ONLY
    measures: Annotated[str | Iterable[str] | None, _measures(MEASURE_NAMES)] = None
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
        Option("Stop when a round changes the scores by less in all. Default: 1e-10.", "T", above=0, most=1e300),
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
    """Each node's connected component, named by its first node.

    Example: mapfold components friends.txt -o components.csv
    """

    _: KW_ONLY
    strong: Annotated[bool, Option("Join only nodes that each have a path to the other.", decides=False)] = False


class StructureOptions(GraphOptions):
    """Each node's degree, triangles, clustering coefficient and core number.

    Example: mapfold structure friends.txt --undirected -o structure.csv
    """

    _: KW_ONLY
    measures: Annotated[str | Iterable[str] | None, _measures(STRUCTURE_NAMES)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(measures=chosen_measures(self.measures, STRUCTURE_NAMES))


class CommunitiesOptions(GraphOptions):
    """Each node's community, by the Leiden method. Weights are strengths, and direction is ignored.

    Example: mapfold communities friends.txt -o communities.csv
    """

    _: KW_ONLY
    resolution: Annotated[float, Option("More gives smaller communities.", "R", least=0, most=1e100)] = 1.0
    iterations: Annotated[int, Option("How often to run the method, each time from its last result.", least=1)] = 2


class SpreadOptions(GraphOptions):
    """A label for each node, spread from the nodes that have one. Weights are strengths, and direction is ignored.

    Example: mapfold spread friends.txt --labels known.csv -o labels.csv
    """

    _: KW_ONLY
    labels: Annotated[
        Any, Option("Nodes and their labels: a file or, in Python, a table or a dict.", "FILE", is_input=True)
    ]
    label_column: Annotated[
        str | int | None, Option("That of the labels, if their table has several others.", "COLUMN", decides=False)
    ] = None
    alpha: Annotated[
        float, Option("The share of a node's score that comes from its neighbours.", "A", least=1e-6, most=0.9999)
    ] = 0.9
