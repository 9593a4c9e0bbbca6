"""A row of a table as one vector value, for kernels that treat many sources at once.

The row's width is fixed, and LLVM divides it among whatever registers the processor has.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

ROW_BYTES = 128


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


def _repeated(builder: Any, value: Any, vector: Any) -> Any:
    single = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), vector.count)(None))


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
        through = (builder.fadd if is_float else builder.add)(arguments[1], _repeated(builder, arguments[2], vector))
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
        low, span, old, new = (_repeated(builder, scalar, arguments[0].type) for scalar in arguments[2:])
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
        own = builder.and_(_repeated(builder, arguments[2], words), words([1 << lane for lane in range(words.count)]))
        chosen = builder.select(builder.icmp_unsigned("!=", own, words(None)), arguments[1], arguments[1].type(None))
        return builder.fadd(arguments[0], chosen)

    return total(total, total, numba.uint64), generate
