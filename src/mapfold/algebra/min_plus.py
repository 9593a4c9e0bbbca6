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

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from mapfold.runtime import ledger
from mapfold.runtime.arrays import Array, aligned, plain
from mapfold.runtime.kernels import kernel


@dataclass(frozen=True)
class RegisterTile:
    vector_bytes: int
    rows: int
    vectors: int


def register_tile(features: str) -> RegisterTile:
    """The largest block that leaves registers for a row of the right operand and a sum."""
    available = set(features.split(","))
    if "+avx512bw" in available:
        return RegisterTile(64, 4, 4)
    if "+avx2" in available:
        return RegisterTile(32, 4, 2)
    return RegisterTile(16, 4, 4 if "+neon" in available else 2)


# Numba keys its cache by the same features.
_TILE = register_tile(
    codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
)
_ROWS = _TILE.rows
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
    width = _TILE.vectors * _TILE.vector_bytes // right.itemsize
    panels = aligned((-(-right.shape[1] // width), len(steps), width), right.dtype)
    live = np.zeros(len(panels), np.bool_)
    _pack_right(right, steps, panels, live, infinite)
    return Packed(steps, panels, live)


def relax(target: Array, left: Array, right: Packed) -> None:
    """Lower `target`, which must be contiguous, by the product. A depth of up to 256 suits the caches."""
    left = plain(left)
    rows = _live_rows(left, infinity(left.dtype))
    if len(rows) and len(right.steps):
        ledger.count("steps", len(rows) * len(right.steps) * target.shape[1])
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
                    _relax_registers(target, rows, top, start, strips, top // _ROWS, panels, panel)
                    continue
                for row in range(height):
                    for column in range(columns):
                        edge[row, column] = target[rows[top + row], start + column]
                _relax_registers(edge, edge_rows, 0, 0, strips, top // _ROWS, panels, panel)
                for row in range(height):
                    for column in range(columns):
                        target[rows[top + row], start + column] = edge[row, column]


@intrinsic  # type: ignore[untyped-decorator]
def _relax_registers(
    typing: Any, target: Any, rows: Any, top: Any, start: Any, strips: Any, strip: Any, panels: Any, panel: Any
) -> Any:
    """Lowers target[rows[top:], start:], as far as the register tile reaches, by strips[strip] and panels[panel]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = {n: context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 1, 4, 6)}
        index = context.get_value_type(numba.intp)

        def element(position: int, *indices: Any) -> Any:
            kind = signature.args[position]
            padded = [*indices, *[index(0)] * (kind.ndim - len(indices))]
            return cgutils.get_item_pointer(context, builder, kind, arrays[position], padded)

        numbers = [builder.load(element(1, builder.add(arguments[2], index(row)))) for row in range(_ROWS)]
        block = [element(0, number, arguments[3]) for number in numbers]
        left, right, depth = (
            element(4, arguments[5]),
            element(6, arguments[7]),
            builder.extract_value(arrays[4].shape, 1),
        )
        emit_register_loop(builder, _TILE, context.get_data_type(target.dtype), block, left, right, depth)

    return numba.void(target, rows, numba.intp, numba.intp, strips, numba.intp, panels, numba.intp), generate


def emit_register_loop(
    builder: Any, tile: RegisterTile, element: Any, block: list[Any], left: Any, right: Any, depth: Any
) -> None:
    """LLVM code that lowers the rows at the addresses in `block` by `depth` steps of packed `left` and `right`."""
    is_float = not isinstance(element, ir.IntType)
    bits = (64 if isinstance(element, ir.DoubleType) else 32) if is_float else element.width
    lanes = tile.vector_bytes * 8 // bits
    vector = ir.VectorType(element, lanes)
    name = f"llvm.minnum.v{lanes}f{bits}" if is_float else f"llvm.umin.v{lanes}i{bits}"
    least = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector, vector]), name)
    # Promising no NaN makes the minimum one instruction on x86. Infinities keep their meaning.
    promises = ("nnan", "nsz") if is_float else ()
    index = depth.type

    def address(base: Any, step: Any, scale: Any, offset: int) -> Any:
        return builder.gep(base, [builder.add(builder.mul(step, scale), index(offset))])

    def load(pointer: Any) -> Any:
        return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=bits // 8)

    def left_value(k: Any, row: int) -> Any:
        value = builder.load(address(left, k, index(tile.rows), row))
        single = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
        return builder.shuffle_vector(single, vector(ir.Undefined), ir.VectorType(ir.IntType(32), lanes)(None))

    cells = [(row, part) for row in range(tile.rows) for part in range(tile.vectors)]
    homes = {(row, part): builder.gep(block[row], [index(part * lanes)]) for row, part in cells}
    registers = {cell: cgutils.alloca_once_value(builder, load(homes[cell])) for cell in cells}
    with cgutils.for_range(builder, depth) as loop:
        width = index(tile.vectors * lanes)
        parts = [load(address(right, loop.index, width, part * lanes)) for part in range(tile.vectors)]
        for row in range(tile.rows):
            value = left_value(loop.index, row)
            for part in range(tile.vectors):
                through = (builder.fadd if is_float else builder.add)(value, parts[part])
                register = registers[row, part]
                builder.store(builder.call(least, [builder.load(register), through], fastmath=promises), register)
    for cell in cells:
        builder.store(builder.load(registers[cell]), builder.bitcast(homes[cell], vector.as_pointer()), align=bits // 8)
