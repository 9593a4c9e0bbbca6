"""`dedupe`: a table, less each row that matches an earlier kept row."""

import os

from mapfold.io.files import expand, is_path
from mapfold.results.atomic import TABLE_ENDINGS, check_writable, format_of_parts, is_folder
from mapfold.results.result import Result
from mapfold.results.writers import check_ending
from mapfold.runtime.comm.ranks import world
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
        world().on_root(lambda: _check_list(os.path.expanduser(os.fspath(options.dropped)), inputs))
    kind, table = _kind(inputs[0], options), inputs[0].table
    streams = kind == "text" and options.tokens != TRIGRAMS and options.measure in ("jaccard", "dice")
    dropped = dropped_by_shingles(inputs, options) if streams else dropped_by_pairs(inputs, kind, options)
    note(f"dropped {dropped.count:,} of {dropped.firsts[-1]:,} rows")
    if options.dropped is not None:
        listed = dropped_list(dropped, Query.of(options))
        if is_folder(path := os.fspath(options.dropped)):
            listed.write_parts(path, format_of_parts(path))
        else:
            listed.write(path)
    return kept_rows(inputs[0].source, table, dropped)


def _kind(given: Input, options: DedupeOptions) -> str:
    if given.text is None and given.vector is None and given.table.width > 1:
        raise InputError(
            f"give --text or --vector, the column to compare; {given.table.name} has {given.table.listing()}"
        )
    return input_kind(given, options, "text" if given.vector is None else None)


def _check_list(path: str, inputs: list[Input]) -> None:
    read = [file for own in inputs if is_path(own.source) for file in expand(own.source) if os.path.exists(file)]
    if os.path.exists(path) and any(
        os.path.samefile(path, own) for file in read for own in (file, os.path.dirname(file) or ".")
    ):
        raise InputError(f"cannot write {path}: this job also reads it; give --dropped another path")
    check_ending(path, TABLE_ENDINGS)
    check_writable(path)
