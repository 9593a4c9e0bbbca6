"""`checkpoint` and `restore`: the tables and Pairs that a program chooses, with values of its own."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from itertools import chain
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.batch import Batch, Stream
from mapfold.mapreduce.columns.naming import Naming
from mapfold.mapreduce.pairs import Pairs
from mapfold.mapreduce.plan import Plan, kept
from mapfold.runtime import statistics
from mapfold.runtime.checkpoint.codec import encode
from mapfold.runtime.checkpoint.folder import Checkpoint, difference, refuse_other, write_whole
from mapfold.runtime.checkpoint.journal import Records
from mapfold.runtime.checkpoint.program import STEP_KINDS
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import collective, note, refuse_in_task
from mapfold.runtime.random_state import LoopDraws
from mapfold.runtime.settings import CheckpointScope, settings
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import from_root, tasks
from mapfold.runtime.terminal import notice
from mapfold.tables.dense_storage import DenseStorage
from mapfold.tables.table import SharedTable

TABLE_KINDS = SharedTable | Pairs
Chosen = Mapping[str, SharedTable | Pairs]

_SERIES, _OUTPUTS = "state", "outputs.json"


def checkpoint(chosen: Chosen, /, **values: Any) -> None:
    """Save a program's tables and Pairs. Collective.

    It does nothing without the option `checkpoint`. With `checkpoint_every`, it saves only that often.

    Args:
        chosen: The tables and Pairs, by name.
        values: Anything else to save, such as the number of rounds done. Rank 0's are kept.
    """
    refuse_in_task("checkpoint")
    with collective(f"checkpoint({', '.join(_names(chosen))})"):
        if (scope := settings().checkpoint) is None:
            return
        is_unlimited = settings().checkpoint_every is None
        folder = _folder(scope)
        scope.draws.look()
        if world().any(is_unlimited or folder.is_due()):
            folder.save(_SERIES, _items(scope, chosen, values))


def _items(scope: CheckpointScope, chosen: Chosen, values: dict[str, Any]) -> Records:
    """Collective."""
    counts, records = table_records(chosen)
    about = {
        "identity": {**_designs(chosen), **scope.options},
        "files": scope.files if scope.inputs is None else scope.inputs,
        "splits": counts,
        "all files": {**scope.restored_files, **scope.files, **scope.listings},
        "facts": _facts(scope),
        "draws": world().gather(scope.draws.saved()),
    }

    return chain(from_root({"about": about, "values": values}), records)


def table_records(chosen: Chosen) -> tuple[dict[str, int], Records]:
    """The number of splits of each, and this rank's records. The call is collective, and iterating is not."""
    sources = {name: _splits(source) for name, source in chosen.items()}

    def records() -> Records:
        for number, name in enumerate(sorted(sources)):
            if isinstance(pairs := chosen[name], Pairs):
                yield from from_root({f"{number}/form": (astuple(pairs._naming), pairs._plan.is_sorted)})
            for index, owner in enumerate(sources[name].owners):
                batches = sources[name].load(index).batches() if owner == world().rank else ()
                yield from ((f"{number}/{index}/{n}", (b.keys, b.values)) for n, b in enumerate(batches))

    return {name: len(splits) for name, splits in sources.items()}, records()


def refill_tables(chosen: Chosen, counts: Mapping[str, int], saved: Mapping[str, Any]) -> None:
    """From what `table_records` gave. Collective."""
    for number, name in enumerate(sorted(chosen)):
        _refill(chosen[name], name, _stored_splits(saved, number, counts[name]))
        if isinstance(pairs := chosen[name], Pairs) and f"{number}/form" in saved:
            naming, is_sorted = saved[f"{number}/form"]
            pairs._naming, pairs._plan = Naming.from_tuple(naming), replace(pairs._plan, is_sorted=is_sorted)


def _facts(scope: CheckpointScope) -> list[Any]:
    """Those that name the run, from all ranks and from the runs that it continues. Collective."""
    parts: list[list[Any]] = world().gather(scope.program.facts if scope.program else [])
    facts = (fact for part in parts for fact in part if fact[0] not in STEP_KINDS)
    return list(dict.fromkeys([*scope.restored_facts, *facts]))


def restore(chosen: Chosen, /, *, check_program: bool = True, **options: Any) -> dict[str, Any]:
    """Refill the tables and Pairs from the last checkpoint, and return its values; on a first run, {}. Collective.

    It refuses a checkpoint of other tables, input files or options.

    Args:
        chosen: The tables and Pairs, by name.
        check_program: Also refuse one whose program had other source or arguments, or read files that have changed.
        options: Your own values that decide the result.
    """
    refuse_in_task("restore")
    with collective(f"restore({', '.join(_names(chosen))})"):
        if (scope := settings().checkpoint) is None:
            return {}
        scope.options = {"seed": settings().seed, **{name: _spelled(value) for name, value in options.items()}}
        scope.inputs, folder = dict(scope.files), _folder(scope)
        if (saved := folder.latest(_SERIES)) is None:
            return {}
        about, values = saved["about"], saved["values"]
        identity = {"seed": settings().seed, **about["identity"]}
        refuse_other(folder.folder, difference(identity, {**_designs(chosen), **scope.options}))
        refuse_other(folder.folder, difference(about["files"], scope.files))
        if check_program and scope.program:
            scope.restored_facts = about.get("facts", [])
            change = world().on_root(lambda: scope.program.change_since([*scope.restored_facts, *_outputs(folder)]))
            refuse_other(folder.folder, change, ". If the change does not matter, give restore check_program=False")
        if draws := about.get("draws"):
            own = draws[world().rank % len(draws)]
            if world().any(not scope.draws.can_follow(own)):
                if world().rank == 0:
                    notice("The first round is done again, since one round cannot show how the program's draws go on.")
                return {}
            scope.draws.restore(own)
        scope.restored_files = about["all files"]
        refill_tables(chosen, about["splits"], saved)
        note(f"restored {', '.join(chosen) or 'values'} from {folder.folder}")
        return dict(values)


def _names(chosen: Chosen) -> list[str]:
    if not isinstance(chosen, Mapping) or not all(isinstance(s, TABLE_KINDS) for s in chosen.values()):
        raise InputError(
            "checkpoint and restore take a dict of tables and Pairs by name; give other values as keywords"
        )
    return list(map(str, chosen))


def _spelled(value: Any) -> str:
    """As repr, which would leave out the middle of an array and give a set another order in each process."""
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(_spelled, value))) + "}"
    if isinstance(value, list | tuple | dict):
        return "[" + ", ".join(map(_spelled, value.items() if isinstance(value, dict) else value)) + "]"
    if hasattr(value, "__array__") and np.ndim(value):
        return f"an array {fingerprint(checksum(*encode(np.asarray(value))))}"
    return repr(value)


def _folder(scope: CheckpointScope) -> Checkpoint:
    if scope.tables is None:
        folder = Checkpoint(scope, "program")
        folder.claim({})
        scope.tables, scope.draws = folder, LoopDraws()
        scope.endings.append(lambda _: _list_outputs(scope))
    return scope.tables


def _list_outputs(scope: CheckpointScope) -> None:
    """A program names its output as it does its input, and mostly writes it after its last checkpoint."""
    named = {name for kind, name, _ in [*scope.restored_facts, *scope.program.facts] if kind == "named"}
    outputs = {fact for fact in scope.program.facts if fact[0] == "output" and fact[1] in named}
    if outputs and world().rank == 0:
        with suppress(OSError):
            write_whole(scope.tables.folder / _OUTPUTS, sorted(outputs | set(_outputs(scope.tables))))


def _outputs(folder: Checkpoint) -> list[Any]:
    with suppress(OSError, ValueError):
        return list(map(tuple, json.loads((folder.folder / _OUTPUTS).read_bytes())))
    return []


def _designs(chosen: Chosen) -> dict[str, str]:
    def describe(source: SharedTable | Pairs) -> str:
        if isinstance(source, Pairs):
            return "Pairs"
        storage, how = source._shard.storage, source._shard.design.accumulate
        text = (
            f"a table of {storage.partitions} partitions with the accumulator {'of your own' if callable(how) else how}"
        )
        if isinstance(storage, DenseStorage):
            text += f", the size {storage.bounds[-1]}, the type {storage.dtype} and the shape {storage.shape}"
        return text

    return {repr(name): describe(source) for name, source in chosen.items()}


def _splits(source: SharedTable | Pairs) -> Splits[Stream]:
    if isinstance(source, Pairs):
        source._plan = source.keep()._plan  # so that later uses do not run its steps again
        return source._plan.splits
    source._shard.flush()
    return Splits(
        source._shard.placement.owners, lambda partition: Stream(batches=[source._shard.storage.batch(partition)])
    )


def _stored_splits(saved: Mapping[str, Any], number: int, count: int) -> Splits[Stream]:
    def batches(index: int) -> Iterator[Batch]:
        position = 0
        while (name := f"{number}/{index}/{position}") in saved:
            yield Batch(*saved[name])
            position += 1
        statistics.count("tasks_restored", 1)

    return Splits.of(range(count)).then(lambda index: Stream(batches=batches(index)))


def _refill(target: SharedTable | Pairs, name: str, splits: Splits[Stream]) -> None:
    if isinstance(target, Pairs):
        target._plan = Plan(kept(Plan(splits.dealt(), "checkpoint")).splits)
        return

    def fill(partition: int, stream: Stream) -> None:
        for batch in stream.batches():
            if (target._shard.storage.partitions_of(batch.keys) != partition).any():
                raise InputError(f"the checkpoint's {name!r} was partitioned otherwise: its partition_by has changed")
            target._shard.storage.fill(partition, batch)

    target.clear()
    tasks("checkpoint", Splits(target._shard.placement.owners, splits.load), fill, threaded=False)
    target._shard.settle()
