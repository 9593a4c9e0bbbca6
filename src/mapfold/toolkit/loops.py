"""Tasks and rounds for a job, both of which resume, and the batches of a table."""

import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from numbers import Number
from types import FrameType
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mapfold.data.read_options import Columns, ReadOptions, listed
from mapfold.data.types.typed_rows import TypedRows
from mapfold.io.csv.layout import Expect
from mapfold.io.read_table import names_among, open_table
from mapfold.mapreduce.columns.copies import own
from mapfold.mapreduce.plan import call_in_tasks
from mapfold.results.forecast import OutputSize, forecast
from mapfold.runtime import tasks as runtime_tasks
from mapfold.runtime.checkpoint.codec import encode
from mapfold.runtime.checkpoint.journal import Journal, Records
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import current_checkpoint, fingerprint, identify, journal, next_series
from mapfold.runtime.checkpoint.saved_results import SavedResults
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import collective, current_job, refuse_in_task
from mapfold.runtime.random_state import generator_states, set_generator_states
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import LoopState, all_tasks, from_root, hold
from mapfold.toolkit.identity import described, facts_so_far, still_hold
from mapfold.toolkit.ownership import ByNode

T = TypeVar("T")
R = TypeVar("R")


def batches(source: Any, columns: Columns = None, *, text: Columns = None) -> Splits[pa.Table]:
    """A table's rows as Arrow tables, for `tasks`. The cuts depend on the input alone. Collective.

    The table is read once. Each batch stays on one rank, and spills if the budget has no room for it.

    Args:
        source: The job's `TableOptions`, or anything that is accepted as a table.
        columns: The names or positions of the wanted columns. By default, all.
        text: Those that are not to be read as numbers.
    """
    with collective("batches"):
        expect = Expect([names_among([*listed(columns), *listed(text)])])
        table = open_table(source, ReadOptions(), expect)
        wanted = [table.find(column, "columns=") for column in listed(columns)] or list(range(table.width))
        rows = TypedRows(table, wanted, [table.find(column, "text=") for column in listed(text)]).select(wanted)
        held = hold("read", rows, lambda _, split: pa.table(split, [table.names[column] for column in wanted]))
        identify(lambda: {"the table": fingerprint(all_tasks("read", held, lambda _, batch: _checksum(batch)))})
        return held


def tasks(function: Callable[[T], R], items: Iterable[T] | Splits[T], *, saved: bool = False) -> list[R]:
    """Call function(item) once for each item, on some rank. Every rank gets all the answers, in order. Collective.

    As for a mapper, the function runs on threads if it is `compiled` or marked `mf.releases_gil`, and each task has
    random numbers of its own.

    Args:
        function: It returns a small answer, and changes nothing else.
        items: What `batches` gave, or items that every rank has. An idle rank takes the next of those.
        saved: Whether a checkpoint keeps the answers, so that a resumed job runs only the missing tasks.
    """
    with collective("tasks"):
        forecast(OutputSize())
        if isinstance(items, Splits):
            splits, series = items, "batches"
        else:
            check_same(items := list(items), "the list of tasks")
            splits = Splits.of(items)
            series = f"tasks-{described(items)}" if saved and current_checkpoint() else ""
        results = SavedResults[R](_current_journal(next_series(series)) if saved else Journal({}))

        def run(index: int) -> R:
            (answer,) = results.through(index, lambda: [function(splits.load(index))], own)
            return answer

        answers = world().merge(call_in_tasks("tasks", splits.owners, function, run))
        results.journal.close()
        return [answers[index] for index in range(len(splits))]


def _current_journal(series: str) -> Journal:
    """Collective."""
    found = journal(series)
    facts = [fact for name in found.saved if name.startswith("facts/") for fact in found.saved[name]]
    if not still_hold(facts) and (checkpoint := current_checkpoint()):
        world().on_root(lambda: shutil.rmtree(checkpoint.folder / series))
        found = checkpoint.new_journal(series, {})
    found.heading = lambda: [(f"facts/{secrets.token_hex(4)}", facts_so_far())]
    return found


def rounds(count: int, state: dict[str, Any]) -> Iterator[int]:
    """The numbers of up to `count` rounds, for a loop that all ranks go through together. Collective.

    With a checkpoint, the state is saved between rounds, and a resumed job starts after the last round that was saved,
    on any number of ranks.

    Args:
        count: The most rounds. Leave the loop with `break` to stop sooner.
        state: All that one round hands to the next, by name: `graph.by_node(array)`, a `SharedTable`, `Pairs`, or a
            value that is the same on every rank. Arrays, lists, dicts and sets are restored in place. Any other value
            is replaced in this dict, so read and write it there.
    """
    refuse_in_task("rounds")
    if not isinstance(state, dict):
        raise InputError('rounds takes its state as a dict by name, such as {"labels": graph.by_node(labels)}')
    forecast(OutputSize())
    is_users_job = current_job().resume.is_users

    def of_kind(kind: Any) -> dict[str, Any]:
        return {name: value for name, value in state.items() if isinstance(value, kind)}

    def save() -> Records:
        from mapfold.tables.checkpoint import TABLE_KINDS, table_records

        by_node, tables = of_kind(ByNode), of_kind(TABLE_KINDS)
        values = {name: value for name, value in state.items() if name not in by_node and name not in tables}
        check_same(list(values.values()), "the state of the rounds", "If it is by own node, wrap it in graph.by_node")
        counts, records = table_records(tables)
        generators = world().gather(generator_states()) if is_users_job else []
        facts = list(dict.fromkeys(chain.from_iterable(world().gather(facts_so_far())))) if is_users_job else []
        about = {"the facts": facts, "the values": values, "the tables": counts, "the generators": generators}
        return chain(from_root(about), records, *(array.records(name) for name, array in by_node.items()))

    def load(saved: Mapping[str, Any]) -> None:
        from mapfold.tables.checkpoint import TABLE_KINDS, refill_tables

        for name, array in of_kind(ByNode).items():
            array.load(name, saved)
        refill_tables(of_kind(TABLE_KINDS), saved.get("the tables", {}), saved)
        for name, value in saved.get("the values", {}).items():
            state[name] = _refilled(state.get(name), value)
        if generators := saved.get("the generators"):
            set_generator_states(*generators[world().rank % len(generators)])

    series = re.sub(r"\W", "_", "_".join(state))[:100]
    loop = LoopState(series, save, load, lambda saved: still_hold(saved.get("the facts", [])))
    refuse_rebinding = _rebinding_check(sys._getframe(1), state)

    def numbers() -> Iterator[int]:
        for number in runtime_tasks.rounds("rounds", count, loop):
            yield number
            refuse_rebinding()

    return numbers()


def is_saving() -> bool:
    """Whether a checkpoint is in force. If none is, a small job may run many rounds in one kernel. Collective."""
    return current_checkpoint() is not None


def _rebinding_check(caller: FrameType, state: dict[str, Any]) -> Callable[[], None]:
    """After `x = x + 1` the state still has the old x, which only a resumed run would show. This finds it sooner."""

    def held(name: str) -> Any:
        return value.values if isinstance(value := state.get(name), ByNode) else value

    def variables(name: str) -> list[str]:
        found = [variable for variable, value in caller.f_locals.items() if value is held(name)]
        is_shared = isinstance(held(name), Number | str | None)  # as every 0 is the same object
        return [name] if name in found else [] if is_shared else found

    watched = {name: own for name in state if (own := variables(name))}

    def check() -> None:
        for name, own in watched.items():
            if not any(caller.f_locals.get(variable) is held(name) for variable in own):
                raise InputError(
                    f"the variable {own[0]} no longer holds the state {name!r}, so the job could not resume; "
                    f"change an array in place, as in {own[0]}[:] = ..., and keep any other value only in the dict"
                )

    return check


def _checksum(batch: pa.Table) -> int:
    return checksum(*encode([column.combine_chunks() for column in batch.columns]))


def _refilled(target: Any, value: Any) -> Any:
    """The same object, if it can be changed, since the job may refer to it elsewhere."""
    if isinstance(target, np.ndarray) and (target.shape, target.dtype) == (value.shape, value.dtype):
        target[...] = value
    elif isinstance(target, list):
        target[:] = value
    elif isinstance(target, dict | set):
        target.clear()
        target.update(value)
    else:
        return value
    return target
