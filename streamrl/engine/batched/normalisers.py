"""Running normalisation of a pool's observations and rewards, as Gymnasium's vector wrappers do it."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

_EPS, _LIMIT = 1e-8, 10.0

type State = dict[str, dict[str, Tensor]]


class _Moments:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count, self.mean, self.variance = np.array(1e-4), np.zeros(shape), np.ones(shape)

    def add(self, batch: np.ndarray) -> None:
        """Chan's merge of two means and variances."""
        self.count += len(batch)
        deviation = batch - self.mean
        self.mean += deviation.sum(0) / self.count
        squares = (deviation * (batch - self.mean)).sum(0)
        self.variance += (squares - len(batch) * self.variance) / self.count

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(values / np.sqrt(self.variance + _EPS), -_LIMIT), _LIMIT)


class Normalisers:
    """Each is the identity unless it is switched on. Their results are clipped to ±10."""

    def __init__(self, obs: np.ndarray, observations: bool, rewards: bool, gamma: float) -> None:
        self._moments = {"observations": _Moments(obs.shape[1:])} if observations else {}
        self._moments |= {"rewards": _Moments(())} if rewards else {}
        self._gamma, self._returns = gamma, np.zeros(len(obs))

    def observations(self, obs: np.ndarray, learn: bool = False) -> np.ndarray:
        if (moments := self._moments.get("observations")) is None:
            return obs
        if learn:
            moments.add(obs)
        return moments.scaled(obs - moments.mean).astype(np.float32)

    def rewards(self, reward: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Over the standard deviation of the discounted return so far."""
        if (moments := self._moments.get("rewards")) is None:
            return reward
        self._returns = self._gamma * self._returns + reward
        moments.add(self._returns)
        self._returns[ended] = 0
        return moments.scaled(reward)

    def state(self) -> State:
        state = {
            name: {key: torch.tensor(value) for key, value in vars(moments).items()}
            for name, moments in self._moments.items()
        }
        if "rewards" in state:
            state["rewards"]["returns"] = torch.tensor(self._returns)
        return state

    def restore(self, state: Mapping[str, Mapping[str, Tensor]], same_games: bool) -> None:
        for name in self._moments.keys() & state.keys():
            for key, value in vars(self._moments[name]).items():
                value[...] = state[name][key].numpy()
        if same_games and "rewards" in self._moments:
            self._returns = state["rewards"]["returns"].numpy().copy()
