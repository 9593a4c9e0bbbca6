"""Decides what kind of input `similar` was given, and opens it."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mapfold.formats.detect import has_known_ending
from mapfold.formats.files import is_path
from mapfold.formats.frames import as_arrow, is_column
from mapfold.formats.graph import Graph
from mapfold.formats.matrix import Matrix
from mapfold.formats.networks.objects import is_igraph, is_networkx
from mapfold.formats.read_graph import open_graph
from mapfold.formats.read_matrix import open_matrix
from mapfold.formats.read_options import ColumnName, ReadOptions
from mapfold.formats.room import followed_by
from mapfold.formats.vectors import Wanted
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import unwrap
from mapfold.similarity.room import search_needs
from mapfold.similarity.sources import Source, from_graph, from_matrix, from_parsed, parse_sets, parse_texts
from mapfold.similarity.tokens import TOKENISERS

Columns = ColumnName | Sequence[ColumnName] | None

_FEW_PATHS = 100
_OTHER_USES = " (for a column of text give --text, for one set a line --sets, and for a graph --graph)"


@dataclass(frozen=True)
class Input:
    source: Any
    options: ReadOptions
    text: Columns
    id: ColumnName | None
    vector: ColumnName | None


def texts_or_paths(source: Any, text: Columns) -> Any:
    """A list of strings is a column of texts, unless they name files. Collective."""
    if not isinstance(source, list | tuple) or not is_column(source) or isinstance(text, str | list | tuple):
        return source

    def are_paths() -> bool:
        names = [name for name in source if isinstance(name, str) and "\0" not in name]
        if len(names) == len(source) and all(has_known_ending(name) or _is_found(name) for name in names):
            return True
        if len(names) <= _FEW_PATHS and (found := next(filter(os.path.exists, names), None)):
            raise InputError(
                f"{found!r} is a path, but not all of the list is; correct the paths, or give texts as a Series"
            )
        return False

    return source if world().on_root(are_paths) else as_arrow({"text": source})["text"]


def _is_found(name: str) -> bool:
    return name == "-" or os.path.exists(path := os.path.expanduser(name)) or any(glob.iglob(path))


def kind_of(given: Input, *, sets: bool, graph: bool, for_text: dict[str, Any]) -> str:
    """`for_text` has the options, by their flags, that only text takes."""
    flags = {"text": given.text is not None or given.options.format == "lines", "sets": sets, "graph": graph}
    flags["vector"] = given.vector is not None
    if len(chosen := [name for name, flag in flags.items() if flag]) > 1:
        raise InputError(f"--{chosen[0]} and --{chosen[1]} contradict each other; give one")
    kind = chosen[0] if chosen else "vector" if is_path(given.source) else _kind_of_object(unwrap(given.source)[0])
    if kind in ("sets", "graph") and given.id is not None:
        raise InputError(f"--id does not apply with --{kind}; leave it out")
    if kind != "text" and (
        flag := next((flag for flag, value in for_text.items() if value not in (None, False)), None)
    ):
        raise InputError(f"{flag} applies only to a column of text; name that with --text, or leave {flag} out")
    return kind


def _kind_of_object(source: Any) -> str:
    if isinstance(source, Graph) or is_networkx(source) or is_igraph(source):
        return "graph"
    if not is_column(source):
        return "vector"
    cells = (cell.as_py() if hasattr(cell, "as_py") else cell for cell in source)
    first = next((cell for cell in cells if cell is not None), "")
    return "vector" if hasattr(first, "__len__") and not isinstance(first, str) else "text"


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
    names, matrices = ("the matrix", "the other matrix"), list[Matrix]()
    with followed_by(search_needs):
        for one, name in zip(inputs, names, strict=False):
            wanted = Wanted(_OTHER_USES, one.vector, one.id, matrices[0].column_names if matrices else None)
            matrices.append(open_matrix(one.source, one.options, name, wanted=wanted))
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
