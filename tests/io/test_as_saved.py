"""Workbooks, JSON Lines and pipes give what the clean file does."""

import datetime
import gzip
import json
import os
import subprocess
from pathlib import Path

import openpyxl
import pytest
from support import BIN, TIMEOUT, data, mapfold, rows

import mapfold as mf
from mapfold.io.formats import sheets

EDGES = [("007", "NA", 0.1 + 0.2), ("NA", "Paris, TX", 2), ("Paris, TX", "né", 1e-9)]
CLEAN = 'source,target,weight\n007,NA,0.3\nNA,"Paris, TX",2\n"Paris, TX",né,1e-9\n'
HEADER = ("Source", "Target", "Weight")


def workbook(name, **contents):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for title, cells in contents.items():
        sheet = book.create_sheet(title)
        for row in cells:
            sheet.append(row)
    book.save(name)
    return name


def distances(source, **options):
    return rows(mf.distances(source, directed=True, **options))


def test_a_sheet_with_a_title_and_empty_rows(run, file):
    path = workbook("edges.xlsx", Roads=[["Roads of 2021"], [], HEADER, EDGES[0], [], *EDGES[1:]])
    assert run(distances, path, split_bytes=20) == distances(file("clean.csv", CLEAN))


@pytest.mark.parametrize("units", ["-,,km", ",,[km]", "--,-,($)"])
def test_a_row_of_units_below_the_header_is_no_record(file, units):
    path = file("units.csv", CLEAN.replace("\n", f"\n{units}\n", 1))
    assert distances(path) == distances(file("clean.csv", CLEAN))
    assert mf.Pairs.from_table(path, value="source").collect() == list(enumerate(edge[0] for edge in EDGES))


def test_a_workbook_asks_for_its_sheet_and_names_the_row_of_a_mistake(run):
    path = workbook("edges.xlsx", Good=[HEADER, *EDGES], Bad=[HEADER, *EDGES, [], ("a", "b", "#DIV/0!")])
    with pytest.raises(mf.InputError, match=r"'Good', 'Bad'; name one with sheet="):
        run(distances, path)
    assert len(run(lambda: distances(path, sheet="good"))) == 6
    with pytest.raises(mf.InputError, match=r"line 6: .*#DIV/0!"):
        run(lambda: distances(path, sheet="Bad"))


def test_typed_cells_of_a_sheet_train_as_their_text_does(file):
    days = [datetime.datetime(2021, 3, day) for day in (1, 2, 3)]
    path = workbook("t.xlsx", Data=[("day", "y"), *zip(days, (0.5, 1.5, 2.5), strict=True)])
    clean = file("t.csv", "day,y\n2021-03-01,0.5\n2021-03-02,1.5\n2021-03-03,2.5\n")
    assert mf.fit_tree(path, "y", min_leaf=1).rules() == mf.fit_tree(clean, "y", min_leaf=1).rules()


def test_text_stays_text_in_a_written_sheet(run):
    names = ["007", "<r><t>x</t></r>", "=1+1", "https://example.org"]
    ids = {"from": [2**62 + 1], "to": [5]}
    run(lambda: mf.components({"from": names, "to": names}).write("names.xlsx"))
    run(lambda: mf.components(ids).write("ids.xlsx"))
    cells = [row[0] for row in openpyxl.load_workbook("names.xlsx").active.iter_rows(min_row=2)]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [(name, "s", None) for name in names]
    assert [*openpyxl.load_workbook("ids.xlsx").active.values][1:] == [(5, 5), (str(2**62 + 1), 5)]
    mf.components(ids).write("again.xlsx")
    assert Path("again.xlsx").read_bytes() == Path("ids.xlsx").read_bytes()


def test_too_many_rows_for_a_sheet_are_refused_at_once():
    done = mapfold("generate", "table", "--rows", sheets.MOST_ROWS, "--columns", 1, "-o", "t.xlsx", status=2)
    assert "a sheet holds 1,048,575 rows" in done.stderr


def test_a_missing_extra_names_its_install_command(file, tmp_path):
    file("absent/openpyxl.py", "raise ModuleNotFoundError(name='openpyxl')")
    done = mapfold("components", workbook("e.xlsx", A=EDGES), status=2, PYTHONPATH=str(tmp_path / "absent"))
    assert 'pip install ".[xlsx]"' in done.stderr


def test_json_lines_with_keys_in_any_order_and_a_late_one(run, file):
    records = [dict(zip(HEADER, (*edge[:2], round(edge[2], 12)), strict=True)) for edge in EDGES]
    records[1] = dict(reversed(records[1].items()))
    records[2]["note"] = {"nested": [1]}
    path = file("edges.jsonl", "\r\n\n".join(map(json.dumps, records)))
    assert run(distances, path, split_bytes=30) == distances(file("clean.csv", CLEAN))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.jsonl", '{"from": 1, "to": 2}\n{"from": 1,\n', "line 2 is not a whole JSON object"),
        ("e.jsonl", '{"from": 1, "to": 2}\n\n{"from": 3}\n', "line 3: column 'to' is empty"),
        ("e.jsonl", "[1, 2]\n", "line 1 is not an object"),
        ("e.jsonl", "[" * 100_000, "line 1 is not a whole JSON object"),
        ("e.xlsx", "from,to\n1,2\n", "not an .xlsx workbook"),
    ],
    ids=range(5),
)
def test_files_that_cannot_be_read(run, file, name, content, message):
    with pytest.raises(mf.InputError, match=message):
        run(distances, file(name, content))


def test_a_type_that_changes_late_in_a_file(run, file):
    path = file("t.csv", "code,y\n" + "".join(f"{n % 7},{n % 7}.5\n" for n in range(3000)) + "x7,9.5\n" * 300)
    assert run(lambda: mf.fit_tree(path, "y").predict({"code": ["3", "x7"]}).tolist(), split_bytes=999) == [3.5, 9.5]


@pytest.mark.parametrize(
    "launch", [[], ["--ranks", "2"], [BIN / "mpiexec", "-n", "2"]], ids=["alone", "--ranks", "mpiexec"]
)
def test_standard_input(file, tmp_path, launch):
    Path("scratch").mkdir()
    command = [BIN / "mapfold", "distances", "-", "--directed"]
    done = subprocess.run(
        [*launch, *command] if len(launch) == 3 else [*command, *launch],
        input=CLEAN,
        env=os.environ | {"TMPDIR": str(tmp_path / "scratch")},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    mf.distances(file("clean.csv", CLEAN), directed=True).write("expected.csv")
    assert (done.stdout, "standard input: 4 nodes" in done.stderr) == (Path("expected.csv").read_text(), True)
    assert not any(Path("scratch").iterdir())


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("rg_cities1000.csv.gz", {"text": "name"}, 144_563),
        ("oui.csv", {"text": "organization name"}, 32_530),
        ("dblp-acm/DBLP2.csv", {"text": "title", "id": "id", "encoding": "latin-1"}, 2616),
        ("retail.dat", {"sets": True}, 88_162),
        ("20newsgroups-train.tab.gz", {"text": 2, "tokens": "words", "skip_rows": 4, "header": False}, 11_293),
        ("a1a.t", {}, 30_956),
    ],
)
def test_the_public_collections_have_their_published_sizes(name, options, count):
    assert len(mf.similar(data(f"similarity/{name}"), threshold=1, groups=True, **options).to_arrow()) == count


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_a_row_of_totals_is_not_a_record(run, file, name):
    text = b"firm,town,y\nTotal,,1.5\nAcme,Rome,2.5\nZed,Oslo,3.5\n"
    pack = gzip.compress if name.endswith(".gz") else bytes
    assert run(lambda path: mf.fit_tree(path, "y").rules(), file(name, pack(text)), split_bytes=9) == "2.5 (3 rows)\n"
    for last in (b"TOTAL:,,7.5\n", b"Grand Total,3,7.5"):
        with pytest.raises(mf.InputError, match="line 5 looks like a row of totals"):
            run(mf.fit_tree, file(name, pack(text + last)), "y", split_bytes=9)


def test_formulas_without_values_are_not_empty_cells():
    with pytest.raises(mf.InputError, match="formulas but not their values"):
        mf.fit_tree(workbook("t.xlsx", Data=[("x", "y"), ("=B2*2", 1.5)]), "y")
