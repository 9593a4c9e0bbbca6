"""After `mapfold compile`, usual inputs need no further kernel."""

import shlex
import subprocess
import sys

from support import LIFETIME, data, mapfold

PROGRAM = """
import shlex, sys
from numba.core.dispatcher import Dispatcher
from mapfold.cli.main import main

def kernels(*commands):
    for command in commands:
        sys.argv = ["mapfold", *shlex.split(command), "--quiet"]
        main()
    values = [value for name, own in list(sys.modules.items()) if "mapfold." in name for value in vars(own).values()]
    return {(own.py_func.__name__, types) for own in values if isinstance(own, Dispatcher) for types in own.signatures}

commands = sys.argv[1:]
ahead = kernels("compile --threads 1")
print(len(ahead) > 200, kernels(*commands) - ahead)
"""
USUAL = """
pagerank graphs/wiki-Vote.txt
components graphs/email-Enron.txt.gz --strong
structure graphs/PGPgiantcompo.graph
communities graphs/asoiaf-all-edges.csv
centrality graphs/rome99.gr
distances graphs/dolphins.net
route graphs/rome99.gr 1 3353
similar similarity/oui.csv --header --text 3 --threshold 0.9
similar similarity/karate.emb --top 3
dedupe similarity/oui.csv --header --text 4
kmeans tables/winequality-red.csv --clusters 5
tree cv tables/telco.csv --target Churn --kind boosted --folds 2
tree cv tables/housing.csv --target median_house_value --folds 2
wordcount text/moby-dick-2701-0.txt
matmul graphs/west0067.mtx graphs/west0067.mtx
"""


def test_real_inputs_need_only_the_kernels_of_the_samples():
    commands = [
        [str(data(word)) if "/" in word else word for word in line.split()] for line in USUAL.strip().split("\n")
    ]
    program = [sys.executable, "-c", PROGRAM, *(shlex.join([*words, "-o", "out.csv"]) for words in commands)]
    done = subprocess.run(program, capture_output=True, text=True, timeout=LIFETIME)  # it may compile every kernel
    assert done.stdout == "True set()\n", done.stderr


def test_it_compiles_the_named_jobs_in_processes_or_on_ranks():
    for running in (["--threads", 2], ["--ranks", 2]):
        assert "kernels of wordcount, generate are in" in mapfold("compile", "generate", "wordcount", *running).stderr
    assert "kernels of matmul are in" in mapfold("compile", "matmul", "--ranks", 2).stderr
    assert "pagerank" in mapfold("compile", "pagernk", status=2).stderr
