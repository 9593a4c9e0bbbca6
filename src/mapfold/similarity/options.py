"""The options of `similar`. The class's docstring is its command's help."""

from dataclasses import KW_ONLY
from typing import Annotated, Any

from mapfold.data.read_options import ColumnName, Columns, GraphReading, column_option, input_option
from mapfold.runtime.errors import InputError
from mapfold.toolkit import Option, Options

MEASURES = ("cosine", "dot", "jaccard", "dice", "overlap")
_ROWS = "a table, a list of texts or of sets, a graph, or a matrix of vectors"


class SimilarOptions(GraphReading, Options):
    """Pairs of texts, sets, nodes or vectors that are alike.

    Example: mapfold similar firms.csv --text name --threshold 0.8 --show-text -o pairs.csv
    """

    source: Annotated[Any, input_option("INPUT", _ROWS)]
    _: KW_ONLY
    threshold: Annotated[
        float | None, Option("Every pair that is at least this similar.", "T", above=0, most=1e300)
    ] = None
    top: Annotated[int | None, Option("Each row's best K matches.", "K", least=1)] = None
    measure: Annotated[str | None, Option("By default cosine, or jaccard for sets.", "NAME", choices=MEASURES)] = None
    against: Annotated[
        Any, Option("A second input: pairs then join a row of each.", "INPUT", repeats=True, is_input=True)
    ] = None
    groups: Annotated[bool, Option("Each row with the first row of its connected group, in place of pairs.")] = False
    method: Annotated[str, Option("outer scores every two rows that share a feature.", choices=("auto", "outer"))] = (
        "auto"
    )
    # The input's checksum covers what the rows are.
    text: Annotated[Columns, column_option("The text to compare", repeats=True)] = None
    tokens: Annotated[
        str | None,
        Option("What a text consists of; trigrams by default.", choices=("trigrams", "words"), decides=False),
    ] = None
    vector: Annotated[ColumnName | None, column_option("The lists of numbers to compare")] = None
    id: Annotated[ColumnName | None, column_option("What names the rows, in place of their numbers from 0")] = None
    show_text: Annotated[bool, Option("Put both texts beside each pair.", decides=False)] = False
    sets: Annotated[bool, Option("Each line is a set of items.", decides=False)] = False
    graph: Annotated[bool, Option("Compare nodes by their out-neighbours.", decides=False)] = False
    against_text: Annotated[Columns, column_option("The text in the second input, if it differs", repeats=True)] = None
    against_id: Annotated[ColumnName | None, column_option("The id in the second input, if it differs")] = None
    against_encoding: Annotated[
        str | None, Option("That of the second input, if it differs.", "NAME", decides=False)
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(measure=self.measure or ("jaccard" if self.sets else "cosine"))
        if self.against is None and (self.against_text, self.against_id, self.against_encoding) != (None, None, None):
            raise InputError("--against-text, --against-id and --against-encoding need --against; give it")
        if self.threshold is None and self.top is None:
            raise InputError("give --threshold, the least similarity to report, such as 0.8, or --top, such as 10")
        if self.measure != "dot" and (self.threshold or 0) > 1:
            raise InputError(f"--threshold for {self.measure} must be above 0 and at most 1, not {self.threshold!r}")
