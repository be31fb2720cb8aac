"""Resumes and evaluations of Gymnasium environments, however they hold their state."""

import socketserver
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrl.envs.families import SUITES, make_pool
from streamrl.envs.task import Task
from streamrl.seeds import GlobalRandom
from tests.envs.playing import Player, resumed, through_a_file

# In each, a step pays the number of steps that came before it.
CLOCKS = {
    "default argument": """
        class Env(Base):
            def pay(self, action, seen=[]):
                seen.append(action)
                return len(seen) - 1
    """,
    "global behind objects": """
        age = -1
        class Clock:
            def tick(self):
                global age
                age += 1
                return age
        class World:
            pass
        WORLD = World()
        WORLD.clock = Clock()
        class Env(Base):
            def pay(self, action): return WORLD.clock.tick()
    """,
    "attribute": """
        class Env(Base):
            age = 0
            def pay(self, action):
                self.age += 1
                return self.age - 1
    """,
    "class attribute": """
        class Env(Base):
            age = 0
            def pay(self, action):
                Env.age += 1
                return type(self).age - 1
    """,
    "global": """
        def tick():
            global AGE
            AGE = globals().get("AGE", -1) + 1
            return AGE
        class Env(Base):
            def pay(self, action): return tick()
    """,
    "global list that an attribute shares": """
        SEEN, NOTHING = [], object()
        class Env(Base):
            def __init__(self): self.seen, self.marker = SEEN, NOTHING
            def pay(self, action, default=NOTHING):
                self.seen.append(action)
                return len(SEEN) - 1 if self.marker is default is NOTHING else -1
    """,
    "itertools": """
        TENS = itertools.count(0, 10)
        class Env(Base):
            def __init__(self): self.units = itertools.cycle(range(10))
            def pay(self, action):
                if (unit := next(self.units)) == 0:
                    self.tens = next(TENS)
                return self.tens + unit
    """,
    "closures that share a variable": """
        def Env():
            age = -1
            def tick(obs):
                nonlocal age
                age += bool(obs[0])
                return obs
            class Paying(gym.Wrapper):
                def step(self, action):
                    obs, _, *rest = super().step(action)
                    return obs, age, *rest
            return Paying(wrappers.TransformObservation(Base(), lambda obs: tick(obs), None))
    """,
    "helper with a class attribute": """
        class Clock:
            now = -1
            @classmethod
            def tick(cls):
                cls.now += 1
                return cls.now
        CLOCKS = {"wall": Clock()}
        class Env(Base):
            def pay(self, action): return CLOCKS["wall"].tick()
    """,
    "EzPickle, a view and a lock": """
        class Env(Base, gym.utils.EzPickle):
            def __init__(self):
                gym.utils.EzPickle.__init__(self)
                self.memory, self.lock = np.full(3, -1.0), threading.Lock()
                self.age = self.memory[1:]
            def pay(self, action):
                with self.lock:
                    self.age += 1
                return self.memory[2]
    """,
    "wrapper that swaps its environment": """
        class Env(gym.Wrapper):
            def __init__(self):
                super().__init__(Base())
                self.age = -1
            def reset(self, **given):
                if 5 < self.age < 10:
                    self.env, given = gym.Wrapper(wrappers.TimeLimit(Base(), 50)), {"seed": 1}
                return self.env.reset(**given)
            def step(self, action):
                self.age += 1
                obs, _, *rest = self.env.step(action)
                return obs, self.age, *rest
    """,
    "open log": """
        class Env(Base):
            def __init__(self): self.age, self.log = -1, open(os.devnull, "a")
            def close(self): self.log.close()
            def pay(self, action):
                print(action, file=self.log)
                self.age += 1
                return self.age
    """,
}


@pytest.mark.parametrize("kind", CLOCKS)
def test_a_resume_is_exact(own, kind):
    assert resumed(own(CLOCKS[kind]), 24, 60) == (True, True)


@pytest.mark.parametrize("kind", CLOCKS)
def test_each_evaluation_episode_meets_the_task_reached_and_training_goes_on_untouched(own, kind):
    with Player(own(CLOCKS[kind])).begin() as training:
        training.play(0, 24)
        with training.evaluation() as evaluation:
            assert evaluation.scores(3) == [sum(range(24, 31))] * 3
        assert [reward for _, reward, *_ in training.play(24, 40)] == list(range(24, 40))


def test_a_pool_shares_a_counter_among_its_games_but_not_with_another_pool(own):
    task, actions = Task(own(CLOCKS["class attribute"])), np.zeros(3, int)
    with closing(make_pool(task, [0, 1, 2])) as first, closing(make_pool(task, [0, 1, 2])) as second:
        assert first.step(actions).reward.tolist() == second.step(actions).reward.tolist() == [0, 1, 2]
        first.step(actions)
        with closing(first.for_evaluation(0)) as evaluation:
            assert evaluation.step(actions[:1]).reward.tolist() == [6]
        assert second.restore(through_a_file(first.state()), [3, 4, 5])
        assert first.step(actions).reward.tolist() == second.step(actions).reward.tolist() == [6, 7, 8]
        assert np.array_equal(first.obs, second.obs) and first.unfinished() == second.unfinished()


@pytest.mark.slow
def test_a_registered_environment_with_a_counter_in_another_module_resumes_in_a_new_process(tmp_path):
    (tmp_path / "clock.py").write_text("age = 0\n")
    (tmp_path / "lab.py").write_text(
        "import clock, gymnasium\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Aging(CartPoleEnv):\n"
        "    def step(self, action):\n"
        "        clock.age += 1\n"
        "        obs, _, *rest = super().step(action)\n"
        "        return obs, clock.age, *rest\n"
        "gymnasium.register('Aging-v0', Aging)\n"
    )
    script = """
import pathlib, pickle, sys
import numpy as np
from streamrl.envs.families import make_pool
from streamrl.envs.task import Task
pool, saved = make_pool(Task("gym/lab:Aging-v0"), [0]), pathlib.Path("saved")
exact = saved.exists() and pool.restore(pickle.loads(saved.read_bytes()), [1])
print(exact, [int(pool.step(np.array([0])).reward[0]) for _ in range(30)][-1], "torch" in sys.modules)
saved.write_bytes(pickle.dumps(pool.state()))
"""
    printed = [subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) for _ in "ab"]
    assert printed == ["False 30 False\n", "True 60 False\n"]


@settings(derandomize=True, max_examples=12, deadline=None)
@given(
    st.sampled_from(["gym/CartPole-v1", "gym/Pendulum-v1", "gym/Taxi-v4", "minatar/seaquest"]),
    st.integers(0, 230),
)
def test_stopping_at_any_step_changes_nothing(env, stop):
    assert resumed(env, stop, 260) == (True, True)


@pytest.mark.parametrize("env", SUITES["mujoco"])
def test_mujoco_resumes_exactly(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resumed(env, 45, 120, time_feature=True) == (True, True)
    assert not list(tmp_path.iterdir())


def test_global_generators_are_the_trials_and_a_checkpoint_draws_nothing_from_them(own):
    env = own("""
        import torch
        from random import random as draw
        class Env(Base):
            def __init__(self): self.normal = np.random.normal
            def pay(self, action): return draw() + self.normal() + torch.rand(1).item()
    """)
    with GlobalRandom(3), Player(env).begin() as whole:
        expected = whole.play(0, 30)
    with (generators := GlobalRandom(3)), Player(env).begin() as first:
        steps, state = first.play(0, 10), first.stream.state()
    with generators, Player(env) as second:
        assert second.stream.restore(state, 10)
        assert steps + second.play(10, 30) == expected


def test_evaluation_has_the_wrappers_statistics_and_new_episodes(own):
    env = own("""
        class Meter(Base):
            def __init__(self): self.rng = np.random.default_rng(0)
            def show(self): return np.float32([100 + self.rng.normal(), self.t])
        def Env(): return wrappers.NormalizeObservation(Meter())
    """)
    with Player(env, normalise=False).begin() as training:
        training.play(0, 300)
        with training.evaluation() as evaluation:
            firsts = [evaluation.begin().obs[0] for _ in range(30)]
    assert abs(np.mean(firsts)) < 0.6 and 0.6 < np.std(firsts) < 1.4 and firsts[0] != 0


def test_evaluation_goes_on_through_levels_that_come_in_order(own):
    env = own("""
        class Env(Base):
            level = -1
            def begin(self): self.level += 1
            def show(self): return np.float32([self.level % 5, self.t])
            def pay(self, action): return self.ends() * self.level
    """)
    with Player(env).begin() as training, training.evaluation() as evaluation:
        assert evaluation.scores(4) == [1, 2, 3, 4]


@pytest.mark.slow
def test_ales_own_environment_resumes_exactly(own):
    env = own("""
        def Env(): return gym.make("ale_py:ALE/Pong-v5", obs_type="ram", repeat_action_probability=0)
    """)
    assert resumed(env, 50, 90) == (True, True)


UNSAVED = {
    "generator": """
        class Env(Base):
            def __init__(self): self.tasks = (age // 100_000 for age in itertools.count())
            def pay(self, action): return next(self.tasks)
    """,
    "library's global, which matters only late": """
        class Env(Base):
            def __init__(self): os.environ["AGE_OF_A_TASK"] = "0"
            def pay(self, action):
                os.environ["AGE_OF_A_TASK"] += "0"
                return len(os.environ["AGE_OF_A_TASK"]) // 700
    """,
    "lossy __getstate__": """
        class Env(Base):
            age = 0
            def __getstate__(self): return {"t": self.t, "_np_random": self.np_random}
            def __setstate__(self, state): vars(self).update(state)
            def pay(self, action):
                self.age += 1
                return self.age
    """,
    "entropy": """
        class Env(Base):
            def pay(self, action): return os.urandom(1)[0]
    """,
}


@pytest.mark.parametrize("kind", UNSAVED)
def test_what_is_not_saved_is_not_called_exact(own, kind, monkeypatch):
    monkeypatch.setenv("AGE_OF_A_TASK", "")
    assert not resumed(own(UNSAVED[kind]), 710, 720)[0]


def test_a_checkpoint_writes_nothing_to_the_environments_files(own, tmp_path):
    log = tmp_path / "log"
    env = own(f"""
        class Env(Base):
            def pay(self, action):
                with open({str(log)!r}, "a") as file:
                    return file.write("x")
    """)
    assert resumed(env, 10, 20) == (True, True)
    assert log.read_text() == "x" * 40


@pytest.fixture
def simulator():
    """A server on this machine. It opens a session for `new`, and counts the steps of each."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            if (request := self.rfile.readline().strip()) == b"new":
                server.steps.append(0)
            else:
                server.steps[int(request)] += 1
            self.wfile.write(b"%d" % (len(server.steps) - 1))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        server.steps = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_neither_a_checkpoint_nor_an_evaluation_moves_trainings_simulator(own, simulator):
    env = own(f"""
        def ask(request):
            with socket.create_connection({simulator.server_address}) as line:
                line.sendall(f"{{request}}\\n".encode())
                return int(line.recv(99))
        class Env(Base):
            def __init__(self): self.session, self.age = ask("new"), 0
            def pay(self, action):
                ask(self.session)
                self.age += 1
                return self.age
    """)
    with Player(env).begin() as training:
        training.play(0, 10)
        state = training.stream.state()
        with training.evaluation() as evaluation:
            assert evaluation.scores(1) == [sum(range(11, 18))]
    with Player(env) as later:
        assert not later.stream.restore(state, 10)
        assert later.scores(1) == [sum(range(11, 18))]
    assert simulator.steps[-3:] == [10, 7, 7]


def test_a_snapshot_that_no_longer_loads_starts_new_games():
    with Player("gym/CartPole-v1").begin() as player:
        state = player.stream.state()
        state["game"]["snapshot"] = state["game"]["snapshot"].replace(b"CartPoleEnv", b"RemovedSoon")
        assert not player.stream.restore(state, 0)
        assert player.scores(1)[0] > 5


def test_checkpoints_of_the_first_release_bring_back_the_layout_of_their_networks(own):
    env = own("""
        class Screen(Base):
            observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
            def show(self): return np.full((8, 8, 3), 255, np.uint8)
        def Env(): return wrappers.FrameStackObservation(Screen(), 2)
    """)
    moments = {"count": 5, "mean": torch.ones(384).double(), "squares": torch.ones(384).double()}
    with Player(env) as player, Player(env) as later:
        assert player.stream.shape == (6, 8, 8)
        assert not player.stream.restore({"score": 1.0, "length": 2, "game": {}, "normaliser": moments}, 5)
        assert later.stream.restore(player.begin().stream.state(), 5)
        assert player.stream.shape == later.stream.shape == (384,)
    with closing(make_pool(Task(env), [0])) as pool:
        assert not pool.restore({}, [1])
        assert (pool.obs.shape, pool.pixels) == ((1, 384), False)
