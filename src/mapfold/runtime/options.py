"""Options, declared once as the fields of a frozen class. A signature, a command and a job's identity follow from it.

Nothing here is heavy to import, so that `--help` is quick.
"""

import difflib
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, MISSING, FrozenInstanceError, dataclass, fields, replace
from functools import cached_property, wraps
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Concatenate,
    Literal,
    ParamSpec,
    Protocol,
    TypeVar,
    Union,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
    overload,
)

from mapfold.runtime import flags
from mapfold.runtime.errors import InputError, check_choice, check_number

O = TypeVar("O", bound="OptionGroup")  # noqa: E741
P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


@dataclass(frozen=True)
class Option:
    """Describes a field of an options class: `damping: Annotated[float, Option("The chance...", most=1)] = 0.85`.

    Args:
        help: What it means, for `help()` and `--help`.
        metavar: What stands for its value in `--help`.
        choices: The values that it may have.
        least: The least number that it may be.
        above: A number that it must exceed.
        most: The greatest number that it may be.
        flag: Its spelling on the command line, if not the usual one. "" keeps it out of the command.
        repeats: Whether the command takes it several times.
        is_input: Whether it may name files to read, which the output must then not replace.
        is_output: Whether it names a further file to write, which must not be an input or another output.
        decides: Whether it bears on the progress that a checkpoint holds.
    """

    help: str = ""
    metavar: str | None = None
    _: KW_ONLY
    choices: Collection[str] = ()
    least: float | None = None
    above: float | None = None
    most: float | None = None
    flag: str | None = None
    repeats: bool = False
    is_input: bool = False
    is_output: bool = False
    decides: bool = True


@dataclass(frozen=True, eq=False)
class Declared:
    """All that a class says of one of its fields."""

    name: str
    annotation: Any
    option: Option
    default: Any  # inspect.Parameter.empty if it is required
    is_keyword_only: bool
    section: str | None  # of `--help`, for the options that many jobs share
    factory: Callable[[], Any] | None  # makes each instance a default of its own

    @cached_property
    def kind(self) -> type:
        """As the command line reads it."""
        is_union = get_origin(self.annotation) in (Union, UnionType)
        kinds = set(get_args(self.annotation) if is_union else [self.annotation]) - {NoneType}
        return next((kind for kind in (bool, int) if kinds == {kind}), float if kinds <= {int, float} else str)

    @cached_property
    def parameter(self) -> inspect.Parameter:
        kind = inspect.Parameter.KEYWORD_ONLY if self.is_keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Parameter(self.name, kind, default=self.default, annotation=self.annotation)

    @property
    def help(self) -> str:
        words = [self.option.help]
        if self.option.choices:
            words.append(f"One of {', '.join(self.option.choices)}.")
        if self.kind is not bool and self.default not in (None, inspect.Parameter.empty):
            words.append(f"Default: {self.default}.")
        return " ".join(words)

    def checked(self, value: Any) -> Any:
        """None stands for the default."""
        option, flag = self.option, f"{flags.flag(self.name)}="
        if value is None:
            return None if self.default is inspect.Parameter.empty else self.default
        if option.choices:
            check_choice(flag, value, option.choices)
        if self.kind in (int, float):
            check_number(flag, value, self.kind, least=option.least, above=option.above, most=option.most)
        if self.kind is bool and isinstance(value, str):
            raise InputError(f"{flag} must be True or False, not {value!r}")
        return value if self.kind is str else self.kind(value)


@dataclass_transform(frozen_default=True)
class OptionGroup:
    """Its subclasses are frozen dataclasses, whose values are checked."""

    #: The positional ones, then its own, and then those of its bases.
    _declared: ClassVar[dict[str, Declared]] = {}
    _defaults: ClassVar[dict[str, Any]]
    _factories: ClassVar[dict[str, Callable[[], Any]]]
    #: Those that may be positional, and those that are required. Binding all the keywords would be slow.
    _bound: ClassVar[inspect.Signature]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, section: str | None = None) -> None:
        hints, found = inspect.get_annotations(cls, eval_str=True), {}
        for own in fields(dataclass(init=False, repr=False, eq=False)(cls)):
            if own.name in hints:
                hint = hints[own.name]
                annotation, option = get_args(hint) if hasattr(hint, "__metadata__") else (hint, Option())
                if get_origin(annotation) is Literal:
                    option = replace(option, choices=get_args(annotation))
                if isinstance(own.default, Option):
                    raise TypeError(
                        f"an Option goes in the annotation: {own.name}: Annotated[TYPE, Option(...)] = DEFAULT"
                    )
                factory = None if own.default_factory is MISSING else own.default_factory
                default = factory() if factory else own.default
                default = inspect.Parameter.empty if default is MISSING else default
                found[own.name] = Declared(own.name, annotation, option, default, own.kw_only is True, section, factory)
        for base in cls.__mro__[1:]:
            found |= {name: one for name, one in vars(base).get("_declared", {}).items() if name not in found}
        order = [own.name for own in fields(cls) if not own.kw_only]
        order += sorted(found, key=lambda name: found[name].section == "Running")
        cls._declared = {name: found[name] for name in order}
        cls._defaults = {name: one.default for name, one in cls._declared.items()}
        cls._factories = {name: one.factory for name, one in cls._declared.items() if one.factory}
        bound = (
            one for one in cls._declared.values() if not one.is_keyword_only or one.default is inspect.Parameter.empty
        )
        cls._bound = inspect.Signature([one.parameter for one in bound])
        flags.keywords.update(found)
        flags.switches.update(name for name in found if found[name].kind is bool)

    # These are written once. Having dataclasses generate them for each class would add 40 ms to every command.
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        refuse_unknown(keywords, self._declared)
        if arguments or self._bound.parameters:
            named = {name: value for name, value in keywords.items() if name in self._bound.parameters}
            keywords |= self._bound.bind(*arguments, **named).arguments
        vars(self).update(self._defaults)
        for name, value in keywords.items():
            vars(self)[name] = self._declared[name].checked(value)
        for name, factory in self._factories.items():
            if vars(self)[name] is self._defaults[name]:
                vars(self)[name] = factory()
        self.__post_init__()

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __post_init__(self) -> None:
        """For further checks. It should call `super().__post_init__()`."""

    def _settle(self, **values: Any) -> None:
        """For `__post_init__`, which may replace values by their standard forms."""
        vars(self).update(values)

    def _given(self) -> list[str]:
        """The options that are not at their defaults."""
        return [name for name, value in vars(self).items() if value is not self._defaults[name]]

    def _identity(self) -> dict[str, Any]:
        """The job's own options that decide its progress. An input is known by its contents instead."""
        return {
            flags.flag(name): getattr(self, name)
            for name, declared in self._declared.items()
            if declared.section is None and declared.option.decides and not declared.option.is_input
        }


class Options(OptionGroup, section="Running"):
    """The options that every job takes. Derive a job's own from it; the class is then a frozen dataclass.

    Each field is a keyword of the job's function and an option of its command. Annotate it with an `Option`.
    One without a default is a positional argument. The command reads `int`, `float` and `bool`, and any other as text.
    """

    _: KW_ONLY
    threads: Annotated[int | None, Option("Threads per rank. Default: its share of the cores.", least=1)] = None
    memory: Annotated[
        int | str | None, Option("Budget per rank, such as 4G. Default: its share of the machine.", "SIZE")
    ] = None
    scratch: Annotated[Any, Option("The folder to spill to. Default: the temporary one.", "DIR")] = None
    checkpoint: Annotated[Any, Option("A folder to save progress in; the same job resumes from it.", "DIR")] = None
    checkpoint_every: Annotated[float | None, Option("Seconds between saves. Default: 60.", "SECONDS", least=0)] = None
    seed: Annotated[int | None, Option("For random draws. Default: 0.", least=0)] = None
    quiet: Annotated[bool | None, Option("No progress bar, notices or summary.", flag="--quiet -q")] = None
    split_bytes: Annotated[int | None, Option("The size of a piece of input.", least=1, flag="")] = None


class Takes(Protocol[P, O]):  # type: ignore[misc]
    """Gives a function or a method the signature of an options class."""

    @overload
    def __call__(self, function: Callable[[O], R]) -> Callable[P, R]: ...
    @overload
    def __call__(self, function: Callable[[S, O], R]) -> Callable[Concatenate[S, P], R]: ...


def takes(options: Callable[P, O]) -> Takes[P, O]:
    """The function's last parameter gets an instance, and its callers give the fields."""
    group = cast(type[OptionGroup], options)

    def decorate(function: Callable[..., Any]) -> Any:
        signature = inspect.signature(function)
        leading = list(signature.parameters.values())[:-1]

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments[: len(leading)], options(*arguments[len(leading) :], **keywords))

        vars(call)["__signature__"] = signature.replace(
            parameters=[*leading, *(one.parameter for one in group._declared.values())]
        )
        call.__doc__ = documented(function.__doc__, group._declared.values())
        return call

    return cast(Takes[P, O], decorate)


def documented(docstring: str | None, parameters: Iterable[Declared]) -> str:
    lines = (textwrap.fill(f"{one.name}: {one.help}", 112, subsequent_indent="    ") for one in parameters)
    return inspect.cleandoc(docstring or "") + "\n\nArgs:\n" + textwrap.indent("\n".join(lines), "    ")


def refuse_unknown(keywords: Iterable[str], known: Collection[str]) -> None:
    for name in keywords:
        if name == "ranks" and name not in known:
            raise TypeError("a single call cannot start ranks: use mf.run(main, ranks=N), or `mapfold run --ranks N`")
        if name not in known:
            hints = [f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1)]
            raise TypeError("".join([f"unknown option {name!r}", *hints]))
