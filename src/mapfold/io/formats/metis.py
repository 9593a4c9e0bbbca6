"""METIS graphs: `NODES EDGES [FORMAT [NODE_WEIGHTS]]`, then line i lists the neighbours of node i."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from mapfold.data.graph import GraphData, numbered_graph
from mapfold.data.matrix import Entries, Matrix
from mapfold.data.types.numbers import check_values, to_floats, to_indices
from mapfold.io.files import File
from mapfold.io.formats.size_line import check_count, only_file, size_line, sizes
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import Text, first_lines
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.tasks import all_tasks, hold

_SIZES = "'NODES EDGES [FORMAT]'"


@dataclass(frozen=True)
class _Header:
    start: int
    nodes: int
    edges: int
    weighted: bool
    skipped: int  # sizes and weights of the node itself, which open each line


def read_metis(files: list[File]) -> GraphData:
    """Collective."""
    file = only_file(files, "METIS")
    header = world().on_root(lambda: _header(file))
    texts = split_text([Body(file, header.start)])
    firsts = [0, *accumulate(all_tasks("read", texts, lambda _, text: len(text.words("%", keep_empty=True).counts)))]
    entries = hold("read", texts, lambda i, text: _parse(text, header, firsts[i]))
    ends = sum(len(part) + int((part.rows == part.columns).sum()) for part in entries.mine())
    check_count(file.path, 2 * header.edges, world().total(ends), "neighbours (two an edge)")
    arcs = Matrix(file.path, (header.nodes, header.nodes), entries, first=1)
    return numbered_graph(arcs, directed=False, weighted=header.weighted)


def _header(file: File) -> _Header:
    line = size_line(file, first_lines(file), "%", _SIZES)
    nodes, edges, code, constraints = [*sizes(file, line, line.text.split(), range(2, 5), _SIZES), 0, 0][:4]
    if code not in (0, 1, 10, 11, 100, 101, 110, 111):
        raise InputError(f"{file.path}, line {line.number:,}: {code} is not a METIS format code; check --format")
    return _Header(line.end, nodes, edges, code % 10 == 1, code // 100 + code // 10 % 10 * (constraints or 1))


def _parse(text: Text, header: _Header, first: int) -> Entries:
    words = text.words("%", keep_empty=True)
    rows, positions = words.rows(), words.positions() - header.skipped
    if len(rows) and first + rows[-1] >= header.nodes:
        row = rows[np.argmax(first + rows >= header.nodes)]
        raise InputError(f"{words.place(row)}: more lines than the {header.nodes:,} declared nodes; check --format")
    if header.weighted and len(odd := np.flatnonzero(np.maximum(words.counts - header.skipped, 0) % 2)):
        raise InputError(f"{words.place(odd[0])}: a neighbour lacks its weight; the file is truncated or malformed")
    at = np.flatnonzero((positions >= 0) & (positions % (1 + header.weighted) == 0))

    def place(entry: int) -> str:
        return words.place(rows[at[entry]])

    neighbours = to_indices(words.flat.take(at), place, "a neighbour", 1, header.nodes)
    weights = to_floats(words.flat.take(at + 1), place, "a weight") if header.weighted else None
    if weights is not None:
        check_values(weights, place, "a weight", infinity=True)
    return Entries((first + rows[at]).astype(np.int32), neighbours, weights)
