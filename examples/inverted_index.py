"""For each word, the files that hold it. Usage: mapfold run inverted_index.py FILES OUTPUT.jsonl"""

import re
import sys

import mapfold as mf


def words(place, text):
    path, _ = place
    return ((word, path) for word in sorted(set(re.findall(r"\w+", text.lower()))))


*files, output = sys.argv[1:]
index = mf.read_chunks(files).map(words).collate().reduce(lambda word, paths: [(word, sorted(set(paths)))])
index.write(output, columns=["word", "files"])
