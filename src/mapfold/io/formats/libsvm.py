"""libsvm files: a row a line, as a label and then `index:value` pairs. Labels are not used."""

import re
from dataclasses import replace
from itertools import accumulate, islice

import numpy as np
import pyarrow.compute as pc

from mapfold.data.matrix import LARGEST_SIDE, Entries, Matrix, check_side
from mapfold.data.types.numbers import check_values, shown, to_floats, to_indices
from mapfold.io.files import File
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import Text, first_lines
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, hold

_COMMENT = re.compile(rb"#[^\r\n]*")


def looks_like_libsvm(file: File) -> bool:
    return any(re.match(r"\S*\s+(qid:\d+\s+)?\d+:[-+.\d]+", line.text) for line in islice(first_lines(file), 20))


def read_libsvm(name: str, files: list[File]) -> Matrix:
    """Collective. Columns are numbered from 1, unless the index 0 occurs."""
    texts = split_text([Body(file) for file in files])
    parts = hold("read", texts, _parse)

    def extent(_: int, part: tuple[int, Entries]) -> tuple[int, int, int]:
        return part[0], int(part[1].columns.min(initial=1)), int(part[1].columns.max(initial=0))

    extents = all_tasks("read", parts, extent)
    firsts = [0, *accumulate(rows for rows, _, _ in extents)]
    if not firsts[-1]:
        raise InputError(f"{name} is empty: it holds no rows; check the path")
    check_side(firsts[-1], name)
    base = min(lowest for _, lowest, _ in extents)

    def load(index: int) -> Entries:
        entries = parts.load(index)[1]
        return Entries(entries.rows + np.int32(firsts[index]), entries.columns - np.int32(base), entries.stated)

    shape = (firsts[-1], max(highest for _, _, highest in extents) + 1 - base)
    return Matrix(name, shape, Splits(parts.owners, load), first_index=base)


def _parse(_: int, text: Text) -> tuple[int, Entries]:
    words = (replace(text, data=_COMMENT.sub(b"", text.data)) if b"#" in text.data else text).words()
    paired = pc.match_substring(words.flat, ":").to_numpy(zero_copy_only=False)
    wanted = (paired | (words.positions() > 0)) & ~pc.starts_with(words.flat, "qid:").to_numpy(zero_copy_only=False)
    rows, pairs = words.rows()[wanted], words.flat.filter(wanted)

    def place(pair: int) -> str:
        return words.place(rows[pair])

    if not paired[wanted].all():
        odd = int(np.argmin(paired[wanted]))
        raise InputError(f"{place(odd)}: expected INDEX:VALUE, but found {shown(pairs[odd].as_py())}; correct the line")
    halves = pc.split_pattern(pairs, ":", max_splits=1)
    columns = to_indices(pc.list_element(halves, 0), place, "the index", 0, LARGEST_SIDE - 1)
    values = to_floats(pc.list_element(halves, 1), place, "the value")
    check_values(values, place, "the value", infinity=False)
    return len(words.counts), Entries(rows.astype(np.int32), columns, values)
