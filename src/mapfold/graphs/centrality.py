"""`centrality`: betweenness, closeness, harmonic centrality, eccentricity and reach, without the n x n matrix.

A search from each source adds to the totals of the nodes that it reaches, so every measure is of incoming paths.
Betweenness needs Brandes' searches, which serve the other measures too; alone, those take the cheapest method.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from mapfold.data.graph import GraphData, finite_edges
from mapfold.data.matrix import Entries
from mapfold.data.read_options import ReadOptions
from mapfold.graphs.options import CentralityOptions, chosen_measures
from mapfold.graphs.paths import bit_brandes
from mapfold.graphs.paths.arcs import Arcs, in_walk_order, search_needs
from mapfold.graphs.paths.bit_search import LANES
from mapfold.graphs.paths.brandes import Brandes
from mapfold.graphs.paths.chain_brandes import ChainBrandes
from mapfold.graphs.paths.choice import Choice, Trial, choose
from mapfold.graphs.paths.prepared import Prepared
from mapfold.graphs.paths.request import DEPENDENCY, LONGEST, TIE, TOTAL_COLUMNS, Method, Request
from mapfold.graphs.paths.sweeps import Sweeps
from mapfold.graphs.scores import MEASURES, SourceSample, Totals
from mapfold.graphs.source_sums import BYTES_PER_SUM, Part, sum_over_sources
from mapfold.graphs.weights import survey_weights
from mapfold.io.read_graph import open_graph
from mapfold.results.forecast import forecast, node_table_size
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.resume import identify
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, note_method
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import thread_count
from mapfold.toolkit import job

#: Adding a task's sums costs about this many nanoseconds each, which is to be this share of the task.
_SUM_COST, _SUM_SHARE = 8, 0.03
#: So that there are tasks for every rank, a larger share is accepted until there are this many.
_LEAST_TASKS = 32
_LONGEST = 1e120
_NODE_COST, _LANE_COST = 15, 3
#: A graph is reduced to its junctions if the work is at least so much, and that leaves at most this share of it.
REDUCED_FROM, REDUCED_SHARE = 3e6, 0.9


@dataclass(frozen=True)
class _Setup:
    method: Method | Brandes | ChainBrandes
    sources: Array
    cost: float  # for each source
    lanes: int


@dataclass(frozen=True)
class _Plan:
    """`reduced` finds the betweenness if it is there, and `distances` then the other measures."""

    plain: _Setup
    reduced: _Setup | None = None
    distances: _Setup | None = None


@job(CentralityOptions)
def centrality(options: CentralityOptions) -> Result:
    """Each node's scores, in node order; with `edges`, each edge's betweenness. Collective."""
    names, sample = _columns(options.measures, options.edges), options.sample
    needs = partial(_needs, names, options.edges, sample is not None)
    graph = open_graph(options.graph, ReadOptions.of(options), needs)
    graph = _with_lengths(graph, options.weights_are, counts_paths=DEPENDENCY in MEASURES[names[0]].needs)
    request = Request.of(len(graph), _drawn(len(graph), sample), None)
    prepared = Prepared.of(graph)
    plan = prepared.on_root(lambda arcs: _plan(prepared, arcs, request, names), needs)
    note_method((plan.reduced or plan.plain).method.name)
    drawn = sample and [sample, settings().seed]
    identify(lambda: {**graph.identity(), "--measures": names, "--sample": drawn, "revision": 2})
    if options.edges:
        return Result.from_table(_edge_scores(graph, plan, names, sample is not None))
    return Result.from_table({"node": graph.names, **_node_scores(graph, plan, names, sample is not None)})


def _columns(measures: str | Iterable[str] | None, edges: bool) -> list[str]:
    known = [name for name in MEASURES if not edges or name.startswith("betweenness")]
    wanted = chosen_measures(measures, known, "--measures with --edges" if edges else "--measures")
    return [name for name in known if name in wanted or name.removesuffix("_normalized") in wanted]


def _with_lengths(graph: GraphData, weights_are: str | None, counts_paths: bool) -> GraphData:
    if graph.holds_strengths and graph.weighted:
        graph, weights_are = replace(graph, holds_strengths=False), weights_are or "strength"
    graph = graph.for_paths()
    if weights_are is not None and not graph.weighted:
        raise InputError(f"--weights-are does not apply, since {graph.name} is read without weights; leave it out")
    weights = survey_weights(graph)
    if weights_are is None and not graph.holds_lengths and not (weights.alike and weights.greatest == 1):
        raise InputError(
            f"{graph.name} has weights, which may be lengths (more is farther) or strengths (more is closer); "
            "give --weights-are=length, --weights-are=strength or --unweighted"
        )

    def refuse_unfit(part: Entries) -> None:
        unfit = (part.values <= 0 if counts_paths else part.values < 0) & (part.rows != part.columns)
        if len(odd := np.flatnonzero(unfit)):
            source, target = (graph.names[end[odd[0]]].as_py() for end in (part.rows, part.columns))
            raise InputError(
                f"{graph.name}: the edge from {source} to {target} has the weight {part.values[odd[0]]:g}, but "
                f"{'betweenness needs weights above 0' if counts_paths else 'centrality needs weights of at least 0'}; "
                "correct it, or give --unweighted"
            )

    def as_lengths(part: Entries) -> Entries:
        part = part.take(part.rows != part.columns)
        with np.errstate(over="ignore", divide="ignore"):
            return finite_edges(replace(part, stated=1 / (part.values + 0.0))) if weights_are == "strength" else part

    if weights.least <= 0:
        graph.arcs.survey(refuse_unfit)
    if weights_are == "strength" or weights.least < 0:
        graph = replace(graph, arcs=replace(graph.arcs, entries=graph.arcs.entries.then(as_lengths), dense=None))
        weights = survey_weights(graph)
    if weights.count and (weights.greatest > _LONGEST or 0 < weights.least < 1 / _LONGEST):
        raise InputError(f"{graph.name} has lengths outside 1e-120 to 1e120, whose squares would not fit; scale them")
    return graph


def _drawn(nodes: int, sample: int | None) -> Array | None:
    if sample is None or sample >= nodes:
        return None
    note(f"the scores are estimates from {sample:,} of {nodes:,} sources, and an eccentricity is a lower bound")
    return np.random.default_rng(settings().seed).choice(nodes, sample, replace=False)


def _plan(prepared: Prepared, arcs: Arcs, request: Request, names: list[str]) -> _Plan:
    request = replace(request, sources=in_walk_order(arcs, request.sources))
    sources, needs = request.sources, {need for name in names for need in MEASURES[name].needs}
    trial = Trial.of(arcs, request)
    choice = choose(prepared, trial, "dijkstra" if DEPENDENCY in needs and arcs.step else "auto")
    distances = _Setup(choice.method, sources, choice.cost / len(sources), LANES)
    if DEPENDENCY not in needs:
        return _Plan(distances)
    longest = arcs.lengths.sum()  # a bound on any path
    is_exact = prepared.weights.whole and longest < 2**53
    plain = _brandes(arcs._replace(tie=0.0) if is_exact else arcs, choice, sources, with_distances=len(needs) > 1)
    # The reduction measures from other nodes than the source, so a whole edge must never pass for a tie.
    is_too_fine = (1 if is_exact else prepared.weights.least) <= TIE * longest
    if len(sources) < arcs.nodes or plain.cost * len(sources) < REDUCED_FROM or not len(arcs.heads) or is_too_fine:
        return _Plan(plain)
    method = ChainBrandes.of(arcs, prepared.reversed_arcs(arcs))
    if len(needs) > 1 and arcs.step:
        choice = choose(prepared, trial)
        distances = _Setup(choice.method, sources, choice.cost / len(sources), LANES)
    if (cost := method.cost()) + (len(needs) > 1) * choice.cost > REDUCED_SHARE * plain.cost * len(sources):
        return _Plan(plain)
    reduced = _Setup(method, own := method.sources, cost / len(own), 1)
    return _Plan(plain, reduced, distances if len(needs) > 1 else None)


def _brandes(arcs: Arcs, choice: Choice, sources: Array, *, with_distances: bool) -> _Setup:
    parts, cost = (arcs, arcs.tails(), with_distances), choice.cost / len(sources)
    if isinstance(choice.method, Sweeps):
        return _Setup(Brandes(*parts, choice.method), sources, cost + _NODE_COST * arcs.nodes, choice.method.lanes)
    # Lanes pay for every node of the graph, reached or not.
    if arcs.step and cost > _LANE_COST * arcs.nodes and (together := bit_brandes.BitBrandes(*parts)).pays(sources):
        return _Setup(together, sources, cost / 2, bit_brandes.LANES)
    return _Setup(Brandes(*parts), sources, (2 if arcs.step else 3) * cost, 1)


def _needs(names: list[str], of_edges: bool, with_errors: bool, nodes: float, arcs: float) -> float:
    """A bound, for any method, on what `_batches` requires."""
    sums = (1 + with_errors) * (arcs if of_edges else nodes * min(len(names) + 1, 4))
    counts_paths = DEPENDENCY in MEASURES[names[0]].needs
    working = (512 * nodes + 44 * arcs if counts_paths else 288 * nodes) + 8 * TOTAL_COLUMNS * nodes
    return max(3 * BYTES_PER_SUM * sums + thread_count() * (working + 8 * sums), search_needs(nodes, arcs))


def _batches(setup: _Setup, sums: int, scratch_bytes: int) -> list[Array]:
    """Also refuses what does not fit. `scratch_bytes` is what a task needs besides its method's own."""
    each = 3 * BYTES_PER_SUM * sums + thread_count() * (setup.method.working_bytes + scratch_bytes + 8 * sums)
    require(f"the scores, on {thread_count()} thread(s)", each=each, remedy="fewer --measures")
    size = min(sums * _SUM_COST / _SUM_SHARE / setup.cost, len(setup.sources) / _LEAST_TASKS)
    return [setup.sources[span] for span in spans(len(setup.sources), setup.lanes * (int(size) // setup.lanes + 1))]


def _summed(plan: _Plan, run: Callable[[_Setup], Part]) -> tuple[Part, bool]:
    """Also whether it came from the reduced graph, which gives way if it has too many paths to count."""
    if plan.reduced and (found := run(plan.reduced))[1].max() < np.inf:
        return found, True
    return run(plan.plain), False


def _node_scores(graph: GraphData, plan: _Plan, names: list[str], with_errors: bool) -> dict[str, Array]:
    nodes, measures = len(graph), {name: MEASURES[name] for name in names}
    needs = {
        need for measure in measures.values() for need in measure.needs + (measure.error_needs if with_errors else ())
    }
    summed = sorted(needs - {LONGEST})

    def run(setup: _Setup) -> Part:
        batches = _batches(setup, nodes * max(len(summed), 1), 8 * TOTAL_COLUMNS * nodes)
        forecast(node_table_size(graph.names, names))

        def work(sources: Array) -> Part:
            setup.method.accumulate(sources, totals := np.zeros((nodes, TOTAL_COLUMNS)))
            return totals.take(summed, axis=1).ravel(), totals[:, LONGEST]

        return sum_over_sources(batches, (nodes * len(summed), nodes), work)

    (added, longest), is_reduced = _summed(plan, run)
    if is_reduced and plan.distances:
        others, longest = run(plan.distances)
        added += others
    sources = plan.plain.sources
    drawn = len(sources) - np.bincount(sources, minlength=nodes)
    columns = dict(zip(summed, added.reshape(nodes, len(summed)).T, strict=True))
    totals = Totals({**columns, LONGEST: longest}, SourceSample(nodes - 1, drawn), graph.directed)
    errors = {f"{name}_error": m.error(totals) for name, m in measures.items() if with_errors and m.error}
    return {name: measure.score(totals) for name, measure in measures.items()} | errors


def _edge_scores(graph: GraphData, plan: _Plan, names: list[str], with_errors: bool) -> pa.Table:
    """One source uses an undirected edge one way at most, so the squares of the two ways add up as well."""
    assert isinstance(plan.plain.method, Brandes)
    nodes, tails, heads, width = len(graph), plan.plain.method.tails, plan.plain.method.arcs.heads, 1 + with_errors
    kept = np.arange(len(tails)) if graph.directed else np.flatnonzero(tails < heads)
    mirrors = None if graph.directed else np.lexsort((tails, heads))[kept]

    def run(setup: _Setup) -> Part:
        batches = _batches(setup, width * len(tails), 16 * len(tails) + 8 * TOTAL_COLUMNS * nodes)
        forecast(node_table_size(graph.names, ["target", *names], len(kept)))

        def work(sources: Array) -> Part:
            assert isinstance(setup.method, Brandes | ChainBrandes)
            totals, flows = np.zeros((nodes, TOTAL_COLUMNS)), np.zeros((len(tails), 2))
            setup.method.accumulate(sources, totals, flows)
            return (flows if mirrors is None else flows[kept] + flows[mirrors])[:, :width].ravel(), totals[:1, LONGEST]

        return sum_over_sources(batches, (width * len(kept), 1), work)

    totals = _summed(plan, run)[0][0].reshape(-1, width).T
    sample = SourceSample(nodes, len(plan.plain.sources))
    scales = {"betweenness": 1 if graph.directed else 2, "betweenness_normalized": max(nodes * (nodes - 1), 1)}
    scores = {name: sample.total(totals[0]) / scales[name] for name in names}
    scores |= {f"{name}_error": sample.error(totals[0], totals[1]) / scales[name] for name in names if with_errors}
    return pa.table({"source": graph.names.take(tails[kept]), "target": graph.names.take(heads[kept]), **scores})
