"""Python speaks Python: in help, in an editor and in errors."""

import inspect
import runpy
import subprocess
from pathlib import Path

import jedi
import pytest
from support import BIN, mapfold

import mapfold as mf
from mapfold.runtime.flags import respelled
from mapfold.trees.options import FitOptions

ROOT = Path(__file__).resolve().parents[1]
API = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
PUBLIC = {name: value for _, name, value in API["public_objects"]()}


def test_the_api_page_is_current_and_names_everything_public():
    assert API["PAGE"].read_text(encoding="utf-8") == API["page"](), "run: python docs/make_api.py"
    assert set(mf.__all__) - PUBLIC.keys() == {"toolkit", "__version__"}


def test_help_explains_every_public_name_and_parameter():
    for name, value in PUBLIC.items():
        prose, lists = API["parsed"](value)
        assert prose, name
        assert {own.name for own in API["parameters"](value) or ()} == lists.get("Args", {}).keys(), name


def test_a_notebook_completes_the_options():
    found = jedi.Interpreter("pagerank('g.csv', d", [{"pagerank": mf.pagerank}]).complete()
    assert {"damping=", "directed=", "delimiter="} <= {completion.name for completion in found}


def test_a_type_checker_knows_the_options_and_the_results(file):
    lines = {
        "mf.pagerank('g.csv', damping=0.5, directed=True, threads=2).to_pairs().collect()[0]": None,
        "mf.distances(graph='g.csv').to_numpy().sum()": None,
        "mf.similar('t.csv', top=3).to_scipy(distances=True)": None,
        "mf.load_model('m.json').predictions('t.csv', id='name', dates='dmy').head()": None,
        "mf.ForestRegressor(trees=3, min_leaf=2).fit([[1]], [1])": None,
        "mf.pagerank('g.csv', dampening=0.5)": 'Unexpected keyword argument "dampening"',
        "mf.wordcount('t.txt', top='3')": 'Argument "top"',
        "mf.distances('g.csv').to_numpy(root=0).sum()": 'Item "None"',
        "mf.similar('t.csv', top=3, groups=True).to_scipy()": '"Result" has no attribute "to_scipy"',
    }
    program = Path(file("program.py", "\n".join(["import mapfold as mf", *lines]))).resolve()
    checked = subprocess.run([BIN / "mypy", program], cwd=ROOT, capture_output=True, text=True, check=False)
    errors = {int(line.split(":")[1]): line for line in checked.stdout.splitlines() if ": error:" in line}
    expected = {number: error for number, error in enumerate(lines.values(), 2) if error}
    assert errors.keys() == expected.keys(), checked.stdout
    assert all(error in errors[number] for number, error in expected.items())


def test_an_error_names_an_option_as_the_user_would_give_it(file):
    path = file("edges.txt", "a b\nb c\n")
    with pytest.raises(mf.InputError, match="give directed=True or undirected=True"):
        mf.pagerank(path)
    assert "give --directed or --undirected" in mapfold("pagerank", path, status=2).stderr
    script = file("script.py", f"import mapfold\nmapfold.pagerank({path!r})")
    assert "give directed=True or undirected=True" in mapfold("run", script, status=2).stderr


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("give --no-edge=0, or --quoting=none.", "give no_edge=0, or quoting='none'."),
        (
            "the file's '--directed' row needs --skip-rows (or --header)",
            "the file's '--directed' row needs skip_rows= (or header=True)",
        ),
        ("a--directed and srun --mpi=pmix", "a--directed and srun --mpi=pmix"),
    ],
)
def test_only_options_are_respelled(written, shown):
    assert respelled(written) == shown


def test_the_estimators_take_the_options_of_their_kind():
    of_the_call = {"table", "target", "task", "ignore", "weight", "kind", "keep_identifiers"}
    own = {name for name, one in FitOptions._declared.items() if one.section is None} - of_the_call
    parameters = {
        **inspect.signature(mf.BoostedClassifier).parameters,
        **inspect.signature(mf.BoostedRegressor).parameters,
    }
    assert parameters.keys() == own | {"random_state", "n_jobs"}
    assert (parameters["max_depth"].default, mf.ForestRegressor().get_params()["max_depth"]) == (12, 64)
