"""The innermost loop of the min-plus product, which keeps a small block of the target in vector registers."""

from dataclasses import dataclass
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic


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
HOST_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
HOST_TILE = register_tile(HOST_FEATURES)


@intrinsic  # type: ignore[untyped-decorator]
def relax_registers(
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

        numbers = [builder.load(element(1, builder.add(arguments[2], index(row)))) for row in range(HOST_TILE.rows)]
        block = [element(0, number, arguments[3]) for number in numbers]
        left, right, depth = (
            element(4, arguments[5]),
            element(6, arguments[7]),
            builder.extract_value(arrays[4].shape, 1),
        )
        emit_register_loop(builder, HOST_TILE, context.get_data_type(target.dtype), block, left, right, depth)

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
