"""`similar`: the pairs of texts, sets, nodes or vectors that reach a threshold, or each one's best."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from mapfold.formats.forecast import OutputSize, forecast
from mapfold.formats.matrix import Entries, check_side
from mapfold.formats.read_options import ColumnName, read_options, separate
from mapfold.formats.result import Result
from mapfold.formats.text import costly_lines
from mapfold.runtime import terminal
from mapfold.runtime.arrays import Classes
from mapfold.runtime.errors import InputError, check_choice, check_whole
from mapfold.runtime.job import Job, note, note_method, plural
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import fingerprint, resumable
from mapfold.runtime.store import Stored
from mapfold.similarity.expansion import Expansion
from mapfold.similarity.groups import first_of_groups, forest
from mapfold.similarity.inputs import Columns, Input, kind_of, open_inputs, texts_or_paths
from mapfold.similarity.measures import MEASURES, TOLERANCE, Question
from mapfold.similarity.outer import outer_search
from mapfold.similarity.pruned import PrunedSearch
from mapfold.similarity.result import SimilarPairs, group_table, pair_table
from mapfold.similarity.sources import Source
from mapfold.similarity.tokens import BYTES_PER_LETTER
from mapfold.similarity.vectors import Survey, Vectors, survey, vectors

#: Smaller jobs end before an estimate could be read.
_ANNOUNCED_FROM_ROWS = 10_000


def similar(
    source: Any,
    *,
    against: Any = None,
    threshold: float | None = None,
    top: int | None = None,
    measure: str | None = None,
    text: Columns = None,
    tokens: str | None = None,
    vector: ColumnName | None = None,
    sets: bool = False,
    graph: bool = False,
    id: ColumnName | None = None,
    groups: bool = False,
    show_text: bool = False,
    against_text: Columns = None,
    against_id: ColumnName | None = None,
    against_encoding: str | None = None,
    method: str = "auto",
    **options: Any,
) -> Result:
    """Pairs as left, right and similarity: all that reach `threshold`, or each row's `top` few, or both. Collective.

    `source` is vectors (a matrix, a table of numbers, or a table's `vector` column), texts (a list, or a table's `text`
    column), `sets`, or a `graph`. With `against`, a second one, pairs join a row of each.
    `measure` is "cosine", "dot", "jaccard", "dice" or "overlap". With `groups`,
    the result is each row with the first row of its connected group. Pairs also have `.to_scipy()`.

    Other keywords are the reader's options and the common ones. docs/similarity.md describes them all.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("similar", locals()):
        check_choice("--method", method, ("auto", "outer"))
        if not (sets or graph or reading):
            source, against = texts_or_paths(source, text), texts_or_paths(against, against_text or text)
        inputs = [Input(source, read_options(reading), text, id, vector)]
        if against is not None:
            own = read_options({**reading, "encoding": against_encoding or reading.get("encoding")})
            inputs.append(Input(against, own, against_text or text, against_id or id, vector))
        elif any(value is not None for value in (against_text, against_id, against_encoding)):
            raise InputError("--against-text, --against-id and --against-encoding need --against; give it")
        for_text = {
            "--tokens": tokens,
            "--show-text": show_text,
            "--against-text": against_text,
        }
        kind = kind_of(inputs[0], sets=sets, graph=graph, for_text=for_text)
        question = _question(measure or ("jaccard" if sets else "cosine"), threshold, top)
        with costly_lines(BYTES_PER_LETTER):
            sources = open_inputs(inputs, kind, tokens, show_text)
        for one in sources if groups and (id or against_id or kind == "vector") else ():
            _refuse_repeated_ids(one)
        check_side(sum(len(one.names) for one in sources), "the two inputs")
        rows = vectors(sources, question, tf_idf=kind == "text")
        surveys = list(map(survey, rows.sides))
        _note_rows(sources, surveys)
        question = question._replace(
            top=min(question.top, max(rows.counts[-1], 1)), cancels=threshold is None and any(s.signed for s in surveys)
        )
        identity = {"--measure": MEASURES[question.measure], "--threshold": threshold and float(threshold)}
        identity |= {"--top": top and int(top), "--groups": bool(groups), "--method": method}
        with resumable("similar", lambda: {"the input": fingerprint([s.checksums for s in surveys]), **identity}):
            expansion, found = _search(sources, rows, surveys, question, method, groups)
        if groups:
            return Result.of_table(job, group_table(sources, _groups(expansion, found)))
        return SimilarPairs(job, sources, question, expansion.pieces(found))


def _question(measure: str, threshold: Any, top: Any) -> Question:
    check_choice("--measure", measure, MEASURES)
    if threshold is None and top is None:
        raise InputError("give --threshold, the least similarity to report, such as 0.8, or --top, such as 10")
    if top is not None:
        check_whole("--top", top, 1)
    most = 1e300 if measure == "dot" else 1
    if threshold is not None and not (isinstance(threshold, Real) and 0 < float(threshold) <= most):
        raise InputError(
            f"--threshold for {measure} must be above 0{' and at most 1' * (most == 1)}, not {threshold!r}"
        )
    least = -math.inf if threshold is None else float(threshold) * (1 - TOLERANCE)
    return Question(MEASURES.index(measure), least, int(top or 0))


def _refuse_repeated_ids(source: Source) -> None:
    counts = source.names.value_counts()
    if len(counts) < len(source.names):
        repeated = counts.field(0)[int(counts.field(1).to_numpy().argmax())].as_py()
        raise InputError(
            f"{source.name}: the id {repeated!r} is repeated, so it cannot name a group; choose another --id"
        )


def _note_rows(sources: Sequence[Source], surveys: Sequence[Survey]) -> None:
    for source, found in zip(sources, surveys, strict=True):
        empty = len(source.names) - found.rows
        note(f"{source.name}: {plural(len(source.names), 'row')}" + f", of which {empty:,} empty" * bool(empty))


def _search(
    sources: Sequence[Source], rows: Vectors, surveys: list[Survey], question: Question, method: str, groups: bool
) -> tuple[Expansion, list[Stored[Entries]]]:
    count = sum(rows.counts)
    if method == "outer":
        note_method("outer")
        forecast(OutputSize())
        each_alone = Classes(np.arange(count, dtype=np.int32))
        return Expansion(each_alone, question.top, len(sources) == 1 and not question.top), outer_search(rows, question)
    search = PrunedSearch(rows, surveys, question, forest if groups and not question.top else None)
    if groups:
        forecast(OutputSize(lambda: (count, count), lambda: group_table(sources, np.arange(count))))
        return search.expansion, search.matches()
    estimate = search.estimate()
    remedy = "ask for --groups, for each row's best with --top, or for a higher --threshold"
    size = OutputSize(
        lambda: (estimate.least, estimate.most), lambda: pair_table(sources, estimate.examples), 0, remedy
    )
    forecast(size)
    if world().rank == 0 and count >= _ANNOUNCED_FROM_ROWS and terminal.is_terminal("stderr"):
        terminal.notice(f"Going by a sample, there are {size.row_count()} pairs.")
    note(f"pairs, going by a sample: {size.row_count()}")
    return search.expansion, search.matches()


def _groups(expansion: Expansion, found: list[Stored[Entries]]) -> Any:
    if not expansion.top:
        return first_of_groups(expansion.classes, (part.get() for part in found))
    pieces = expansion.pieces(found)  # which of a class's rows are among the best matters here
    each_alone = Classes(np.arange(len(expansion.classes.labels)))
    return first_of_groups(each_alone, pieces.fetch(slice(0, pieces.count)).mine())
