"""A trial's independent random streams. They follow its seed alone, so comparisons are paired."""

import ctypes
import random
import secrets
import sys
import threading
from collections.abc import Callable
from enum import IntEnum
from importlib import import_module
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
    numba: tuple[bytes, ...]  # compiled code has its own `random` and `np.random`


class _NumbaGenerator(ctypes.Structure):
    """Numba's `rnd_state_t`. It has no public way to read one, and its private one drops a spare normal."""

    _fields_ = (
        ("index", ctypes.c_int),
        ("keys", ctypes.c_uint * 624),
        ("has_gauss", ctypes.c_int),
        ("gauss", ctypes.c_double),
        ("is_initialised", ctypes.c_int),
    )


class GlobalRandom:
    """Within `with`, the global generators of Python, NumPy, Numba and torch's CPU are this object's own.

    They go on where they stopped each time it is entered, and the caller's are put back afterwards.
    A generator of NumPy's or Python's that is made there with no seed takes one from them.
    """

    def __init__(self, seed: int) -> None:
        words = np.random.SeedSequence(seed).generate_state(3 + 2 * 624)
        python, numpy, self._torch_seed = map(int, words[:3])
        self._own = GlobalState(
            python=random.Random(python).getstate(),
            numpy=_packed(np.random.RandomState(np.random.MT19937(numpy)).get_state()),
            torch=None,
            numba=tuple(
                bytes(_NumbaGenerator(624, tuple(keys), 0, 0, 1))
                for keys in words[3:].reshape(2, -1).tolist()
            ),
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
        self._own = self._own | state  # an older checkpoint lacks Numba's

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


def _numba_addresses() -> tuple[int, int]:
    """Of this thread's two generators."""
    helpers = import_module("numba._helperlib")  # Numba is slow to import
    return helpers.rnd_get_py_state_ptr(), helpers.rnd_get_np_state_ptr()


def _current() -> GlobalState:
    torch = sys.modules.get("torch")  # a process that has no need of it goes without
    return GlobalState(
        python=random.getstate(),
        numpy=_packed(np.random.get_state()),
        torch=torch.get_rng_state().numpy().tobytes() if torch else None,
        numba=tuple(ctypes.string_at(at, ctypes.sizeof(_NumbaGenerator)) for at in _numba_addresses()),
    )


def _install(state: GlobalState) -> None:
    random.setstate(state["python"])
    keys, *rest = state["numpy"]
    np.random.set_state(("MT19937", np.frombuffer(keys, np.uint32), *rest))  # type: ignore[arg-type]
    for address, saved in zip(_numba_addresses(), state["numba"], strict=True):
        ctypes.memmove(address, saved, ctypes.sizeof(_NumbaGenerator))
    if state["torch"] is not None:
        import torch

        torch.set_rng_state(torch.frombuffer(bytearray(state["torch"]), dtype=torch.uint8))
