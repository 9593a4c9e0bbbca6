"""Cytoscape's SIF: on each line a node, a relation and the nodes that it leads to, or a node alone."""

from mapfold.data.read_options import ReadOptions
from mapfold.io.files import File
from mapfold.io.networks.network import Builder, Network
from mapfold.io.text import whole_text
from mapfold.runtime.errors import InputError


def read_sif(file: File, options: ReadOptions) -> Network:
    """A file with any tab is divided by tabs alone, so that its names may hold blanks."""
    builder, text = Builder(file.path), whole_text(file)
    delimiter = "\t" if "\t" in text else None
    for number, line in enumerate(text.splitlines(), 1):
        words = list(filter(None, map(str.strip, line.split(delimiter))))
        if len(words) == 2:
            raise InputError(f"{file.path}, line {number:,}: expected a node, a relation and a node; correct the line")
        if words:
            builder.add_node(words[0])
        for target in words[2:]:
            builder.add_edge(words[0], target, {})
    return builder.finish(options, None)
