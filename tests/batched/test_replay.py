import tracemalloc
from collections import deque

import numpy as np
import pytest

from streamrl.engine.batched.replay import Replay
from tests.batched.helpers import through_a_file


class Everything:
    """Draws each transition once, in order."""

    def integers(self, low, high, size):
        return np.arange(low, high)


class Game:
    """Feeds a replay, and a naive buffer that keeps both whole stacks of each transition."""

    def __init__(self, seed, capacity, stack, folder, end_rate=0.02):
        self.rng, self.stack, self.end_rate = np.random.default_rng(seed), stack, end_rate
        self.naive = deque(maxlen=capacity)
        self.obs = self.first_obs()
        self.replay = Replay(capacity, self.obs, stack, folder)

    def frame(self):
        return self.rng.integers(256 if self.rng.random() < 0.8 else 1, size=(1, 2, 3), dtype=np.uint8)

    def first_obs(self):
        return np.repeat(self.frame(), self.stack, axis=0)

    def pushed(self, obs):
        return np.concatenate([obs[1:], self.frame()])

    def play(self, steps):
        for _ in range(steps):
            action, reward, reached = self.rng.integers(18), self.rng.integers(9), self.pushed(self.obs)
            event = (
                self.rng.choice(["over", "timed out", "life lost"])
                if self.rng.random() < self.end_rate
                else ""
            )
            next_obs = None if event in ("over", "life lost") else reached
            self.replay.add(action, reward, next_obs)
            self.naive.append(
                (self.obs.tobytes(), action, reward, next_obs is not None and reached.tobytes())
            )
            self.obs = reached
            if event:
                self.obs = self.pushed(reached) if event == "life lost" else self.first_obs()
                self.replay.start(self.obs)


def contents(replay):
    frames, *columns = replay.sample(0, Everything())
    rows = zip(frames, *(column[:, 0] for column in columns), strict=True)
    return [(frames[:-1].tobytes(), a, r, not end and frames[1:].tobytes()) for frames, a, r, end in rows]


def restored(state, capacity, stack, folder):
    replay = Game(99, capacity, stack, folder).replay
    replay.restore(through_a_file(state))
    return replay


@pytest.mark.parametrize("stack", [1, 4])
@pytest.mark.parametrize(("capacity", "end_rate"), [(200, 0.04), (37, 0.6), (1, 0.5)])
def test_same_stacks_as_a_naive_buffer_across_ends_wraps_and_resumes(stack, capacity, end_rate, tmp_path):
    game = Game(capacity, capacity, stack, tmp_path, end_rate)
    for _ in range(30):
        game.play(int(game.rng.choice([1, 7, 60, 260], p=[0.3, 0.3, 0.3, 0.1])))
        found = contents(game.replay)
        assert found == list(game.naive)
        state = game.replay.save()
        if game.rng.random() < 0.5:
            game.replay = restored(state, capacity, stack, tmp_path)
            assert contents(game.replay) == found


@pytest.mark.parametrize("steps_between", [0, 30, 500])
def test_last_two_states_restore_whatever_was_overwritten_since(steps_between, tmp_path):
    game, saved = Game(0, 100, 4, tmp_path), []
    game.play(50)
    for _ in range(12):
        saved.append((game.replay.save(), list(game.naive)))
        game.play(steps_between)
        for state, expected in saved[-2:]:
            assert contents(restored(state, 100, 4, tmp_path)) == expected
    assert len(list(tmp_path.iterdir())) <= 6


def test_a_save_writes_only_what_is_new(tmp_path):
    game = Game(0, 5000, 4, tmp_path)
    game.play(6000)
    game.replay.save()
    (full,) = tmp_path.iterdir()
    written = full.stat()
    game.play(50)
    game.replay.save()
    (new,) = set(tmp_path.iterdir()) - {full}
    assert new.stat().st_size < written.st_size / 30
    assert full.stat().st_mtime_ns == written.st_mtime_ns


@pytest.mark.parametrize("damage", ["lost", "emptied", "cut", "flipped"])
def test_a_lost_or_damaged_file_is_noticed(damage, tmp_path):
    game = Game(0, 100, 4, tmp_path)
    game.play(80)
    state = game.replay.save()
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    flipped = content[:99] + bytes([content[99] ^ 1]) + content[100:]
    path.unlink()
    if damage != "lost":
        path.write_bytes({"emptied": b"", "cut": content[:-1], "flipped": flipped}[damage])
    with pytest.raises(EOFError, match=path.name):
        restored(state, 100, 4, tmp_path)


def test_a_failed_save_leaves_nothing_and_the_next_makes_up_for_it(tmp_path, monkeypatch):
    def full_disk(path):
        raise OSError(28, "No space left on device")

    game = Game(0, 100, 4, tmp_path)
    game.play(30)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("streamrl.engine.batched.replay.sync", full_disk)
        game.replay.save()
    assert not list(tmp_path.iterdir())
    game.play(30)
    assert contents(restored(game.replay.save(), 100, 4, tmp_path)) == list(game.naive)


def test_a_million_atari_transitions_take_under_8_gb(tmp_path):
    tracemalloc.start()
    replay = Replay(10_000, np.zeros((4, 84, 84), np.uint8), 4, tmp_path)
    for step in range(12_000):
        replay.add(0, 0.0, np.full((4, 84, 84), step % 256, np.uint8))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(replay) == 10_000
    assert 7e9 < 100 * peak < 8e9
