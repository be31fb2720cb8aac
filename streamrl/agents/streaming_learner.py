"""A streaming agent in its environment, as the training loop sees it."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import torch
from torch import nn

from streamrl import heartbeat
from streamrl.agents.agent import Agent
from streamrl.agents.declaring import objective_of
from streamrl.agents.format_1 import migrated
from streamrl.agents.objective import NetworkSettings, StreamingSettings
from streamrl.agents.rule_agent import Learned, RuleAgent
from streamrl.agents.table import agent_class, continuous_agents
from streamrl.agents.whole_agent import WholeAgent
from streamrl.engine.fused.vectors import buffer
from streamrl.engine.rule import Rule
from streamrl.envs.actions import Actions
from streamrl.envs.families import family_of
from streamrl.envs.normalisers import Moments, RewardMoments, RewardScaler
from streamrl.envs.stream import Stream, StreamState
from streamrl.envs.task import Task
from streamrl.errors import BadInput
from streamrl.seeds import Stream as Source
from streamrl.seeds import derive

_RECENT, _RECENT_EVERY = 32, 16  # observations kept for diagnostics, and steps between them


class State(TypedDict):
    agent: Any
    play: StreamState
    rewards: RewardMoments
    recent: NotRequired[list[bytes]]


class Normalisers(TypedDict):
    observations: Moments
    rewards: RewardMoments


class Final(Learned):
    normalisers: Normalisers


def check_actions(cls: type[Agent] | type[Rule], name: str, actions: Actions, where: str) -> None:
    takes = cls if issubclass(cls, Agent) else objective_of(cls)
    if actions.continuous and not takes.continuous:
        own = " Yours says that it does with `continuous = True`." if issubclass(cls, Agent) else ""
        raise BadInput(
            f"{name} needs discrete actions, and {where} has continuous ones."
            f" These agents take them: {', '.join(continuous_agents())}.{own}"
        )
    if not actions.continuous and not getattr(takes, "discrete", True):
        raise BadInput(
            f"{name} needs continuous actions, and {where} has discrete ones. Every built-in agent takes them"
        )


class StreamingLearner:
    episode_columns: tuple[str, ...] = ("step", "return", "length")

    def __init__(self, settings: StreamingSettings) -> None:
        self._settings, self._cls = settings, agent_class(settings.agent)
        self._stream = Stream(
            Task.of(settings),
            derive(settings.seed, Source.TRAINING),
            normalise=settings.normalise_observations,
            time_feature=getattr(settings, "time_feature", False),
            any_image=getattr(settings, "network", None) != "default",
        )
        check_actions(self._cls, settings.agent.partition("@")[0], self._stream.actions, settings.env)
        self._agent = self._make_agent()
        self._rewards = RewardScaler(settings.gamma)
        self._recent: deque[bytes] = deque(maxlen=_RECENT)
        self.protocol, self.step = self._stream.protocol, 0
        self._stream.begin(self._agent.obs)
        self._agent.begin()

    @property
    def diverged(self) -> bool:
        return self._agent.diverged

    @property
    def exact(self) -> bool:
        return self._stream.exact

    @property
    def networks(self) -> dict[str, nn.Module]:
        """The one that acts comes first."""
        return dict(sorted(self._agent.networks.items(), key=lambda item: item[0] != "actor"))

    def advance(self, until: int) -> list[tuple[float, ...]]:
        agent, stream, step = self._agent, self._stream, self.step
        act, play, learn = agent.act, stream.step, agent.learn
        scale = self._rewards.__call__ if self._settings.normalise_rewards else None
        keeps_recent = agent.wants_observations or self._settings.probe
        status = getattr(agent, "objective", agent)  # spares each step a property
        episodes: list[tuple[float, ...]] = []
        while step < until and not status.diverged:
            action = act()
            if status.diverged:
                break
            if keeps_recent and step % _RECENT_EVERY == 0:
                self._recent.append(agent.obs.tobytes())
            reward, terminated, truncated = play(action, agent.obs, agent.next_obs)
            learn(action, scale(reward, terminated or truncated) if scale else reward, terminated, truncated)
            step += 1
            if stream.over:
                episodes.append((step, stream.score, stream.length))
                stream.begin(agent.obs)
                agent.begin()
        self.step = step
        return episodes

    def unfinished(self) -> list[tuple[float, int]]:
        return [(self._stream.score, self._stream.length)] if self._stream.length else []

    def evaluate(self, episodes: int, on_frame: Callable[[np.ndarray], object] | None = None) -> list[float]:
        seed, obs, scores = derive(self._settings.seed, Source.EVALUATION, self.step), self._buffer(), []
        with self._agent.undone(), closing(self._stream.for_evaluation(seed)) as stream:
            act = self._agent.policy(obs, seed)
            for _ in range(episodes):
                stream.begin(obs)
                with self._agent.evaluation_episode():
                    while not stream.over:
                        heartbeat.beat()
                        if on_frame:
                            on_frame(stream.render())
                        stream.step(act(), obs, obs)
                scores.append(stream.score)
        return scores

    def policy(self, seed: int) -> Callable[[object], object]:
        obs, stream = self._buffer(), self._stream.for_evaluation(seed)
        act = self._agent.policy(obs, seed)
        if isinstance(self._agent, WholeAgent):
            self._agent.begin()

        def respond(raw: object) -> object:
            stream.observe(raw, obs)
            return stream.game.to_env(act())

        return respond

    def observations(self) -> torch.Tensor:
        return torch.tensor(self._recent_batch())

    def telemetry(self) -> dict[str, float]:
        return self._agent.telemetry(self._recent_batch())

    def profile(self) -> list[tuple[float, ...]]:
        return []

    def state(self) -> State:
        agent, stream, rewards = self._agent.state(), self._stream.state(), self._rewards.state()
        return {"agent": agent, "play": stream, "rewards": rewards, "recent": list(self._recent)}

    def restore(self, state: State) -> bool:
        saved, shape = migrated(state["agent"]), self._stream.shape
        self.step = saved["steps"]
        exact = self._stream.restore(state["play"], self.step)
        if self._stream.shape != shape:
            self._agent = self._make_agent()
        agent = self._agent
        agent.restore(saved)
        self._rewards.restore(state["rewards"])
        self._recent.extend(state.get("recent", ()))
        if not exact:
            agent.end_episode()
            self._rewards.end_episode()
            obs, seed = self._buffer(), derive(self._settings.seed, Source.EXPLORATION, self.step)
            with self._agent.undone():
                self._stream.catch_up(obs, agent.policy(obs, seed, evaluating=False))
            agent.obs[:] = obs
            agent.begin()
        return exact

    def final(self) -> Final:
        count, *moments = self._stream.normaliser.arrays()
        mean, squares = map(torch.from_numpy, moments)
        observations: Moments = {"count": count, "mean": mean, "squares": squares}
        return {
            **self._agent.final(),
            "normalisers": {"observations": observations, "rewards": self._rewards.state()},
        }

    def start_from(self, final: Final, to_train: bool = True) -> None:
        normalisers = final["normalisers"]
        if (
            bool(normalisers.get("observations", {"count": 0})["count"])
            != self._settings.normalise_observations
        ):
            raise BadInput(
                "start_from needs the same normalise_observations, as its weights were made for that"
            )
        self._agent.start_from(final, to_train)
        self._stream.normaliser.restore(normalisers["observations"])
        self._rewards.restore(normalisers["rewards"])
        self._rewards.end_episode()
        if to_train:  # the first observation was normalised without those moments
            self._stream.begin(self._agent.obs)
            self._agent.begin()

    def load(self, final: Final) -> None:
        self.start_from(final, to_train=False)

    def close(self) -> None:
        self._stream.close()

    def _make_agent(self) -> RuleAgent | WholeAgent:
        settings, shape, actions = self._settings, self._stream.shape, self._stream.actions
        if issubclass(self._cls, Agent):
            return WholeAgent(self._cls, settings, shape, actions)
        return RuleAgent(
            self._cls, cast(NetworkSettings, settings), family_of(settings.env).name, shape, actions
        )

    def _buffer(self) -> np.ndarray:
        return buffer(math.prod(self._stream.shape))

    def _recent_batch(self) -> np.ndarray:
        return np.frombuffer(b"".join(self._recent), np.float32).reshape(-1, *self._stream.shape)
