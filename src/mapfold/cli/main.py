"""The `mapfold` command. Importing it loads nothing heavy, so that `--help` is quick."""

import os
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from mapfold.cli import (
    backlinks,
    centrality,
    components,
    distances,
    doctor,
    generate,
    matmul,
    pagerank,
    route,
    run,
    similar,
    tree,
    wordcount,
)
from mapfold.runtime import terminal
from mapfold.runtime.errors import Failure, InputError, describe
from mapfold.runtime.launches import is_surely_a_rank, launch
from mapfold.runtime.ranks import has_joined, world
from mapfold.runtime.signals import raise_on_sigterm
from mapfold.version import __version__

app = typer.Typer(no_args_is_help=True, context_settings={"help_option_names": ["--help", "-h"]})
app.command()(distances.distances)
app.command()(route.route)
app.command()(centrality.centrality)
app.command()(pagerank.pagerank)
app.command()(components.components)
app.command()(similar.similar)
app.add_typer(tree.app, name="tree")
app.command()(wordcount.wordcount)
app.command()(backlinks.backlinks)
app.command()(matmul.matmul)
app.add_typer(generate.app, name="generate")
app.command()(doctor.doctor)
app.command(context_settings={"ignore_unknown_options": True})(run.run)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"mapfold {__version__}")
        raise typer.Exit


@app.callback()
def _mapfold(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """MapReduce on MPI, and fast jobs built on it. One process by default; many with --ranks, mpiexec or srun.

    Example: mapfold distances roads.gr --ranks 4 -o distances.npy
    """


def main() -> None:
    raise_on_sigterm()
    try:
        _dispatch()
    except BaseException as error:
        if isinstance(error, SystemExit) and (launch() is None or error.code in (None, 0)):
            raise
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        _end(describe(error))


def _end(failure: Failure) -> NoReturn:
    """Ranks meet so that one speaks for all. If they cannot, the launcher's numbering decides which."""
    if has_joined() or (is_surely_a_rank() and failure.message):
        with suppress(InputError):
            world().abort(failure)
    if (started := launch()) is None or started.rank == 0 or started.size is None:
        terminal.last_words(failure)
    raise SystemExit(failure.status)


def _dispatch() -> None:
    """Typer's own loop is left out, since it would print a mistake once on each rank, and swallow Ctrl-C."""
    command = typer.main.get_command(app)
    if "_MAPFOLD_COMPLETE" in os.environ:  # the shell is asking what may come next
        command.main(prog_name="mapfold")
    try:
        with command.make_context("mapfold", sys.argv[1:] or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit:
        pass
    except typer.TyperException as mistake:
        where = getattr(getattr(mistake, "ctx", None), "command_path", "mapfold")
        raise InputError(f"{mistake.format_message() or 'give a command'} (see {where} --help)") from None
