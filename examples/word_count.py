"""How often each word occurs. Usage: mapfold run word_count.py FILES OUTPUT.csv"""

import sys

import mapfold as mf

*files, output = sys.argv[1:]
words = mf.read_lines(files).map(lambda place, line: ((word, 1) for word in line.split()))
words.fold("sum").write(output, columns=["word", "count"])
