"""`dedupe`: a table, less each row that matches an earlier kept row."""

from mapfold.results.further import check_further_output, write_further_output
from mapfold.results.result import Result
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note
from mapfold.similarity.dedupe.by_pairs import dropped_by_pairs
from mapfold.similarity.dedupe.by_shingles import dropped_by_shingles
from mapfold.similarity.dedupe.kept import dropped_list, kept_rows
from mapfold.similarity.measures import Query
from mapfold.similarity.options import TRIGRAMS, DedupeOptions
from mapfold.similarity.reading.inputs import Input, input_kind, inputs_of
from mapfold.toolkit import job


@job(DedupeOptions)
def dedupe(options: DedupeOptions) -> Result:
    """The table, with all its columns and in its order, less each row that matches an earlier kept row. Collective.

    With `against`, it is less each row that matches one of that table. Texts are compared by the Jaccard similarity of
    their shingles, and the threshold is 0.8, unless other options say otherwise.
    """
    inputs = inputs_of(options.table, options)
    if options.dropped is not None:
        check_further_output(options.dropped, "--dropped", [own.source for own in inputs])
    kind, table = _kind(inputs[0], options), inputs[0].table
    streams = kind == "text" and options.tokens != TRIGRAMS and options.measure in ("jaccard", "dice")
    dropped = dropped_by_shingles(inputs, options) if streams else dropped_by_pairs(inputs, kind, options)
    note(f"dropped {dropped.count:,} of {dropped.firsts[-1]:,} rows")
    if options.dropped is not None:
        write_further_output(dropped_list(dropped, Query.of(options)), options.dropped)
    return kept_rows(inputs[0].source, table, dropped)


def _kind(given: Input, options: DedupeOptions) -> str:
    if given.text is None and given.vector is None and given.table.width > 1:
        raise InputError(
            f"give --text or --vector, the column to compare; {given.table.name} has {given.table.listing()}"
        )
    return input_kind(given, options, "text" if given.vector is None else None)
