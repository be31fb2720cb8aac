"""Stream SARSA(λ), of Elsayed et al. (2024)."""

from streamrl.agents.q_learning import ActionValues, ExploringSettings, QLambda, epsilon_greedy
from streamrl.agents.stream_q import StreamQ
from streamrl.engine.rule import Rule
from streamrl.settings.base import explore_rate


class Sarsa(ActionValues[ExploringSettings]):
    """δ = r + γ q(s', a') - q(s, a),  g = ∇q(s, a).  a' is chosen before the update, and then taken."""

    Settings = ExploringSettings

    @staticmethod
    def plain_rule() -> type[Rule]:
        return QLambda

    def act(self) -> int:
        chosen, self.next_action = self.next_action, None
        return super().act() if chosen is None else chosen

    def learn(self, action: int, reward: float, terminated: bool, truncated: bool) -> float:
        q, q_tm1, discount = self.q, self.values(), 0.0 if terminated else self.settings.gamma
        q.slopes[action] = 1
        q_t = q.backward_and_next_outputs().tolist()
        if self.next_action is None:
            self.next_action = epsilon_greedy(q_t, explore_rate(self.settings, self.steps + 1), self.random)
        if q.wants_next_gradient:
            q.next_slopes[self.next_action] = discount
            q.backward_from_next()
        delta = self.update(reward + discount * q_t[self.next_action] - q_tm1[action], q_tm1[action])
        if terminated or truncated:
            self.end_episode()
        return delta

    def end_episode(self) -> None:
        self.next_action = None
        super().end_episode()


class StreamSarsa(StreamQ):
    objective = "sarsa"
