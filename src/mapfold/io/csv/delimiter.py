"""Chooses the delimiter of a text table: the one that gives most rows the same number of cells."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from mapfold.data.read_options import BLANKS
from mapfold.data.types.numbers import is_number
from mapfold.io.csv.cells import records
from mapfold.runtime.errors import InputError

NAMES = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", BLANKS: "blank"}
_TRIAL_ROWS = 100


@dataclass(frozen=True)
class _Trial:
    delimiter: str
    rows: list[list[str]]
    width: int
    fit: float  # the share of rows with that width


def usual_width(rows: list[list[str]]) -> int:
    """The commonest number of cells; of equally common ones the largest, since titles and cut rows are short."""
    return max(Counter(map(len, rows)).items(), key=lambda entry: entry[::-1], default=(0, 0))[0]


def choose_delimiter(text: str, path: str, quoting: str, *, blanks: bool) -> str:
    """`blanks`: whether runs of blanks may be it. A file of one column gets a tab, which splits nothing."""
    trials = {mark: _try(text, mark, quoting) for mark in NAMES if mark in text or (mark == BLANKS and "\t" in text)}
    by_blanks = trials.pop(BLANKS, None) if blanks else None
    trials.pop(BLANKS, None)
    fitting = [trial for trial in trials.values() if trial.fit > 0]
    if by_blanks and by_blanks.fit > 0 and all(_blanks_beat(by_blanks, trial) for trial in fitting):
        return BLANKS
    best = [trial for trial in fitting if trial.fit == max(other.fit for other in fitting)]
    if any(trial.delimiter != "," and _commas_are_in_numbers(trial) for trial in best):
        best = [trial for trial in best if trial.delimiter != ","]
    if len(best) > 1 and best[0].delimiter != "\t":
        raise InputError(
            f"{path}: both {NAMES[best[0].delimiter]}s and {NAMES[best[1].delimiter]}s could separate its columns; "
            "say which with --delimiter"
        )
    return best[0].delimiter if best else "\t"


def _try(text: str, delimiter: str, quoting: str) -> _Trial:
    found = list(islice(records(text, delimiter, quoting), _TRIAL_ROWS))
    rows = [record.cells for record in found]
    width = usual_width([row for row in rows if len(row) > 1])
    fitting = sum(len(record.cells) == width and not record.misquoted for record in found)
    # A mark that few lines hold is part of their text. In a very short file, the rest may be titles.
    fit = fitting / len(rows) if rows and (fitting * 4 >= len(rows) or len(rows) < 12) else 0
    return _Trial(delimiter, rows, width, fit)


def _blanks_beat(blanks: _Trial, other: _Trial) -> bool:
    """Names hold blanks more often than they hold commas, so blanks need a reason to win."""
    if other.delimiter == "," and _commas_are_in_numbers(blanks):
        return blanks.fit >= other.fit or other.fit < 1
    if other.delimiter == "\t":
        numbers = all(is_number(cell) for row in blanks.rows[1:] or blanks.rows for cell in row)
        padded = all("" in row[:-1] for row in other.rows)
        if blanks.fit == 1 and ((numbers and blanks.width > other.width) or padded or other.fit < 1):
            return True
    return other.fit < 0.5 <= blanks.fit and blanks.fit > 2 * other.fit


def _commas_are_in_numbers(trial: _Trial) -> bool:
    with_comma = [cell for row in trial.rows if len(row) == trial.width for cell in row if "," in cell]
    return trial.fit >= 0.5 and all(is_number(cell) and re.search(r",\d", cell) for cell in with_comma)
