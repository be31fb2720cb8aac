import pytest

from streamrl import load_agent
from streamrl.analysis.score_csv import read_scores
from streamrl.cli.main import main
from streamrl.errors import BadInput
from streamrl.records import RunFolder
from streamrl.spaces import load_space

CODE = """
import gymnasium, numpy as np, torch, streamrl

class First(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, np.array([float(action == self.t == 1)]), self.t == 7, False, {}

class Leaks(streamrl.Agent):
    def __init__(self, shape, actions):
        self.seen = []

    def act(self, obs):
        self.seen.append(obs)
        return int(len(self.seen) == 1)

    def learn(self, obs, action, reward, next_obs, terminated, truncated):
        if terminated:
            self.seen.clear()

class Forgets(Leaks):
    def begin_episode(self):
        self.seen.clear()

class WarmsUp(torch.optim.SGD):
    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self, lambda t: min(1, (t + 1) / 4))

    def step(self):
        super().step()
        self.schedule.step()
"""


@pytest.fixture
def train(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    return lambda words: main(["train", *words.split(), "env=gym/mine.py:First", "--out", "run"])


def test_an_agents_memory_never_leaks_between_evaluation_episodes(train, capsys):
    assert train("agent=mine.py:Leaks steps=100 eval_every=50") == 2
    assert "act changes `self.seen`" in capsys.readouterr().err
    assert train("agent=mine.py:Forgets steps=100 eval_every=50") == 0
    (record,) = RunFolder.open("run").trials()
    assert record.table("evaluations")["return"].tolist() == [1] * 20
    agent = load_agent(record.path)
    for _ in range(2):
        agent.begin_episode()
        assert [agent.act(0), agent.act(0)] == [1, 0]


def test_an_optimiser_whose_scheduler_would_undo_annealing_is_refused(train, capsys):
    assert train("agent=ppo steps=64 num_envs=1 optimizer=mine.py:WarmsUp") == 2
    assert "anneal_lr=false" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,1e6,10|1,1e6,20|Mean,1e6,15", "line 4: 'Mean' sums up"),
        ("0,1000000,30|1,100000,3", "at 100,000 steps"),
    ],
)
def test_rows_that_are_not_like_runs_are_refused(tmp_path, rows, message):
    lines = ["agent,game,seed,Step,score", *(f"A,gym/Hopper-v5,{row}" for row in rows.split("|"))]
    (tmp_path / "scores.csv").write_text("\n".join(lines))
    with pytest.raises(BadInput, match=message):
        read_scores(tmp_path / "scores.csv")


def test_a_grid_that_every_variant_replaces_is_refused(tmp_path):
    space = "base: {agent: stream_q, env: minatar/breakout}\ngrid: {lr: [0.5, 0.1]}\n"
    space += "variants: {a: {lr: 0.3}, b: {%s: 0.2}}"
    (tmp_path / "space.yaml").write_text(space % "lam")
    assert len(load_space(tmp_path / "space.yaml").trials()) == 3
    (tmp_path / "space.yaml").write_text(space % "lr")
    with pytest.raises(BadInput, match="the grid of lr is never run"):
        load_space(tmp_path / "space.yaml").trials()
