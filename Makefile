PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/demo

.PHONY: demo test lint bench clean

demo: $(VENV)/.core
	mkdir -p $(DEMO)
	$(BIN)/mapfold generate graph --nodes 1024 --edges 10240 --weighted -o $(DEMO)/graph.csv
	$(BIN)/mapfold distances $(DEMO)/graph.csv -o $(DEMO)/distances.npy
	$(BIN)/mapfold similar $(DEMO)/graph.csv --graph --threshold 0.5 -o $(DEMO)/pairs.csv
	$(BIN)/mapfold generate table --rows 50000 --columns 10 -o $(DEMO)/train.parquet
	$(BIN)/mapfold generate table --rows 10000 --columns 10 --seed 1 -o $(DEMO)/test.parquet
	$(BIN)/mapfold tree fit $(DEMO)/train.parquet --target y -o $(DEMO)/model.json
	$(BIN)/mapfold tree score $(DEMO)/model.json $(DEMO)/test.parquet

test: lint
	$(BIN)/pytest

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[mpich,$*]"
	touch $@
