"""`mapfold similar`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import GRAPH, OUTPUT, group, shares
from mapfold.cli.shell import produce

_WANTED = group(
    "What to find",
    ("threshold", float, "--threshold", "T", "Every pair that is at least this similar."),
    ("top", int, "--top", "K", "Each row's best K matches."),
    ("measure", str, "--measure", "NAME", "cosine, dot, jaccard, dice or overlap. Default: cosine; jaccard for sets."),
    ("against", list[str], "--against", "INPUT", "A second input: pairs join a row of each."),
    ("groups", bool, "--groups", None, "Each row with the first row of its connected group, in place of pairs."),
    ("method", str, "--method", "auto|outer", "outer scores every two rows that share a feature."),
)
_KINDS = group(
    "What the rows are",
    ("text", list[str], "--text", "COLUMN", "Compare this column of a table. Repeat it to join several."),
    ("tokens", str, "--tokens", "trigrams|words", "What a text consists of. Default: trigrams."),
    ("vector", str, "--vector", "COLUMN", "Compare this column of lists of numbers."),
    ("id", str, "--id", "COLUMN", "Name rows by this column. Default: their position from 0."),
    ("show_text", bool, "--show-text", None, "Put both texts beside each pair."),
    ("sets", bool, "--sets", None, "Each line is a set of items."),
    ("graph", bool, "--graph", None, "Compare nodes by their out-neighbours."),
    ("against_text", list[str], "--against-text", "COLUMN", "If the second input has another name for it."),
    ("against_id", str, "--against-id", "COLUMN", "If the second input has another name for it."),
    ("against_encoding", str, "--against-encoding", "NAME", "If the second input has another."),
)


@shares(_WANTED, _KINDS, OUTPUT, GRAPH)
def similar(
    source: Annotated[
        list[str], typer.Argument(metavar="INPUT", help="A table, sets, a graph, or a matrix of vectors.")
    ],
    **options: Any,
) -> None:
    """Pairs of texts, sets, nodes or vectors that are alike.

    Example: mapfold similar firms.csv --text name --threshold 0.8 --show-text -o pairs.csv
    """
    options["method"] = options["method"] or "auto"
    inputs, options["against"] = (
        [*source, *(options["against"] or ())],
        options["against"] and _paths(options["against"]),
    )
    produce(lambda **rest: mf.similar(_paths(source), **rest), inputs, options)


def _paths(names: list[str]) -> str | list[Path]:
    """A list of strings could be taken for texts."""
    return names[0] if len(names) == 1 else list(map(Path, names))
