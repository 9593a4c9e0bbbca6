"""`mapfold wordcount`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import OUTPUT, TEXT, shares
from mapfold.cli.shell import produce


@shares(OUTPUT, TEXT)
def wordcount(
    files: Annotated[list[str], typer.Argument(metavar="FILES...", help="Files, folders or globs.")],
    lower: Annotated[bool, typer.Option("--lower", help="Count words in lower case.")] = False,
    top: Annotated[int | None, typer.Option(metavar="K", help="Only the K commonest.")] = None,
    **options: Any,
) -> None:
    """How often each word occurs, the commonest first. Words lie between ASCII white space.

    Example: mapfold wordcount books/ --lower --top 100
    """
    produce(lambda **rest: mf.wordcount(files, lower=lower, top=top, **rest), files, options)
