"""A result's pieces, which are in order and spread over the ranks, and the ways to go through them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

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
#: A folder has up to so many parts before they grow, up to so many pieces.
_FEW_RUNS, _LONGEST_RUN = 128, 64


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

    def held(self) -> Splits[Any]:
        """Each piece, made once and kept on its rank within the budget. Collective."""
        waves = (self.fetch(span) for span in spans(self.count, self._wave_width()))
        return Splits.chain([hold("read", wave, lambda _, piece: piece) for wave in waves])

    def in_runs(self) -> Iterator[tuple[int, Splits[Iterable[Any]]]]:
        """Waves of runs of pieces, each with the number of its first. There is at least one run. Collective."""
        length = min(self.count // _FEW_RUNS + 1, _LONGEST_RUN)
        wave = length * -(-max(self._wave_width(), length * world().total(thread_count())) // length)
        for span in spans(self.count, wave):
            yield span.start // length, _runs(self.fetch(span), length)
        if not self.count:
            yield 0, Splits([0], lambda _: [])

    def _wave_width(self, *, to_root: bool = False) -> int:
        """How many pieces may be in hand at once: on all ranks together, or on one that gathers them. Collective."""
        size, each = world().size, _WAVE_PER_THREAD * (thread_count() if self.computed_bytes else 1)
        room = spare() // (_ENCODED_GROWTH * self.computed_bytes or 32 * PIECE_BYTES)
        if to_root:
            return world().allreduce(max(min(room, each * size if self.computed_bytes else max(each, size)), 1), min)
        return world().allreduce(max(min(room, max(each // size, 4)), 1), min) * size

    def stream(self, encode: Callable[[Any], T], root: int = 0, *, are_small: bool = False) -> Iterator[list[T]]:
        """Collective: each wave of encoded pieces on the root, and an empty list elsewhere."""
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
    if world().size == 1 or set(splits.owners) == {ANYONE}:
        return Splits.of(runs).then(lambda run: map(splits.load, range(run.start, run.stop)))
    owners = Splits.of(runs).dealt().owners if length > 1 else splits.dealt().owners
    moved = Shuffle[Any](owners)
    tasks("write", splits.dealt(), lambda index, piece: moved.add(index // length, index, piece))
    arrived = moved.finish("write")
    return Splits(owners, lambda run: map(Stored.get, arrived[run]))


def rows_per_piece(columns: int) -> int:
    return max(PIECE_BYTES // (8 * columns), 1)
