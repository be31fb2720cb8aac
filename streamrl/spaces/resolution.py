"""From the settings that a user gave to a trial: its resolved config and its id."""

import math
from collections.abc import Iterable, Mapping

from streamrl import user_code
from streamrl.agents.table import AGENTS, settings_class
from streamrl.envs.families import canonical_env, family_of
from streamrl.envs.family import squash
from streamrl.envs.task import Task
from streamrl.errors import BadInput
from streamrl.records import starts
from streamrl.records.spec import Defaults, TrialSpec
from streamrl.settings import Config, env_args
from streamrl.settings.advice import no_effect, unknown_setting
from streamrl.settings.completion import completion, reference
from streamrl.settings.fields import fallback, fields_of
from streamrl.settings.values import blaming, folder_of
from streamrl.spaces.pinning import Pinned, pinned

type Given = Mapping[str, object]

_AGENT_BY_SQUASHED = {squash(name): name for name in AGENTS}


def resolve(given: Given, defaults: Defaults | None = None, variant: str = "") -> TrialSpec:
    """Checks and completes `given`, as one point of a search. `defaults` are a run folder's."""
    return Resolver(defaults).resolve(given, variant)


def resolve_alone(given: Given, defaults: Defaults | None = None) -> TrialSpec:
    """The only trial of a command, so every setting given must have an effect on it."""
    resolver = Resolver(defaults)
    spec = resolver.resolve(given)
    for key in given:
        if error := resolver.without_effect(key, given):
            raise error
    return spec


class Resolver:
    """Resolves the trials of one command, and reads each file that they name once."""

    def __init__(self, defaults: Defaults | None = None) -> None:
        self._defaults = defaults or {}
        self._named: dict[tuple[str, str, object], str] = {}
        self._pinned: dict[tuple[type, str, str], Pinned] = {}

    def resolve(self, given: Given, variant: str = "") -> TrialSpec:
        known, given = self._prepare(given)
        done = completion(known.cls, given, known.family, known.defaults)
        trial_id, config, missing = known.identify(_with_arguments_checked(done.config, given))
        return TrialSpec(trial_id, config, variant, done.shares, missing)

    def without_effect(self, key: str, given: Given) -> BadInput | None:
        """Why `key` makes no difference to the trial that `given` describes, if it makes none."""
        known, given = self._prepare(given)
        done = completion(known.cls, given, known.family, known.defaults)
        is_tied_to = any(value == f"${{{key}}}" and other in done.config for other, value in given.items())
        if (
            key == "eval_every"
            and int(done.config[key]) > int(done.config["steps"])
            and not folder_of(given[key])
        ):
            # A file's may stand, since a trial run of a space lowers `steps` alone.
            return BadInput(
                f"eval_every has no effect: the run ends at step {done.config['steps']:,}, before it"
            )
        if key in known.cls.unread and not is_tied_to:
            return BadInput(f"{key} has no effect, as {str(given['agent']).partition('@')[0]} never reads it")
        if key == "max_episode_steps" and done.config[key] != fields_of(known.cls)[key].default_for(
            known.family
        ):
            task = task_of(done.config)
            if (limit := _registered_limit(task)) and task.max_episode_steps > limit:
                return BadInput(
                    f"{key} has no effect: {task.env} times out at {limit:,} steps. Give env_args.{key}"
                )
        if key in done.config or is_tied_to or given.get(key, "") == "":
            return None
        return no_effect(fields_of(known.cls)[key], done.values)

    def _prepare(self, given: Given) -> tuple[Pinned, Given]:
        if isinstance(arguments := given.get("env_args"), Mapping):
            flat = {f"{env_args.PREFIX}{name}": value for name, value in arguments.items()}
            given = {key: value for key, value in given.items() if key != "env_args"} | flat
        for key, example in (("agent", "stream_q"), ("env", "minatar/breakout")):
            if key not in given:
                _refuse_unknown(given, {key for name in AGENTS for key in fields_of(settings_class(name))})
                raise BadInput(f"{key} is missing; give one, such as {key}={example}")
        named = {
            key: self.name(key, given[key]) for key in _NAMED if given.get(key, "") != "" or key in _NEEDED
        }
        agent, optimizer, kind = named["agent"], named.get("optimizer"), family_of(named["env"]).name
        with blaming(given["agent"]):
            cls = settings_class(agent)
        if user_code.is_reference(optimizer):
            with blaming(given["optimizer"]):
                cls = settings_class(agent, optimizer)
        if kind not in cls.families and fallback(kind) not in cls.families:
            with blaming(given["env"]):
                raise BadInput(f"{agent} can't train on {named['env']}; it takes {', '.join(cls.families)}")
        _refuse_unknown(given, fields_of(cls))
        if (cls, agent, kind) not in self._pinned:
            self._pinned[cls, agent, kind] = pinned(cls, agent, kind, self._defaults)
        same = {
            key: value for key, value in named.items() if value != given[key]
        }  # the rest keep their lines
        return self._pinned[cls, agent, kind], {**given, **same}

    def name(self, key: str, given: object) -> str:
        """`given` in its one spelling, with the digest of any file that it names."""
        entry = key, str(given), getattr(given, "path", None)
        if entry not in self._named:
            with blaming(given):
                if isinstance(given, list | dict):
                    raise BadInput(f"{key} takes one value; several go under grid, as grid.{key}=[a,b]")
                self._named[entry] = _NAMED.get(key, str)(given)
        return self._named[entry]


def resolve_env(given: object) -> str:
    if pinned_code := reference(given):
        if not str(given).startswith("gym/"):
            raise BadInput(f"your own environment needs its family: gym/{given}")
        return pinned_code
    env = canonical_env(str(given))
    if family_of(env).name != "gym":
        return env
    if ":" in env:
        return user_code.pin_module(env, folder_of(given))
    from streamrl.envs.gymnasium.making import registered_spelling  # Gymnasium is slow to import

    return registered_spelling(env)


def check_runnable(configs: Iterable[Config]) -> None:
    """Refuses environments that this installation can't make."""
    for task in dict.fromkeys(map(task_of, configs)):
        family_of(task.env).check(task)


def task_of(config: Config) -> Task:
    return Task(str(config["env"]), env_args.env_args_of(config), int(config["max_episode_steps"]))


def _registered_limit(task: Task) -> int | None:
    if not task.env.startswith("gym/") or "max_episode_steps" in task.args:
        return None
    import gymnasium  # which is slow to import

    return getattr(gymnasium.registry.get(task.env.removeprefix("gym/")), "max_episode_steps", None)


def _with_arguments_checked(config: Config, given: Given) -> Config:
    """Its family refuses unknown arguments, and drops those at their default, which keeps the trial's id."""
    env, arguments = str(config["env"]), env_args.env_args_of(config)
    if not arguments:
        return config
    with blaming(next((key for key in given if key.startswith(env_args.PREFIX)), None)):
        kept = {
            env_args.PREFIX + key: value for key, value in family_of(env).arguments(env, arguments).items()
        }
    return {
        key: value if isinstance(value := kept.get(key), float) and math.isfinite(value) else config[key]
        for key in config
        if key in kept or not key.startswith(env_args.PREFIX)
    }


def _agent(given: object) -> str:
    return reference(given) or _AGENT_BY_SQUASHED.get(squash(str(given)), str(given))


def _code(given: object) -> str:
    return reference(given) or str(given)


def _start(given: object) -> str:
    return starts.pin(str(given), folder_of(given)) if given else ""


_NEEDED = ("agent", "env")
_NAMED = {"agent": _agent, "env": resolve_env, "start_from": _start} | dict.fromkeys(
    ("optimizer", "network", "probe"), _code
)


def _refuse_unknown(given: Given, known: Iterable[str]) -> None:
    for key in given:
        if key not in known and not key.startswith(env_args.PREFIX):
            owners = [name for name in AGENTS if key in fields_of(settings_class(name))]
            with blaming(key):
                raise unknown_setting(key, str(given.get("agent", "the agent")), list(known), owners)
