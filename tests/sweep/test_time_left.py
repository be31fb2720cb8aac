from pathlib import Path

import pytest

from streamrl.records import TrialRecord
from streamrl.sweep.time_left import seconds_left


def trial(name, agent, state="pending", step=0, seconds=0, device="cpu", **settings):
    config = {"agent": agent, "env": "minatar/breakout", "seed": 0, "steps": 1000} | settings
    attempts = [{"step": 0, "device": device}] if seconds else []
    return TrialRecord(
        Path(name), name, config, "", state, step, step, attempt_seconds=seconds, attempts=attempts
    )


def test_each_kind_goes_at_its_own_speed_on_the_cores_in_use():
    records = [
        trial("a", "slow", "running", 100, seconds=100),  # 900 s to go
        trial("b", "fast", "running", 500, seconds=5),  # 5 s
        trial("c", "fast", seed=1, lr=0.1),  # then 10 s
        trial("d", "slow", seed=2),  # then 1,000 s
        trial("e", "fast", "pruned", 100, seconds=1),
    ]
    assert seconds_left(records, {}) == pytest.approx({"a": 900, "b": 5, "c": 15, "d": 1015})
    assert seconds_left(records, {"d": 100})["d"] == pytest.approx(115)


def test_gpu_trials_wait_for_a_gpu_and_not_for_a_core():
    records = [
        trial("a", "ppo", "running", 500, seconds=50, device="cuda"),
        trial("b", "fast", "running", 500, seconds=5),
        trial("c", "ppo", seed=1),
    ]
    assert seconds_left(records, {})["c"] == pytest.approx(150)


def test_there_is_no_guess_for_an_agent_that_has_not_run_or_while_nothing_runs():
    assert seconds_left([trial("a", "fast", "running", 500, seconds=5), trial("b", "slow")], {}) is None
    assert seconds_left([trial("a", "fast", "interrupted", 500, seconds=5)], {}) is None
