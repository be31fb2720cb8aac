import pytest
import torch

from streamrl import load_final
from streamrl.records import RunFolder
from streamrl.spaces import parse_overrides, resolve
from streamrl.trial.loop import Trial

LINES = {
    "ppo": "agent=ppo num_envs=2 rollout_steps=16 epochs=1",
    "dqn": "agent=dqn learning_starts=20 buffer_size=150 target_every=50 batch_size=4",
}


def run(path, line, until=10**9):
    spec = resolve(parse_overrides(f"{line} steps=400 hidden=16 adam_reset=rel eval_every=150".split()))
    folder = RunFolder.create(path)
    with Trial(folder, spec) as trial:
        while not trial.finished and trial.step < until:
            trial.advance()
    return folder.trial(spec.id)


def assert_same_result(found, expected):
    for table in ("episodes", "evaluations", "profile"):
        assert found.csv(table) == expected.csv(table) and expected.csv(table).count(b"\n") > 5
    networks = (load_final(record.path)["network"] for record in (found, expected))
    torch.testing.assert_close(*networks, rtol=0, atol=0)


@pytest.mark.parametrize("agent", LINES)
def test_an_interrupted_minatar_trial_ends_as_an_unbroken_one_does(agent, tmp_path):
    line = f"{LINES[agent]} env=minatar/breakout"
    for until in (70, 230, 10**9):
        record = run(tmp_path / "cut", line, until)
    assert [attempt["exact"] for attempt in record.attempts] == [True] * 3
    assert_same_result(record, run(tmp_path / "whole", line))
    assert not (record.path / "scratch").exists()


def test_a_damaged_replay_file_costs_one_checkpoint(tmp_path):
    line = f"{LINES['dqn']} env=minatar/breakout"
    first = run(tmp_path / "cut", line, 100)
    older = set((first.path / "scratch").iterdir())
    run(tmp_path / "cut", line, 200)
    (newest,) = set((first.path / "scratch").iterdir()) - older
    newest.write_bytes(newest.read_bytes()[:-9])
    record = run(tmp_path / "cut", line)
    assert record.attempts[-1]["step"] == first.step
    assert_same_result(record, run(tmp_path / "whole", line))
