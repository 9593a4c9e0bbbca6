"""Which columns of a table hold an edge's source and target.

Names decide. Position decides only where the first rows leave no other likely reading, and otherwise this asks.
"""

from dataclasses import replace
from itertools import combinations

from mapfold.data.read_options import ReadOptions
from mapfold.data.table import TableData
from mapfold.data.types.numbers import shown
from mapfold.data.types.sample import INTEGERS, TEXTS, Sample
from mapfold.io.csv.layout import words_of
from mapfold.io.edges.matrix_table import refuse_matrix
from mapfold.io.edges.weights import first_row, is_called_weight, named_weight, weight_advice
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import advice

Pair = tuple[int, int]

#: Names of the ends, which may also be words of a name, as in `from_city`.
_END_WORDS = (("source", "target"), ("from", "to"), ("src", "dst"), ("origin", "destination"), ("origin", "dest"))
USUAL_HEADERS = (*_END_WORDS, ("node1", "node2"), ("node_1", "node_2"), ("fromnodeid", "tonodeid"))
#: These do not prove that two columns are the ends, but they say which comes first.
_HINTS = (*_END_WORDS, ("start", "end"), ("pickup", "dropoff"), ("sender", "receiver"), ("sender", "recipient"))
PAIR_HEADERS = (*USUAL_HEADERS, *_HINTS)
_MOST_BY_POSITION, _MOST_COMPARED, _CLEARLY_MORE = 6, 24, 0.25


def index_first(table: TableData) -> TableData:
    """A pandas index with a name may hold ends of the edges, and comes first, as it does in the frame's CSV."""
    if not any(table.names[column] for column in table.index) or table.types is None:
        return table
    order = [*table.index, *range(table.width)]
    names, types = [table.names[column] for column in order], [table.types[column] for column in order]
    return replace(
        table, names=names, types=types, index=(), select=lambda wanted: table.select([order[c] for c in wanted])
    )


def end_columns(sample: Sample, options: ReadOptions) -> Pair:
    """Collective."""
    table = sample.table
    if table.width < 2:
        raise InputError(f"{table.name} has one column, but an edge needs two; check the file, or give --delimiter")
    weight, asked = named_weight(table, options), (options.source_column, options.target_column)
    columns = [column for column in table.data_columns if column != weight]
    given = [
        None if own is None else table.find(own, flag)
        for own, flag in zip(asked, ("--source-column", "--target-column"), strict=True)
    ]
    named = _by_name(sample, columns) if None in given else None
    source, target = (own if own is not None else named and named[end] for end, own in enumerate(given))
    if source is None or target is None:
        source, target = _by_position(sample, options, columns, source, target)
    if len({source, target, weight}) < 3:
        raise _too_few(table)
    return source, target


def ends_of_pairs(table: TableData) -> Pair | None:
    """For a table that only lists pairs of nodes: by name, or else its only two columns. Collective."""
    columns = list(table.data_columns)
    if table.has_header and (named := _by_name(Sample(table), columns)):
        return named
    if len(columns) != 2:
        return None
    pair = _oriented(table, (columns[0], columns[1]))
    first, second = (words_of(table.names[column]) for column in pair)
    is_contradicted = any(target in first or source in second for source, target in _HINTS)
    return None if is_contradicted and not _is_hinted(table, pair) else pair


def _by_name(sample: Sample, columns: list[int]) -> Pair | None:
    table = sample.table
    for names in USUAL_HEADERS:
        source, target = map(table.named, names)
        if source is None or target is None:
            continue
        # In `drug,target,source`, the source is where the row comes from.
        others = (column for column in columns if column < target)
        if source < target or not any(sample.sort_of_names(column) == TEXTS for column in others):
            return source, target
        return None
    words = {column: words_of(table.names[column]) for column in columns}
    for pair in _END_WORDS:
        sources, targets = ([column for column in columns if word in words[column]] for word in pair)
        if (
            len(sources) == len(targets) == 1
            and sources != targets
            and _is_unrivalled(sample, (sources[0], targets[0]), columns)
        ):
            return sources[0], targets[0]
    return None


def _is_unrivalled(sample: Sample, pair: Pair, columns: list[int]) -> bool:
    """`year_from` and `src_port` describe an edge whose ends are elsewhere."""
    if len(columns) == 2:
        return True
    sorts = set(map(sample.sort_of_names, pair))
    rivals = _pairs(sample, [column for column in columns if column not in pair])
    has_rival = any(
        sample.overlap(own) or (sample.sort_of_names(own[0]) == TEXTS and TEXTS not in sorts) for own in rivals
    )
    return None not in sorts and not has_rival


def _by_position(
    sample: Sample, options: ReadOptions, columns: list[int], source: int | None, target: int | None
) -> Pair:
    missing = [source, target].count(None)
    if missing == 2:
        refuse_matrix(sample)
    others = [column for column in columns if column not in (source, target)]
    if len(others) > missing:
        others = [column for column in others if not is_called_weight(sample, column)]
    if len(others) < missing:
        raise _too_few(sample.table)
    if len(others) > missing and (missing == 1 or not _are_first_two_plain(sample, others)):
        raise _question(sample, options, columns, source, target)
    if missing == 2:
        return _oriented(sample.table, (others[0], others[1]))
    return others[0] if source is None else source, others[0] if target is None else target


def _are_first_two_plain(sample: Sample, columns: list[int]) -> bool:
    first, third = (columns[0], columns[1]), columns[2]
    if len(columns) > _MOST_BY_POSITION or not all(map(sample.sort_of_names, first)):
        return False
    if not any(map(sample.sort_of_names, columns[2:])):
        return True
    if first not in (pairs := _pairs(sample, columns)):
        return False
    own, rivals = sample.overlap(first), [pair for pair in pairs if pair != first]
    if not rivals:
        return own > 0 or (len(columns) == 3 and sample.sort_of_names(first[0]) == TEXTS)
    if _may_be_ids(sample, first[0]):
        return False
    if len(sample.table.data_columns) == 3 and sample.is_unnamed(third) and sample.sort_of_names(third) == INTEGERS:
        # The usual edge with a weight. Small weights are also the names of the nodes that a sorted list starts with.
        if len(set(sample.cells(first[1]))) >= len(set(sample.cells(third))):
            rivals = [(first[1], third)]
        return max(map(sample.overlap, rivals)) <= own + _CLEARLY_MORE
    return own > max(map(sample.overlap, rivals))


def _pairs(sample: Sample, columns: list[int]) -> list[Pair]:
    """Those that could be the ends."""
    looked_at = [column for column in columns[:_MOST_COMPARED] if not is_called_weight(sample, column)]
    sorts = {column: sample.sort_of_names(column) for column in looked_at}
    return [(a, b) for a, b in combinations(sorts, 2) if sorts[a] and sorts[a] == sorts[b]]


def _may_be_ids(sample: Sample, column: int) -> bool:
    cells = sample.cells(column)
    return sample.counts_rows(column) if sample.is_unnamed(column) else len(set(cells)) == len(cells)


def _is_hinted(table: TableData, pair: Pair) -> bool:
    first, second = (words_of(table.names[column]) for column in pair)
    return any(source in first and target in second for source, target in _HINTS)


def _oriented(table: TableData, pair: Pair) -> Pair:
    return (pair[1], pair[0]) if _is_hinted(table, (pair[1], pair[0])) and not _is_hinted(table, pair) else pair


def _too_few(table: TableData) -> InputError:
    return InputError(
        f"{table.name} has {table.listing()}, but needs different ones for the source, the target and any weight; "
        "name them with --source-column and --target-column"
    )


def _question(
    sample: Sample, options: ReadOptions, columns: list[int], source: int | None, target: int | None
) -> InputError:
    """It advises a pair only if something speaks for that pair."""
    table = sample.table
    question = f"{table.name} has {table.listing()}, and it is not plain which are the ends of an edge. "
    question += f"{first_row(sample)}. Name them with --source-column and --target-column"
    if any("blank-separated" in line for line in table.notes):
        question += "; or, if names hold blanks, save the file with another delimiter"
    pairs = [_oriented(table, pair) for pair in _pairs(sample, columns) if {source, target} <= {None, *pair}]

    def merit(pair: Pair) -> tuple[bool, bool, bool, float, int]:
        are_texts = sample.sort_of_names(pair[0]) == TEXTS and sample.overlap(pair) > 0
        return are_texts, _is_hinted(table, pair), not sample.counts_rows(pair[0]), sample.overlap(pair), pair[0]

    best = max(pairs, key=merit, default=None)
    if best is None or not (sample.overlap(best) or _is_hinted(table, best)):
        return InputError(question)
    ends = (best[1], best[0]) if best[1] == source or best[0] == target else best
    weighing, remedy = weight_advice(sample, options, ends)
    edge = f"from {shown(sample.first(ends[0]))} to {shown(sample.first(ends[1]))}{weighing}"
    remedy = {"source_column": table.argument(ends[0]), "target_column": table.argument(ends[1]), **remedy}
    return InputError(f"{question}.\nIf that row leads {edge}, {advice(**remedy)}")
