"""For each link's target, as written, the pages that hold it. Usage: mapfold run reverse_links.py PAGES OUTPUT.jsonl"""

import sys

from selectolax.lexbor import LexborHTMLParser

import mapfold as mf


def links(page, html):
    for anchor in LexborHTMLParser(html).css("a[href]"):
        if target := (anchor.attributes["href"] or "").partition("#")[0]:
            yield target, page


*pages, output = sys.argv[1:]
sources = mf.read_files(pages).map(links).collate().reduce(lambda target, pages: [(target, sorted(set(pages)))])
sources.write(output, columns=["target", "sources"])
