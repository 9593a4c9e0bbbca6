"""`mapfold backlinks`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import OUTPUT, TEXT, shares
from mapfold.cli.shell import produce


@shares(OUTPUT, TEXT)
def backlinks(
    pages: Annotated[list[str], typer.Argument(metavar="PAGES", help="A folder of HTML pages, or a glob.")],
    **options: Any,
) -> None:
    """For each target of a link, the pages that link to it.

    Example: mapfold backlinks site/ -o links.csv
    """
    produce(lambda **rest: mf.backlinks(pages, **rest), pages, options)
