"""Batches of whole rows, whose features are still named as the input names them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array


@dataclass(frozen=True)
class Batch:
    """Entries by row, without repeats or zeros. Rows count from 0; columns index `features`."""

    rows: int
    entries: Entries
    features: pa.Array
    ids: pa.Array | None = None
    texts: pa.Array | None = None

    @property
    def nbytes(self) -> int:
        return self.entries.nbytes + sum(a.nbytes for a in (self.features, self.ids, self.texts) if a is not None)


def batch_of(count: int, rows: Array, features: pa.Array, values: Array | None, *, adds: bool) -> Batch:
    """The entries are by row. Repeats add up, or else count once."""
    return _merged(count, rows.astype(np.int32), *_encoded(features), values, adds)


def joined(parts: Sequence[Batch]) -> Batch:
    """Parts of one batch, in order. They may share a row, whose repeats add up. The first has the ids and texts."""
    if len(parts) == 1:
        return parts[0]
    distinct, places = _encoded(pa.concat_arrays([part.features for part in parts]))
    starts = np.cumsum([0, *(len(part.features) for part in parts)])
    columns = [places[start:][part.entries.columns] for part, start in zip(parts, starts, strict=False)]
    rows, values = (np.concatenate([getattr(part.entries, name) for part in parts]) for name in ("rows", "values"))
    whole = _merged(parts[0].rows, rows, distinct, np.concatenate(columns), values, adds=True)
    return replace(whole, ids=parts[0].ids, texts=parts[0].texts)


def _merged(count: int, rows: Array, distinct: pa.Array, columns: Array, values: Array | None, adds: bool) -> Batch:
    values = np.ones(len(rows)) if values is None else np.array(values)
    kept = _merge_repeats(rows, columns, values, np.zeros(len(distinct), np.int64), adds)
    entries = Entries(*(part if kept == len(part) else part[:kept].copy() for part in (rows, columns, values)))
    entries = entries if entries.values.all() else entries.take(entries.values != 0)
    return Batch(count, replace(entries, stated=None) if (entries.values == 1).all() else entries, distinct)


def _encoded(features: pa.Array) -> tuple[pa.Array, Array]:
    """The distinct features, and each one's place among them. Small numbers need no hashing."""
    if features.type == pa.int32() and (width := features.to_numpy().max(initial=0) + 1) <= 4 * len(features):
        present = np.zeros(width, bool)
        present[features.to_numpy()] = True
        return pa.array(np.flatnonzero(present)), (np.cumsum(present, dtype=np.int32) - 1).take(features.to_numpy())
    encoded = features.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy().copy()


@lean_kernel
def _merge_repeats(rows: Array, columns: Array, values: Array, last: Array, adds: bool) -> int:
    """In place. `last` holds where each column was put last."""
    count = 0
    for entry in range(len(rows)):
        row, column, place = rows[entry], columns[entry], last[columns[entry]]
        if place < count and rows[place] == row and columns[place] == column:
            values[place] += values[entry] * adds
        else:
            rows[count], columns[count], values[count], last[column] = row, column, values[entry], count
            count += 1
    return count
