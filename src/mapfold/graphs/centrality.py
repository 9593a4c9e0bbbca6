"""`centrality`: betweenness, closeness, harmonic centrality, eccentricity and reach, without the n x n matrix.

A search from each source adds to the tallies of the nodes that it reaches, so every measure is of incoming paths.
Betweenness needs Brandes' searches, which serve the other measures too; alone, those take the cheapest method.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.forecast import forecast
from mapfold.formats.graph import Graph, finite_edges
from mapfold.formats.matrix import Entries
from mapfold.formats.read_graph import open_graph
from mapfold.formats.read_options import read_options, separate
from mapfold.formats.result import Result
from mapfold.graphs.node_table import node_table, node_table_size
from mapfold.graphs.paths import bit_brandes
from mapfold.graphs.paths.arcs import Arcs, in_walk_order, prepare_on_root, search_needs
from mapfold.graphs.paths.bit_search import LANES
from mapfold.graphs.paths.brandes import Brandes
from mapfold.graphs.paths.choice import Trial, choose
from mapfold.graphs.paths.request import DEPENDENCY, LONGEST, TALLIES, Method, Request
from mapfold.graphs.paths.sweeps import Sweeps
from mapfold.graphs.scores import MEASURES, Sample, Tallies
from mapfold.graphs.source_sums import BYTES_PER_SUM, Part, sum_over_sources
from mapfold.graphs.weights import survey_weights
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError, check_choice, check_whole
from mapfold.runtime.job import Job, note, note_method
from mapfold.runtime.memory import require
from mapfold.runtime.resume import resumable
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import thread_count

#: Adding a task's sums costs about this many nanoseconds each, which is to be this share of the task.
_SUM_COST, _SUM_SHARE = 8, 0.03
#: So that there are tasks for every rank, a larger share is accepted until there are this many.
_LEAST_TASKS = 32
_LONGEST = 1e120
_NODE_COST, _LANE_COST = 15, 3


@dataclass(frozen=True)
class _Plan:
    method: Method | Brandes
    sources: Array
    cost: float  # for each source
    lanes: int


def centrality(
    graph: Any,
    *,
    measures: str | Iterable[str] | None = None,
    sample: int | None = None,
    edges: bool = False,
    weights_are: str | None = None,
    **options: Any,
) -> Result:
    """Each node's scores, in node order; with `edges`, each edge's betweenness. Collective.

    `measures` are any of "betweenness", "closeness", "harmonic", "eccentricity" and "reach"; the default is all.
    `sample` estimates them from so many sources, and adds their standard errors. `weights_are` is "length" or
    "strength". Other keywords are those of `read_graph`.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("centrality", locals()):
        names = _columns(measures, edges)
        if sample is not None:
            check_whole("--sample", sample, 2)
        counts_paths = DEPENDENCY in MEASURES[names[0]].needs
        needs = partial(_needs, names, bool(edges), sample is not None)
        network = _with_lengths(open_graph(graph, read_options(reading), needs).for_paths(), weights_are, counts_paths)
        request = Request.of(len(network), _drawn(len(network), sample), None)
        plan = prepare_on_root(network, lambda arcs: _plan(arcs, request, names), needs)
        note_method(plan.method.name)
        identity = {"--measures": names, "--edges": bool(edges), "--sample": sample and [int(sample), settings().seed]}
        with resumable("centrality", lambda: {**network.identity(), **identity}):
            if isinstance(plan.method, Brandes) and edges:
                return Result.of_table(job, _edge_scores(network, plan, plan.method, names, sample is not None))
            return node_table(job, network, _node_scores(network, plan, names, sample is not None))


def _columns(measures: str | Iterable[str] | None, edges: bool) -> list[str]:
    known = [name for name in MEASURES if not edges or name.startswith("betweenness")]
    if measures is None:
        return known
    wanted = {str(name).strip().lower() for name in (measures.split(",") if isinstance(measures, str) else measures)}
    for name in sorted(wanted) or [""]:
        check_choice("--measures with --edges" if edges else "--measures", name, known)
    return [name for name in known if name in wanted or name.removesuffix("_normalized") in wanted]


def _with_lengths(graph: Graph, weights_are: str | None, counts_paths: bool) -> Graph:
    if weights_are is not None:
        check_choice("--weights-are", weights_are, ("length", "strength"))
        if not graph.weighted:
            raise InputError(f"--weights-are does not apply, since {graph.name} is read without weights; leave it out")
    weights = survey_weights(graph)
    if weights_are is None and not graph.holds_lengths and not (weights.alike and weights.greatest == 1):
        raise InputError(
            f"{graph.name} has weights, which may be lengths (more is farther) or strengths (more is closer); "
            "give --weights-are length, --weights-are strength or --unweighted"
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


def _plan(arcs: Arcs, request: Request, names: list[str]) -> _Plan:
    request = replace(request, sources=in_walk_order(arcs, request.sources))
    sources, needs = request.sources, {need for name in names for need in MEASURES[name].needs}
    parts = (arcs, arcs.tails(), len(needs) > 1)
    choice = choose(Trial.of(arcs, request), "dijkstra" if DEPENDENCY in needs and arcs.step else "auto")
    cost = choice.cost / len(sources)
    if DEPENDENCY not in needs:
        return _Plan(choice.method, sources, cost, LANES)
    if isinstance(choice.method, Sweeps):
        return _Plan(Brandes(*parts, choice.method), sources, cost + _NODE_COST * arcs.nodes, choice.method.lanes)
    # Lanes pay for every node of the graph, reached or not.
    if arcs.step and cost > _LANE_COST * arcs.nodes and (together := bit_brandes.BitBrandes(*parts)).pays(sources):
        return _Plan(together, sources, cost / 2, bit_brandes.LANES)
    return _Plan(Brandes(*parts), sources, 2 * cost, 1)


def _needs(names: list[str], of_edges: bool, with_errors: bool, nodes: float, arcs: float) -> float:
    """A bound, for any method, on what `_batches` requires."""
    sums = (1 + with_errors) * (arcs if of_edges else nodes * min(len(names) + 1, 4))
    counts_paths = DEPENDENCY in MEASURES[names[0]].needs
    working = (512 * nodes + 44 * arcs if counts_paths else 288 * nodes) + 8 * TALLIES * nodes
    return max(3 * BYTES_PER_SUM * sums + thread_count() * (working + 8 * sums), search_needs(nodes, arcs))


def _batches(plan: _Plan, sums: int, scratch_bytes: int) -> list[Array]:
    """Also refuses what does not fit. `scratch_bytes` is what a task needs besides its method's own."""
    each = 3 * BYTES_PER_SUM * sums + thread_count() * (plan.method.working_bytes + scratch_bytes + 8 * sums)
    require(f"the scores, on {thread_count()} thread(s)", each=each, remedy="fewer --measures")
    size = min(sums * _SUM_COST / _SUM_SHARE / plan.cost, len(plan.sources) / _LEAST_TASKS)
    return [plan.sources[span] for span in spans(len(plan.sources), plan.lanes * (int(size) // plan.lanes + 1))]


def _node_scores(graph: Graph, plan: _Plan, names: list[str], with_errors: bool) -> dict[str, Array]:
    nodes, measures = len(graph), {name: MEASURES[name] for name in names}
    needs = {need for measure in measures.values() for need in measure.needs + measure.error_needs * with_errors}
    summed = sorted(needs - {LONGEST})
    batches = _batches(plan, nodes * max(len(summed), 1), 8 * TALLIES * nodes)
    forecast(node_table_size(graph, names))

    def work(sources: Array) -> Part:
        plan.method.tally(sources, tallies := np.zeros((nodes, TALLIES)))
        return tallies.take(summed, axis=1).ravel(), tallies[:, LONGEST]

    totals, longest = sum_over_sources(batches, (nodes * len(summed), nodes), work)
    drawn = len(plan.sources) - np.bincount(plan.sources, minlength=nodes)
    columns = dict(zip(summed, totals.reshape(nodes, len(summed)).T, strict=True))
    tallies = Tallies({**columns, LONGEST: longest}, Sample(nodes - 1, drawn), graph.directed)
    errors = {f"{name}_error": m.error(tallies) for name, m in measures.items() if with_errors and m.error}
    return {name: measure.score(tallies) for name, measure in measures.items()} | errors


def _edge_scores(graph: Graph, plan: _Plan, method: Brandes, names: list[str], with_errors: bool) -> pa.Table:
    """One source uses an undirected edge one way at most, so the squares of the two ways add up as well."""
    nodes, tails, heads = len(graph), method.tails, method.arcs.heads
    batches = _batches(plan, (1 + with_errors) * len(tails), 16 * len(tails) + 8 * TALLIES * nodes)
    kept = np.arange(len(tails)) if graph.directed else np.flatnonzero(tails < heads)
    forecast(node_table_size(graph, ["target", *names], len(kept)))
    mirrors = None if graph.directed else np.lexsort((tails, heads))[kept]

    def work(sources: Array) -> Part:
        method.tally(sources, np.zeros((nodes, TALLIES)), flows := np.zeros((len(tails), 2)))
        return (flows if mirrors is None else flows[kept] + flows[mirrors])[:, : 1 + with_errors].ravel(), np.empty(0)

    totals = sum_over_sources(batches, ((1 + with_errors) * len(kept), 0), work)[0].reshape(-1, 1 + with_errors).T
    sample = Sample(nodes, len(plan.sources))
    scales = {"betweenness": 1 if graph.directed else 2, "betweenness_normalized": max(nodes * (nodes - 1), 1)}
    scores = {name: sample.total(totals[0]) / scales[name] for name in names}
    scores |= {f"{name}_error": sample.error(totals[0], totals[1]) / scales[name] for name in names if with_errors}
    return pa.table({"source": graph.names.take(tails[kept]), "target": graph.names.take(heads[kept]), **scores})
