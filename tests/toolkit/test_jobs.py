"""Users' own jobs: their options, their tasks and rounds, and their checkpoints."""

import dataclasses
import inspect
import os
import random
import sys
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Optional
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support import RANKS, execute, rows

import mapfold as mf
from mapfold import toolkit as tk


class TotalOptions(tk.TableOptions):
    column: Annotated[str, tk.Option("What to add up.")] = "price"
    factor: Annotated[float, tk.Option("What to multiply it by.", above=0)] = 1.0
    extra: Any = None


def make_total():
    @tk.job(TotalOptions, method="adding")
    def total(options):
        """The sum of a column."""
        parts = tk.batches(options, options.column)
        sums = tk.tasks(lambda batch: pc.sum(batch.column(0)).as_py() or 0, parts, saved=True)
        return mf.Result.from_table({"total": [options.factor * sum(sums)]})

    return total


@pytest.fixture
def prices(file):
    return file("prices.csv", "item;price\n" + "".join(f"x{n};${n}\n" for n in range(100)))


def test_a_job_gets_the_readers_options_statistics_and_a_signature(run, prices):
    def main():
        result = make_total()(prices, factor=2, delimiter=";", split_bytes=100)
        return rows(result), result.stats["method"], result.stats["ranks"]

    assert run(main) == ([(9900,)], "adding", run.size)
    total = make_total()
    assert list(inspect.signature(total).parameters)[:3] == ["table", "column", "factor"]
    assert "factor: What to multiply it by. Default: 1.0." in total.__doc__
    with pytest.raises(mf.InputError, match="factor= must be a number above 0, not -1"):
        total(prices, factor=-1)
    with pytest.raises(TypeError, match="did you mean 'factor'"):
        total(prices, facter=1)


def test_saved_tasks_are_taken_up_only_by_the_same_job(prices, file):
    def total(**options):
        return make_total()(prices, checkpoint="ck", checkpoint_every=0, split_bytes=100, **options)

    side = file("side.txt", "1")
    assert total(extra=side).stats["tasks_restored"] == 0
    again = total(extra=side)
    assert (rows(again), again.stats["tasks_restored"] > 3) == ([(4950,)], True)
    for options in ({"extra": side, "factor": 3}, {"extra": {"a": np.arange(3)}}, {"extra": side, "seed": 1}):
        with pytest.raises(mf.InputError, match="is of another job"):
            total(**options)
    file("side.txt", "22")
    with pytest.raises(mf.InputError, match="is of another job"):
        total(extra=side)


def walk(options):
    """Two loops with state of every kind, which draw random numbers in the driver and in tasks."""
    graph = tk.PartitionedGraph(options, edges="both", placement="hash")
    values, history, table = np.zeros((len(graph.nodes), 2)), [], mf.SharedTable("sum", 3)
    random.seed(5)
    for _ in range(2):
        state = {"values": graph.by_node(values), "history": history, "table": table, "total": 0}
        for number in tk.rounds(4, state):
            if Path(f"stop-{len(history)}").exists():
                raise KeyError("stopped")
            draws = tk.tasks(lambda _: random.random(), range(3), saved=True)
            values += graph.nodes[:, None] * [sum(draws), random.random()]
            state["total"] += number
            history.append(state["total"])
            table.update(number % 2, state["total"])
    return rows(graph.result({"a": values[:, 0], "b": values[:, 1]})), history, table.to_pairs().collect()


@pytest.mark.parametrize("stop", [2, 6])
def test_rounds_resume_on_other_ranks_with_all_their_state(file, stop):
    edges = file("edges.csv", "from,to\n" + "".join(f"{n},{n * 7 % 40}\n" for n in range(40)))

    def main(**options):
        with mock.patch("mapfold.results.pieces.PIECE_BYTES", 160):
            return tk.job(tk.GraphOptions)(walk)(edges, **options)

    expected = RANKS[1](main)
    file(f"stop-{stop}", "")
    with pytest.raises(KeyError):
        RANKS[3](lambda: main(checkpoint="ck", checkpoint_every=0))
    Path(f"stop-{stop}").rename("stop-0")  # a job that started afresh would stop there
    assert RANKS[2](lambda: main(checkpoint="ck")) == expected


def test_state_that_differs_between_ranks_is_refused():
    def job(options):
        for _ in tk.rounds(2, {"own": np.full(3, mf.world().rank)}):
            pass

    with pytest.raises(mf.InputError, match=r"wrap it in graph\.by_node"):
        RANKS[3](lambda: tk.job(tk.Options)(job)(checkpoint="ck", checkpoint_every=0))


def test_the_memory_check_counts_all_that_the_job_holds():
    @tk.job(tk.Options)
    def job(options):
        tk.require_memory("the first half", each=60 << 20)
        tk.require_memory("the second half", each=60 << 20)

    job(memory="200M")
    with pytest.raises(mf.InputError, match=r"the second half needs 120M .* memory='127.2M'"):
        job(memory="100M")


def test_the_memory_check_counts_the_graph_too():
    @tk.job(tk.Options)
    def job(options):
        graph = tk.PartitionedGraph([(0, 1)], edges="both", node_bytes=30 << 20)
        tk.require_memory("the table", each=graph.size * 30 << 20)

    job(memory="200M")
    with pytest.raises(mf.InputError, match="the table needs 120M"):
        job(memory="100M")


def test_the_memory_check_counts_each_graph_while_it_is_in_use():
    def graphs():
        return (tk.PartitionedGraph([(0, 1)], edges="both", node_bytes=30 << 20) for _ in range(2))

    assert tk.job(tk.Options)(lambda options: sum(map(attrgetter("size"), graphs())))(memory="100M") == 4
    with pytest.raises(mf.InputError, match="edges of the graph needs 120M"):
        tk.job(tk.Options)(lambda options: list(graphs()))(memory="100M")


SCRIPT = """
import sys
import mapfold as mf
from mapfold import toolkit as tk
from helper import shifted

step = int(open("step.txt").read())

@tk.compiled
def advance(value):
    return shifted(value) + step

@tk.job(tk.Options)
def count(options):
    state = {"value": 0}
    for _ in tk.rounds(3, state):
        state["value"] = advance(state["value"])
    return state["value"]

print(count(checkpoint=sys.argv[1], checkpoint_every=0))
"""


def test_neither_a_kernel_nor_a_checkpoint_outlives_a_change_to_what_it_used(file):
    def count(folder, step, shift):
        file("helper.py", f"from mapfold import toolkit\nshifted = toolkit.compiled(lambda value: value + {shift})\n")
        file("step.txt", str(step))
        return execute(sys.executable, "-B", "count.py", folder)

    file("count.py", SCRIPT)
    assert count("a", 1, 10).stdout == "33\n"
    assert count("b", 2, 10).stdout == "36\n"
    assert count("c", 2, 20).stdout == "66\n"
    assert "is of another job" in count("b", 2, 20).stderr
    again = count("c", 2, 20)
    assert (again.stdout, "Compiling" in again.stderr) == ("66\n", False)


def test_saved_tasks_of_other_items_or_changed_files_are_not_taken_up(file):
    @tk.job(tk.Options)
    def texts(options):
        return tk.tasks(lambda path: Path(path).read_text(), sorted(map(str, Path("d").iterdir())), saved=True)

    for name, text, expected in (("b", "b", ["b"]), ("a", "a", ["a", "b"]), ("b", "bb", ["a", "bb"])):
        file(f"d/{name}", text)
        assert texts(checkpoint="ck", checkpoint_every=0) == expected


def test_a_job_within_rounds_resumes(file):
    @tk.job(tk.Options)
    def sweep(options):
        state = {"firsts": []}
        for number in tk.rounds(3, state):
            if number == 1 and os.path.exists(f"stop{number}"):
                raise KeyError
            state["firsts"].append(rows(mf.pagerank({"from": [1], "to": [2]}, directed=True, damping=number / 4))[0])
        return state["firsts"]

    file("stop1", "")
    with pytest.raises(KeyError):
        sweep(checkpoint="ck", checkpoint_every=0)
    os.remove("stop1")
    assert sweep(checkpoint="ck") == sweep()


def test_other_spellings_of_types_are_checked_too():
    class Typed(tk.Options):
        count: Annotated[Optional[int], tk.Option(least=1)] = None  # noqa: UP045
        share: int | float = 1
        fast: bool = True

    for options in ({"count": 0}, {"share": "1"}, {"fast": "false"}):
        with pytest.raises(mf.InputError, match="must be"):
            Typed(**options)


def rebinds_an_array(options):
    values = np.zeros(3)
    for _ in tk.rounds(2, {"a": values}):
        values = values + 1


def rebinds_a_number(options):
    total = 0
    for _ in tk.rounds(2, {"total": total}):
        total += 2


@pytest.mark.parametrize("function", [rebinds_an_array, rebinds_a_number])
def test_a_loop_whose_work_would_not_be_saved_is_refused(function):
    with pytest.raises(mf.InputError, match="no longer holds the state"):
        tk.job(tk.Options)(function)()


def in_rounds(options):
    state = {"text": ""}
    for _ in tk.rounds(2, state):
        state["text"] += Path("side.txt").read_text()


def in_tasks(options):
    tk.tasks(lambda _: Path("side.txt").read_text(), range(2), saved=True)


@pytest.mark.parametrize("function", [in_rounds, in_tasks])
def test_a_file_that_is_read_during_the_work_counts(run, file, function):
    def main():
        tk.job(tk.Options)(function)(checkpoint="ck", checkpoint_every=0)

    file("side.txt", "1")
    run(main)
    run(main)
    file("side.txt", "2")
    with pytest.raises(mf.InputError, match=r"side\.txt has changed"):
        run(main)


UNSEEN = """
import os, sys
import pyarrow.parquet as pq
from mapfold import toolkit as tk

def term(_=None):
    return pq.ParquetFile(%s).read()[0][0].as_py()

@tk.job(tk.Options)
def total(options):
    state = {"total": sum(tk.tasks(term, range(2), saved=True))}
    for number in tk.rounds(3, state):
        if number == 2 and os.path.isdir("stop"):
            sys.exit(3)
        state["total"] += term()
    return state["total"]

print(total(checkpoint="ck", checkpoint_every=0))
"""


@pytest.mark.parametrize("path", ['"side.parquet"', "f\"{str.lower('SIDE')}.parquet\""], ids=["named", "hinted"])
def test_a_file_that_only_a_compiled_library_opens_counts(file, path):
    file("total.py", UNSEEN % path)
    pq.write_table(pa.table({"term": [1]}), "side.parquet")
    os.mkdir("stop")
    assert execute(sys.executable, "total.py").returncode == 3
    os.rmdir("stop")
    pq.write_table(pa.table({"term": [100]}), "side.parquet")
    done = execute(sys.executable, "total.py")
    assert (done.stdout, "side.parquet has changed" in done.stderr) == ("500\n", True)


def test_each_call_gets_a_default_of_its_own():
    class Listing(tk.Options):
        seen: list[int] | None = dataclasses.field(default_factory=list)

    job = tk.job(Listing)(lambda options: options.seen.append(1) or options.seen)
    assert [job(), job(), job(seen=None), job([2])] == [[1], [1], [1], [2, 1]]


def test_a_jobs_options_stand_for_its_input(file):
    job = tk.job(tk.GraphOptions)(lambda options: rows(mf.pagerank(options, damping=0.5)))
    assert job(file("e.txt", "a b\n"), directed=True) == rows(mf.pagerank("e.txt", directed=True, damping=0.5))


def test_a_result_that_differs_between_ranks_is_refused():
    with pytest.raises(mf.InputError, match=r"use graph\.result"):
        RANKS[3](lambda: mf.Result.from_table({"rank": [mf.world().rank]}))
