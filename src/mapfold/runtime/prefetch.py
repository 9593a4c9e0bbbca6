"""A hint for kernels. Their caches will not notice a change here, but a hint cannot change a result."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, row: Any) -> Any:
    """prefetch(array, row) starts to bring that row into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        indices = [arguments[1], *[context.get_constant(numba.intp, 0)] * (array.ndim - 1)]
        pointer = builder.bitcast(cgutils.get_item_pointer(context, builder, array, view, indices), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [pointer, *map(word, (1, 3, 1))]
        )

    return numba.void(array, numba.intp), generate
