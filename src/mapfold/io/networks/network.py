"""What the readers in this folder make: named nodes, and a table of edges with their attributes as columns."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.frames import as_arrow
from mapfold.data.read_options import ReadOptions
from mapfold.data.table import fold_name
from mapfold.jit.gather import taken
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import warn

ID = "id"
_ENDS = ("source", "target")
_MOST_ATTRIBUTES = 100


@dataclass(frozen=True)
class Network:
    nodes: pa.Array
    edges: pa.Table  # the source, the target, and the attributes that may be weights
    directed: bool | None  # None if the source does not say
    both_ways: Array | None = None  # which edges are undirected, if only some are


def edge_table(
    nodes: pa.Array, ends: Any, keys: Collection[Any], values: Callable[[Any], Any], options: ReadOptions
) -> pa.Table:
    """`ends` has a row of two places among the nodes for each edge, and `values` gives an attribute for all edges."""
    wanted = [key for key in keys if fold_name(str(key)) == fold_name(str(options.weight_column or "weight"))]
    if options.unweighted:
        wanted = []
    elif not wanted:
        wanted = list(keys)[:_MOST_ATTRIBUTES]
    places = np.asarray(ends, np.int64).reshape(-1, 2)
    columns = {name: taken(nodes, places[:, end]) for end, name in enumerate(_ENDS)}
    columns |= {f"edge {key}" if fold_name(str(key)) in _ENDS else str(key): values(key) for key in wanted}
    return as_arrow(columns)


def edges_with(
    nodes: pa.Array,
    ends: Any,
    attributes: list[Mapping[Any, Any]],
    options: ReadOptions,
    defaults: Mapping[str, Any] | None = None,
) -> pa.Table:
    """As `edge_table`, from the attributes of each edge."""
    usual = defaults or {}

    def values(key: Any) -> list[Any]:
        return list(map(methodcaller("get", key, usual.get(key)), attributes))

    return edge_table(nodes, ends, dict.fromkeys(chain(chain.from_iterable(attributes), usual)), values, options)


@dataclass
class Builder:
    """Gathers nodes and edges in any order."""

    path: str
    places: dict[Hashable, int] = field(default_factory=dict)
    node_attributes: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    ends: list[int] = field(default_factory=list)
    attributes: list[Mapping[Any, Any]] = field(default_factory=list)
    undirected: list[bool] = field(default_factory=list)

    def add_node(self, id: Hashable, attributes: Mapping[str, Any] | None = None) -> None:
        place = self.places.setdefault(id, len(self.places))
        if attributes:
            self.node_attributes[place] = attributes

    def add_edge(
        self, source: Hashable, target: Hashable, attributes: Mapping[Any, Any], undirected: bool = False
    ) -> None:
        places = self.places
        self.ends += places.setdefault(source, len(places)), places.setdefault(target, len(places))
        self.attributes.append(attributes)
        self.undirected.append(undirected)

    def finish(
        self, options: ReadOptions, directed: bool | None, named_by: str = ID, defaults: Mapping[str, Any] | None = None
    ) -> Network:
        """`named_by` is the attribute that usually names the nodes, and `defaults` are those of the edges."""
        nodes, undirected = self.nodes(options, named_by), np.array(self.undirected, bool)
        edges = edges_with(nodes, self.ends, self.attributes, options, defaults)
        if directed is None or not len(undirected):
            return Network(nodes, edges, directed)
        is_mixed = undirected.any() and not undirected.all()
        return Network(nodes, edges, not undirected.all(), undirected if is_mixed else None)

    def nodes(self, options: ReadOptions, named_by: str = ID) -> pa.Array:
        return spelled_nodes(self.path, self._names(options.node_names, named_by))

    def _names(self, asked: str | None, usual: str) -> Sequence[Any]:
        attribute = asked or usual
        if attribute == ID:
            return list(self.places)
        names = [self.node_attributes.get(place, {}).get(attribute) for place in range(len(self.places))]
        if all(name not in (None, "") for name in names) and len(set(names)) == len(names):
            return names
        if asked:
            known = sorted({key for own in self.node_attributes.values() for key in own})
            raise InputError(
                f"{self.path}: not every node has a {asked!r} of its own; give --node-names one of {[ID, *known[:12]]}"
            )
        if any(names):
            warn(f"{self.path}: not every node has a {usual} of its own, so the nodes are named by their ids")
        return list(self.places)


def spelled_nodes(name: str, nodes: Sequence[Any]) -> pa.Array:
    if set(map(type, nodes)) == {int} and len(set(nodes)) == len(nodes) and max(map(abs, nodes)) < 1 << 63:
        return pa.array(nodes, pa.int64())
    texts = list(map(str, nodes))
    if len(set(texts)) < len(texts):
        raise InputError(
            f"two nodes of {name} are spelled alike, {Counter(texts).most_common(1)[0][0]!r}; relabel them"
        )
    return pa.array(texts, pa.large_string())
