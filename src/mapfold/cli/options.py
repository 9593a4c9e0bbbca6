"""The options that only commands have, and the decorator that makes a command of any options classes."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Annotated, Any

import click

from mapfold.runtime.flags import flag
from mapfold.runtime.options import Declared, Option, OptionGroup, Options

CONTEXT = {"help_option_names": ["--help", "-h"], "max_content_width": 120}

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


class Command(click.Command):
    """Passes None for an option that was not given, and lists its options by section."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as mistake:
            mistake.ctx = mistake.ctx or ctx
            raise

    def invoke(self, ctx: click.Context) -> None:
        for name, value in ctx.params.items():
            is_given = ctx.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
            ctx.params[name] = None if not is_given else list(value) if isinstance(value, tuple) else value
        super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, Argument):
                sections["Arguments"].append((parameter.human_readable_name, parameter.meaning))
            elif record := parameter.get_help_record(ctx):
                sections.setdefault(getattr(parameter, "section", None) or "Options", []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


class Text(click.types.StringParamType):
    """The shell completes it as one of the choices, or else as a file."""

    def __init__(self, choices: Collection[str] = ()) -> None:
        self._completing = click.Choice(list(choices)) if choices else click.Path()

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        return self._completing.shell_complete(ctx, param, incomplete)


class Argument(click.Argument):
    def __init__(self, name: str, metavar: str, meaning: str, *, required: bool = True, **settings: Any) -> None:
        super().__init__([name], required, metavar=metavar, **{"type": Text(), **settings})
        self.meaning = meaning


class _SectionOption(click.Option):
    def __init__(self, spellings: list[str], section: str | None, **settings: Any) -> None:
        super().__init__(spellings, **settings)
        self.section = section


def with_options(
    *groups: type[OptionGroup], own: Sequence[click.Parameter] = (), kind: type[Command] = Command
) -> Callable[[Callable[..., None]], Command]:
    """The function gets its `own` parameters, the groups' fields and those for running, all as keywords."""
    groups = (*groups, Running, Options)
    declared = {name: one for group in groups for name, one in group._declared.items()}
    parameters = [*own, *(_parameter(one) for one in declared.values() if one.option.flag != "")]

    def decorate(function: Callable[..., None]) -> Command:
        meaning = function.__doc__ or groups[0].__doc__
        return kind(function.__name__, dict(CONTEXT), function, parameters, meaning)

    return decorate


def input_paths(group: type[OptionGroup], options: dict[str, Any]) -> list[str]:
    """Those that the options name. Each option is left as one path or as Paths, since strings could pass for texts."""
    found: list[str] = []
    for name, declared in group._declared.items():
        if declared.option.is_input and (given := options.get(name)):
            paths = [given] if isinstance(given, str) else given
            options[name] = paths[0] if len(paths) == 1 else list(map(Path, paths))
            found += paths
    return found


def _parameter(declared: Declared) -> click.Parameter:
    option, name, meaning = declared.option, declared.name, _for_a_shell(declared.help)
    kind: Any = Text(option.choices) if option.repeats or declared.kind is str else declared.kind
    is_own = declared.section is None or option.is_input
    is_required = declared.default is inspect.Parameter.empty and is_own
    if is_required and option.flag is None and not declared.is_keyword_only:
        return Argument(name, option.metavar or name.upper(), meaning, type=kind, nargs=-1 if option.repeats else 1)
    spellings = (option.flag or flag(name)).split()
    if declared.default is True:
        spellings = [f"{spellings[0]}/{flag(f'no_{name}')}"]
    settings: dict[str, Any] = {"help": meaning, "required": is_required}
    if kind is bool:
        settings["is_flag"] = True
    else:
        settings |= {"metavar": option.metavar or _METAVARS[declared.kind], "type": kind, "multiple": option.repeats}
    return _SectionOption([name, *spellings], declared.section, **settings)


def _for_a_shell(help: str) -> str:
    """Without what only Python can give."""
    return re.sub(r" In Python, also [^.]*\.|(?: or,|;) in Python, [^.]*", "", help)
