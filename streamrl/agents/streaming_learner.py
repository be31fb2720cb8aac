"""A streaming agent at play in its environment, as the training loop sees it."""

import random
from contextlib import closing
from typing import Any

from streamrl.agents.streaming_agent import StreamingAgent, epsilon_greedy
from streamrl.envs.games import family
from streamrl.envs.normalisers import RewardScaler
from streamrl.envs.play import Play
from streamrl.seeds import Stream, derive
from streamrl.settings.base import explore_rate


class StreamingLearner:
    episode_columns: tuple[str, ...] = ("step", "return", "length")

    def __init__(self, settings: Any) -> None:
        self._settings = settings
        self._play = Play(settings, derive(settings.seed, Stream.TRAINING))
        self._agent = StreamingAgent(
            settings, family(settings.env), self._play.shape, self._play.game.num_actions
        )
        self._rewards = RewardScaler(settings.gamma)
        self.protocol = self._play.game.protocol | {"max_episode_steps": settings.max_episode_steps}
        self.step, self.diverged = 0, False
        self._begin()

    def advance(self, until: int) -> list[tuple]:
        agent, play, model = self._agent, self._play, self._agent.model
        scale = self._rewards if self._settings.normalise_rewards else None
        episodes = []
        while agent.steps < until and not agent.diverged:
            action = agent.choose()
            reward, terminated, truncated = play.step(action, model.now.obs, model.next.obs)
            agent.update(
                action, scale(reward, terminated or truncated) if scale else reward, terminated, truncated
            )
            if play.over:
                episodes.append((agent.steps, play.score, play.length))
                self._begin()
        self.step, self.diverged = agent.steps, agent.diverged
        return episodes

    def evaluate(self, episodes: int) -> list[float]:
        settings, agent, model = self._settings, self._agent, self._agent.model
        seed = derive(settings.seed, Stream.EVALUATION, self.step)
        source, slot, scores = random.Random(seed), model.next, []  # that slot is free between steps
        model.network.eval()
        with closing(Play(settings, seed)) as play:
            play.normaliser.restore(self._play.normaliser.state())
            for _ in range(episodes):
                play.begin(slot.obs)
                while not play.over:
                    model.forward(slot)
                    greedy = max(agent.objective.greedy(slot.outputs), 0)
                    play.step(
                        epsilon_greedy(greedy, agent.num_actions, settings.eval_explore, source),
                        slot.obs,
                        slot.obs,
                    )
                scores.append(play.score)
        model.network.train()
        return scores

    def telemetry(self) -> dict[str, float]:
        return self._agent.optimiser.telemetry() | {"explore_rate": explore_rate(self._settings, self.step)}

    def profile(self) -> list[tuple]:
        return []

    def state(self) -> dict[str, Any]:
        return {"agent": self._agent.state(), "play": self._play.state(), "rewards": self._rewards.state()}

    def restore(self, state: dict[str, Any]) -> bool:
        self._agent.restore(state["agent"])
        self._rewards.restore(state["rewards"])
        self.step, self.diverged = self._agent.steps, self._agent.diverged
        exact = self._play.game.can_save
        if not exact:
            self._play.close()
            self._play = Play(self._settings, derive(self._settings.seed, Stream.TRAINING, self.step))
        self._play.restore(state["play"])
        if not exact:
            self._agent.optimiser.clear_traces()
            self._rewards.end_episode()
            self._begin()
        return exact

    def final(self) -> dict[str, Any]:
        normalisers = {"observations": self._play.normaliser.state(), "rewards": self._rewards.state()}
        return {"network": self._agent.model.weights(), "normalisers": normalisers}

    def close(self) -> None:
        self._play.close()

    def _begin(self) -> None:
        self._play.begin(self._agent.model.now.obs)
        self._agent.look()
