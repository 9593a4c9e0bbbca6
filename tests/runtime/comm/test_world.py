import operator
import time
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from support import RANKS

import mapfold as mf
from mapfold.runtime import resources
from mapfold.runtime.comm import serialization
from mapfold.runtime.job import Job
from mapfold.runtime.settings import parse_size
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_collectives(size):
    def main():
        world = mf.world()
        sent = {rank: np.full(rank * world.rank * 5000, world.rank) for rank in range(0, size, 2)}
        received = {rank: (len(array), set(array.tolist())) for rank, array in world.exchange(sent).items()}
        return received, world.broadcast(world.rank, size - 1), world.allreduce([world.rank], operator.add)

    for rank, (received, last, order) in enumerate(RANKS[size].each(main)):
        sizes = {other: rank * other * 5000 for other in range(size) if rank % 2 == 0}
        assert received == {other: (count, {other} if count else set()) for other, count in sizes.items()}
        assert (last, order) == (size - 1, list(range(size)))


@pytest.mark.parametrize("last", ["short", "long" * 200_000, np.arange(10_000)], ids=["small", "large", "an array"])
def test_ranks_gather_values_of_unlike_sizes(last):
    def main():
        world = mf.world()
        own = [None, "x" * 100, last][world.rank]
        return world.allgather(own), world.allreduce([own], operator.add), world.any(world.rank == 1), world.any(False)

    expected = [None, "x" * 100, last]
    np.testing.assert_equal(RANKS[3].each(main), [(expected, expected, True, False)] * 3)


def test_a_message_goes_in_bounded_chunks():
    def main():
        from mapfold.runtime.comm import mailbox

        world, payload = mf.world(), np.random.default_rng(0).integers(0, 256, 1 << 20, np.uint8)
        with mock.patch.object(mailbox, "CHUNK_BYTES", 1024):
            longest = max(len(chunk) for chunk, _ in mailbox.chunks([payload]))
            copies = [world.exchange({(world.rank + 1) % 3: payload}).popitem()[1], world.broadcast(payload)]
        return longest, all(np.array_equal(copy, payload) for copy in copies)

    assert RANKS[3].each(main) == [(1024, True)] * 3


def test_a_message_past_two_gibibytes_arrives_intact():
    def main():
        world, size = mf.world(), 2**31 + 1
        marks = np.array([0, 2**26, 2**30 + 7, 2**31 - 1, 2**31])
        if world.rank == 0:
            payload = np.zeros(size, np.uint8)
            payload[marks] = 1
            return world.exchange({1: payload})
        (payload,) = world.exchange({}).values()
        return len(payload) == size and payload[marks].all() and np.count_nonzero(payload) == len(marks)

    assert RANKS[2].each(main) == [{}, True]


def test_waiting_is_counted_apart_from_work():
    def main():
        with Job().running("a test") as job:
            start = time.thread_time()
            while mf.world().rank == 0 and time.thread_time() < start + 0.5:
                pass
        return job.stats["working_seconds"], job.stats["waiting_seconds"]

    (busy, idle), (_, waited) = RANKS[2](main)
    assert min(busy, waited) > 0.4 > 4 * idle


def test_a_waiting_rank_sleeps():
    def main():
        mf.world().barrier()
        start = time.process_time()
        time.sleep(1 if mf.world().rank == 0 else 0)
        mf.world().barrier()
        return time.process_time() - start

    assert max(RANKS[2].each(main)) < 0.4  # processor time, which a busy machine does not raise


@pytest.mark.parametrize("count", [0, 2, 50])
def test_each_task_runs_once(run, count):
    def main():
        owners = [-1 if index % 3 else index % mf.world().size for index in range(count)]
        return tasks("test", Splits(owners, lambda index: index * 10), lambda index, split: index + split)

    results = run.each(main, threads=2)
    assert sorted(item for part in results for item in part.items()) == [(index, 11 * index) for index in range(count)]
    assert all(index in results[index % run.size] for index in range(0, count, 3))


def test_a_slice_of_an_arrow_array_travels_alone():
    words = pa.array([f"word{number}" for number in range(100_000)])
    frames = serialization.encode(words[50:53])
    assert sum(frame.nbytes for frame in frames) < 1000
    assert serialization.decode(frames).to_pylist() == ["word50", "word51", "word52"]


@pytest.mark.parametrize(
    ("neighbours", "share"),
    [(None, 8), ([set(range(8))] * 3, 2), ([set(range(8))] * 16, 1), ([set(range(8)), {8, 9}], 8)],
)
def test_cores_are_shared_among_the_ranks_that_may_use_them(monkeypatch, neighbours, share):
    monkeypatch.setattr(resources, "allowed_cores", lambda: set(range(8)))
    monkeypatch.setattr(resources, "_cpu_quota", lambda: np.inf)
    assert resources.share_of_cores(neighbours) == share


def test_sizes():
    assert [parse_size(size) for size in ("4G", "1.5 gb", "500MiB", 4096)] == [4 << 30, 3 << 29, 500 << 20, 4096]
    for wrong in ("4", "lots", "-1G"):
        with pytest.raises(mf.InputError, match="memory= takes a size"):
            parse_size(wrong)
