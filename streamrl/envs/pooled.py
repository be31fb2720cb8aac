"""Environments side by side, in which every step is a transition and every score a whole game's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from streamrl import heartbeat
from streamrl.envs.actions import Actions
from streamrl.envs.catching_up import patience
from streamrl.envs.game import Action, Protocol
from streamrl.errors import BadInput


class Played(NamedTuple):
    """What the games themselves report of one step."""

    obs: np.ndarray
    reward: np.ndarray
    over: np.ndarray
    timed_out: np.ndarray
    life_lost: np.ndarray
    raw_reward: np.ndarray | None = None  # where wrappers have reshaped the reward


class Outcome(NamedTuple):
    """One transition of each environment, as a learner should see it."""

    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    truncated_obs: np.ndarray  # the last observation of each that was truncated, to bootstrap from
    games: list[tuple]  # the environment's index and `Pool.columns`, for each game that ended


class PoolState(TypedDict, total=False):
    """Version 0.1 left it empty where the games can't be saved."""

    returns: list[float]
    lengths: list[int]
    games: list[object]
    obs: bytes


class Pool(ABC):
    """`obs` is always what to act on next: a game that ends is restarted within the same `step`."""

    actions: Actions
    protocol: Protocol
    columns: tuple[str, ...] = ("return", "length")
    frame_stack = 1
    clips_rewards = False
    action_after_lost_life: int | None = 0  # None where the next life has begun already

    def __init__(self, size: int) -> None:
        self._all = np.arange(size)
        self._returns, self._lengths = np.zeros(size), np.zeros(size, int)
        self.obs = self._reset(self._all)

    @abstractmethod
    def _reset(self, envs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _play(self, actions: np.ndarray, envs: np.ndarray) -> Played: ...

    @abstractmethod
    def close(self) -> None: ...

    @property
    def exact(self) -> bool:
        """Whether its state, if restored, would go on as if it had never stopped."""
        return False

    @property
    def pixels(self) -> bool:
        """Whether `obs` runs to 255, so that a network should scale it. Nothing else is held as uint8."""
        return self.obs.dtype == np.uint8

    def step(self, actions: np.ndarray) -> Outcome:
        """`actions` has an integer or an unclipped row for each environment."""
        self.obs, outcome = self._step(actions, self._all)
        return outcome

    def unfinished(self) -> list[tuple[float, int]]:
        """The score and the length of each game in progress."""
        return list(zip(self._returns.tolist(), self._lengths.tolist(), strict=True))

    def random_actions(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.actions.size, size=len(self.obs))

    def observe(self, raw: object) -> np.ndarray:
        """An observation from another copy of the game, as a row of `obs`."""
        given = np.array(raw, self.obs.dtype)
        if given.shape != self.obs.shape[1:]:
            raise BadInput(f"an observation must have shape {self.obs.shape[1:]}, not {given.shape}")
        return given

    def to_env(self, action: Action) -> Action:
        """One action as the library's own environment takes it."""
        return action

    def for_evaluation(self, seed: int) -> Pool:
        """A pool of one game to close after use, on the task that this one has reached."""
        raise NotImplementedError

    def render(self) -> np.ndarray:
        """The first game, as RGB bytes of shape (height, width, 3)."""
        raise NotImplementedError

    def state(self) -> PoolState:
        return {"returns": self._returns.tolist(), "lengths": self._lengths.tolist()}

    def restore(self, state: PoolState, seeds: Sequence[int]) -> bool:
        """Whether the games go on exactly where they were. If not, new ones follow `seeds`: call `catch_up`.

        A checkpoint of version 0.1 may bring back the shape and type of `obs` that its network was built for.
        """
        exact = self._restore(state, seeds)
        self._returns[:], self._lengths[:] = state.get("returns", 0), state.get("lengths", 0)
        return exact

    def catch_up(self, act: Callable[[np.ndarray], np.ndarray]) -> None:
        """Plays until a game stands in for each that was cut short. `act` takes any rows of `obs`."""
        scores, ages = self._returns.copy(), self._lengths.copy()
        self._returns[:], self._lengths[:] = 0, 0
        for _ in range(patience(ages.max())):
            if not len(behind := (self._lengths < ages).nonzero()[0]):
                break
            heartbeat.beat()
            self.obs[behind] = self._step(act(self.obs[behind]), behind)[0]
        short = self._lengths < ages
        self._returns[short], self._lengths[short] = scores[short], ages[short]

    def _restore(self, state: PoolState, seeds: Sequence[int]) -> bool:
        """Sets `obs`, of the saved games or else of new ones."""
        self.obs = self._reset(self._all)
        return False

    def _step(self, actions: np.ndarray, envs: np.ndarray) -> tuple[np.ndarray, Outcome]:
        obs, reward, over, timed_out, life_lost, _ = self._scored(actions, envs)
        if self.clips_rewards:
            reward = np.sign(reward)
        terminated, ended = over | life_lost, over | timed_out
        if not np.count_nonzero(terminated | ended):
            return obs, Outcome(reward, terminated, ended, obs[:0], [])
        truncated = timed_out & ~terminated
        truncated_obs = obs[truncated]

        # The step that starts the next life counts towards the score, but is not the agent's.
        if self.action_after_lost_life is not None and len(revived := (life_lost & ~ended).nonzero()[0]):
            start = self._scored(np.full(len(revived), self.action_after_lost_life), envs[revived])
            obs[revived], ended[revived] = start.obs, start.over | start.timed_out

        games = []
        if len(finished := envs[ended]):
            games = [(env, *self._game(env)) for env in finished.tolist()]
            self._returns[finished], self._lengths[finished] = 0, 0
            obs[ended] = self._reset(finished)
        return obs, Outcome(reward, terminated, truncated, truncated_obs, games)

    def _scored(self, actions: np.ndarray, envs: np.ndarray) -> Played:
        played = self._play(actions, envs)
        raw = played.reward if played.raw_reward is None else played.raw_reward
        if envs is self._all:  # indexing would cost more than the sums
            self._returns += raw
            self._lengths += 1
        else:
            self._returns[envs] += raw
            self._lengths[envs] += 1
        return played

    def _game(self, env: int) -> tuple:
        return float(self._returns[env]), int(self._lengths[env])
