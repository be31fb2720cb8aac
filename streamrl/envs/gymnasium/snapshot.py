"""Environments with their wrappers and shared variables as bytes, and their return into new ones like them.

An attribute that can't be pickled, such as a socket or a Box2D world, is left out, and the new environment
keeps its own.
"""

import io
import pickle
import random
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

from streamrl.envs.gymnasium.making import layers
from streamrl.envs.gymnasium.shared import SharedState, is_constant
from streamrl.pickling import Pickler

type Generator = np.random.Generator | np.random.RandomState | random.Random
type Place = tuple[int, int]  # an environment's number, and how many layers lie inside this one
type Attribute = tuple[int, str]  # the number of layers inside, and the name


class Snapshot(NamedTuple):
    data: bytes
    whole: bool  # nothing was left out that may hold state


def save(envs: Sequence[gymnasium.Env], shared: SharedState, emulators: bool) -> Snapshot:
    variables = shared.variables()
    constants = {id(value): key for key, value in variables.items() if is_constant(value)}
    variables = {key: value for key, value in variables.items() if not is_constant(value)}
    places = {id(layer): place for place, layer in _by_place(envs).items()}

    def dumped(lost: Collection[int]) -> bytes:
        pickler = _Pickler(places, constants, lost, emulators)
        pickler.dump((list(envs), {key: value for key, value in variables.items() if id(value) not in lost}))
        pickler.dump(list(pickler.generators))
        return pickler.file.getvalue()

    try:
        return Snapshot(dumped(()), True)
    except Exception:  # pickling runs any library's code
        values = [value for layer in _by_place(envs).values() for value in _attributes(layer).values()]
        lost = [value for value in (*values, *variables.values()) if not _pickles(value, places)]
        whole = all(_is_log(value) or (emulators and _is(value, "ale_py", "ALEInterface")) for value in lost)
        return Snapshot(dumped({id(value) for value in lost}), whole)


def load(
    data: bytes, envs: Sequence[gymnasium.Env], shared: SharedState, own: Collection[Attribute] = ()
) -> tuple[list[gymnasium.Env], list[Generator]]:
    """The saved environments, made from `envs`, and their generators. `own` attributes are not loaded."""
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.layers, unpickler.own = _by_place(envs), own
    loaded, variables = unpickler.load()
    shared.assign(variables)
    return loaded, unpickler.load()


def reseed(generator: Generator, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        getattr(generator, "manual_seed", generator.seed)(seed)


def handles(env: gymnasium.Env) -> dict[Attribute, str]:
    """The whole numbers and texts in each attribute. One that differs between new environments may name
    something outside, such as a session or a simulator."""

    def plain(value: object, depth: int) -> object:
        if isinstance(value, int | str | bytes):
            return value
        is_helper = (
            depth and hasattr(value, "__dict__") and not isinstance(value, gymnasium.Env | gymnasium.Space)
        )
        return [plain(item, depth - 1) for item in vars(value).values()] if is_helper else None

    return {
        (inside, name): repr(plain(value, 1))
        for (_, inside), layer in _by_place([env]).items()
        for name, value in vars(layer).items()
    }


class _Emulator(NamedTuple):
    """The state of an Atari emulator, which goes back into the new environment's own."""

    state: bytes

    @classmethod
    def around(cls, value: object) -> object:
        is_emulator = _is(value, "ale_py", "ALEInterface")
        return cls(value.cloneState(include_rng=True).serialize()) if is_emulator else value  # type: ignore[attr-defined]


class _Pickler(Pickler):
    def __init__(
        self, places: dict[int, Place], constants: dict[int, tuple], lost: Collection[int], emulators: bool
    ) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, protocol=4)
        self.generators: list[Generator] = []
        self._emulators = emulators
        self._places, self._constants, self._lost = places, constants, lost

    def persistent_id(self, item: object) -> str | None:
        return "unpickler" if item is self else None

    def reducer_override(self, item: object) -> object:
        if id(item) in self._constants:
            return getattr, self._constants[id(item)]
        if id(item) in self._places:
            place, attributes = self._places[id(item)], _attributes(item)
            if self._emulators:
                attributes = {name: _Emulator.around(value) for name, value in attributes.items()}
            lost = [name for name, value in attributes.items() if id(value) in self._lost]
            kept = {name: value for name, value in attributes.items() if name not in lost}
            return _layer, (self, place, type(item)), (self, place, kept, lost), None, None, _fill
        if isinstance(item, EzPickle) and not _saves_itself(item):  # it would be made anew, without its state
            return object.__new__, (type(item),), vars(item), None, None, _update
        if isinstance(item, np.random.Generator | np.random.RandomState | random.Random) or _is(
            item, "torch", "Generator"
        ):
            self.generators.append(cast(Generator, item))
        return super().reducer_override(item)


class _Unpickler(pickle.Unpickler):
    layers: dict[Place, gymnasium.Env]
    own: Collection[Attribute]

    def persistent_load(self, key: object) -> object:
        return self


def _by_place(envs: Sequence[gymnasium.Env]) -> dict[Place, gymnasium.Env]:
    return {
        (n, inside): layer for n, env in enumerate(envs) for inside, layer in enumerate(layers(env)[::-1])
    }


def _saves_itself(item: object) -> bool:
    return getattr(type(item), "__setstate__", EzPickle.__setstate__) is not EzPickle.__setstate__


def _attributes(layer: object) -> dict[str, object]:
    return {"state": layer.__getstate__()} if _saves_itself(layer) else vars(layer)


def _pickles(value: object, layers: Collection[int]) -> bool:
    pickler = Pickler(io.BytesIO())
    pickler.persistent_id = lambda item: 0 if id(item) in layers else None
    try:
        pickler.dump(value)
    except Exception:
        return False
    return True


def _is(value: object, library: str, name: str) -> bool:
    """Without importing a library that the environment doesn't use."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _is_log(value: object) -> bool:
    return isinstance(value, io.TextIOBase) and (value.closed or not value.readable())


# Checkpoints name the functions below.


def _layer(unpickler: _Unpickler, place: Place, cls: type[gymnasium.Env]) -> gymnasium.Env:
    """A wrapper may have swapped what it wraps since it was made, and then there is nothing to reuse."""
    layer = unpickler.layers.get(place)
    if layer is None or type(layer).__qualname__ != cls.__qualname__:
        return object.__new__(cls)
    layer.__class__ = cls
    return layer


def _fill(layer: gymnasium.Env, state: tuple[_Unpickler, Place, dict[str, object], list[str]]) -> None:
    unpickler, (_, inside), saved, lost = state
    if _saves_itself(layer):
        if saved:
            layer.__setstate__(saved["state"])  # type: ignore[attr-defined]
        return
    own = {
        name: value for name, value in vars(layer).items() if name in lost or (inside, name) in unpickler.own
    }
    for name, value in saved.items():
        if isinstance(value, _Emulator):
            own[name] = emulator = getattr(layer, name)
            emulator.restoreState(sys.modules["ale_py"].ALEState(value.state))
    vars(layer).clear()
    vars(layer).update(saved | own)


def _update(item: object, attributes: dict[str, object]) -> None:
    vars(item).update(attributes)
