"""GML: nested lists of keys and values, of which `graph [ node [ id 1 ] edge [ source 1 target 1 ] ]` matter."""

import html
import re
from collections.abc import Iterator
from typing import Any

from mapfold.data.read_options import ReadOptions
from mapfold.io.files import File
from mapfold.io.networks.network import Builder, Network
from mapfold.io.text import whole_text
from mapfold.runtime.errors import InputError

_ITEM = re.compile(r'\s*+(?:#.*+|(\])|(\w++)\s*+(?:(\[)|"([^"]*+)"|([^\s\[\]"]++))|(\S)|\Z)')
_ENTITY = re.compile(r"&#?\w{1,32};")


def read_gml(file: File, options: ReadOptions) -> Network:
    builder, graphs, named_by = Builder(file.path), list[dict[str, str]](), "label"
    for path, values in _lists(file):
        try:
            if path == ["graph", "edge"]:
                source, target = values.pop("source"), values.pop("target")
                builder.add_edge(source, target, {key: values[key] for key in values if key not in ("id", "key")})
            elif path == ["graph", "node"]:
                builder.add_node(values["id"], values)
        except KeyError as error:
            raise InputError(f"{file.path}: one {path[1]} has no {error.args[0]}; correct the file") from None
        if path == ["graph"]:
            graphs.append(values)
        elif not path and values.get("Creator", "").startswith("igraph"):
            named_by = "name" if any("name" in own for own in builder.node_attributes.values()) else named_by
    if len(graphs) != 1:
        raise InputError(f"{file.path} holds {len(graphs):,} graphs in GML; save one alone, or check --format")
    directed = graphs[0].get("directed", "0") != "0"
    builder.undirected = [not directed] * len(builder.undirected)
    return builder.finish(options, directed, named_by)


def _lists(file: File) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Each list as it closes: the keys that lead to it, and its plain values. The whole file comes last."""
    text, path, values = whole_text(file), list[str](), [dict[str, str]()]
    for item in _ITEM.finditer(text):
        closing, key, opening, quoted, bare, stray = item.groups()
        if opening:
            path.append(key)
            values.append({})
        elif key:
            values[-1][key] = bare or _ENTITY.sub(lambda entity: html.unescape(entity[0]), quoted)
        elif stray or (closing and not path):
            line = text.count("\n", 0, item.end()) + 1
            raise InputError(
                f"{file.path}, line {line:,} is not GML, or the file is truncated; correct it, or check --format"
            )
        elif closing:
            yield path, values.pop()
            path.pop()
    if path:
        raise InputError(f"{file.path} ends inside its {path[-1]}: it is truncated; fetch or write it again")
    yield path, values[0]
