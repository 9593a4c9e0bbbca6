"""Arcs by node that may be shortcuts, and the ways to cut, join and turn such lists."""

from typing import NamedTuple

import numpy as np

from mapfold.graphs.arrays import offsets_of
from mapfold.graphs.paths.arcs import Arcs
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array

#: The `via` of an arc of the graph itself.
DIRECT = 2**32 - 1


class Rows(NamedTuple):
    """A row's arcs are in no order, and no two have the same head."""

    offsets: Array
    heads: Array
    lengths: Array
    vias: Array  # the place of the node that a shortcut passes over

    @property
    def nodes(self) -> int:
        return len(self.offsets) - 1

    @property
    def arcs(self) -> Arcs:
        return Arcs(self.offsets, self.heads, self.lengths)

    def part(self, top: int, bottom: int) -> "Rows":
        offsets = self.offsets[top : bottom + 1]
        return Rows(offsets - offsets[0], *(column[offsets[0] : offsets[-1]] for column in self[1:]))

    def trimmed(self) -> "Rows":
        return Rows(self.offsets, *(column[: self.offsets[-1]] for column in self[1:]))

    def renumbered(self, numbers: Array) -> "Rows":
        return self._replace(heads=numbers.take(self.heads))

    def take(self, rows: Array, is_wanted: Array | None = None) -> "Rows":
        """These rows, of which those that are not wanted are left empty."""
        degrees = self.offsets.take(rows + 1) - self.offsets.take(rows)
        offsets = offsets_of([degrees if is_wanted is None else degrees * is_wanted]).astype(np.uint32)
        _copy(self, rows.astype(np.uint32), taken := empty_rows(0, offsets[-1])._replace(offsets=offsets))
        return taken

    def transposed(self) -> "Rows":
        offsets = offsets_of([np.bincount(self.heads, minlength=self.nodes)]).astype(np.uint32)
        _turn(self, offsets.copy(), turned := empty_rows(0, len(self.heads))._replace(offsets=offsets))
        return turned


def empty_rows(nodes: int, arcs: int) -> Rows:
    return Rows(np.zeros(nodes + 1, np.uint32), np.empty(arcs, np.uint32), np.empty(arcs), np.empty(arcs, np.uint32))


def joined_rows(parts: list[Rows]) -> Rows:
    starts = offsets_of([np.array([len(part.heads) for part in parts])]).astype(np.uint32)
    offsets = np.concatenate([starts[:1], *(part.offsets[1:] + own for part, own in zip(parts, starts, strict=False))])
    return Rows(offsets, *(np.concatenate([part[column] for part in parts]) for column in (1, 2, 3)))


@lean_kernel
def _copy(source: Rows, rows: Array, copy: Rows) -> None:
    for row in range(len(rows)):
        arc = source.offsets[rows[row]]
        for place in range(copy.offsets[row], copy.offsets[row + 1]):
            copy.heads[place], copy.lengths[place], copy.vias[place] = (
                source.heads[arc],
                source.lengths[arc],
                source.vias[arc],
            )
            arc += np.uint32(1)


@lean_kernel
def _turn(source: Rows, ends: Array, turned: Rows) -> None:
    for tail in range(len(source.offsets) - 1):
        for arc in range(source.offsets[tail], source.offsets[tail + 1]):
            place = ends[source.heads[arc]]
            turned.heads[place], turned.lengths[place], turned.vias[place] = tail, source.lengths[arc], source.vias[arc]
            ends[source.heads[arc]] = place + 1
