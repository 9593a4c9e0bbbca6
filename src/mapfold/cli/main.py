"""The `mapfold` command. Importing it loads nothing heavy, so that `--help` is quick."""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from mapfold.algebra.options import MatmulOptions
from mapfold.cli import doctor, run, tree
from mapfold.cli.options import Output, Running
from mapfold.cli.shell import job_command, launch_script
from mapfold.graphs.options import (
    CentralityOptions,
    CommunitiesOptions,
    ComponentsOptions,
    DistancesOptions,
    PageRankOptions,
    RouteOptions,
    SpreadOptions,
    StructureOptions,
)
from mapfold.runtime import terminal
from mapfold.runtime.comm.launches import detect_launch, is_surely_a_rank
from mapfold.runtime.comm.ranks import has_joined, joined_world
from mapfold.runtime.errors import Failure, InputError, describe
from mapfold.runtime.flags import flag, keywords, speak_flags
from mapfold.runtime.supervision.signals import raise_on_sigterm
from mapfold.similarity.options import DedupeOptions, KMeansOptions, SimilarOptions
from mapfold.synthetic.options import GenerateGraphOptions, GenerateTableOptions
from mapfold.text.options import BacklinksOptions, WordCountOptions
from mapfold.version import __version__

_HELP_FLAGS = {"help_option_names": ["--help", "-h"]}


def _take_ends(options: dict[str, Any]) -> None:
    """A graph may be any number of files, so the parser cannot tell where they end."""
    if options["pairs"] is None and len(options["graph"]) > 2:
        *options["graph"], options["source"], options["target"] = options["graph"]


generate = typer.Typer(
    name="generate",
    help="Make a graph or a table to try things on.\n\n"
    "Example: mapfold generate graph --nodes 1024 --edges 10240 -o graph.csv",
    no_args_is_help=True,
)
generate.command("graph")(job_command(GenerateGraphOptions, "generate_graph"))
generate.command("table")(job_command(GenerateTableOptions, "generate_table"))

app = typer.Typer(no_args_is_help=True, context_settings=_HELP_FLAGS)
app.command("distances")(job_command(DistancesOptions, "distances", matrix=True, names=True))
app.command("route")(job_command(RouteOptions, "route", _take_ends))
app.command("centrality")(job_command(CentralityOptions, "centrality"))
app.command("pagerank")(job_command(PageRankOptions, "pagerank"))
app.command("components")(job_command(ComponentsOptions, "components"))
app.command("structure")(job_command(StructureOptions, "structure"))
app.command("communities")(job_command(CommunitiesOptions, "communities"))
app.command("spread")(job_command(SpreadOptions, "spread"))
app.command("similar")(job_command(SimilarOptions, "similar"))
app.command("dedupe")(job_command(DedupeOptions, "dedupe"))
app.command("kmeans")(job_command(KMeansOptions, "kmeans"))
app.add_typer(tree.app)
app.command("wordcount")(job_command(WordCountOptions, "wordcount"))
app.command("backlinks")(job_command(BacklinksOptions, "backlinks"))
app.command("matmul")(job_command(MatmulOptions, "matmul", matrix=True))
app.add_typer(generate)
app.command("doctor")(doctor.doctor)
app.command("run", context_settings={"ignore_unknown_options": True})(run.run)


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
    _run(app, "mapfold")


def command(job: Callable[..., Any]) -> None:
    """Run a job of yours as the program's command line, with `--help`, `-o`, `--ranks` and all that Mapfold's own have.

    Args:
        job: A function that is decorated with `mapfold.toolkit.job`, and returns a `Result`.
    """
    if "options" not in vars(job):
        raise TypeError("command takes a job; decorate the function with @toolkit.job(OPTIONS_CLASS)")
    if taken := vars(job)["options"]._declared.keys() & (Running._declared | Output._declared).keys():
        raise TypeError(f"every command has the option {flag(min(taken))} already; rename the job's field")
    script = os.path.abspath(sys.argv[0])
    launch_script(script)
    own = typer.Typer(add_completion=False, context_settings=_HELP_FLAGS)
    own.command(help=(job.__doc__ or "").partition("\nArgs:")[0])(job_command(vars(job)["options"], job))
    _run(own, os.path.basename(script))


def _run(commands: typer.Typer, name: str) -> None:
    raise_on_sigterm()
    speak_flags(keywords)
    try:
        _dispatch(commands, name)
    except BaseException as error:
        if isinstance(error, SystemExit) and (detect_launch() is None or error.code in (None, 0)):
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
            joined_world().abort(failure)
    if (started := detect_launch()) is None or started.rank == 0 or started.size is None:
        terminal.last_words(failure)
    raise SystemExit(failure.status)


def _drop_options_of_others(wanted: str) -> None:
    """Typer would take 50 ms to build those of the commands that are only listed."""
    others = [own for own in app.registered_commands if own.name != wanted]
    for group in (tree.app, generate):
        others += group.registered_commands if group.info.name != wanted else []
    for own in others:
        vars(own.callback)["__signature__"] = inspect.Signature()


def _dispatch(commands: typer.Typer, name: str) -> None:
    """Typer's own loop is left out, since it would print a mistake once on each rank, and swallow Ctrl-C."""
    if "_MAPFOLD_COMPLETE" not in os.environ:
        _drop_options_of_others(next(iter(sys.argv[1:]), ""))
    parser = typer.main.get_command(commands)
    if "_MAPFOLD_COMPLETE" in os.environ:  # the shell is asking what may come next
        parser.main(prog_name=name)
    try:
        with parser.make_context(name, sys.argv[1:] or ["--help"]) as context:
            parser.invoke(context)
    except typer.Exit:
        pass
    except typer.TyperException as mistake:
        where = getattr(getattr(mistake, "ctx", None), "command_path", name)
        raise InputError(f"{mistake.format_message() or 'give a command'} (see {where} --help)") from None
