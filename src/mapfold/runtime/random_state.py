"""Makes the global generators of `random` and NumPy give each task of a user's step its own, repeatable numbers.

A step gets a seed when it is defined, and each of its tasks starts the generators from that seed and its own number.
Steps that run fused in one task take turns at the generators, so that none sees the draws of another.
"""

import ctypes
import hashlib
import pickle
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.functions import contents_of, names_in
from mapfold.runtime.nesting import job_variable
from mapfold.runtime.settings import SeedSeries, settings
from mapfold.runtime.threads import in_task

T = TypeVar("T")

_WORD = 0xFFFFFFFF
#: Seeding leaves a Mersenne Twister's first word so, and the first draw changes it.
_JUST_SEEDED = 1 << 31
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_END: Any = object()

_turns: ContextVar["Turns | None"] = job_variable("turns", None)


@dataclass(eq=False)
class Seed:
    """A step's seeds for `random` and for NumPy. Before the step runs, every rank takes those of rank 0."""

    value: tuple[int, int]
    #: The states of the generators that the step's function refers to, as a digest.
    own: int | None = None


def step_seed(function: Any = None) -> Seed:
    """The next of a series, which the option `seed` starts or else the program's own seeding of each generator."""
    if in_task():  # whose own numbers start the series
        draw = random.getrandbits(128) if _turns.get() else 0
        python, numpy = _number(draw, "python"), _number(draw, "numpy")
    else:
        python, numpy = (_number(series.origin, series.take()) for series in seed_series())
    states = [_state_of(value) for value in _referred_to(function) if type(value) in _GENERATORS]
    return Seed((python, numpy), _number(pickle.dumps(states)) if states else None)


def _referred_to(function: Any) -> list[Any]:
    if not isinstance(function := getattr(function, "__wrapped__", function), FunctionType):
        return []
    values = [function.__globals__.get(name) for name in names_in(function.__code__)]
    return [*values, *map(contents_of, function.__closure__ or ()), *(function.__defaults__ or ())]


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def agree_on(seeds: Sequence[Seed]) -> None:
    """Collective."""
    everyones = world().allgather([(seed.value, seed.own) for seed in seeds])
    for number, seed in enumerate(seeds):
        seed.value, owns = everyones[0][number][0], [theirs[number][1] for theirs in everyones]
        if owns[0] is not None and owns.count(owns[0]) > 1:
            raise InputError(
                "a function uses a random generator that every rank has in the same state, so they would repeat each "
                "other's numbers; use the global one, or make one in the function: np.random.default_rng([seed, key])"
            )


class _When(IntEnum):
    """When a program draws, after `restore`. The values are stored."""

    UNSEEN = 0
    NEVER = 1
    EITHER = 2  # before its first checkpoint, so to set up or in its first round
    SETTING_UP = 3
    IN_THE_LOOP = 4


class LoopDraws:
    """What a program's checkpoint holds of this rank's generators.

    Their states count only if the program draws in its loop. One that draws just to set up does so again on resuming,
    and must get the same numbers.
    """

    def __init__(self) -> None:
        self._start = self._last = _state_digests()
        self._when, self._has_looked = _When.UNSEEN, False

    def look(self) -> None:
        """At the end of each round."""
        now = _state_digests()
        if self._when == _When.UNSEEN:
            self._when = _When.NEVER if now == self._last else _When.EITHER
        elif now != self._last and (self._has_looked or self._when == _When.NEVER):
            self._when = _When.IN_THE_LOOP
        elif self._when == _When.EITHER and self._has_looked:
            self._when = _When.SETTING_UP
        self._last, self._has_looked = now, True

    def saved(self) -> dict[str, Any]:
        version, words, spare = random.getstate()
        states = (version, np.array(words, np.uint32), spare), np.random.get_state(legacy=False)
        return {
            "when": int(self._when),
            "places": [(series.origin, series.taken) for series in seed_series()],
            "states": states if self._when == _When.IN_THE_LOOP else None,
            "left": [start for start, last in zip(self._start, self._last, strict=True) if start != last],
        }

    def can_follow(self, saved: dict[str, Any]) -> bool:
        """Not if a seeded generator would repeat draws that may have been the first round's."""
        return saved["when"] != _When.EITHER or set(self._start).isdisjoint(saved["left"])

    def restore(self, saved: dict[str, Any]) -> None:
        self._when, states, places = _When(saved["when"]), saved["states"], saved["places"]
        if states:
            (version, words, spare), numpy = states
            random.setstate((version, tuple(words.tolist()), spare))
            np.random.set_state(numpy)
        for series, place in zip(seed_series(), places, strict=True):
            series.resumed = (0, 0) if states or series.origin == place[0] else place
            series.origin, series.taken = place


def _state_digests() -> list[int]:
    seed_series()
    return [zlib.crc32(pickle.dumps(state)) for state in (random.getstate(), np.random.get_state(legacy=False))]


def seed_series() -> tuple[SeedSeries, SeedSeries]:
    python, numpy = settings().seed_series
    if not python.is_fixed:
        _follow_python(python)
        _follow_numpy(numpy)
    return python, numpy


def _follow_python(series: SeedSeries) -> None:
    version, words, spare = random.getstate()
    if words != series.state:
        if not _is_from_the_system(words):
            series.restart(_number(words[1:]))
        series.state = (_marked(words[0]), *words[1:])
        random.setstate((version, series.state, spare))


def _follow_numpy(series: SeedSeries) -> None:
    generator = get_bit_generator()
    state: Any = generator.state
    if (found := pickle.dumps(state)) == series.state:
        return
    entropy = getattr(generator.seed_seq, "entropy", None)
    is_unseeded = isinstance(entropy, int) and entropy >> 64 and found == pickle.dumps(type(generator)(entropy).state)
    if is_unseeded:
        series.state = found
        return
    if isinstance(generator, np.random.MT19937):
        series.restart(_number(state["state"]["key"][1:].tolist(), state["state"]["pos"]))
        state["state"]["key"][0] = _marked(state["state"]["key"][0])
        generator.state = state
    else:
        series.restart(_number(state))
    series.state = pickle.dumps(state)


def _marked(first_word: int) -> int:
    """A Mersenne Twister never reads this bit again. With it flipped, a second seeding with the same number shows."""
    return first_word ^ 1


def _is_from_the_system(words: tuple[int, ...]) -> bool:
    """Whether `random` is untouched since it seeded itself. Seeding is undone, and a program's short seed repeats."""
    if words[0] & ~1 != _JUST_SEEDED or words[-1] != 624:
        return False
    start = [19650218]
    for place in range(1, 624):
        start.append(_stirred(start[-1], 1812433253) + place & _WORD)
    mixed = {place: (words[place] + place & _WORD) ^ _stirred(words[place - 1], 1566083941) for place in range(3, 624)}
    key = {mixed[place] - (start[place] ^ _stirred(mixed[place - 1], 1664525)) & _WORD for place in range(4, 624)}
    return len(key) > 600


def _stirred(word: int, factor: int) -> int:
    return (word ^ word >> 30) * factor & _WORD


def _number(*parts: Any) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=16).digest())


class Turn(NamedTuple):
    """The states of both generators."""

    python: Any
    generator: Any
    numpy: Any  # None if nothing was drawn, since getting it is slow

    @staticmethod
    def now() -> "Turn":
        generator = get_bit_generator()
        is_fresh = (
            isinstance(generator, np.random.MT19937)
            and ctypes.c_uint32.from_address(generator.ctypes.state_address).value == _JUST_SEEDED
        )
        return Turn(random.getstate(), generator, None if is_fresh else np.random.get_state(legacy=False))

    @property
    def has_drawn(self) -> bool:
        return self.numpy is not None or self.python[1][0] != _JUST_SEEDED

    def resume(self) -> None:
        random.setstate(self.python)
        set_bit_generator(self.generator)
        if self.numpy and self.numpy["has_gauss"]:  # a spare normal number, which changing the generator drops
            np.random.set_state(self.numpy)


class Turns:
    """The generators while one thread runs a collective step's tasks."""

    def __init__(self) -> None:
        self.has_drawn = False
        self.started = 0  # steps, in the task at hand
        self._generators: list[np.random.MT19937] = []

    def start(self, seed: Seed, task: int) -> None:
        if len(self._generators) == self.started:
            self._generators.append(np.random.MT19937(0))
        set_bit_generator(self._generators[self.started])
        self.started += 1
        np.random.seed([task, *(seed.value[1] >> shift & _WORD for shift in range(0, 128, 32))])
        random.seed(seed.value[0] << 32 | task)

    def leave(self) -> Turn:
        turn = Turn.now()
        self.has_drawn |= turn.has_drawn
        return turn

    def any_draws(self) -> bool:
        """So far, the task at hand included."""
        if self.started and not self.has_drawn:
            self.leave()
        return self.has_drawn

    def end_task(self) -> None:
        if settings().checkpoint:  # which alone asks
            self.any_draws()
        self.started = 0


@contextmanager
def taking_turns(*, threaded: bool) -> Iterator[Turns]:
    """Around a step's tasks. The program finds its generators as it left them."""
    turns, programs, threaded = Turns(), Turn.now(), threaded or settings().is_on_threads
    token = _turns.set(None if threaded else turns)
    try:
        yield turns
        if threaded and _comparable(Turn.now()) != _comparable(programs):
            raise InputError(
                "a function that runs on several threads drew from the global generator of random or NumPy, so its "
                "numbers would depend on timing; leave out mf.releases_gil, or give it a generator of its own"
            )
    finally:
        _turns.reset(token)
        programs.resume()


def _comparable(turn: Turn) -> tuple[Any, bytes]:
    return turn.python, pickle.dumps(turn.numpy)


def start_turn(seed: Seed, task: int) -> None:
    if turns := _turns.get():
        turns.start(seed, task)


def pause_turn() -> Callable[[Iterator[T]], Iterator[T]] | None:
    """If a step has the generators, a wrapper for its output that gives them back whenever an item is asked for."""
    if (turns := _turns.get()) is None or not turns.started:
        return None
    paused = turns.leave()

    def taken(items: Iterator[T]) -> Iterator[T]:
        theirs = paused
        while True:
            ours = turns.leave()
            theirs.resume()
            item = next(items, _END)
            theirs = turns.leave()
            ours.resume()
            if item is _END:
                return
            yield item

    return taken


def generator_states() -> tuple[Any, ...]:
    """Of this rank's global generators, and of the series that seed its steps."""
    return random.getstate(), np.random.get_state(legacy=False), [vars(series) for series in settings().seed_series]


def set_generator_states(python: Any, numpy: Any, places: list[dict[str, Any]]) -> None:
    random.setstate(python)
    np.random.set_state(numpy)
    for series, place in zip(settings().seed_series, places, strict=True):
        vars(series).update(place)
