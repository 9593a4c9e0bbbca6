"""What the searches make of a graph. A `Graph` keeps it for later calls, in a Store, which spills past the budget."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from mapfold.data.graph import Graph, GraphData
from mapfold.data.needs import Needs
from mapfold.data.read_options import GraphOptions, ReadOptions
from mapfold.graphs.paths.arcs import HIERARCHY_BYTES, MOST_ARCS, Arcs, arranged, arranging_needs, search_needs
from mapfold.graphs.paths.hierarchy import MOST_STEPS_PER_ARC, CoreCost, Hierarchy
from mapfold.graphs.weights import Weights, survey_weights
from mapfold.io.read_graph import open_graph
from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shared_memory import shared_from_root
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.memory.store import Store, Stored

T = TypeVar("T")

#: With so many of the nodes taken out, sweeps beat any other search.
_DEEP_SHARE = 0.9


@dataclass(frozen=True)
class Prepared:
    """A graph whose weights are lengths. Seen `backwards`, its arcs are turned."""

    graph: GraphData
    weights: Weights
    lasts: bool = False  # whether later calls will use it
    backwards: bool = False
    _kept: dict[str, Any] = field(default_factory=dict)
    _depths: dict[str, int] = field(default_factory=dict)  # the nodes that each hierarchy has taken out

    @staticmethod
    def of(graph: GraphData) -> "Prepared":
        """Collective."""
        return Prepared(graph, survey_weights(graph))

    def on_root(self, prepare: Callable[[Arcs], T], needs: Needs = search_needs) -> T:
        """Every rank gets what `prepare` makes of the arcs on rank 0, where it may use the rest. Collective."""
        with statistics.phase("prepare"):
            arcs = self._get("arcs") or self._keep("arcs", self._arranged(needs))
            return shared_from_root(lambda: prepare(arcs), already=arcs[:3])

    def turned(self) -> "Prepared":
        return replace(self, backwards=not self.backwards) if self.graph.directed else self

    def reversed_arcs(self, arcs: Arcs) -> Arcs:
        if not self.graph.directed:
            return arcs
        return self._get("reversed arcs") or self._keep("reversed arcs", arcs.reversed())

    @property
    def has_hierarchy(self) -> bool:
        """Whether an earlier call has left one that is worth using."""
        return self.weights.least >= 0 and any(
            depth >= _DEEP_SHARE * len(self.graph) for depth in self._depths.values()
        )

    def depth(self) -> Callable[[], dict[str, Any]]:
        """For `identify`. Earlier calls can change the depth, and so the method and the last digits."""
        depths = sorted(self._depths.values())
        return lambda: {"the depth of the hierarchy": world().on_root(lambda: depths)}

    def hierarchy(self, arcs: Arcs, cost: CoreCost, remedy: str, *, fully: bool = False) -> Hierarchy:
        """Of these arcs, which run as this view's do. It is as deep as earlier calls or `cost` make it pay."""
        if (found := self._get(self._hierarchy_name)) is None:
            other = self._get(self.turned()._hierarchy_name)
            needed, later = HIERARCHY_BYTES * len(arcs.heads), search_needs(arcs.nodes, len(arcs.heads))
            require("the shortcuts for sweeps", shared=needed, later=later, remedy=remedy)
            found = Hierarchy.of(arcs) if other is None else other.reversed()
        steps, has_negatives = MOST_STEPS_PER_ARC * len(arcs.heads), self.weights.least < 0
        deeper = found.deepened(cost, steps, has_negatives=has_negatives, fully=fully)
        self._depths[self._hierarchy_name] = deeper.core
        return self._keep(self._hierarchy_name, deeper)

    def borrow(self, name: str, make: Callable[[], T]) -> T:
        """Working space, which `give_back` keeps. Meanwhile, another thread would get its own."""
        kept = self._kept.pop(name, None)
        return make() if kept is None else _loaded(kept)

    def give_back(self, name: str, space: Any) -> None:
        self._keep(name, space)

    @property
    def _hierarchy_name(self) -> str:
        return "reversed hierarchy" if self.backwards else "hierarchy"

    def _arranged(self, needs: Needs) -> Arcs:
        count, size = self.weights.count, len(self.graph)
        if count > MOST_ARCS:
            raise InputError(f"{self.graph.name} has {count:,} edges, and a search takes at most {MOST_ARCS:,}")
        what = f"the {count:,} edges of {self.graph.name}"
        require(what, shared=arranging_needs(size, count), later=needs(size, count))
        return arranged(self.graph)

    def _get(self, name: str) -> Any:
        return _loaded(self._kept.get(name))

    def _keep(self, name: str, value: T) -> T:
        self._kept[name] = Store().put(value) if self.lasts else value
        return value


def _loaded(kept: Any) -> Any:
    return kept.get() if isinstance(kept, Stored) else kept


def open_prepared(options: GraphOptions, needs: Needs) -> Prepared:
    """Collective."""
    reading, source = ReadOptions.of(options), options.graph
    if not isinstance(source, Graph):
        return Prepared.of(open_graph(source, reading, needs).for_paths())
    source._as_graph()  # which refuses other ranks
    if (key := repr([(name, getattr(reading, name)) for name in reading._given()])) not in source._prepared:
        source._prepared[key] = replace(Prepared.of(open_graph(source, reading, needs).for_paths()), lasts=True)
    prepared: Prepared = source._prepared[key]
    note(f"{prepared.graph.name}: {prepared.graph.description()}")
    return prepared
