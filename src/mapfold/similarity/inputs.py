"""Decides what kind of input `similar` was given, and opens it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mapfold.formats.adjacency import is_networkx
from mapfold.formats.graph import Graph
from mapfold.formats.matrix import Matrix
from mapfold.formats.names import followed_by
from mapfold.formats.read_graph import open_graph
from mapfold.formats.read_matrix import open_matrix
from mapfold.formats.read_options import ColumnName, ReadOptions
from mapfold.runtime.errors import InputError, check_choice
from mapfold.similarity.room import search_needs
from mapfold.similarity.sources import Source, from_graph, from_matrix, from_parsed, parse_sets, parse_texts
from mapfold.similarity.tokens import TOKENISERS

Columns = ColumnName | Sequence[ColumnName] | None

_OTHER_USES = " (for a column of text give --text, for one set a line --sets, and for a graph --graph)"


@dataclass(frozen=True)
class Input:
    source: Any
    options: ReadOptions
    text: Columns
    id: ColumnName | None


def kind_of(given: Input, *, sets: bool, graph: bool, for_text: dict[str, Any]) -> str:
    """`for_text` has the options, by their flags, that only text takes."""
    flags = {"text": given.text is not None or given.options.format == "lines", "sets": sets, "graph": graph}
    if len(chosen := [name for name, flag in flags.items() if flag]) > 1:
        raise InputError(f"--{chosen[0]} and --{chosen[1]} contradict each other; give one")
    kind = (
        chosen[0] if chosen else "graph" if isinstance(given.source, Graph) or is_networkx(given.source) else "matrix"
    )
    if kind == "matrix" and type(given.source).__name__ == "Series":
        raise InputError("to compare texts, give a table and its column: similar({'name': texts}, text='name')")
    if kind != "text" and (
        flag := next((flag for flag, value in for_text.items() if value not in (None, False)), None)
    ):
        raise InputError(f"{flag} applies only to a column of text; name that with --text, or leave {flag} out")
    return kind


def open_inputs(inputs: Sequence[Input], kind: str, tokens: str | None, show_text: bool) -> list[Source]:
    """Collective."""
    if kind == "text":
        check_choice("--tokens", tokens := tokens or "trigrams", TOKENISERS)
        return from_parsed(
            [parse_texts(i.source, i.options, _columns(i.text), i.id, tokens, show_text) for i in inputs]
        )
    if kind == "sets":
        return from_parsed([parse_sets(one.source, one.options) for one in inputs])
    if kind == "graph":
        graphs = [open_graph(one.source, one.options, search_needs) for one in inputs]
        return [from_graph(graph, by_name=len(inputs) > 1) for graph in graphs]
    names = ("the matrix", "the other matrix")
    with followed_by(search_needs):
        matrices = [
            open_matrix(i.source, i.options, n, other_uses=_OTHER_USES) for i, n in zip(inputs, names, strict=False)
        ]
    if {matrix.first_index for matrix in matrices} == {0, 1}:  # only one file happens to use the index 0
        matrices = [_from_index_0(matrix) for matrix in matrices]
    width = max(matrix.shape[1] for matrix in matrices)
    if any(matrix.shape[1] < width and matrix.first_index is None for matrix in matrices):
        shapes = " but ".join(f"{matrix.name} has {matrix.shape[1]:,} columns" for matrix in matrices)
        raise InputError(f"{shapes}; vectors can be compared only if they are of one width")
    return [from_matrix(replace(matrix, shape=(matrix.shape[0], width))) for matrix in matrices]


def _from_index_0(matrix: Matrix) -> Matrix:
    shift = matrix.first_index or 0
    entries = matrix.entries.then(lambda part: replace(part, columns=part.columns + shift))
    return replace(matrix, shape=(matrix.shape[0], matrix.shape[1] + shift), entries=entries)


def _columns(text: Columns) -> list[ColumnName]:
    columns = [1] if text is None or text is True else [text] if isinstance(text, str | int) else list(text)
    if not columns:
        raise InputError("--text names no column; name at least one")
    return list(columns)
