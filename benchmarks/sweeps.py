"""What sweeps cost. Run on an idle machine.

python benchmarks/sweeps.py many [TRIALS]   tiny trials: time a trial, driver memory, status, a rerun
python benchmarks/sweeps.py scaling         one core against two, and a worker's memory
python benchmarks/sweeps.py halving         27 configurations under halving, and then in full
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil

from streamrl.records import RunFolder, TrialRecord

GRID = """
base: {agent: adaptive_q, env: minatar/breakout, steps: 126_000, explore_steps: 10%}
seeds: 3
grid: {lr: [1e-4, 4.6e-4, 2.2e-3], eps: [1e-3, 1e-1, 1], lam: [0, 0.8, 0.95]}
"""


@dataclass
class Cost:
    seconds: float = 0
    driver_mb: float = 0
    worker_mb: float = 0
    cpu: list[tuple[float, float]] = field(
        default_factory=list
    )  # a time, and all processes' CPU seconds by then


def timed(*words: object, cores: int = 2) -> Cost:
    began, cost, cpu = time.perf_counter(), Cost(), {}
    command = psutil.Popen(
        [sys.executable, "-m", "streamrl", *map(str, words)],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
    )
    while True:
        with suppress(psutil.TimeoutExpired):
            assert command.wait(0.5) == 0
            cost.seconds = time.perf_counter() - began
            return cost
        with suppress(psutil.NoSuchProcess):
            cost.driver_mb = max(cost.driver_mb, command.memory_info().rss / 2**20)
            cpu[command.pid] = sum(command.cpu_times()[:2])
            for child in command.children(recursive=True):
                cost.worker_mb = max(cost.worker_mb, child.memory_info().rss / 2**20)
                cpu[child.pid] = sum(child.cpu_times()[:2])
        cost.cpu.append((time.time(), sum(cpu.values())))


def space(folder: Path, settings: str) -> Path:
    (folder / "space.yaml").write_text(f"base: {{agent: stream_q, {settings}}}")
    return folder / "space.yaml"


def start(record: TrialRecord) -> float:
    return datetime.fromisoformat(record.attempts[0]["time"]).timestamp()


def end(record: TrialRecord) -> float:
    return (record.path / "trial.json").stat().st_mtime


def span(records: Sequence[TrialRecord]) -> float:
    return max(map(end, records)) - min(map(start, records))


def many(folder: Path, count: str = "5000") -> None:
    tiny = space(folder, "env: minatar/breakout, hidden: 4, steps: 20, log_every: 20")
    command = ("sweep", tiny, f"seeds={count}", "--out", folder / "run")
    cost = timed(*command)
    records = sorted(RunFolder.open(folder / "run").trials(), key=start)
    size = len(records) // 5
    fifths = [records[i * size : (i + 1) * size] for i in range(5)]
    print(f"{len(records):,} trials on two cores in {cost.seconds:.0f} s and {cost.cpu[-1][1]:.0f} s of CPU")
    print(f"peaks: driver {cost.driver_mb:.0f} MB, worker {cost.worker_mb:.0f} MB")
    print("ms a trial, training included, in each fifth of the sweep")
    print("  a worker's wall time:", *(f"{2000 * span(fifth) / size:.0f}" for fifth in fifths))
    cpu = [np.interp([start(fifth[0]), end(fifth[-1])], *zip(*cost.cpu, strict=True)) for fifth in fifths]
    print("  CPU of all processes:", *(f"{1000 * (after - before) / size:.0f}" for before, after in cpu))
    print("most files in a trial:", max(len(list(record.path.iterdir())) for record in records))
    for name, words in {"status": ("status", folder / "run"), "rerun": command}.items():
        before = sum(os.times()[2:4])
        print(f"{name}: {timed(*words).seconds:.2f} s, {sum(os.times()[2:4]) - before:.2f} s of CPU")


def scaling(folder: Path) -> None:
    timed("train", "agent=stream_q", "env=minatar/breakout", "steps=10", "--out", folder / "compiled")
    for env, steps in (("minatar/breakout", 500_000), ("atari/battle_zone", 25_000)):
        speeds = []
        for cores in (1, 2):
            out = folder / f"{cores}-{steps}"
            command = ("sweep", space(folder, f"env: {env}, steps: {steps}"), f"seeds={cores}", "--out", out)
            worker = timed(*command, cores=cores).worker_mb
            speeds.append(cores * steps / span(RunFolder.open(out).trials()))
        one, two = speeds
        print(f"{env}: {one:,.0f} steps/s on one core, {two:,.0f} on two ({two / one:.2f}x)")
        print(f"{env}: a worker's peak is {worker:.0f} MB")


def halving(folder: Path) -> None:
    from streamrl.analysis.halving import rank_at
    from streamrl.analysis.returns import final_score
    from streamrl.analysis.statistics import iqm_estimate

    runs = {}
    for name, rule in {"halving": "halving: {first: 14_000, keep: 3}", "full": ""}.items():
        (folder / "space.yaml").write_text(GRID + rule)
        timed("sweep", folder / "space.yaml", "--out", folder / "run")
        runs[name] = {record.id: record for record in RunFolder.open(folder / "run").trials()}
    full = runs["full"]
    order = [standing.ids for standing in rank_at(list(full.values()), 126_000)]
    for name, records in runs.items():
        winner = next(ids for ids in order if all(records[trial_id].finished for trial_id in ids))
        settings = " ".join(f"{key}={full[winner[0]].config[key]}" for key in ("lr", "eps", "lam"))
        score = iqm_estimate([np.array([final_score(full[trial_id]).value for trial_id in winner])])
        steps = sum(record.step for record in records.values())
        print(f"{name}: {steps:,} steps; {settings} wins with {score}, place {order.index(winner) + 1} of 27")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp:
        {"many": many, "scaling": scaling, "halving": halving}[sys.argv[1]](Path(temp), *sys.argv[2:])
