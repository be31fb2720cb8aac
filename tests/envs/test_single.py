import ale_py
import gymnasium
import minatar
import numpy as np
import pytest
from gymnasium import spaces

from streamrl.envs.atari import Atari
from streamrl.envs.games import SUITES
from streamrl.envs.gym import Gym
from streamrl.envs.minatar import MinAtar
from streamrl.envs.normalisers import ObservationNormaliser, RewardScaler
from streamrl.envs.play import Play
from streamrl.spaces import resolve, typed


def normalised(frames):
    height, width, channels = frames[0].shape
    normaliser = ObservationNormaliser((channels, height, width))
    out = np.zeros((len(frames), frames[0].size), np.float32)
    for frame, row in zip(frames, out, strict=True):
        normaliser(frame, row)
    return out.reshape(-1, channels, height, width)


def test_normalisers_reproduce_the_published_ones(reference):
    run = np.load(reference / "normalisers.npz")
    frames = np.ascontiguousarray(run["raw_obs"])
    np.testing.assert_allclose(normalised(frames).transpose(0, 2, 3, 1), run["obs"], rtol=1e-5, atol=1e-6)
    scale = RewardScaler(0.99)
    rewards = [scale(r, done) for r, done in zip(run["raw_reward"].tolist(), run["done"], strict=True)]
    np.testing.assert_allclose(rewards, run["reward"], rtol=1e-6)


def test_normalisers_by_hand():
    frames = np.random.default_rng(0).normal(1e6, 2, size=(9, 2, 3, 4))
    expected = (frames[-1] - frames.mean(0)) / frames.std(0, ddof=1)
    np.testing.assert_allclose(normalised(frames)[-1], expected.transpose(2, 0, 1), rtol=1e-5)
    assert not normalised(frames)[0].any()
    scale = RewardScaler(0.5)
    rewards = [scale(4.0, False), scale(1.0, False), scale(8.0, True)]
    assert rewards == pytest.approx([4, 1 / np.std([4, 3], ddof=1), 8 / np.std([4, 3, 8], ddof=1)])


@pytest.mark.parametrize("env", SUITES["minatar"])
def test_minatar_plays_as_the_package_does_and_resumes(env):
    ours, theirs = MinAtar(env, 5), minatar.Environment(env.partition("/")[2])
    theirs.seed([0, 5])
    over = True
    for t, action in enumerate(np.random.default_rng(0).integers(ours.num_actions, size=3000)):
        if over:
            theirs.reset()
            np.testing.assert_array_equal(ours.reset(), theirs.state())
        if t % 97 == 0:
            state, ours = ours.state(), MinAtar(env, 6)
            ours.restore(state)
        frame, reward, over = ours.step(action)
        assert (reward, over) == theirs.act(theirs.minimal_action_set()[action])
        assert (frame == theirs.state()).all()


@pytest.mark.parametrize("game", ["breakout", "air_raid", "ms_pacman"])
def test_atari_steps_are_pooled_and_area_resized_frames_of_gymnasiums(game):
    ours = Atari(f"atari/{game}", 0)
    ours.reset()
    theirs = ale_py.AtariEnv(game, obs_type="grayscale", frameskip=1, repeat_action_probability=0.0)
    theirs.restore_state(ours._ale.cloneState(include_rng=True))
    for action in np.random.default_rng(0).integers(ours.num_actions, size=25):
        frame, reward, _ = ours.step(action)
        screens, rewards, *_ = zip(*(theirs.step(action) for _ in range(4)), strict=True)
        pooled = np.maximum(*screens[2:]).astype(float)
        for _ in range(2):  # each pixel cut into 84 slivers, and those dealt out evenly
            pooled = pooled.repeat(84, 0).reshape(84, -1, pooled.shape[1]).mean(1).T
        assert np.abs(frame[..., 0] - pooled).max() < 0.501
        assert reward == sum(rewards)


def play(env, **settings):
    one = Play(typed(resolve({"agent": "stream_q", "env": env} | settings).config), 0)
    obs = np.zeros(np.prod(one.shape), np.float32)
    one.begin(obs)
    return one, obs


def test_a_lost_life_is_terminal_but_the_game_its_frames_and_its_score_go_on():
    one, obs = play("atari/space_invaders")
    rng, terminals, rewards = np.random.default_rng(0), 0, []
    while not one.over:
        before = obs.reshape(4, -1).copy()
        reward, terminated, _ = one.step(int(rng.integers(6)), obs, obs)
        assert (obs.reshape(4, -1)[:3] == before[1:]).all()
        terminals += terminated
        rewards.append(reward)
    assert terminals == 3
    assert (one.score, one.length) == (sum(rewards), len(rewards))
    assert max(rewards) > 1


@pytest.mark.parametrize(
    ("env", "settings", "length"),
    [("minatar/freeway", {"max_episode_steps": 7}, 7), ("gym/MountainCar-v0", {}, 200)],
)
def test_a_time_out_is_not_terminal(env, settings, length):
    one, obs = play(env, **settings)
    endings = [one.step(0, obs, obs)[1:] for _ in range(length)]
    assert endings == [(False, False)] * (length - 1) + [(False, True)]
    assert one.over


class Echo(gymnasium.Env):
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, space):
        self.observation_space = space
        self.obs = space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.obs, {}

    def step(self, action):
        return self.obs, action, False, False, {}


@pytest.mark.parametrize(
    ("space", "shape", "axes"),
    [
        (spaces.Box(0, 255, (84, 84, 3), np.uint8), (3, 84, 84), (2, 0, 1)),
        (spaces.Box(0, 1, (12, 10, 10)), (12, 10, 10), (0, 1, 2)),
        (spaces.Box(0, 1, (10, 10)), (1, 10, 10), (0, 1)),
        (spaces.Box(0, 1, (5, 6, 2)), (60,), (0, 1, 2)),
        (spaces.Dict(a=spaces.Discrete(4), b=spaces.Box(0, 1, (2,))), (6,), None),
    ],
)
def test_gym_observations_reach_the_network_channels_first(monkeypatch, space, shape, axes):
    env = Echo(space)
    monkeypatch.setattr("streamrl.envs.gym.make_gym", lambda _: env)
    game, out = Gym("gym/Echo-v0", 0), np.zeros(np.prod(shape), np.float32)
    ObservationNormaliser(game.shape, enabled=False)(game.reset(), out)
    expected = env.obs.transpose(axes).ravel() if axes else [*np.eye(4)[env.obs["a"]], *env.obs["b"]]
    assert game.shape == shape
    np.testing.assert_array_equal(out, expected)
    assert game.step(0)[1] == -1
