"""The commands that run one job and write its result."""

from collections.abc import Callable
from typing import Any

import mapfold as mf
from mapfold.cli.options import Command, Output, input_paths, with_options
from mapfold.cli.shell import produce
from mapfold.runtime.options import OptionGroup


def job_command(
    options_class: type[OptionGroup], call: str | Callable[..., Any], *, matrix: bool = False, names: bool = False
) -> Command:
    """`call` is the job, or its name in `mapfold`, so that `--help` need not import it. See `produce` for the rest."""

    @with_options(options_class, Output)
    def run(**options: Any) -> None:
        def call_job(**given: Any) -> Any:
            return (getattr(mf, call) if isinstance(call, str) else call)(**given)

        produce(call_job, input_paths(options_class, options), options, matrix=matrix, names=names)

    return run
