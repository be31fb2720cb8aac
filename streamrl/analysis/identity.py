"""Which trials repeat one another: their method, their task and their configuration. Light to import."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Protocol

from streamrl.envs.families import family_of
from streamrl.records import TrialRecord
from streamrl.settings import OPERATIONAL, Config
from streamrl.settings.env_args import PREFIX

ENV_ARGS = PREFIX


class Configured(Protocol):
    """A trial's spec or its record."""

    @property
    def config(self) -> Config: ...

    @property
    def variant(self) -> str: ...


def grouped[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def without_digest(reference: str) -> str:
    return re.sub(r"@[0-9a-f]+$", "", reference)


def agent_of(trial: Configured) -> str:
    return without_digest(str(trial.config["agent"]))


def method_of(trial: Configured) -> str:
    return trial.variant or agent_of(trial)


def settings_of(trial: Configured) -> Config:
    """What the trials of one configuration have in common: all that decides a result, but task and seed."""
    return {
        key: value
        for key, value in trial.config.items()
        if key not in ("env", "seed") and key not in OPERATIONAL and not key.startswith(ENV_ARGS)
    }


def configuration_key(trial: Configured) -> str:
    return json.dumps([family_of(str(trial.config["env"])).name, settings_of(trial)], sort_keys=True)


def arguments_of(trial: Configured) -> Config:
    return {
        key.removeprefix(ENV_ARGS): trial.config[key]
        for key in sorted(trial.config)
        if key.startswith(ENV_ARGS)
    }


def protocol_of(record: TrialRecord, arguments: Collection[str]) -> dict[str, object]:
    """Less those of the environment's `arguments`, which make another task and not another protocol."""
    return {key: value for key, value in record.protocol.items() if key not in arguments}


def task_of(trial: Configured) -> str:
    """The environment, with any arguments: `gym/FrozenLake-v1 [is_slippery=false]`."""
    args = ", ".join(
        f"{key}={json.dumps(value) if isinstance(value, bool) else value}"
        for key, value in arguments_of(trial).items()
    )
    return f"{trial.config['env']} [{args}]" if args else str(trial.config["env"])


def split_task(task: str) -> tuple[str, str]:
    """The environment, and the rest of the task's name."""
    found = re.fullmatch(r"(.+?)( \[\w[\w.]*=.*\])?", task, re.DOTALL)
    return (found[1], found[2] or "") if found else (task, "")
