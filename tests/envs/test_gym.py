"""What an agent sees of a Gymnasium environment, and what it is scored on."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from streamrl.envs.families import family_of, make_pool
from streamrl.envs.gymnasium.layout import Layout
from streamrl.envs.random_policy import random_return, random_return_in
from streamrl.envs.task import Task
from streamrl.errors import BadInput
from tests.envs.playing import Player


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8, seed=0)


@pytest.mark.parametrize(
    ("space", "shape", "axes"),
    [
        (pixels(84, 84, 3), (3, 84, 84), (2, 0, 1)),
        (pixels(48, 48, 6), (6, 48, 48), (2, 0, 1)),
        (pixels(21, 16, 12), (12, 21, 16), (2, 0, 1)),
        (pixels(4, 21, 16), (4, 21, 16), (0, 1, 2)),
        (pixels(2, 48, 40, 3), (6, 48, 40), (0, 3, 1, 2)),
        (pixels(4, 3, 48, 48), (12, 48, 48), (0, 1, 2, 3)),
        (pixels(4, 9, 9, 1), (4, 9, 9), (0, 3, 1, 2)),
        (spaces.Box(0, 1, (7, 7, 20)), (20, 7, 7), (2, 0, 1)),
        (spaces.Box(0, 1, (12, 10, 10)), (12, 10, 10), (0, 1, 2)),
        (spaces.Box(0, 1, (10, 10)), (1, 10, 10), (0, 1)),
        (spaces.MultiBinary([6, 6, 2]), (2, 6, 6), (2, 0, 1)),
        (spaces.Box(-9, 9, (8, 11)), (88,), (0, 1)),
        (pixels(128), (128,), (0,)),
    ],
)
def test_images_come_channels_first_and_only_pixels_stay_bytes(space, shape, axes):
    layout, obs = Layout(space, (), any_image=False), space.sample()
    assert layout.shape == shape
    assert (layout.dtype == np.uint8) == (space.dtype == np.uint8 and len(shape) == 3)
    np.testing.assert_array_equal(layout.flat(obs), obs.transpose(axes).ravel())


def test_a_dict_is_an_image_if_it_holds_one():
    space = spaces.Dict(front=pixels(8, 8, 3), wrist=pixels(4, 6, 1))
    layout, obs = Layout(space, (), False), space.sample()
    image = layout.flat(obs).reshape(4, 8, 8)
    assert layout.dtype == np.uint8
    np.testing.assert_array_equal(image[:3], obs["front"].transpose(2, 0, 1))
    np.testing.assert_array_equal(image[3], np.pad(obs["wrist"][..., 0], ((0, 4), (0, 2))))

    layout = Layout(spaces.Dict(facing=spaces.Discrete(2), front=space["front"]), (), False)
    image = layout.flat({"facing": 1, "front": obs["front"]}).reshape(5, 8, 8)
    np.testing.assert_array_equal(image[:3], obs["front"].transpose(2, 0, 1) / 255)
    assert layout.dtype == np.float32 and (image[3] == 0).all() and (image[4] == 1).all()

    layout = Layout(spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 9, (2,))), (), False)
    assert layout.flat({"a": 2, "b": np.float32([4, 5])}).tolist() == [0, 0, 1, 4, 5]


@pytest.mark.parametrize(
    ("dtype", "value", "held"), [("uint8", 10, 10), ("uint8", 200, 200), ("float32", 255, 1), ("uint8", 0, 0)]
)
def test_small_codes_are_not_pixels(own, dtype, value, held):
    env = own(f"""
        class Env(Base):
            observation_space = spaces.Box(0, 255, (7, 7, 3), np.{dtype})
            def show(self): return np.full((7, 7, 3), {value}, np.{dtype})
    """)
    with closing(make_pool(Task(env), [0])) as pool:
        assert pool.obs.shape == (1, 3, 7, 7) and (pool.obs == held).all()
        assert pool.pixels == (value in (0, 200))
        for shape in (7, 7, 3), (3, 7, 7):
            assert np.array_equal(pool.observe(np.full(shape, value, dtype)), pool.obs[0])


@pytest.mark.parametrize(
    ("wrapped", "score", "reward"),
    [
        ("wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(Base()))", 7, None),
        ("wrappers.RecordEpisodeStatistics(wrappers.ClipReward(Base(), 0, 0.1))", 7, 0.1),
        ("wrappers.MaxAndSkipObservation(wrappers.TransformReward(Base(), lambda r: 3 * r), 2)", 7, 6),
        ("Bonus(wrappers.RecordEpisodeStatistics(Base()))", 7, 2),
        ("Bonus(Base())", 14, 2),
    ],
)
def test_the_agent_gets_the_wrappers_rewards_and_is_scored_on_raw_ones(own, wrapped, score, reward):
    env = own(f"""
        class Bonus(gym.Wrapper):
            def step(self, action):
                obs, reward, *rest = self.env.step(action)
                return obs, reward + 1, *rest
        def Env(): return {wrapped}
    """)
    with Player(env) as player, player.evaluation() as evaluation:
        assert player.scores(2) == evaluation.scores(2) == [score, score]
    with closing(make_pool(Task(env), [0])) as pool:
        outcomes = [pool.step(np.array([1])) for _ in range(7)]
    assert [game[1] for outcome in outcomes for game in outcome.games] == [score]
    assert outcomes[0].reward[0] == reward or (reward is None and outcomes[0].reward[0] != 1)


def test_lives_that_a_wrapper_makes_terminal_add_up_to_the_recorded_game(own):
    env = own("""
        class Lives(gym.Wrapper):
            over = True
            def step(self, action):
                obs, reward, self.over, *rest = self.env.step(action)
                return obs, reward, self.over or self.unwrapped.t % 3 == 0, *rest
            def reset(self, **given):
                return self.env.reset(**given) if self.over else (self.unwrapped.show(), {})
        def Env(): return Lives(wrappers.RecordEpisodeStatistics(Base()))
    """)
    with Player(env).begin() as player:
        assert [terminated for _, _, terminated, *_ in player.play(0, 11)] == [
            0,
            0,
            1,
            0,
            0,
            1,
            1,
            0,
            0,
            1,
            0,
        ]
        with player.evaluation() as evaluation:
            assert evaluation.scores(2) == [7, 7]


def test_continuous_actions_reach_the_environment_clipped_and_the_callers_stay_as_they_were(own):
    env = own("""
        class Env(Base):
            action_space = spaces.Box(np.float32([[-1, 0]]), np.float32([[1, 20]]))
            def pay(self, action):
                assert action in self.action_space
                return action.sum()
    """)
    actions = np.array([[-3.0, 30.0], [0.5, -2.0]])
    with closing(make_pool(Task(env), [0, 1])) as pool:
        assert pool.actions == (2, True)
        assert pool.step(actions).reward.tolist() == [19, 0.5]
    assert actions.tolist() == [[-3, 30], [0.5, -2]]
    assert random_return(Task(env), 3000) == pytest.approx(70, abs=3)


def test_discrete_actions_start_where_their_space_does(own):
    with Player(own("class Env(Base): action_space = spaces.Discrete(3, start=-1)")) as player:
        assert player.scores(1, action=0) == [-7]


def test_a_random_policy_is_measured_on_whole_games(own):
    assert random_return(Task(own("class Env(Base): length = 1000")), 5000) == pytest.approx(500, abs=20)


def test_arguments_reach_the_environment_and_the_protocol(own):
    with Player(Task("gym/FrozenLake-v1", {"map_name": "8x8", "is_slippery": False})) as player:
        assert player.stream.shape == (64,) and player.stream.protocol["is_slippery"] is False
    env = own("""
        class Env(Base):
            def __init__(self, length=7): self.length = length
    """)
    with Player(Task(env, {"length": 3})) as player, player.evaluation() as evaluation:
        assert player.scores(1) == evaluation.scores(1) == [3]


@pytest.mark.parametrize(
    ("env", "args", "message"),
    [
        ("gym/FrozenLake-v1", {"is_slipery": False}, "is_slipery.*is_slippery"),
        ("gym/FrozenLake-v1", {"map_name": "5x5"}, "env_args.map_name=5x5"),
        ("gym/Hopper-v5", {"gravity": 1}, "gravity"),
        ("gym/CartPol-v1", {}, "CartPole-v"),
        ("gym/MiniGrid-Empty-5x5-v0", {}, r"v0'\. If a package .* gym/PACKAGE:MiniGrid-Empty-5x5-v0"),
        ("class Env(Base): pass", {"length": 3}, "env_args.length=3"),
        ("class Env(Base): action_space = spaces.MultiDiscrete([2, 2])", {}, "MultiDiscrete"),
        ("class Env(Base): observation_space = spaces.Dict(mission=gym.Space())", {}, "'mission'.*ImgObs"),
    ],
)
def test_what_cannot_be_played_is_refused_with_the_cause(own, env, args, message):
    task = Task(env if env.startswith("gym/") else own(env), args)
    with pytest.raises(BadInput, match=message):
        family_of(task.env).check(task)


@pytest.mark.parametrize(
    "shown", ["np.float32([0, np.nan])", "np.float32([np.inf, 0])", "np.zeros(3)", "1.0"]
)
def test_a_bad_observation_is_refused(own, shown):
    env = own(f"class Env(Base):\n    def show(self): return {shown}")
    with Player(env) as player, pytest.raises(BadInput, match="not finite, or not in"):
        player.begin()


def test_the_time_feature_follows_the_normalised_observation_and_makes_a_time_out_terminal():
    with Player("gym/MountainCar-v0", time_feature=True) as timed, Player("gym/MountainCar-v0") as plain:
        assert timed.begin().obs.tolist() == [0, 0, -0.5]
        ours, theirs = timed.play(0, 200), plain.begin().play(0, 200)
    assert [step[0][:8] for step in ours] == [step[0] for step in theirs]
    times = [np.frombuffer(step[0], np.float32)[2] for step in ours]
    np.testing.assert_allclose(times, np.arange(1, 201) / 200 - 0.5, atol=1e-7)
    assert (ours[-1][2:4], theirs[-1][2:4]) == ((True, False), (False, True))


@pytest.mark.parametrize("env", ["CartPole-v1", "Hopper-v5"])
def test_steps_and_evaluations_are_those_of_gymnasiums_own_environment(env):
    with Player(f"gym/{env}", seed=9, normalise=False) as training, training.evaluation(9) as evaluation:
        for player in training, evaluation:
            theirs, rng = gymnasium.make(env), np.random.default_rng(0)
            obs = theirs.reset(seed=9)[0]
            player.begin()
            for _ in range(60):
                np.testing.assert_array_equal(player.obs, np.float32(obs))
                action = player.stream.game.random_action(rng)
                obs, reward, terminated, truncated, _ = theirs.step(theirs.action_space.dtype.type(action))
                assert player.stream.step(action, player.obs, player.obs) == (reward, terminated, truncated)
                if terminated:
                    obs = theirs.reset()[0]
                    player.begin()


@pytest.mark.parametrize(
    ("space", "shown"),
    [
        ("spaces.Box(0, 255, (7, 7, 3), np.uint8)", "np.full((7, 7, 3), {})"),
        ("spaces.Box(0, 9, (3,), np.int64)", "np.full(3, {})"),
        ("spaces.Dict(a=spaces.Box(0, 9, (3,), np.int64))", "dict(a=np.full(3, {}))"),
    ],
)
@pytest.mark.parametrize("value", [0.75, -100.5])
def test_values_are_not_cut_to_a_space_that_a_wrapper_left_as_it_was(own, space, shown, value):
    env = own(f"""
        class Env(Base):
            observation_space = {space}
            def show(self): return {shown.format(value)}
    """)
    with closing(make_pool(Task(env), [0])) as pool:
        assert (pool.obs == value).all() and not pool.pixels


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_no_extra_is_advised_for_a_mujoco_task_that_gymnasium_has_dropped():
    with pytest.raises(BadInput, match="gymnasium-robotics") as refused:
        make_pool(Task("gym/Hopper-v3"), [0])
    assert "streamrl[mujoco]" not in str(refused.value)


def test_an_image_with_its_axes_in_another_order_is_refused(own):
    env = own("""
        class Env(Base):
            observation_space = spaces.Box(0, 255, (7, 7, 3), np.uint8)
            def show(self): return np.full((3, 7, 7), 200, np.uint8)
    """)
    with pytest.raises(BadInput, match=r"not in Box\(0, 255, \(7, 7, 3\)"):
        make_pool(Task(env), [0])


@pytest.mark.parametrize(
    "recorded", ["Monitor(Base())", "wrappers.RecordEpisodeStatistics(wrappers.ClipReward(Base(), 0, 1))"]
)
def test_a_game_is_what_any_recorder_of_episodes_sees(own, recorded):
    env = own(f"""
        class Monitor(gym.Wrapper):
            __module__ = "stable_baselines3.common.monitor"
        class Lives(gym.Wrapper):
            over = True
            def step(self, action):
                obs, reward, self.over, *rest = self.env.step(action)
                return obs, reward, self.over or self.unwrapped.t % 3 == 0, *rest
            def reset(self, **given):
                return self.env.reset(**given) if self.over else (self.unwrapped.show(), {{}})
        def Env(): return wrappers.ClipReward(Lives({recorded}), 0, 0.1)
    """)
    with Player(env) as player:
        assert player.scores(2) == [7, 7]


def test_a_random_policy_has_no_longer_than_the_run_that_it_stands_for(own):
    env = own("class Env(Base):\n    length = -1")
    config = {"env": env, "steps": 2000, "num_envs": 4, "max_episode_steps": 5000}
    assert random_return_in(config) == pytest.approx(250, rel=0.05)
    assert random_return_in(config | {"eval_every": 1000}) == pytest.approx(2500, rel=0.05)
