"""Single instructions that Numba lacks, for kernels."""

from functools import reduce
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def repeated(builder: Any, value: Any, vector: Any) -> Any:
    single = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), vector.count)(None))


def _word_at(context: Any, builder: Any, kind: Any, arguments: Any) -> Any:
    address = builder.gep(context.make_array(kind)(context, builder, arguments[0]).data, [arguments[1]])
    return builder.bitcast(address, ir.IntType(64).as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load_bytes(typing: Any, data: Any, position: Any, count: Any) -> Any:
    """The first `count` (from 0 to 8, or clipped to that) of the eight bytes at `position`, which must all exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, wanted = builder.load(_word_at(context, builder, data, arguments), align=1), arguments[2]
        number = word.type
        wanted = builder.select(builder.icmp_signed("<", wanted, number(0)), number(0), wanted)
        mask = builder.sub(builder.shl(number(1), builder.shl(builder.and_(wanted, number(7)), number(3))), number(1))
        return builder.select(builder.icmp_signed(">", wanted, number(7)), word, builder.and_(word, mask))

    return numba.uint64(data, numba.intp, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def store_bytes(typing: Any, data: Any, position: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _word_at(context, builder, data, arguments), align=1)

    return numba.void(data, numba.intp, numba.uint64), generate


def _lanes_at(context: Any, builder: Any, kind: Any, arguments: Any) -> Any:
    address = _word_at(context, builder, kind, arguments)
    return builder.load(builder.bitcast(address, ir.VectorType(ir.IntType(8), 64).as_pointer()), align=1)


@intrinsic  # type: ignore[untyped-decorator]
def matching_bits(typing: Any, data: Any, position: Any, wanted: Any) -> Any:
    """A bit for each of the 64 bytes from `position`, which is set if that is in a tuple of integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _lanes_at(context, builder, data, arguments)
        bytes_ = (builder.trunc(number, lanes.type.element) for number in cgutils.unpack_tuple(builder, arguments[2]))
        matches = (builder.icmp_unsigned("==", lanes, repeated(builder, byte, lanes.type)) for byte in bytes_)
        return builder.bitcast(reduce(builder.or_, matches), ir.IntType(64))

    return numba.uint64(data, numba.intp, wanted), generate


@intrinsic  # type: ignore[untyped-decorator]
def blank_bits(typing: Any, data: Any, position: Any) -> Any:
    """A bit for each of the 64 bytes from `position`, which is set if that is ASCII white space."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _lanes_at(context, builder, data, arguments)
        kind = lanes.type
        is_space = builder.icmp_unsigned("==", lanes, kind([32] * 64))
        is_control = builder.icmp_unsigned("<", builder.sub(lanes, kind([9] * 64)), kind([5] * 64))
        return builder.bitcast(builder.or_(is_space, is_control), ir.IntType(64))

    return numba.uint64(data, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def load_word(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], arguments[0].type.as_pointer()))

    return numba.intp(numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest bit that is set, of which there must be one."""
    return numba.intp(numba.uint64), lambda context, builder, _, words: builder.cttz(words[0], ir.IntType(1)(1))


@intrinsic  # type: ignore[untyped-decorator]
def bit_count(typing: Any, word: Any) -> Any:
    return numba.intp(numba.uint64), lambda context, builder, _, words: builder.ctpop(words[0])


@intrinsic  # type: ignore[untyped-decorator]
def add_pair(typing: Any, table: Any, place: Any, first: Any, second: Any) -> Any:
    """Adds two int64 at once to the pair at that place of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair = ir.VectorType(ir.IntType(64), 2)
        start = builder.bitcast(context.make_array(table)(context, builder, arguments[0]).data, pair.as_pointer())
        address, terms = builder.gep(start, [arguments[1]]), pair(ir.Undefined)
        for lane in range(2):
            terms = builder.insert_element(terms, arguments[2 + lane], ir.IntType(32)(lane))
        builder.store(builder.add(builder.load(address, align=8), terms), address, align=8)

    return numba.void(table, numba.intp, numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, data: Any, position: Any) -> Any:
    """Starts to load the cache line of that element."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, number = _word_at(context, builder, data, arguments), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, number(0), number(3), number(1)])

    return numba.void(data, numba.intp), generate
