"""DIMACS shortest-path files: `c` comments, `p sp NODES ARCS`, then `a FROM TO LENGTH` lines."""

import pyarrow.compute as pc

from mapfold.formats.declared import check_count, only_file, size_line, sizes
from mapfold.formats.files import File
from mapfold.formats.graph import Graph, numbered_graph
from mapfold.formats.matrix import Entries, Matrix, held_entries
from mapfold.formats.numbers import check_values, to_floats, to_indices
from mapfold.formats.splitting import Body, split_text
from mapfold.formats.text import Text, first_lines
from mapfold.runtime.errors import InputError
from mapfold.runtime.ranks import world

_PROBLEM, _ARC = "'p sp NODES ARCS'", "'a FROM TO LENGTH'"


def read_dimacs(files: list[File]) -> Graph:
    """Collective."""
    file = only_file(files, "DIMACS")
    start, nodes, arcs = world().on_root(lambda: _problem(file))

    def parse(text: Text) -> Entries:
        words = text.words("c")
        kinds, sources, targets, lengths = words.columns(4, _ARC)
        if (row := pc.index(pc.equal(kinds, "a"), False).as_py()) >= 0:
            raise InputError(f"{words.place(row)}: expected {_ARC}; correct the line")
        weights = to_floats(lengths, words.place, "the length")
        check_values(weights, words.place, "the length", infinity=True)
        rows, columns = (to_indices(ends, words.place, "the node", 1, nodes) for ends in (sources, targets))
        return Entries(rows, columns, weights)

    entries = held_entries(file.path, split_text([Body(file, start)]), parse)
    check_count(file.path, arcs, sum(world().allgather(sum(map(len, entries.mine())))), "arcs")
    return numbered_graph(Matrix(file.path, (nodes, nodes), entries, first=1), directed=True, weighted=True)


def _problem(file: File) -> tuple[int, int, int]:
    line = size_line(file, first_lines(file), "c", _PROBLEM)
    words = line.text.split()
    nodes, arcs = sizes(file, line, words[2:] if words[:2] == ["p", "sp"] else [], range(2, 3), _PROBLEM)
    return line.end, nodes, arcs
