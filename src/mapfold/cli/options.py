"""Groups of options that several commands share, and the decorator that adds them to a command."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

Group = list[inspect.Parameter]
GraphPath = Annotated[list[str], typer.Argument(metavar="GRAPH", help="A file, a folder, a glob, or - for a pipe.")]


def group(panel: str, *options: tuple[str, Any, str, str | None, str]) -> Group:
    """Each option is (name, type, flags, placeholder, help). Its default, None, leaves the choice to the API."""
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                kind | None, typer.Option(*flags.split(), metavar=placeholder, help=text, rich_help_panel=panel)
            ],
        )
        for name, kind, flags, placeholder, text in options
    ]


RUNNING = group(
    "Running",
    ("ranks", int, "--ranks", "N", "Start N MPI ranks here. Under mpiexec or srun, the launcher's are used."),
    ("threads", int, "--threads", "N", "Threads per rank. Default: this rank's share of the cores."),
    ("memory", str, "--memory", "SIZE", "Budget per rank, such as 4G. Default: its share of the machine."),
    ("scratch", str, "--scratch", "DIR", "Where to spill. Default: the temporary folder."),
    ("checkpoint", str, "--checkpoint", "DIR", "Save progress there; the same command resumes from it."),
    ("checkpoint_every", float, "--checkpoint-every", "SECONDS", "How often to save. Default: 60."),
    ("stats", str, "--stats", "FILE.json", "Save times, bytes and tasks, by phase and rank."),
    ("report", str, "--report", "FILE.html", "The same in pictures, with one of the result."),
    ("seed", int, "--seed", "N", "For random draws. Default: 0."),
    ("quiet", bool, "--quiet -q", None, "No progress bar and no summary."),
)
OUTPUT = group(
    "Output",
    ("output", str, "--output -o", "PATH", "One file, its format by its ending. Default: a preview, or CSV to a pipe."),
    ("verbatim", bool, "--verbatim", None, "Leave text that a spreadsheet would run as a formula unchanged."),
)
DRY_RUN = group(
    "Running",
    ("dry_run", bool, "--dry-run", None, "Say how the input was read, the method, the memory and the output's size."),
)
OUTPUT += DRY_RUN
TEXT = group("Reading", ("encoding", str, "--encoding", "NAME", "Such as latin-1 or utf-16. Default: UTF-8."))
FILE = TEXT + group("Reading", ("format", str, "--format", "NAME", "The format, where the name does not give it."))
TABLE = FILE + group(
    "Reading",
    ("delimiter", str, "--delimiter", "MARK", "One character, or comma, semicolon, tab, bar or blanks."),
    ("decimal", str, "--decimal", "MARK", "The decimal mark: point or comma."),
    ("quoting", str, "--quoting", "double|backslash|none", "How a quoted cell holds a quote. Default: double."),
    ("skip_rows", int, "--skip-rows", "N", "Lines to skip at the top of each file."),
    ("sheet", str, "--sheet", "NAME", "Of a workbook that has several."),
    ("header", bool, "--header/--no-header", None, "Whether the first row names the columns."),
)
DATES = group(
    "Reading",
    ("dates", str, "--dates", "dmy|mdy|ymd", "The order of day, month and year in 03/04/21."),
    ("first_year", int, "--first-year", "YEAR", "The earliest that a two-digit year can mean."),
    ("timezone", str, "--timezone", "ZONE", "Of the times that have none, such as Europe/Paris."),
)
GRAPH = TABLE + group(
    "Reading a graph",
    ("directed", bool, "--directed", None, "Edges lead one way."),
    ("undirected", bool, "--undirected", None, "Edges lead both ways."),
    ("source_column", str, "--source-column", "COLUMN", "A name, or a position from 1."),
    ("target_column", str, "--target-column", "COLUMN", "A name, or a position from 1."),
    ("weight_column", str, "--weight-column", "COLUMN", "A name, or a position from 1."),
    ("unweighted", bool, "--unweighted", None, "Count every edge as 1."),
    ("default_weight", float, "--default-weight", "W", "For an edge whose weight is missing."),
    ("no_edge", str, "--no-edge", "0|inf", "What stands for no edge in a dense array, or a matrix in a table."),
    ("node_names", str, "--node-names", "ATTRIBUTE", "What names the nodes in GraphML, GEXF, GML or Pajek."),
    ("ignore_case", bool, "--ignore-case", None, "Names that differ only in letter case are one node."),
    ("nodes", str, "--nodes", "FILE", "Further nodes, one name a line, such as those without edges."),
)


def shares(*groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Typer passes these options, and those for running, to the command's **options."""

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        shared = [parameter for group in (*groups, RUNNING) for parameter in group]
        vars(command)["__signature__"] = signature.replace(parameters=[*own, *shared])
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *shared]}
        return command

    return extend
