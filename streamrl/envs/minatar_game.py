"""A game of the `minatar` package, with its ramping."""

import colorsys
import runpy
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from streamrl.envs.actions import Actions
from streamrl.envs.game import Game


class MinAtar(Game):
    dtype = bool

    def __init__(self, game: str, seed: int, sticky: float = 0.1) -> None:
        self._game = _rules(game)(ramping=True)
        self._sticky = sticky
        self._random = self._game.random = np.random.RandomState(divmod(seed, 2**32))
        self._actions, self._last_action = self._game.minimal_action_set(), 0
        height, width, channels = self._game.state_shape()
        self.shape, self.actions = (channels, height, width), Actions(len(self._actions))
        self.protocol = {"library": "minatar", "version": _version(), "sticky_actions": sticky}

    def reset(self) -> np.ndarray:
        self._game.reset()
        return self._game.state()

    def step(self, action: int) -> tuple[np.ndarray, float, bool]:
        if self._random.random_sample() >= self._sticky:
            self._last_action = self._actions[action]
        reward, over = self._game.act(self._last_action)
        return self._game.state(), float(reward), over

    def render(self) -> np.ndarray:
        """Each cell has the colour of its last channel that is on."""
        channels = self.shape[0]
        colours = [(0, 0, 0), *(colorsys.hsv_to_rgb(k / channels, 0.7, 255) for k in range(channels))]
        cells = (self._game.state() * np.arange(1, channels + 1)).max(2)
        return np.array(colours, np.uint8)[cells].repeat(24, 0).repeat(24, 1)

    def state(self) -> dict[str, Any]:
        game = {name: _plain(value) for name, value in vars(self._game).items() if name != "random"}
        random = [_plain(part) for part in self._random.get_state()]
        return {"game": game, "random": tuple(random), "last_action": self._last_action}

    def restore(self, state: dict[str, Any]) -> None:
        for name, value in state["game"].items():
            is_array = isinstance(getattr(self._game, name, None), np.ndarray)
            setattr(self._game, name, np.array(value) if is_array else _plain(value))
        self._random.set_state(state["random"])
        self._last_action = state["last_action"]


@cache
def _rules(game: str) -> Any:
    """The game's file alone: `import minatar` would load matplotlib and seaborn into each worker."""
    package: Any = find_spec("minatar")
    rules = runpy.run_path(str(Path(package.origin).parent / "environments" / f"{game}.py"))["Env"]
    # On 10x10 maps, NumPy's own `roll` and `sum` spend most of SpaceInvaders' step on their arguments.
    rules.act.__globals__["np"] = SimpleNamespace(
        **vars(np) | {"random": np.random, "roll": _roll, "sum": _sum}
    )
    return rules


def _roll(grid: np.ndarray, shift: int, axis: int) -> np.ndarray:
    return grid.take(_rolled(grid.shape[axis], shift), axis)


@cache
def _rolled(size: int, shift: int) -> np.ndarray:
    return np.roll(np.arange(size), shift)


def _sum(values: np.ndarray) -> Any:
    return np.add.reduce(values, None)


@cache
def _version() -> str:
    return version("minatar")


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
