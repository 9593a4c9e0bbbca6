"""`similar`: the pairs of texts, sets, nodes or vectors that reach a threshold, or each one's best."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, Protocol, cast, overload

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.result import Result
from mapfold.runtime import terminal
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import note, note_method
from mapfold.runtime.memory.store import Stored
from mapfold.similarity.copies import Copies
from mapfold.similarity.expansion import Expansion
from mapfold.similarity.groups import first_of_groups, forest
from mapfold.similarity.measures import Query
from mapfold.similarity.one_to_one import one_to_one
from mapfold.similarity.options import SimilarOptions
from mapfold.similarity.reading.inputs import input_kind, inputs_of, open_sources
from mapfold.similarity.reading.sources import Source
from mapfold.similarity.reading.vectors import Survey, Vectors, surveyed, vectors
from mapfold.similarity.result import SimilarPairs, group_result, group_table, pair_table, refuse_repeated_ids
from mapfold.similarity.search.outer import outer_search
from mapfold.similarity.search.pruned import PrunedSearch
from mapfold.toolkit import job

P = ParamSpec("P")

#: Smaller jobs end before an estimate could be read.
_ANNOUNCED_FROM_ROWS = 10_000
_SHOWN_ROWS = 1 << 14


class _Similar(Protocol[P]):
    """The type of the result depends on `groups`."""

    @overload
    def __call__(self, source: Any, *, groups: Literal[True], **options: Any) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *arguments: P.args, **options: P.kwargs) -> SimilarPairs: ...


def _typed_by_groups(function: Callable[P, Result]) -> _Similar[P]:
    return cast(_Similar[P], function)


@_typed_by_groups
@job(SimilarOptions)
def similar(options: SimilarOptions) -> Result:
    """Pairs as `left`, `right` and `similarity`: all that reach `threshold`, or each row's `top`, or both. Collective.

    The rows are vectors (a matrix, a table of numbers, or a table's `vector` column), texts (a list, or a table's
    `text` column), `sets`, or the nodes of a `graph`. The result is `SimilarPairs` or, with `groups`, a `Result` of
    `id` and `group`. By the `euclidean` measure, the last column is `distance`.
    """
    inputs = inputs_of(options.source, options, may_be_texts=not (options.sets or options.graph))
    kind = input_kind(inputs[0], options)
    sources, blocks = open_sources(inputs, kind, options, options.show_text)
    has_ids = options.id or options.against_id or kind == "vector"
    for source in sources if options.groups and has_ids else ():
        refuse_repeated_ids(source.name, source.names, "a group")
    query, may_be_dense = Query.of(options, options.top), options.method != "outer" or blocks is None
    rows = vectors(sources, blocks, query, tf_idf=kind == "text", may_be_dense=may_be_dense)
    surveys = surveyed(sources, rows)
    cancels = options.threshold is None and any(found.signed for found in surveys)
    query = query._replace(top=min(query.top, max(rows.counts[-1], 1)), cancels=cancels)
    expansion, found = _search(sources, rows, surveys, query, options.method, options.groups)
    if options.groups:
        return group_result(sources, _groups(expansion, found))
    pieces = expansion.pieces(found)
    return SimilarPairs(sources, query, one_to_one(pieces, sum(rows.counts)) if options.one_to_one else pieces)


def _search(
    sources: Sequence[Source], rows: Vectors, surveys: list[Survey], query: Query, method: str, groups: bool
) -> tuple[Expansion, list[Stored[Entries]]]:
    count = sum(rows.counts)
    if method == "outer":
        note_method("outer")
        forecast(OutputSize())
        none = Copies(count, Entries.join([]))
        return Expansion(none, query.top, len(sources) == 1 and not query.top), outer_search(rows, query)
    search = PrunedSearch(rows, surveys, query, forest if groups and not query.top else None)
    if groups:
        shown = np.arange(min(count, _SHOWN_ROWS) * (world().rank == 0))
        sample = group_table(sources, shown, shown)
        forecast(OutputSize(lambda: (count, count), lambda: sample))
        return search.expansion, search.matches()
    estimate = search.estimate()
    remedy = "ask for --groups, for each row's best with --top, or for a higher --threshold"
    sample = pair_table(sources, query, estimate.examples)
    forecast(size := OutputSize(lambda: (estimate.least, estimate.most), lambda: sample, 0, remedy))
    if world().rank == 0 and count >= _ANNOUNCED_FROM_ROWS and terminal.is_terminal("stderr"):
        terminal.notice(f"Going by a sample, there are {size.row_count()} pairs.")
    note(f"pairs, going by a sample: {size.row_count()}")
    return search.expansion, search.matches()


def _groups(expansion: Expansion, found: list[Stored[Entries]]) -> Any:
    """The first row of the group of each row in this rank's range."""
    rows = np.arange(*expansion.copies.bounds[world().rank :][:2])
    if not expansion.top:
        return first_of_groups(rows, expansion.copies.firsts_of_own(), (part.get() for part in found))
    pieces = expansion.pieces(found)  # which of a class's rows are among the best matters here
    return first_of_groups(rows, rows, pieces.fetch(slice(0, pieces.count)).mine())
