"""The table of environment families, and the names in them."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamrl.envs.atari import AtariFamily
from streamrl.envs.craftax import CraftaxFamily
from streamrl.envs.family import Family, squash
from streamrl.envs.gym import GymFamily
from streamrl.envs.minatar import MinAtarFamily
from streamrl.envs.mujoco import MuJoCoFamily
from streamrl.envs.task import Task
from streamrl.errors import BadInput, unknown

if TYPE_CHECKING:
    from streamrl.envs.pooled import Pool

_TABLE = (  # the first that owns a name has it
    MinAtarFamily(),
    AtariFamily(),
    CraftaxFamily(),
    MuJoCoFamily(),
    GymFamily(),
)

FAMILIES: dict[str, Family] = {family.name: family for family in _TABLE}
SUITES = {name: envs for family in _TABLE for name, envs in family.suites.items()}
REFERENCE_SCORES = {env: scores for family in _TABLE for env, scores in family.reference_scores.items()}
FAMILY_BY_IMAGE: dict[tuple[int, ...], str] = {(10, 10): "minatar", (84, 84): "atari"}

_BY_SQUASHED = {squash(env): env for family in _TABLE for env in family.envs}


def family_of(env: str) -> Family:
    """A name of no family, as in a table of published scores, counts as Gymnasium's."""
    return next((family for family in _TABLE if family.owns(env)), FAMILIES["gym"])


def title(env: str) -> str:
    return family_of(env).game_title(env)


def make_pool(task: Task, seeds: Sequence[int], threads: int = 1) -> Pool:
    return family_of(task.env).pool(task, seeds, threads)


def canonical_env(name: str) -> str:
    """One spelling of a name. Of Gymnasium's, only the MuJoCo tasks' are known without importing it."""
    name = name.strip()
    prefix, slash, game = name.partition("/")
    if slash and squash(name) in _BY_SQUASHED:
        return _BY_SQUASHED[squash(name)]
    is_gym = prefix.lower() == "gym" and bool(game)
    for family in _TABLE:
        if ours := family.ours_for(game if is_gym else name):
            raise BadInput(f"'{name}' is another library's id. That game is env={ours} here")
    if is_gym:
        return f"gym/{game}"
    if meant := [env for env in _BY_SQUASHED.values() if _is_game(game or name, env)]:
        raise BadInput(f"environment '{name}' needs its family: {' or '.join(meant)}")
    if prefix.lower() not in FAMILIES and re.search(r"-v\d+$", name):
        raise BadInput(f"environment '{name}' needs its family: gym/{name}")
    raise unknown("environment", name, _BY_SQUASHED.values())


def _is_game(name: str, env: str) -> bool:
    game = env.partition("/")[2]
    return squash(name) in (squash(game), squash(game.partition("-v")[0]))
