"""What checkpoints cost, as a share of the default interval, and what the trial loop adds to a step.

python benchmarks/checkpoints.py [TRANSITIONS]

DQN first fills its buffer with TRANSITIONS of Pong (a million: about ten minutes, and 8 GB each of memory
and disk). Its timed checkpoint then has to save 100,000 new ones, or a tenth of a smaller buffer.
Set TMPDIR to the file system that your runs use.
"""

import sys
import tempfile
from pathlib import Path
from time import perf_counter

from streamrl.records import RunFolder
from streamrl.settings import resolve
from streamrl.trial.loop import Trial


def advance(trial: Trial, steps: int) -> None:
    until = trial.step + steps
    while trial.step < until:
        trial.advance()


def checkpoint_cost(folder: RunFolder, before: int, between: int, **settings: object) -> None:
    spec = resolve({"steps": 10**8, **settings})
    with Trial(folder, spec) as trial:
        advance(trial, before)
        trial.checkpoint()
        advance(trial, between)
        began = perf_counter()
        trial.checkpoint()
        seconds = perf_counter() - began
    share = seconds / float(spec.config["checkpoint_seconds"])
    print(f"{settings['agent']} on {settings['env']}: {1000 * seconds:,.0f} ms, {share:.3%} of the interval")


def loop_cost(folder: RunFolder) -> None:
    with Trial(folder, resolve({"agent": "stream_q", "env": "minatar/breakout", "steps": 200_000})) as trial:
        began = perf_counter()
        advance(trial, 200_000)
        seconds = perf_counter() - began
    windows = trial.record.table("telemetry")
    learning = (windows.step.diff().fillna(windows.step) / windows.steps_per_second).sum()
    print(f"the loop adds {5 * (seconds - learning):.2f} µs to a step of {5 * learning:.0f} µs")


if __name__ == "__main__":
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as temp:
        runs = RunFolder.create(Path(temp))
        checkpoint_cost(runs, 50_000, 1000, agent="stream_q", env="minatar/breakout")
        loop_cost(runs)
        checkpoint_cost(runs, 500, 500, agent="stream_c51", env="atari/battle_zone")
        checkpoint_cost(runs, 1, 1, agent="ppo", env="atari/pong")
        # Learning starts just before the timed checkpoint, so that filling takes minutes and not hours.
        dqn = {"buffer_size": size, "learning_starts": size + size // 10 - 100}
        checkpoint_cost(runs, size, size // 10, agent="dqn", env="atari/pong", **dqn)
