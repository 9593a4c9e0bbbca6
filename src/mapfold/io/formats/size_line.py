"""What the formats with a size line share: reading that line, and holding the file to it."""

from collections.abc import Iterator

from mapfold.data.matrix import check_side
from mapfold.data.types.numbers import shown
from mapfold.io.files import File
from mapfold.io.text import Line
from mapfold.runtime.errors import InputError


def only_file(files: list[File], format_name: str) -> File:
    if len(files) > 1:
        raise InputError(f"{files[0].path} and {files[1].path}: {format_name} input is one file; name just one")
    return files[0]


def size_line(file: File, lines: Iterator[Line], comment: str, expected: str) -> Line:
    """The first line that is neither empty nor a comment."""
    line = next((line for line in lines if line.text.strip() and not line.text.lstrip().startswith(comment)), None)
    if line is None:
        raise InputError(f"{file.path} is empty or truncated: it lacks the line {expected}; check the file")
    return line


def sizes(file: File, line: Line, words: list[str], counts: range, expected: str) -> list[int]:
    """The whole numbers of a size line, of which there must be one of `counts`. The first is a side of a matrix."""
    place = f"{file.path}, line {line.number:,}"
    if len(words) not in counts or not all(word.isascii() and word.isdigit() and len(word) < 30 for word in words):
        raise InputError(
            f"{place}: expected {expected}, but found {shown(line.text.strip())}; correct it, or check --format"
        )
    check_side(int(words[0]), place)
    return [int(word) for word in words]


def check_count(path: str, declared: int, found: int, noun: str) -> None:
    if found != declared:
        cause = "it is truncated; fetch or write it again" if found < declared else "correct the declared number"
        raise InputError(f"{path} declares {declared:,} {noun} but holds {found:,}: {cause}")
