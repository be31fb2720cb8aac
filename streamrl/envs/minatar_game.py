"""A game of the `minatar` package, with its ramping."""

import colorsys
import runpy
from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from types import SimpleNamespace
from typing import Protocol, TypedDict

import numpy as np

from streamrl.envs.actions import Actions
from streamrl.envs.game import Game

_CELL_PIXELS = 24
_PACKAGE = distribution("minatar")


class _Rules(Protocol):
    random: np.random.RandomState

    def act(self, a: int) -> tuple[int, bool]: ...
    def state(self) -> np.ndarray: ...
    def reset(self) -> None: ...
    def state_shape(self) -> list[int]: ...
    def minimal_action_set(self) -> list[int]: ...


class _State(TypedDict):
    game: dict[str, object]
    random: tuple
    last_action: int


class MinAtar(Game[_State]):
    dtype = bool

    def __init__(self, game: str, seed: int, sticky: float = 0.1) -> None:
        self._game = rules = _rules(game)(ramping=True)
        self._random = rules.random = np.random.RandomState(divmod(seed, 2**32))
        self._draw, self._sticky = self._random.random_sample, sticky
        self._moves, self._last_action = rules.minimal_action_set(), 0
        self._is_freeway = game == "freeway"
        height, width, channels = rules.state_shape()
        self.shape, self.actions = (channels, height, width), Actions(len(self._moves))
        self.protocol = {"library": "minatar", "version": _version(), "sticky_actions": sticky}

    def reset(self) -> np.ndarray:
        self._game.reset()
        if self._is_freeway:
            self._unbox_cars()
        return self._game.state()

    def step(self, action: int | np.ndarray) -> tuple[np.ndarray, float, bool]:
        if self._draw() >= self._sticky:
            self._last_action = self._moves[action]
        reward, over = self._game.act(self._last_action)
        if reward and self._is_freeway:
            self._unbox_cars()
        return self._game.state(), float(reward), over

    def render(self) -> np.ndarray:
        """Each cell has the colour of its last channel that is on."""
        channels = self.shape[0]
        colours = [(0, 0, 0), *(colorsys.hsv_to_rgb(k / channels, 0.7, 255) for k in range(channels))]
        cells = (self._game.state() * np.arange(1, channels + 1)).max(2)
        return np.array(colours, np.uint8)[cells].repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)

    def state(self) -> _State:
        game = {name: _plain(value) for name, value in vars(self._game).items() if name != "random"}
        random = tuple(_plain(part) for part in self._random.get_state())
        return {"game": game, "random": random, "last_action": self._last_action}

    def restore(self, state: _State) -> None:
        for name, value in state["game"].items():
            is_map = isinstance(getattr(self._game, name, None), np.ndarray)
            setattr(self._game, name, np.array(value, bool) if is_map else _plain(value))
        self._random.set_state(state["random"])
        self._last_action = state["last_action"]

    def _unbox_cars(self) -> None:
        """New cars get NumPy's integers, whose arithmetic would be half of Freeway's step."""
        self._game.cars = _plain(self._game.cars)  # type: ignore[attr-defined]


@cache
def _rules(game: str) -> Callable[..., _Rules]:
    """The game's file alone: `import minatar` would load matplotlib and seaborn into each worker."""
    rules = runpy.run_path(str(_PACKAGE.locate_file(f"minatar/environments/{game}.py")))["Env"]
    # The games' maps hold only 0 and 1. On 10x10 of them, NumPy's general functions spend most of a step on
    # their arguments and on casts.
    count = np.count_nonzero.__wrapped__  # type: ignore[attr-defined]
    quicker = {"zeros": _zeros, "roll": _roll, "sum": count, "count_nonzero": count}
    rules.act.__globals__["np"] = SimpleNamespace(**vars(np) | quicker | {"random": np.random, "max": _max})
    return rules


def _zeros(shape: tuple[int, ...], dtype: type = bool) -> np.ndarray:
    return np.zeros(shape, dtype)


def _roll(grid: np.ndarray, shift: int, axis: int) -> np.ndarray:
    return grid.take(_rolled(shift), axis)


@cache
def _rolled(shift: int) -> np.ndarray:
    return np.roll(np.arange(10), shift)


def _max(indices: tuple[np.ndarray]) -> int:
    return max(indices[0].tolist())


@cache
def _version() -> str:
    return _PACKAGE.version


def _plain(value: object) -> object:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
