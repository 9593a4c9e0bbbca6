"""The manual's examples run as they stand."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from support import BIN, data, execute

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page):
    if page.name == "linking.md":
        for path in data("similarity/dblp-acm").iterdir():
            shutil.copyfile(path, path.name)
    if page.name == "newsgroups.md":
        shutil.copy(data("similarity/20newsgroups-train.tab.gz"), ".")
    for language, code in blocks(page):
        if saved := re.match(r"# (\w+\.py)\n", code):
            Path(saved[1]).write_text(code)
            continue
        lines = (
            [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]
            if language == "sh"
            else []
        )
        commands = [
            [BIN / word if word in ("mapfold", "mpiexec") else word for word in words]
            for words in lines
            if words[:1] in (["mapfold"], ["mpiexec"])
        ]
        for command in commands if language == "sh" else [[sys.executable, "-c", code]]:
            done = execute(*command)
            assert done.returncode == 0, done.stderr
            assert not done.stdout.startswith("|") or done.stdout in page.read_text()  # a row of the page's table


def test_the_toolkit_page_quotes_its_example():
    example = (ROOT / "examples" / "label_propagation.py").read_text()
    quoted = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "toolkit.md").read_text(), re.S)
    assert quoted
    assert [block for block in quoted if block not in example] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert path.exists()
        assert not anchor or anchor in [heading.lower().replace(" ", "-").replace("'", "") for heading in headings]
