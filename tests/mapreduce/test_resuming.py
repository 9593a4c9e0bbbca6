"""A resumed program gives a fresh run's answer, whatever has changed, and reuses its work if nothing has."""

import os
import random
import runpy
import shutil
import socket
import sys
import textwrap
import threading
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BIN, RANKS, execute, mapfold

import mapfold as mf

HEAD = "import collections, os, random, sys, typing, numpy as np, pyarrow.parquet as pq, mapfold as mf\n"


class Stopped(Exception):
    pass


def in_process(*arguments, checkpoint=None, stop=False, **options):
    """Runs job.py as `mapfold run` does. Returns its `answer`, and how many tasks were restored."""
    from mapfold.runtime import statistics

    def restored():
        return sum(amount for (_, measure), amount in statistics.reading().items() if measure == "tasks_restored")

    before, answer = restored(), None
    sys.modules.pop("helper", None)
    random.seed()
    with (
        suppress(Stopped),
        mock.patch.object(sys, "argv", ["job.py", *map(str, arguments)]),
        mock.patch.object(sys, "path", [os.getcwd(), *sys.path]),
        mock.patch.object(sys, "dont_write_bytecode", True),
        mf.options(checkpoint=checkpoint, checkpoint_every=0, **options),
    ):
        answer = runpy.run_path("job.py", run_name="__main__")["answer"]
        if stop:
            raise Stopped
    sys.modules.pop("helper", None)
    return answer, sum(mf.world().allgather(restored() - before))


def edit(path, old, new):
    def change():
        assert old in Path(path).read_text()
        Path(path).write_text(Path(path).read_text().replace(old, new))

    return change


def write_parquet(value):
    pq.write_table(pa.table({"x": [value]}), "side.parquet")


#: Only the last task's answer changes, so trying one saved task again would not be enough.
LAST = "answer = mf.Pairs.from_tasks(6).map(lambda n, _: [(n, {} if n == 5 else 0)]).collect()"
CHANGES = {
    "a file that the mapper opens": (LAST.format("open('side' + '.txt').read()"), edit("side.txt", "1", "2")),
    "a file named in from_items": (
        "paths = [(n, 'other.txt' if n < 5 else 'side.txt') for n in range(6)]\n"
        "answer = mf.Pairs.from_items(paths).map(lambda n, path: [(n, open(path).read())]).collect()",
        edit("side.txt", "1", "2"),
    ),
    "a file that Arrow opens": (
        "paths = [(n, n == 5 and 'side.' + 'parquet'.lower()) for n in range(6)]\n"
        "read = lambda n, path: [(n, path and pq.read_table(path)['x'][0].as_py())]\n"
        "answer = mf.Pairs.from_items(paths).map(read).collect()",
        lambda: write_parquet(2),
    ),
    "a file that Arrow opens by a computed name": (
        "name = 'si' + 'de'\n" + LAST.format("pq.read_table(f'{name}.parquet')['x'][0].as_py()"),
        lambda: write_parquet(2),
    ),
    "a file that the program writes first": (
        "with open('made.txt', 'w') as made:\n    made.write(str(os.stat('other.txt').st_mode))\n"
        + LAST.format("open('made.txt').read()"),
        lambda: os.chmod("other.txt", 0o400),
    ),
    "a function that is chosen at run time": (
        "inc, dbl = lambda v: v + 1, lambda v: v * 2\nchosen = inc, dbl, (inc, dbl)[os.path.exists('done')]\n"
        + LAST.format("chosen[2](5)"),
        Path("done").touch,
    ),
    "what a wrapper holds": (
        "import functools\ndef f(n): return n\n"
        "g = functools.update_wrapper(functools.partial(f, os.path.exists('done')), f)\n" + LAST.format("g()"),
        Path("done").touch,
    ),
    "a value that holds itself": (
        "ring = [os.path.exists('done')]\nring.append(ring)\n" + LAST.format("ring[1][0]"),
        Path("done").touch,
    ),
    "a folder that the mapper lists": (LAST.format("len(os.listdir('fol' + 'der'))"), Path("folder/b").touch),
    "a variable by its prefix": (
        LAST.format("os.environ['APP_' + 'factor'.upper()]"),
        lambda: os.environ.update(FACTOR="2"),
    ),
    "a NamedTuple's method": (
        "class Point(typing.NamedTuple):\n    x: int\n    def far(self): return self.x + 1\n"
        "point = Point(1)\n" + LAST.format("point.far()"),
        edit("job.py", "+ 1", "+ 2"),
    ),
    "a defaultdict's default": (
        "table = collections.defaultdict(lambda: 1)\n" + LAST.format("table.default_factory()"),
        edit("job.py", "lambda: 1", "lambda: 2"),
    ),
    "the order of lambdas": (
        "inc, dbl = lambda v: v + 1, lambda v: v * 2\npairs = mf.Pairs.from_tasks(6)\n"
        "for step in (inc, dbl, inc):\n    pairs = pairs.map_values(step)\nanswer = pairs.collect()",
        edit("job.py", "(inc, dbl, inc)", "(inc, dbl, dbl)"),
    ),
    "a module that a task imports": (LAST.format("__import__('helper').f()"), edit("helper.py", "1", "2")),
    "a file that another program reads": (
        "import subprocess\n" + LAST.format("subprocess.check_output('cat <si' + 'de' + chr(46) + 'txt', shell=True)"),
        edit("side.txt", "1", "2"),
    ),
    "a variable": (LAST.format("os.environ['FACTOR']"), lambda: os.environ.update(FACTOR="2")),
    "a value that no file decides": (
        "value = os.stat('other.txt').st_mode\n" + LAST.format("value"),
        lambda: os.chmod("other.txt", 0o400),
    ),
    "something that only the tasks see": (
        "answer = mf.Pairs.from_tasks(6).map(lambda n, _: [(n, os.stat('other.txt').st_mode)]).collect()",
        lambda: os.chmod("other.txt", 0o400),
    ),
    "a seed": (
        "random.seed(os.stat('other.txt').st_mode), np.random.seed(0)\n" + LAST.format("random.random()"),
        lambda: os.chmod("other.txt", 0o400),
    ),
    "a finished output that the loop skips": (
        "for factor in (1, 2)[os.path.exists('done'):][:1]:\n    " + LAST.format("factor"),
        Path("done").touch,
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_never_missed(run, file, name):
    source, change = CHANGES[name]
    file("job.py", HEAD + source), file("side.txt", "1"), file("other.txt", "0"), write_parquet(1)
    file("helper.py", "def f(): return 1"), file("folder/a", "")

    def main(variable, **options):
        with mock.patch.dict(os.environ, {"FACTOR": variable, "app_factor".upper(): variable}):
            return in_process(**options)

    first, _ = run(lambda: main("1", checkpoint="ck", stop=True))
    assert run(lambda: main("1", checkpoint="ck", stop=True)) == (first, 6)
    with mock.patch.dict(os.environ, FACTOR="1"):
        change()
        variable = os.environ["FACTOR"]
    fresh, _ = run(main, variable)
    assert run(lambda: main(variable, checkpoint="ck")) == (fresh, 0)
    assert fresh != first


def test_nothing_is_taken_from_a_run_that_ended_well(run, file):
    file("job.py", HEAD + LAST.format(1))
    assert [run(lambda: in_process(checkpoint="ck"))[1] for _ in range(2)] == [0, 0]
    assert os.listdir("ck/steps") == ["job.json"]


def test_a_step_with_a_side_effect_runs_again(file):
    file("job.py", HEAD + "answer = []\nmf.Pairs.from_tasks(3).map(lambda n, _: answer.append(n)).count()")
    assert [in_process(checkpoint="ck", stop=True) for _ in range(2)] == [([0, 1, 2], 0)] * 2


def test_counters_come_back_and_the_task_that_is_tried_again_does_not_count(run, file):
    source = "before = mf.counters().get('c', 0)\n" + LAST.format("0").replace("[(n,", "[(mf.count('c'),")
    file("job.py", HEAD + source + "\nanswer = mf.counters()['c'] - before")
    assert [run(lambda: in_process(checkpoint="ck", stop=True)) for _ in range(2)] == [(6, 0), (6, 6)]


def test_a_step_that_cannot_be_saved_is_announced(capsys):
    lock = threading.Lock()
    with mf.options(checkpoint="ck", checkpoint_every=0):
        assert mf.Pairs.from_tasks(3).map(lambda number, _: [(number, lock.locked())]).count() == 3
    assert capsys.readouterr().err.count("A step is not saved") == 1


@pytest.mark.parametrize("later", ["", ".fold('sum').map_values(abs)"])
def test_nothing_is_kept_of_what_a_server_answered(run, file, later):
    """The port stands for the server's data, and only the last task sees it."""
    ask = "socket.create_connection(('127.0.0.1', os.stat('port').st_size)).getpeername()[1]"
    file("job.py", HEAD + "import socket\n" + LAST.format(ask).replace(".collect", later + ".collect"))
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        for port in (first.getsockname()[1], second.getsockname()[1]):
            Path("port").write_bytes(bytes(port))
            assert dict(run(lambda: in_process(checkpoint="ck", stop=True))[0])[5] == port


@pytest.mark.parametrize("call", ["helper.connect()", "connect()"])
def test_a_step_that_uses_a_database_driver_is_not_saved(file, capsys, call):
    file("helper.py", "apilevel = '2.0'\ndef connect(): return 1")
    file("job.py", HEAD + "import helper\nfrom helper import connect\n" + LAST.format(call))
    assert [in_process(checkpoint="ck", stop=True)[1] for _ in range(2)] == [0, 0]
    assert "depends on a server" in capsys.readouterr().err


def test_what_a_mapper_uses_is_looked_at_once_a_save_and_not_once_a_split():
    class Counted:
        looks = iter(range(10**6))

        def __reduce__(self):
            next(self.looks)
            return str, ()

    used = Counted()
    with mf.options(checkpoint="ck"):
        assert mf.Pairs.from_tasks(100).map(lambda number, _: [(number, used is None)]).count() == 100
    assert next(Counted.looks) == 0  # no save was due


STEPS = (
    ".map_values(lambda v: v + OFFSET)",
    ".map_values(lambda v: v * int(sys.argv[1]))",
    ".map(lambda k, v: [(k, v + int(open('side.txt').read()) * (k == 3))])",
    ".map(lambda k, v: [(k, v + random.randrange(1000))])",
    ".map_batches(lambda k, v: (k, v + np.random.randint(1000, size=len(v))))",
    ".map_values(helper.f)",
    ".filter(lambda k, v: (k + v) % 7)",
    ".map(lambda k, v: (((k + n) % 5, v) for n in range(2)))",
    ".fold('sum')",
    ".fold(lambda a, b: a + 2 * b)",
    ".collate().reduce(lambda k, vs: [(k, sum(vs) + OFFSET)])",
    ".aggregate(3, lambda k: k // 2)",
    ".join(mf.Pairs.from_items((k, k) for k in range(5))).map_values(sum)",
    ".sort()",
    ".keep()",
)
PIPELINE = """
import helper
OFFSET = 1
random.seed(int(sys.argv[2])), np.random.seed(int(sys.argv[2]))
answer = mf.read_lines("in.txt").map(lambda place, line: [(int(line) % 5, int(line))]){}.collect()
"""


@given(
    st.lists(st.sampled_from(STEPS), max_size=4),
    st.sampled_from(["nothing", "source", "module", "argument", "side file", "seed", "--seed", "input"]),
    st.integers(1, 12),
    st.sampled_from([(1, 1), (1, 3), (3, 1)]),
)
@settings(max_examples=80)
def test_an_interrupted_pipeline_resumes_to_a_fresh_runs_answer(steps, change, saves, ranks):
    from mapfold.runtime.checkpoint import journal

    shutil.rmtree("ck", ignore_errors=True)
    for name, text in {"job.py": HEAD + PIPELINE.format("".join(steps)), "helper.py": "f = lambda v: v + 1"}.items():
        Path(name).write_text(text)
    Path("side.txt").write_text("1"), Path("in.txt").write_text("".join(f"{n}\n" for n in range(10, 22)))

    def interrupted():
        def append(*arguments, real=journal.append_records, calls=iter(range(saves))):  # noqa: B008
            if next(calls, None) is None:
                raise Stopped
            return real(*arguments)

        with mock.patch.object(journal, "append_records", append):
            in_process(2, 1, checkpoint="ck", stop=True, split_bytes=9)

    RANKS[ranks[0]](interrupted)
    arguments = (3 if change == "argument" else 2, 2 if change == "seed" else 1)
    options = {"split_bytes": 9, "seed": 5 if change == "--seed" else None}
    edits = {"source": ("job.py", "OFFSET = 1", "OFFSET = 2"), "module": ("helper.py", "1", "2")}
    edits |= {"side file": ("side.txt", "1", "2"), "input": ("in.txt", "21", "29")}
    if change in edits:
        edit(*edits[change])()
    resumed, restored = RANKS[ranks[1]](lambda: in_process(*arguments, checkpoint="ck", **options))
    assert resumed == in_process(*arguments, **options)[0]
    assert restored > 0 or change != "nothing"


KILLED = """
STOP = set(open("stop.txt").read().split())
import mapfold as mf, os, random
with mf.options(checkpoint="ck", checkpoint_every=0):
    def words(number, _):
        print(number, flush=True)
        number == 4 and os.path.exists("die") and os.kill(os.getpid(), 9)
        return [(word, random.random()) for word in ("a", "b", "c")[: number + 1] if word not in STOP]
    print(mf.Pairs.from_tasks(5).map(words).fold("sum").collect())
"""


@pytest.mark.parametrize(("stop", "calls"), [("x y z", ["0", "4"]), ("x y c", list("01234"))])
def test_a_killed_script_resumes_unless_a_file_that_it_read_first_has_changed(file, stop, calls):
    file("job.py", KILLED), file("stop.txt", "x y z"), file("die", "")
    assert execute(BIN / "python", "job.py").returncode == -9
    os.remove("die"), file("stop.txt", stop)
    *called, answer = execute(BIN / "python", "job.py").stdout.splitlines()
    assert (len(called), called[-1]) == (len(calls), "4")
    assert answer == execute(BIN / "python", "job.py").stdout.splitlines()[-1]


ROUNDS = """
np.random.seed(1)
total, factor = mf.SharedTable("sum", 2), int(open("side.txt").read())
for number in range(mf.restore({"total": total}).get("done", 0), int(sys.argv[1])):
    mf.launch(lambda _, table, drawn: table.update(0, factor * random.random() + drawn), total, np.random.rand())
    mf.checkpoint({"total": total}, done=number + 1)
    assert number < 1 or not os.path.exists("stop")
answer = total.get(0)
total.to_pairs().write("out.csv")
"""


@pytest.mark.parametrize(
    ("change", "argument", "message"),
    [
        (edit("job.py", "factor *", "2 * factor *"), 4, "job.py has changed"),
        (edit("side.txt", "1", "2"), 4, "side.txt has changed"),
        (lambda: None, 5, "arguments have changed"),
    ],
)
def test_restore_refuses_another_program_unless_it_is_told_not_to_look(run, file, change, argument, message):
    file("job.py", HEAD + ROUNDS), file("side.txt", "1"), file("out.csv", "of an earlier run")
    first, _ = run(lambda: in_process(4, checkpoint="ck"))
    assert run(lambda: in_process(4, checkpoint="ck"))[0] == first
    change()
    with pytest.raises(mf.InputError, match=message):
        run(lambda: in_process(argument, checkpoint="ck"))
    edit("job.py", "total}).get", "total}, check_program=False).get")()
    assert run(lambda: in_process(4, checkpoint="ck"))[0] == first


@pytest.mark.parametrize("rounds", [1, 2])
def test_restored_rounds_go_on_with_the_draws_of_an_unbroken_run(file, rounds):
    (
        file("job.py", HEAD + ROUNDS.replace("number < 1", f"number < {rounds - 1}")),
        file("side.txt", "1"),
        file("stop", ""),
    )
    mapfold("run", "job.py", 4, "--checkpoint", "ck", status=1)
    os.remove("stop")
    mapfold("run", "job.py", 4, "--checkpoint", "ck", "--ranks", 2)
    resumed = Path("out.csv").read_text()
    mapfold("run", "job.py", 4)
    assert Path("out.csv").read_text() == resumed


@pytest.mark.parametrize("last", [0, 1])
def test_draws_that_set_a_program_up_after_restore_are_the_same_on_resuming(run, file, last):
    source = """
    np.random.seed(1)
    total = mf.SharedTable("sum", 2)
    done, weight = mf.restore({"total": total}).get("done", 0), np.random.rand()
    for number in range(done, 4):
        mf.launch(lambda _, table: table.update(0, weight * np.random.rand()), total)
        mf.checkpoint({"total": total}, done=number + 1)
        if number == LAST and os.path.exists("stop"):
            raise KeyError
    answer = total.get(0)
    """
    file("job.py", HEAD + textwrap.dedent(source).replace("LAST", str(last))), file("stop", "")
    with pytest.raises(KeyError):
        run(lambda: in_process(checkpoint="ck"))
    os.remove("stop")
    assert run(lambda: in_process(checkpoint="ck"))[0] == run(in_process)[0]


def test_a_folder_that_is_read_after_restore_may_not_gain_a_file(run, file):
    def main():
        mf.restore({})
        mf.read_lines("logs")
        mf.checkpoint({})

    file("logs/a.txt", "a")
    run(main, checkpoint="ck")
    file("logs/b.txt", "b")
    with pytest.raises(mf.InputError, match=r"the list of files of .*logs has changed"):
        run(main, checkpoint="ck")


def test_mf_run_resumes_the_same_call_and_no_other(file):
    source = """
    def main(factor):
        pairs = mf.Pairs.from_tasks(4).map(lambda n, _: open("calls", "a").write("x") and [(n, factor * (n == 3))])
        found = pairs.collect()
        assert not os.path.exists("stop")
        return found[-1][1]
    print(mf.run(main, int(os.getenv("FAC" + "TOR")), ranks=2, checkpoint="ck", checkpoint_every=0))
    """
    file("job.py", HEAD + textwrap.dedent(source)), file("stop", "")
    for factor, calls in (("1", 4), ("1", 1), ("2", 4)):
        file("calls", "")
        assert execute(BIN / "python", "job.py", FACTOR=factor).returncode == 1
        assert len(Path("calls").read_text()) == calls
