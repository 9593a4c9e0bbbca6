"""A result's pieces, which are in order and spread over the ranks, and the ways to go through them."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeVar

from mapfold.data.matrix import Entries
from mapfold.runtime import terminal
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.memory.reservations import spare
from mapfold.runtime.memory.store import Stored
from mapfold.runtime.splits import ANYONE, Splits, spans
from mapfold.runtime.tasks import hold, tasks
from mapfold.runtime.threads import thread_count

T = TypeVar("T")

#: About the size of a piece. Pieces depend on the input alone, which keeps compressed output the same.
PIECE_BYTES = 1 << 21
_ENCODED_GROWTH, _WAVE_PER_THREAD = 16, 16


@dataclass(frozen=True)
class Pieces:
    """`count` pieces in order. `fetch` is collective, and says who can load each of a span of them."""

    count: int
    fetch: Callable[[slice], Splits[Any]]
    #: For pieces that are computed as they are loaded, the size of one. Idle ranks take those, many to a wave.
    computed_bytes: int = 0

    @staticmethod
    def of(splits: Splits[Any]) -> "Pieces":
        return Pieces(len(splits), splits.part)

    @staticmethod
    def of_stored(mine: Iterable[tuple[Any, Stored[Any]]]) -> "Pieces":
        """Each rank's (position, piece) pairs. Collective."""
        own = dict(mine)
        places = sorted((key, rank) for rank, keys in enumerate(world().allgather(list(own))) for key in keys)
        return Pieces.of(Splits([rank for _, rank in places], lambda index: own[places[index][0]].get()))

    def then(self, step: Callable[[Any], Any]) -> "Pieces":
        return Pieces(self.count, lambda span: self.fetch(span).then(step), self.computed_bytes)

    def then_together(self, step: Callable[[Entries], Any]) -> "Pieces":
        """For pieces of entries, and a collective step that makes a row of each. It takes a rank's wave at once."""

        def fetch(span: slice) -> Splits[Any]:
            own = tasks("write", splits := self.fetch(span), lambda _, piece: piece)
            rows, ends = step(Entries.join(list(own.values()))), accumulate(map(len, own.values()))
            parts = {index: rows[end - len(piece) : end] for (index, piece), end in zip(own.items(), ends, strict=True)}
            return Splits(splits.owners, parts.__getitem__)

        return Pieces(self.count, fetch)

    def held(self) -> Splits[Any]:
        """Each piece, made once and kept on its rank within the budget. Collective."""
        return Splits.chain([hold("read", wave, lambda _, piece: piece) for _, wave in self.waves()])

    def in_runs(self, length: int) -> "Pieces":
        """Each of these is so many neighbouring pieces, to be looped over once."""

        def fetch(span: slice) -> Splits[Iterable[Any]]:
            return _runs(self.fetch(slice(span.start * length, min(span.stop * length, self.count))), length)

        return Pieces(-(-self.count // length), fetch, self.computed_bytes * length)

    def waves(self) -> Iterator[tuple[int, Splits[Any]]]:
        """Each with the number of its first piece. Collective."""
        return ((span.start, self.fetch(span)) for span in spans(self.count, self._wave_width()))

    def _wave_width(self, *, to_root: bool = False) -> int:
        """How many pieces may be in hand at once: on all ranks together, or on one that gathers them. Collective."""
        size, each = world().size, _WAVE_PER_THREAD * (thread_count() if self.computed_bytes else 1)
        room = spare() // (_ENCODED_GROWTH * self.computed_bytes or 32 * PIECE_BYTES)
        if to_root:
            return world().allreduce(max(min(room, each * size if self.computed_bytes else max(each, size)), 1), min)
        return world().allreduce(max(min(room, max(each // size, 4)), 1), min) * size

    def stream(self, encode: Callable[[Any], T], root: int = 0, *, are_small: bool = False) -> Iterator[list[T]]:
        """Collective: each wave of encoded pieces on the root, and an empty list elsewhere."""
        if world().size == 1 and self.count == 1:
            yield list(tasks("write", self.fetch(slice(0, 1)), lambda _, piece: encode(piece)).values())
            return
        ranks, width = world(), self._wave_width(to_root=not are_small)
        with terminal.progress("write", self.count, shown=ranks.rank == 0) as show:
            for span in spans(self.count, width):
                splits = self.fetch(span)
                mine = tasks("write", splits if self.computed_bytes else splits.dealt(), lambda _, piece: encode(piece))
                wave = {index: piece for part in ranks.gather(mine, root) for index, piece in part.items()}
                yield [wave.pop(index) for index in sorted(wave)]
                show(span.stop)


def _runs(splits: Splits[Any], length: int) -> Splits[Iterable[Any]]:
    """The pieces of a run are brought to one rank, unless any rank can make them. Collective."""
    runs = spans(len(splits), length)
    if length == 1:
        return splits.then(lambda piece: [piece])
    if world().size == 1 or set(splits.owners) == {ANYONE}:
        return Splits.of(runs).then(lambda run: map(splits.load, range(run.start, run.stop)))
    splits = splits.dealt()
    owners = Splits.of(runs).dealt().owners
    moved = Shuffle[Any](owners)
    tasks("write", splits, lambda index, piece: moved.add(index // length, index, piece))
    arrived = moved.finish("write")
    return Splits(owners, lambda run: map(Stored.get, arrived[run]))


def banded(rows: int, height: int) -> tuple[Splits[slice], slice]:
    """Bands of so many rows, of which each rank has a run; and this rank's rows."""
    ranks, bands = world(), spans(rows, height)
    owners = [band * ranks.size // len(bands) for band in range(len(bands))]
    start, stop = (min(height * bisect_left(owners, rank), rows) for rank in (ranks.rank, ranks.rank + 1))
    return Splits(owners, bands.__getitem__), slice(start, stop)


def rows_per_piece(columns: int) -> int:
    return max(PIECE_BYTES // (8 * columns), 1)
