"""Whole programs with Python functions, beside the same functions feeding a dict, and beside PySpark."""

import importlib.util
import math
import os
import statistics
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import combinations, pairwise
from operator import add, itemgetter

import numpy as np

import mapfold as mf
from benchmarks.harness import DATA, in_child, one_core, ratio, row, seconds, table, timed
from benchmarks.mapreduce import real_text, text_file

#: About so many pairs go into each program's largest shuffle.
PAIRS = 20_000_000
DOCUMENTS_GUESSED, GAP_SECONDS = 10**6, 1800


def words(_, line):
    for word in line.split():
        yield word, 1


def bigrams(_, line):
    for pair in pairwise(line.split()):
        yield pair, 1


def visits(_, line):
    user, time, page = line.split()
    yield user, (int(time), page)


def sessions(user, visits):
    times = [time for time, _ in sorted(visits)]
    yield user, (1 + sum(later - earlier > GAP_SECONDS for earlier, later in pairwise(times)), len(times))


def frequencies(_, line):
    number, *tokens = line.split()
    document = int(number)
    for word, count in Counter(tokens).items():
        yield word, (document, count / len(tokens))


def weights(word, postings):
    rarity = math.log(DOCUMENTS_GUESSED / len(postings))
    for document, frequency in postings:
        yield document, (frequency * rarity, word)


def keywords(document, weighed):
    yield document, max(weighed)


def postings(_, line):
    number, *tokens = line.split()
    document = int(number)
    for word in set(tokens):
        yield word, document


def index(word, documents):
    yield word, sorted(documents)


def arcs(_, line):
    low, high = sorted(map(int, line.split()))
    yield low, high


def wedges(node, neighbours):
    for neighbour in neighbours:
        yield (node, neighbour), -1
    for pair in combinations(sorted(neighbours), 2):
        yield pair, node


def closed(edge, middles):
    if len(middles) > 1 and -1 in middles:
        yield edge, len(middles) - 1


def lines_of_text(file, pairs):
    real_text(file, 6 * pairs)


def documents(file, pairs):
    """Of 100 words of the real text each, after a number."""
    with text_file(real_text, 8 * pairs) as path, open(path, encoding="utf-8") as text:
        tokens = text.read(8 * pairs).split()
    for number, start in enumerate(range(0, len(tokens), 100)):
        file.write(f"{number} {' '.join(tokens[start : start + 100])}\n".encode())


def log(file, pairs):
    random = np.random.default_rng(0)
    for start in range(0, pairs, 100_000):
        users, pages = random.integers(0, pairs // 20, 100_000).tolist(), random.zipf(1.5, 100_000).tolist()
        times = ((start + np.arange(100_000)) * 86_400 // pairs + 1_700_000_000).tolist()
        file.write("".join(map("user{} {} /page/{}\n".format, users, times, pages)).encode())


def edges(file, pairs):
    """Each node links to 12 of the next 60."""
    random, nodes = np.random.default_rng(0), pairs // 78
    targets = np.arange(1, nodes + 1)[:, None] + np.argsort(random.random((nodes, 60)))[:, :12]
    names = random.permutation(nodes + 61)
    file.write(
        "".join(map("{} {}\n".format, names[:nodes].repeat(12).tolist(), names[targets].ravel().tolist())).encode()
    )


#: Each has what writes its input, a mapper, and then reducers or "sum".
PROGRAMS = {
    "Word count": (lines_of_text, words, "sum"),
    "Bigrams": (lines_of_text, bigrams, "sum"),
    "Sessions": (log, visits, sessions),
    "TF-IDF": (documents, frequencies, weights, keywords),
    "An inverted index": (documents, postings, index),
    "Triangles": (edges, arcs, wedges, closed),
}


def with_mapfold(path, mapper, *reducers):
    pairs = mf.read_lines(path).map(mapper)
    for reducer in reducers:
        pairs = pairs.fold("sum") if reducer == "sum" else pairs.collate().reduce(reducer)
    return pairs.collect(root=0)


def with_a_dict(path, mapper, *reducers):
    with open(path, encoding="utf-8") as lines:
        function, records = mapper, enumerate(lines)
        for reducer in reducers:
            function, records = reducer, (summed if reducer == "sum" else grouped)(function, records).items()
    pairs = records if function == "sum" else (pair for record in records for pair in function(*record))
    return sorted(pairs, key=itemgetter(0))


def summed(function, records):
    totals = defaultdict(int)
    for key, value in records:
        for new_key, new_value in function(key, value):
            totals[new_key] += new_value
    return totals


def grouped(function, records):
    groups = defaultdict(list)
    for key, value in records:
        for new_key, new_value in function(key, value):
            groups[new_key].append(new_value)
    return groups


def time_and_digest(call):
    """No result stays alive, since the garbage collector would go over it during the next run."""
    with one_core():
        spent, pairs = timed(call)
    assert pairs
    return spent, zlib.crc32(repr(pairs).encode())


def beside_a_dict(pairs=PAIRS):
    """From a text file to a sorted list, on one core, with about 20M pairs in the largest shuffle."""
    table("Program", "A dict", "Mapfold", "Ratio")
    for name, (write, *functions) in PROGRAMS.items():
        with text_file(write, pairs) as path:
            calls = [partial(run, path, *functions) for run in (with_a_dict, with_mapfold)]
            runs = [list(map(time_and_digest, calls)) for _ in range(3)]
        assert len({digest for run in runs for _, digest in run}) == 1
        theirs, ours = np.median(runs, axis=0)[:, 0]
        row(name, seconds(theirs), seconds(ours), ratio(theirs / ours))


@contextmanager
def spark():
    from pyspark import SparkConf, SparkContext

    with tempfile.TemporaryDirectory() as folder:
        settings = {"spark.driver.memory": "6g", "spark.python.worker.memory": "4g", "spark.local.dir": folder}
        settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
        settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
        os.environ["PYSPARK_PYTHON"] = sys.executable
        with SparkContext("local[2]", conf=SparkConf().setAll(list(settings.items()))) as context:
            context.setLogLevel("ERROR")
            yield context


def with_spark(context, path, mapper, *reducers):
    pairs = context.textFile(path, 4).flatMap(partial(mapper, None))
    for reducer in reducers:
        if reducer == "sum":
            pairs = pairs.reduceByKey(add)
        else:
            pairs = pairs.groupByKey().flatMap(lambda group, reducer=reducer: reducer(group[0], list(group[1])))
    return sorted(pairs.collect(), key=itemgetter(0))


def median_and_digest(call):
    """After a run that warms it."""
    digest = zlib.crc32(repr(call()).encode())
    return statistics.median(timed(call)[0] for _ in range(3)), digest


def on_spark(path, *functions):
    with spark() as context:
        return median_and_digest(partial(with_spark, context, path, *functions))


def beside_spark(pairs=PAIRS // 4):
    """The same functions on two cores, with about 5M pairs. Starting Java and starting the ranks are left out."""
    table("Program", "PySpark, two workers", "Mapfold, two ranks", "Ratio")
    for name in ("Word count", "Triangles"):
        write, *functions = PROGRAMS[name]
        with text_file(write, pairs) as path:
            theirs, expected = in_child(partial(on_spark, path, *functions))
            ours, found = mf.run(median_and_digest, partial(with_mapfold, path, *functions), ranks=2)
        assert found == expected
        row(name, seconds(theirs), seconds(ours), ratio(theirs / ours))


BENCHMARKS = (beside_a_dict, *([beside_spark] if importlib.util.find_spec("pyspark") else [])) if DATA.is_dir() else ()
if len(BENCHMARKS) < 2:
    print("These benchmarks need ../shared/data, and that of PySpark also needs pyspark and Java. Some are skipped.")
