"""What names a run of a user's program: its arguments, its source, and the files and variables that it reads.

Python reports what it opens to an audit hook. A library in another language does not, so a file also counts if the
arguments, the source or a command that it runs name it.
What the run writes is its output, and does not count unless it is read back.
"""

import glob
import hashlib
import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from types import FrameType
from typing import Any

from mapfold.runtime.comm.launches import is_of_the_launch
from mapfold.runtime.errors import is_users_file

#: A kind ("arguments", "file", "named", "variable", "output" or one of STEP_KINDS), a name, and what was found.
Fact = tuple[str, str, str | None]
#: An output that was read back, a file that Mapfold read or that the source hints at, and a folder's list of names.
#: These may well change in a run that goes on rightly, so they make a step run again but no `restore` refuse.
STEP_KINDS = ("read back", "likely", "listing")

_SMALL_BYTES = 1 << 18
_QUOTED = [re.compile(rf"(?={mark}([^{mark}\n\0]{{1,255}}){mark})") for mark in "\"'"]
_FIELD = re.compile(r"\{[^{}]*\}|%[0-9]*[sd]")
_ENDING = re.compile(r"[\w-]*(\.[A-Za-z]\w{1,7})+")
_MOST_HINTED, _LOGS = 10_000, (".log", ".out", ".err")
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]*")
_NOT_READ = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_SHELL_WORD = re.compile(r"""[^\s"'<>|&;=()]+""")
#: Each with the place of the command among its arguments.
_COMMAND_EVENTS = {"subprocess.Popen": 1, "os.system": 0}
_FILE_EVENTS = ("open", "os.rename", "os.listdir", "os.scandir", "sqlite3.connect")
_EVENTS = frozenset(("exec", "socket.connect", *_COMMAND_EVENTS, *_FILE_EVENTS))
_OWN_PACKAGES = ("mapfold", "numba", "llvmlite", "psutil", "threadpoolctl")

_watchers: list["Program"] = []


class Program:
    """`facts` only grows, so that a checkpoint can save what is new."""

    def __init__(self) -> None:
        self.facts: list[Fact] = []
        #: How often its own code has connected to a server, whose answers no fact can vouch for.
        self.connections = 0
        self._hints: set[str] | None = set()  # patterns of files, until a step needs them
        self._started_ns = time.time_ns()
        self._known, self._sources = set[tuple[str, str]](), set[str]()
        self._environment, self._script = dict(os.environ), next(iter(_arguments()), "")

    @contextmanager
    def watched(self) -> Iterator[None]:
        _install_hook()
        _watchers.append(self)
        try:
            if (arguments := _arguments()) and ("arguments", "") not in self._known:
                self.add("arguments", "", _hidden(repr(arguments)))
                self.add_named(part for word in arguments for part in (word, word.partition("=")[2]))
            for module in list(sys.modules.values()):
                known = vars(module) if type(module) is type(sys) else {}
                self.add_source(known.get("__file__"), known.get("__cached__"))
            yield
        finally:
            _watchers.remove(self)

    @property
    def is_watched(self) -> bool:
        return self in _watchers

    @property
    def name(self) -> str:
        """Of its arguments and its script alone, which is enough to tell most other runs at a glance."""
        found = [found for *fact, found in self.facts if fact in (["arguments", ""], ["file", self._script])]
        return _hidden(repr(sorted(set(map(str, found)))))[:12]

    def for_call(self, call: str) -> "Program":
        """For ranks that this program starts."""
        self.follow_hints()
        program = Program()
        program.add("arguments", "", _hidden(repr([*_arguments(), call])))
        for fact in self.facts:
            program.add(*fact)
        return program

    def add(self, kind: str, name: str, found: str | None) -> None:
        if (kind, name) not in self._known:
            self._known.add((kind, name))
            self.facts.append((kind, name, found))

    def add_file(self, name: str) -> None:
        path = os.path.abspath(name)
        kind = "read back" if ("output", path) in self._known else "file"
        if (kind, path) not in self._known and _may_be_input(path):
            self.add(kind, path, _stamp(path))

    def add_output(self, path: str) -> None:
        self.add("output", path, None)
        self._known.discard(("read back", path))

    def add_likely(self, paths: Iterable[str]) -> None:
        """The paths are absolute."""
        for path in paths:
            if ("likely", path) not in self._known and _may_be_input(path) and (found := _size_and_time(path)):
                self.add("likely", path, found)

    def follow_hints(self) -> None:
        """At the first step, so that built-in jobs do not wait. A file written since the start is output."""
        patterns, self._hints, lately = self._hints or set(), None, range(self._started_ns, time.time_ns())
        for path in _matches(patterns):
            with suppress(OSError):
                self.add_likely([] if os.stat(path).st_mtime_ns in lately else [path])

    def add_named(self, texts: Iterable[str]) -> None:
        texts = list(texts)
        patterns = set(filter(None, map(_hint, texts)))
        if self._hints is None:
            self.add_likely(_matches(patterns))
        else:
            self._hints |= patterns
        for path in map(os.path.abspath, filter(os.path.isfile, texts)):
            if ("named", path) not in self._known and _may_be_input(path):
                self.add("named", path, _stamp(path))

    def add_source(self, path: Any, compiled: Any = None) -> None:
        if not isinstance(path, str) or not is_users_file(path) or not os.path.isfile(path):
            return
        if (path := os.path.abspath(path)) in self._sources:
            return
        self._sources.add(path)
        with suppress(OSError, TypeError):
            if _is_newer(path, compiled):
                self.add("file", path, "edited since it was imported")
        self.add("file", path, _stamp(path, whole=path.endswith(".py")))
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            self.add_quoted(file.read() if path.endswith(".py") else "")

    def add_quoted(self, source: str) -> None:
        quoted = {text for pattern in _QUOTED for text in pattern.findall(source)}
        self.add_named(quoted)
        starts = filter(_VARIABLE.fullmatch, (text.partition("{")[0] for text in quoted))
        prefixes = tuple(start for start in starts if start.endswith("_"))
        for name in quoted | {name for name in self._environment if name.startswith(prefixes)}:
            if (name in self._environment or _VARIABLE.fullmatch(name)) and not is_of_the_launch(name):
                self.add("variable", name, self._variable(name))

    def change_since(self, facts: Iterable[Fact]) -> str | None:
        """What differs from an earlier run that had these facts, as the start of a sentence."""
        facts = list(facts)
        outputs = {name for kind, name, _ in facts if kind == "output"}
        arguments = next((found for kind, _, found in self.facts if kind == "arguments"), None)
        for kind, name, found in facts:
            if kind == "arguments" and found != arguments:
                return "the program's name or arguments have changed"
            if kind == "variable" and found != self._variable(name):
                return f"the variable {name} has changed"
            if kind == "listing" and found != _listing(name):
                return f"the list of files in {name} has changed"
            is_input = kind in ("named", "likely") and name not in outputs and os.path.exists(name)
            if is_input or kind in ("file", "read back"):
                now = _size_and_time(name) if kind == "likely" else _stamp(name, whole=name.endswith(".py"))
                if found != now:
                    return f"{name} has changed"
        return None

    def _variable(self, name: str) -> str | None:
        return _hidden(self._environment[name]) if name in self._environment else None


def _hidden(text: str) -> str:
    """It may hold a secret."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _arguments() -> list[str]:
    """None in a notebook, whose arguments differ at each start."""
    if sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv) :]
    return [] if "ipykernel" in sys.modules or not sys.argv else [os.path.realpath(sys.argv[0]), *sys.argv[1:]]


def _is_newer(source: str, compiled: str) -> bool:
    return not sys.dont_write_bytecode and os.stat(source).st_mtime_ns > os.stat(compiled).st_mtime_ns


def _may_be_input(path: str) -> bool:
    return is_users_file(path) and (not path.startswith(_NOT_FILES) or path.startswith("/dev/shm/"))


def _hint(text: str) -> str:
    """A pattern for the files that this text could help to name: a folder, a name with fields, or an ending."""
    if "\0" in text or not any(map(str.isalpha, _FIELD.sub("", text))):
        return ""
    if os.path.isdir(text):
        is_common = os.path.samefile(text, ".") or os.stat(text).st_mode & stat.S_ISVTX  # as /tmp is
        pattern = "" if is_common else os.path.join(glob.escape(text), "*")
    elif text.startswith((".", "_", "-")) and _ENDING.fullmatch(text):
        pattern = f"*{text}"
    else:
        pattern = _FIELD.sub("*", text) if _FIELD.search(text) or "*" in text else ""
    return pattern and os.path.normpath(os.path.join(glob.escape(os.getcwd()), pattern))


def _matches(patterns: set[str]) -> Iterator[str]:
    paths = (path for pattern in sorted(patterns) for path in islice(glob.iglob(pattern), _MOST_HINTED))
    return (path for path in paths if not path.endswith(_LOGS))


def _listing(folder: str) -> str | None:
    with suppress(OSError):
        return _hidden(repr(sorted(name for name in os.listdir(folder) if not name.startswith("."))))
    return None


def _size_and_time(path: str) -> str | None:
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return f"{status.st_size} bytes from {status.st_mtime_ns}"
    return None


def _stamp(path: str, *, whole: bool = False) -> str | None:
    """A small file's contents, and a large one's size and times. None if there is no such file."""
    with suppress(OSError):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > _SMALL_BYTES and not whole:
            return f"{status.st_size} bytes from {status.st_mtime_ns} and {status.st_ctime_ns}"
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    return None


@cache
def _install_hook() -> None:
    """A hook cannot be removed, so only a program with a checkpoint pays for one."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watchers:
        return
    caller = sys._getframe().f_back
    if event == "exec":
        for program in _watchers:
            program.add_source(getattr(arguments[0], "co_filename", None))
    elif event in _COMMAND_EVENTS:
        for program in _watchers if _is_users_call(caller) else ():
            program.add_named(_words_of(arguments[_COMMAND_EVENTS[event]]))
    elif event == "socket.connect":
        is_to_a_pool = _package_of(caller) == "multiprocessing"
        for program in _watchers if _is_users_call(caller) and not is_to_a_pool else ():
            program.connections += 1
    else:
        _audit_file(event, arguments, _is_users_call(caller))


def _words_of(command: Any) -> list[str]:
    """Those that may name a file, for a shell's line or a list of arguments."""
    parts = [os.fsdecode(part) for part in ([command] if isinstance(command, str | bytes) else command)]
    return [*parts, *(word for part in parts for word in _SHELL_WORD.findall(part))]


def _audit_file(event: str, arguments: tuple[Any, ...], is_users: bool) -> None:
    target = arguments[1] if event == "os.rename" else arguments[0]
    if not isinstance(target, str | bytes | os.PathLike):
        return
    is_written = event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    with suppress(OSError, ValueError):  # the call itself will say what is wrong
        path = os.path.abspath(os.fsdecode(target))
        for program in _watchers:
            if is_users and event == "sqlite3.connect":
                program.add_likely([f"{path}-wal"])
            if event in ("os.listdir", "os.scandir"):
                if is_users and _may_be_input(path):
                    program.add("listing", path, _listing(path))
            elif is_users and event != "os.rename" and not (event == "open" and arguments[2] & _NOT_READ):
                program.add_file(path)
            if is_written and (is_users or not os.path.basename(path).startswith(".")):
                program.add_output(path)


def _package_of(frame: FrameType | None) -> str:
    return str(frame and frame.f_globals.get("__name__")).partition(".")[0]


def _is_users_call(frame: FrameType | None) -> bool:
    """Not an import, and not Mapfold's own work, whether directly or through the standard library."""
    while frame is not None:
        module = _package_of(frame)
        if module in _OWN_PACKAGES or frame.f_code.co_filename.startswith("<frozen importlib"):
            return False
        if module not in sys.stdlib_module_names:
            return True
        frame = frame.f_back
    return True
