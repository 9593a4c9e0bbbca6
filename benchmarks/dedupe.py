"""Deduplication by the Jaccard similarity of five words' shingles, at 0.8, from JSON Lines to JSON Lines."""

import re
import tempfile
import unicodedata
from collections import defaultdict
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np
import orjson
import rensa

import mapfold as mf
from benchmarks.corpora import PageMaker, web_pages
from benchmarks.harness import (
    SCALING,
    in_child,
    one_core,
    peak_megabytes,
    race,
    ratio,
    row,
    scaling,
    seconds,
    table,
    timed,
)

THRESHOLD, WORD = 0.8, re.compile(r"[^\W_]+")


def shingles(text):
    words = WORD.findall(unicodedata.normalize("NFKC", text).lower())
    return list(map(" ".join, zip(*(words[start:] for start in range(5)), strict=False)))


def lines_of(folder):
    for path in sorted(Path(folder).iterdir()):
        with open(path, "rb") as file:
            yield from file


def own(source, output, **options):
    mf.dedupe(source, text="text", **options).write(output)


def by_rensa(folder, output):
    """128 hashes in 16 bands. A candidate counts if its estimate reaches the threshold. Returns those pairs."""
    index, signatures, dropped, pairs = rensa.RMinHashLSH(THRESHOLD, 128, 16), [], set(), set()
    with open(output, "wb") as file:
        for number, line in enumerate(lines_of(folder)):
            signatures.append(signature := rensa.RMinHash(128, 42))
            signature.update(shingles(orjson.loads(line)["text"]))
            matches = [other for other in index.query(signature) if signature.jaccard(signatures[other]) >= THRESHOLD]
            pairs.update((other, number) for other in matches)
            index.insert(number, signature)
            if dropped.issuperset(matches):
                file.write(line)
            else:
                dropped.add(number)
    return pairs


def by_datatrove(folder, work):
    """Its four stages, with their defaults. Returns the pairs of rows that it puts in one cluster."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    signatures, buckets, clusters, kept = (f"{work}/{name}" for name in ("signatures", "buckets", "clusters", "kept"))
    stages = (
        ([JsonlReader(str(folder)), minhash.MinhashDedupSignature(signatures)], 1),
        ([minhash.MinhashDedupBuckets(signatures, buckets)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(buckets, clusters, save_cluster_id=True)], 1),
        ([JsonlReader(str(folder)), minhash.MinhashDedupFilter(clusters), JsonlWriter(kept, compression=None)], 1),
    )
    for number, (steps, count) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks=count, workers=1, logging_dir=f"{work}/logs/{number}").run()
    members = defaultdict(list)
    for page, cluster in np.fromfile(f"{clusters}/000000.clusters", "<u4").reshape(-1, 2).tolist():
        members[cluster].append(page)
    return {pair for pages in members.values() for pair in combinations(sorted(pages), 2)}


def true_pairs(folder):
    """By Python's sets, within the families. Pages of two families share too little."""
    families, pairs = defaultdict(list), set()
    for number, record in enumerate(map(orjson.loads, lines_of(folder))):
        families[record["family"]].append((number, record["text"]))
    for pages in (pages for pages in families.values() if len(pages) > 1):
        for (one, left), (other, right) in combinations([(number, set(shingles(text))) for number, text in pages], 2):
            if 5 * len(left & right) >= 4 * len(left | right):
                pairs.add((one, other))
    return pairs


def beside_minhash(files=40):
    """A gigabyte of generated pages, one core. The peers run once."""
    folder, dropped = web_pages(files), set()
    truth = true_pairs(folder)
    for later, earlier in sorted(pair[::-1] for pair in truth):
        dropped |= set() if earlier in dropped else {later}
    table("Peer", "Its time", "Mapfold", "Ratio", "True pairs", "That it missed", "That it added")
    with tempfile.TemporaryDirectory() as work:
        output = Path(work, "kept.jsonl")

        def check(_):
            expected = b"".join(line for number, line in enumerate(lines_of(folder)) if number not in dropped)
            assert output.read_bytes() == expected, "the kept rows are not those of brute force"

        time = race({"own": partial(own, folder, output)}, check)["own"]
        for name, call in (
            ("rensa", partial(by_rensa, folder, output)),
            ("datatrove", partial(by_datatrove, folder, work)),
        ):
            with one_core():
                theirs, pairs = timed(call)
            counts = (f"{len(found):,}" for found in (truth, truth - pairs, pairs - truth))
            row(name, seconds(theirs), seconds(time), ratio(theirs / time), *counts)


def growth():
    """The same kind of pages, on one thread, in a fresh process."""

    def measure(folder, output, memory):
        with mf.options(threads=1, memory=memory, quiet=True):
            own(min(folder.iterdir()), output)
            return timed(partial(own, folder, output))[0], peak_megabytes()

    table("Budget", "100 MB", "1,000 MB", "Ratio", "Peak memory for 1,000 MB")
    with tempfile.TemporaryDirectory() as work:
        for memory in ("8G", "100M"):
            calls = (partial(measure, web_pages(files), Path(work, "kept.jsonl"), memory) for files in (4, 40))
            (small, _), (large, peak) = (sorted(in_child(call) for _ in range(3))[1] for call in calls)
            row(memory, seconds(small), seconds(large), ratio(large / small), f"{peak:,.0f} MB")


@cache
def _maker():
    return PageMaker()


def hard_corpora(count=20_000, length=700):
    maker = _maker()
    (page,), random = maker.pages([length]), maker.random

    def under_a_header(share, bodies):
        return [np.append(page[: int(share * length)], body) for body in maker.pages(bodies)]

    yield "Unrelated", maker.pages([length] * count)
    yield "Copies of one page, with 0.5% of the words changed", [maker.edited(page, 0.005) for _ in range(count)]
    yield "With up to 4% changed", [maker.edited(page, 0.04 * random.random()) for _ in range(count)]
    yield "Under a header that is 85% of each", under_a_header(0.85, [int(0.15 * length)] * count)
    yield "Under that header, with bodies of 10 to 200 words", under_a_header(0.85, random.integers(10, 201, count))
    chain = [page]
    for _ in range(count - 1):
        chain.append(maker.edited(chain[-1], 0.005))
    yield "Each a copy of the last, with 0.5% changed", chain


def hard_cases():
    """20,000 pages of 700 words, one core."""
    table("Pages", "Kept", "Time", "Beside unrelated ones")
    with tempfile.TemporaryDirectory() as work:
        source, output, times = Path(work, "pages.jsonl"), Path(work, "kept.jsonl"), []
        for name, pages in hard_corpora():
            _maker().write(source, pages, range(len(pages)))
            times.append(race({"own": partial(own, source, output)}, lambda _: None)["own"])
            row(name, f"{len(output.read_bytes().splitlines()):,}", seconds(times[-1]), ratio(times[-1] / times[0]))


def two_cores():
    """A gigabyte, from JSON Lines to JSON Lines."""

    def setup(source, output):
        def call():
            own(source, output)
            return output.stat().st_size

        return call

    table(*SCALING)
    with tempfile.TemporaryDirectory() as work:
        calls = (
            partial(setup, source, Path(work, "kept.jsonl")) for source in (web_pages(40), min(web_pages(4).iterdir()))
        )
        scaling("`dedupe`", *calls)


BENCHMARKS = (beside_minhash, growth, hard_cases, two_cores)
