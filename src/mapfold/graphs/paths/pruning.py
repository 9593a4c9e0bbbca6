"""Drops arcs that no shortest path uses: those that are longer than a detour through a hub.

Where lengths vary and nodes have many arcs, that is most of them. The detours are found among the shorter arcs alone,
which is cheap, and can only make them longer than they need be.
"""

import numpy as np

from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.search import Search
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array

_LEAST_DEGREE, _DETOUR_DEGREE = 5, 12
_MOST_HUBS = 16
#: Another hub is tried only if the last one dropped this share of the arcs.
_WORTH_ANOTHER = 0.01
_ROUNDING = 1e-9


def pruned(arcs: Arcs) -> Arcs:
    if arcs.step or len(arcs.potentials) or len(arcs.heads) < _LEAST_DEGREE * arcs.nodes:
        return arcs
    sample = arcs.lengths[:: len(arcs.lengths) // 4096 + 1]
    shorter = _subset(arcs, arcs.lengths <= np.quantile(sample, min(_DETOUR_DEGREE * arcs.nodes / len(arcs.heads), 1)))
    searches = (Search(shorter.reversed()), Search(shorter))
    for hub in np.argsort(np.diff(shorter.offsets), kind="stable")[::-1][:_MOST_HUBS]:
        to_hub, from_hub = (search.all_distances(hub) for search in searches)
        _mark_needed(arcs, to_hub, from_hub, needed := np.empty(len(arcs.heads), bool))
        if np.count_nonzero(needed) > (1 - _WORTH_ANOTHER) * len(needed):
            break
        arcs = _subset(arcs, needed)
    return arcs


def _subset(arcs: Arcs, kept: Array) -> Arcs:
    places = np.flatnonzero(kept)
    return Arcs(np.searchsorted(places, arcs.offsets).astype(np.uint32), arcs.heads[places], arcs.lengths[places])


@lean_kernel
def _mark_needed(arcs: Arcs, to_hub: Array, from_hub: Array, needed: Array) -> None:
    for tail in range(len(to_hub)):
        for arc in range(arcs.offsets[tail], arcs.offsets[tail + 1]):
            needed[arc] = arcs.lengths[arc] <= (to_hub[tail] + from_hub[arcs.heads[arc]]) * (1 + _ROUNDING)
