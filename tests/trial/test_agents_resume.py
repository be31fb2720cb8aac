"""Real agents on real games, stopped mid-episode, against runs that were never stopped."""

import random
import signal

import pytest

from streamrl.cli.main import main
from streamrl.trial.loop import Trial
from streamrl.trial.signals import stop_on_signals
from tests.sweep.commands import outcome, outcome_alone, trials

MINATAR = {"steps": 1500, "hidden": 16, "max_episode_steps": 200}
ATARI = {"steps": 240, "hidden": 16, "max_episode_steps": 100}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        MINATAR | {"agent": "stream_q", "env": "minatar/asterix"},
        ATARI | {"agent": "stream_q", "env": "atari/breakout"},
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
            signal.raise_signal([signal.SIGUSR1, signal.SIGTERM, signal.SIGHUP][stops.index(trial.step)])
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


def test_a_closed_terminal_is_ignored_under_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stop_on_signals() as stop:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert not stop()
