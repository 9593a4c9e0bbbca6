"""A tile of products of int8 vectors on the processor's dot-product units, tested against a bar for each row.

A step takes `depth` bytes of every row and column of the tile, and all sums stay in vector registers. x86 multiplies
unsigned bytes by signed ones, so there the rows are shifted up by `offset`, and each sum starts that much lower.
"""

import platform
import sys
from dataclasses import dataclass
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mapfold.jit.register_tile import HOST_FEATURES
from mapfold.runtime.arrays import Array

#: A pair's value is product * column[SCALE] + column[REACH] * row[REACH] + column[OFFSET] * row[SCALE]. It passes if
#: that is above row[BAR] or, in a mutual test, above row[OTHER_BAR] - column[LIFT] * row[SCALE].
SCALE, REACH = 0, 1
#: A row's other terms.
BAR, OTHER_BAR = 2, 3
#: A column's. The last holds an int32.
OFFSET, LIFT, START = 2, 3, 4

_INT, _FLOAT = ir.IntType(32), ir.FloatType()


@dataclass(frozen=True)
class DotUnit:
    name: str  # the processor's feature
    lanes: int  # of int32 in a vector
    rows: int
    columns: int
    speed: float  # beside float32
    depth: int = 4
    offset: int = 0
    row_limit: int = 127

    @property
    def height(self) -> int:
        """The rows that one vector of sums belongs to."""
        return self.depth // 4

    def tag(self, *, is_mutual: bool) -> Array:
        """Names the unit and the test in a kernel's signature, and so in the cache."""
        return np.zeros(0, [(self.name, np.int16 if is_mutual else np.int8)])


#: The fastest first. AVX2 adds two products in 16 bits, so its rows have one bit less.
UNITS = {
    unit.name: unit
    for unit in (
        DotUnit("i8mm", 4, 8, 8, 8, depth=8),
        DotUnit("dotprod", 4, 4, 16, 4),
        DotUnit("avx512vnni", 16, 8, 32, 4, offset=128),
        DotUnit("avxvnni", 8, 4, 16, 4, offset=128),
        DotUnit("avx2", 8, 4, 16, 2, offset=64, row_limit=63),
    )
}


@cache
def host_units() -> list[DotUnit]:
    features = {name[1:] for name in HOST_FEATURES.split(",") if name.startswith("+")}
    if platform.machine() == "aarch64" and sys.platform == "linux":  # where LLVM overlooks both
        listed = Path("/proc/cpuinfo").read_text().replace("asimddp", "dotprod").split()
        features |= {"i8mm", "dotprod"}.intersection(listed)
    elif platform.machine() == "arm64" and sys.platform == "darwin":
        features.add("dotprod")
    return [unit for name, unit in UNITS.items() if name in features]


@intrinsic  # type: ignore[untyped-decorator]
def any_passes(
    typing: Any, tag: Any, left: Any, right: Any, rows: Any, columns: Any, tile: Any, panel: Any, found: Any
) -> Any:
    """Whether any pair of left[tile] and right[panel] passes, by the terms in rows[tile] and columns[panel].

    If so, `found` gets all the tile's values by row, and a bit for each that passed.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def array(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, arguments[position])

        def part(position: int, number: Any) -> Any:
            indices = [number, number.type(0), number.type(0)]
            return cgutils.get_item_pointer(context, builder, signature.args[position], array(position), indices)

        llvmlite.binding.initialize_native_asmparser()
        outputs = cgutils.unpack_tuple(builder, arguments[7])
        values, masks = (
            context.make_array(kind)(context, builder, own).data for kind, own in zip(found, outputs, strict=True)
        )
        unit, steps = UNITS[next(iter(tag.dtype.fields))], builder.extract_value(array(1).shape, 1)
        own, other = arguments[5:7]
        emitter = TileEmitter(builder, unit, is_mutual=tag.dtype.size > 1)
        return emitter.tile(part(1, own), part(2, other), steps, part(3, own), part(4, other), values, masks)

    return numba.boolean(tag, left, right, rows, columns, numba.intp, numba.intp, found), generate


class TileEmitter:
    """LLVM code for one tile. A vector of sums is `height` rows by `lanes / height` columns."""

    def __init__(self, builder: Any, unit: DotUnit, *, is_mutual: bool) -> None:
        self._bars = (BAR, OTHER_BAR) if is_mutual else (BAR,)
        self.builder, self.unit, self._width = builder, unit, unit.lanes // unit.height
        self._words, self._floats = ir.VectorType(_INT, unit.lanes), ir.VectorType(_FLOAT, unit.lanes)
        self._down, self._across = range(0, unit.rows, unit.height), range(0, unit.columns, self._width)

    def tile(self, left: Any, right: Any, steps: Any, rows: Any, columns: Any, values: Any, masks: Any) -> Any:
        builder, found = self.builder, {}
        sums, tests = self._sums(left, right, steps, columns), list[Any]()
        for row in self._down:
            scale, reach = self._of_rows(rows, SCALE, row), self._of_rows(rows, REACH, row)
            for column in self._across:
                product = builder.sitofp(builder.load(sums[row, column]), self._floats)
                value = builder.fmul(product, self._of_columns(columns, SCALE, column))
                value = self._float_call("fmuladd", self._of_columns(columns, REACH, column), reach, value)
                found[row, column] = self._float_call(
                    "fmuladd", self._of_columns(columns, OFFSET, column), scale, value
                )
            for bar in self._bars:
                tested = [self._tested(bar, found[row, column], scale, columns, column) for column in self._across]
                largest = reduce(partial(self._float_call, "maxnum"), tested)
                tests.append(builder.fcmp_ordered(">", largest, self._of_rows(rows, bar, row)))
        passed = reduce(builder.or_, tests)
        bits = builder.bitcast(passed, ir.IntType(self.unit.lanes))
        any_passed = builder.icmp_unsigned("!=", bits, bits.type(0))
        with builder.if_then(any_passed, likely=False):
            self._report(found, rows, columns, values, masks)
        return any_passed

    def multiply_add(self, sums: Any, left: Any, right: Any) -> Any:
        """All three are vectors of int32, of which the last two hold bytes."""
        builder, name, words, bits = self.builder, self.unit.name, self._words, 32 * self.unit.lanes
        if name in ("i8mm", "dotprod"):
            text = f".arch_extension {name}\n{'smmla' if name == 'i8mm' else 'sdot'} $0.4s, $2.16b, $3.16b"
            return builder.asm(ir.FunctionType(words, [words] * 3), text, "=w,0,w,w", [sums, left, right], False)
        if name != "avx2":
            return self._call(f"llvm.x86.avx512.vpdpbusd.{bits}", words, sums, left, right)
        as_bytes = (builder.bitcast(own, ir.VectorType(ir.IntType(8), 32)) for own in (left, right))
        pairs = self._call("llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(ir.IntType(16), 16), *as_bytes)
        return builder.add(sums, self._call("llvm.x86.avx2.pmadd.wd", words, pairs, pairs.type([1] * 16)))

    def _sums(self, left: Any, right: Any, steps: Any, columns: Any) -> dict[tuple[int, int], Any]:
        builder, unit, sums = self.builder, self.unit, {}
        for column in self._across:
            start = builder.bitcast(self._of_columns(columns, START, column), self._words)
            for row in self._down:
                sums[row, column] = cgutils.alloca_once_value(builder, start if unit.offset else self._words(None))
        with cgutils.for_range(builder, steps) as loop:
            own = builder.gep(left, [builder.mul(loop.index, steps.type(unit.rows * unit.depth))])
            other = builder.gep(right, [builder.mul(loop.index, steps.type(unit.columns * unit.depth))])
            parts = {column: self._load(other, column * unit.depth, self._words) for column in self._across}
            for row in self._down:
                words = self._load(own, row * unit.depth, ir.VectorType(_INT, unit.height**2))
                words = self._shuffled(words, [lane % unit.height**2 for lane in range(unit.lanes)])
                for column, part in parts.items():
                    builder.store(self.multiply_add(builder.load(sums[row, column]), words, part), sums[row, column])
        return sums

    def _tested(self, bar: int, value: Any, scale: Any, columns: Any, column: int) -> Any:
        return (
            value if bar == BAR else self._float_call("fmuladd", self._of_columns(columns, LIFT, column), scale, value)
        )

    def _report(self, found: dict[tuple[int, int], Any], rows: Any, columns: Any, values: Any, masks: Any) -> None:
        builder, unit, tests, passed = self.builder, self.unit, {}, []
        for (row, column), value in found.items():
            tested = {
                bar: self._tested(bar, value, self._of_rows(rows, SCALE, row), columns, column) for bar in self._bars
            }
            above = [builder.fcmp_ordered(">", own, self._of_rows(rows, bar, row)) for bar, own in tested.items()]
            tests[row, column] = builder.sext(reduce(builder.or_, above), self._words)
        for row in range(unit.rows):
            own, bits = self._whole_row(found, row), self._whole_row(tests, row)
            builder.store(own, self._at(values, row * unit.columns, own.type), align=4)
            passed.append(builder.icmp_signed("<", bits, bits.type(None)))
        each, word = 64 // unit.columns, ir.IntType(64)
        for number in range(unit.rows // each):
            bits = builder.bitcast(self._joined(passed[number * each : (number + 1) * each]), word)
            builder.store(bits, self._at(masks, number, word))

    def _whole_row(self, vectors: dict[tuple[int, int], Any], row: int) -> Any:
        below, unit = row % self.unit.height, self.unit
        lanes = [
            (column // self._width * unit.height + below) * self._width + column % self._width
            for column in range(unit.columns)
        ]
        return self._shuffled(self._joined([vectors[row - below, column] for column in self._across]), lanes)

    def _of_rows(self, rows: Any, term: int, row: int) -> Any:
        own = self._load(rows, term * self.unit.rows + row, ir.VectorType(_FLOAT, self.unit.height))
        return self._shuffled(own, [lane // self._width for lane in range(self.unit.lanes)])

    def _of_columns(self, columns: Any, term: int, column: int) -> Any:
        own = self._load(columns, term * self.unit.columns + column, ir.VectorType(_FLOAT, self._width))
        return self._shuffled(own, [lane % self._width for lane in range(self.unit.lanes)])

    def _at(self, base: Any, place: int, kind: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(base, [ir.IntType(64)(place)]), kind.as_pointer())

    def _load(self, base: Any, place: int, kind: Any) -> Any:
        return self.builder.load(self._at(base, place, kind), align=4)

    def _shuffled(self, vector: Any, lanes: list[int], second: Any = None) -> Any:
        return self.builder.shuffle_vector(vector, second or vector, ir.VectorType(_INT, len(lanes))(lanes))

    def _joined(self, vectors: list[Any]) -> Any:
        if len(vectors) == 1:
            return vectors[0]
        first, second = self._joined(vectors[: len(vectors) // 2]), self._joined(vectors[len(vectors) // 2 :])
        return self._shuffled(first, list(range(2 * first.type.count)), second)

    def _float_call(self, name: str, *operands: Any) -> Any:
        return self._call(f"llvm.{name}.v{self.unit.lanes}f32", self._floats, *operands, fastmath=("nnan", "nsz"))

    def _call(self, name: str, result: Any, *operands: Any, **flags: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), operands, **flags)
