"""Intentional AC(λ): Intentional Q's rule, under an actor-critic."""

from streamrl.agents.actor_critic import ActorCritic
from streamrl.agents.intentional_q import IntentionalQ
from streamrl.engine.rule import scalar
from streamrl.settings.fields import setting


class IntentionalAC(IntentionalQ):
    objective = ActorCritic

    lr: float = setting(0.5, "Share η of the TD error that the critic's update aims to remove", above=0)
    # Its authors' 0.05 is for continuous actions. On MinAtar it saturates the softmax.
    actor_lr: float = setting(0.05, "The actor's η", above=0, minatar=5e-3, atari=5e-3)

    m: float = scalar(0.0)  # the running mean of |δ|

    def error(self) -> float:
        """The actor's is also divided by its mean size."""
        delta, b = super().error(), self.delta_decay
        if self.role == "critic":
            return delta
        self.m = b * self.m + (1 - b) * abs(delta)
        return delta / max(self.m / (1 - b**self.t), 1e-12)
