"""What a release stored opens in this version."""

import gzip
import json
import platform
import shutil
from fractions import Fraction
from pathlib import Path
from unittest import mock

import cloudpickle
import numpy as np
import pytest
from released import work

import mapfold as mf

cloudpickle.register_pickle_by_value(work)
RELEASES = [path for path in work.HERE.iterdir() if path.name[0].isdigit()]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request):
    def copy(name):
        shutil.copytree(request.param / name, "ck", copy_function=shutil.copyfile)
        for path in [Path("ck"), *Path("ck").rglob("*")]:
            path.chmod(0o700)
        return "ck"

    copy.folder = request.param
    return copy


@pytest.mark.parametrize("name", work.MODELS)
def test_a_model_opens_whole_and_predicts_what_it_did(stored, name):
    model = mf.load_model(stored.folder / f"{name}.json")
    model.predictions(stored.folder / "table.csv").write("now.csv")
    before = gzip.decompress((stored.folder / f"{name}.csv.gz").read_bytes()).decode().split()
    now = Path("now.csv").read_text().split()
    assert [line.split(",")[0] for line in now] == [line.split(",")[0] for line in before]
    shares = [[float(cell) for line in lines[1:] for cell in line.split(",")[1:]] for lines in (now, before)]
    assert shares[0] == pytest.approx(shares[1], rel=1e-14)  # another processor's exponential may round otherwise
    model.save("again.json")
    expected = json.loads((stored.folder / f"{name}.json").read_text())
    if expected["version"] == 1:
        expected["features"] = [{**f, "first_year": 1969} if f["type"] == "date" else f for f in expected["features"]]
    assert json.loads(Path("again.json").read_text()) == {**expected, "version": 2}


def test_a_model_reads_two_digit_years_as_it_did(stored):
    model, row = (
        mf.load_model(stored.folder / "boosted-price.json"),
        {"size": [1], "colour": ["red"], "postcode": ["02134"]},
    )
    found = [model.predict({**row, "day": [day]})[0] for day in ("16-Mar-50", "2050-03-16", "1950-03-16")]
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize("name", work.JOBS)
def test_a_job_takes_up_its_progress_if_the_processor_is_of_the_same_kind(stored, run, name):
    def main():
        return work.outcome(result := work.JOBS[name]()), result.stats["tasks_restored"]

    expected, _ = main()
    found, restored = run(main, checkpoint=stored(name))
    identity = json.loads(next((stored.folder / name).glob("*/job.json")).read_text())["identity"]
    has_same_method = name not in ("boosted", "centrality", "matmul")
    assert (found, restored > 0) == (expected, has_same_method and identity["the processor"] == platform.machine())


def test_progress_that_does_not_fit_is_announced_and_left_as_it_is(stored, capsys):
    result = mf.pagerank(work.graph(60, 300), damping=0.5, checkpoint=stored("pagerank"))
    assert "so it is not used" in capsys.readouterr().err
    assert result.to_arrow() == mf.pagerank(work.graph(60, 300), damping=0.5).to_arrow()
    assert len(list(Path("ck/pagerank").glob("ranks-*"))) == 2


def test_rows_without_checksums_are_computed_again(stored):
    with (
        mock.patch.object(platform, "machine", return_value="aarch64"),
        mf.options(checkpoint=stored("unfinished-npy")),
    ):
        (result := work.JOBS["dijkstra"]()).write("d.npy")
    assert stored.folder.name != "0.1.0" or "computed again" in str(result.stats["notes"])
    np.testing.assert_array_equal(np.load("d.npy"), work.JOBS["dijkstra"]().to_numpy())


def test_a_programs_tables_and_values_come_back(stored, run):
    saved, *resumed = run(work.program, 5, checkpoint=stored("program"))
    assert saved == {"rounds": 3, "seen": {"a", "b"}}
    assert resumed == list(work.program(5)[1:])
    assert resumed[2][0] == ("start", Fraction(1, 3))


def test_steps_of_another_method_are_announced_and_done_again(stored, capsys):
    with mf.options(checkpoint=stored("steps")):
        assert work.steps() == [(0, 4), (1, 10)]
    assert "done again" in capsys.readouterr().err
