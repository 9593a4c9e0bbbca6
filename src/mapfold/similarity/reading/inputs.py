"""Decides what kind of input a job was given, and opens it."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mapfold.data.frames import as_arrow, is_column
from mapfold.data.graph import Graph
from mapfold.data.matrix import Matrix, check_side
from mapfold.data.needs import followed_by
from mapfold.data.nodes.spread import Names
from mapfold.data.read_options import ColumnName, Columns, ReadOptions, listed
from mapfold.data.table import Table, TableData
from mapfold.io.csv.layout import Expect
from mapfold.io.detect import has_known_ending
from mapfold.io.files import is_path
from mapfold.io.formats.vectors import Wanted
from mapfold.io.networks.objects import is_igraph, is_networkx
from mapfold.io.read_graph import open_graph
from mapfold.io.read_matrix import open_matrix
from mapfold.io.read_table import names_among, open_table
from mapfold.io.text import costly_lines
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.flags import flag
from mapfold.runtime.splits import Splits, unwrap
from mapfold.similarity.options import TRIGRAMS, Matching
from mapfold.similarity.reading.blocking import block_keys, numbered_blocks
from mapfold.similarity.reading.needs import require_matrix_room, similarity_needs
from mapfold.similarity.reading.sources import Source, from_graph, from_matrix, from_parsed, parse_sets, parse_texts
from mapfold.similarity.reading.tokens import BYTES_PER_LETTER, Tokeniser

_FEW_PATHS = 100
_OTHER_USES = " (for a column of text give --text, for one set a line --sets, and for a graph --graph)"


@dataclass(frozen=True)
class Input:
    source: Any
    options: ReadOptions
    text: Columns
    id: ColumnName | None
    vector: ColumnName | None
    block: Columns

    @cached_property
    def table(self) -> TableData:
        """Collective."""
        named = [*self._texts, self.vector, self.id, *listed(self.block)]
        is_by_name = len(names := names_among(named)) == len(named) - named.count(None)
        return open_table(self.source, self.options, Expect([names], blanks=False, only_those=is_by_name))

    @property
    def _texts(self) -> list[ColumnName]:
        if self.text is None or self.text is True:
            return [1] if self.vector is None else []
        if not (columns := listed(self.text)):
            raise InputError("--text names no column; name at least one")
        return columns

    def text_columns(self) -> list[int]:
        return [self.table.find(column, "--text") for column in self._texts]

    def block_columns(self) -> list[int]:
        return [self.table.find(column, "--block") for column in listed(self.block)]

    def id_column(self) -> int | None:
        return None if self.id is None else self.table.find(self.id, "--id")

    def for_vectors(self) -> tuple[Any, ReadOptions]:
        """A table is opened only once."""
        return (Table(self.table), ReadOptions()) if "table" in vars(self) else (self.source, self.options)


def inputs_of(source: Any, options: Matching, *, may_be_texts: bool = True) -> list[Input]:
    """Collective."""
    reading, against, against_text = ReadOptions.of(options), options.against, options.against_text or options.text
    if may_be_texts and not reading._given():
        source, against = _texts_or_paths(source, options.text), _texts_or_paths(against, against_text)
    own = Input(source, reading, options.text, options.id, options.vector, options.block)
    if against is None:
        return [own]
    reading = replace(reading, encoding=options.against_encoding or reading.encoding)
    block = options.against_block or options.block
    if len(listed(block)) != len(listed(options.block)):
        raise InputError("--against-block needs as many columns as --block has; give one for each")
    return [own, Input(against, reading, against_text, options.against_id or options.id, options.vector, block)]


def tokeniser_of(options: Matching) -> Tokeniser:
    return Tokeniser(options.tokens or TRIGRAMS, options.shingle or 1, options.fold_accents)


def open_sources(
    inputs: list[Input], kind: str, options: Matching, show_text: bool
) -> tuple[list[Source], Names | None]:
    """The rows of one input or two, and the numbers of their blocks if they have any. Collective."""

    def keys(own: Input) -> Splits[Any]:
        columns = own.block_columns()
        return own.table.select(columns).then(lambda rows: block_keys(rows, range(len(columns)), options.fold_accents))

    with costly_lines(BYTES_PER_LETTER):
        blocks = numbered_blocks(Splits.chain(list(map(keys, inputs)))) if listed(options.block) else None
        sources = _open(inputs, kind, tokeniser_of(options), show_text)
    check_side(sum(len(one.names) for one in sources), "the two inputs")
    return sources, blocks


def _texts_or_paths(source: Any, text: Columns) -> Any:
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


def input_kind(given: Input, options: Matching, known: str | None = None) -> str:
    """text, sets, graph or vector."""
    flags = {"text": given.text is not None or given.options.format == "lines" or known == "text"}
    flags |= {name: getattr(options, name, False) for name in ("sets", "graph")} | {"vector": given.vector is not None}
    if len(chosen := [name for name, is_given in flags.items() if is_given]) > 1:
        raise InputError(f"--{chosen[0]} and --{chosen[1]} contradict each other; give one")
    kind = chosen[0] if chosen else "vector" if is_path(given.source) else _kind_of_object(unwrap(given.source)[0])
    if kind in ("sets", "graph") and given.id is not None:
        raise InputError(f"--id does not apply with --{kind}; leave it out")
    for name in ("tokens", "fold_accents", "show_text", "against_text"):
        if kind != "text" and getattr(options, name, None) not in (None, False):
            raise InputError(f"{flag(name)} applies only to a column of text; name that with --text, or leave it out")
    if listed(given.block) and given.text is None and given.vector is None and not known:
        raise InputError("--block applies only to a table with --text or --vector; give one, or leave it out")
    if options.measure == "euclidean" and kind != "vector":
        raise InputError("--measure=euclidean is for vectors; choose another, such as cosine")
    return kind


def _kind_of_object(source: Any) -> str:
    if isinstance(source, Graph) or is_networkx(source) or is_igraph(source):
        return "graph"
    if not is_column(source):
        return "vector"
    cells = (cell.as_py() if hasattr(cell, "as_py") else cell for cell in source)
    first = next((cell for cell in cells if cell is not None), "")
    return "vector" if hasattr(first, "__len__") and not isinstance(first, str) else "text"


def _open(inputs: Sequence[Input], kind: str, tokeniser: Tokeniser, show_text: bool) -> list[Source]:
    """Collective."""
    if kind == "text":
        return from_parsed(
            [parse_texts(i.table, i.text_columns(), i.id_column(), tokeniser, show_text) for i in inputs]
        )
    if kind == "sets":
        return from_parsed([parse_sets(one.source, one.options) for one in inputs])
    if kind == "graph":
        graphs = [open_graph(one.source, one.options, similarity_needs, all_names=len(inputs) > 1) for one in inputs]
        return [from_graph(graph, by_name=len(inputs) > 1) for graph in graphs]
    names, matrices = ("the matrix", "the other matrix"), list[Matrix]()
    with followed_by(similarity_needs):
        for one, name in zip(inputs, names, strict=False):
            wanted = Wanted(_OTHER_USES, one.vector, one.id, matrices[0].column_names if matrices else None)
            matrices.append(open_matrix(*one.for_vectors(), name, wanted=wanted))
    if {matrix.first_index for matrix in matrices} == {0, 1}:  # only one file happens to use the index 0
        matrices = [_from_index_0(matrix) for matrix in matrices]
    width = max(matrix.shape[1] for matrix in matrices)
    if any(matrix.shape[1] < width and matrix.first_index is None for matrix in matrices):
        shapes = " but ".join(f"{matrix.name} has {matrix.shape[1]:,} columns" for matrix in matrices)
        raise InputError(f"{shapes}; vectors can be compared only if they are of one width")
    matrices = [replace(matrix, shape=(matrix.shape[0], width)) for matrix in matrices]
    sources = list(map(from_matrix, matrices))
    for matrix in matrices:
        require_matrix_room(matrix)
    return sources


def _from_index_0(matrix: Matrix) -> Matrix:
    shift = matrix.first_index or 0
    entries = matrix.entries.then(lambda part: replace(part, columns=part.columns + shift))
    return replace(matrix, shape=(matrix.shape[0], matrix.shape[1] + shift), entries=entries)
