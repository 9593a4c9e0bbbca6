"""Times the contests, and sorts them by their worst ratio. `WIDE=pagerank` keeps to the lines that have that text."""

import os
import re
import statistics
import sys

from benchmarks.harness import DATA, one_core, ratio, row, table, timed
from benchmarks.wide.contests import lines
from benchmarks.wide.inputs import SIZES

_LEAST_SECONDS, _SLOW_SECONDS, _RUNS, _MOST_RUNS = 0.3, 4, 3, 200


def _race(contest):
    """Mapfold's median time, and the fastest peer's with its name. A first run warms each, and is checked."""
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
    return statistics.median(our_times), *min((statistics.median(times), name) for name, times in their_times.items())


def _brief(seconds):
    return f"{seconds:.2g} s" if seconds >= 0.0995 else f"{1000 * seconds:.2g} ms"


def _measure(sizes):
    if not DATA.is_dir():
        sys.exit("the wide benchmark needs ../shared/data")
    rows = []
    for title, interface, make in lines():
        if not re.search(os.environ.get("WIDE", ""), f"{title} {interface}"):
            continue
        with one_core():
            races = [contest and _race(contest) for contest in map(make, sizes)]
        cells = [f"{_brief(one[0])}, {ratio(one[1] / one[0])}" if one else "-" for one in races]
        names = ", ".join(dict.fromkeys(one[2] for one in races if one))
        rows.append((min(one[1] / one[0] for one in races if one), title, interface, names, *cells))
        print(*rows[-1][1:], sep="; ", file=sys.stderr)
    table("Work", "Through", "The fastest peer", *sizes)
    for _, *cells in sorted(rows):
        row(*cells)


def everything():
    """All three sizes."""
    _measure(SIZES)


def quick():
    """The tiny and the medium inputs. It leaves the manual as it is."""
    _measure(SIZES[:2])
