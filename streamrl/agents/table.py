"""The agents by name, and the settings and learner of any agent, built in or a user's."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from streamrl import user_code
from streamrl.envs.families import family_of
from streamrl.errors import unknown
from streamrl.settings.base import TrialSettings
from streamrl.settings.completion import build

if TYPE_CHECKING:
    from streamrl.agents.streaming_learner import StreamingLearner
    from streamrl.engine.batched.learner import BatchedLearner

# Each is imported on first use, so that no command waits for an agent that it doesn't run.
STREAMING = {
    "stream_q": "streamrl.agents.stream_q:StreamQ",
    "adaptive_q": "streamrl.agents.adaptive_q:AdaptiveQ",
    "q_lambda": "streamrl.agents.q_learning:QLambda",
    "stream_dqn": "streamrl.agents.stream_dqn:StreamDQN",
    "stream_c51": "streamrl.agents.stream_c51:StreamC51",
    "stream_qr": "streamrl.agents.stream_qr:StreamQR",
    "stream_sarsa": "streamrl.agents.stream_sarsa:StreamSarsa",
    "intentional_q": "streamrl.agents.intentional_q:IntentionalQ",
    "qrc": "streamrl.agents.qrc:QRC",
    "stream_ac": "streamrl.agents.stream_ac:StreamAC",
    "intentional_ac": "streamrl.agents.intentional_ac:IntentionalAC",
}
BATCHED = {"ppo": "streamrl.agents.ppo:PPO", "dqn": "streamrl.agents.dqn:DQN"}
AGENTS = STREAMING | BATCHED


def is_batched(config: Mapping[str, object]) -> bool:
    return config["agent"] in BATCHED


def agent_class(agent: str | type) -> Any:
    if not isinstance(agent, str):
        return agent
    if user_code.is_reference(agent):
        return user_code.load(agent)
    if agent not in AGENTS:
        raise unknown("agent", agent, AGENTS)
    return resolve_name(AGENTS[agent])


def settings_class(agent: str | type, optimizer: str | None = None) -> type[TrialSettings]:
    if agent in BATCHED:
        return agent_class(agent).settings_type(optimizer)
    from streamrl.agents.declaring import settings_of

    return settings_of(agent_class(agent), optimizer, is_built_in=agent in STREAMING)


def continuous_agents() -> list[str]:
    from streamrl.agents.declaring import objective_of

    streaming = [name for name in STREAMING if objective_of(agent_class(name)).continuous]
    return streaming + [name for name in BATCHED if agent_class(name).continuous]


def make_learner(settings: TrialSettings, scratch: Path) -> StreamingLearner | BatchedLearner:
    import torch

    torch.set_num_threads(getattr(settings, "threads", 1))
    if settings.agent in BATCHED:
        return agent_class(settings.agent)(settings, scratch)
    from streamrl.agents.streaming_learner import StreamingLearner

    return StreamingLearner(settings)  # type: ignore[arg-type]


def memory_bytes(config: Mapping[str, object]) -> int:
    """What a trial holds in the host's memory. For a streaming agent, that is beyond the worker's own."""
    cls, settings = agent_class(str(config["agent"])), typed(config)
    if is_batched(config):
        return cls.memory_bytes(settings)
    from streamrl.agents.declaring import streaming_bytes

    return streaming_bytes(cls, settings)


def scratch_bytes(config: Mapping[str, object]) -> int:
    """What a running trial keeps on disk beside its checkpoints."""
    size = getattr(agent_class(str(config["agent"])), "scratch_bytes", None)
    return size(typed(config)) if size else 0


def typed(config: Mapping[str, object]) -> TrialSettings:
    """A resolved config as its agent's dataclass."""
    optimizer = config.get("optimizer")
    cls = settings_class(str(config["agent"]), str(optimizer) if user_code.is_reference(optimizer) else None)
    return build(cls, config, family_of(str(config["env"])).name)
