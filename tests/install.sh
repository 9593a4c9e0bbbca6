#!/usr/bin/env bash
# Installs a wheel, and then the repository by its URL, in clean environments of $PYTHON. Each runs every command outside
# the checkout, first without the extras and then with them.
# With OLDEST=1, each dependency is the oldest that pyproject.toml allows. SOURCES=wheel leaves out the URL.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export MPIEXEC_TIMEOUT=300
unset PYTHONPATH
if [[ ${OLDEST:-} ]]; then
  sed '/^test = /,$d' "$checkout/pyproject.toml" | grep -oE '"[a-z][a-z0-9_-]*>=[0-9.]+"' | tr -d '"' | sed 's/>=/==/' > oldest.txt
fi
touch oldest.txt

every_command() {
  m() { "$bin/mapfold" "$@" --quiet "${ranks[@]}" > /dev/null; }
  m generate graph --nodes 200 --edges 2000 --weighted -o graph.csv
  m generate table --rows 2000 --columns 5 -o table.parquet
  m distances graph.csv -o distances.npy --report report.html
  m route graph.csv "$(head -1 distances.nodes.txt)" "$(tail -1 distances.nodes.txt)"
  m centrality graph.csv --unweighted
  m pagerank graph.csv
  m components graph.csv
  m distances graph.csv --pairs trips.csv
  m route graph.csv --pairs trips.csv
  m components graph.csv --strong --largest-component
  m structure graph.csv
  m communities graph.csv
  m spread graph.csv --labels known.csv
  m kmeans table.parquet --clusters 3
  m similar graph.csv --graph --top 3
  m dedupe graph.csv --text source
  m matmul distances.npy distances.npy --semiring min-plus
  m tree fit table.parquet --target y -o model.json
  m tree predict model.json table.parquet
  m tree score model.json table.parquet
  m tree cv table.parquet --target y --kind boosted --trees 5
  m tree explain model.json table.parquet
  m tree export model.json -o model.txt
  m tree importances model.json
  m tree show model.json -o tree.svg
  m wordcount graph.csv
  m backlinks page.html
  m run job.py
  m compile wordcount
  m doctor
}

printf '1,2\n2,3\n' > trips.csv
printf 'node,label\n1,a\n2,b\n' > known.csv
echo '<a href="other.html">on</a>' > page.html
echo 'import mapfold as mf; assert mf.Pairs.from_items([(1, 2)]).count() == 1' > job.py
cat > extras.py << 'END'
import mapfold as mf, networkx as nx, pandas as pd

graph = nx.karate_club_graph()
assert nx.triangles(graph, backend="mapfold") == nx.triangles(graph)
mf.structure(graph).write("structure.xlsx")
table = mf.Pairs.from_table("structure.xlsx", "node").key_by("node").to_pandas()
assert list(table["degree"]) == [degree for _, degree in graph.degree]
assert mf.TreeRegressor(min_leaf=1).fit(table[["degree"]], table["degree"]).score(table[["degree"]], table["degree"]) == 1
assert mf.NeighborsTransformer(n_neighbors=2).fit_transform(pd.read_parquet("table.parquet")).nnz == 6000
END
for source in ${SOURCES:-wheel git}; do
  "${PYTHON:-python3}" -m venv "$source"
  bin=$work/$source/bin
  origin="git+file://localhost$checkout"
  if [[ $source == wheel ]]; then
    "$bin/pip" wheel --quiet --no-deps --wheel-dir wheels "$checkout"
    origin="file://$(echo "$work"/wheels/*.whl)"
  fi
  "$bin/pip" install --quiet --constraint oldest.txt "mapfold @ $origin"
  ranks=()
  every_command
  ("$bin/mapfold" components graph.csv -o out.xlsx 2>&1 || true) | grep --quiet 'pip install'
  "$bin/pip" install --quiet --constraint oldest.txt "mapfold[mpich,networkx,pandas,sklearn,xlsx] @ $origin"
  "$bin/python" extras.py
  ranks=(--ranks 2)
  every_command
  echo "$source, $("$bin/python" --version): every command ran, without and with the extras"
done
