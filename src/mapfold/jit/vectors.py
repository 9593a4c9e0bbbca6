"""A row of a table as one vector value, for kernels that treat many sources at once.

The row's width is fixed, and LLVM divides it among whatever registers the processor has.
"""

from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from mapfold.jit.intrinsics import repeated

ROW_BYTES, LARGEST_OF = 128, 256


class _Lanes(numba.types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, 8 * ROW_BYTES // kind.dtype.bitwidth))


def _row(context: Any, builder: Any, table: Any, arguments: Any) -> Any:
    vector = context.get_value_type(_Lanes(table.dtype))
    start = context.make_array(table)(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(start, vector.as_pointer()), [arguments[1]])


@intrinsic  # type: ignore[untyped-decorator]
def load_lanes(typing: Any, table: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row(context, builder, table, arguments), align=table.dtype.bitwidth // 8)

    return _Lanes(table.dtype)(table, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def store_lanes(typing: Any, table: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row(context, builder, table, arguments), align=table.dtype.bitwidth // 8)

    return numba.void(table, numba.intp, lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def lowered(typing: Any, best: Any, start: Any, length: Any) -> Any:
    """min(best, start + length) in each lane, for floats other than NaN and for unsigned integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, is_float = arguments[0].type, isinstance(best.dtype, numba.types.Float)
        through = (builder.fadd if is_float else builder.add)(arguments[1], repeated(builder, arguments[2], vector))
        name = f"llvm.minnum.v{vector.count}f" if is_float else f"llvm.umin.v{vector.count}i"
        least = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector, vector]), f"{name}{best.dtype.bitwidth}"
        )
        return builder.call(least, [arguments[0], through], fastmath=("nnan", "nsz") if is_float else ())

    return best(best, best, best.dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def relabelled(typing: Any, labels: Any, values: Any, low: Any, span: Any, old: Any, new: Any) -> Any:
    """`new` in the unsigned lanes whose label is `old` and whose value is from `low` to `low + span`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, span, old, new = (repeated(builder, scalar, arguments[0].type) for scalar in arguments[2:])
        is_within = builder.icmp_unsigned("<=", builder.sub(arguments[1], low), span)
        return builder.select(
            builder.and_(is_within, builder.icmp_unsigned("==", arguments[0], old)), new, arguments[0]
        )

    return labels(labels, labels, *[labels.dtype] * 4), generate


@intrinsic  # type: ignore[untyped-decorator]
def differ(typing: Any, first: Any, second: Any) -> Any:
    """Whether any bit does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.VectorType(word := ir.IntType(64), ROW_BYTES // 8)
        name = f"llvm.vector.reduce.or.v{words.count}i64"
        any_bit = cgutils.get_or_insert_function(builder.module, ir.FunctionType(word, [words]), name)
        changes = builder.xor(*(builder.bitcast(lanes, words) for lanes in arguments))
        return builder.icmp_unsigned("!=", builder.call(any_bit, [changes]), word(0))

    return numba.boolean(first, first), generate


@intrinsic  # type: ignore[untyped-decorator]
def added_where(typing: Any, total: Any, terms: Any, bits: Any) -> Any:
    """total + terms in the float64 lanes whose bits are set, and total in the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), ROW_BYTES // 8)
        own = builder.and_(repeated(builder, arguments[2], words), words([1 << lane for lane in range(words.count)]))
        chosen = builder.select(builder.icmp_unsigned("!=", own, words(None)), arguments[1], arguments[1].type(None))
        return builder.fadd(arguments[0], chosen)

    return total(total, total, numba.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def bits_at_least(typing: Any, lanes: Any, least: Any) -> Any:
    """A bit for each of 64 unsigned lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        passed = builder.icmp_unsigned(">=", arguments[0], repeated(builder, arguments[1], arguments[0].type))
        return builder.bitcast(passed, ir.IntType(64))

    return numba.uint64(lanes, lanes.dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def largest_of(typing: Any, table: Any, run: Any) -> Any:
    """In that run of LARGEST_OF unsigned integers. A loop would make each step wait for the last."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(element := context.get_value_type(table.dtype), LARGEST_OF)
        start = builder.bitcast(context.make_array(table)(context, builder, arguments[0]).data, vector.as_pointer())
        name = f"llvm.vector.reduce.umax.v{LARGEST_OF}i{element.width}"
        largest = cgutils.get_or_insert_function(builder.module, ir.FunctionType(element, [vector]), name)
        return builder.call(largest, [builder.load(builder.gep(start, [arguments[1]]), align=element.width // 8)])

    return table.dtype(table, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_eight(typing: Any, target: Any, source: Any, start: Any, factor: Any) -> Any:
    """target += factor * source, for the eight float64 from `start` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), 8)
        rows = (context.make_array(signature.args[n])(context, builder, arguments[n]).data for n in (0, 1))
        sums, terms = (builder.bitcast(builder.gep(row, [arguments[2]]), vector.as_pointer()) for row in rows)
        scaled = builder.fmul(builder.load(terms, align=8), repeated(builder, arguments[3], vector))
        builder.store(builder.fadd(builder.load(sums, align=8), scaled), sums, align=8)

    if all(row.dtype == numba.float64 and row.layout == "C" for row in (target, source)):
        return numba.void(target, source, numba.intp, numba.float64), generate
    return None


@intrinsic  # type: ignore[untyped-decorator]
def dense_dot(typing: Any, left: Any, right: Any) -> Any:
    """Of two contiguous rows, in float64. The order of the sum is fixed, whatever the processor's registers."""
    return numba.float64(left, right), partial(
        _sum_of_terms, _added_product if left.dtype == right.dtype == numba.float32 else _added_rounded_product
    )


@intrinsic  # type: ignore[untyped-decorator]
def squared_distance(typing: Any, left: Any, right: Any) -> Any:
    """As `dense_dot`, for the squares of the differences."""

    def added(builder: Any, total: Any, one: Any, other: Any) -> Any:
        return _added_rounded_product(builder, total, gap := builder.fsub(one, other), gap)

    return numba.float64(left, right), partial(_sum_of_terms, added)


def _added_rounded_product(builder: Any, total: Any, one: Any, other: Any) -> Any:
    return builder.fadd(total, builder.fmul(one, other))


def _added_product(builder: Any, total: Any, one: Any, other: Any) -> Any:
    """A product of two float32 is exact in float64, so fusing it with the sum changes nothing."""
    return builder.fadd(total, builder.fmul(one, other, flags=["contract"]), flags=["contract"])


def _sum_of_terms(add_term: Any, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Eight running sums, and then those in order, and then the terms that are left over."""
    rows = [
        context.make_array(kind)(context, builder, own) for kind, own in zip(signature.args, arguments, strict=True)
    ]
    count, double = builder.extract_value(rows[0].shape, 0), ir.DoubleType()

    def added(total: Any, start: Any, stop: Any, lanes: int) -> Any:
        sums = cgutils.alloca_once_value(builder, total)
        with cgutils.for_range_slice(builder, start, stop, count.type(lanes)) as (place, _):
            operands = []
            for row, kind in zip(rows, signature.args, strict=True):
                vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
                own = builder.load(builder.bitcast(builder.gep(row.data, [place]), vector.as_pointer()), align=4)
                operands.append(own if vector == total.type else builder.fpext(own, total.type))
            builder.store(add_term(builder, builder.load(sums), *operands), sums)
        return builder.load(sums)

    whole = builder.and_(count, count.type(-8))
    sums, total = added(ir.VectorType(double, 8)(None), count.type(0), whole, 8), double(0)
    for lane in range(8):
        total = builder.fadd(total, builder.extract_element(sums, ir.IntType(32)(lane)))
    rest = added(repeated(builder, total, ir.VectorType(double, 1)), whole, count, 1)
    return builder.extract_element(rest, ir.IntType(32)(0))
