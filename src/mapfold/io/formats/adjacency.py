"""Adjacency lists: on each line a node, and then its neighbours, between blanks."""

import re
from dataclasses import replace
from itertools import takewhile

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.graph import GraphData
from mapfold.data.nodes.named_graph import named_graph
from mapfold.data.nodes.names import as_names
from mapfold.data.nodes.numbering import NamedEdges
from mapfold.data.read_options import ReadOptions
from mapfold.io.files import File
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import Line, Text, first_lines
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError

#: A # starts a comment where it cannot start a name: alone, or among integers.
_COMMENT = re.compile(rb"(?<!\S)#(?!\S)[^\r\n]*|(?<![^\r\n])([0-9][0-9 \t]*+)#[^\r\n]*")


def read_adjacency(name: str, files: list[File], options: ReadOptions, more_nodes: list[pa.Array]) -> GraphData:
    """Collective."""
    comments, lines = world().on_root(lambda: list(map(_comments, files))), list[int]()
    bodies = [Body(file, own[-1].end if own else 0) for file, own in zip(files, comments, strict=True)]

    def parse(text: Text) -> NamedEdges:
        edges = _parse(text)
        lines.append(len(edges.lone or ()))
        return edges

    graph = named_graph(name, split_text(bodies).then(parse), more_nodes, options, None)
    is_from_networkx = len(files) == 1 and any(line.text.startswith("# GMT ") for line in comments[0])
    if is_from_networkx and not (more_nodes or options.ignore_case) and world().total(sum(lines)) != len(graph):
        raise InputError(
            f"{name} is from NetworkX, but does not give each node one line, so it is truncated or its names hold "
            "blanks; save the graph as GraphML"
        )
    return graph


def _comments(file: File) -> list[Line]:
    return list(takewhile(lambda line: line.text.lstrip()[:1] in ("#", "%", ""), first_lines(file)))


def _parse(text: Text) -> NamedEdges:
    words = (replace(text, data=_COMMENT.sub(rb"\1", text.data)) if b"#" in text.data else text).words()
    rows, is_head = words.rows(), words.positions() == 0
    if b"{" in text.data and (word := pc.index(pc.starts_with(words.flat, "{"), True).as_py()) >= 0:
        raise InputError(
            f"{words.place(rows[word])} holds a dict, as NetworkX's multiline lists do, which Mapfold does not read; "
            "save the graph as GraphML"
        )
    names = as_names(words.flat, lambda word: words.place(rows[word]), "a node")
    heads = names.filter(is_head)
    return NamedEdges(heads.take(rows[~is_head]), names.filter(~is_head), lone=heads)
