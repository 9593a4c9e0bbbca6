"""The options of the jobs on text. A class's docstring is its command's help."""

from dataclasses import KW_ONLY
from typing import Annotated, Any

from mapfold.toolkit import Option, Options


class _TextOptions(Options, section="Reading"):
    _: KW_ONLY
    encoding: Annotated[str | None, Option("Such as latin-1 or utf-16. Default: UTF-8.", "NAME")] = None


class WordCountOptions(_TextOptions):
    """How often each word occurs, the commonest first. Words lie between ASCII white space.

    Example: mapfold wordcount books/ --lower --top 100
    """

    files: Annotated[Any, Option("Files, folders or globs.", "FILES...", repeats=True, is_input=True)]
    _: KW_ONLY
    lower: Annotated[bool, Option("Count words in lower case.", decides=False)] = False
    top: Annotated[int | None, Option("Only the K commonest.", "K", least=1, decides=False)] = None


class BacklinksOptions(_TextOptions):
    """For each target of a link, the pages that link to it.

    Example: mapfold backlinks site/ -o links.csv
    """

    pages: Annotated[Any, Option("A folder of HTML pages, or a glob.", "PAGES", repeats=True, is_input=True)]
