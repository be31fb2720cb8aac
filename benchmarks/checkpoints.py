"""What a checkpoint costs, as a share of the default interval.

python benchmarks/checkpoints.py [AGENT...]

DQN needs 8 GB of memory. Set TMPDIR to the file system that your runs use.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from time import perf_counter, process_time

import numpy as np

from streamrl.records import RunFolder
from streamrl.spaces import resolve
from streamrl.trial.loop import Trial

# agent -> its environment, and the steps to train for first. Battle Zone scrolls, so it compresses badly.
CASES = {
    "stream_q": ("minatar/breakout", 50_000),
    "stream_c51": ("atari/battle_zone", 500),
    "ppo": ("atari/battle_zone", 1),
    "dqn": ("atari/battle_zone", 1),
}
NEW_TRANSITIONS = 100_000


@contextmanager
def timed(what: str, interval: float | None = None) -> Iterator[None]:
    wall, cpu = perf_counter(), process_time()
    yield
    wall, cpu = perf_counter() - wall, process_time() - cpu
    share = f", {wall / interval:.3%} of the interval" if interval else ""
    print(f"{what}: {1000 * wall:,.0f} ms ({1000 * cpu:,.0f} ms of CPU){share}")


def fill_replay(trial: Trial) -> None:
    """A full buffer, saved, and then new transitions. Real play is repeated, or this would take an hour.

    The repeats lie too far apart for the compressor to notice.
    """
    dqn, rng, played = trial._learner, np.random.default_rng(0), []
    for _ in range(5000):
        dqn.pool.step(rng.integers(dqn.pool.actions.size, size=1))
        played.append(dqn.pool.obs[0].copy())
    for count in (dqn.settings.buffer_size, NEW_TRANSITIONS):
        trial.checkpoint()
        for obs in islice(cycle(played), count):
            dqn.replay.add(0, 0.0, obs)
        trial.advance()


def measure(folder: RunFolder, agent: str) -> None:
    env, steps = CASES[agent]
    spec = resolve({"agent": agent, "env": env})
    with Trial(folder, spec) as trial:
        while trial.step < steps:
            trial.advance()
        if agent == "dqn":
            fill_replay(trial)
        with timed(f"{agent} on {env}, checkpoint", float(spec.config["checkpoint_seconds"])):
            trial.checkpoint()
    size = sum(path.stat().st_size for path in trial.record.path.rglob("*"))
    del trial
    with timed(f"  resuming from {size / 1e6:,.1f} MB"), Trial(folder, spec):
        pass


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp:
        for name in sys.argv[1:] or CASES:
            measure(RunFolder.create(temp), name)
