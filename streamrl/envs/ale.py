"""Atari through ale-py, under the protocol that was published with Stream Q."""

import random
from typing import TypedDict

import ale_py
import numpy as np
from ale_py import roms

from streamrl.envs.actions import Actions
from streamrl.envs.game import Action, Game
from streamrl.jit import kernel

SIDE, FRAME_SKIP, MOST_NOOPS = 84, 4, 30
_TAPS = 4  # the most rows or columns of the screen that one pixel covers


class _State(TypedDict, total=False):
    emulator: bytes | tuple[bytes]  # version 0.1 kept ALE's pickled form
    random: tuple
    lives: int
    held: int


class Atari(Game[_State]):
    """Actions stick frame by frame, as ALE's do. ALE's saved state would forget the one that is held."""

    shape, dtype = (1, SIDE, SIDE), np.uint8
    frame_stack = 4

    def __init__(self, game: str, seed: int, sticky: float = 0.0) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._random = random.Random(seed)
        self._sticky, self._held = sticky, 0
        self._ale = ale = ale_py.ALEInterface()
        ale.setInt("random_seed", self._random.getrandbits(31))
        ale.setFloat("repeat_action_probability", 0.0)
        ale.setInt("frame_skip", 1)
        ale.loadROM(str(roms.get_rom_path(game)))
        self._actions = ale.getMinimalActionSet()
        self.actions = Actions(len(self._actions))
        self.protocol = {"library": "ale-py", "version": ale_py.__version__, "sticky_actions": sticky}
        self.protocol |= {"life_loss_terminal": True, "clipped_rewards": False}

        height, width = ale.getScreenDims()
        self._older, self._newer = np.zeros((2, height, width), np.uint8)
        self._frame = np.zeros((SIDE, SIDE, 1), np.uint8)
        scratch = (
            np.zeros((height, width), np.uint8),
            np.zeros((width, SIDE), np.float32),
            np.zeros(width, np.float32),
        )
        self._resizing = (self._older, self._newer, *_areas(height), *_areas(width), *scratch, self._frame)
        self._resize = kernel(_pool_and_resize, *self._resizing)
        self._lives = 0

    def reset(self) -> np.ndarray:
        ale = self._ale
        while True:
            ale.reset_game()
            self._held = 0
            for _ in range(self._random.randint(1, MOST_NOOPS)):
                ale.act(ale_py.Action.NOOP)
            ale.getScreenGrayscale(self._older)
            ale.getScreenGrayscale(self._newer)
            if ale_py.Action.FIRE in self._actions:
                self._repeat(1)
                self._repeat(2)
            if not ale.game_over():
                break
        self._lives, self.life_lost = ale.lives(), False
        self._resize(*self._resizing)
        return self._frame

    def step(self, action: Action) -> tuple[np.ndarray, float, bool]:
        reward = self._repeat(int(action))
        self._resize(*self._resizing)
        lives = self._ale.lives()
        self.life_lost = 0 < lives < self._lives  # some games run on a little after the last
        self._lives = lives
        return self._frame, float(reward), self._ale.game_over()

    def render(self) -> np.ndarray:
        return self._ale.getScreenRGB()

    def state(self) -> _State:
        emulator = self._ale.cloneState(include_rng=True).serialize()
        return {
            "emulator": emulator,
            "random": self._random.getstate(),
            "lives": self._lives,
            "held": self._held,
        }

    def restore(self, state: _State) -> None:
        emulator = state["emulator"]
        self._ale.restoreState(ale_py.ALEState(emulator if isinstance(emulator, bytes) else emulator[0]))
        self._random.setstate(state["random"])
        self._lives, self._held = state["lives"], state.get("held", 0)

    def _repeat(self, action: int) -> int:
        """Keeps the last two screens. Once the game is over, ALE's `act` does nothing."""
        ale, reward = self._ale, 0
        for frame in range(FRAME_SKIP):
            if frame == FRAME_SKIP - 1:
                ale.getScreenGrayscale(self._older)
            if not self._sticky or self._random.random() >= self._sticky:
                self._held = action
            reward += ale.act(self._actions[self._held])
        ale.getScreenGrayscale(self._newer)
        return reward


def _areas(size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of SIDE equal spans of `size` pixels: the pixels that it covers, and its share of each."""
    edges = np.linspace(0, size, SIDE + 1)
    pixels = np.floor(edges[:-1, None]) + np.arange(_TAPS)
    overlap = np.minimum(pixels + 1, edges[1:, None]) - np.maximum(pixels, edges[:-1, None])
    return np.minimum(pixels, size - 1).astype(np.uint64), (overlap.clip(0) * SIDE / size).astype(np.float32)


def _pool_and_resize(
    older: np.ndarray,
    newer: np.ndarray,
    rows: np.ndarray,
    row_shares: np.ndarray,
    columns: np.ndarray,
    column_shares: np.ndarray,
    pooled: np.ndarray,
    transposed: np.ndarray,
    line: np.ndarray,
    frame: np.ndarray,
) -> None:
    height, width = older.shape
    for y in range(height):
        for x in range(width):
            pooled[y, x] = max(older[y, x], newer[y, x])
    for y in range(SIDE):
        (y0, y1, y2, y3), (a, b, c, d) = _taps(rows, y), _taps(row_shares, y)
        for x in range(width):
            line[x] = a * pooled[y0, x] + b * pooled[y1, x] + c * pooled[y2, x] + d * pooled[y3, x]
        for x in range(width):
            transposed[x, y] = line[x]
    for x in range(SIDE):
        (x0, x1, x2, x3), (a, b, c, d) = _taps(columns, x), _taps(column_shares, x)
        for y in range(SIDE):
            grey = (
                a * transposed[x0, y] + b * transposed[x1, y] + c * transposed[x2, y] + d * transposed[x3, y]
            )
            line[y] = np.rint(grey)
        for y in range(SIDE):
            frame[y, x, 0] = np.int32(line[y])


def _taps(table: np.ndarray, i: int) -> tuple:
    return table[i, 0], table[i, 1], table[i, 2], table[i, 3]
