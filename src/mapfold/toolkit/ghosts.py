"""The nodes of other ranks that a rank sees, which are its ghosts.

The lists of who sends which ghosts' values to whom are made once. A pull or a push then sends one value for each ghost.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mapfold.jit.integer_set import IntegerSet
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import parallel
from mapfold.toolkit.adjacency import Adjacency
from mapfold.toolkit.ownership import Ownership

_MESSAGE_BYTES, _MOVING_BYTES = 1 << 20, 1 << 22


@dataclass(frozen=True)
class Ghosts:
    visible: Array  # the numbers of the nodes
    own: slice  # of those
    spans: dict[int, slice]  # by rank, where its nodes lie among them
    wanted: dict[int, Array | slice]  # by rank, the own nodes that are its ghosts

    def refresh(self, seen: Array) -> None:
        """Collective."""

        def messages() -> Iterator[tuple[int, tuple[int, Array]]]:
            height = max(_MESSAGE_BYTES // max(seen[:1].nbytes, 1), 1)
            for rank in sorted(self.wanted, key=lambda rank: (rank - world().rank) % world().size):
                own = self.wanted[rank]
                for run in spans(len(seen[own] if isinstance(own, slice) else own), height):
                    yield rank, (run.start, seen[own][run] if isinstance(own, slice) else seen.take(own[run], axis=0))

        def receive(rank: int, message: tuple[int, Array]) -> None:
            start, values = message
            seen[self.spans[rank]][start : start + len(values)] = values

        world().deliver(messages(), receive, _MOVING_BYTES)

    def indices_for(self, rank: int) -> Array:
        own = self.wanted[rank]
        return np.arange(own.start, own.stop, dtype=np.int32) if isinstance(own, slice) else own


def all_nodes(ownership: Ownership) -> Ghosts:
    others = {rank: slice(*ends) for rank, ends in enumerate(pairwise(ownership.rank_bounds)) if rank != world().rank}
    visible = np.arange(ownership.bounds[-1], dtype=np.int32)
    return Ghosts(visible, ownership.own, others, dict.fromkeys(others, ownership.own))


def reached(ownership: Ownership, parts: list[Adjacency]) -> Ghosts:
    """The nodes that the edges reach. Turns the neighbours from positions into indices of visible nodes. Collective."""
    own, nodes, ends = ownership.own, ownership.own_nodes(), [part.neighbours for part in parts]
    if world().size == 1:
        return Ghosts(nodes, slice(0, len(nodes)), {}, {})
    found = IntegerSet(ends, sum(map(len, ends)), ownership.bounds[-1])
    first, stop = np.searchsorted(found.members, [own.start, own.stop])
    ghosts = np.delete(found.members, slice(first, stop))
    indices = np.arange(len(nodes), len(nodes) + len(ghosts), dtype=np.int32)
    indices = np.concatenate([indices[:first], found.members[first:stop] - np.int32(own.start), indices[first:]])
    parallel(lambda neighbours: indices.take(found.places(neighbours), out=neighbours, mode="clip"), ends)
    cuts = np.searchsorted(ghosts, ownership.rank_bounds).tolist()
    runs = {rank: (start, stop) for rank, (start, stop) in enumerate(pairwise(cuts)) if start < stop}
    asked = world().exchange({rank: ghosts[start:stop] for rank, (start, stop) in runs.items()})
    return Ghosts(
        np.concatenate([nodes, ownership.order.nodes(ghosts)]),
        slice(0, len(nodes)),
        {rank: slice(len(nodes) + start, len(nodes) + stop) for rank, (start, stop) in runs.items()},
        {rank: positions - np.int32(own.start) for rank, positions in asked.items()},
    )
