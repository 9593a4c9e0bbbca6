import gzip

import pytest
from support import data, mapfold, rows

import mapfold as mf


@pytest.mark.parametrize(
    ("html", "targets"),
    [
        ('<A HREF=" b.html#x ">1</A><a href=b.html>2', ["docs/b.html"]),
        ('<a href="#top"><a href=""><a href="a.html#x"><a href="./a.html"><a name="x"><a href>', []),
        ('<!-- <a href="x"> --><script>"<a href=y>"</script><textarea><a href=z></textarea>', []),
        ('<a href="../index.html"><a href="/"><a href=".."><a href="/docs/../">', ["index.html"]),
        ('<a href="../../index.html">', ["../index.html"]),
        (
            '<a href="my%20page.html"><a href="my page.html"><area href="caf&eacute;.html">',
            ["docs/café.html", "docs/my page.html"],
        ),
        ('<a href="?a=1&amp;b=2"><a href="sub/">', ["docs/a.html?a=1&b=2", "docs/sub/"]),
        (
            '<a href="https://example.org/a#b"><a href="//example.org/"><a href="mailto:x@example.org">',
            ["//example.org/", "https://example.org/a", "mailto:x@example.org"],
        ),
        ('<a href="JavaScript:go()"><a href="http://[broken">', []),
        ('<base href="../other/"><a href="c.html">', ["other/c.html"]),
        ('<base href="https://example.org/x/"><a href="../c.html">', ["https://example.org/c.html"]),
    ],
)
def test_links_resolve_as_in_a_browser(run, file, html, targets):
    file("site/index.html", "")
    file("site/docs/a.html", html)
    file("site/logo.png", b"\x89PNG\0")
    assert run(lambda: rows(mf.backlinks("site"))) == [(target, "docs/a.html") for target in targets]


def test_the_policy_manual_has_its_published_links(run):
    folder = data("text/debian-policy")
    links = run(lambda: rows(mf.backlinks(folder)))
    assert links == sorted(set(links))
    assert sum((folder / target).is_file() for target, _ in links) == 168
    assert len({target for target, _ in links if target.startswith("_sources/")}) == 24


def test_the_command(file):
    file("site/b.HTM.gz", gzip.compress('<a href="é.html">'.encode("latin-1")))
    assert mapfold("backlinks", "site", "--encoding", "latin-1").stdout == "target,source\né.html,b.HTM\n"
    assert "--encoding" in mapfold("backlinks", "site", status=2).stderr
    assert "holds no page" in mapfold("backlinks", file("notes.txt", ""), status=2).stderr
