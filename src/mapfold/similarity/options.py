"""The options of `similar`, `dedupe` and `kmeans`. A class's docstring is its command's help."""

from dataclasses import KW_ONLY
from typing import Annotated, Any

from mapfold.data.read_options import ColumnName, Columns, GraphReading, TableReading, column_option, input_option
from mapfold.runtime.errors import InputError
from mapfold.runtime.flags import flag
from mapfold.runtime.options import OptionGroup
from mapfold.toolkit import Option, Options

MEASURES = ("cosine", "dot", "euclidean", "jaccard", "dice", "overlap")
TOKENS = TRIGRAMS, WORDS, SHINGLES = ("trigrams", "words", "shingles")
_ROWS = "a table, a list of texts or of sets, a graph, or a matrix of vectors"
_SHINGLE, _NEAR_COPY = 5, 0.8


class Matching(OptionGroup):
    """What the rows are, and when two match. The input's checksum covers the former."""

    _: KW_ONLY
    threshold: Annotated[
        float | None, Option("The least similarity of a match, or the greatest distance.", "T", least=0, most=1e300)
    ] = None
    measure: Annotated[
        str | None, Option("By default cosine, or jaccard for sets and shingles.", "NAME", choices=MEASURES)
    ] = None
    against: Annotated[
        Any, Option("A second input, whose rows those of the first are to match.", "INPUT", repeats=True, is_input=True)
    ] = None
    text: Annotated[Columns, column_option("The text to compare", repeats=True)] = None
    tokens: Annotated[
        str | None,
        Option("What a text consists of; by default trigrams, or shingles for dedupe.", choices=TOKENS, decides=False),
    ] = None
    shingle: Annotated[int | None, Option("The words in a shingle. Default: 5.", least=1, most=100, decides=False)] = (
        None
    )
    fold_accents: Annotated[bool, Option("Compare texts without their diacritics.", decides=False)] = False
    vector: Annotated[ColumnName | None, column_option("The lists of numbers to compare")] = None
    block: Annotated[Columns, column_option("What two rows must agree in to match", repeats=True)] = None
    id: Annotated[ColumnName | None, column_option("What names the rows, in place of their numbers from 0")] = None
    against_text: Annotated[Columns, column_option("The text in the second input, if it differs", repeats=True)] = None
    against_block: Annotated[Columns, column_option("The block in the second input, if it differs", repeats=True)] = (
        None
    )
    against_id: Annotated[ColumnName | None, column_option("The id in the second input, if it differs")] = None
    against_encoding: Annotated[
        str | None, Option("That of the second input, if it differs.", "NAME", decides=False)
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (name for name in self._given() if name.startswith("against_") and self.against is None):
            raise InputError(f"{flag(name)} needs --against; give it")
        if self.shingle and self.tokens not in (None, SHINGLES):
            raise InputError(f"--shingle applies only with --tokens=shingles, not {self.tokens}; leave one out")
        if self.shingle or self.tokens == SHINGLES:
            self._settle(tokens=SHINGLES, shingle=self.shingle or _SHINGLE, measure=self.measure or "jaccard")

    def _check_threshold(self) -> None:
        if self.threshold is None or self.measure == "euclidean":
            return
        if not self.threshold or (self.threshold > 1 and self.measure != "dot"):
            limits = "above 0" if self.measure == "dot" else "above 0 and at most 1"
            raise InputError(f"--threshold for {self.measure} must be {limits}, not {self.threshold!r}")


class SimilarOptions(GraphReading, Matching, Options):
    """Pairs of texts, sets, nodes or vectors that are alike: all that reach --threshold, or each row's --top.

    Example: mapfold similar firms.csv --text name --threshold 0.8 --show-text -o pairs.csv
    """

    source: Annotated[Any, input_option("INPUT", _ROWS)]
    _: KW_ONLY
    top: Annotated[int | None, Option("Each row's best K matches.", "K", least=1)] = None
    one_to_one: Annotated[bool, Option("The best pairs first, and each row in one at most.", decides=False)] = False
    groups: Annotated[bool, Option("Each row with the first row of its connected group, in place of pairs.")] = False
    method: Annotated[str, Option("outer scores every two rows that share a feature.", choices=("auto", "outer"))] = (
        "auto"
    )
    show_text: Annotated[bool, Option("Put both texts beside each pair.", decides=False)] = False
    sets: Annotated[bool, Option("Each line is a set of items.", decides=False)] = False
    graph: Annotated[bool, Option("Compare nodes by their out-neighbours.", decides=False)] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(measure=self.measure or ("jaccard" if self.sets else "cosine"))
        self._check_threshold()
        if self.threshold is None and self.top is None:
            raise InputError("give --threshold, the least similarity to report, such as 0.8, or --top, such as 10")
        if self.one_to_one and self.groups:
            raise InputError("--one-to-one and --groups contradict each other; give one")
        if self.method == "outer" and self.measure == "euclidean":
            raise InputError("--method=outer finds products, and no distances; leave it out")


class DedupeOptions(TableReading, Matching, Options):
    """The table, less each row that matches an earlier kept row. The threshold is 0.8 by default.

    Example: mapfold dedupe corpus/ --text text -o kept.jsonl --dropped dropped.csv
    """

    table: Annotated[Any, input_option("TABLE", "a Table, a data frame, a list of texts, a result or Pairs")]
    _: KW_ONLY
    dropped: Annotated[
        Any, Option("Where to list each dropped row, with its match and score.", "FILE", is_output=True, decides=False)
    ] = None

    def __post_init__(self) -> None:
        if self.vector is None and self.tokens is None:
            self._settle(tokens=SHINGLES)
        super().__post_init__()
        if self.threshold is None and self.measure in ("dot", "euclidean"):
            raise InputError(f"give --threshold, since {self.measure} has no usual one")
        self._settle(
            measure=self.measure or "cosine", threshold=_NEAR_COPY if self.threshold is None else self.threshold
        )
        self._check_threshold()


class KMeansOptions(TableReading, Options):
    """Each vector's cluster, by k-means, and its distance from that cluster's centre.

    Example: mapfold kmeans embeddings.npy --clusters 20 --centres centres.csv -o clusters.csv
    """

    vectors: Annotated[Any, input_option("VECTORS", "a matrix, or a table of numbers or with a column of lists")]
    _: KW_ONLY
    clusters: Annotated[int | None, Option("How many. Default: as many as --init has rows.", "K", least=1)] = None
    init: Annotated[
        Any, Option("The centres to start from, one a row: a file or, in Python, a matrix.", "FILE", is_input=True)
    ] = None
    iterations: Annotated[int, Option("The most rounds.", least=0)] = 300
    centres: Annotated[
        Any, Option("Where to save the centres, as a table or as .npy.", "FILE", is_output=True, decides=False)
    ] = None
    vector: Annotated[ColumnName | None, column_option("The lists of numbers to cluster")] = None
    id: Annotated[ColumnName | None, column_option("What names the rows, in place of their numbers from 0")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clusters is None and self.init is None:
            raise InputError("give --clusters, the number of clusters to find, or --init, the centres to start from")
