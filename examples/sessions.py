"""Each user's visits in a log, as sessions that end after half an hour's silence.

Usage: mapfold run sessions.py LOGS OUTPUT.csv, where a line of a log is: 2024-05-01T09:30:00 user /page
"""

import sys
from datetime import datetime, timedelta

import mapfold as mf

SILENCE = timedelta(minutes=30)


def visit(place, line):
    if line.strip():
        time, user, page = line.split(maxsplit=2)
        yield user, (datetime.fromisoformat(time), page)


def sessions(user, visits):
    start = last = session = None
    for time, page in visits:
        if start is None or time - last > SILENCE:
            if start is not None:
                yield (user, start), session
            start, session = time, {"landing": page, "pages": 0}
        last = time
        session.update(pages=session["pages"] + 1, seconds=(last - start).total_seconds())
    yield (user, start), session


*logs, output = sys.argv[1:]
found = mf.read_lines(logs).map(visit).collate().sort_values().reduce(sessions)
found.write(output, columns=["user", "start", "landing", "pages", "seconds"])
