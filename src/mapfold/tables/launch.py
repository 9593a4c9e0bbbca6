"""Runs a table kernel once for each partition, then holds the barrier and moves partitions off overloaded ranks."""

import time
from collections.abc import Callable
from types import GeneratorType
from typing import Any, TypeVar

from mapfold.mapreduce.plan import call_in_tasks
from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import check_ranks, collective
from mapfold.runtime.threads import runs_on_threads, thread_count
from mapfold.tables.placement import Placement, better_places
from mapfold.tables.shard import Shard
from mapfold.tables.storage import Staged
from mapfold.tables.table import SharedTable
from mapfold.tables.write_log import RunningKernel, running

R = TypeVar("R")


def launch(kernel: Callable[..., R], *arguments: Any, locality: SharedTable | None = None) -> list[R]:
    """Run a table kernel once for each partition, on that partition's rank. Collective.

    All writes take effect when the last kernel is done. Every rank gets what the kernels returned, by partition.

    Args:
        kernel: It is called as kernel(partition, *arguments).
        arguments: Tables, or anything else.
        locality: The table whose partitions it runs on. By default, the first among the arguments.
    """
    with collective(f"launch({getattr(kernel, '__name__', 'a kernel')})"):
        home = next((table for table in (locality, *arguments) if isinstance(table, SharedTable)), None)
        if home is None or (locality is not None and locality is not home):
            raise InputError("launch needs a SharedTable as its locality, which says where the kernels run")
        check_ranks(home._shard.ranks, "a SharedTable")
        tables, placement = _live_tables(), home._shard.placement
        staged: dict[int, dict[int, Staged]] = {number: {} for number in tables}

        def run(partition: int) -> tuple[R, float, int]:
            start, token = time.perf_counter(), running.set(context := RunningKernel(partition, placement))
            try:
                result = kernel(partition, *arguments)
                if isinstance(result, GeneratorType):
                    raise InputError("a kernel that yields never runs; write to its tables, and return any answer")
                for number, log in context.logs.items():
                    staged[number][partition] = tables[number].storage.stage(log.entries())
            except Exception as error:
                error.add_note(f"in the kernel of partition {partition}")
                raise
            finally:
                running.reset(token)
            size = sum(table.storage.bytes_of(partition) for table in tables.values() if table.placement is placement)
            return result, time.perf_counter() - start, size

        try:
            mine = call_in_tasks("kernel", placement.owners, kernel, run)
            with statistics.phase("update"):
                reports = world().allgather((mine, [number for number, own in staged.items() if own], thread_count()))
                for number in sorted({number for _, written, _ in reports for number in written}):
                    tables[number].commit(lambda number=number: staged.pop(number))  # type: ignore[misc]
        except BaseException:
            for table in tables.values():
                table.storage.discard()
            raise
        merged = {partition: report for part, _, _ in reports for partition, report in part.items()}
        results, seconds, sizes = zip(*(merged[partition] for partition in range(home.partitions)), strict=True)
        moves = better_places(
            placement.owners, list(seconds), list(sizes), reports[0][2] if runs_on_threads(kernel) else 1
        )
        _move([table for table in tables.values() if table.placement is placement], placement, moves)
        return list(results)


def group_tables(first: SharedTable, *others: SharedTable) -> None:
    """Keep the equal partitions of these tables on one rank, so that a kernel may read its own in each. Collective.

    Args:
        first: The table whose places the others take.
        others: Tables with as many partitions.
    """
    with collective("group_tables"):
        for table in (first, *others):
            check_ranks(table._shard.ranks, "a SharedTable")
        tables = _live_tables()
        for other in others:
            for member in [table for table in tables.values() if table.placement is other._shard.placement]:
                member.join_group(first._shard)


def _live_tables() -> dict[int, Shard]:
    """Those that every rank still has, with earlier writes applied. Ranks may collect garbage at different times."""
    own = Shard.all()
    numbers, unflushed = world().allreduce(
        (set(own), {number for number, table in own.items() if table.has_unflushed}),
        lambda a, b: (a[0] & b[0], a[1] | b[1]),
    )
    for number in sorted(numbers & unflushed):
        own[number].flush()
    return {number: own[number] for number in sorted(numbers)}


def _move(group: list[Shard], placement: Placement, moves: dict[int, int]) -> None:
    if moves:
        with statistics.phase("move"):
            for table in group:
                table.move(moves)
        placement.owners = [moves.get(partition, owner) for partition, owner in enumerate(placement.owners)]
