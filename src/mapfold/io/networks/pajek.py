"""Pajek's networks: `*Vertices N` with their labels, then sections of arcs, which are directed, and edges."""

import re

from mapfold.data.needs import require_nodes
from mapfold.data.read_options import ReadOptions
from mapfold.data.types.numbers import is_number, shown
from mapfold.io.files import File
from mapfold.io.formats.size_line import sizes
from mapfold.io.networks.network import Builder, Network
from mapfold.io.text import Line, first_lines
from mapfold.runtime.errors import InputError

_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"|(\S+)')
_SECTIONS = ("*arcs", "*edges", "*arcslist", "*edgeslist", "*matrix")
_NODE_BYTES = 400


def read_pajek(file: File, options: ReadOptions) -> Network:
    builder, section, row, is_two_mode = Builder(file.path), "", 0, False

    def fault(line: Line, expected: str) -> InputError:
        found = shown(line.text.strip())
        return InputError(f"{file.path}, line {line.number:,}: expected {expected}, but found {found}; correct it")

    def vertex(word: str) -> int:
        if not (word.isdecimal() and len(word) < 19 and int(word) in builder.places):
            raise fault(line, f"a vertex from 1 to {len(builder.places):,}")
        return int(word)

    for line in first_lines(file):
        words = _words(line.text)
        if not words or words[0].startswith("%") or words[0].lower() == "*network":
            continue
        if words[0].lower() == "*vertices" and not section:
            section, count = "*vertices", sizes(file, line, words[1:], range(1, 3), "'*Vertices N'")[0]
            require_nodes(file.path, _NODE_BYTES * count, count)
            builder.places = {number + 1: number for number in range(count)}
            is_two_mode = len(words) > 2
        elif words[0].startswith("*") or not section:
            if not section or words[0].lower() not in _SECTIONS or (words[0].lower() == "*matrix" and is_two_mode):
                raise fault(line, "one network: *Vertices, and then *Arcs, *Edges, their lists or a square *Matrix")
            section, row = words[0].lower(), 0
        elif section == "*vertices":
            builder.add_node(vertex(words[0]), {"label": words[1]} if words[1:] else None)
        elif section.endswith("list"):
            for word in words[1:]:
                builder.add_edge(vertex(words[0]), vertex(word), {}, section == "*edgeslist")
        elif section == "*matrix":
            if len(words) != len(builder.places):
                raise fault(line, f"a row of {len(builder.places):,} numbers")
            _add_row(builder, vertex(str(row := row + 1)), words)
        else:
            if len(words) < 2:
                raise fault(line, "two vertices")
            weight = {"weight": words[2]} if words[2:] and is_number(words[2]) else {}
            builder.add_edge(vertex(words[0]), vertex(words[1]), weight, section == "*edges")
    if section in ("", "*vertices"):
        raise InputError(f"{file.path} has no *Arcs or *Edges: it is empty or truncated; fetch or write it again")
    defaults = {"weight": "1"} if any(builder.attributes) else {}
    return builder.finish(options, section.startswith("*arcs"), "label", defaults)


def _words(line: str) -> list[str]:
    if '"' not in line:
        return line.split()
    return [bare or quoted.replace('\\"', '"').replace("&#34;", '"') for quoted, bare in _WORD.findall(line)]


def _add_row(builder: Builder, source: int, cells: list[str]) -> None:
    for target, cell in enumerate(cells, 1):
        if cell.strip("0.-"):
            builder.add_edge(source, target, {"weight": cell})
