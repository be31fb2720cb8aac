"""Running normalisation of observations and rewards, as in Elsayed et al. (2024)."""

import math
from collections.abc import Callable
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from streamrl.errors import BadInput
from streamrl.jit import kernel

_EPS = 1e-8


class Moments(TypedDict):
    """The float64 bytes of each element's mean, and of its sum of squared deviations; or those as arrays."""

    count: int
    mean: bytes | ArrayLike
    squares: bytes | ArrayLike


class RewardMoments(TypedDict):
    count: int
    trace: float
    mean: float
    squares: float


class ObservationNormaliser:
    """(x - mean) / √(var + 1e-8), by the mean and sample variance of each element, this frame included."""

    def __init__(self, shape: tuple[int, ...], enabled: bool = True) -> None:
        self._shape, self._enabled, self._count = shape, enabled, 0
        self._memory = np.zeros((3, math.prod(shape)))  # the mean, the sum of squared deviations, the frame
        self._kernel: Callable[..., None] | None = None

    def __call__(self, frame: np.ndarray, out: np.ndarray) -> None:
        """`frame` has its channels last. The float32 vector `out` gets them first, at its start."""
        if self._kernel is None:
            self._kernel = kernel(_standardiser(frame.shape[2]), frame, self._memory, 0, out)
        self._count += self._enabled
        self._kernel(frame, self._memory, self._count, out)

    def state(self) -> Moments:
        return {"count": self._count, "mean": self._memory[0].tobytes(), "squares": self._memory[1].tobytes()}

    def arrays(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The count, and copies of the means and the sums of squared deviations, in the frame's shape."""
        mean, squares = self._memory[:2].reshape(2, *self._shape).copy()
        return self._count, mean, squares

    def restore(self, state: Moments) -> None:
        self._count = state["count"]
        for row, saved in enumerate((state["mean"], state["squares"])):
            values = np.frombuffer(saved) if isinstance(saved, bytes) else np.asarray(saved).ravel()
            if len(values) != self._memory.shape[1]:
                raise BadInput(f"the normaliser is for {len(values)} numbers, not for shape {self._shape}")
            self._memory[row] = values


def _standardiser(channels: int) -> Callable[[np.ndarray, np.ndarray, int, np.ndarray], None]:
    """With `channels` fixed, the compiler can vectorise the transposition."""

    def standardise(frame: np.ndarray, memory: np.ndarray, count: int, out: np.ndarray) -> None:
        mean, squares, x = memory[0], memory[1], memory[2]
        pixels = frame.shape[0] * frame.shape[1]
        flat = frame.reshape(pixels * channels)
        for c in range(channels):
            plane, source = x[c * pixels :], flat[c:]
            for i in range(pixels):
                plane[i] = source[np.uint64(i * channels)]
        if count == 0:
            for i in range(len(x)):
                out[i] = x[i]
            return
        share, unbiased = 1 / count, 1 / max(count - 1, 1)  # the first frame is its own mean, and gives zeros
        for i in range(len(x)):  # Welford's method
            deviation = x[i] - mean[i]
            mean[i] += deviation * share
            squares[i] += deviation * (x[i] - mean[i])
            out[i] = (x[i] - mean[i]) / math.sqrt(squares[i] * unbiased + _EPS)

    return standardise


class RewardScaler:
    """r / √(var(u) + 1e-8), where u ← γu(1 - done) + r."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._count, self._trace, self._mean, self._squares = 0, 0.0, 0.0, 0.0

    def __call__(self, reward: float, done: bool) -> float:
        self._trace = u = reward if done else self._gamma * self._trace + reward
        self._count += 1
        deviation = u - self._mean
        self._mean += deviation / self._count
        self._squares += deviation * (u - self._mean)
        return reward / math.sqrt((self._squares / (self._count - 1) if self._count > 1 else 1.0) + _EPS)

    def end_episode(self) -> None:
        self._trace = 0.0

    def state(self) -> RewardMoments:
        return {"count": self._count, "trace": self._trace, "mean": self._mean, "squares": self._squares}

    def restore(self, state: RewardMoments) -> None:
        self._count, self._trace = state["count"], state["trace"]
        self._mean, self._squares = state["mean"], state["squares"]
