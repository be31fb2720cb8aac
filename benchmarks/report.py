"""Times `streamrl report` on a made-up folder the size of `atari55_main`. The target is 60 s and 2 GB.

    python benchmarks/report.py [--episodes N] [--keep DIR]

4 agents x 55 games x 7 seeds, each of 50M steps. The report is timed twice: scored by 100 evaluations, as
the space is, and scored by training episodes, which makes it read every one of them.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from streamrl.envs.games import REFERENCE_SCORES, SUITES
from streamrl.records import RunFolder
from streamrl.records.tables import COLUMNS, encode
from streamrl.spaces import resolve

AGENTS = ("stream_q", "adaptive_q", "stream_dqn", "stream_c51")
STEPS, SEEDS = 50_000_000, 7


def returns(env: str, steps: np.ndarray, rng: np.random.Generator) -> list[float]:
    random, human = REFERENCE_SCORES[env]
    skill = rng.lognormal(0, 0.5) * (1 - np.exp(-3 * steps / STEPS)) * rng.gamma(4, 0.25, len(steps))
    return np.round(random + (human - random) * skill).tolist()


def fill(path: Path, eval_every: int, episodes: int) -> None:
    """A game's runs share one file of episodes through hard links, which spares the disk but no reading."""
    rng = np.random.default_rng(0)
    folder = RunFolder.create(path)
    due = np.repeat(np.arange(1, 101) * STEPS // 100, 10)
    for env in SUITES["atari55"]:
        ends = np.sort(rng.integers(1, STEPS, episodes))
        rows = zip(ends.tolist(), returns(env, ends, rng), np.diff(ends, prepend=0).tolist(), strict=True)
        history = path / "episodes.csv"
        history.write_bytes(encode([COLUMNS["episodes"], *rows]))
        for agent, seed in itertools.product(AGENTS, range(SEEDS)):
            given = {"agent": agent, "env": env, "seed": seed, "steps": STEPS, "eval_every": eval_every}
            with folder.writer(resolve(given)) as writer:
                (writer.path / "episodes.csv").hardlink_to(history)
                if eval_every:
                    played = zip(due.tolist(), itertools.cycle(range(10)), returns(env, due, rng))
                    writer.append("evaluations", list(played))
                writer.commit(state="done", step=STEPS, protocol={"library": "made up"})
        history.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=50_000, help="training episodes in each run")
    parser.add_argument("--keep", type=Path, help="leave the folders and reports here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, eval_every in (("evaluations", STEPS // 100), ("episodes", 0)):
            path = (args.keep or Path(scratch)) / name
            if not path.exists():
                fill(path, eval_every, args.episodes)
            began = time.perf_counter()
            command = [sys.executable, "-m", "streamrl", "report", path]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit("the report failed")
            print(
                f"1,540 runs scored by {name}: {time.perf_counter() - began:.1f} s"
                f" ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 1024:.0f} MB"
            )


if __name__ == "__main__":
    main()
