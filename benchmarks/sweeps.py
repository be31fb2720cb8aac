"""What sweeps cost. Run on an idle machine.

python benchmarks/sweeps.py many [TRIALS]   tiny trials: time a trial, driver memory, status, a rerun
python benchmarks/sweeps.py scaling         one core against two, and a worker's memory
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import psutil

from streamrl.records import RunFolder, TrialRecord


def timed(*words: object, cores: int = 2) -> tuple[float, float, float]:
    """A command's seconds, and the peak MB of its own process and of its largest worker."""
    began, own, worker = time.perf_counter(), 0, 0
    process = psutil.Popen(
        [sys.executable, "-m", "streamrl", *map(str, words)],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
    )
    while True:
        with suppress(psutil.TimeoutExpired):
            assert process.wait(1) == 0
            return time.perf_counter() - began, own / 1e6, worker / 1e6
        with suppress(psutil.NoSuchProcess):
            own = max(own, process.memory_info().rss)
            worker = max([worker, *(child.memory_info().rss for child in process.children(recursive=True))])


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
    seconds, driver, _ = timed(*command)
    records = sorted(RunFolder.open(folder / "run").trials(), key=start)
    fifth = len(records) // 5
    each = [1000 * span(records[i * fifth : (i + 1) * fifth]) / fifth for i in range(5)]
    print(f"{len(records):,} trials on two cores in {seconds:.0f} s; driver's peak {driver:.0f} MB")
    print("ms a trial, training included, by fifth of the sweep:", *(f"{ms:.0f}" for ms in each))
    print("most files in a trial:", max(len(list(record.path.iterdir())) for record in records))
    print(f"status {timed('status', folder / 'run')[0]:.2f} s; rerun {timed(*command)[0]:.2f} s")


def scaling(folder: Path) -> None:
    timed("train", "agent=stream_q", "env=minatar/breakout", "steps=10", "--out", folder / "compiled")
    for env, steps in (("minatar/breakout", 200_000), ("atari/battle_zone", 10_000)):
        speeds = []
        for cores in (1, 2):
            out = folder / f"{cores}-{steps}"
            command = ("sweep", space(folder, f"env: {env}, steps: {steps}"), f"seeds={cores}", "--out", out)
            worker = timed(*command, cores=cores)[2]
            speeds.append(cores * steps / span(RunFolder.open(out).trials()))
        one, two = speeds
        print(f"{env}: {one:,.0f} steps/s on one core, {two:,.0f} on two ({two / one:.2f}x)")
        print(f"{env}: a worker's peak is {worker:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp:
        {"many": many, "scaling": scaling}[sys.argv[1]](Path(temp), *sys.argv[2:])
