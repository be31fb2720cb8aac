"""One game as a streaming agent sees it: normalised and stacked frames, time-outs and the raw score."""

import math
from collections.abc import Callable
from typing import Self, TypedDict

import numpy as np

from streamrl import heartbeat
from streamrl.envs.catching_up import patience
from streamrl.envs.families import family_of
from streamrl.envs.game import Action, Games
from streamrl.envs.normalisers import Moments, ObservationNormaliser
from streamrl.envs.task import Task
from streamrl.seeds import Stream as Source
from streamrl.seeds import derive


class StreamState(TypedDict):
    score: float
    length: int
    game: object
    normaliser: Moments


class Stream:
    """Observations are written to flat float32 buffers that the caller owns.

    With `time_feature`, t / limit - 0.5 follows the normalised observation, as one more number or channel.
    The agent can then see a time-out coming, so a time-out is terminal.
    """

    def __init__(
        self,
        task: Task,
        seed: int,
        *,
        normalise: bool = True,
        time_feature: bool = False,
        any_image: bool = False,
        games: Games | None = None,
    ) -> None:
        self._task, self._seed, self._normalise, self._timed = task, seed, normalise, time_feature
        self._games = games or family_of(task.env).games(task, [seed], any_image)
        self.score, self.length, self.over = 0.0, 0, False
        self._seen: np.ndarray | None = None
        self._lay_out()

    @property
    def exact(self) -> bool:
        return self._games.exact

    def begin(self, obs: np.ndarray) -> None:
        self.score, self.length, self.over = 0.0, 0, False
        self._fill(self.game.reset(), obs)

    def step(self, action: Action, obs: np.ndarray, next_obs: np.ndarray) -> tuple[float, bool, bool]:
        """The reward, terminated and truncated. A lost life is terminal, but not `over`."""
        game = self.game
        frame, reward, ended = game.step(action)
        self.score += reward if game.raw_reward is None else game.raw_reward
        self.length += 1
        truncated = game.timed_out or self.length >= self._longest
        self.over = ended or truncated
        if self._frame_is_all:
            self._write(frame, next_obs)
        else:
            self._push(frame, obs, next_obs)
            if truncated and self._timed:
                return reward, True, False
        return reward, ended or game.life_lost, truncated

    def observe(self, raw: object, out: np.ndarray) -> None:
        """Prepares an observation from another copy of the game. `out` must be the same buffer each time.

        The time feature counts calls since `length` was last set to 0, and starts again at the limit.
        """
        if self.game.frame_stack == 1:
            self._fill(self.game.frame_of(raw), out)
        else:
            given = np.array(raw)
            stack = [self.game.frame_of(plane) for plane in given.reshape(-1, 1, *given.shape[-2:])]
            if self._seen is None or not np.array_equal(given[:-1], self._seen[1:]):
                self._fill(stack[0], out)
                new = stack[1:] if (given != given[0]).any() else []
            else:
                new = stack[-1:]
            for frame in new:
                self._push(frame, out, out)
            self._seen = given
        self.length = (self.length + 1) % self._limit

    def for_evaluation(self, seed: int) -> Self:
        """A stream to close after use, with a throwaway copy of the normaliser that keeps updating."""
        games = self._games.for_evaluation(seed)
        other = type(self)(self._task, seed, normalise=self._normalise, time_feature=self._timed, games=games)
        other.normaliser.restore(self.normaliser.state())
        return other

    def render(self) -> np.ndarray:
        return self.game.render()

    def state(self) -> StreamState:
        game, normaliser = self._games.state()[0], self.normaliser.state()
        return {"score": self.score, "length": self.length, "game": game, "normaliser": normaliser}

    def restore(self, state: StreamState, step: int) -> bool:
        """Whether the game goes on exactly where it was. If not, call `catch_up` in place of `begin`.

        A checkpoint of version 0.1 may bring back the `shape` that its network was built for.
        """
        exact = self._games.restore([state["game"]], [derive(self._seed, Source.TRAINING, step)])
        self._lay_out()
        self.score, self.length, self.over = state["score"], state["length"], False
        self.normaliser.restore(state["normaliser"])
        return exact

    def catch_up(self, obs: np.ndarray, act: Callable[[], Action]) -> None:
        """Plays until a game stands in for the one that was cut short. `act` gives the action for `obs`."""
        score, age, moments = self.score, self.length, self.normaliser.state()
        self.begin(obs)
        for _ in range(patience(age)):
            if self.length == age:
                break
            heartbeat.beat()
            self.step(act(), obs, obs)
            if self.over:
                self.begin(obs)
        if self.length != age:
            self.score, self.length = score, age
        self.normaliser.restore(moments)

    def close(self) -> None:
        self._games.close()

    def _lay_out(self) -> None:
        self.game = game = self._games.members[0]
        self.shape = (game.frame_stack * game.shape[0] + self._timed, *game.shape[1:])
        self.actions = game.actions
        self.protocol = game.protocol | {"max_episode_steps": self._task.max_episode_steps}
        self.normaliser = ObservationNormaliser(game.shape, self._normalise)
        self._write = self.normaliser.__call__  # a bound method is called faster than its object
        self._longest = self._task.max_episode_steps
        self._limit = min(self._longest, game.time_limit or self._longest)
        self._stack_size = game.frame_stack * math.prod(game.shape)
        self._newest = self._stack_size - math.prod(game.shape)
        self._time = self._stack_size if len(self.shape) == 1 else slice(self._stack_size, None)
        self._frame_is_all = game.frame_stack == 1 and not self._timed

    def _push(self, frame: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> None:
        newest, end = self._newest, self._stack_size
        if newest:
            next_obs[:newest] = obs[end - newest : end]
        self._write(frame, next_obs[newest:] if newest else next_obs)
        if self._timed:
            next_obs[self._time] = self.length / self._limit - 0.5

    def _fill(self, frame: np.ndarray, obs: np.ndarray) -> None:
        self._push(frame, obs, obs)
        if self._newest:
            obs[: self._newest].reshape(self.game.frame_stack - 1, -1)[:] = obs[
                self._newest : self._stack_size
            ]
