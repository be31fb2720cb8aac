"""What a `gym/` name stands for: a registered Gymnasium environment, or a user's own."""

import copy
import importlib
import sys
import warnings
from collections.abc import Callable
from types import FunctionType

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from streamrl import user_code
from streamrl.envs.family import squash
from streamrl.envs.task import Task
from streamrl.errors import BadInput, unknown


class _Discrete(spaces.Discrete):
    """Gymnasium's own tasks assert that each action is in their space: a fifth of CartPole's step."""

    def contains(self, x: object) -> bool:
        return (type(x) is int and not self.start and 0 <= x < self.n) or super().contains(x)  # type: ignore[return-value]


def registered_spelling(env: str) -> str:
    """`gym/cartpole-v1` as Gymnasium spells it, so that case and underscores don't matter here either."""
    name = env.removeprefix("gym/")
    if name in gymnasium.registry:
        return env
    return next((f"gym/{known}" for known in gymnasium.registry if squash(known) == squash(name)), env)


def creator(task: Task) -> Callable[..., object] | None:
    """The class or function behind the name. If there is none, `make` says why."""
    if user_code.is_reference(task.env):
        return user_code.load(task.env)
    module, _, name = user_code.gym_id(task.env).rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        entry = gymnasium.spec(name).entry_point
        return load_env_creator(entry) if isinstance(entry, str) else entry
    except gymnasium.error.Error, ImportError:
        return None


def make(task: Task) -> gymnasium.Env:
    arguments: dict = copy.deepcopy(dict(task.args))  # it may use up a list
    if mujoco := sys.modules.get("mujoco"):
        mujoco.set_mju_user_warning(_warn_of_mujoco)
    try:
        if user_code.is_reference(task.env):
            made = user_code.load(task.env)(**arguments)
        else:
            made = gymnasium.make(user_code.gym_id(task.env), **{"disable_env_checker": True} | arguments)
    except (gymnasium.error.NameNotFound, gymnasium.error.NamespaceNotFound) as error:
        raise _unregistered(task.game.partition("@")[0]) from error
    except (gymnasium.error.Error, ImportError) as error:
        extra = " Install streamrl[mujoco]." if "mujoco is not installed" in str(error).lower() else ""
        raise BadInput(f"can't make {task.env}: {error}{extra}") from None
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        if not arguments:
            raise
        given = " ".join(f"env_args.{key}={value}" for key, value in arguments.items())
        raise BadInput(f"can't make {task.env.partition('@')[0]} with {given}: {error!r}") from error
    if not isinstance(made, gymnasium.Env):
        raise BadInput(f"{task.env} must give a gymnasium.Env, not {type(made).__name__}")
    inner = made.unwrapped
    if type(inner).__module__.startswith("gymnasium.") and type(inner.action_space) is spaces.Discrete:
        inner.action_space.__class__ = _Discrete
    return made


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The outermost wrapper first, and the environment itself last."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def is_plain(env: gymnasium.Env) -> bool:
    """Whether it is one of Gymnasium's own tasks, with no code of anyone else's in it or around it."""
    held = [item for layer in layers(env) for item in (type(layer), *vars(layer).values())]
    code = (item for item in held if isinstance(item, type | FunctionType))
    return all(item.__module__.startswith(("gymnasium.", "streamrl.envs.")) for item in code)


def _warn_of_mujoco(message: str) -> None:
    """Left to itself, MuJoCo would append to a file in the current folder."""
    warnings.warn(f"MuJoCo: {message}", DeprecationWarning if "deprecated" in message else UserWarning, 1)


def _unregistered(name: str) -> BadInput:
    bare = name.rpartition(":")[2]
    alike = [known for known in gymnasium.registry if squash(known)[:4] == squash(bare)[:4]]
    advice = "" if ":" in name else f" If a package registers it as it is imported, write gym/PACKAGE:{name}"
    return BadInput(f"{unknown('Gymnasium environment', bare, alike)}{advice}")
