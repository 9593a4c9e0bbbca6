"""What import-linter's contracts cannot say."""

import ast
import graphlib
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp

ROOT = Path(__file__).resolve().parents[1]


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("mapfold", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 200


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [own for name, own in project["optional-dependencies"].items() if name not in ("test", "bench")]
    declared = {re.match(r"[\w-]+", line)[0] for lines in (project["dependencies"], *extras) for line in lines}
    graph, providers = (
        grimp.build_graph("mapfold", include_external_packages=True, cache_dir=None),
        packages_distributions(),
    )
    imported = {module.partition(".")[0] for module in graph.modules} - sys.stdlib_module_names - {"mapfold"}
    assert {providers[name][0].lower().replace("_", "-") for name in imported} - declared == set()


def test_the_examples_import_only_public_names():
    nodes = [node for path in (ROOT / "examples").glob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {module for module in modules if module.startswith("mapfold")} == {"mapfold"}
