"""The finished blocks of a product. They wait in a Store and, for a resumable job, are saved."""

from collections.abc import Sequence
from typing import Any

from mapfold.data.matrix import Entries
from mapfold.results.pieces import Pieces
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.resume import journal
from mapfold.runtime.checkpoint.saved_results import SavedResults
from mapfold.runtime.memory.store import Store, Stored


class Blocks:
    """Each is numbered by its first row."""

    def __init__(self, name: str | None) -> None:
        """Collective."""
        self._store, self._results = Store(), SavedResults[Any](journal(name), Entries)
        self._mine: dict[object, list[Stored[Entries | Array]]] = {}
        self._restored: list[int] = []

    def restore(self, numbers: Sequence[int]) -> bool:
        """Take these blocks from the checkpoint, if it has them all. Every rank must ask alike."""
        if has_all := all(number in self._results for number in numbers):
            self._restored += numbers
        return has_all

    def add(self, number: int, block: Entries | Array) -> None:
        self._mine[number] = [self._store.put(block)]
        self._results.add(number, self._mine[number])

    def pieces(self) -> Pieces:
        """All the blocks, in order. Collective."""
        self._results.journal.close()
        blocks = self._mine | self._results.restored(self._restored)
        return Pieces.of_stored((number, block) for number, (block,) in blocks.items())
