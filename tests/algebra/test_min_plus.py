import re
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import ir
from support import execute

from mapfold.algebra import min_plus
from mapfold.jit.register_tile import emit_register_loop, register_tile

SIDES = st.integers(1, 70)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint32, np.uint16])
@given(SIDES, SIDES, SIDES, st.sampled_from([0, 0.5, 0.98]), st.integers(0, 2**32))
def test_the_kernel_matches_a_naive_product(dtype, rows, depth, columns, absent, seed):
    random, infinite = np.random.default_rng(seed), min_plus.infinity(np.dtype(dtype))

    def tile(*shape):
        values = random.normal(size=shape) if infinite == np.inf else random.integers(0, infinite, shape)
        return np.where(random.random(shape) < absent, infinite, values.astype(dtype))

    left, right, target = tile(rows, depth), tile(depth, columns), tile(rows, columns)
    expected = np.minimum(target, (left[:, :, None] + right[None]).min(axis=1))
    min_plus.relax(target, left, min_plus.pack(right))
    np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("tile", ["64, 4, 4", "32, 4, 2", "16, 4, 4"])
def test_every_processors_register_tile_is_right_here_too(tmp_path, tile):
    """LLVM lowers vectors of any width, so this machine can run the other processors' code."""
    program = f"""
import numpy as np
from mapfold.jit import register_tile
register_tile.HOST_TILE = register_tile.RegisterTile({tile})
from mapfold.algebra import min_plus
for dtype in (np.float64, np.uint16):
    left, right = (np.random.default_rng(0).integers(0, 999, shape).astype(dtype) for shape in ((9, 30), (30, 300)))
    print(np.array_equal(min_plus.product(left, min_plus.pack(right), 300), (left[:, :, None] + right).min(axis=1)))
"""
    assert execute(sys.executable, "-c", program, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "True\nTrue\n"


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "instructions", "stack"),
    [
        ("x86_64-linux-gnu", "haswell", "+avx2", ("vminpd\t%ymm", "vpminuw\t%ymm"), "(%rsp)"),
        ("x86_64-linux-gnu", "x86-64", "+avx2,+avx512bw", ("vminpd\t%zmm", "vpminuw\t%zmm"), "(%rsp)"),
        ("aarch64-linux-gnu", "generic", "+neon", ("fminnm\tv", "umin\tv"), "[sp"),
    ],
)
def test_the_inner_loop_is_one_minimum_a_vector_and_stays_in_registers(triple, cpu, features, instructions, stack):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot compile for {triple}")
    tile = register_tile(features)
    for element, instruction in zip((ir.DoubleType(), ir.IntType(16)), instructions, strict=True):
        module, pointer, index = ir.Module(), element.as_pointer(), ir.IntType(64)
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [pointer] * 6 + [index]), "tile")
        builder = ir.IRBuilder(function.append_basic_block())
        emit_register_loop(builder, tile, element, function.args[:4], *function.args[4:])
        builder.ret_void()
        compiled = llvm.parse_assembly(str(module))
        compiled.triple = triple
        passes = llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(speed_level=2))
        passes.getModulePassManager().run(compiled, passes)
        blocks = re.split(r"\n\.LBB|\n\t(?:j|b\.|cb)", machine.emit_assembly(compiled))
        loops = [block for block in blocks if instruction in block]
        assert loops
        assert all(loop.count(instruction) % (tile.rows * tile.vectors) == 0 and stack not in loop for loop in loops)
