"""What a job expects before its long work: for `--dry-run`, and to refuse an output that the disk cannot hold."""

import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mapfold.results.atomic import format_of_parts, is_folder
from mapfold.runtime import terminal
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import Job, plural
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.nesting import job_variable
from mapfold.runtime.settings import format_size

if TYPE_CHECKING:
    import pyarrow as pa

#: Counts that lie this close together are shown as one estimate.
_CLOSE = 1.5
#: A sample compresses less well than the whole, so a refusal counts only this share of the estimate.
_COMPRESSED_SHARE = 0.125
_SAMPLE_ROWS = 1 << 16


@dataclass(frozen=True)
class OutputSize:
    """The sizes that a result may have. Rank 0 alone calls the functions, and only if it must."""

    rows: Callable[[], tuple[float, float]] | None = None  # the least and the most
    sample: "Callable[[], pa.Table] | None" = None  # rows like those to come
    matrix_bytes: int = 0  # as .npy
    remedy: str = ""
    sample_is_longest: bool = False

    def row_count(self) -> str:
        return _between(*self.rows(), lambda count: f"{round(count):,}") if self.rows else "unknown"

    def bytes_in(self, path: str) -> tuple[float, float] | None:
        """The least and the most, if they can be told."""
        import pyarrow as pa

        from mapfold.results.writers import MATRIX_ENDINGS, output_ending, table_writer

        if self.sample is None and not self.matrix_bytes:
            return None
        ending = f".{format_of_parts(path)}" if is_folder(path) else output_ending(path, MATRIX_ENDINGS)
        if ending == ".npy":
            return self.matrix_bytes, self.matrix_bytes
        if self.sample is None or self.rows is None or not len(rows := self.sample()[:_SAMPLE_ROWS]):
            return None
        # Parquet would store the whole of a dictionary, which lists every node.
        rows = rows.cast(pa.schema([(own.name, getattr(own.type, "value_type", own.type)) for own in rows.schema]))
        writer = table_writer(".csv" if ending in (".mtx", ".xlsx") else ending, rows.schema, verbatim=True)

        def written(table: "pa.Table") -> int:
            writer.append(file := io.BytesIO(), [writer.encode(table)])
            return len(file.getvalue())

        each = (written(rows) - written(rows[:0])) / len(rows)
        share = _COMPRESSED_SHARE if ending.endswith((".gz", ".parquet")) else 1
        least, most = self.rows()
        return 0 if self.sample_is_longest else least * each * share, most * each


@dataclass(frozen=True)
class _Intent:
    job: Job
    output: str | None
    dry_run: bool


_intent: ContextVar[_Intent | None] = job_variable("intent", None)


@contextmanager
def intending(job: Job, output: str | None, *, dry_run: bool) -> Iterator[None]:
    """A command tells the job that it calls where the result will go, or that it is only to forecast."""
    token = _intent.set(_Intent(job, output and os.path.expanduser(output), dry_run))
    try:
        yield
    finally:
        _intent.reset(token)


def is_forecast_wanted() -> bool:
    return _intent.get() is not None


def forecast(size: OutputSize) -> None:
    """Collective. A job calls this once it knows its method and has required its memory. A dry run ends here."""
    if (intent := _intent.get()) is None:
        return

    def on_root() -> None:
        if intent.dry_run:
            print(terminal.printable("\n".join(_description(intent, size))), flush=True)
        if intent.output:
            check_room(intent.output, size)

    world().on_root(on_root)
    if intent.dry_run:
        sys.exit(0)


def check_room(path: str, size: OutputSize) -> None:
    if path.lower().endswith(".xlsx"):
        from mapfold.io.formats import sheets

        sheets.writing_library()
        if size.rows and size.rows()[0] >= sheets.MOST_ROWS:
            raise sheets.too_many_rows(size.remedy)
        return
    free = shutil.disk_usage(os.path.dirname(os.path.realpath(path))).free
    # No row takes a hundred times its cell of a matrix, so most outputs need no sample.
    if not 0 < 100 * size.matrix_bytes < free and (needed := size.bytes_in(path)) and needed[0] > free:
        raise InputError(
            f"cannot write {path}: it needs {_between(*needed, format_size)}, "
            f"and the disk has {format_size(free)} free; "
            + ", or ".join(filter(None, [size.remedy, "choose another disk"]))
        )


def _description(intent: _Intent, size: OutputSize) -> Iterator[str]:
    yield from intent.job.notes
    yield f"method: {intent.job.method}"
    held = "; ".join(f"{format_size(need)} for {what}" for what, need in intent.job.needs.items())
    yield f"memory: {held or 'the data streams'}"
    yield f"budget: {format_size(budget())} a rank, on {plural(world().size, 'rank')}"
    yield f"output rows: {size.row_count()}"
    if needed := size.bytes_in(intent.output or "output.csv"):
        yield f"output: {_between(*needed, format_size)} " + (f"in {intent.output}" if intent.output else "as CSV")


def _between(least: float, most: float, show: Callable[[float], str]) -> str:
    if least == most:
        return show(most)
    if most <= _CLOSE * least:
        return f"about {show((least + most) / 2)}"
    return f"{show(least)} to {show(most)}" if least else f"at most {show(most)}"


def node_table_size(names: "pa.Array", columns: Sequence[str], rows: int | None = None) -> OutputSize:
    """The most that a table with a row for each node takes, which is with every digit of a float in each cell."""

    def sample() -> "pa.Table":
        import numpy as np
        import pyarrow as pa

        last = names[-1024:]
        return pa.table({"node": last, **{name: np.random.default_rng(0).random(len(last)) for name in columns}})

    count = len(names) if rows is None else rows
    return OutputSize(lambda: (count, count), sample, sample_is_longest=True)
