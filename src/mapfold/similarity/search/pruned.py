"""The default method: collapse identical rows, index the rest, search with a sample, and then with all the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import note, note_method, plural
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks
from mapfold.similarity.copies import Copies
from mapfold.similarity.expansion import Expansion
from mapfold.similarity.measures import Query, scores
from mapfold.similarity.reading.vectors import Survey, Vectors
from mapfold.similarity.rows import SparseRows
from mapfold.similarity.search.collapse import collapse
from mapfold.similarity.search.dense_index import DenseIndex, DenseSearch
from mapfold.similarity.search.grid_join import GridJoin, Search
from mapfold.similarity.search.kd_tree import TreeIndex
from mapfold.similarity.search.mutual import is_worthwhile, mutual_matches
from mapfold.similarity.search.sparse_index import SparseSearch

_SHOWN_MATCHES = 4096


@dataclass(frozen=True)
class Estimate:
    least: float
    most: float
    examples: Entries  # on rank 0


class PrunedSearch:
    """Every method is collective."""

    def __init__(
        self, vectors: Vectors, surveys: list[Survey], query: Query, reduce: Callable[[Entries], Entries] | None
    ) -> None:
        once = len(vectors.sides) == 1 and not query.top
        collapsed = [collapse(side, survey.nbytes) for side, survey in zip(vectors.sides, surveys, strict=True)]
        copies = Copies(sum(vectors.counts), Entries.join([pairs for _, pairs in collapsed]))
        if copies.count:
            note(f"collapsed {plural(copies.count, 'repeated row')}")
        search = _search(vectors, surveys, query, once)
        note_method(search.name)
        self.expansion, self._top = Expansion(copies, query.top, once), query.top
        self._within = _within_classes(*collapsed[0], query) if len(collapsed) == 1 else []
        self._is_mutual = (
            isinstance(search, DenseSearch)
            and len(collapsed) == 1
            and bool(query.top)
            and not vectors.has_blocks
            and is_worthwhile(search, surveys[0].rows - copies.count, surveys[0].nbytes)
        )
        self._join = GridJoin(search, [partitions for partitions, _ in collapsed], reduce, is_whole=self._is_mutual)
        if world().any(isinstance(self._join.index, TreeIndex)):
            note_method("k-d tree")
        self._sampled = self._join.matches(self._join.sample)
        self._left_rows = vectors.counts[0]

    def estimate(self) -> Estimate:
        """The number of pairs, within two standard errors. Those of identical rows are counted, not sampled."""
        local, examples = self.expansion.among([*self._sampled, *self._within]), Entries.join([])
        by_row = np.zeros(len(local.classes.labels))
        for part in map(Stored.get, self._sampled):
            np.add.at(by_row, local.known.places(part.rows), local.count(part))
        for part in map(Stored.get, [*self._sampled[:8], *self._within[:8]]):
            examples = Entries.join([examples, part.take(slice(_SHOWN_MATCHES))]).take(slice(_SHOWN_MATCHES))
        within, own = sum(local.count(part.get()).sum() for part in self._within), np.flatnonzero(by_row)
        reports = world().allgather((local.known.numbers(own), by_row[own], local.classes.sizes[own], within))
        searchers, partial_counts, sizes = (np.concatenate([report[part] for report in reports]) for part in range(3))
        _, firsts, ends = np.unique(searchers, return_index=True, return_inverse=True)
        counts = np.bincount(ends, partial_counts)
        if self._top:
            counts = np.minimum(counts, self._top * sizes[firsts])
        population, drawn = self._join.searching, max(sum(b.stop - b.start for b in self._join.sample), 1)
        total = counts.sum() * population / drawn + sum(report[3] for report in reports)
        spread = max((counts**2).sum() / drawn - (counts.sum() / drawn) ** 2, 1 / drawn)
        error = 2 * math.sqrt(spread * population * max(population - drawn, 0) / drawn)
        most = self._top * self._left_rows or math.inf
        return Estimate(
            min(max(total - error, 0), most), min(total + error, most), Entries.join(world().gather(examples))
        )

    def matches(self) -> list[Stored[Entries]]:
        """This rank's share. It ends the search."""
        has_integers = isinstance(self._join.index, DenseIndex) and self._join.index.frame.unit is not None
        if self._is_mutual and not world().any(not has_integers):
            found = [*self._within, *mutual_matches(self._join.index)]
        else:
            found = [*self._within, *self._sampled, *self._join.matches(self._join.rest)]
        del self._join, self._within, self._sampled
        return found


def _search(vectors: Vectors, surveys: list[Survey], query: Query, once: bool) -> Search:
    extremes = min(survey.least_mass for survey in surveys), max(survey.most_mass for survey in surveys)
    if vectors.frequencies is None:
        return DenseSearch(query, vectors.width, vectors.counts[-1], extremes[1], once)
    return SparseSearch(query, vectors.frequencies, extremes, once)


def _within_classes(partitions: Splits[SparseRows], copies: Entries, query: Query) -> list[Stored[Entries]]:
    """The matches of classes with themselves."""
    store = Store()

    def match(_: int, rows: SparseRows) -> Stored[Entries]:
        rows = rows.take(np.flatnonzero(np.isin(rows.ids, copies.rows)))
        found = Entries(rows.ids, rows.ids, scores(query, masses := rows.masses(), masses, masses))
        return store.put(found := found.take(found.values >= query.least), found.nbytes)

    return list(tasks("search", partitions, match).values())
