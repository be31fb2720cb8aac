"""Real agents on real games, stopped mid-episode, against runs that were never stopped."""

import random
import signal

import pytest

from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.spaces import resolve
from streamrl.trial.loop import Trial
from tests.sweep.commands import outcome, outcome_alone, trials
from tests.trial.scripted import run

MINATAR = {"steps": 1500, "hidden": 16, "max_episode_steps": 200}
ATARI = {"steps": 240, "hidden": 16, "max_episode_steps": 100}


@pytest.mark.parametrize(
    "settings",
    [
        MINATAR | {"agent": "stream_q", "env": "minatar/asterix"},
        MINATAR | {"agent": "adaptive_q", "env": "minatar/seaquest", "trace_reset": "watkins_and_variance"},
        MINATAR | {"agent": "q_lambda", "env": "minatar/freeway"},
        MINATAR | {"agent": "stream_dqn", "env": "minatar/space_invaders", "adam_reset": "rel"},
        MINATAR | {"agent": "stream_qr", "env": "minatar/breakout"},
        ATARI | {"agent": "stream_q", "env": "atari/breakout"},
        ATARI | {"agent": "stream_c51", "env": "atari/pong"},
    ],
    ids=lambda settings: f"{settings['agent']} on {settings['env']}",
)
def test_train_resumes_exactly(tmp_path, monkeypatch, settings):
    stops = sorted(random.Random(0).sample(range(7, settings["steps"] - 7, 7), 3))
    words = [f"{key}={value}" for key, value in settings.items()]
    words += ["eval_every=50%", "eval_episodes=1", "log_every=7", "--out", str(tmp_path / "run")]
    advance = Trial.advance

    def signalling(trial):
        window = advance(trial)
        if window and trial.step in stops:
            signal.raise_signal(signal.SIGUSR1)
        return window

    with monkeypatch.context() as patch:
        patch.setattr(Trial, "advance", signalling)
        assert [main(["train", *words]) for _ in range(4)] == [75, 75, 75, 0]

    [stopped] = trials(tmp_path / "run")
    assert outcome(stopped) == outcome_alone(stopped, tmp_path / "alone")
    assert [(attempt["step"], attempt["exact"]) for attempt in stopped.attempts] == [
        (step, True) for step in (0, *stops)
    ]
    assert len(stopped.table("episodes")) > 1


@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "stream_q"},
        {"agent": "ppo"},
        {"agent": "dqn", "learning_starts": 1900},
    ],
    ids=lambda settings: settings["agent"],
)
def test_a_game_that_cannot_be_saved_starts_afresh_and_says_so(tmp_path, settings):
    folder = RunFolder.create(tmp_path)
    spec = resolve(settings | {"env": "gym/CartPole-v1", "steps": 2048})
    stopped = run(folder, spec, until=1000)
    before = stopped.csv("episodes")
    record = run(folder, spec)

    assert (record.state, record.inexact_resumes) == ("done", 1)
    assert record.csv("episodes").startswith(before)
    after = record.table("episodes").query(f"step > {stopped.step}")
    assert len(after) and (after["return"] == after["length"]).all()
    assert (after["length"] <= after["step"] - stopped.step).all()
    assert {path.name for path in record.path.iterdir() if path.suffix not in (".csv", ".json")} == {
        "final.pt"
    }
