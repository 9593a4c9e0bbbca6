"""A run as one HTML page that needs nothing else: where its time and bytes went, and a picture of its result."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mapfold.results.atomic import whole_file
from mapfold.results.report import charts
from mapfold.results.report.charts import safe
from mapfold.runtime.job import plural
from mapfold.runtime.settings import format_size

_MOST_RANKS_SHOWN = 64
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 800px; margin: 2em auto; padding: 0 1em; color: #1a1a1a }
h1 { font: bold 1.1em monospace } h2 { font-size: 1.1em; margin-top: 1.8em } h1, li { overflow-wrap: anywhere }
svg { max-width: 100%; height: auto } table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: 2px 12px; text-align: right; border-bottom: 1px solid #ddd } tr > :first-child { text-align: left }
"""


def write_report(
    path: str | os.PathLike[str], title: str, stats: Mapping[str, Any], figures: Iterable[tuple[str, str]]
) -> None:
    with whole_file(os.path.expanduser(os.fspath(path))) as file:
        file.write(page(title, [*_summary(stats), *figures, *_dissection(stats)]).encode(errors="replace"))


def page(title: str, sections: Iterable[tuple[str, str]]) -> str:
    """A section is a heading, which is text, and its HTML."""
    body = "\n".join(f"<h2>{safe(heading)}</h2>\n{content}" for heading, content in sections)
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>{safe(title)}</title><style>{_STYLE}</style>\n<h1>{safe(title)}</h1>\n{body}\n</html>\n"
    )


def html_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = (
        "".join(f"<{tag}>{safe(cell)}</{tag}>" for cell in row)
        for tag, row in [("th", header), *(("td", r) for r in rows)]
    )
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def summary_lines(stats: Mapping[str, Any]) -> list[str]:
    facts = [
        f"{stats['method'] or 'done'} in {stats['seconds']:.2f} s",
        f"{plural(stats['ranks'], 'rank')} of {plural(stats['threads'], 'thread')}",
        stats["ranks"] > 1 and f"{format_size(stats['bytes_sent'])} sent",
        stats["bytes_spilled"] and f"{format_size(stats['bytes_spilled'])} spilled",
        stats["tasks_restored"] and f"{plural(stats['tasks_restored'], 'task')} restored",
    ]
    counters = (f"{name}: {total:,}" for name, total in stats["counters"].items())
    notes = (line for line in stats["notes"] if line not in stats["warnings"])
    return [*notes, *counters, *warning_lines(stats), ", ".join(filter(None, facts))]


def warning_lines(stats: Mapping[str, Any]) -> list[str]:
    return [f"warning: {line}" for line in stats["warnings"]]


def _summary(stats: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [("The run", "<ul>" + "".join(f"<li>{safe(line)}</li>" for line in summary_lines(stats)) + "</ul>")]


def _dissection(stats: Mapping[str, Any]) -> list[tuple[str, str]]:
    phases, shown = stats["phases"], slice(0, None, -(-stats["ranks"] // _MOST_RANKS_SHOWN))
    labels = [f"rank {rank}" for rank in range(stats["ranks"])][shown]

    def by_rank(measure: str, show: Any) -> str:
        parts = {name: own[measure][shown] for name, own in phases.items()}
        return charts.bars(labels, parts, [show(sum(values)) for values in zip(*parts.values(), strict=True)])

    def row(name: str, own: Mapping[str, list[float]]) -> list[str]:
        work = next((own[measure] for measure in ("steps", "tasks_run") if any(own[measure])), None)
        imbalance = f"{max(work) * len(work) / sum(work):.2f}" if work else ""
        sizes = (format_size(sum(own[measure])) for measure in ("bytes_sent", "bytes_spilled"))
        return [name, f"{max(own['seconds']):.3f}", f"{sum(own['tasks_run']):,}", *sizes, imbalance]

    legend = (
        "<p>Imbalance is the greatest work over the mean: in steps if those are counted, or else in tasks. "
        'The phase "other" includes the loading of libraries.</p>'
    )
    table = html_table(("Phase", "Seconds", "Tasks", "Sent", "Spilled", "Imbalance"), map(row, phases, phases.values()))
    sizes = [
        (f"Bytes {verb}", by_rank(f"bytes_{verb}", format_size))
        for verb in ("sent", "spilled")
        if stats[f"bytes_{verb}"]
    ]
    return [("Time, with waiting", by_rank("seconds", "{:.2f} s".format)), *sizes, ("By phase", table + legend)]
