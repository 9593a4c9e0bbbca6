"""Deduplicates a corpus of any size by the Jaccard or Dice similarity of its shingles, exactly.

1. Each text becomes the hashes of its shingles.
2. The shingles are counted (`suspects`). A text with so many unique ones that nothing could match it is kept at once.
3. The others, the suspects, are grouped by their rarest shingles (`candidates`). Two that match share a group.
4. Rounds compare each suspect with its earliest candidates that are not dropped (`verdicts`), so that n near copies of
   one text take n comparisons.

Every step is a shuffle whose parts may spill. A shingle is sent as 5 bytes. A suspect's take about 3 more, and 8 for
each comparison. The result depends on neither the counts nor the rounds, and so on neither the ranks nor the budget.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.matrix import Entries, check_side
from mapfold.data.nodes.names import as_names
from mapfold.data.nodes.spread import Counting, Names
from mapfold.data.table import Rows
from mapfold.io.files import find_files, is_path, label, stamps
from mapfold.io.text import costly_lines
from mapfold.jit.hashing import TEXT, hashes_of, text_buffers
from mapfold.results.forecast import OutputSize, forecast
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint, identify, journal
from mapfold.runtime.checkpoint.saved_results import SavedResults
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import note, note_method, plural
from mapfold.runtime.memory.reservations import keep, require
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, tasks
from mapfold.similarity.dedupe.kept import Dropped
from mapfold.similarity.dedupe.lots import Lots
from mapfold.similarity.dedupe.suspects import Shingled, find_suspects
from mapfold.similarity.dedupe.verdicts import Verdicts
from mapfold.similarity.measures import Query
from mapfold.similarity.options import DedupeOptions
from mapfold.similarity.reading.blocking import block_keys, warn_of_missing
from mapfold.similarity.reading.inputs import Input
from mapfold.similarity.reading.shingles import shingles
from mapfold.similarity.reading.sources import joined_text
from mapfold.similarity.reading.tokens import BYTES_PER_SHINGLED_LETTER, require_whole_text
from mapfold.similarity.reading.vectors import note_rows

_ID_COPIES = 3


@dataclass(frozen=True)
class _Split:
    """What is known of a split once it is read."""

    texts: Stored[Shingled]
    ids: Stored[pa.Array] | None
    unblocked: int


def dropped_by_shingles(inputs: list[Input], options: DedupeOptions) -> Dropped:
    """Collective. The rows of `--against` come first, and are all kept."""
    note_method("shingles, by rarest first")
    with costly_lines(BYTES_PER_SHINGLED_LETTER):
        sides = [_reader(own, options) for own in reversed(inputs)]
        forecast(OutputSize())
        identify(lambda: _identity(inputs, sides, options))
        splits = _read(Splits.chain(sides).dealt(), options)
    sizes = all_tasks("map", splits, lambda _, own: own.texts.get().sizes())
    firsts, start = list(accumulate((rows for rows, _, _ in sizes), initial=0)), len(splits) - len(sides[-1])
    check_side(firsts[-1], inputs[0].table.name)
    spans = [slice(start, len(splits)), slice(0, start)][: len(inputs)]
    names = [_names(own, splits.part(span), sizes[span], options) for own, span in zip(inputs, spans, strict=True)]
    warn_of_missing(sum(own.unblocked for own in splits.mine()))
    lots, texts = Lots(splits.owners, [count + rows for rows, _, count in sizes]), splits.then(lambda own: own.texts)
    del splits
    suspects = find_suspects(texts, lots, firsts, query := Query.of(options))
    del texts
    note(f"{plural(suspects.count, 'row')} might have a match")
    verdicts = Verdicts(suspects, query, firsts[start] if len(inputs) > 1 else None)
    found = verdicts.matches() if options.dropped is not None or len(inputs) > 1 else verdicts.dropped()
    own = found.then(lambda part: Entries(part.rows - firsts[start], part.columns, part.stated))
    return Dropped.of(
        own, lots.split_owners[start:], [row - firsts[start] for row in firsts[start:]], (names[0], names[-1])
    )


def _reader(given: Input, options: DedupeOptions) -> Splits[tuple[pa.Array, pa.Array | None, pa.Array | None]]:
    """Each split's texts, the keys of its blocks, and its ids. Collective."""
    texts, blocks, id = given.text_columns(), given.block_columns(), given.id_column()
    ids = [] if id is None or options.dropped is None else [id]

    def read(rows: Rows) -> tuple[pa.Array, pa.Array | None, pa.Array | None]:
        keys = block_keys(rows, range(len(texts), len(texts) + len(blocks)), options.fold_accents) if blocks else None
        names = as_names(rows.column(len(texts) + len(blocks)), rows.place, "the id") if ids else None
        return joined_text(rows, len(texts)), keys, names

    return given.table.select([*texts, *blocks, *ids]).then(read)


def _identity(inputs: list[Input], sides: list[Splits[Any]], options: DedupeOptions) -> dict[str, Any]:
    """Files are known by their sizes and times, so that a resumed job need not read them. Collective."""

    def mark(_: int, columns: tuple[pa.Array | None, ...]) -> list[int]:
        return [checksum(hashes_of(own.cast(TEXT).fill_null("\0"))) for own in columns if own is not None]

    found: dict[str, Any] = {"the tokens": repr((options.shingle, options.fold_accents))}
    for name, own, side in zip(("the table", "--against"), inputs, reversed(sides), strict=False):
        if is_path(own.source):
            ids = None if options.dropped is None else own.id_column()
            reading = repr((own.options, own.text_columns(), own.block_columns(), ids))
            files = stamps(find_files(own.source, is_table=True))
            found |= {
                name: label(own.source),
                f"the reading of {name}": reading,
                f"the files of {name}": fingerprint(files),
            }
        else:
            found[name] = fingerprint(all_tasks("read", side, mark))
    return found


def _read(splits: Splits[tuple[pa.Array, pa.Array | None, pa.Array | None]], options: DedupeOptions) -> Splits[_Split]:
    """Collective."""
    store, results = Store(), SavedResults[tuple[Any, ...]](journal("shingles"))

    def shingled(index: int) -> list[tuple[Any, ...]]:
        (texts, keys, ids), salts, unblocked = splits.load(index), None, 0
        require_whole_text(int(np.diff(text_buffers(texts)[0]).max(initial=0)))
        if keys is not None:
            salts, unblocked = hashes_of(keys.fill_null("")), keys.null_count
            texts = pc.if_else(keys.is_valid(), texts, pa.scalar("", TEXT)) if unblocked else texts
        return [(*shingles(texts, options.shingle or 1, options.fold_accents, salts), ids, unblocked)]

    def read(index: int, _: None) -> _Split:
        ((offsets, hashes, ids, unblocked),) = results.through(index, lambda: shingled(index))
        return _Split(store.put(Shingled(offsets, hashes)), None if ids is None else store.put(ids), unblocked)

    own = tasks("map", Splits(splits.owners, lambda _: None), read)
    results.journal.close()
    return Splits(splits.owners, own.__getitem__)


def _names(given: Input, splits: Splits[_Split], sizes: list[tuple[int, int, int]], options: DedupeOptions) -> Names:
    """Collective."""
    count, name = sum(rows for rows, _, _ in sizes), given.table.name
    note_rows(name, count, sum(filled for _, filled, _ in sizes))
    if given.id is None or options.dropped is None:
        return Counting(0, count)
    size = world().total(sum(own.ids.nbytes for own in splits.mine() if own.ids))
    require(f"the ids of {name}", divided=_ID_COPIES * size, remedy="row numbers, by leaving out --id")
    keep(f"the ids of {name}", size / world().size)
    return Names.of_splits(splits.then(lambda own: own.ids and own.ids.get()))
