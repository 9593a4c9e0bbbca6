import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from support import RANKS, mapfold

import mapfold as mf

NAMES = ["007", "NA", "a,b", 'say "hi"', "tab\there", "two\nlines", "é\\", "-x", "@name"]
EDGES = {"source": NAMES, "target": NAMES[1:] + NAMES[:1], "weight": [0.1, 1e-9, 1e22, 3, 1 / 3, 2, 2, 2, 2]}
AS_WRITTEN = {"dtype": {"source": str, "target": str}, "keep_default_na": False}
READERS = {
    "csv": lambda path: pd.read_csv(path, **AS_WRITTEN),
    "tsv": lambda path: pd.read_csv(path, sep="\t", **AS_WRITTEN),
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype=False, precise_float=True),
    "parquet": pd.read_parquet,
}


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "csv.gz", "tsv.gz", "jsonl.gz", "parquet"])
def test_tables_read_back_exactly(run, ending):
    def main():
        result = mf.distances(EDGES, directed=True)
        result.write(f"out.{ending}")
        return result.to_pandas()

    expected = run(main)
    assert len(expected) == 9 * 8
    assert READERS[ending.removesuffix(".gz")](f"out.{ending}").values.tolist() == expected.values.tolist()


@pytest.mark.parametrize("ending", ["csv.gz", "jsonl", "parquet", "npy", "mtx"])
def test_the_bytes_depend_on_neither_ranks_threads_nor_memory(ending):
    graph = np.random.default_rng(0).integers(1, 9, (700, 700))
    for size, threads, memory in ((1, 1, None), (1, 2, "16M"), (3, 1, None), (4, 1, "16M")):
        RANKS[size](
            lambda name: mf.distances(graph).write(name), f"{size}{threads}.{ending}", threads=threads, memory=memory
        )
    assert len({path.read_bytes() for path in Path().glob(f"*.{ending}")}) == 1


def test_matrices_read_back(run):
    edges = {"from": ["b", "a"], "to": ["c", "b"], "weight": [0.5, 0]}
    run(lambda: [mf.distances(edges, directed=True).write(name) for name in ("d.npy", "e.mtx")])
    np.testing.assert_array_equal(np.load("d.npy"), [[0, 0, 0.5], [np.inf, 0, 0.5], [np.inf, np.inf, 0]])
    assert Path("d.nodes.txt").read_text() == Path("e.nodes.txt").read_text() == "a\nb\nc\n"
    market = scipy.io.mmread("e.mtx")
    assert list(zip(market.row, market.col, market.data, strict=True)) == [(0, 1, 0), (0, 2, 0.5), (1, 2, 0.5)]


def test_formulas_stay_text(file):
    file("edges.csv", "from,to\n=1+1,+SUM(A1)\n-x,@name\n@a|b,-1\n")
    done = mapfold("distances", "edges.csv", "--directed")
    assert done.stdout.splitlines()[1:] == ["-x,@name,1", "'=1+1,'+SUM(A1),1", "'@a|b,-1,1"]
    assert "3 cells that a spreadsheet would run" in done.stderr
    assert "'" not in mapfold("distances", "edges.csv", "--directed", "--verbatim").stdout
    mf.distances("edges.csv", directed=True).write("out.jsonl")
    assert json.loads(Path("out.jsonl").read_text().splitlines()[1])["source"] == "=1+1"


def test_a_failed_write_leaves_the_earlier_file(run, file):
    file("out.npy", "earlier")
    with pytest.raises(mf.InputError, match="line break"):
        run(lambda: mf.distances(EDGES, directed=True).write("out.npy"))
    assert os.listdir() == ["out.npy"]
    assert Path("out.npy").read_text() == "earlier"


def test_replacing_a_file_keeps_its_mode_and_its_links(file):
    os.chmod(file("private.csv", "earlier"), 0o600)
    os.symlink("private.csv", "link.csv")
    mf.Pairs.from_items([(1, 2)]).write("link.csv")
    assert Path("private.csv").read_text() == "key,value\n1,2\n"
    assert Path("link.csv").is_symlink()
    assert os.stat("private.csv").st_mode & 0o777 == 0o600


def test_only_the_root_gets_an_answer_if_one_is_named():
    def main():
        result = mf.distances(np.ones((3, 3)))
        return [answer is not None for answer in (result.to_arrow(root=1), result.to_numpy(root=1), result.to_pandas())]

    assert RANKS[3].each(main) == [[False, False, True], [True, True, True], [False, False, True]]
