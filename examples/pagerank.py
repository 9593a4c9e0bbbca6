"""PageRank on shared tables. Usage: mapfold run --checkpoint DIR pagerank.py LINKS OUTPUT.csv

Each line of LINKS is a page, such as `site/page`, and then the pages that it links to. Every page has a line.
"""

import sys

import mapfold as mf

DAMPING, ROUNDS = 0.85, 50


def site(page):
    return page.partition("/")[0]


def push(partition, links, current, following, spread):
    """Returns the rank of the pages without links, which the next round spreads over all."""
    stranded = 0
    for page, targets in links.items(partition):
        rank = current.get(page, 0) + spread
        for target in targets:
            following.update(target, DAMPING * rank / len(targets))
        following.update(page, 0.0)
        stranded += 0 if targets else rank
    return stranded


current = mf.SharedTable("sum", partitions=100, partition_by=site)
following, links = current.like(), current.like("replace")
lines = mf.read_lines(sys.argv[1]).map_values(str.split)
links.update_from(lines.map(lambda place, words: [(words[0], words[1:])] if words else []))
pages = links.size()

saved = mf.restore({"ranks": current}, damping=DAMPING)
spread = saved.get("spread", 1 / pages)
for number in range(saved.get("rounds", 0), ROUNDS):
    stranded = sum(mf.launch(push, links, current, following, spread, locality=current))
    spread = (1 - DAMPING + DAMPING * stranded) / pages
    current.swap(following)
    following.clear()
    mf.checkpoint({"ranks": current}, rounds=number + 1, spread=spread)
current.to_pairs().map_values(lambda rank: rank + spread).write(sys.argv[2], columns=["page", "pagerank"])
