"""The weight of each word in each file, by TF-IDF. Usage: mapfold run tf_idf.py FILES OUTPUT.parquet"""

import math
import re
import sys
from collections import Counter

import mapfold as mf

*files, output = sys.argv[1:]
documents = mf.list_files(files).count()


def frequencies(path, text):
    words = re.findall(r"\w+", text.lower())
    for word, count in Counter(words).items():
        yield word, (path, count / len(words))


def weights(word, postings):
    rarity = math.log(documents / len(postings))
    for path, frequency in postings:
        yield (path, word), frequency * rarity


mf.read_files(files).map(frequencies).collate().reduce(weights).write(output, columns=["file", "word", "weight"])
