"""Jobs on a part of the ranks: on the caller's communicator, and inside a task."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
from support import BIN, RANKS, execute, rows

import mapfold as mf
from mapfold.runtime.job import Job


def ring(size):
    return [(f"n{node}", f"n{(node * node + 1) % size}") for node in range(size)]


def small_jobs(size):
    table = mf.SharedTable("sum")
    table.update_many(list(range(size)), list(range(size)))
    mf.launch(lambda partition, own: own.update("all", len(own.arrays(partition)[0])), table)
    sums = mf.Pairs.from_tasks(size).map(lambda number, _: [(number % 3, number)]).fold("sum").collect()
    return rows(mf.pagerank(ring(size), directed=True)), sums, table.get("all")


@pytest.mark.parametrize("colours", [(0, 0, 1, 1), (0, 1, 0, 0)])
def test_groups_of_ranks_run_jobs_of_their_own(colours):
    def main():
        whole = mf.world()
        comm = whole.comm.Split(colour := colours[whole.rank])
        with mf.options(comm=comm):
            assert (mf.world().rank, mf.world().size, mf.world().comm.size) == (comm.rank, comm.size, comm.size)
            found = [small_jobs(20 + colour) for _ in range(1 + colour)][-1]
            result = mf.components(ring(9))
            with pytest.raises(ZeroDivisionError):
                mf.Pairs.from_tasks(5).map(lambda number, _: [(1 // number, 0)]).collect()
        kept = rows(result), result.stats["ranks"]
        comm.Free()
        with pytest.raises(mf.InputError, match="has been freed"):
            result.to_arrow()
        return found, kept, mf.Pairs.from_items(mf.local([(0, 1)])).count()

    expected = [(small_jobs(20 + own), (rows(mf.components(ring(9))), colours.count(own)), 4) for own in colours]
    assert RANKS[4].each(main) == expected


def test_ranks_outside_the_communicator_need_never_call():
    Path("part.py").write_text(
        "from mpi4py import MPI\nimport pyarrow, mapfold as mf\n"
        "comm = MPI.COMM_WORLD.Split(0 if MPI.COMM_WORLD.rank else MPI.UNDEFINED)\n"
        "if comm:\n    with mf.options(comm=comm):\n"
        "        total = mf.Pairs.from_items(mf.local([(0, 1)])).fold('sum').collect(root=0)\n"
        "        pairs, result = mf.Pairs.from_tasks(3), mf.components([(1, 2)])\n"
        "    try:\n        pairs.count()\n    except mf.InputError:\n        rows = len(pyarrow.table(result))\n"
        "    if total:\n        print(total, rows)\n"
    )
    done = execute(BIN / "mpiexec", "-n", 3, sys.executable, "part.py")
    assert (done.returncode, done.stdout, done.stderr) == (0, "[(0, 2)] 2\n", "")


def test_freeing_a_communicator_frees_those_made_for_it():
    def main():
        def handles():
            spare = [mf.world().comm.Dup() for _ in range(6)]
            found = {comm.py2f() for comm in spare}
            for comm in spare:
                comm.Free()
            return found

        before = handles()
        with mf.options(comm=(comm := mf.world().comm.Dup())):
            mf.Pairs.from_tasks(9).count()
        comm.Free()
        return handles() == before

    assert RANKS[2].each(main) == [True, True]


USES = {
    "Pairs": (lambda: mf.Pairs.from_tasks(5), lambda pairs: pairs.count()),
    "Groups": (lambda: mf.Pairs.from_tasks(5).collate(), lambda groups: groups.collect()),
    "Graph": (lambda: mf.read_graph(ring(5), directed=True), mf.pagerank),
    "SharedTable": (mf.SharedTable, lambda table: table.get(1, 0)),
    "result": (lambda: mf.components(ring(5)), lambda result: result.to_pairs()),
}


@pytest.mark.parametrize("kind", USES)
def test_what_is_spread_over_some_ranks_is_refused_by_others(kind):
    make, use = USES[kind]

    def in_a_group():
        made = make()
        with mf.options(comm=mf.world().comm.Split(mf.world().rank)):
            use(made)

    def in_a_mapper():
        made = make()
        mf.Pairs.from_tasks(3).map(lambda *_: use(made)).collect()

    with pytest.raises(mf.InputError, match=f"a {kind} was made on another communicator"):
        RANKS[3](in_a_group)
    for size in (1, 3):
        with pytest.raises(mf.InputError, match=f"a {kind} cannot be used across the edge of a mapper"):
            RANKS[size](in_a_mapper)


@pytest.mark.parametrize(
    "use", [lambda m, x: m.predict(x), lambda m, x: m.score(x, x[:, 0]), lambda m, _: m.save("m.json")]
)
def test_models_that_differ_between_ranks_are_refused(use):
    def main():
        x, rank = np.arange(50.0)[:, None], mf.world().rank
        with mf.options(comm=mf.world().comm.Split(rank)):
            model = mf.fit_tree(x, np.full(50, rank / 2), task="regression")
        use(model, x)

    with pytest.raises(mf.InputError, match="the model differs between ranks 0 and 1"):
        RANKS[2](main)


def test_a_mapper_that_uses_a_model_resumes():
    def main():
        model, pairs = mf.load_model("m.json"), mf.Pairs.from_tasks(4)
        with Job().running("a step") as job:
            pairs.map(lambda number, _: [(number, model.predict(np.array([[number]]))[0])]).collect()
        raise RuntimeError(f"{job.stats['tasks_restored']} restored")

    mf.fit_tree(np.arange(50.0)[:, None], np.arange(50.0)).save("m.json")
    for restored in ("0", "[1-9]"):
        with pytest.raises(RuntimeError, match=f"^{restored}.* restored"):
            RANKS[1](main, checkpoint="saved", checkpoint_every=0)


def test_only_a_communicator_is_taken():
    with pytest.raises(mf.InputError, match="takes an mpi4py communicator"), mf.options(comm=4):
        pass


@pytest.mark.parametrize("on_threads", [False, True])
def test_jobs_inside_a_mapper_run_alone(run, on_threads):
    def mapper(number, _):
        mf.count("jobs")
        yield number, (small_jobs(5 + number), mf.components(ring(4)).stats["ranks"])

    def main():
        before = mf.counters().get("jobs", 0)
        found = mf.Pairs.from_tasks(7).map(mf.releases_gil(mapper) if on_threads else mapper).collect()
        return found, mf.counters()["jobs"] - before

    assert run(main, threads=2) == ([(number, (small_jobs(5 + number), 1)) for number in range(7)], 7)


def test_jobs_inside_a_table_kernel_run_alone(run):
    def kernel(partition, table):
        table.put(partition, small_jobs(5 + partition)[2])

    def main():
        mf.launch(kernel, table := mf.SharedTable(partitions=4))
        return table.to_pairs().collect()

    assert run(main) == [(partition, 5 + partition) for partition in range(4)]


def test_steps_inside_a_mapper_draw_numbers_of_their_own():
    def draws():
        return mf.Pairs.from_tasks(2).map(lambda *_: [(random.random(), np.random.random())]).collect()

    def main():
        return mf.Pairs.from_tasks(5).map(lambda *_: draws() + draws()).collect()

    alone = RANKS[1](main, seed=3)
    assert len(set(np.ravel(alone))) == 40
    assert RANKS[3](main, seed=3) == alone


def test_a_job_inside_a_mapper_saves_nothing_and_its_error_ends_the_step(run):
    def main(damping):
        pairs = mf.Pairs.from_tasks(4).map(lambda *_: rows(mf.pagerank(ring(5), directed=True, damping=damping)))
        return pairs.count(), list(Path().glob("saved/pagerank*"))

    assert run(main, 0.5, checkpoint="saved", checkpoint_every=0) == (20, [])
    with pytest.raises(mf.InputError, match="damping"):
        run(main, 2)
