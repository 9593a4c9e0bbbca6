"""Similarity search, from a matrix in memory to pairs in memory unless a table says otherwise."""

import gzip
import tempfile
import zlib
from functools import cache, partial
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import scipy.sparse
from SetSimilaritySearch import all_pairs
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsTransformer, NearestNeighbors
from sp_matmul_rs import sp_matmul_topn

import mapfold as mf
from benchmarks.corpora import sentence_embeddings
from benchmarks.harness import DATA, SCALING, in_child, peak_megabytes, race, ratio, row, scaling, seconds, table

PLACES = DATA / "similarity" / "rg_cities1000.csv.gz"
#: The peers are asked for a little less than the threshold, or rounding would cost them the pairs that lie on it.
SLACK = 1 - 1e-12


def trigrams(names):
    return TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit_transform(names)


def read_places():
    return pd.read_csv(PLACES, keep_default_na=False)["name"]


@cache
def places():
    return trigrams(read_places())


def newsgroups():
    with gzip.open(DATA / "similarity" / "20newsgroups-train.tab.gz", "rt") as file:
        return TfidfVectorizer().fit_transform(line.partition("\t")[2] for line in list(file)[4:])


def ours(source, **options):
    pairs = mf.similar(source, **options).to_arrow()
    return [column.to_numpy() for column in pairs.columns]


def most_matches(pairs):
    """A top-n that is just large enough: it counts the row itself."""
    return int(np.bincount(np.concatenate(pairs[:2])).max()) + 1


def upper_triangle(product):
    pairs = scipy.sparse.triu(product, 1).tocsr().sorted_indices().tocoo()
    return pairs.row, pairs.col, pairs.data


def compare(work, peer, theirs, own, same):
    """`same` checks their result against ours, and is not timed."""
    times = race({"peer": theirs, "own": own}, lambda results: same(results["peer"], results["own"]))
    row(work, peer, seconds(times["peer"]), seconds(times["own"]), ratio(times["peer"] / times["own"]))


def same_pairs(theirs, own, tolerance=1e-12):
    np.testing.assert_array_equal(theirs[:2], own[:2])
    np.testing.assert_allclose(theirs[2], own[2], rtol=tolerance)


def same_best(product, own):
    """Ties may go to other rows, so the scores are compared. Their lists hold the row itself, or a copy."""
    lengths = np.diff(product.indptr)
    np.testing.assert_array_equal(np.maximum(lengths - 1, 0), np.bincount(own[0], minlength=len(lengths)))
    np.testing.assert_allclose(np.delete(product.data, product.indptr[:-1][lengths > 0]), own[2], rtol=1e-10)


COLUMNS = ("Work", "Peer", "Its time", "Mapfold", "Ratio")


def thresholds():
    """TF-IDF matrices by cosine, one core."""
    table(*COLUMNS)
    for name, matrix, threshold in (
        ("Place names", places(), 0.8),
        *(("20 Newsgroups", newsgroups(), threshold) for threshold in (0.8, 0.5)),
    ):
        own = partial(ours, matrix, threshold=threshold)
        theirs = partial(sp_matmul_topn, matrix, matrix.T.tocsr(), most_matches(own()), threshold * SLACK)
        compare(
            f"{name}, at least {threshold}",
            "sp-matmul-rs",
            theirs,
            own,
            lambda t, o: same_pairs(upper_triangle(t), o),
        )


def best_ten():
    """TF-IDF matrices by cosine, one core."""
    table(*COLUMNS)
    for name, matrix in (("Place names", places()), ("20 Newsgroups", newsgroups())):
        theirs = partial(sp_matmul_topn, matrix, matrix.T.tocsr(), 11, sort=True)
        compare(f"{name}, top 10", "sp-matmul-rs", theirs, partial(ours, matrix, top=10), same_best)


def sets():
    """retail.dat as lists in memory, one core."""
    table(*COLUMNS)
    baskets = [line.split() for line in (DATA / "similarity" / "retail.dat").read_text().splitlines()]

    def same(found, own):
        same_pairs(np.array(sorted((min(a, b), max(a, b), score) for a, b, score in found)).T, own)

    own = partial(ours, baskets, sets=True, threshold=0.8)
    compare(
        "Jaccard at least 0.8",
        "SetSimilaritySearch",
        lambda: list(all_pairs(baskets, "jaccard", 0.8 * SLACK)),
        own,
        same,
    )


def files():
    """The place names by cosine of at least 0.8, from the gzipped CSV file to a CSV file, one core."""
    table(*COLUMNS)
    top = most_matches(ours(places(), threshold=0.8))
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "theirs.csv"), Path(folder, "own.csv")

        def theirs():
            matrix = trigrams(read_places())
            pairs = upper_triangle(sp_matmul_topn(matrix, matrix.T.tocsr(), top, 0.8 * SLACK))
            pd.DataFrame(dict(zip(("left", "right", "similarity"), pairs, strict=True))).to_csv(paths[0], index=False)

        def own():
            mf.similar(PLACES, text="name", threshold=0.8).write(paths[1])

        def same(*_):
            same_pairs(*(pd.read_csv(path).to_numpy().T for path in paths))

        compare("File to file", "pandas, TfidfVectorizer, sp-matmul-rs", theirs, own, same)


def embeddings(count=50_000, width=384):
    """In clusters of about ten, so that many pairs lie near 0.9."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((count // 10, width), np.float32)
    return centres[random.integers(0, len(centres), count)] + random.standard_normal((count, width), np.float32) / 3


def flat_index(vectors, measure):
    index = (faiss.IndexFlatL2 if measure == "euclidean" else faiss.IndexFlatIP)(vectors.shape[1])
    index.add(vectors)
    return index


def neighbours():
    """Each float32 vector's best ten. The peers find eleven, with the vector itself."""
    table(*COLUMNS)
    points = np.random.default_rng(0).standard_normal((100_000, 50), np.float32)
    for work, vectors, measure in (
        ("sentences, 384 values, cosine", sentence_embeddings(), "cosine"),
        ("generated, 50 values, Euclidean", points, "euclidean"),
    ):
        calls = {"FAISS": lambda x=vectors, measure=measure: flat_index(x, measure).search(x, 11)[0][:, 1:]}
        calls["own"] = lambda x=vectors, measure=measure: ours(x, top=10, measure=measure)[2].reshape(-1, 10)
        if measure == "euclidean":
            calls["scikit-learn"] = lambda x=vectors: NearestNeighbors(n_neighbors=10).fit(x).kneighbors()[0] ** 2
            calls["transformer"] = lambda x=vectors: mf.NeighborsTransformer(n_neighbors=10).fit_transform(x)

        def same(found, power=2 if measure == "euclidean" else 1):
            """Ties may go to other rows, so the scores are compared."""
            for name, scores in found.items():
                scores = scores.data.reshape(-1, 11)[:, 1:] ** 2 if name == "transformer" else scores
                np.testing.assert_allclose(scores ** (power if name == "own" else 1), found["FAISS"], 1e-4)

        times = race(calls, same)
        for peer, name, label in (
            ("FAISS", "own", ""),
            ("scikit-learn", "own", ""),
            ("FAISS", "transformer", ", by `NeighborsTransformer`"),
        ):
            if peer in times and name in times:
                work_done = f"{len(vectors):,} {work}{label}"
                row(work_done, peer, seconds(times[peer]), seconds(times[name]), ratio(times[peer] / times[name]))


def few_columns():
    """Each point's nearest ten, one core."""
    table(*COLUMNS)
    for width in (2, 8):
        points = np.random.default_rng(0).random((100_000, width))
        theirs, own = (
            partial(kind(n_neighbors=10).fit_transform, points)
            for kind in (KNeighborsTransformer, mf.NeighborsTransformer)
        )
        compare(
            f"100,000 points of {width} values",
            "scikit-learn",
            theirs,
            own,
            lambda a, b: np.testing.assert_allclose(a.data, b.data),
        )


def dense():
    """The sentences' embeddings, one core."""
    table(*COLUMNS)
    vectors = sentence_embeddings()

    def same(found, own):
        """Within float32's rounding of the threshold, the peer may be wrong."""
        offsets, products, rights = found
        lefts = np.repeat(np.arange(len(vectors)), np.diff(offsets.astype(int)))
        theirs = [column[lefts < rights] for column in (lefts, rights, products)]
        scores = [{(a, b): score for a, b, score in zip(*pairs, strict=True)} for pairs in (theirs, own)]
        assert max(abs(scores[0].get(p, 0.8) - scores[1].get(p, 0.8)) for p in scores[0].keys() | scores[1]) < 1e-5

    def theirs():
        return flat_index(vectors, "cosine").range_search(vectors, 0.8)

    compare("Cosine at least 0.8", "FAISS", theirs, partial(ours, vectors, threshold=0.8), same)


def two_cores():
    """The result is gathered on rank 0."""

    def setup(make, **options):
        source = make()

        def call():
            pairs = mf.similar(source, **options).to_arrow(root=0)
            return pairs is None or zlib.crc32(pairs["similarity"].to_numpy())

        return call

    table(*SCALING)
    matrix = places()
    for name, make, small, options in (
        ("Place names, top 10", lambda: matrix, lambda: matrix[:2000], {"top": 10}),
        ("Dense vectors, cosine at least 0.9", embeddings, partial(embeddings, 2000), {"threshold": 0.9}),
        ("Dense vectors, top 10", embeddings, partial(embeddings, 8000), {"top": 10}),
    ):
        scaling(name, partial(setup, make, **options), partial(setup, small, **options))


def many_ranks():
    """An R-MAT graph of 65,536 nodes and 1M edges, cosine of at least 0.5, on 16 ranks."""
    with tempfile.TemporaryDirectory() as folder:
        mf.generate_graph(1 << 16, 1_000_000).write(path := Path(folder, "graph.parquet"))

        def measure(method):
            for _ in range(2 if method == "auto" else 1):  # its first call loads the kernels
                result = mf.similar(path, graph=True, threshold=0.5, method=method, threads=1)
            stats = result.stats
            return stats["bytes_sent"], stats["phases"].get("search"), zlib.crc32(result.to_arrow()["right"].to_numpy())

        (sent, search, digest), (outer, _, expected) = (mf.run(measure, m, ranks=16) for m in ("auto", "outer"))
    assert digest == expected, "the results differ"
    table("The busiest rank's search over the mean: time", "Steps", "Sent", "Sent by `outer`", "Share")
    balance = [ratio(max(search[name]) / np.mean(search[name])) for name in ("working_seconds", "steps")]
    row(*balance, f"{sent / 2**20:,.0f} MB", f"{outer / 2**20:,.0f} MB", f"{sent / outer:.3f}")


def live_journal():
    """An R-MAT graph of LiveJournal's size, 4.8M nodes and 69M edges, top 10 of at least 0.9, file to file."""

    def measure(folder):
        result = mf.similar(Path(folder, "graph.parquet"), graph=True, top=10, threshold=0.9, memory="8G", threads=2)
        result.write(Path(folder, "pairs.parquet"))
        return result.stats["seconds"], peak_megabytes()

    table("Threads", "Budget", "Time", "Peak memory")
    with tempfile.TemporaryDirectory() as folder:
        mf.generate_graph(4_800_000, 69_000_000).write(Path(folder, "graph.parquet"))
        time, peak = in_child(partial(measure, folder))
    row(2, "8,192 MB", seconds(time), f"{peak:,.0f} MB")


BENCHMARKS = (thresholds, best_ten, sets, files, neighbours, few_columns, dense, two_cores, many_ranks, live_journal)
