"""What a task's spaces are, found once in each process from an environment that is then thrown away."""

from contextlib import closing
from functools import cache
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from streamrl.envs.actions import Actions
from streamrl.envs.gymnasium.layout import Layout, Path, leaves, may_be_pixels, part
from streamrl.envs.gymnasium.making import creator, make
from streamrl.envs.gymnasium.shared import SharedState
from streamrl.envs.task import Task
from streamrl.errors import BadInput
from streamrl.seeds import GlobalRandom

_STEPS = 200
_LARGEST_CODE = 31  # as a pixel, this is all but black


class Survey(NamedTuple):
    actions: Actions
    space: Space
    codes: frozenset[Path]

    def layout(self, any_image: bool, first: bool = False) -> Layout:
        return Layout(self.space, self.codes, any_image, first)


@cache
def survey(task: Task) -> Survey:
    """Raises BadInput for what no agent can play. Its draws are its own, so all seeds get one answer."""
    name = task.env.partition("@")[0]
    with GlobalRandom(0), closing(SharedState([creator(task)])), closing(make(task)) as env:
        actions = _actions(name, env.action_space)
        for path, leaf in leaves(env.observation_space):
            if not _has_fixed_size(leaf):
                where = "".join(f"[{key!r}]" for key in path)
                raise BadInput(
                    f"{name} has a {type(leaf).__name__} as observation{where}, and agents need numbers of"
                    " a fixed size. Give env=gym/FILE.py:name of a function that wraps it to drop or encode"
                    " that part, as Minigrid's ImgObsWrapper and FlatObsWrapper do"
                )
        return Survey(actions, env.observation_space, _codes(env))


def _actions(name: str, space: Space) -> Actions:
    if isinstance(space, spaces.Discrete):
        return Actions(int(space.n))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return Actions(spaces.flatdim(space), continuous=True)
    raise BadInput(f"{name} has actions in {space}; the agents need a Discrete space, or a Box of floats")


def _has_fixed_size(space: Space) -> bool:
    try:
        return space.is_np_flattenable and spaces.flatdim(space) > 0
    except NotImplementedError:
        return False


def _codes(env: gymnasium.Env) -> frozenset[Path]:
    """Minigrid, for one, declares its codes as it would pixels. Only the values tell them apart.

    So it is with pixels that a wrapper has scaled or centred, without declaring another space.
    """
    largest = {path: 0.0 for path, leaf in leaves(env.observation_space) if may_be_pixels(leaf)}
    centred = set[Path]()
    if largest:
        env.action_space.seed(0)
        obs = env.reset(seed=0)[0]
        for _ in range(_STEPS):
            largest = {path: max(top, np.asarray(part(obs, path)).max()) for path, top in largest.items()}
            centred |= {path for path in largest if np.asarray(part(obs, path)).min() < 0}
            if min(largest.values()) > _LARGEST_CODE:
                break
            obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                obs = env.reset()[0]
    return frozenset(path for path, top in largest.items() if 0 < top <= _LARGEST_CODE or path in centred)
