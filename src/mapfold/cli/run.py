"""`mapfold run`."""

import os
import random
import runpy
import sys
from typing import Any

import click

from mapfold.cli.options import Argument, Command, Running, with_options
from mapfold.cli.shell import command_frame
from mapfold.runtime.comm.launches import fix_hash_seed
from mapfold.runtime.errors import InputError
from mapfold.runtime.flags import speak_flags
from mapfold.runtime.options import Options
from mapfold.runtime.settings import running_program

_SHORT = {"-q": "--quiet", "-h": "--help"}


class _Passing(Command):
    """Passes on what it does not know. Click would take the q and the h out of a script's `-query` or `-depth`."""

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        return super().parse_args(ctx, [*(_SHORT.get(word, word) for word in args[:end]), *args[end:]])

    def make_parser(self, ctx: click.Context) -> Any:
        for parameter in self.get_params(ctx):
            parameter.opts = [spelling for spelling in parameter.opts if spelling not in _SHORT]
        return super().make_parser(ctx)


@with_options(
    own=[
        Argument("script", "SCRIPT.py", "Every rank runs it."),
        Argument("arguments", "[ARGS]...", "For the script.", required=False, nargs=-1),
    ],
    kind=_Passing,
)
def run(script: str, arguments: list[str] | None, **options: Any) -> None:
    """Run a Python program on every rank, with these options in force.

    Options that Mapfold does not know go to the script, and so does everything after `--`.

    Example: mapfold run --ranks 4 wordcount.py books/
    """
    fix_hash_seed()
    with command_frame(options, is_script=True):
        if not os.path.isfile(script):
            if script.startswith("-"):
                raise InputError(f"there is no option {script}; see --help, and put the script's own options after it")
            raise InputError(f"{script}: no such file; check the path")
        sys.argv = [script, *(arguments or ())]
        sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
        if mpi := sys.modules.get("mpi4py.MPI"):
            # Many scripts end with this call, but the summary still needs MPI. mpi4py finalizes it at exit.
            vars(mpi)["Finalize"] = lambda: None
        speak_flags({*Options._declared, *Running._declared})  # the script gives all others in Python
        random.seed()  # or a library's draw would pass for the script's own seeding
        try:
            with running_program():
                runpy.run_path(script, run_name="__main__")
        except SystemExit as stop:
            if stop.code not in (None, 0):
                raise
