"""Cuts text files into splits of whole records.

A plain file is cut by offset, and any rank reads any split. Two things get in the way. Compressed and re-encoded
files cannot be entered at an offset, so one rank streams each and deals out the pieces. And a line break may lie
inside quotes, so each cut of a quoted file is scanned for both cases, and the answers are chained from the start.
Small files are joined, since a split has a fixed cost.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile
from typing import IO

from mapfold.data.read_options import DOUBLE
from mapfold.io.csv.cells import refuse_misquoted
from mapfold.io.csv.quotes import scan_quotes
from mapfold.io.files import BLOCK_BYTES, File
from mapfold.io.text import BOM, LINE_END, Text, check_record
from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits, split_size
from mapfold.runtime.tasks import all_tasks, tasks

_ASSUMED_COMPRESSION = 4
_FILE_BYTES = 1 << 10  # opening a file costs more than reading so many


@dataclass(frozen=True)
class Body:
    """The records of a file: those from `start` on."""

    file: File
    start: int = 0
    quoted: str | None = None  # the delimiter, if cells may be quoted
    quoting: str = DOUBLE
    kin: int | None = None  # neighbours of one kin may share a split
    ends: re.Pattern[bytes] = LINE_END
    reach: int = 1  # how many of a record's last bytes it takes to see that it ends


@dataclass(frozen=True)
class _Cut:
    """The records that start from `start` up to `stop`."""

    part: int
    start: int
    stop: int
    files: int = 1  # more, if whole ones are joined


def split_text(bodies: Sequence[Body]) -> Splits[Text]:
    """Collective."""
    size = split_size(sum(map(_likely_bytes, bodies)))
    runs = list(_runs(bodies, size))
    cuts = [cut for run in runs if bodies[run.start].file.seekable for cut in _cuts(bodies[run.start], run, size)]
    cuts = _respect_quotes(bodies, cuts)
    by_offset = Splits.of(cuts).then(
        lambda cut: _read(bodies[cut.part], cut) if cut.files == 1 else _read_run(bodies, cut)
    )
    streamed = [run for run in runs if not bodies[run.start].file.seekable]
    if not streamed:
        return by_offset
    parts, dealt = _deal(bodies, streamed, size)
    both, parts = Splits.chain([by_offset, dealt]), [cut.part for cut in cuts] + parts
    order = sorted(range(len(both)), key=parts.__getitem__)
    return Splits([both.owners[index] for index in order], lambda index: both.load(order[index]))


def _likely_bytes(body: Body) -> int:
    return body.file.size * (_ASSUMED_COMPRESSION if body.file.compression else 1)


def _runs(bodies: Sequence[Body], size: int) -> Iterator[range]:
    """Each has one body, or several of one kin that fit in a split."""
    first, filled = 0, 0
    for part, body in enumerate(bodies):
        filled += (own := max(_likely_bytes(body), _FILE_BYTES))
        is_kin = body.kin is not None and (body.kin, body.file.seekable) == (
            bodies[first].kin,
            bodies[first].file.seekable,
        )
        if part > first and (filled > size or not is_kin):
            yield range(first, part)
            first, filled = part, own
    if bodies:
        yield range(first, len(bodies))


def _cuts(body: Body, run: range, size: int) -> list[_Cut]:
    if len(run) > 1:
        return [_Cut(run.start, body.start, body.file.size, len(run))]
    return [_Cut(run.start, at, min(at + size, body.file.size)) for at in range(body.start, body.file.size, size)]


def _read_run(bodies: Sequence[Body], cut: _Cut) -> Text:
    run = bodies[cut.part : cut.part + cut.files]
    wholes = [Text(body.file, body.start, body.file.read(body.start), cut.part) for body in run]
    for body in run:
        body.file.refuse_change()
    return _joined(wholes, run[0])


def _joined(wholes: list[Text], body: Body) -> Text:
    texts = []
    for text in filter(lambda text: text.data, map(_without_bom, wholes)):
        if body.quoted and b'"' in text.data and scan_quotes(text.data, body.quoted, body.quoting, False)[0]:
            refuse_misquoted(text.file.path, has_backslashes=False)
        texts.append(text if text.data.endswith(b"\n") else replace(text, data=text.data + b"\n"))
    parts = [text.data for text in texts]
    return replace(wholes[0], data=b"".join(parts), file_ends=tuple(accumulate(map(len, parts))), joined=tuple(texts))


def _read(body: Body, cut: _Cut) -> Text:
    with body.file.open() as stream:
        start = _record_start(stream, body, cut.start, cut.stop)
        stop = _record_start(stream, body, cut.stop, body.file.size) if start < cut.stop else start
        stream.seek(start)
        file_ends = (stop - start,) if stop == body.file.size else ()
        return _without_bom(Text(body.file, start, stream.read(stop - start), cut.part, file_ends))


def _record_start(stream: IO[bytes], body: Body, position: int, limit: int) -> int:
    """The first start of a record at or after `position`, or `limit` if there is none before it."""
    if position <= body.start or position >= limit:
        return position
    for offset in range(max(position - body.reach, 0), limit, BLOCK_BYTES):
        check_record(body.file, offset - position)
        stream.seek(offset)
        block = stream.read(BLOCK_BYTES + body.reach)
        # An ending that touches the block's end may go on, as a CR into a CRLF, so the next block decides.
        if (found := body.ends.search(block)) and found.end() < len(block):
            return min(offset + found.end(), limit)
    return limit


def _without_bom(text: Text) -> Text:
    if text.offset == 0 and text.data.startswith(BOM):
        return replace(text, offset=len(BOM), data=text.data[len(BOM) :])
    return text


def _respect_quotes(bodies: Sequence[Body], cuts: list[_Cut]) -> list[_Cut]:
    """Moves each cut that falls inside quotes to the end of that record."""
    doubtful = [
        cut
        for cut in cuts
        if bodies[cut.part].quoted and (cut.start, cut.stop) != (bodies[cut.part].start, bodies[cut.part].file.size)
    ]
    if not doubtful:
        return cuts

    def scan(_: int, cut: _Cut) -> list[tuple[bool, int | None]]:
        """For a start outside and a start inside quotes: the state at the end, and where the first record ends."""
        text = _read(bodies[cut.part], cut)
        if b'"' not in text.data:
            return [(False, None), (True, None)]
        body = bodies[cut.part]
        scans = [scan_quotes(text.data, body.quoted or "", body.quoting, inside) for inside in (False, True)]
        return [(inside, text.offset + first if first else None) for inside, first, _ in scans]

    scans = dict(zip(doubtful, all_tasks("read", Splits.of(doubtful), scan), strict=True))
    moved: list[_Cut] = []
    inside = False
    for cut in cuts:
        inside = inside and cut.start > bodies[cut.part].start
        ends_inside, first_end = scans[cut][inside] if cut in scans else (False, None)
        if inside:
            moved[-1] = replace(moved[-1], stop=first_end or cut.stop)
            check_record(bodies[cut.part].file, moved[-1].stop - moved[-1].start - 2 * (cut.stop - cut.start))
        if not inside or (first_end and first_end < cut.stop):
            moved.append(replace(cut, start=first_end or 0) if inside else cut)
        inside = ends_inside
    return moved


def _deal(bodies: Sequence[Body], streamed: list[range], size: int) -> tuple[list[int], Splits[Text]]:
    """The file of each piece, and the pieces. A run that is more than a rank's share is dealt out as it is read."""
    ranks, store = world(), Store()
    likely = [sum(_likely_bytes(bodies[part]) for part in run) for run in streamed]
    share = sum(likely) / ranks.size if ranks.size > 1 else math.inf
    large = [position for position, own in enumerate(likely) if own > max(share / 2, size)]
    small = sorted(set(range(len(streamed))).difference(large))
    counts, pieces = dict[int, int](), dict[tuple[int, int], Stored[Text]]()

    def held(text: Text) -> Stored[Text]:
        return store.put(text, len(text.data) * (2 if text.joined else 1))

    def read(position: int) -> Iterator[tuple[int, tuple[tuple[int, int], Text]]]:
        counts[position] = 0
        for number, text in enumerate(_stream_run(bodies, streamed[position], size)):
            counts[position] += 1
            yield (position + number) % ranks.size, ((position, number), text)

    def read_small(_: int, position: int) -> None:
        for rank, (key, text) in read(position):
            waiting.add(key, 0, held(text), rank=rank)

    def read_large() -> Iterator[tuple[int, tuple[tuple[int, int], Text]]]:
        for position in large[ranks.rank :: ranks.size]:
            try:
                yield from takewhile(lambda _, at=position: not ranks.halted(at), read(position))  # type: ignore[misc]
            except Exception as error:
                ranks.report(error, position)
                raise

    with statistics.phase("read"):
        ranks.deliver(read_large(), lambda _, piece: pieces.update({piece[0]: held(piece[1])}), 4 * size)
    waiting = Shuffle[Text]()
    tasks("read", Splits.of(small), read_small)
    pieces |= {key: piece for key, (piece,) in waiting.finish("read").items()}
    keys = [(position, number) for position, count in sorted(ranks.merge(counts).items()) for number in range(count)]
    dealt = Splits([sum(key) % ranks.size for key in keys], lambda index: pieces[keys[index]].get())
    return [streamed[position].start for position, _ in keys], dealt


def _stream_run(bodies: Sequence[Body], run: range, size: int) -> Iterator[Text]:
    """A file may prove larger than it seemed."""
    body, wholes, held = bodies[run.start], list[Text](), 0
    for text in (text for part in run for text in _stream(part, bodies[part], size)):
        is_whole = len(run) > 1 and text.offset == bodies[text.part].start and text.file_ends
        if wholes and (held > size or not is_whole):
            yield _joined(wholes, body)
            wholes, held = [], 0
        if is_whole:
            wholes.append(text)
            held += len(text.data)
        else:
            yield text
    if wholes:
        yield _joined(wholes, body)


def _stream(part: int, body: Body, size: int) -> Iterator[Text]:
    offset, pending, wanted = 0, bytearray(), size
    for block in body.file.blocks(size):
        skipped = min(max(body.start - offset, 0), len(block))
        offset += skipped
        pending += block[skipped:]
        if len(pending) < wanted:
            continue
        if end := _last_record_end(pending, body):
            yield _without_bom(Text(body.file, offset, bytes(pending[:end]), part))
            offset, wanted = offset + end, size
            del pending[:end]
        else:
            check_record(body.file, len(pending))
            wanted *= 2  # or a long record would be searched once per block
    if pending:
        yield _without_bom(Text(body.file, offset, bytes(pending), part, (len(pending),)))


def _last_record_end(data: bytearray, body: Body) -> int:
    """0 if there is none. One at the very end does not count, because it may go on."""
    if body.quoted and b'"' in data:
        return scan_quotes(bytes(data.removesuffix(b"\r")), body.quoted, body.quoting, False)[2]
    for start in (max(len(data) - 1024, 0), 0):
        ends = (found.end() for found in body.ends.finditer(data, start))
        if end := max((end for end in ends if end < len(data)), default=0):
            return end
    return 0
