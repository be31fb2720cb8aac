"""What to say of a setting that doesn't exist, or that has no effect."""

from collections.abc import Collection

from streamrl.errors import BadInput, nearest, unknown
from streamrl.settings.fields import Field
from streamrl.settings.values import Config, Value

# CleanRL's, Stable-Baselines3's and the papers' names. The first of ours that the agent has is meant.
_OUR_NAMES = {
    **dict.fromkeys(("learning_rate", "alpha", "eta", "step_size"), ("lr",)),
    **dict.fromkeys(("lam", "lambda", "lamda", "lmbda", "lambda_"), ("lam", "gae_lambda")),
    **dict.fromkeys(("total_timesteps", "total_steps", "timesteps", "n_timesteps"), ("steps",)),
    **dict.fromkeys(("n_steps", "num_steps"), ("rollout_steps",)),
    **dict.fromkeys(("n_epochs", "update_epochs"), ("epochs",)),
    **dict.fromkeys(("clip_coef", "clip_range"), ("ppo_clip",)),
    **dict.fromkeys(("clip_vloss", "clip_range_vf"), ("clip_value",)),
    **dict.fromkeys(("norm_adv", "normalize_advantage"), ("normalise_advantages",)),
    **dict.fromkeys(("ent_coef", "entropy_coeff", "entropy_coef"), ("entropy_weight",)),
    **dict.fromkeys(("train_freq", "train_frequency"), ("train_every",)),
    **dict.fromkeys(("target_network_frequency", "target_update_interval"), ("target_every",)),
    **dict.fromkeys(("start_e", "exploration_initial_eps", "epsilon_start"), ("explore_start",)),
    **dict.fromkeys(("end_e", "exploration_final_eps", "epsilon_target"), ("explore_end",)),
    **dict.fromkeys(("env_id", "env_name"), ("env",)),
    **dict.fromkeys(("algo", "algorithm"), ("agent",)),
    **dict.fromkeys(("net_arch", "hidden_size"), ("hidden",)),
    **dict.fromkeys(("optimiser", "optimizer_class"), ("optimizer",)),
    **dict.fromkeys(("norm_obs", "normalize_observations"), ("normalise_observations",)),
    **dict.fromkeys(("norm_reward", "normalize_rewards"), ("normalise_rewards",)),
    "exploration_fraction": ("explore_steps",),
    "kappa_value": ("kappa",),
    "kappa_policy": ("actor_kappa",),
    "vf_coef": ("value_weight",),
    "tau": ("polyak_rate",),
    "n_envs": ("num_envs",),
    "num_minibatches": ("minibatches",),
    "minibatch_size": ("minibatches",),
    "batch_size": ("minibatches",),
    "n_atoms": ("atoms",),
    "n_quantiles": ("quantiles",),
    "eval_freq": ("eval_every",),
    "n_eval_episodes": ("eval_episodes",),
    "activation_fn": ("activation",),
    "discount": ("gamma",),
    "cuda": ("device",),
}
_AMBIGUOUS = ("n_steps", "tau")  # they mean something else in other agents
_HOW = {
    "explore_steps": ", which takes a share such as 10%",
    "polyak_rate": ", with target_update=polyak",
    "minibatches": ": how many there are in a rollout",
}
_EXPLAINED = {
    "beta1": "the two papers disagree on which moment beta1 decays. Use beta0 for the first moment and beta2"
    " for the second",
    "betas": "use beta0 for the first moment and beta2 for the second",
    "epsilon": "it could mean the optimiser's ε (eps), exploration (explore_end) or PPO's clip (ppo_clip)",
    "env_kwargs": "give each argument as env_args.NAME",
    "env_args": "give each argument as env_args.NAME",
    "sticky_actions": "it is an argument of the environment, env_args.sticky_actions",
    "seeds": "one trial takes seed, and a space has seeds",
    "envs": "one trial takes env, and a space has envs",
    **dict.fromkeys(
        ("gradient_steps", "target_kl", "use_sde", "sde_sample_freq", "policy_kwargs", "log_interval"),
        "streamrl has nothing of that meaning",
    ),
}


def unknown_setting(key: str, agent: str, known: Collection[str], owners: Collection[str] = ()) -> BadInput:
    """`owners` are the agents that do have a setting of this name."""
    name, agent = key.lstrip("-").replace("-", "_"), agent.partition("@")[0]
    if name in _EXPLAINED:
        return BadInput(f"{key} is not a setting: {_EXPLAINED[name]}")
    if ours := next((ours for ours in _OUR_NAMES.get(name, ()) if ours in known), None):
        return BadInput(f"unknown setting '{key}'. Did you mean '{ours}'{_HOW.get(ours, '')}?")
    if owners:
        return BadInput(f"{agent} has no setting '{key}', which belongs to {', '.join(owners)}")
    if name in _OUR_NAMES and name not in _AMBIGUOUS:
        return BadInput(f"unknown setting '{key}'. Here it is '{_OUR_NAMES[name][0]}', which {agent} lacks.")
    if "." in name and nearest(name.partition(".")[0], ["env_args", "env_kwargs"]):
        return BadInput(f"unknown setting '{key}'. Did you mean 'env_args.{key.partition('.')[2]}'?")
    if (theirs := nearest(name, [*known, *_OUR_NAMES])) and theirs not in known:
        return unknown("setting", key, [])
    return unknown("setting", key, known)


class _Watched(dict[str, Value]):
    """A config that notes which settings are read."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.read: Config = {}

    def __getitem__(self, key: str) -> Value:
        self.read[key] = super().__getitem__(key)
        return self.read[key]


def no_effect(field: Field, values: Config) -> BadInput:
    """The error for a setting that other settings have switched off."""
    watched = _Watched(values)
    assert field.when is not None
    field.when(watched)
    causes = " and ".join(f"{key}={_typed(value)}" for key, value in watched.read.items())
    return BadInput(f"{field.name} has no effect with {causes}. Remove it, or change that")


def _typed(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value).partition("@")[0]
