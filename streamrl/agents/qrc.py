"""QRC(λ), of Elelimy et al. (2025), "Deep Reinforcement Learning with Gradient Eligibility Traces"."""

from streamrl.agents.objective import Build
from streamrl.agents.q_learning import WatkinsQ
from streamrl.engine.rule import Rule, Weights, scalar
from streamrl.settings.fields import setting


class CorrectedQ(WatkinsQ):
    """Q(λ) with a second network, h, which estimates the expected TD error."""

    @staticmethod
    def plain_rule() -> type[Rule]:
        return QRC

    def set_up(self, build: Build) -> None:
        super().set_up(build)
        self.h = build("h", self.actions.size)

    def learn(self, action: int, reward: float, terminated: bool, truncated: bool) -> float:
        h = self.h.outputs()[action]
        self.q.scalars["h"].fill(h)
        self.h.scalars["h"].fill(h)
        self.h.slopes[action] = 1
        self.h.backward()
        return super().learn(action, reward, terminated, truncated)

    def update(self, delta: float, value: float) -> float:
        if not self.h.update(delta):
            self.diverged = True
        return super().update(delta, value)

    def end_episode(self) -> None:
        super().end_episode()
        self.h.clear_traces()


class QRC(Rule):
    """w ← w + η (δz - h∇q - k∇δ),  θ ← θ + η' (δy - h∇h - βθ);  z, y and k are traces of ∇q, ∇h and h."""

    objective = CorrectedQ
    traces = ("z", "k")

    lr: float = setting(1e-4, "Step size η", above=0)
    h_lr: float = setting(1e-5, "Step size η' of the network h", above=0)
    lam: float = setting(0.8, "Decay λ of the trace", low=0, high=1)
    regularisation: float = setting(1.0, "Pull β of h's weights towards 0", low=0)

    h: float = scalar()  # h(s, a), which the objective sets
    k: float = scalar()

    def update(self, w: Weights, g: Weights, z: Weights) -> tuple[Weights, Weights]:
        rho = self.gamma * self.lam
        z = rho * z + g
        if self.role == "h":
            return self.lr * (self.delta * z - self.h * g - self.regularisation * w), z
        self.k = rho * self.k + self.h
        return self.lr * (self.delta * z - self.h * g - self.k * (self.next_g - g)), z
