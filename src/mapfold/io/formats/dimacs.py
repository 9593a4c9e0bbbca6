"""DIMACS files: `p sp NODES ARCS` and then `a FROM TO LENGTH`, or `p edge NODES EDGES` and then `e ONE OTHER`."""

from dataclasses import dataclass, replace

import pyarrow.compute as pc

from mapfold.data.graph import GraphData, numbered_graph
from mapfold.data.matrix import Entries, Matrix, held_entries
from mapfold.data.types.numbers import check_values, to_floats, to_indices
from mapfold.io.files import File
from mapfold.io.formats.size_line import check_count, only_file, size_line, sizes
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import Text, first_lines
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError

_PROBLEM = "'p sp NODES ARCS' or 'p edge NODES EDGES'"
_LETTERS = {"sp": "a", "edge": "e", "edges": "e", "col": "e"}
_NOT_EDGES = ("c", "n")  # comments, and the weights of nodes


@dataclass(frozen=True)
class _Problem:
    start: int
    nodes: int
    edges: int
    letter: str
    weighted: bool


def read_dimacs(files: list[File]) -> GraphData:
    """Collective."""
    file = only_file(files, "DIMACS")
    problem = world().on_root(lambda: _problem(file))
    expected = f"'{problem.letter} FROM TO{' LENGTH' * problem.weighted}'"

    def parse(text: Text) -> Entries:
        words = text.words(*_NOT_EDGES)
        letters, sources, targets, *lengths = words.columns(3 + problem.weighted, expected)
        if (row := pc.index(pc.equal(letters, problem.letter), False).as_py()) >= 0:
            raise InputError(f"{words.place(row)}: expected {expected}; correct the line")
        weights = to_floats(lengths[0], words.place, "the length") if lengths else None
        if weights is not None:
            check_values(weights, words.place, "the length", infinity=True)
        rows, columns = (to_indices(ends, words.place, "the node", 1, problem.nodes) for ends in (sources, targets))
        return Entries(rows, columns, weights)

    entries = held_entries(file.path, split_text([Body(file, problem.start)]), parse)
    found = world().total(sum(map(len, entries.mine())))
    check_count(file.path, problem.edges, found, "arcs" if problem.letter == "a" else "edges")
    arcs = Matrix(file.path, (problem.nodes, problem.nodes), entries, first=1)
    graph = numbered_graph(arcs, directed=True, weighted=problem.weighted)
    return replace(graph, holds_lengths=True) if problem.letter == "a" else graph.as_undirected()


def _problem(file: File) -> _Problem:
    line = size_line(file, lines := first_lines(file), "c", _PROBLEM)
    words = line.text.split()
    if words[0] == "p" and words[1:] and words[1] not in _LETTERS:
        raise InputError(f"{file.path} is a DIMACS problem of the kind {words[1]!r}; Mapfold reads {_PROBLEM}")
    nodes, edges = sizes(file, line, words[2:] if words[0] == "p" else [], range(2, 3), _PROBLEM)
    first = next((own for later in lines if (own := later.text.split()) and not own[0].startswith(_NOT_EDGES)), [])
    return _Problem(line.end, nodes, edges, _LETTERS[words[1]], words[1] == "sp" or len(first) == 4)
