"""The reader's options: what a file may leave open."""

import codecs
import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

from mapfold.runtime.errors import InputError, check_choice, check_whole

#: Stands for runs of spaces and tabs.
BLANKS = " "
#: How a quoted cell holds a quote: doubled or after a backslash. With none, a quote is a character like any other.
DOUBLE, BACKSLASH, NO_QUOTING = QUOTINGS = ("double", "backslash", "none")
#: A name (letter case and surrounding blanks aside), or a position from 1.
ColumnName = str | int

_DELIMITER_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "bar": "|",
    "pipe": "|",
    "tab": "\t",
    "\\t": "\t",
    "space": BLANKS,
    "blank": BLANKS,
    "blanks": BLANKS,
}


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    sheet: str | None = None
    quoting: str | None = None
    # For dates:
    dates: str | None = None
    first_year: int | None = None
    timezone: str | None = None
    # For graphs:
    directed: bool | None = None
    source_column: ColumnName | None = None
    target_column: ColumnName | None = None
    weight_column: ColumnName | None = None
    unweighted: bool = False
    default_weight: float | None = None
    no_edge: float | None = None
    node_names: str | None = None
    ignore_case: bool = False
    nodes: Any = None

    def refuse_for(self, what: str, *, allowed: tuple[str, ...] = ()) -> None:
        """An option that would be ignored is more likely a misunderstanding than a wish."""
        for field in fields(self):
            if field.name not in allowed and getattr(self, field.name) is not field.default:
                flag = "undirected" if self.directed is False and field.name == "directed" else field.name
                raise InputError(f"--{flag.replace('_', '-')} does not apply to {what}; leave it out")


TABLE_OPTIONS = ("format", "encoding", "delimiter", "decimal", "quoting", "skip_rows", "header")
DATE_OPTIONS = ("dates", "first_year", "timezone")
_NAMES = frozenset(field.name for field in fields(ReadOptions)) | {"undirected", "no_header"}


def separate(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A job's keyword arguments, as those for the reader and the rest."""
    return {k: v for k, v in options.items() if k in _NAMES}, {k: v for k, v in options.items() if k not in _NAMES}


def read_options(given: dict[str, Any]) -> ReadOptions:
    chosen = {name: value for name, value in given.items() if value is not None}
    for negative, positive in (("undirected", "directed"), ("no_header", "header")):
        if negative in chosen:
            opposite = not chosen.pop(negative)
            if chosen.setdefault(positive, opposite) != opposite:
                raise InputError(f"--{positive} and --{negative.replace('_', '-')} contradict each other; give one")
    if chosen.get("unweighted") and "weight_column" in chosen:
        raise InputError("--unweighted and --weight-column contradict each other; give one")
    if "delimiter" in chosen:
        chosen["delimiter"] = _delimiter(chosen["delimiter"])
    if "decimal" in chosen:
        chosen["decimal"] = {"comma": ",", "point": ".", "dot": "."}.get(chosen["decimal"], chosen["decimal"])
        check_choice("--decimal", chosen["decimal"], (".", ",", "point", "comma"))
    check_choice("--dates", chosen.get("dates", "dmy"), ("dmy", "mdy", "ymd"))
    check_choice("--quoting", chosen.get("quoting", DOUBLE), QUOTINGS)
    check_whole("--first-year", chosen.get("first_year", 1930), 1000, 9000)
    if "timezone" in chosen:
        _check_timezone(chosen["timezone"])
    if not isinstance(weight := chosen.get("default_weight", 1), Real) or not float(weight) > -math.inf:
        raise InputError(f"--default-weight must be a number, not {weight!r}")
    if "skip_rows" in chosen:
        check_whole("--skip-rows", chosen["skip_rows"], 0)
    if "no_edge" in chosen:
        check_choice("--no-edge", str(chosen["no_edge"]).removesuffix(".0"), ("0", "inf"))
        chosen["no_edge"] = float(chosen["no_edge"])
    if "encoding" in chosen:
        chosen["encoding"] = _encoding(chosen["encoding"])
    return ReadOptions(**chosen)


def _delimiter(given: str) -> str:
    delimiter = _DELIMITER_NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise InputError(f"--delimiter takes one ASCII character, or comma, semicolon, tab, bar or blanks: {given!r}")
    return delimiter


def _check_timezone(given: str) -> None:
    try:
        ZoneInfo(given)
    except (KeyError, ValueError, TypeError, OSError):
        raise InputError(f"--timezone {given!r} is not known; give a name such as Europe/Paris or UTC") from None


def _encoding(given: str) -> str | None:
    """None for UTF-8, which needs no conversion."""
    try:
        "a".encode(given)
    except LookupError:
        raise InputError(f"--encoding {given!r} is not known; try latin-1, cp1252 or utf-16") from None
    name = codecs.lookup(given).name
    return None if name in ("utf-8", "utf-8-sig") else name
