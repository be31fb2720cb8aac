"""Run folders written by hand, and offline runs read back by wandb's own tool."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime

from streamrl.spaces import resolve

TELEMETRY = ("step", "steps_per_second", "episodes", "mean_return", "grad_norm")
RETURN = "return/minatar_breakout"


def trial(**settings):
    return resolve({"agent": "stream_dqn", "env": "minatar/breakout", "steps": 1000} | settings)


def begin(writer):
    attempt = {
        "time": datetime.now(UTC).isoformat(),
        "host": "node",
        "step": writer.record.checkpoint_step,
        "exact": True,
        "versions": {"torch": "2", "code": "0"},
    }
    writer.update(
        state="running", attempts=[*writer.record.attempts, attempt], protocol={"library": "minatar"}
    )


def play(writer, until, score):
    """A window every 100 steps from the last checkpoint, each with one episode worth `score`."""
    steps = range(writer.record.checkpoint_step + 100, until + 1, 100)
    writer.append("episodes", [(step, score, 100) for step in steps])
    writer.append("telemetry", [(step, 5000.0, 1, score, step / 1000) for step in steps], TELEMETRY)
    writer.update(step=until)


def checkpoint(writer, state="running"):
    writer.commit(state=state)


def train(folder, spec, until=1000, score=1.0, lost=0):
    """One attempt, which checkpoints at `until`, and is killed `lost` steps later."""
    with folder.writer(spec) as writer:
        for name, size in writer.record.committed.items():
            with (writer.path / name).open("ab") as file:
                file.truncate(size)
        begin(writer)
        play(writer, until, score)
        checkpoint(writer, "done" if until == spec.config["steps"] else "running")
        if lost:
            play(writer, until + lost, -99.0)


def offline_runs(folder_path):
    runs = []
    for path in sorted(folder_path.glob("wandb/**/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", path]
        records = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
        run = next(record["run"] for record in records if record["type"] == "run")
        run["history"] = [record["history"]["item"] for record in records if record["type"] == "history"]
        run["exits"] = [record["exit"]["exit_code"] for record in records if record["type"] == "exit"]
        runs.append(run)
    return runs


def contents(path):
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in path.rglob("*") if file.is_file()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
