"""Settings of PPO and DQN. Defaults are Tables 2, 4 and 5 of Ellis et al., "Adam on Local Time"."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from streamrl.envs.games import family
from streamrl.errors import BadInput
from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import Config, setting


def _adam(config: Config) -> bool:
    return config["optimizer"] == "adam"


def _polyak(config: Config) -> bool:
    return config["target_update"] == "polyak"


@dataclass(frozen=True, kw_only=True)
class BatchedSettings(TrialSettings):
    own_settings: ClassVar[tuple[str, ...]] = ()  # those that a user's optimiser declares

    steps: int = setting(
        100_000, "Agent steps to train for", low=1, minatar=5_000_000, atari=10_000_000, craftax=10**9
    )
    network: Literal["default"] = setting("default", "`FILE.py:name` of your own network", code=True)
    hidden: int = setting(
        64,
        "Width of the dense hidden layers",
        low=1,
        high=65_536,
        when=lambda c: c["network"] == "default",
        minatar=128,
        atari=512,
        craftax=256,
    )
    optimizer: Literal["adam"] = setting("adam", "`FILE.py:name` of your own torch optimiser", code=True)
    lr: float = setting(1e-3, "Step size η", above=0)
    eps: float = setting(1e-8, "Adam's ε", low=1e-30, when=_adam)
    beta0: float = setting(0.9, "Decay of Adam's first moment", low=0, below=1, when=_adam)
    beta2: float = setting(0.999, "Decay of Adam's second moment", low=0, below=1, when=_adam)
    adam_reset: Literal["none", "rel", "mr"] = setting(
        "none",
        "When the objective changes, `rel` resets Adam's timestep, and `mr` its moments too",
        when=_adam,
    )
    max_grad_norm: float = setting(0.0, "Gradients are clipped to this norm; 0 is no clipping", low=0)
    max_episode_steps: int = setting(
        100_000, "Steps after which an episode times out", low=1, high=10**8, atari=27_000, craftax=10_000
    )
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "Where the network runs")
    threads: int = setting(1, "Cores for torch and the environments", low=1, high=1024)

    @property
    def built_in(self) -> bool:
        """Whether the network and the optimiser are both the package's own."""
        return self.network == "default" and self.optimizer == "adam"


@dataclass(frozen=True, kw_only=True)
class PPOSettings(BatchedSettings):
    lr: float = setting(2e-3, "Step size η", above=0, minatar=2e-3, atari=2.5e-4, craftax=3e-4)
    eps: float = setting(1e-5, "Adam's ε", low=1e-30, when=_adam)
    max_grad_norm: float = setting(
        0.5, "Gradients are clipped to this norm; 0 is no clipping", low=0, craftax=1.0
    )
    anneal_lr: bool = setting(True, "Take the step size linearly to 0 at `steps`", craftax=False)
    num_envs: int = setting(8, "Environments played side by side", low=1, high=16_384, craftax=512)
    rollout_steps: int = setting(
        32, "Steps of each environment in a rollout", low=1, high=65_536, minatar=128, atari=128, craftax=64
    )
    epochs: int = setting(4, "Passes over each rollout", low=1, high=1000)
    minibatches: int = setting(4, "Updates in each pass", low=1, high=4096)
    gae_lambda: float = setting(0.95, "λ of the advantage estimate", low=0, high=1, craftax=0.9)
    ppo_clip: float = setting(0.2, "How far the policy ratio may move from 1", above=0, atari=0.1)
    clip_value: bool = setting(True, "Hold the value within `ppo_clip` of its rollout's too", gym=False)
    normalise_advantages: bool = setting(True, "Standardise the advantages of each minibatch")
    value_weight: float = setting(0.5, "Weight of the value loss", low=0)
    entropy_weight: float = setting(0.01, "Weight of the entropy bonus", low=0)

    def check(self) -> None:
        rollout = self.num_envs * self.rollout_steps
        if rollout % self.minibatches:
            raise BadInput(
                f"minibatches must divide num_envs x rollout_steps = {rollout}; {self.minibatches} doesn't"
            )
        if self.normalise_advantages and rollout == self.minibatches:
            raise BadInput("normalise_advantages needs two steps or more in a minibatch; lower minibatches")


@dataclass(frozen=True, kw_only=True)
class DQNSettings(BatchedSettings):
    families: ClassVar[tuple[str, ...]] = ("minatar", "atari", "gym")

    lr: float = setting(1e-3, "Step size η", above=0, minatar=2.5e-4, atari=1e-4)
    buffer_size: int = setting(100_000, "Transitions in replay", low=1, high=10**8, atari=1_000_000)
    batch_size: int = setting(32, "Transitions in each update", low=1, high=65_536, gym=128)
    learning_starts: int = setting(
        1000,
        "Steps before the first update; by default, half the run at most",
        low=0,
        share=True,
        cap=0.5,
        minatar=5000,
        atari=80_000,
    )
    train_every: int = setting(4, "Steps between updates", low=1)
    target_every: int = setting(
        1000, "Steps between Adam's resets, and between copies to a hard target", low=1, high=10**6, gym=200
    )
    target_update: Literal["hard", "polyak"] = setting("hard", "Copy to the target network, or blend into it")
    polyak_rate: float = setting(0.02, "Share τ that each blend takes in", above=0, high=1, when=_polyak)
    polyak_per: Literal["update", "step"] = setting(
        "update", "Blend after each update, or after each environment step", when=_polyak
    )
    explore_start: float = setting(1.0, "Chance of a random action at first", low=0, high=1)
    explore_end: float = setting(0.01, "Chance of a random action after `explore_steps`", low=0, high=1)
    explore_steps: int = setting("10%", "Steps over which exploration decays", low=0, share=True)
    eval_explore: float = setting(
        0.01, "Chance of a random action in evaluation", low=0, high=1, when=lambda c: c["eval_every"] != 0
    )


AGENTS: dict[str, type[BatchedSettings]] = {"ppo": PPOSettings, "dqn": DQNSettings}


def with_optimizer(agent_name: str, reference: str) -> type:
    from streamrl.engine.own_optimizer import settings_for

    return settings_for(AGENTS[agent_name], reference)


_OBSERVATION_BYTES = {"atari": 4 * 84 * 84, "craftax": 4 * 1345, "minatar": 1000}
_ENVIRONMENT_BYTES = {"atari": 2**21, "craftax": 2**17, "minatar": 2**14, "gym": 2**20}
_PROCESS_BYTES = 800 * 2**20


def memory_bytes(config: Config) -> int:
    """The most that a trial holds in the host's memory, roughly."""
    kind = family(str(config["env"]))
    observation = _observation_bytes(str(config["env"]))
    if config["agent"] == "dqn":
        stored, batch, envs = replay_bytes(config), int(config["batch_size"]), 1
    else:
        envs = int(config["num_envs"])
        rollout = envs * int(config["rollout_steps"])
        stored, batch = rollout * observation, rollout // int(config["minibatches"])
    activations = batch * (10 * observation + 32 * int(config.get("hidden", 512)))
    return _PROCESS_BYTES + stored + activations + envs * _ENVIRONMENT_BYTES[kind]


def replay_bytes(config: Config) -> int:
    env = str(config["env"])
    frame = _observation_bytes(env) // (4 if family(env) == "atari" else 1)
    return min(int(config["buffer_size"]), int(config["steps"])) * (frame * 17 // 16 + 56)


def _observation_bytes(env: str) -> int:
    if family(env) != "gym":
        return _OBSERVATION_BYTES[family(env)]
    from streamrl.envs.gym_names import stored_observation  # Gymnasium is slow to import

    size, dtype = stored_observation(env)
    return size * dtype().itemsize
