"""Texts in the form in which they are compared: normalised, in lower case and, for words, with blanks between them."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import TEXT, text_buffers, text_column
from mapfold.jit.intrinsics import load_bytes
from mapfold.runtime.arrays import Array

#: So many bytes past the last text may be read.
PADDING = 80

#: The marks of Latin, Greek and Cyrillic letters, and the vowel points of Hebrew and Arabic.
_ACCENTS = re.compile("[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u05b0-\u05bd\u05c1\u05c2\u064b-\u0652]")
_UNMARKED = str.maketrans("øłđħ\u0131", "oldhi")
_UNKNOWN, _IN_CONTEXT = 0, 1
_HIGH_BITS = np.uint64(0x8080808080808080)


def fold(text: str, fold_accents: bool) -> str:
    text = unicodedata.normalize("NFKC", text).lower()
    if not fold_accents or text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text)).translate(_UNMARKED))


def spaced_words(texts: pa.Array, fold_accents: bool) -> pa.Array:
    """Folded, and with a blank for all but letters, marks and digits. Most characters are replaced in place."""
    spaced, is_left = _replaced(texts, _replacements(fold_accents))
    if not is_left.any():
        return spaced
    folded = pa.array([fold(text, fold_accents) for text in texts.filter(is_left).to_pylist()], TEXT)
    return pc.replace_with_mask(spaced, is_left, _replaced(folded, _replacements(None))[0])


def _spaced(text: str) -> str:
    return "".join(character if unicodedata.category(character)[0] in "LMN" else " " for character in text)


@cache
def _replacements(fold_accents: bool | None) -> tuple[Array, Callable[[str], int]]:
    """By code point, its bytes as a number; and what fills that in. None is for texts that are folded already."""

    def replacement(character: str) -> int:
        size = len(character.encode())
        if fold_accents is not None:
            # A mark or a Korean vowel may join what is before it, and a sigma has a form for the end of a word.
            parts = unicodedata.normalize("NFKC", character)
            if any(
                unicodedata.category(part)[0] == "M" or "\u1160" <= part <= "\u11ff" or part == "Σ" for part in parts
            ):
                return _IN_CONTEXT
            character = fold(character, fold_accents)
        data = _spaced(character).encode() if _spaced(character).strip() else b" " * size
        return int.from_bytes(data, "little") if len(data) == size else _IN_CONTEXT

    return np.zeros(0x110000, np.uint32), replacement


def _replaced(texts: pa.Array, replacements: tuple[Array, Callable[[str], int]]) -> tuple[pa.Array, Array]:
    """And the rows that have a character which cannot be replaced alone."""
    (offsets, data), (table, replacement) = text_buffers(texts), replacements
    data, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    spaced, is_left, place = np.empty(len(data) + PADDING, np.uint8), np.zeros(len(texts), bool), 0
    spaced[len(data) :] = 0
    if _replace_ascii(data, spaced):
        while (found := _replace_others(spaced, offsets, table, is_left, place))[1]:
            place, code = found
            table[code] = replacement(chr(code))
    return text_column(TEXT, offsets, spaced), is_left


@lean_kernel
def _replace_ascii(data: Array, spaced: Array) -> bool:
    """Returns whether there are other characters."""
    seen = np.uint8(0)
    for place in range(len(data)):
        byte = data[place]
        is_letter, is_kept = np.uint8((byte | 32) - 97) < 26, (np.uint8(byte - 48) < 10) | (byte > 127)
        spaced[place] = byte if is_kept else np.uint8(byte | 32) if is_letter else np.uint8(32)
        seen = np.uint8(seen | byte)
    return bool(seen > 127)


@lean_kernel
def _replace_others(data: Array, offsets: Array, table: Array, is_left: Array, place: int) -> tuple[int, int]:
    """From that place on. Returns the place and the code of a character that the table lacks, or else the code 0."""
    row = 0
    while place < offsets[-1]:
        if data[place] < 128:
            place += 1 if load_bytes(data, place, 8) & _HIGH_BITS else 8
            continue
        size = 2 + (data[place] >= 0xE0) + (data[place] >= 0xF0)
        code = np.int64(data[place]) & 0x7F >> size
        for further in range(1, size):
            code = code << 6 | data[place + further] & 0x3F
        if table[code] == _UNKNOWN:
            return place, code
        if table[code] == _IN_CONTEXT:
            while offsets[row + 1] <= place:
                row += 1
            is_left[row], place = True, offsets[row + 1]
            continue
        for further in range(size):
            data[place + further] = table[code] >> 8 * further & 255
        place += size
    return place, 0
