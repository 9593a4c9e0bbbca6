"""Dense rows by every kind of product, against brute force, on vectors that are made to defeat the rounding."""

import re
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import ir
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import RANKS, rows

import mapfold as mf
from mapfold.jit import dot_tile
from mapfold.similarity.search import dense_bounds, kd_tree, mutual

PATHS = [[unit] for unit in dot_tile.host_units()] + [[]]


@contextmanager
def by(units):
    """Without the trial that might choose float32, and with a tournament even for a few rows."""
    with (
        mock.patch.object(dense_bounds, "host_units", lambda: units),
        mock.patch.object(dense_bounds, "_FEWEST_PLANNED", 10**9),
        mock.patch.object(mutual, "_LEAST_BAND", 32),
        mf.options(threads=1),
    ):
        yield


def awkward(random, kind, count, width):
    """Whole numbers, so that brute force can be exact."""
    cells = random.integers(-9, 10, (count, width))
    if kind == "offset":
        return cells + 3000
    if kind == "outlying column":
        cells[:, 0] = random.choice([-4000, 0, 4000], count)
    if kind == "just under half a step":  # every value is rounded the same way, so the errors add up
        cells = 100 * random.integers(0, 3, (count, width)) + 49
        cells[:, 0] = 12_700
        cells[::2] *= -1
    if kind == "any norms":
        cells = cells * 8 ** random.integers(0, 6, (count, 1))
    if kind == "ties":
        cells = random.integers(-1, 2, (count, width))
    return cells


def brute_force(left, right, measure):
    """By pair: what orders as the score does, exactly, and the score."""
    dots, masses = (left @ right.T).tolist(), [(side**2).sum(axis=1).tolist() for side in (left, right)]
    found = {}
    for i, j in np.ndindex(len(left), len(right)):
        dot, a, b = dots[i][j], masses[0][i], masses[1][j]
        if measure == "euclidean":
            found[i, j] = 2 * dot - a - b, (a + b - 2 * dot) ** 0.5
        elif dot:
            found[i, j] = (dot, dot) if measure == "dot" else (Fraction(dot * abs(dot), a * b), dot / (a * b) ** 0.5)
    return found


KINDS = ["plain", "offset", "outlying column", "just under half a step", "any norms", "ties"]


def check_case(paths, kind, measure, shape, wanted, linked, scale, seed):
    random, (has_threshold, top) = np.random.default_rng(seed), wanted
    left = awkward(random, kind, *shape)
    right = np.vstack([awkward(random, kind, 40, shape[1]), left[::9]]) if linked else left
    scores = {pair: own for pair, own in brute_force(left, right, measure).items() if linked or pair[0] != pair[1]}
    factor, threshold = {"cosine": 1, "dot": scale**2, "euclidean": scale}[measure], None
    best = sorted((own for own in scores.values() if own[1] > 0 or measure == "euclidean"), reverse=True)
    if has_threshold and best:
        least, threshold = best[int(len(best) * random.random() ** 4)]
        threshold, scores = threshold * factor, {pair: own for pair, own in scores.items() if own[0] >= least}
    top = top or (None if threshold is not None else 1)
    options = {"threshold": min(threshold, 1) if threshold and measure == "cosine" else threshold, "top": top}
    options |= {"measure": measure, "against": right * scale if linked else None}
    found = []
    for units in paths:
        with by(units):
            found.append(rows(mf.similar(np.float32(left) if scale == 1 else left * scale, **options)))
    if measure == "euclidean":
        with mock.patch.multiple(kd_tree, _FEWEST_ROWS=1, _TRIAL_ROWS=1, _PAIR_SECONDS=1, _PAIRS_AT_ONCE=99):
            found.append(rows(mf.similar(np.float32(left) if scale == 1 else left * scale, **options)))
    assert all(other == found[0] for other in found)
    expected = [pair for pair in sorted(scores) if linked or pair[0] < pair[1]]
    if top:
        ranked = [[] for _ in left]
        for pair in sorted(scores, key=lambda pair: (-scores[pair][0], pair)):
            ranked[pair[0]].append(pair)
        expected = [pair for own in ranked for pair in own[:top]]
    assert [own[2] for own in found[0]] == pytest.approx([scores[pair][1] * factor for pair in expected], 1e-10, 0)
    if measure != "cosine":  # whose different fractions may agree to 11 digits, and so be tied
        assert [own[:2] for own in found[0]] == expected


@settings(max_examples=60)
@given(
    st.sampled_from(KINDS),
    st.sampled_from(["cosine", "dot", "euclidean"]),
    st.sampled_from([(2, 3), (70, 1), (70, 67), (200, 9)]),
    st.sampled_from([(True, None), (True, 2), (False, 1), (False, 5), (False, 300)]),
    st.booleans(),
    st.sampled_from([1, 2.0**-150, 2.0**100]),
    st.integers(0, 2**32),
)
def test_every_path_finds_the_pairs_of_brute_force(kind, measure, shape, wanted, linked, scale, seed):
    check_case(PATHS, kind, measure, shape, wanted, linked, scale, seed)


def imitated(self, sums, left, right):
    """x86's product of unsigned and signed bytes, in plain LLVM."""
    builder, count = self.builder, 4 * self.unit.lanes
    wide, narrow = ir.VectorType(ir.IntType(32), count), ir.VectorType(ir.IntType(8), count)
    products = builder.mul(
        builder.zext(builder.bitcast(left, narrow), wide), builder.sext(builder.bitcast(right, narrow), wide)
    )
    for byte in range(4):
        sums = builder.add(sums, self._shuffled(products, list(range(byte, count, 4))))
    return sums


@pytest.mark.parametrize("name", ["avx2", "avx512vnni"])
def test_the_layouts_for_x86_on_any_processor(name):
    unit = replace(dot_tile.UNITS[name], name=f"like {name}")
    with (
        mock.patch.dict(dot_tile.UNITS, {unit.name: unit}),
        mock.patch.object(dot_tile.TileEmitter, "multiply_add", imitated),
    ):
        for seed, kind in enumerate(KINDS):
            check_case([[unit]], kind, "euclidean", (200, 9), (False, 3), False, 2.0, seed)


@pytest.mark.parametrize(
    ("name", "features", "instruction"),
    [("avx2", "", "vpmaddubsw"), ("avxvnni", ",+avxvnni", "vpdpbusd"), ("avx512vnni", ",+avx512vnni", "vpdpbusd")],
)
def test_the_tiles_compile_for_x86(name, features, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple("x86_64-linux-gnu").create_target_machine(
            "haswell", "+avx2" + features, opt=3
        )
    except RuntimeError:
        pytest.skip("this llvmlite cannot compile for x86")
    module, unit = ir.Module(), dot_tile.UNITS[name]
    data, floats = ir.IntType(8).as_pointer(), ir.FloatType().as_pointer()
    kinds = [data, data, ir.IntType(64), floats, floats, floats, ir.IntType(64).as_pointer()]
    function = ir.Function(module, ir.FunctionType(ir.IntType(1), kinds), "tile")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(dot_tile.TileEmitter(builder, unit, is_mutual=True).tile(*function.args))
    (compiled := llvm.parse_assembly(str(module))).verify()
    assert len(re.findall(instruction, machine.emit_assembly(compiled))) == unit.rows * unit.columns // unit.lanes


def points(count, width=24):
    return np.random.default_rng(0).standard_normal((count, width), np.float32)


def test_data_that_int8_would_blur_gets_float32():
    def unit(cells):
        query = mf.similarity.measures.Query(2, -np.inf, 10)
        masses = (cells.astype(float) ** 2).sum(axis=1)
        return dense_bounds.best_frame(query, cells, masses, masses.max()).unit

    cells = points(2000, 256)
    assert [unit(cells), unit(cells + 1e4)] == 2 * [next(iter(dot_tile.host_units()), None)]
    cells[::2, 0] += 500
    assert unit(cells) is None


def test_a_tournament_gives_the_same_bytes_on_any_ranks_and_after_a_resume():
    cells = points(1500)
    cells[7] = cells[900]

    def main(stop=None):
        calls, meet = iter(range(10**6)), mutual.tasks

        def interrupted(*arguments):
            if next(calls) == stop:
                raise mf.JobError("stopped")
            return meet(*arguments)

        with mock.patch.multiple(mutual, _LEAST_BAND=32, _SCORING_ROWS=1, tasks=interrupted):
            return rows(result := mf.similar(cells, top=4, measure="euclidean")), result.stats["tasks_restored"]

    expected = rows(mf.similar(cells, top=4, measure="euclidean"))
    distances = cdist(cells, cells) + np.diag(np.full(len(cells), np.inf))
    assert [right for _, right, _ in expected] == np.argsort(distances, kind="stable")[:, :4].ravel().tolist()
    for size, threads in ((1, 2), (2, 1), (3, 1), (7, 1)):
        assert RANKS[size](main, threads=threads)[0] == expected
    if dot_tile.host_units():
        with pytest.raises(mf.JobError, match="stopped"):
            RANKS[3](main, 5, checkpoint="ck", checkpoint_every=0, threads=1)
        found, restored = RANKS[2](main, checkpoint="ck", threads=1)
        assert found == expected
        assert restored >= 4


@pytest.mark.parametrize("measure", ["cosine", "euclidean"])
def test_the_sign_of_a_zero_makes_no_difference(measure):
    cells = np.round(points(300, 2) / 2)
    for wanted in ({"threshold": 0.9}, {"top": 3}):
        assert rows(mf.similar(cells, measure=measure, **wanted)) == rows(
            mf.similar(cells + 0.0, measure=measure, **wanted)
        )


def test_distances_in_every_form(run):
    cells = np.array([[0, 0], [3, 4], [0, 0], [30, 40]])
    for source in (cells, scipy.sparse.csr_array(cells)):
        assert run(lambda s: rows(mf.similar(s, measure="euclidean", threshold=5)), source) == [
            (0, 1, 5),
            (0, 2, 0),
            (1, 2, 5),
        ]
    near = mf.similar(cells, measure="euclidean", threshold=5)
    assert near.to_arrow().column_names == ["left", "right", "distance"]
    matrix = near.to_scipy(distances=True)
    assert (matrix[[0]].indices.tolist(), matrix[[0]].data.tolist()) == ([0, 2, 1], [0, 0, 5])
    assert [component for _, component in rows(mf.components(near))] == [0, 0, 0, 3]
    assert rows(mf.similar(cells, measure="euclidean", threshold=0)) == [(0, 2, 0)]
    with pytest.raises(mf.InputError, match=r"euclidean.? is for vectors"):
        mf.similar(["a b", "c d"], measure="euclidean", top=1)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, lambda x: scipy.sparse.csr_matrix(x * (x > 1))])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_transformer_agrees_with_scikit_learn(metric, form):
    cells = points(90, 6).astype(float)
    cells[[3, 80]] = 0
    fitted, new = form(cells[:60]), form(cells[60:])
    for mode in ("connectivity", "distance"):
        own, peer = (
            kind(mode=mode, n_neighbors=20, metric=metric).fit(fitted)
            for kind in (mf.NeighborsTransformer, KNeighborsTransformer)
        )
        found = own.transform(new)
        np.testing.assert_allclose(found.data, peer.transform(new).data, atol=1e-7)
    true = peer.kneighbors_graph(new, 60, mode="distance").toarray()
    np.testing.assert_allclose(true[np.repeat(range(30), 21), found.indices], found.data, atol=1e-7)
    np.testing.assert_allclose(own.kneighbors()[0], peer.kneighbors()[0], atol=1e-7)


@parametrize_with_checks([mf.NeighborsTransformer()])
def test_the_transformer_keeps_scikit_learns_rules(estimator, check):
    check(estimator)
