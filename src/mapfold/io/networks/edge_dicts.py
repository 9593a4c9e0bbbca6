"""Lists of edges as NetworkX writes them by default: two nodes and a dict, such as `a b {'length': 4}`."""

import ast
import re
from functools import lru_cache
from typing import Any

from mapfold.data.read_options import ReadOptions
from mapfold.data.types.numbers import shown
from mapfold.io.files import File
from mapfold.io.networks.network import Builder, Network
from mapfold.io.text import first_lines
from mapfold.runtime.errors import InputError

_LINE = re.compile(r"(.*?)([ \t,;|])(\{(?:['\"].*)?\})\s*")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_NOT_FINITE = re.compile(r"(?<=: )(-?inf|nan)(?=[,}])")


def read_edge_dicts(file: File, options: ReadOptions) -> Network:
    builder = Builder(file.path)
    for line in first_lines(file):
        found = _LINE.fullmatch(line.text)
        if not found and (not line.text.strip() or line.text.startswith("#")):
            continue
        place = f"{file.path}, line {line.number:,}"
        if not found or (attributes := _attributes(found[3])) is None:
            raise InputError(f"{place}: expected two nodes and a dict of plain values, not {shown(line.text.strip())}")
        if len(ends := found[1].split(found[2])) != 2:
            raise InputError(
                f"{place}: {shown(found[1])} is not two names; if names hold the delimiter, save the graph as GraphML"
            )
        builder.add_edge(ends[0], ends[1], attributes)
    return builder.finish(options, None)


@lru_cache(1 << 12)
def _attributes(text: str) -> dict[Any, Any] | None:
    try:
        found = ast.literal_eval(_NOT_FINITE.sub(r"'\1'", _NUMPY_SCALAR.sub(r"\1", text)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return found if isinstance(found, dict) else None
