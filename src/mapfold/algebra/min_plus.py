"""The min-plus product of dense tiles: target[i, j] = min(target[i, j], left[i, k] + right[k, j]).

It is built as a fast matrix product is. The right operand is packed into panels a few
vectors wide, and the innermost loop keeps a small block of the target in registers while it runs over k. That loop is
written in LLVM's vector types, whose width and count come from the processor: so NEON, AVX2 and AVX-512 share it.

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

from mapfold.runtime.arrays import Array, plain
from mapfold.runtime.kernels import helper, kernel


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

    panels: Array  # panel, k, column within the panel
    live: Array  # whether a panel holds anything finite


def pack(right: Array) -> Packed:
    depth, columns = right.shape
    width = _TILE.vectors * _TILE.vector_bytes // right.itemsize
    panels = _aligned((-(-columns // width), depth, width), right.dtype)
    live = np.zeros(len(panels), np.bool_)
    _pack_right(plain(right), panels, live, infinity(right.dtype))
    return Packed(panels, live)


def relax(target: Array, left: Array, right: Packed) -> None:
    """Lower `target`, which must be contiguous, by the product. A depth of up to 256 suits the caches."""
    depth = right.panels.shape[1]
    strips = _aligned((-(-len(left) // _ROWS), depth, _ROWS), target.dtype)
    edge = np.zeros((_ROWS, right.panels.shape[2]), target.dtype)
    _relax(target, plain(left), strips, right.panels, right.live, edge, infinity(target.dtype))


def product(left: Array, right: Packed, columns: int) -> Array:
    target = np.full((len(left), columns), infinity(left.dtype))
    relax(target, left, right)
    return target


def _aligned(shape: tuple[int, int, int], dtype: np.dtype[Any]) -> Array:
    """A vector load that crosses a cache line costs two."""
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


@kernel
def _pack_right(right: Array, panels: Array, live: Array, infinite: Any) -> None:
    width = panels.shape[2]
    for panel in range(len(panels)):
        count = min(width, right.shape[1] - panel * width)
        any_finite = False
        for k in range(len(right)):
            source, packed = right[k, panel * width :], panels[panel, k]
            for column in range(count):
                packed[column] = source[column]
                any_finite |= source[column] < infinite
            for column in range(count, width):
                packed[column] = infinite
        live[panel] = any_finite


@helper
def _pack_left(left: Array, top: int, strip: Array, infinite: Any) -> bool:
    any_finite = False
    for k in range(left.shape[1]):
        for row in range(_ROWS):
            value = left[top + row, k] if top + row < len(left) else infinite
            any_finite |= value < infinite
            strip[k, row] = value
    return any_finite


@kernel
def _relax(target: Array, left: Array, strips: Array, panels: Array, live: Array, edge: Array, infinite: Any) -> None:
    _, depth, width = panels.shape
    block = max(1, _PANEL_BLOCK_BYTES // max(1, depth * width * panels.itemsize))
    live_strips = np.empty(len(strips), np.bool_)
    for first in range(0, len(panels), block):
        for strip in range(len(strips)):
            top = strip * _ROWS
            if first == 0:
                live_strips[strip] = _pack_left(left, top, strips[strip], infinite)
            if not live_strips[strip]:
                continue
            rows = min(_ROWS, len(target) - top)
            for panel in range(first, min(first + block, len(panels))):
                if not live[panel]:
                    continue
                start = panel * width
                columns = min(width, target.shape[1] - start)
                if rows == _ROWS and columns == width:
                    _relax_registers(target, top, start, strips, strip, panels, panel)
                    continue
                for row in range(rows):
                    for column in range(columns):
                        edge[row, column] = target[top + row, start + column]
                _relax_registers(edge, 0, 0, strips, strip, panels, panel)
                for row in range(rows):
                    for column in range(columns):
                        target[top + row, start + column] = edge[row, column]


@intrinsic  # type: ignore[untyped-decorator]
def _relax_registers(
    typing: Any, target: Any, top: Any, start: Any, strips: Any, strip: Any, panels: Any, panel: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def corner(position: int, *indices: Any) -> tuple[Any, Any]:
            """The address of an array's element, and the array's second dimension."""
            kind = signature.args[position]
            array = context.make_array(kind)(context, builder, arguments[position])
            padded = [*indices, *[context.get_constant(numba.intp, 0)] * (kind.ndim - len(indices))]
            return cgutils.get_item_pointer(context, builder, kind, array, padded), builder.extract_value(
                array.shape, 1
            )

        block, stride = corner(0, arguments[1], arguments[2])
        left, depth = corner(3, arguments[4])
        right, _ = corner(5, arguments[6])
        emit_register_loop(builder, _TILE, context.get_data_type(target.dtype), block, stride, left, right, depth)

    return numba.void(target, numba.intp, numba.intp, strips, numba.intp, panels, numba.intp), generate


def emit_register_loop(
    builder: Any, tile: RegisterTile, element: Any, block: Any, stride: Any, left: Any, right: Any, depth: Any
) -> None:
    """LLVM code that relaxes a register tile at `block` by `depth` steps of packed `left` and `right`."""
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
    homes = {(row, part): address(block, index(row), stride, part * lanes) for row, part in cells}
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
