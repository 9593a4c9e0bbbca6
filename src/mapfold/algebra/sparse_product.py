"""The two-phase product on sparse tiles (Algorithms 1 and 4 of Selvitopi, Demirci, Turk and Aykanat).

The inner dimension is cut into slabs. Phase 1 brings each slab's columns of the left matrix and rows of the right one
together, once. Phase 2 goes through the result in blocks of rows, a few at a time so that the whole is never held:
each slab adds up its own outer products for a block, and the block's reducer adds the slabs' sums in slab order.

The work is one step for each pair of entries that meet. Phase 1 sends each entry once, and phase 2 at most one entry
for each step; it is this second shuffle that limits the method on many ranks.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mapfold.algebra.blocks import Blocks
from mapfold.algebra.semirings import MIN_PLUS, Semiring
from mapfold.algebra.sparse_kernels import add_rows, multiply_rows
from mapfold.data.matrix import Entries, Matrix
from mapfold.mapreduce.columns.batch import Stream
from mapfold.mapreduce.pairs import Pairs
from mapfold.mapreduce.plan import map_in_place
from mapfold.results.pieces import Pieces
from mapfold.runtime.arrays import Array, plain, positions_by_label, run_starts, stable_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import require, spare
from mapfold.runtime.splits import spans
from mapfold.runtime.tasks import rounds
from mapfold.runtime.threads import releases_gil, thread_count

_LEFT, _RIGHT = 0, 1
_SLAB_ENTRIES, _SLAB_WIDTH, _MOST_SLABS = 1 << 13, 4, 256
_STEP_BYTES = 16


@dataclass(frozen=True)
class Slab:
    """Left entry e, in row order, meets the right entries from starts[e] up to stops[e]."""

    rows: Array
    values: Array
    starts: Array
    stops: Array
    right_columns: Array
    right_values: Array

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())


def meet(left: Matrix, right: Matrix, semiring: Semiring) -> Pairs:
    """Phase 1: Pairs of (number, Slab). Collective."""
    count = _slab_count(left, right)

    @releases_gil
    def assemble(number: int, tiles: Sequence[tuple[int, Entries]]) -> list[tuple[int, Slab]]:
        own, other = (
            Entries.sorted(Entries.join([tile for side, tile in tiles if side == wanted]), semiring.add)
            for wanted in (_LEFT, _RIGHT)
        )
        starts, stops = (np.searchsorted(other.rows, own.columns, side) for side in ("left", "right"))
        return [(number, Slab(own.rows, own.values, starts, stops, other.columns, other.values))]

    tiles = _by_slab(left, _LEFT, count).add(_by_slab(right, _RIGHT, count))
    return tiles.collate(count, _itself).reduce(assemble).keep()


def meet_transpose(matrix: Matrix, merge: np.ufunc) -> Pairs:
    """Phase 1 for the part of matrix * transpose(matrix) above the diagonal. Collective.

    A slab's columns are already the transpose's rows, so the matrix is sent only once.
    """
    count = _slab_count(matrix)

    @releases_gil
    def assemble(number: int, tiles: Sequence[tuple[int, Entries]]) -> list[tuple[int, Slab]]:
        by_column = Entries.sorted(Entries.join([tile for _, tile in tiles]).transposed(), merge)
        ends = run_starts(by_column.rows)
        stops, values = np.repeat(ends[1:], np.diff(ends)), by_column.values
        order = stable_order(by_column.columns)
        return [
            (number, Slab(by_column.columns[order], values[order], order + 1, stops[order], by_column.columns, values))
        ]

    return _by_slab(matrix, _LEFT, count).collate(count, _itself).reduce(assemble).keep()


def only_diagonal(slabs: Pairs) -> Pairs:
    """From the slabs of `meet_transpose`, those for the diagonal, whose sums round just as the others' do."""

    @releases_gil
    def narrow(number: int, slab: Slab) -> list[tuple[int, Slab]]:
        return [(number, replace(slab, starts=slab.starts - 1, stops=slab.starts))]

    return slabs.map(narrow)


def multiply_slabs(
    slabs: Pairs, shape: tuple[int, int], semiring: Semiring, finish: Callable[[Entries], Entries], name: str | None
) -> tuple[list[slice], Pieces]:
    """Phase 2: the rows of each block, and what finish(entries) keeps of it. Collective.

    `finish` gets the entries in row order only. Under `name`, a resumable job saves what it keeps.
    """
    kernels = Kernels(shape, semiring)
    blocks, block_steps = _blocks(slabs, shape[0])
    kept = Blocks(name)
    affordable = spare() // (8 * _STEP_BYTES * block_steps)
    width = world().size * world().allreduce(max(1, min(affordable, 4 * thread_count())), min)
    wanted = [block for block, rows in enumerate(blocks) if not kept.restore([rows.start])]
    waves = [wanted[span] for span in spans(len(wanted), width)]

    @releases_gil
    def add_up(block: int, partials: Sequence[Entries]) -> None:
        kept.add(blocks[block].start, finish(kernels.add(list(filter(len, partials)))))

    def outer_products(wave: list[int]) -> Any:
        @releases_gil
        def mapper(_: int, slab: Slab) -> Iterator[tuple[int, Entries]]:
            partials = ((block, kernels.multiply(slab, blocks[block])) for block in wave)
            return ((block, partial) for block, partial in partials if len(partial))

        return mapper

    for number in rounds("product", len(waves)):
        every_block = Pairs.from_items((block, Entries.join([])) for block in waves[number])
        every_block.add(slabs.map(outer_products(waves[number]))).collate(width, _itself).scan(add_up)
    return blocks, kept.pieces()


@releases_gil
def _itself(number: int) -> int:
    return number


def _slab_count(*matrices: Matrix) -> int:
    """More slabs keep more ranks busy, but less is then combined before the shuffle."""
    entries = sum(sum(matrix.survey(len)) for matrix in matrices)
    return max(min(entries // _SLAB_ENTRIES, matrices[0].shape[1] // _SLAB_WIDTH, _MOST_SLABS), 1)


def _by_slab(matrix: Matrix, side: int, count: int) -> Pairs:
    def cut(entries: Entries) -> Stream:
        inner = (entries.columns if side == _LEFT else entries.rows).astype(np.uint32)
        slabs = (inner * np.uint32(0x9E3779B1)).astype(np.int64) * count >> 32  # busy columns often have like numbers
        return Stream(records=((slab, (side, entries.take(at))) for slab, at in positions_by_label(slabs)))

    return Pairs(matrix.entries.then(cut))


def _blocks(slabs: Pairs, rows: int) -> tuple[list[slice], int]:
    """Blocks of rows that each take about the same number of steps, and that number."""
    steps, lock = np.zeros(rows, np.int64), threading.Lock()

    @releases_gil
    def count(_: int, slab: Slab) -> None:
        with lock:
            np.add.at(steps, slab.rows, slab.stops - slab.starts)

    slab_count = world().allreduce(len(map_in_place(slabs._plan, count)), int.__add__)
    block_steps = max(1 << 19, slab_count << 13)
    return even_blocks(world().allreduce(steps, np.add), block_steps), block_steps


def even_blocks(steps: Array, block_steps: int) -> list[slice]:
    """Of rows that take so many steps each."""
    before = np.cumsum(steps) - steps
    return [slice(*ends) for ends in pairwise(run_starts(before // block_steps).tolist())]


class Kernels:
    """Calls the kernels for a product of this shape, with a scratch row for each thread."""

    def __init__(self, shape: tuple[int, int], semiring: Semiring, held_bytes: int = 0) -> None:
        require("the sums of a product", each=16 * shape[0] + 4 * shape[1] * thread_count() + held_bytes)
        self._columns, self._min_plus = shape[1], semiring is MIN_PLUS
        self._scratch = threading.local()

    def multiply(self, slab: Slab, rows: slice) -> Entries:
        span = slice(*np.searchsorted(slab.rows, np.array([rows.start, rows.stop], slab.rows.dtype)))
        left = tuple(plain(array[span]) for array in (slab.rows, slab.values, slab.starts, slab.stops))
        right = plain(slab.right_columns), plain(slab.right_values)
        room = min(int((left[3] - left[2]).sum()), (rows.stop - rows.start) * self._columns)
        return self._run(multiply_rows, left, right, room)

    def add(self, partials: list[Entries]) -> Entries:
        joined = Entries.join(partials)
        if len(partials) < 2:
            return joined
        bounds = np.cumsum([0, *map(len, partials)])
        return self._run(add_rows, (joined.rows, joined.columns, joined.values), bounds, len(joined))

    def _run(self, kernel: Callable[..., int], first: Any, second: Any, room: int) -> Entries:
        if not hasattr(self._scratch, "slot"):
            self._scratch.slot = np.zeros(self._columns, np.int32)
        out = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
        count = kernel(first, second, out, self._scratch.slot, self._min_plus)
        for array in out:
            array.resize(count, refcheck=False)
        return Entries(*out)
