"""Plain charts as SVG. Every label is escaped, since any may be a user's text."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from mapfold.runtime.terminal import printable

_WIDTH, _LABELS, _ROW = 760, 190, 22
_LONGEST_LABEL = 26
_LABELLED_EDGES, _BINS_PER_LABEL = 8, 5
#: The first four are for the paper's stages, and can be told apart without seeing red from green.
_COLOURS = (
    "#56b4e9",
    "#009e73",
    "#d55e00",
    "#0072b2",
    "#e69f00",
    "#cc79a7",
    "#8c6d31",
    "#7b4173",
    "#b5cf6b",
    "#393b79",
    "#e7cb94",
)
_STAGES = ("read", "map", "collate", "reduce")


def safe(text: object) -> str:
    return escape(printable(str(text)))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 or value == round(value) else f"{value:.3g}"


def bars(labels: Sequence[object], parts: Mapping[str, Sequence[float]], totals: Sequence[str] | None = None) -> str:
    """A bar for each label, made of the parts. Several parts get a legend. `totals` are written at the bars' ends."""
    sums = [sum(values) for values in zip(*parts.values(), strict=True)]
    scale, shapes = (_WIDTH - _LABELS - 90) / (max(map(abs, sums), default=0) or 1), []
    others = [name for name in parts if name not in _STAGES]
    colours = dict(zip(_STAGES, _COLOURS, strict=False)) | {n: _COLOURS[4 + i % 7] for i, n in enumerate(others)}
    for row, label in enumerate(map(str, labels)):
        left, top = float(_LABELS), row * _ROW
        short = label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"
        shapes.append(_text(left - 8, top + 15, short, "end", label))
        for name, values in parts.items():
            colour = colours[name] if len(parts) > 1 else _COLOURS[3]
            shapes.append(
                _box(left, top + 3, abs(values[row]) * scale, _ROW - 6, colour, f"{name}: {number(values[row])}")
            )
            left += abs(values[row]) * scale
        shapes.append(_text(left + 6, top + 15, totals[row] if totals else number(sums[row])))
    legend = [name for name, values in parts.items() if any(values)] if len(parts) > 1 else []
    for place, name in enumerate(legend):
        left, top = _LABELS + place % 5 * 110, (len(labels) + place // 5) * _ROW + 10
        shapes += [_box(left, top, 12, 12, colours[name], name), _text(left + 17, top + 11, name)]
    return _svg((len(labels) + -(-len(legend) // 5)) * _ROW + 10, shapes)


def round_edges(least: float, greatest: float) -> list[float]:
    """Bins that cover the values, and whose labelled edges are round numbers."""
    gap = max(greatest / _LABELLED_EDGES - least / _LABELLED_EDGES, abs(greatest) * 1e-6, 1e-300)
    power = 10.0 ** math.floor(math.log10(gap))
    gap = next((power * factor for factor in (1, 2, 2.5, 5) if power * factor >= gap), power * 10)
    first = math.floor(least / gap)
    last = max(math.ceil(greatest / gap), first + 1)
    edges = [place / _BINS_PER_LABEL * gap for place in range(first * _BINS_PER_LABEL, last * _BINS_PER_LABEL + 1)]
    return [min(edges[0], least), *edges[1:-1], max(edges[-1], greatest)]


def histogram(edges: Sequence[float], counts: Sequence[float]) -> str:
    """The bars show shares of the whole."""
    height, left, step = 180, 60, (_WIDTH - 100) / len(counts)
    most, total = max(counts) or 1, sum(counts) or 1
    shapes = [_text(left - 6, 14, f"{most / total:.1%}", "end"), _text(left - 6, height + 4, "0%", "end")]
    for place, count in enumerate(counts):
        tall, title = (
            count / most * (height - 6),
            f"{edges[place]:,.9g} to {edges[place + 1]:,.9g}: {count / total:.2%}",
        )
        shapes.append(_box(left + place * step, height + 4 - tall, step - 1, tall, _COLOURS[3], title))
    is_whole = all(edge % 1 == 0.5 for edge in edges)
    for place in range(0, len(counts) + (not is_whole), -(-len(counts) // 10) if is_whole else _BINS_PER_LABEL):
        shapes.append(
            _text(left + (place + is_whole / 2) * step, height + 20, f"{edges[place] + is_whole / 2:,.9g}", "middle")
        )
    return _svg(height + 28, shapes)


def lines(series: Mapping[str, Sequence[float]]) -> str:
    """A line for each series, over the places of its values from 1."""
    height, left, count = 200, 70, max(map(len, series.values()))
    least, most = (pick(value for values in series.values() for value in values) for pick in (min, max))
    across, up = (_WIDTH - left - 30) / max(count - 1, 1), (height - 10) / ((most - least) or 1)
    shapes = [_text(left - 6, 14, f"{most:.4g}", "end"), _text(left - 6, height + 4, f"{least:.4g}", "end")]
    shapes += [_text(left + (place - 1) * across, height + 20, f"{place:,}", "middle") for place in sorted({1, count})]
    shapes.append(f'<path d="M{left} 10V{height}H{_WIDTH - 30}" fill="none" stroke="#99a"/>')
    for place, (name, values) in enumerate(series.items()):
        points = " ".join(
            f"{left + at * across:.1f},{height - (value - least) * up:.1f}" for at, value in enumerate(values)
        )
        colour = _COLOURS[3 - place % 4]
        shapes.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes += [
            _box(_WIDTH - 130, 10 + place * _ROW, 12, 12, colour, name),
            _text(_WIDTH - 113, 21 + place * _ROW, name),
        ]
    return _svg(height + 28, shapes)


def _text(x: float, y: float, text: object, anchor: str = "start", title: str = "") -> str:
    hint = f"<title>{safe(title)}</title>" if title and title != text else ""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{safe(text)}{hint}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str, title: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{colour}"><title>{safe(title)}</title></rect>'


def _svg(height: int, shapes: list[str]) -> str:
    size = f'width="{_WIDTH}" viewBox="0 0 {_WIDTH} {height}"'
    return f'<svg role="img" {size} font-family="sans-serif" font-size="12">{"".join(shapes)}</svg>'
