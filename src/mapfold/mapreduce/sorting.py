"""A stable sort by key within the budget: in memory if the pairs fit, and otherwise by merging sorted runs.

Runs are stored in small chunks whose first keys are known. Taking chunks in the order of those keys, everything
before the next untaken chunk's first key is final; so each step is one vectorised sort, and no loop sees a record.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from mapfold.mapreduce.columns.batch import Batch
from mapfold.mapreduce.columns.column import common_form, storage_kind
from mapfold.mapreduce.columns.key_order import sort_key_at
from mapfold.runtime.memory.reservations import working_bytes
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import spans

Keyed = Callable[[Any], Batch] | None

_MOST_RUNS = 32


@dataclass(frozen=True)
class _Chunk:
    first_key: Any
    load: Callable[[], Batch]


def sort_batches(batches: Iterable[Batch], keyed: Keyed = None) -> tuple[Iterator[Batch], float]:
    """The pairs in key order, cut anywhere, and their mean size. Keys are canonical.

    If keyed(values) can make the pairs again, only the values are stored, so the keys need not be picklable.
    """
    limit = working_bytes()
    runs: list[list[_Chunk]] = []
    pending: list[Batch] = []
    store = Store()
    rows = total = held = 0
    key_kinds, value_kinds = set(), set()
    for batch in batches:
        if pending and held + batch.nbytes > limit:
            runs.append(_stored([_drained(pending)], store, keyed))
            held = 0
        pending.append(batch)
        key_kinds.add(storage_kind(batch.keys))
        value_kinds.add(storage_kind(batch.values))
        rows, total, held = rows + len(batch), total + batch.nbytes, held + batch.nbytes
    if not runs:
        return iter([_drained(pending)] if pending else []), total / max(rows, 1)
    runs.append(_stored([_drained(pending)], store, keyed))
    while len(runs) > _MOST_RUNS:
        store = Store()
        runs = [_stored(_merged(runs[span]), store, keyed) for span in spans(len(runs), _MOST_RUNS)]
    # In memory, columns of several kinds would have been joined as one.
    keys, values = common_form(key_kinds, are_keys=True), common_form(value_kinds)
    return (Batch(keys(batch.keys), values(batch.values)) for batch in _merged(runs)), total / rows


def _drained(pending: list[Batch]) -> Batch:
    joined = Batch.join(pending)
    pending.clear()
    return joined.sorted()


def _stored(ordered: Iterable[Batch], store: Store, keyed: Keyed) -> list[_Chunk]:
    chunk_bytes = max(working_bytes() // (2 * _MOST_RUNS), 1 << 10)
    chunks = []
    for batch in ordered:
        for span in spans(len(batch), max(1, chunk_bytes * len(batch) // (batch.nbytes + 1))):
            chunk = batch[span].compacted()
            stored = store.put(chunk.values if keyed else chunk, chunk.nbytes)
            chunks.append(_Chunk(sort_key_at(chunk.keys)(0), partial(_loaded, stored, keyed)))
    return chunks


def _loaded(stored: Stored[Any], keyed: Keyed) -> Batch:
    return keyed(stored.get()) if keyed else stored.get()


def _merged(runs: list[list[_Chunk]]) -> Iterator[Batch]:
    """Among equal keys, an earlier run goes first."""
    queue = [(chunk.first_key, run, chunk.load) for run, chunks in enumerate(runs) for chunk in chunks]
    queue.sort(key=lambda entry: entry[:2])
    queue.reverse()
    loaded: list[list[Batch]] = [[] for _ in runs]
    for chunks in runs:
        chunks.clear()
    while queue:
        for _ in range(min(_MOST_RUNS, len(queue))):
            _, run, load = queue.pop()
            loaded[run].append(load())
        ready = []
        for run, parts in enumerate(loaded):
            if parts:
                last = parts.pop()  # only a run's latest chunk can reach past the bound
                search = bisect_right if queue and run <= queue[-1][1] else bisect_left
                cut = search(range(len(last)), queue[-1][0], key=sort_key_at(last.keys)) if queue else len(last)
                ready += [*parts, last[:cut]] if cut else parts
                loaded[run] = [last[cut:]] if cut < len(last) else []
        if ready:
            yield _drained(ready)
