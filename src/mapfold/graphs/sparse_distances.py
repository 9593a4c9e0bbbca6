"""Distances by searches. Batches of sources are tasks, which run while the result is written.

Nothing is sent but the graph, once to each node, and the rows that go to rank 0. For few targets, the searches start
from those and run against the arcs; their results are then held, and shuffled into rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.graphs.listing import Listed, Listing
from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.bit_search import LANES
from mapfold.graphs.paths.choice import Choice, Trial, choose
from mapfold.graphs.paths.prepared import Prepared
from mapfold.graphs.paths.request import Request
from mapfold.graphs.paths.search import Search
from mapfold.results.computed_matrix import ComputedMatrix, RowMaker
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.matrix_result import MatrixForm, MatrixResult, Stripe
from mapfold.results.pieces import PIECE_BYTES, Pieces
from mapfold.runtime.arrays import Array, run_starts
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.threads import thread_count

#: Searches run backwards if there are this many sources for each target.
_BACKWARDS_FROM = 16
_MOST_STRIPE_CELLS = 1 << 23
_MOST_SPARSE_ROWS = 1024
_ENTRY_BYTES = 16


@dataclass(frozen=True)
class SearchSetup:
    choice: Choice
    trial: Trial  # of the searches as they run
    backwards: bool
    row_lengths: Array | None  # estimates, if rows are listed and not whole

    def has_changed(self, wanted: str) -> bool:
        """Whether 0.1.0 might have chosen another method, other stripes, or other last digits."""
        return wanted != "dijkstra" or self.row_lengths is not None or self.trial.is_sparse_by(self.trial.counts)

    def size(self, form: MatrixForm, listed: Listed, remedy: str) -> OutputSize:
        def sample() -> object:
            return form.table(self.trial.sample().transposed() if self.backwards else self.trial.sample())

        def pairs() -> tuple[float, float]:
            least, most = self.trial.pairs()
            repetition = listed.sources.repetition * listed.targets.repetition
            return least * repetition, most * repetition

        return OutputSize(pairs, sample, form.dense_bytes, remedy)


def set_up_searches(prepared: Prepared, request: Request, method: str, rival: float) -> SearchSetup:
    """Collective. `rival` is the cost of a dense method."""
    backwards = len(request.sources) >= _BACKWARDS_FROM * len(request.targets)

    def setup(arcs: Arcs) -> SearchSetup:
        trial = Trial.of(prepared.reversed_arcs(arcs), request.reversed()) if backwards else Trial.of(arcs, request)
        choice = choose(prepared.turned() if backwards else prepared, trial, method, rival)
        is_listed = isinstance(choice.method, Search) and choice.method.sparse
        return SearchSetup(choice, trial, backwards, trial.row_lengths if is_listed else None)

    return prepared.on_root(setup)


def search_distances(setup: SearchSetup, listed: Listed, form: MatrixForm, size: OutputSize) -> MatrixResult:
    """Collective."""
    request = setup.trial.request
    maker = _maker(setup, Listed(Listing(request.sources), Listing(request.targets)) if setup.backwards else listed)
    each = thread_count() * (setup.choice.method.working_bytes + (8 if setup.backwards else 2) * maker.stripe_bytes)
    require(
        f"searches on {thread_count()} thread(s)", each=each, remedy="fewer --threads" if thread_count() > 1 else ""
    )
    forecast(size)
    if setup.backwards:
        return MatrixResult(form, _turned(maker.kept(), listed, form), size=size)
    return ComputedMatrix(form, maker, size)


def _maker(setup: SearchSetup, listed: Listed) -> RowMaker:
    method, request, sources = setup.choice.method, setup.trial.request, listed.sources

    def make(rows: slice, room: Array | None) -> Array | Entries:
        if listed.is_in_order:
            cells = method.rows(request.sources[rows], request, room)
        else:
            band = Listed(Listing(sources.nodes[rows]), listed.targets)
            cells = band.cells(method.rows(np.unique(band.sources.nodes).astype(np.uint32), request, None), room)
        return Entries(cells.rows + rows.start, cells.columns, cells.stated) if isinstance(cells, Entries) else cells

    if setup.row_lengths is not None:
        lengths = setup.row_lengths[sources.places] * listed.targets.repetition
        sizes = _ENTRY_BYTES * lengths + PIECE_BYTES // _MOST_SPARSE_ROWS
        tops = run_starts((np.cumsum(sizes) - sizes) // PIECE_BYTES).tolist()
        return RowMaker(list(map(slice, tops[:-1], tops[1:])), PIECE_BYTES + int(sizes.max()), make)
    width = len(listed.targets.nodes)
    most = 1 << max(_MOST_STRIPE_CELLS // width, 1).bit_length() - 1
    height = min(LANES // 4 if isinstance(method, Search) else LANES, most)
    return RowMaker(spans(len(sources.nodes), height), 8 * height * width, make)


def _turned(maker: RowMaker, listed: Listed, form: MatrixForm) -> Pieces:
    """The stripes of a matrix of which `maker` makes the columns. Collective."""
    rows, columns = form.shape
    height = max(PIECE_BYTES // (_ENTRY_BYTES * columns), min(rows // 256, _MOST_STRIPE_CELLS // (4 * columns)), 1)
    bands = Splits.of(spans(rows, height)).dealt()

    def search(targets: slice) -> Iterator[tuple[int, Entries]]:
        if not isinstance(found := maker.make(targets, None), Entries):
            sources, places = (index.astype(np.int32) for index in np.nonzero(np.inf > found.T))
            found = Entries(places + targets.start, sources, found[places, sources])
        cells = listed.entries(found.transposed())
        return cells.by_label(cells.rows // height)

    arrived = shuffle("search", Splits.of(maker.bands), search, bands.owners)

    def assemble(band: int) -> Stripe:
        cells = Entries.of_stored(arrived.get(band, []))
        return Stripe(bands.load(band), cells.sorted())

    return Pieces.of(Splits(bands.owners, assemble))
