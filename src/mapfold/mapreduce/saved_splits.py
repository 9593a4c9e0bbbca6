"""Splits whose pairs go to a journal as they are used, and come from it on resuming.

The record `SPLIT` says that a split is whole, and holds its batches or else a description of the task that made it.
With a description, batch N is the record `TOKEN/SPLIT/N`, so that no record is larger than a batch.
"""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from mapfold.mapreduce.batch import Batch, Stream
from mapfold.runtime import counters, ledger
from mapfold.runtime.journal import Journal
from mapfold.runtime.splits import Splits
from mapfold.runtime.store import Store, Stored


def journalled(splits: Splits[Stream], journal: Journal) -> Splits[Stream]:
    """A split that is quicker to make than the journal can afford to save is not saved."""
    store, token = Store(), secrets.token_hex(4)

    def passed_on(index: int, stream: Stream) -> Iterator[Batch]:
        held: list[Stored[Batch]] | None = []
        counts, size, start = dict[str, int](), 0, time.perf_counter()
        batches = stream.batches()
        while (batch := counters.noted(counts, lambda: next(batches, None))) is not None:
            size += batch.nbytes
            if held is not None and journal.has_room(size):
                held.append(store.put(batch.compacted(), batch.nbytes))
            else:
                held = None
            yield batch
        if held is not None:
            task = {"token": token, "batches": len(held), "counters": counts, "seconds": time.perf_counter() - start}
            journal.add_records(lambda: _records(index, held, task), size)

    def load(index: int) -> Stream:
        if str(index) not in journal.saved:
            stream = splits.load(index)
            return Stream(batches=passed_on(index, stream)) if journal.is_kept else stream
        ledger.count_restored_instead()
        task = journal.saved[str(index)]
        for name, amount in task["counters"].items() if isinstance(task, dict) else ():
            counters.count(name, amount)
        return Stream(batches=saved_batches(journal, index, task))

    return Splits(splits.owners, load) if journal.is_kept else splits


def saved_batches(journal: Journal, index: int, task: Any) -> Iterator[Batch]:
    if not isinstance(task, dict):
        return (Batch(*columns) for columns in task)
    return (Batch(*journal.saved[f"{task['token']}/{index}/{number}"]) for number in range(task["batches"]))


def _records(index: int, held: list[Stored[Batch]], task: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for number, batch in enumerate(map(Stored.get, held)):
        yield f"{task['token']}/{index}/{number}", (batch.keys, batch.values)
    yield str(index), task
