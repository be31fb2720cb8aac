"""A pool of games that are stepped one after another."""

from collections.abc import Sequence

import numpy as np

from streamrl.envs.game import Action, Games
from streamrl.envs.pooled import Played, Pool, PoolState


class SerialPool(Pool):
    """Observations have their channels first."""

    action_after_lost_life = None

    def __init__(self, games: Games, max_episode_steps: int) -> None:
        self._games, self._longest = games, max_episode_steps
        self.actions = games.members[0].actions
        self.protocol = games.members[0].protocol | {"max_episode_steps": max_episode_steps}
        super().__init__(len(games.members))

    @property
    def exact(self) -> bool:
        return self._games.exact

    def random_actions(self, rng: np.random.Generator) -> np.ndarray:
        return np.array([game.random_action(rng) for game in self._games.members])

    def observe(self, raw: object) -> np.ndarray:
        return self._observations([self._games.members[0].frame_of(raw)])[0]

    def to_env(self, action: Action) -> Action:
        return self._games.members[0].to_env(action)

    def for_evaluation(self, seed: int) -> Pool:
        return SerialPool(self._games.for_evaluation(seed), self._longest)

    def render(self) -> np.ndarray:
        return self._games.members[0].render()

    def state(self) -> PoolState:
        return super().state() | {"games": self._games.state(), "obs": self.obs.tobytes()}

    def close(self) -> None:
        self._games.close()

    def _restore(self, state: PoolState, seeds: Sequence[int]) -> bool:
        if not self._games.restore(state.get("games", [{}]), seeds):
            return super()._restore(state, seeds)
        game = self._games.members[0]
        self.obs = np.frombuffer(state["obs"], game.dtype).reshape(-1, *game.shape).copy()
        return True

    def _reset(self, envs: np.ndarray) -> np.ndarray:
        return self._observations([self._games.members[env].reset() for env in envs.tolist()])

    def _play(self, actions: np.ndarray, envs: np.ndarray) -> Played:
        games, lengths, frames, rows = self._games.members, self._lengths.tolist(), [], list[float]()
        for env, action in zip(envs.tolist(), actions if actions.ndim > 1 else actions.tolist(), strict=True):
            game = games[env]
            frame, reward, over = game.step(action)
            frames.append(frame)
            raw = reward if game.raw_reward is None else game.raw_reward
            rows += reward, raw, over, game.timed_out or lengths[env] + 1 >= self._longest, game.life_lost
        table = np.array(rows).reshape(-1, 5).T
        flags = table[2:].astype(bool, order="C")
        return Played(self._observations(frames), table[0], flags[0], flags[1], flags[2], table[1])

    def _observations(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        game = self._games.members[0]
        channels_first = np.array(frames).transpose(0, 3, 1, 2).astype(game.dtype, order="C")
        return channels_first.reshape(len(frames), *game.shape)
