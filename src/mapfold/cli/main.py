"""The `mapfold` command. Importing it loads nothing heavy, so that `--help` is quick."""

import os
import sys
from typing import Annotated

import typer

from mapfold import __version__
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
from mapfold.runtime.errors import InputError, describe
from mapfold.runtime.ranks import launch, world
from mapfold.runtime.signals import raise_on_sigterm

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
        ranks = world()
    except InputError as refusal:
        terminal.last_words(describe(refusal))
        raise SystemExit(2) from None
    try:
        _dispatch()
    except BaseException as error:
        if isinstance(error, SystemExit) and (launch() is None or error.code in (None, 0)):
            raise
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        ranks.abort(describe(error))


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
