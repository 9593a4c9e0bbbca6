"""Tables in CSV and its kin."""

from dataclasses import replace

from mapfold.formats.cells import parse, place_of_row
from mapfold.formats.delimiter import NAMES
from mapfold.formats.files import File
from mapfold.formats.layout import Expect, Layout, settle_layout
from mapfold.formats.read_options import ReadOptions
from mapfold.formats.splitting import Body, split_text
from mapfold.formats.table import Rows, Table, align, column_label, positions
from mapfold.formats.text import Text
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks
from mapfold.runtime.threads import thread_count

_FEW_COLUMNS, _COLUMN_BYTES = 4000, 12_000


def open_delimited(name: str, files: list[File], options: ReadOptions, expect: Expect) -> Table:
    """Collective."""
    start, first = world().on_root(lambda: _first_layout(name, files, options, expect))

    def follow(_: int, file: File) -> Layout | None:
        layout = settle_layout(file, options, expect, like=first)
        return layout and replace(layout, sample=[], comments=[])

    later = all_tasks("read", Splits.of(files[start + 1 :]), follow, threaded=False)
    parts = [(file, layout) for file, layout in zip(files[start:], [first, *later], strict=True) if layout]
    columns = [_columns(first, layout, file.path, files[start].path) for file, layout in parts]
    _require_columns(name, first.dialect.width)
    texts = split_text([Body(file, layout.start, layout.dialect.delimiter) for file, layout in parts])

    def select(wanted: list[int]) -> Splits[Rows]:
        labels = [column_label(first.names, column) for column in wanted]

        def load(text: Text) -> Rows:
            layout = parts[text.part][1]
            cells = parse(text, layout.dialect, [columns[text.part][column] for column in wanted])
            return Rows(cells, labels, lambda row: place_of_row(text, layout.dialect, row), layout.decimal)

        return texts.then(load)

    names = first.names or positions(first.dialect.width)
    notes = [f"{name}: {_description(first, files)}"]
    return Table(
        name, names, first.names is not None, first.numeric, select, first.comments, first.sample, notes, is_text=True
    )


def _require_columns(name: str, width: int) -> None:
    """Arrow's parser has a fixed cost for each column, wanted or not."""
    if width > _FEW_COLUMNS:
        size = _COLUMN_BYTES * width * thread_count()
        require(f"the {width:,} columns of {name}", each=size, later=2 * size)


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
