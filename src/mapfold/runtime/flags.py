"""How a message names an option: `directed=True` in Python, and `--directed` on the command line.

Messages are written with flags. One that comes with a value is written `--no-edge=0`.
"""

import re
from collections.abc import Container

#: Users' text is shown in quotes, and is left as it is.
_MENTION = re.compile(
    r"""(?<!\w)'(?:[^'\\\n]|\\.)*'(?!\w)|"[^"\n]*"|"""
    r"(?<![^\s(])--(?P<name>[a-z]+(?:-[a-z]+)*)(?P<equals>=(?P<value>\w(?:[\w./]*\w)?)?)?(?=[,;.:)]*(?:\s|\Z))"
)
_NUMBER = re.compile(r"\d+(\.\d+)?")

#: The keywords of all options, and those that are only true or false.
keywords: set[str] = {"ranks", "verbatim"}
switches: set[str] = {"verbatim"}
_typed_as_flags: Container[str] = ()


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def speak_flags(names: Container[str]) -> None:
    """From now on, the user is taken to give these options on a command line."""
    global _typed_as_flags
    _typed_as_flags = names


def respelled(message: str) -> str:
    return _MENTION.sub(_respell, message) if "--" in message else message


def _respell(mention: re.Match[str]) -> str:
    keyword, value = (mention["name"] or "").replace("-", "_"), mention["value"]
    if keyword not in keywords:
        return mention[0]
    if keyword in _typed_as_flags:
        return f"{flag(keyword)} {value}" if value else flag(keyword)
    if value:
        return f"{keyword}={value if _NUMBER.fullmatch(value) else repr(value)}"
    return f"{keyword}=True" if keyword in switches and not mention["equals"] else f"{keyword}="
