"""The options that only commands have, and the decorator that gives a command those of any options classes."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from mapfold.runtime.flags import flag
from mapfold.runtime.options import Declared, Option, OptionGroup, Options

Command = Callable[..., None]

_METAVARS = {int: "N", float: "NUMBER", str: "NAME"}


class Running(OptionGroup, section="Running"):
    ranks: Annotated[int | None, Option("Start N MPI ranks here. Under mpiexec or srun, the launcher's are used.")]
    stats: Annotated[str | None, Option("Save times, bytes and tasks, by phase and rank.", "FILE.json")]
    report: Annotated[str | None, Option("The same in pictures, with one of the result.", "FILE.html")]


class DryRun(OptionGroup, section="Running"):
    dry_run: Annotated[bool, Option("Say how the input was read, the method, the memory and the output's size.")]


class Output(DryRun, section="Output"):
    output: Annotated[
        str | None,
        Option(
            "One file, its format by its ending; or FOLDER/ for parts. Default: a preview, or CSV to a pipe.",
            "PATH",
            flag="--output -o",
        ),
    ]
    verbatim: Annotated[bool, Option("Leave text that a spreadsheet would run as a formula unchanged.")]


def with_options(*groups: type[OptionGroup]) -> Callable[[Command], Command]:
    """Typer passes their fields, and those for running, to the command's **options. None is one that was not given."""
    groups = (*groups, Running, Options)
    declared = {name: one for group in groups for name, one in group._declared.items()}
    parameters = [_parameter(one) for one in declared.values() if one.option.flag != ""]

    def extend(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        vars(command)["__signature__"] = signature.replace(parameters=[*own, *parameters])
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *parameters]}
        command.__doc__ = command.__doc__ or groups[0].__doc__
        return command

    return extend


def input_paths(group: type[OptionGroup], options: dict[str, Any]) -> list[str]:
    """Those that the options name. Each option is left as one path or as Paths, since strings could pass for texts."""
    found: list[str] = []
    for name, declared in group._declared.items():
        if declared.option.is_input and (given := options.get(name)):
            paths = [given] if isinstance(given, str) else given
            options[name] = paths[0] if len(paths) == 1 else list(map(Path, paths))
            found += paths
    return found


@cache
def _parameter(declared: Declared) -> inspect.Parameter:
    option, name = declared.option, declared.name
    is_own = declared.section is None or option.is_input
    is_required = declared.default is inspect.Parameter.empty and is_own
    kind: Any = list[str] if option.repeats else declared.kind
    metavar = option.metavar or _METAVARS.get(declared.kind)
    if is_required and option.flag is None and not declared.is_keyword_only:
        form = typer.Argument(metavar=option.metavar or name.upper(), help=_for_a_shell(declared.help))
    else:
        spellings = (option.flag or flag(name)).split()
        if declared.default is True:
            spellings = [f"{spellings[0]}/{flag(f'no_{name}')}"]
        form = typer.Option(
            *spellings, metavar=metavar, help=_for_a_shell(declared.help), rich_help_panel=declared.section
        )
    if is_required:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[kind, form])
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, form]
    )


def _for_a_shell(help: str) -> str:
    """Without what only Python can give."""
    return re.sub(r" In Python, also [^.]*\.|(?: or,|;) in Python, [^.]*", "", help)
