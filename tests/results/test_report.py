import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from support import BIN, execute, mapfold

import mapfold as mf
from mapfold.cli.commands import mapfold as app
from mapfold.results.report import charts

NASTY = "<script>x</script>\x1b[31m"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.text += text + "\n"


def checked(path):
    page = Page(Path(path).read_text())
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert "\x1b" not in page.text
    return page.text


def test_a_report_shows_each_rank_and_keeps_names_as_text(file):
    path = file("<b>.csv", f"from,to\na,{NASTY}\nb,{NASTY}\n")
    mapfold("pagerank", path, "--directed", "--ranks", 2, "-o", "out.csv", "--report", "report.html")
    text = checked("report.html")
    assert all(part in text for part in ("<b>.csv", "<script>x</script>", "rank 1", "Bytes sent", "Imbalance", "read"))


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (lambda: mf.distances(np.eye(4, k=1, dtype=bool)), "0.5 to 1.5: 50.00%"),
        (lambda: mf.distances(np.eye(4, dtype=bool)), "By phase"),
        (lambda: mf.similar(np.ones((3, 2)), threshold=0.5), "How similarity is spread, in a sample of 3 rows"),
        (lambda: mf.centrality(np.eye(3, k=1, dtype=bool), edges=True), "0 \N{RIGHTWARDS ARROW} 1"),
        (lambda: mf.components({"from": [NASTY], "to": ["a"]}), "rows: 2"),
        (lambda: mf.communities({"from": [NASTY], "to": ["a"]}), "The largest communities"),
        (lambda: mf.structure(np.eye(3, k=1, dtype=bool)), "How degree is spread, in a sample of 3 rows"),
        (lambda: mf.spread(np.eye(3, k=2, dtype=bool), labels={0: NASTY}), "(none)"),
        (lambda: mf.fit_tree({NASTY: ["<i>", "b"], "y": [NASTY, "n"]}, "y", min_leaf=1), "100.0%"),
    ],
    ids=["distances", "no rows", "similar", "edges", "components", "communities", "structure", "spread", "tree"],
)
def test_a_report_pictures_the_result(run, job, expected):
    run(lambda: job().report("report.html"))
    assert expected in checked("report.html")


def test_a_notebook_gets_the_first_rows():
    page = Page(mf.components({"from": [NASTY] * 20, "to": list("abcdefghijklmnopqrst")})._repr_html_())
    assert (page.tags, "<script>" in page.text, page.text.count("\n")) == ({"table", "tr", "th", "td", "p"}, True, 23)


def test_every_help_has_an_example():
    pending = [app]
    for command in pending:
        if hasattr(command, "commands"):
            pending += [command.get_command(None, name) for name in command.list_commands(None)]
        assert "Example: " in command.help, command.name
    assert len(pending) > 15


def test_the_shell_completes_commands_and_options(tmp_path):
    for _ in range(2):
        mapfold("--install-completion", HOME=str(tmp_path), SHELL="/bin/bash")
    assert len(Path(".bashrc").read_text().split("source")) == 2
    asking = 'source .bashrc; COMP_WORDS=(mapfold similar --thresh); COMP_CWORD=2; _mapfold_completion "$0"'
    assert execute("bash", "-c", asking + '; echo "$COMPREPLY"', BIN / "mapfold").stdout.split() == ["--threshold"]
    for words, offered in (("tree fit t.csv --kind bo", "plain,boosted"), ("pagerank g.c", "file,g.c")):
        asked = {"COMP_WORDS": f"mapfold {words}", "COMP_CWORD": str(len(words.split()))}
        assert mapfold(_MAPFOLD_COMPLETE="bash_complete", **asked).stdout.split() == [offered]


@pytest.mark.parametrize(
    ("least", "greatest", "labels"),
    [
        (2, 77_400, ["0", *(f"{n}0,000" for n in range(1, 9))]),
        (0.8, 1.0, ["0.8", "0.825", "0.85", "0.875", "0.9", "0.925", "0.95", "0.975", "1"]),
        (-0.3, 0.4, ["-0.3", "-0.2", "-0.1", "0", "0.1", "0.2", "0.3", "0.4"]),
        (0.25, 0.25, ["0.25", "0.25000025"]),
    ],
)
def test_a_histogram_has_round_labels(least, greatest, labels):
    edges = charts.round_edges(least, greatest)
    counts = np.histogram([least, greatest], edges)[0]
    assert counts.sum() == 2
    assert re.findall('"middle">(.*?)<', charts.histogram(edges, counts)) == labels
