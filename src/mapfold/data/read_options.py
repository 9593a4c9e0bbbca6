"""The reader's options: what a file may leave open. A job's options class takes the groups that apply to it."""

import codecs
import math
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.flags import flag
from mapfold.runtime.options import Option, OptionGroup, Options

#: Stands for runs of spaces and tabs.
BLANKS = " "
#: How a quoted cell holds a quote: doubled or after a backslash. With none, a quote is a character like any other.
DOUBLE, BACKSLASH, NO_QUOTING = QUOTINGS = ("double", "backslash", "none")
#: A name (letter case and surrounding blanks aside), or a position from 1.
ColumnName = str | int
#: One column or several.
Columns = ColumnName | Iterable[ColumnName] | None

#: How to read 03/04/21.
DATE_ORDERS = ("dmy", "mdy", "ymd")
LISTED = "a file with one name a line or, in Python, a list"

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


def listed(columns: Columns) -> list[ColumnName]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)


def input_option(metavar: str, in_python: str = "") -> Option:
    meaning = "A file, a folder, a glob, or - for a pipe." + (in_python and f" In Python, also {in_python}.")
    return Option(meaning, metavar, repeats=True, is_input=True)


def column_option(meaning: str, *, repeats: bool = False) -> Option:
    """The columns that were read show in the input's checksum."""
    several = " There may be several." if repeats else ""
    return Option(
        f"{meaning}: a column's name, or its position from 1.{several}", "COLUMN", repeats=repeats, decides=False
    )


GRAPH_INPUT = input_option("GRAPH", "a Graph, a table or a result of edges, a matrix, or a NetworkX or igraph graph")
TABLE_INPUT = input_option("TABLE", "a Table, a data frame, an array, a result or Pairs")


class TextReading(OptionGroup, section="Reading"):
    _: KW_ONLY
    encoding: Annotated[str | None, Option("Such as latin-1 or utf-16. Default: UTF-8.", "NAME")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoding is not None:
            self._settle(encoding=_encoding(self.encoding))


class FileReading(TextReading, section="Reading"):
    _: KW_ONLY
    format: Annotated[str | None, Option("The format, where the file's name does not give it.", "NAME")] = None


class TableReading(FileReading, section="Reading"):
    _: KW_ONLY
    delimiter: Annotated[str | None, Option("One character, or comma, semicolon, tab, bar or blanks.", "MARK")] = None
    decimal: Annotated[str | None, Option("The decimal mark: point or comma.", "MARK")] = None
    quoting: Annotated[str | None, Option("How a quoted cell holds a quote.", choices=QUOTINGS)] = None
    skip_rows: Annotated[int | None, Option("Lines to skip at the top of each file.", least=0)] = None
    sheet: Annotated[str | None, Option("The sheet to read, of a workbook that has several.", "NAME")] = None
    header: Annotated[bool | None, Option("Whether the first row names the columns.", flag="--header/--no-header")] = (
        None
    )
    no_header: Annotated[bool | None, Option("The opposite of header.", flag="")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _settle_opposites(self, "header", "no_header")
        if self.delimiter is not None:
            self._settle(delimiter=_delimiter(self.delimiter))
        if self.decimal is not None:
            self._settle(decimal={"comma": ",", "point": ".", "dot": "."}.get(self.decimal, self.decimal))
            check_choice("--decimal", self.decimal, (".", ",", "point", "comma"))


class DateReading(OptionGroup, section="Reading"):
    _: KW_ONLY
    dates: Annotated[str | None, Option("The order of day, month and year in 03/04/21.", choices=DATE_ORDERS)] = None
    first_year: Annotated[
        int | None, Option("The earliest year that two digits can mean.", "YEAR", least=1000, most=9000)
    ] = None
    timezone: Annotated[str | None, Option("The zone of times that have none, such as Europe/Paris.", "ZONE")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.timezone is not None:
            _check_timezone(self.timezone)


class GraphReading(TableReading, section="Reading a graph"):
    _: KW_ONLY
    directed: Annotated[bool | None, Option("Edges lead one way.")] = None
    undirected: Annotated[bool | None, Option("Edges lead both ways.")] = None
    source_column: Annotated[ColumnName | None, column_option("Where an edge starts")] = None
    target_column: Annotated[ColumnName | None, column_option("Where an edge ends")] = None
    weight_column: Annotated[ColumnName | None, column_option("What an edge weighs")] = None
    unweighted: Annotated[bool, Option("Count every edge as 1.")] = False
    default_weight: Annotated[float | None, Option("For an edge whose weight is missing.", above=-math.inf)] = None
    no_edge: Annotated[Any, Option("What stands for no edge in a dense matrix: 0 or inf.", "0|inf")] = None
    node_names: Annotated[str | None, Option("The attribute that names nodes, as in GraphML.", "ATTRIBUTE")] = None
    ignore_case: Annotated[bool, Option("Names that differ only in letter case are one node.")] = False
    largest_component: Annotated[bool, Option("Keep only the largest weakly connected component.")] = False
    nodes: Annotated[Any, Option(f"Further nodes, such as those without edges: {LISTED}.", "FILE", is_input=True)] = (
        None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _settle_opposites(self, "directed", "undirected")
        if self.unweighted and self.weight_column is not None:
            raise InputError("--unweighted and --weight-column contradict each other; give one")
        if self.no_edge is not None:
            check_choice("--no-edge", str(self.no_edge).removesuffix(".0"), ("0", "inf"))
            self._settle(no_edge=float(self.no_edge))


class ReadOptions(GraphReading, DateReading):
    """All of them, as the readers take them."""

    @staticmethod
    def of(options: OptionGroup) -> "ReadOptions":
        """Those among a job's options."""
        shared = [
            name for name in options._given() if options._declared[name].section and name in _NO_OPTIONS._declared
        ]
        return ReadOptions(**{name: getattr(options, name) for name in shared}) if shared else _NO_OPTIONS

    def but(self, **changes: Any) -> "ReadOptions":
        """As `dataclasses.replace`, which would check every option again."""
        return ReadOptions(**{name: getattr(self, name) for name in self._given()} | changes)

    def refuse_for(self, what: str, *, allowed: tuple[str, ...] = ()) -> None:
        """An option that would be ignored is more likely a misunderstanding than a wish."""
        for name in (name for name in self._given() if name not in allowed):
            given = "undirected" if self.directed is False and name == "directed" else name
            raise InputError(f"{flag(given)} does not apply to {what}; leave it out")


class GraphOptions(GraphReading, Options):
    """Options for a job on a graph: its first argument `graph`, those of `mf.read_graph`, and the common ones."""

    graph: Annotated[Any, GRAPH_INPUT]


class TableOptions(TableReading, DateReading, Options):
    """Options for a job on a table: its first argument `table`, those of `mf.read_table`, and the common ones."""

    table: Annotated[Any, TABLE_INPUT]


TABLE_OPTIONS = ("format", "encoding", "delimiter", "decimal", "quoting", "skip_rows", "header")
DATE_OPTIONS = ("dates", "first_year", "timezone")


def _settle_opposites(options: OptionGroup, positive: str, negative: str) -> None:
    if (opposite := getattr(options, negative)) is not None:
        if getattr(options, positive) == opposite:
            raise InputError(f"{flag(positive)} and {flag(negative)} contradict each other; give one")
        options._settle(**{positive: not opposite, negative: None})


def _delimiter(given: str) -> str:
    delimiter = _DELIMITER_NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise InputError(f"--delimiter takes one ASCII character, or comma, semicolon, tab, bar or blanks: {given!r}")
    return delimiter


def _check_timezone(given: str) -> None:
    try:
        ZoneInfo(given)
    except (KeyError, ValueError, TypeError, OSError):
        raise InputError(
            f"the time zone {given!r} is not known; give --timezone a name such as Europe/Paris or UTC"
        ) from None


def _encoding(given: str) -> str | None:
    """None for UTF-8, which needs no conversion."""
    try:
        "a".encode(given)
    except LookupError:
        raise InputError(
            f"the encoding {given!r} is not known; for --encoding, try latin-1, cp1252 or utf-16"
        ) from None
    name = codecs.lookup(given).name
    return None if name in ("utf-8", "utf-8-sig") else name


def with_own_options(source: Any, options: ReadOptions) -> tuple[Any, ReadOptions]:
    """A job's options stand for its input, so that it can hand that to another job as it is to be read."""
    if not isinstance(source, GraphOptions | TableOptions):
        return source, options
    own = ReadOptions.of(source)
    given = {name: getattr(own, name) for name in own._given() if name not in DATE_OPTIONS}
    given |= {name: getattr(options, name) for name in options._given()}
    return source.graph if isinstance(source, GraphOptions) else source.table, ReadOptions(**given)


_NO_OPTIONS = ReadOptions()
