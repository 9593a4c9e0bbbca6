"""A tree in words. Thresholds are printed in full, so that a rule means exactly what the model does."""

import math

import numpy as np

from mapfold.data.types.dates import spelled
from mapfold.data.types.inference import DATE
from mapfold.runtime.errors import check_whole
from mapfold.runtime.job import plural
from mapfold.runtime.terminal import printable
from mapfold.trees.models.model_file import Contents
from mapfold.trees.models.tree import LEAF, Tree
from mapfold.trees.options import BOOSTED

_MOST_NAMED = 254


def chosen_tree(contents: Contents, number: int, depth: int | None) -> Tree:
    check_whole("--tree", number, 1, len(contents.trees))
    check_whole("--depth", depth or 0, 0)
    return contents.trees[number - 1]


def condition(contents: Contents, tree: Tree, node: int) -> str:
    """When a row goes left."""
    feature, threshold = contents.features[contents.sources[tree.feature[node]]], float(tree.threshold[node])
    name = feature.label if feature.label.isprintable() else repr(feature.label)
    if (goes_left := contents.left_categories(tree, node)) is not None:
        # If unlisted categories go left, only the others can be named.
        named = [(feature.categories or [])[place] for place in np.flatnonzero(goes_left != goes_left[-1]).tolist()]
        if not named:
            return f"{name} is missing"
        more = f", and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
        test = f"{'not ' * bool(goes_left[-1])}in {{{', '.join(map(repr, named[:_MOST_NAMED]))}{more}}}"
    elif threshold == math.inf:
        return f"{name} is not missing"
    else:
        test = f"<= {spelled(threshold) if feature.type == DATE else repr(threshold).removesuffix('.0')}"
    return f"{name} {test}" + (" or is missing" if contents.missing_goes_left(tree, node) else "")


def verdict(contents: Contents, number: int, node: int) -> str:
    """What a node of that tree says, and from how many rows."""
    tree, classes = contents.trees[number - 1], contents.classes
    value, rows = tree.value[node], plural(int(tree.rows[node]), "row")
    if contents.kind == BOOSTED:
        for_class = f" for {classes[(number - 1) % len(classes) if len(classes) > 2 else -1]!r}" if classes else ""
        return f"{value[0]:+.6g}{for_class} ({rows})"
    return f"{classes[int(value.argmax())]!r} ({value.max():.1%} of {rows})" if classes else f"{value[0]:.10g} ({rows})"


def as_text(contents: Contents, number: int, depth: int | None) -> str:
    tree, lines = chosen_tree(contents, number, depth), []
    pending: list[tuple[int, int | None]] = [(0, 0)]
    while pending:
        level, node = pending.pop()
        if node is None:
            line = "else:"
        elif tree.left[node] == LEAF or level == depth:
            line = verdict(contents, number, node) + (", before further splits" if tree.left[node] != LEAF else "")
        else:
            line = f"if {condition(contents, tree, node)}:"
            pending += [(level + 1, tree.right[node]), (level, None), (level + 1, tree.left[node])]
        lines.append("  " * level + line)
    return printable("\n".join(lines)) + "\n"
