"""What a search for similar rows must hold, counted from its batches before any of it is built."""

from mapfold.data.matrix import Matrix
from mapfold.data.nodes.extent import extent
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import fits, require
from mapfold.runtime.splits import Splits
from mapfold.runtime.threads import thread_count
from mapfold.similarity.reading.batches import Batch

ROW_BYTES = 48
_ENTRY_BYTES, _LABEL_COPIES = 12, 3


def similarity_needs(rows: float, entries: float) -> float:
    """A bound, for as many features as rows."""
    return (ROW_BYTES + 300) * rows + _index_needs(rows, entries, rows)


def _index_needs(rows: float, entries: float, features: float) -> float:
    return (4.5 * (16 * rows + _ENTRY_BYTES * entries) + thread_count() * (28 * rows + 8 * features)) / world().size


def require_matrix_room(matrix: Matrix) -> None:
    """For the numbers of its rows. Collective."""
    rows = matrix.shape[0]
    if world().any(not fits(each=ROW_BYTES * rows)):
        later = similarity_needs(max(matrix.shape), sum(matrix.survey(len)))
        require(f"the numbers of {rows:,} rows", each=ROW_BYTES * rows, later=later)


def require_room(batches: Splits[list[Batch]]) -> None:
    """For the rows' numbers, ids and texts, and for the vocabulary. Each split has a batch's parts. Collective."""

    def sizes(parts: list[Batch]) -> list[int]:
        labels = sum(column.nbytes for column in (parts[0].ids, parts[0].texts) if column is not None)
        entries, features = sum(len(part.entries) for part in parts), [part.features for part in parts]
        return [parts[0].rows, labels, entries, sum(map(len, features)), sum(named.nbytes for named in features)]

    found = [split for own in world().allgather(list(map(sizes, batches.mine()))) for split in own]
    rows, labels, entries, features, feature_bytes = map(sum, zip([0] * 5, *found, strict=True))
    vocabulary = extent(batches.then(lambda parts: [part.features for part in parts]), features, feature_bytes)
    held, size = ROW_BYTES * rows + _LABEL_COPIES * labels, world().size
    later = (held + 8 * vocabulary.count) / size + _index_needs(rows, entries, vocabulary.count)
    require(f"numbering {rows:,} rows and their features", divided=held + vocabulary.table_bytes, later=later)
