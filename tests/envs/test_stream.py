import ale_py
import minatar
import numpy as np
import pytest

from streamrl.envs.ale import Atari
from streamrl.envs.families import SUITES
from streamrl.envs.minatar_game import MinAtar
from streamrl.envs.task import Task
from tests.envs.playing import Player, resumed


@pytest.mark.parametrize("env", SUITES["minatar"])
def test_minatar_plays_as_the_package_does_and_resumes(env):
    game = env.partition("/")[2]
    sticky = 0.3 if game == "asterix" else 0.1
    ours, theirs = MinAtar(game, 5, sticky), minatar.Environment(game, sticky)
    theirs.seed([0, 5])
    over = True
    for t, action in enumerate(np.random.default_rng(0).integers(ours.actions.size, size=3000)):
        if over:
            theirs.reset()
            np.testing.assert_array_equal(ours.reset(), theirs.state())
        if t % 97 == 0:
            state, ours = ours.state(), MinAtar(game, 6, sticky)
            ours.restore(state)
        action = 1 if game == "freeway" and t % 5 else action  # so that it crosses
        frame, reward, over = ours.step(action)
        assert (reward, over) == theirs.act(theirs.minimal_action_set()[action])
        assert (frame == theirs.state()).all()


def test_space_invaders_follows_the_package_through_later_waves():
    ours, theirs = MinAtar("space_invaders", 5), minatar.Environment("space_invaders")
    theirs.seed([0, 5])
    for action in np.random.default_rng(0).choice([1, 2, 3, 3], size=3000):
        frame, reward, over = ours.step(action)
        assert (reward, over) == theirs.act(theirs.minimal_action_set()[action])
        assert (frame == theirs.state()).all()
        ours._game.terminal = theirs.env.terminal = False
    assert theirs.env.ramp_index > 2


@pytest.mark.parametrize("game", ["breakout", "air_raid", "ms_pacman"])
def test_atari_steps_are_pooled_and_area_resized_frames_of_gymnasiums(game):
    ours = Atari(game, 0)
    ours.reset()
    theirs = ale_py.AtariEnv(game, obs_type="grayscale", frameskip=1, repeat_action_probability=0.0)
    theirs.restore_state(ours._ale.cloneState(include_rng=True))
    for action in np.random.default_rng(0).integers(ours.actions.size, size=25):
        frame, reward, _ = ours.step(action)
        screens, rewards, *_ = zip(*(theirs.step(action) for _ in range(4)), strict=True)
        pooled = np.maximum(*screens[2:]).astype(float)
        for _ in range(2):  # each pixel cut into 84 slivers, and those dealt out evenly
            pooled = pooled.repeat(84, 0).reshape(84, -1, pooled.shape[1]).mean(1).T
        assert np.abs(frame[..., 0] - pooled).max() < 0.501
        assert reward == sum(rewards)


def test_a_lost_life_is_terminal_but_the_game_its_frames_and_its_score_go_on():
    player = Player("atari/space_invaders").begin()
    stream, obs, rng, terminals, rewards = player.stream, player.obs, np.random.default_rng(0), 0, []
    while not stream.over:
        before = obs.reshape(4, -1).copy()
        reward, terminated, _ = stream.step(int(rng.integers(6)), obs, obs)
        assert (obs.reshape(4, -1)[:3] == before[1:]).all()
        terminals += terminated
        rewards.append(reward)
    assert terminals == 3
    assert (stream.score, stream.length) == (sum(rewards), len(rewards))
    assert max(rewards) > 1


def test_sticky_atari_repeats_a_quarter_of_first_frames_and_resumes_exactly():
    game, moves = Atari("pong", 0, 0.25), []
    ale = game._ale

    class Watched:
        def __getattr__(self, name):
            return (lambda move: moves.append(move) or 0) if name == "act" else getattr(ale, name)

    game._ale = Watched()
    for t in range(1, 2001):
        game.step(t % 2)
    late = np.reshape(moves, (-1, 2, 4))[:, 0] != game._actions[1]
    assert late.mean(0) == pytest.approx([1 / 4, 1 / 16, 1 / 64, 1 / 256], abs=0.03)
    assert resumed(Task("atari/pong", {"sticky_actions": 0.9}), 70, 110) == (True, True)


def test_atari_restores_the_first_releases_form_of_the_emulator():
    first, second = Atari("pong", 0), Atari("pong", 1)
    first.reset()
    old = first.state() | {"emulator": first._ale.cloneState(include_rng=True).__getstate__()}
    del old["held"]
    second.restore(old)
    assert all(np.array_equal(first.step(t % 6)[0], second.step(t % 6)[0]) for t in range(40))


@pytest.mark.parametrize(
    ("task", "length"), [(Task("minatar/freeway", {}, 7), 7), ("gym/MountainCar-v0", 200)]
)
def test_a_time_out_is_not_terminal(task, length):
    with Player(task).begin() as player:
        endings = [player.stream.step(0, player.obs, player.obs)[1:] for _ in range(length)]
    assert endings == [(False, False)] * (length - 1) + [(False, True)]
    assert player.stream.over


@pytest.mark.parametrize("env", ["minatar/asterix", "atari/pong"])
def test_raw_observations_from_outside_are_prepared_as_in_play(env):
    raw, played, fed = Player(env, normalise=False).begin(), Player(env).begin(), Player(env)
    for t in range(30):
        fed.stream.observe(raw.obs.reshape(raw.stream.shape), fed.obs)
        np.testing.assert_array_equal(fed.obs, played.obs)
        raw.play(t, t + 1), played.play(t, t + 1)


@pytest.mark.parametrize(
    "env",
    [
        "minatar/freeway",
        "atari/pong",
        "gym/CartPole-v1",
        pytest.param("gym/Hopper-v5", marks=pytest.mark.slow),
    ],
)
def test_an_evaluation_is_drawn_without_a_display(env, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with Player(env) as training, training.evaluation() as player:
        first = player.begin().stream.render()
        player.play(0, 5)
        later = player.stream.render()
    assert first.dtype == np.uint8 and first.shape[2] == 3 and (first != later).any()
