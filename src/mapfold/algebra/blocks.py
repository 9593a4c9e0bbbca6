"""The finished blocks of a product. They wait in a Store and, for a resumable job, in its journal."""

from itertools import count
from typing import Any

from mapfold.formats.matrix import Entries
from mapfold.formats.result import Pieces
from mapfold.runtime import ledger
from mapfold.runtime.arrays import Array
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import journal
from mapfold.runtime.store import Store, Stored


class Blocks:
    """Each is numbered by its first row."""

    def __init__(self, name: str | None) -> None:
        """Collective."""
        self._store, self._journal, self._turns = Store(), journal(name), count()
        self._mine: dict[int, Stored[Entries | Array]] = {}

    def restore(self, numbers: list[int]) -> bool:
        """Take these blocks from the journal, if it has them all. Every rank must ask alike."""
        if not all(str(number) in self._journal.saved for number in numbers):
            return False
        for number in numbers:
            if next(self._turns) % world().size == world().rank:
                block = self._journal.saved[str(number)]
                block = Entries(*block) if isinstance(block, tuple) else block
                self._mine[number] = self._store.put(block, block.nbytes)
                ledger.count("tasks_restored", 1)
        return True

    def add(self, number: int, block: Entries | Array) -> None:
        stored = self._mine[number] = self._store.put(block, block.nbytes)

        def plain() -> Any:
            held = stored.get()
            return (held.rows, held.columns, held.stated) if isinstance(held, Entries) else held

        self._journal.add(str(number), plain)

    def pieces(self) -> Pieces:
        """All the blocks, in order. Collective."""
        self._journal.close()
        return Pieces.of_stored(self._mine.items())
