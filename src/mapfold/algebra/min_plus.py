"""The min-plus product of dense tiles: target[i, j] = min(target[i, j], left[i, k] + right[k, j]).

It is built as a fast matrix product is. The right operand is packed into panels a few
vectors wide, and the innermost loop keeps a small block of the target in registers while it runs over k. That loop is
written in LLVM's vector types, whose width and count come from the processor: so NEON, AVX2 and AVX-512 share it.

Rows of either operand that hold nothing finite are left out, and so are such panels; sparse graphs have many.

Unsigned integers stand in for floats where that is exact. Their infinity is half the type's range, so that a sum of
two cannot wrap, and the result is min(true value, infinity).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfold.jit.compiler import kernel
from mapfold.jit.register_tile import HOST_TILE, relax_registers
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, aligned, plain

_ROWS = HOST_TILE.rows
#: The panels that one pass over the rows reuses; they should stay in the level 2 cache.
_PANEL_BLOCK_BYTES = 1 << 18


def infinity(dtype: np.dtype[Any]) -> Any:
    return dtype.type(np.inf if dtype.kind == "f" else np.iinfo(dtype).max // 2)


@dataclass(frozen=True)
class Packed:
    """A right operand, ready for any number of left ones."""

    steps: Array  # the rows that hold anything finite
    panels: Array  # panel, step, column within the panel
    live: Array  # whether a panel holds anything finite


def pack(right: Array) -> Packed:
    right, infinite = plain(right), infinity(right.dtype)
    steps = _live_rows(right, infinite)
    width = HOST_TILE.vectors * HOST_TILE.vector_bytes // right.itemsize
    panels = aligned((-(-right.shape[1] // width), len(steps), width), right.dtype)
    live = np.zeros(len(panels), np.bool_)
    _pack_right(right, steps, panels, live, infinite)
    return Packed(steps, panels, live)


def relax(target: Array, left: Array, right: Packed) -> None:
    """Lower `target`, which must be contiguous, by the product. A depth of up to 256 suits the caches."""
    left = plain(left)
    rows = _live_rows(left, infinity(left.dtype))
    if len(rows) and len(right.steps):
        statistics.count("steps", len(rows) * len(right.steps) * target.shape[1])
        strips = aligned((-(-len(rows) // _ROWS), len(right.steps), _ROWS), target.dtype)
        edge = np.zeros((_ROWS, right.panels.shape[2]), target.dtype)
        _relax(target, left, rows, right.steps, strips, right.panels, right.live, edge, np.arange(_ROWS))


def product(left: Array, right: Packed, columns: int) -> Array:
    target = np.full((len(left), columns), infinity(left.dtype))
    relax(target, left, right)
    return target


@kernel
def _live_rows(tile: Array, infinite: Any) -> Array:
    live, count = np.empty(len(tile), np.int64), 0
    for row in range(len(tile)):
        for column in range(tile.shape[1]):
            if tile[row, column] < infinite:
                live[count] = row
                count += 1
                break
    return live[:count]


@kernel
def _pack_right(right: Array, steps: Array, panels: Array, live: Array, infinite: Any) -> None:
    width = panels.shape[2]
    for panel in range(len(panels)):
        count = min(width, right.shape[1] - panel * width)
        any_finite = False
        for step in range(len(steps)):
            source, packed = right[steps[step], panel * width :], panels[panel, step]
            for column in range(count):
                packed[column] = source[column]
                any_finite |= source[column] < infinite
            for column in range(count, width):
                packed[column] = infinite
        live[panel] = any_finite


@kernel
def _relax(
    target: Array,
    left: Array,
    rows: Array,
    steps: Array,
    strips: Array,
    panels: Array,
    live: Array,
    edge: Array,
    edge_rows: Array,
) -> None:
    """A block that overhangs the target is worked on in `edge`."""
    for position in range(len(strips) * _ROWS):
        source, strip = left[rows[min(position, len(rows) - 1)]], strips[position // _ROWS]
        for step in range(len(steps)):
            strip[step, position % _ROWS] = source[steps[step]]
    width = panels.shape[2]
    block = max(1, _PANEL_BLOCK_BYTES // (len(steps) * width * panels.itemsize))
    for first in range(0, len(panels), block):
        for top in range(0, len(rows), _ROWS):
            height = min(_ROWS, len(rows) - top)
            for panel in range(first, min(first + block, len(panels))):
                if not live[panel]:
                    continue
                start = panel * width
                columns = min(width, target.shape[1] - start)
                if height == _ROWS and columns == width:
                    relax_registers(target, rows, top, start, strips, top // _ROWS, panels, panel)
                    continue
                for row in range(height):
                    for column in range(columns):
                        edge[row, column] = target[rows[top + row], start + column]
                relax_registers(edge, edge_rows, 0, 0, strips, top // _ROWS, panels, panel)
                for row in range(height):
                    for column in range(columns):
                        target[rows[top + row], start + column] = edge[row, column]
