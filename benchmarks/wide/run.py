"""Times the contests, and sorts them by their worst ratio."""

import os
import re
import statistics
import sys
from typing import NamedTuple

from benchmarks import page
from benchmarks.harness import DATA, one_core, row, table, timed
from benchmarks.wide import summary
from benchmarks.wide.contests import lines
from benchmarks.wide.inputs import SIZES
from benchmarks.wide.summary import two_digits

_LEAST_SECONDS, _SLOW_SECONDS, _RUNS, _MOST_RUNS = 0.3, 4, 3, 200


class Race(NamedTuple):
    ours: float  # seconds
    ratio: float
    peer: str


def _race(contest):
    """Beside the fastest peer. A first run warms each, and is checked."""
    _, ours = timed(contest.ours)
    first = {}
    for name, call in contest.theirs.items():
        first[name], theirs = timed(call)
        assert contest.agree(ours, theirs), f"{name} has another result"
    our_times, their_times = [], {name: [spent] if spent > _SLOW_SECONDS else [] for name, spent in first.items()}
    while len(our_times) < _RUNS or (sum(our_times) < _LEAST_SECONDS and len(our_times) < _MOST_RUNS):
        our_times.append(timed(contest.ours)[0])
        for name, call in contest.theirs.items():
            if first[name] <= _SLOW_SECONDS and (len(our_times) <= _RUNS or sum(their_times[name]) < _LEAST_SECONDS):
                their_times[name].append(timed(call)[0])
    best, peer = min((statistics.median(times), name) for name, times in their_times.items())
    return Race(statistics.median(our_times), best / statistics.median(our_times), peer)


def _brief(seconds):
    return f"{two_digits(seconds)} s" if seconds >= 0.0995 else f"{two_digits(1000 * seconds)} ms"


def _measured(sizes, wanted=""):
    """By work and interface, a `Race` or None for each size."""
    if not DATA.is_dir():
        sys.exit("the wide benchmark needs ../shared/data")
    found = {}
    for title, interface, make in lines():
        if re.search(wanted, f"{title} {interface}"):
            print(title, interface, file=sys.stderr)
            with one_core():
                found[title, interface] = [contest and _race(contest) for contest in map(make, sizes)]
    return found


def _show(found, sizes):
    table("Work", "Through", "The fastest peer", *sizes)
    for line, races in sorted(found.items(), key=lambda entry: min(race.ratio for race in entry[1] if race)):
        cells = [f"{_brief(race.ours)}, {two_digits(race.ratio)}x" if race else "-" for race in races]
        row(*line, ", ".join(dict.fromkeys(race.peer for race in races if race)), *cells)


def everything():
    """All three sizes. It also makes the summary and its chart."""
    found = _measured(SIZES)
    summary.show(found)
    page.replace_tables("wide.summary", page.lines)
    summary.draw(found, page.PATH.with_name("speed.svg"))
    page.lines.clear()
    _show(found, SIZES)


def quick():
    """The calls on tiny and medium inputs, and the commands on tiny ones. WIDE=pagerank keeps to such lines."""
    wanted = os.environ.get("WIDE", "")
    _show(_measured(SIZES[:1], f"(?=.*{wanted}).*Command$"), SIZES[:1])
    _show(_measured(SIZES[:2], f"^(?=.*{wanted})(?!.*Command$)"), SIZES[:2])
