"""Tables in CSV and its kin."""

from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.read_options import NO_QUOTING, ReadOptions
from mapfold.data.table import Rows, TableData, align, column_label, positions
from mapfold.io.csv.cells import Dialect, parse, place_of_row
from mapfold.io.csv.delimiter import NAMES
from mapfold.io.csv.layout import Expect, Layout, likeness, settle_layout
from mapfold.io.files import File
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import Text
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, plural, warn
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import all_tasks

_FILES_AT_ONCE = 256


def open_delimited(name: str, files: list[File], options: ReadOptions, expect: Expect) -> TableData:
    """Collective."""
    start, first = world().on_root(lambda: _first_layout(name, files, options, expect))

    is_alike = likeness(files[start], first, expect) if first.sample and start + 1 < len(files) else None

    def follow(file: File) -> Layout | bool:
        """True for the first file's layout, and False for no rows."""
        if is_alike and is_alike(file):
            return True
        layout = settle_layout(file, options, expect, like=first)
        return replace(layout, sample=[], comments=[]) if layout else False

    lots = Splits.of(spans(len(files) - start - 1, _FILES_AT_ONCE)).then(files[start + 1 :].__getitem__)
    later = chain.from_iterable(all_tasks("read", lots, lambda _, lot: list(map(follow, lot)), threaded=False))
    kins, bodies = dict[tuple[Dialect, str | None, tuple[int, ...]], int](), []
    usual = kins.setdefault((first.dialect, first.decimal, tuple(range(first.dialect.width))), 0)
    for file, found in zip(files[start:], [True, *later], strict=True):
        if isinstance(found, Layout):
            columns = tuple(_columns(first, found, file.path, files[start].path))
            bodies.append(_body(file, found, kins.setdefault((found.dialect, found.decimal, columns), len(kins))))
        elif found:
            bodies.append(_body(file, first, usual))
    texts, readings = split_text(bodies), list(kins)

    def select(wanted: list[int]) -> Splits[Rows]:
        labels = [column_label(first.names, column) for column in wanted]

        def load(text: Text) -> Rows:
            dialect, decimal, columns = readings[bodies[text.part].kin or 0]
            cells, skipped = parse(text, dialect, [columns[column] for column in wanted])
            if skipped:  # which matters where rows are known by their positions
                (note if expect.edges or expect.names else warn)(f"{name}: rows whose cells are all empty were skipped")
            if first.names and dialect.width > 1:
                _refuse_second_header(text, dialect, cells[0], first.names, wanted[0])
            return Rows(cells, labels, lambda row: place_of_row(text, dialect, row), decimal)

        return texts.then(load)

    names = first.names or positions(first.dialect.width)
    notes = [f"{name}: {_description(first, files)}"]
    return TableData(name, names, first.names is not None, select, None, first.comments, first.sample, notes)


def _body(file: File, layout: Layout, kin: int) -> Body:
    quoting = layout.dialect.quoting
    return Body(file, layout.start, None if quoting == NO_QUOTING else layout.dialect.delimiter, quoting, kin)


def _refuse_second_header(text: Text, dialect: Dialect, cells: pa.Array, names: list[str], column: int) -> None:
    """As where two exports were joined."""
    if not (suspects := pc.indices_nonzero(pc.equal(cells, pa.scalar(names[column], cells.type)))):
        return
    others = parse(text, dialect, list(range(dialect.width))).columns
    rows = zip(*(other.take(suspects).to_pylist() for other in others), strict=True)
    for row, found in zip(suspects.to_pylist(), rows, strict=True):
        if sorted(found) == sorted(names):
            raise InputError(
                f"{place_of_row(text, dialect, row)} repeats the header; remove it or, if it is a record, "
                "pass over the header with --skip-rows and --no-header"
            )


def _first_layout(name: str, files: list[File], options: ReadOptions, expect: Expect) -> tuple[int, Layout]:
    """The first file with rows. Jobs that write in parts often leave some empty, or with the header alone."""
    bare = None
    for index, file in enumerate(files):
        layout = settle_layout(file, options, expect, like=bare)
        if layout and layout.sample:
            return index, layout if layout.names or not bare else replace(layout, names=bare.names)
        if layout and (layout.names is None or layout.start < file.size):
            return index, layout
        bare = bare or layout
    if bare is None:
        raise InputError(f"{name} is empty: it holds no rows; check the path")
    return len(files) - 1, replace(bare, start=files[-1].size if files[-1].seekable else 1 << 62)


def _columns(first: Layout, layout: Layout, path: str, first_path: str) -> list[int]:
    if first.names and layout.names:
        return align(first.names, layout.names, path, first_path)
    if layout.dialect.width != first.dialect.width:
        raise InputError(
            f"{path} has {plural(layout.dialect.width, 'column')}, but {first_path} has {first.dialect.width:,}; "
            "name only the files that belong together"
        )
    return list(range(first.dialect.width))


def _description(layout: Layout, files: list[File]) -> str:
    delimiter = layout.dialect.delimiter
    facts = [
        len(files) > 1 and plural(len(files), "file"),
        files[0].sheet and f"the sheet {files[0].sheet!r}",
        not files[0].sheet and layout.dialect.width > 1 and f"{NAMES.get(delimiter, repr(delimiter))}-separated",
        plural(layout.dialect.width, "column"),
        "a header" if layout.names else "no header",
        layout.decimal == "," and "decimal commas",
        layout.comments and f"{plural(len(layout.comments), 'comment line')} skipped",
        layout.titles and f"{plural(layout.titles, 'title row')} skipped",
    ]
    return ", ".join(fact for fact in facts if isinstance(fact, str))
