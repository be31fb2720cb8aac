"""Times `streamrl report` on a made-up folder the size of `atari55_main`. The target is 60 s and 2 GB.

    python benchmarks/report.py [--episodes N] [--grid] [--keep DIR]

4 agents x 55 games x 7 seeds, each of 50M steps. The report is timed twice: scored by 100 evaluations, as
the space is, and scored by training episodes, which makes it read every one of them.
With --grid it is a large tuning sweep: 2,000 configurations x 5 games x 2 seeds, of 200 episodes each.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from streamrl.envs.families import REFERENCE_SCORES, SUITES
from streamrl.records import RunFolder, TrialRecord
from streamrl.records.spec import digest_of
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


def fill_grid(path: Path) -> None:
    """Records are written directly, since the writer would wait for the disk 20,000 times."""
    rng = np.random.default_rng(0)
    RunFolder.create(path)
    ends = np.arange(1, 201) * STEPS // 200
    base = resolve({"agent": "stream_c51", "env": "minatar/breakout", "steps": STEPS}).config
    axes = np.geomspace(1e-6, 1e-2, 20), np.geomspace(1e-8, 1, 10), np.linspace(0, 0.9, 10)
    for lr, eps, beta0, env, seed in itertools.product(
        *map(np.ndarray.tolist, axes), SUITES["minatar"], (0, 1)
    ):
        config = base | {"lr": lr, "eps": eps, "beta0": beta0, "env": env, "seed": seed}
        trial = path / "trials" / digest_of(config)
        trial.mkdir(parents=True)
        rows = zip(ends.tolist(), returns(env, ends, rng), itertools.repeat(STEPS // 200))
        size = (trial / "episodes.csv").write_bytes(encode([COLUMNS["episodes"], *rows]))
        record = TrialRecord(
            trial, trial.name, config, state="done", step=STEPS, committed={"episodes.csv": size}
        )
        (trial / "trial.json").write_text(json.dumps(record.to_json()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=50_000, help="training episodes in each run")
    parser.add_argument("--grid", action="store_true", help="20,000 short trials")
    parser.add_argument("--keep", type=Path, help="leave the folders and reports here")
    args = parser.parse_args()
    folders = (
        {"grid": fill_grid}
        if args.grid
        else {
            "evaluations": partial(fill, eval_every=STEPS // 100, episodes=args.episodes),
            "episodes": partial(fill, eval_every=0, episodes=args.episodes),
        }
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name, make in folders.items():
            path = (args.keep or Path(scratch)) / name
            if not path.exists():
                make(path)
            began = time.perf_counter()
            command = [sys.executable, "-m", "streamrl", "report", path]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit("the report failed")
            print(
                f"{name}: {time.perf_counter() - began:.1f} s"
                f" ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 1024:.0f} MB"
            )


if __name__ == "__main__":
    main()
