"""`backlinks`: the links of a folder of HTML pages, turned round. Map each page to (target, page), then sort."""

import os
import posixpath
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

import pyarrow as pa
from selectolax.lexbor import LexborHTMLParser

from mapfold.io.files import File, label
from mapfold.io.text import require_whole, whole_text
from mapfold.jit.hashing import TEXT
from mapfold.mapreduce.columns.batch import Stream
from mapfold.mapreduce.pairs import Pairs
from mapfold.mapreduce.read import text_files, text_identity
from mapfold.mapreduce.saved_steps import journalled
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.result import Result
from mapfold.runtime.checkpoint.resume import fingerprint, identify, journal
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, plural
from mapfold.runtime.splits import Splits, spans
from mapfold.text.options import BacklinksOptions
from mapfold.toolkit import job

_PAGE_ENDINGS = (".html", ".htm", ".xhtml", ".shtml")
_INDEXES = ("index.html", "index.htm")
_NOT_PLACES = ("javascript", "data")
_URL_PADDING = "".join(map(chr, range(33)))
#: Each split costs a part for each partition, so there are more only to keep them below this size.
_SPLITS, _SPLIT_BYTES = 512, 1 << 22
#: What the parser's tree takes.
_COPIES_OF_A_PAGE, _BYTES_PER_TAG = 14, 400


@job(BacklinksOptions, method="reversed links")
def backlinks(options: BacklinksOptions) -> Result:
    """The distinct links as `target` and `source`, in that order, without fragments or self-links. Collective.

    Pages and local targets are named by their paths within the folder.
    """
    found, place = text_files(options.pages, options.encoding), label(options.pages)
    files = [file for file in found if file.ending in _PAGE_ENDINGS]
    if not files:
        raise InputError(f"{place} holds no page that ends in {', '.join(_PAGE_ENDINGS)}; check the path")
    note(f"{place}: {plural(len(files), 'page')} among {plural(len(found), 'file')}")
    require_whole(files, _COPIES_OF_A_PAGE, b"<", _BYTES_PER_TAG)
    forecast(OutputSize())
    by_name = _named(options.pages, files)
    names = sorted(by_name)  # a stable sort by target then leaves each target's sources in order

    def links(span: slice) -> Stream:
        found = ((name, _targets(name, whole_text(by_name[name]), by_name)) for name in names[span])
        return Stream(records=((target, name) for name, targets in found for target in sorted(set(targets) - {name})))

    step = -(-len(names) // max(_SPLITS, sum(file.size for file in files) // _SPLIT_BYTES))
    splits = Splits.of(spans(len(names), step)).then(links)
    revision = {"the pages in a split": step} if len(names) > _SPLITS else {}
    identify(lambda: {**text_identity(files), "the pages' names": fingerprint(names), **revision})
    return Pairs(journalled(splits, journal("links"))).to_result(columns=pa.schema({"target": TEXT, "source": TEXT}))


def _named(source: Any, files: list[File]) -> dict[str, File]:
    """By path from the folder that was given, or else from the one that holds them all."""
    paths = [os.path.abspath(os.path.splitext(file.path)[0] if file.compression else file.path) for file in files]
    given = [
        os.path.abspath(os.path.expanduser(path)) for path in (source if isinstance(source, list | tuple) else [source])
    ]
    root = os.path.commonpath([*filter(os.path.isdir, given), *map(os.path.dirname, paths)])
    named: dict[str, File] = {}
    for path, file in zip(paths, files, strict=True):
        if (other := named.setdefault(os.path.relpath(path, root).replace(os.sep, "/"), file)) != file:
            raise InputError(f"{other.path} and {file.path} are the same page; remove one")
    return named


def _targets(page: str, html: str, pages: Collection[str]) -> Iterator[str]:
    document = LexborHTMLParser(html)
    base = quote(page)
    if (element := document.css_first("base[href]")) is not None:
        base = _resolved(base, element.attributes["href"] or "") or base
    references = (element.attributes.get("href") or "" for element in document.css("a[href], area[href]"))
    for reference in {own[: own.find("#") + 1] or own for own in references}:  # many differ only in the fragment
        if (url := _resolved(base, reference)) is None:
            continue
        if _is_local(url):
            path, mark, query = url.partition("?")
            yield _page_at(unquote(path), pages) + mark + query
        else:
            yield url


def _resolved(base: str, reference: str) -> str | None:
    """A URL, or a path from the folder. None for what a browser could not go to."""
    try:
        url = urldefrag(reference.strip(_URL_PADDING)).url
        parts = urlsplit(url)
        if parts.scheme in _NOT_PLACES:
            return None
        if not _is_local(url) or not _is_local(base):
            return urljoin(base, url)
    except ValueError:
        return None
    # urljoin would drop a `..` that leads out of the folder, and so invent a link to a page inside it.
    own = base.partition("?")[0]
    path = posixpath.join(posixpath.dirname(own), parts.path.replace("\\", "/")) if parts.path else own
    folder = "/" if posixpath.basename(path) in ("", ".", "..") else ""
    return (posixpath.normpath(path).lstrip("/") or ".") + folder + (f"?{parts.query}" if parts.query else "")


def _is_local(url: str) -> bool:
    return not any(urlsplit(url)[:2])


def _page_at(path: str, pages: Collection[str]) -> str:
    """A link to a folder is one to its index page, if it has one."""
    indexes = (posixpath.normpath(posixpath.join(path, index)) for index in _INDEXES)
    return path if path in pages else next((index for index in indexes if index in pages), path)
