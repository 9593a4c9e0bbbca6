"""The lines that match a regular expression, in order. Usage: mapfold run grep.py PATTERN FILES OUTPUT.csv"""

import re
import sys

import mapfold as mf

pattern, *files, output = sys.argv[1:]
search = re.compile(pattern).search
matches = mf.read_lines(files).filter(lambda place, line: search(line))
matches.write(output, columns=["file", "offset", "line"], sort=False)
