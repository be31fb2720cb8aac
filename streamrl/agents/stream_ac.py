"""Stream AC(λ), of Elsayed et al. (2024): ObGD, under an actor-critic."""

from streamrl.agents.actor_critic import ActorCritic
from streamrl.agents.stream_q import StreamQ
from streamrl.settings.fields import setting


class StreamAC(StreamQ):
    objective = ActorCritic

    actor_kappa: float = setting(3.0, "The actor's κ", above=0)
    time_feature: bool = setting(
        False, "Add t / limit - 0.5 to the observation, and treat a time-out as terminal", mujoco=True
    )
