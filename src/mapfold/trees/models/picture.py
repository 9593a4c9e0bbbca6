"""The top levels of a tree as SVG, from left to right, so that a long rule needs only a wide box."""

import textwrap

from mapfold.results.report.charts import safe
from mapfold.runtime.errors import check_whole
from mapfold.trees.models.model_file import Contents
from mapfold.trees.models.rules import chosen_tree, condition, verdict
from mapfold.trees.models.tree import LEAF

_DEPTH, _MOST_DEPTH = 3, 8
_LETTERS, _LETTER, _LINE, _PAD, _GAP = 30, 7.3, 16, 8, 44
_WIDTH = _LETTERS * _LETTER + 2 * _PAD


def picture(contents: Contents, number: int, depth: int | None) -> str:
    tree, depth = chosen_tree(contents, number, depth), _DEPTH if depth is None else depth
    check_whole("--depth of a picture", depth, 0, _MOST_DEPTH)
    shapes: list[str] = []
    floors = [float(_PAD)] * (depth + 1)  # by level, where the next box may start

    def draw(node: int, level: int) -> float:
        """Returns the height of the box's middle."""
        is_split, left = tree.left[node] != LEAF and level < depth, _PAD + level * (_WIDTH + _GAP)
        text = condition(contents, tree, node) if is_split else verdict(contents, number, node)
        lines = textwrap.wrap(text + (", ..." if not is_split and tree.left[node] != LEAF else ""), _LETTERS)
        height = len(lines) * _LINE + _PAD
        ends = [draw(child[node], level + 1) for child in (tree.left, tree.right)] if is_split else []
        top = max(sum(ends) / 2 - height / 2, floors[level]) if ends else max(floors)
        floors[level], middle = top + height + _PAD, top + height / 2
        for end, word in zip(ends, ("yes", "no"), strict=False):
            shapes.append(f'<path d="M{left + _WIDTH:g} {middle:g}h10V{end:g}h{_GAP - 10}" fill="none" stroke="#667"/>')
            shapes.append(f'<text x="{left + _WIDTH + 15:g}" y="{end - 4:g}" fill="#556">{word}</text>')
        box = f'x="{left:g}" y="{top:g}" width="{_WIDTH:g}" height="{height}"'
        shapes.append(f'<rect {box} rx="4" fill="{"#e8eefa" if is_split else "#e6f4e6"}" stroke="#667"/>')
        for row, line in enumerate(lines, 1):
            shapes.append(f'<text x="{left + _PAD:g}" y="{top + row * _LINE:g}">{safe(line)}</text>')
        return middle

    draw(0, 0)
    levels = sum(floor > _PAD for floor in floors)
    size = f"{levels * (_WIDTH + _GAP) - _GAP + 2 * _PAD:g}", f"{max(floors):g}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}" height="{size[1]}" viewBox="0 0 {" ".join(size)}" '
        'font-family="monospace" font-size="12">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
