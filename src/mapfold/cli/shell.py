"""What every command does around its API call: start ranks, check the outputs first, write, and sum up."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

import mapfold
from mapfold.cli.options import Command, Output, input_paths, with_options
from mapfold.io import piped
from mapfold.results.atomic import (
    TABLE_ENDINGS,
    check_writable,
    columns_path,
    format_of_parts,
    hidden_beside,
    is_folder,
    names_path,
    whole_file,
    writing,
)
from mapfold.results.forecast import OutputSize, forecast, intending
from mapfold.results.report.page import summary_lines, warning_lines, write_report
from mapfold.runtime import terminal
from mapfold.runtime.comm.launches import detect_launch
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, JobError, mark_shared
from mapfold.runtime.job import Job
from mapfold.runtime.options import OptionGroup, Options
from mapfold.runtime.settings import CheckpointScope, settings
from mapfold.runtime.startup import loading
from mapfold.runtime.supervision import cleanup, exits, launcher, parent

if TYPE_CHECKING:
    from mapfold.results.result import Result

_PREVIEW_ROWS = 20
#: How the user starts this program, and how Python starts it again on ranks.
_program = {"typed": ["mapfold"], "started": ["-m", "mapfold"]}


def launch_script(script: str) -> None:
    """The command is a user's script. Its ranks start without its folder on their path, so they are told of that."""
    _program.update(typed=["python", sys.argv[0]], started=[script])
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.path.dirname(script), os.environ.get("PYTHONPATH")]))


def public(name: str) -> Any:
    """That name in `mapfold`, which is imported now."""
    with loading():
        return getattr(mapfold, name)


class Pictured(Protocol):
    def _figures(self) -> list[tuple[str, str]]: ...


@contextmanager
def command_frame(
    options: dict[str, Any], inputs: Sequence[str] = (), outputs: Sequence[str | None] = (), *, is_script: bool = False
) -> Iterator[list[Pictured]]:
    """Takes the options for running out of `options`. With `--ranks`, the block runs in the ranks and not here.

    The block may add its result to the list that it gets, for `--report`.
    """
    ranks, stats_path, dry_run = options.pop("ranks"), options.pop("stats"), options.pop("dry_run", False)
    report_path, results, arguments = options.pop("report"), list[Pictured](), [] if is_script else sys.argv[1:]
    common = {name: options.pop(name) for name in Options._declared.keys() & options.keys()}
    must_launch = launcher.must_launch(ranks)
    if detect_launch() and not is_script and _program["typed"] == ["mapfold"]:
        exits.limit_ending()
    if detect_launch() and not is_script and (folder := parent.automatic_checkpoint()):
        common["checkpoint"] = CheckpointScope(folder, automatic=True)
    job = Job(Options(**common))
    job.is_summarised, job.command = True, arguments and [*_program["typed"], *arguments]
    if must_launch:
        with job.together():
            _run_on_ranks(ranks, None if dry_run else next(iter(outputs), None), is_script, piped.PATH in inputs)
    with job.running("the command"), intending(job, next(iter(outputs), None), dry_run=bool(dry_run)):
        if written := [path for path in (*outputs, stats_path, report_path) if path is not None]:
            world().on_root(lambda: _check_outputs(written, inputs))
        if scope := settings().checkpoint:
            scope.outputs = [os.path.abspath(os.path.expanduser(path)) for path in written]
        yield results
    with job.together():
        figures = [figure for result in results for figure in result._figures()] if report_path else []
        if world().rank == 0:
            if stats_path is not None:
                with whole_file(os.path.expanduser(stats_path)) as file:
                    file.write(json.dumps(job.stats, indent=1).encode() + b"\n")
            if report_path is not None:
                write_report(report_path, shlex.join([*_program["typed"], *arguments]), job.stats, figures)
            terminal.complain("\n".join((warning_lines if settings().quiet else summary_lines)(job.stats)))


def produce(
    call: Callable[..., "Result"],
    inputs: Sequence[str],
    options: dict[str, Any],
    *,
    matrix: bool = False,
    names: bool = False,
    further: Sequence[str | None] = (),
) -> None:
    """A command whose API call takes the remaining options. A matrix may come with a file of `names`.

    The call itself writes the `further` files.
    """
    output, verbatim = options.pop("output"), bool(options.pop("verbatim"))
    beside = (
        [names_path(output), columns_path(output)]
        if names and output and output.lower().endswith((".npy", ".mtx"))
        else []
    )
    with command_frame(options, inputs, [output, *beside, *further]) as results:
        from mapfold.results.writers import MATRIX_ENDINGS, check_ending

        if output == "-":
            raise InputError("-o takes a file; leave it out to write CSV to a pipe")
        if output is not None:
            check_ending(output, MATRIX_ENDINGS if matrix else TABLE_ENDINGS)
        results.append(result := call(**options))
        if not hasattr(result, "_figures"):
            raise InputError(f"the job returned {type(result).__name__}, but a command needs a Result to write")
        forecast(OutputSize())  # which ends the dry run of a job that has made none
        if output is None and world().broadcast(terminal.is_terminal("stdout")):
            _preview(result)
        elif output is not None and is_folder(output):
            result.write_parts(output, format_of_parts(output), verbatim=verbatim)
        else:
            with writing(output or "standard output"):
                result.write(sys.stdout.buffer if output is None else output, verbatim=verbatim)


def _run_on_ranks(ranks: int, output: str | None, is_script: bool, reads_pipe: bool) -> None:
    """A script may have side effects, so only a checkpoint says that it may run again. What a pipe got is gone."""
    has_written = False

    def pass_on(data: bytes) -> None:
        nonlocal has_written
        has_written = True
        with writing("standard output"):
            sys.stdout.buffer.write(data)
            sys.stdout.flush()

    def complain(data: bytes) -> None:
        with suppress(OSError):
            sys.stderr.buffer.write(data)
            sys.stderr.flush()

    def may_repeat() -> bool:
        return settings().checkpoint is not None if is_script else not has_written

    with ExitStack() as stack:
        folder, checkpoint = stack.enter_context(cleanup.scratch_folder()), None
        if reads_pipe:
            piped.save_input(os.path.join(folder, parent.INPUT))
        if output and settings().checkpoint is None:
            check_writable(output := os.path.expanduser(output))
            stack.enter_context(cleanup.temporary(checkpoint := hidden_beside(os.path.realpath(output), "progress")))
        arguments = [*_program["started"], *sys.argv[1:]]
        failure = launcher.run(launcher.Launching(ranks, arguments, folder, pass_on, complain, may_repeat, checkpoint))
    if failure:
        mark_shared(error := JobError(), failure)
        raise error
    sys.exit(0)


def _check_outputs(outputs: list[str], inputs: Sequence[str]) -> None:
    from mapfold.io.files import expand

    paths = expand(list(inputs))
    read = {_identity(path) for path in paths} if any(map(os.path.exists, map(os.path.expanduser, outputs))) else set()
    taken, others = set[str](), [*paths, *(os.path.expanduser(path) for path in outputs if not is_folder(path))]
    for path in map(os.path.expanduser, outputs):
        if os.path.realpath(path) in taken or (os.path.exists(path) and _identity(path) in read):
            raise InputError(f"cannot write {path}: this command also reads or writes that file; choose another path")
        if is_folder(path) and any(os.path.dirname(os.path.realpath(own)) == os.path.realpath(path) for own in others):
            raise InputError(f"cannot replace {path}: this command also reads or writes a file in it; choose another")
        taken.add(os.path.realpath(path))
        check_writable(path)


def _identity(path: str) -> tuple[int, int] | None:
    if path == piped.PATH:
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _preview(result: "Result") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from mapfold.data.types.numbers import python_rows

    def cell(value: Any) -> Text:
        return Text(terminal.cell(value))

    rows = result.head(_PREVIEW_ROWS + 1)
    if world().rank == 0:
        more = f"the first {_PREVIEW_ROWS} rows; -o FILE writes all" if len(rows) > _PREVIEW_ROWS else None
        table = Table(*(Column(cell(name), overflow="fold") for name in rows.column_names), caption=more)
        for row in python_rows(rows[:_PREVIEW_ROWS]):
            table.add_row(*map(cell, row))
        Console(force_terminal=True).print(table)


def job_command(
    options_class: type[OptionGroup],
    job: str | Callable[..., Any],
    amend: Callable[[dict[str, Any]], None] = lambda _: None,
    **kind: bool,
) -> Command:
    """`job` may be a name in `mapfold`, so that `--help` need not import it. `kind` is for `produce`.

    `amend` may change the options as they were parsed.
    """

    @with_options(options_class, Output)
    def run(**options: Any) -> None:
        def call(**given: Any) -> Any:
            return (public(job) if isinstance(job, str) else job)(**given)

        amend(options)
        further = [options[name] for name, one in options_class._declared.items() if one.option.is_output]
        produce(call, input_paths(options_class, options), options, further=further, **kind)

    return run
