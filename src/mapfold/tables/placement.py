"""Which rank each partition is on, and when it is better on another."""

import numpy as np

from mapfold.runtime.comm.ranks import world

_MOST_ROUNDS_OF_MOVES = 1000
#: A move must save this share of a launch, and more time than it takes at this speed.
_LEAST_GAIN, _LEAST_SECONDS, _BYTES_PER_SECOND = 0.15, 0.02, 2e8


class Placement:
    """The rank of each partition, shared by a group of tables. Neighbouring partitions start on the same rank."""

    def __init__(self, partitions: int) -> None:
        self.owners = [partition * world().size // partitions for partition in range(partitions)]

    def mine(self) -> list[int]:
        return [partition for partition, owner in enumerate(self.owners) if owner == world().rank]


def better_places(owners: list[int], seconds: list[float], sizes: list[int], threads: int) -> dict[int, int]:
    """New ranks for some partitions, from the busiest ranks to the idlest, if that is worth the moving."""
    places, costs = np.array(owners), np.array(seconds)
    loads = np.bincount(places, costs, world().size)
    before = loads.max()
    for _ in range(_MOST_ROUNDS_OF_MOVES):
        busiest, idlest = int(loads.argmax()), int(loads.argmin())
        own = np.flatnonzero(places == busiest)
        peaks = np.maximum(loads[busiest] - costs[own], loads[idlest] + costs[own])
        if not len(own) or peaks.min() > loads[busiest] * (1 - 0.02):
            break
        moved = own[peaks.argmin()]
        places[moved] = idlest
        loads[busiest] -= costs[moved]
        loads[idlest] += costs[moved]
    moves = {partition: int(rank) for partition, rank in enumerate(places) if rank != owners[partition]}
    price = _LEAST_SECONDS + sum(sizes[partition] for partition in moves) / _BYTES_PER_SECOND
    gain = before - loads.max()
    return moves if gain > _LEAST_GAIN * before and gain / threads > price else {}
