import subprocess
import sys

import pytest

from streamrl.envs.families import FAMILIES, SUITES, canonical_env, family_of, make_pool
from streamrl.envs.random_policy import random_return
from streamrl.envs.stream import Stream
from streamrl.envs.task import Task
from streamrl.errors import BadInput


@pytest.mark.parametrize(
    ("given", "env", "family"),
    [
        ("Atari/Ms. Pac-Man", "atari/ms_pacman", "atari"),
        ("MinAtar/SpaceInvaders", "minatar/space_invaders", "minatar"),
        ("gym/halfcheetah-v5", "gym/HalfCheetah-v5", "mujoco"),
        ("gym/Hopper-v4", "gym/Hopper-v4", "mujoco"),
        ("gym/Pendulum-v1", "gym/Pendulum-v1", "gym"),
        ("gym/lab:Pong-v0", "gym/lab:Pong-v0", "gym"),
    ],
)
def test_a_name_has_one_spelling_and_one_family(given, env, family):
    assert (canonical_env(given), family_of(env).name) == (env, family)


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ("PongNoFrameskip-v4", "env=atari/pong here"),
        ("gym/MsPacmanDeterministic-v4", "env=atari/ms_pacman here"),
        ("gym/ALE/Pong-v5", "env=atari/pong env_args.sticky_actions=0.25 "),
        ("atari/Breakout-v5", "env=atari/breakout "),
        ("gym/MinAtar/Breakout-v1", "env=minatar/breakout "),
        ("MinAtar/SpaceInvaders-v0", "env=minatar/space_invaders "),
        ("Asterix-MinAtar", "env=minatar/asterix "),
        ("Craftax-Classic-Symbolic-v1", "env=craftax/classic "),
        ("Hopper-v5", "gym/Hopper-v5"),
        ("Hopper-v4", "gym/Hopper-v4"),
        ("mujoco/hopper", "gym/Hopper-v5"),
        ("CartPole-v1", "gym/CartPole-v1"),
        ("breakout", "minatar/breakout or atari/breakout"),
        ("ALE/AirRaid-v5", "outside Atari-57"),
        ("gym/AirRaidNoFrameskip-v4", "outside Atari-57"),
    ],
)
def test_another_librarys_id_is_answered_with_ours(given, advice):
    with pytest.raises(BadInput, match=advice):
        canonical_env(given)


def test_sticky_actions_have_one_spelling_and_a_default_leaves_the_id_alone():
    minatar = FAMILIES["minatar"]
    assert minatar.arguments("minatar/asterix", {"sticky_actions": 0.1}) == {}
    assert repr(minatar.arguments("minatar/asterix", {"sticky_actions": 0})) == "{'sticky_actions': 0.0}"


@pytest.mark.parametrize(
    ("env", "args", "message"),
    [
        ("atari/pong", {"repeat_action_probability": 0.25}, "sticky_actions"),
        ("atari/pong", {"sticky_actions": True}, "a probability.*0.25"),
        ("minatar/asterix", {"sticky_actions": 1.5}, "a probability"),
        ("craftax/classic", {"sticky_actions": 0.1}, "takes no env_args"),
    ],
)
def test_other_arguments_are_refused(env, args, message):
    with pytest.raises(BadInput, match=message):
        family_of(env).check(Task(env, args))


@pytest.mark.parametrize("env", ["minatar/breakout", "atari/pong"])
def test_sticky_actions_reach_streams_and_pools_and_their_protocols(env):
    task = Task(env, {"sticky_actions": 0.5})
    pool, stream = make_pool(task, [0]), Stream(task, 0)
    assert pool.protocol["sticky_actions"] == stream.protocol["sticky_actions"] == stream.game._sticky == 0.5
    if env == "atari/pong":
        assert pool._envs.config["repeat_action_probability"] == 0.5


@pytest.mark.parametrize(("env", "within"), [("gym/Hopper-v5", 4), ("minatar/space_invaders", 0.8)])
def test_a_scale_starts_at_a_random_policy(env, within):
    zero, _ = family_of(env).reference(Task(env))
    assert random_return(Task(env), 5000) == pytest.approx(zero, abs=within)


def test_arguments_take_a_gymnasium_task_off_its_scale():
    assert all(family_of(env).reference(Task(env)) for env in SUITES["mujoco"])
    assert not family_of("gym/Ant-v5").reference(Task("gym/Ant-v5", {"healthy_reward": 0}))


def test_names_load_no_library():
    script = "import sys, streamrl.envs.families; print({'gymnasium', 'numba', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
