"""The `mapfold` command. Importing it loads nothing heavy, so that `--help` is quick."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import click

from mapfold.runtime import terminal
from mapfold.runtime.comm.launches import detect_launch, is_surely_a_rank
from mapfold.runtime.comm.ranks import has_joined, joined_world
from mapfold.runtime.errors import Failure, InputError, describe
from mapfold.runtime.flags import flag, keywords, speak_flags
from mapfold.runtime.startup import take_process
from mapfold.runtime.supervision.signals import raise_on_sigterm


def main() -> None:
    if sys.argv[1:2] != ["run"]:
        take_process()
    from mapfold.cli.commands import mapfold

    _run(mapfold, "mapfold")


def command(job: Callable[..., Any]) -> None:
    """Run a job of yours as the program's command line, with `--help`, `-o`, `--ranks` and all that Mapfold's own have.

    Args:
        job: A function that is decorated with `mapfold.toolkit.job`, and returns a `Result`.
    """
    from mapfold.cli.options import Output, Running
    from mapfold.cli.shell import job_command, launch_script

    if "options" not in vars(job):
        raise TypeError("command takes a job; decorate the function with @toolkit.job(OPTIONS_CLASS)")
    if taken := vars(job)["options"]._declared.keys() & (Running._declared | Output._declared).keys():
        raise TypeError(f"every command has the option {flag(min(taken))} already; rename the job's field")
    script = os.path.abspath(sys.argv[0])
    launch_script(script)
    own = job_command(vars(job)["options"], job)
    own.help = (job.__doc__ or "").partition("\nArgs:")[0] or own.help
    _run(own, os.path.basename(script))


def _run(commands: click.Command, name: str) -> None:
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


def _dispatch(commands: click.Command, name: str) -> None:
    """Click's own loop is left out, since it would print a mistake once on each rank, and swallow Ctrl-C."""
    if "_MAPFOLD_COMPLETE" in os.environ:  # the shell is asking what may come next
        commands.main(prog_name=name)
    try:
        with commands.make_context(name, sys.argv[1:] or ["--help"]) as context:
            commands.invoke(context)
    except click.exceptions.Exit:
        pass
    except click.exceptions.NoArgsIsHelpError as bare:
        print(bare.format_message())
        raise InputError("give one of these commands") from None
    except click.UsageError as mistake:
        where = mistake.ctx.command_path if mistake.ctx else name
        raise InputError(f"{mistake.format_message()}{_hint(mistake)} (see {where} --help)") from None


def _hint(mistake: click.UsageError) -> str:
    if not isinstance(mistake, click.NoSuchOption) or mistake.possibilities:
        return ""
    if isinstance(getattr(mistake.ctx, "command", None), click.Group):
        return " Options go after the command."
    if re.match(r"-[\d.]", mistake.option_name):
        return " Put arguments that start with a minus last, after --."
    return "" if mistake.option_name.startswith("--") else " A long option starts with two hyphens."
