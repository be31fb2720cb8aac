"""A trial's independent random streams. They follow its seed alone, so comparisons are paired."""

import random
import secrets
import sys
import threading
from collections.abc import Callable
from enum import IntEnum
from types import FrameType
from typing import Self, TypedDict

import numpy as np
from numpy.random import bit_generator


class Stream(IntEnum):
    WEIGHTS = 1
    EXPLORATION = 2
    TRAINING = 3
    EVALUATION = 4
    NOISE = 5  # that a rule asks for
    # Users' code draws these from the global generators.
    GLOBAL_IMPORT = 6
    GLOBAL_TRAINING = 7
    GLOBAL_EVALUATION = 8
    GLOBAL_PROBE = 9


def derive(seed: int, stream: Stream, step: int = 0) -> int:
    """62 bits, so that no two runs share one."""
    return int(np.random.SeedSequence([seed, stream, step]).generate_state(1, np.uint64)[0] >> 2)


class GlobalState(TypedDict):
    python: tuple[object, ...]
    numpy: tuple[bytes, int, int, float]
    torch: bytes | None


class GlobalRandom:
    """Within `with`, the global generators of Python, NumPy and torch's CPU are this object's own streams.

    They go on where they stopped each time it is entered, and the caller's are put back afterwards.
    A generator of NumPy's or Python's that is made there with no seed takes one from them.
    """

    def __init__(self, seed: int) -> None:
        python, numpy, self._torch_seed = map(int, np.random.SeedSequence(seed).generate_state(3))
        self._own = GlobalState(
            python=random.Random(python).getstate(),
            numpy=_packed(np.random.RandomState(np.random.MT19937(numpy)).get_state()),
            torch=None,
        )

    def __enter__(self) -> Self:
        self._outer, self._thread, self._frame = _current(), threading.get_ident(), id(sys._getframe(1))
        _install(self._own)
        if self._own["torch"] is None and (torch := sys.modules.get("torch")):
            torch.default_generator.manual_seed(self._torch_seed)
        # Neither library has a public way to say where an unseeded generator gets its seed.
        self._outer_seeding = vars(bit_generator)["randbits"], random.Random.seed
        _seed_by(self._entropy, _seed_users_generator)
        return self

    def __exit__(self, *_: object) -> None:
        _seed_by(*self._outer_seeding)
        self._own = _current()
        _install(self._outer)

    def state(self) -> GlobalState:
        """Plain values, as of the last exit."""
        return self._own

    def restore(self, state: GlobalState) -> None:
        self._own = state

    def _entropy(self, bits: int) -> int:
        """Other threads don't draw from the stream, nor does a library as it is first imported."""
        frame: FrameType | None = sys._getframe()
        while frame and id(frame) != self._frame and "importlib" not in frame.f_code.co_filename:
            frame = frame.f_back
        is_ours = threading.get_ident() == self._thread and (frame is None or id(frame) == self._frame)
        return random.getrandbits(bits) if is_ours else secrets.randbits(bits)


_SEED = random.Random.seed


def _seed_users_generator(self: random.Random, a: int | None = None, version: int = 2) -> None:
    """Only in users' code: `tempfile` makes such a generator too, once in each process."""
    if a is None:
        frame = sys._getframe(1)
        caller = frame.f_back if frame.f_globals is vars(random) and frame.f_back else frame
        if hasattr(caller.f_globals.get("__loader__"), "serves_users_code"):
            a = random.getrandbits(128)
    _SEED(self, a, version)


def _seed_by(entropy: Callable[[int], int], seed: Callable[..., None]) -> None:
    vars(bit_generator)["randbits"] = entropy
    random.Random.seed = seed  # type: ignore[method-assign]


def _packed(state: tuple) -> tuple[bytes, int, int, float]:
    _, keys, position, has_gauss, gauss = state
    return keys.tobytes(), int(position), int(has_gauss), float(gauss)


def _current() -> GlobalState:
    torch = sys.modules.get("torch")  # a process that has no need of it goes without
    return GlobalState(
        python=random.getstate(),
        numpy=_packed(np.random.get_state()),
        torch=torch.get_rng_state().numpy().tobytes() if torch else None,
    )


def _install(state: GlobalState) -> None:
    random.setstate(state["python"])
    keys, *rest = state["numpy"]
    np.random.set_state(("MT19937", np.frombuffer(keys, np.uint32), *rest))  # type: ignore[arg-type]
    if state["torch"] is not None:
        import torch

        torch.set_rng_state(torch.frombuffer(bytearray(state["torch"]), dtype=torch.uint8))
