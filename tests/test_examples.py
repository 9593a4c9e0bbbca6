import json
from pathlib import Path

import pytest
from support import mapfold

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture(params=[1, 3])
def example(request, file):
    file("text/a.txt", "To be or\nnot to be\n")
    file("text/b.txt", "be quick")
    return lambda name, *arguments: mapfold("run", "--ranks", request.param, EXAMPLES / name, *arguments).stdout


def json_lines(path):
    return [list(json.loads(line).values()) for line in Path(path).read_text().splitlines()]


def test_sum_of_squares(example, file):
    assert example("sum_of_squares.py", file("numbers.txt", "1\n2\n\n3\n4\n10000000000\n")) == f"{10**20 + 30}\n"


def test_word_count(example):
    example("word_count.py", "text", "out.csv")
    assert Path("out.csv").read_text() == "word,count\nTo,1\nbe,3\nnot,1\nor,1\nquick,1\nto,1\n"


def test_reverse_links(example, file):
    file("site/a.html", '<a href="c.html#top">c</a> <a href=c.html>again</a> <a href="#here">self</a>')
    file("site/b.html", '<a href="c.html">c</a> <a href="a.html">a</a>')
    example("reverse_links.py", "site", "out.jsonl")
    assert json_lines("out.jsonl") == [["a.html", ["site/b.html"]], ["c.html", ["site/a.html", "site/b.html"]]]


def test_grep(example):
    example("grep.py", "be$|^be", "text", "out.csv")
    assert Path("out.csv").read_text() == "file,offset,line\ntext/a.txt,9,not to be\ntext/b.txt,0,be quick\n"


def test_inverted_index(example):
    example("inverted_index.py", "text", "out.jsonl")
    a, b = "text/a.txt", "text/b.txt"
    assert json_lines("out.jsonl") == [["be", [a, b]], ["not", [a]], ["or", [a]], ["quick", [b]], ["to", [a]]]
