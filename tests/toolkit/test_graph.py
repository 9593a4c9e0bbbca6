from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import rows

import mapfold as mf
from mapfold import toolkit as tk

EDGES = st.lists(
    st.tuples(st.integers(0, 7), st.integers(0, 7), st.sampled_from([1, 0.1, 1e9])), min_size=1, max_size=25
)
TRIANGLE = {"from": ["a", "b", "c"], "to": ["b", "c", "a"]}


def graph_of(edges, /, **options):
    table = dict(zip(("from", "to", "weight"), map(list, zip(*edges, strict=True)), strict=True))
    return tk.PartitionedGraph(mf.read_graph(table, directed=True, nodes=range(8)), **options)


def own_edges(graph):
    for part in graph.parts:
        sources = np.repeat(graph.nodes[part.nodes], np.diff(part.offsets))
        weights = np.ones(len(sources)) if part.weights is None else part.weights
        yield from zip(sources.tolist(), graph.visible[part.neighbours].tolist(), weights.tolist(), strict=True)


@settings(max_examples=15)
@given(EDGES, st.sampled_from(["out", "both"]), st.sampled_from(["range", "hash"]))
def test_every_edge_is_with_its_source_once(run, edges, which, placement):
    def main():
        graph = graph_of(edges, edges=which, placement=placement)
        return graph.nodes.tolist(), list(own_edges(graph)), graph.edge_count

    nodes, found, counts = zip(*run.each(main, threads=2, split_bytes=100), strict=True)
    expected = edges + [(t, s, w) for s, t, w in edges if which == "both" and s != t]
    assert sorted(node for own in nodes for node in own) == list(range(8))
    assert Counter(edge for own in found for edge in own) == Counter(expected)
    assert set(counts) == {len(expected)}
    if which == "out":
        assert sorted((edge for own in found for edge in own), key=lambda e: e[0]) == sorted(edges, key=lambda e: e[0])


@settings(max_examples=15)
@given(EDGES, st.sampled_from(["range", "hash"]))
def test_pull_push_and_fetch_agree_with_a_loop(run, edges, placement):
    def main():
        graph = graph_of(edges, placement=placement)
        squares = graph.nodes.astype(np.int64) ** 2
        assert (graph.pull(squares) == graph.visible.astype(np.int64) ** 2).all()
        assert graph.fetch(squares, [7, 0, 7]).tolist() == [49, 0, 49]

        def weights(part):
            return part.neighbours, np.ones(len(part.neighbours)) if part.weights is None else part.weights

        def sources(part):
            return part.neighbours, np.repeat(graph.nodes[part.nodes], np.diff(part.offsets))

        return rows(graph.result({"sum": graph.push(weights, "sum", float), "max": graph.push(sources, "max", float)}))

    sums = [float(sum(Fraction(w) for _, t, w in edges if t == node)) for node in range(8)]
    largest = [max((s for s, t, _ in edges if t == node), default=-np.inf) for node in range(8)]
    assert run(main, threads=2) == list(zip(range(8), sums, largest, strict=True))


def test_a_rank_sees_only_the_nodes_that_its_edges_touch(run):
    def main():
        graph = tk.PartitionedGraph({"from": np.arange(2999), "to": np.arange(1, 3000)}, edges="both")
        return len(graph.visible)

    assert max(run.each(main)) <= 3000 // run.size + 4


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda graph: graph.pull(np.zeros(9)), "a value for each of the rank's"),
        (lambda graph: graph.push(lambda part: ([99], [1]), "sum", int), "indices into graph.visible"),
        (lambda graph: graph.push(lambda part: ([-1], [1]), "sum", int), "indices into graph.visible"),
        (lambda graph: graph.names([3]), "from 0 to 2"),
        (lambda graph: graph.map(lambda part: tk.exact_sum(1)), "is collective"),
        (
            lambda graph: graph.push(
                lambda p: (np.repeat(p.neighbours, 2), [2**62] * 2 * len(p.neighbours)), "sum", int
            ),
            "not fit",
        ),
    ],
)
def test_mistakes_are_refused(run, use, message):
    with pytest.raises(mf.InputError, match=message):
        run(lambda: use(tk.PartitionedGraph(mf.read_graph(TRIANGLE, directed=True))))


@pytest.mark.parametrize(
    "terms", [[2**63, 1], np.array([2**63 - 1] * 3 + [-5]), [1e18, 1.0, -1e18], [0.1] * 10, [True, True], []]
)
def test_exact_sums_do_not_depend_on_who_has_which_term(run, terms):
    found = run(lambda: tk.exact_sum(terms[mf.world().rank :: mf.world().size]))
    expected = sum(map(Fraction, np.array(terms, object)))
    assert found == (float(expected) if isinstance(found, float) else expected)
    assert isinstance(found, float) == any(isinstance(term, float) for term in terms)


def test_a_result_keeps_the_values_that_it_was_given(run):
    def main():
        graph = tk.PartitionedGraph(TRIANGLE, edges="both")
        result = graph.result({"value": (values := np.zeros(len(graph.nodes)))})
        values += 1
        return rows(result)

    assert run(main) == [("a", 0), ("b", 0), ("c", 0)]
