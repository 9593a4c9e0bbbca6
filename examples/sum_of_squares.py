"""The sum of the squares of the integers in a file, one a line. Usage: mapfold run sum_of_squares.py FILES"""

import sys

import mapfold as mf

lines = mf.read_lines(sys.argv[1:]).filter(lambda place, line: line.strip())
squares = lines.map(lambda place, line: [("total", int(line) ** 2)])
total = squares.fold("sum").broadcast().get("total", 0)
if mf.world().rank == 0:
    print(total)
