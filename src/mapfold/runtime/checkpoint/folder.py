"""Where a job keeps its progress, in a form that any number of ranks can take up. docs/checkpoints.md has the layout.

Snapshots hold a loop's whole state after some round; all ranks write one together, and it counts once its manifest is
there. A journal holds the results of finished tasks, which each rank appends to a file of its own.
"""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mapfold.runtime import statistics
from mapfold.runtime.checkpoint.journal import Journal
from mapfold.runtime.checkpoint.pacing import Pace
from mapfold.runtime.checkpoint.records import append_records, read_record, saving, scan_records
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.locks import FolderLock
from mapfold.runtime.settings import CheckpointScope, settings
from mapfold.runtime.supervision.signals import is_stopping, raise_on_sigterm, suspension
from mapfold.runtime.terminal import notice

FORMAT, VERSION = "mapfold-checkpoint", 1
_SNAPSHOTS_KEPT = 2


class Saved(Mapping[str, Any]):
    """Stored values by name. Every rank has the names, and reads a value when it is asked for."""

    def __init__(self, places: dict[str, tuple[Path, int]], top: Path) -> None:
        self._places, self._top = places, top

    def __getitem__(self, name: str) -> Any:
        return read_record(*self._places[name], self._top)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class Checkpoint:
    """One job's folder within the one that the user named. Methods are collective."""

    def __init__(self, scope: CheckpointScope, name: str) -> None:
        self._scope, self._top, self.folder = scope, Path(scope.path), Path(scope.path, name)
        #: The last that was saved or restored.
        self.snapshot = ""
        self.pace = Pace(scope.cost, settings().checkpoint_every)
        raise_on_sigterm()

    def claim(self, identity: dict[str, Any]) -> dict[str, Any]:
        """The identity of the job whose folder this is: the given one, unless another job came first."""
        return world().on_root(lambda: self._claim(identity))

    def is_due(self) -> bool:
        """This rank's vote. Not collective."""
        return self.pace.is_due() or is_stopping()

    def save(self, series: str, items: Iterable[tuple[str, Any]]) -> None:
        """Between two rounds. If a rank has been told to stop, all are then suspended."""
        self._save(series, items)
        if world().any(is_stopping()):
            raise suspension()

    def _save(self, series: str, items: Iterable[tuple[str, Any]]) -> None:
        """A snapshot of every rank's items. Earlier ones go, but for the last, in case this one is damaged later."""
        ranks = world()
        with statistics.phase("checkpoint"), self.pace.saving():
            folder = ranks.on_root(lambda: self._new_snapshot(series))
            sizes = ranks.gather(append_records(folder / f"{ranks.rank}.records", [items]))
            ranks.on_root(lambda: self._commit(series, folder, sizes))
        self.snapshot = folder.name

    def latest(self, series: str) -> Saved | None:
        """The newest snapshot that is sound."""
        ranks = world()
        with statistics.phase("checkpoint"):
            for folder in reversed(ranks.on_root(lambda: self._snapshots(series))):
                sizes = ranks.on_root(lambda folder=folder: _manifest(folder))  # type: ignore[misc]
                files = [folder / f"{rank}.records" for rank in range(len(sizes or ()))]
                saved, ends = self._scan(files)
                if sizes and ends == sizes:
                    self.snapshot = folder.name
                    return saved
                if ranks.rank == 0:
                    notice(f"The checkpoint {folder} is damaged or unfinished, so the one before it is used, if any.")
                    shutil.rmtree(folder, ignore_errors=True)  # or it would push the sound one out
        return None

    def journal(self, series: str) -> Journal:
        with statistics.phase("checkpoint"):
            saved, ends = self._scan(paths := world().on_root(lambda: sorted((self.folder / series).glob("*.records"))))
        if world().rank == 0 and any(end < path.stat().st_size for path, end in zip(paths, ends, strict=True)):
            notice(f"Part of the checkpoint {self.folder / series} is damaged or unfinished, so that work is redone.")
        return self.new_journal(series, saved)

    def new_journal(self, series: str, saved: Mapping[str, Any]) -> Journal:
        """Not collective."""
        return Journal(saved, self.folder / series / f"{secrets.token_hex(8)}.records", self.pace)

    def _scan(self, files: list[Path]) -> tuple[Saved, list[int]]:
        ranks = world()
        scans = ranks.merge({n: scan_records(files[n]) for n in range(ranks.rank, len(files), ranks.size)})
        places = {name: (file, offset) for n, file in enumerate(files) for name, offset in scans[n][0].items()}
        return Saved(places, self._top), [scans[n][1] for n in range(len(files))]

    def _claim(self, identity: dict[str, Any]) -> dict[str, Any]:
        card = self.folder / "job.json"
        try:
            self._top.mkdir(0o700, parents=True, exist_ok=True)
            self._scope.lock = self._scope.lock or FolderLock(self._top)
            self._scope.lock.acquire()
            self.folder.mkdir(0o700, exist_ok=True)
            if not card.exists() and not any(self.folder.glob("[!.]*")):
                write_whole(card, {"format": FORMAT, "version": VERSION, "identity": identity})
            found = json.loads(card.read_bytes())
            version, theirs = found["version"], dict(found["identity"])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            raise InputError(f"{self.folder} is damaged or is not a checkpoint; choose another --checkpoint") from None
        except OSError as error:
            raise InputError(f"cannot use {self._top} for checkpoints: {error.strerror}; choose another") from None
        if version != VERSION:
            raise InputError(f"{self.folder} is of checkpoint format {version}, newer than {VERSION}; upgrade Mapfold")
        return theirs

    def _snapshots(self, series: str) -> list[Path]:
        return sorted(
            path for path in self.folder.iterdir() if re.fullmatch(rf"{re.escape(series)}-\d{{9}}", path.name)
        )

    def _new_snapshot(self, series: str) -> Path:
        number = max((int(path.name[-9:]) for path in self._snapshots(series)), default=0) + 1
        with saving(self.folder):
            (folder := self.folder / f"{series}-{number:09}").mkdir(0o700)
        return folder

    def _commit(self, series: str, folder: Path, sizes: list[int]) -> None:
        with saving(folder):
            write_whole(folder / "manifest.json", {"sizes": sizes})
            whole = [path for path in self._snapshots(series) if _manifest(path)]
            for path in set(self._snapshots(series)) - set(whole[-_SNAPSHOTS_KEPT:]):
                shutil.rmtree(path)


def difference(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> str | None:
    """The first in which two identities differ."""
    for name in dict.fromkeys([*ours, *theirs]):
        if theirs.get(name) != ours.get(name):
            shown = f"{name}=" if name.startswith("--") else name  # or Python would show a switch as true
            return f"{shown} was {theirs.get(name, 'absent')} and is now {ours.get(name, 'absent')}"
    return None


def refuse_other(folder: Path, change: str | None, remedy: str = "") -> None:
    if change:
        raise InputError(
            f"the checkpoint {folder} is of another job: {change}; "
            f"run that job again, or remove the folder, or choose another --checkpoint{remedy}"
        )


def _manifest(folder: Path) -> list[int] | None:
    try:
        return list(json.loads((folder / "manifest.json").read_bytes())["sizes"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def write_whole(path: Path, document: Any) -> None:
    with open(partial := path.with_name(f".{path.name}.partial"), "w", encoding="ascii") as file:
        json.dump(document, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    os.replace(partial, path)
