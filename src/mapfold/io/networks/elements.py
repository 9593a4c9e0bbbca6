"""The elements of an XML file, as expat finds them. Those that the caller has had are not kept."""

from collections.abc import Collection, Iterator
from typing import Any, NoReturn
from xml.etree.ElementTree import Element
from xml.parsers import expat

from mapfold.io.files import File
from mapfold.runtime.errors import InputError

COMMENT = "!--"


def elements(file: File, root: str, whole: Collection[str]) -> Iterator[Element]:
    """Comments; each `graph` as it opens, with no children; and each element with one of these tags as it closes."""
    parser, opened, ready = expat.ParserCreate(file.encoding and "utf-8"), list[Element](), list[Element]()
    texts: list[list[str]] = []  # of the open elements

    def start(tag: str, attributes: dict[str, str]) -> None:
        if not opened and tag != root:
            raise InputError(f"{file.path} opens with <{tag}> and not <{root}>; check the file, or give --format")
        if tag == "graph":
            if len(opened) == 1 and opened[0].find("graph") is not None:
                raise InputError(f"{file.path} holds several graphs; save the one that you want alone")
            ready.append(Element(tag, attributes))
        opened.append(Element(tag, attributes))
        texts.append([])

    def end(tag: str) -> None:
        element = opened.pop()
        element.text = "".join(texts.pop()) or None
        if tag in whole:
            ready.append(element)
        elif opened:
            opened[-1].append(element)

    def text(data: str) -> None:
        if not data.isspace():
            texts[-1].append(data)

    def comment(data: str) -> None:
        ready.append(Element(COMMENT, text=data))

    def refuse(*_: Any) -> NoReturn:
        raise InputError(f"{file.path} has a DOCTYPE, whose entities could expand or name other files; remove it")

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, text
    parser.CommentHandler, parser.StartDoctypeDeclHandler, parser.buffer_text = comment, refuse, True
    try:
        for block in file.blocks(1 << 20):
            parser.Parse(block)
            yield from ready
            ready.clear()
        parser.Parse(b"", True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(
            f"{file.path} is truncated or is not XML ({error}); write it again, or check --encoding"
        ) from None
    yield from ready


def required(file: File, element: Element, attribute: str) -> str:
    if not (value := element.get(attribute)):
        raise InputError(f"{file.path}: a <{element.tag}> has no {attribute}; correct the file")
    return value
