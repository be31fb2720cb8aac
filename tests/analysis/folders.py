"""Run folders with made-up histories, written by the real writers."""

import json

import numpy as np

from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.spaces import load_space, resolve

PROTOCOL = {"library": "minatar", "version": "1.0.15"}
BREAKOUT, ASTERIX = "minatar/breakout", "minatar/asterix"


def spec(agent="stream_q", env=BREAKOUT, seed=0, steps=1000, variant="", **settings):
    return resolve({"agent": agent, "env": env, "seed": seed, "steps": steps, **settings}, variant=variant)


def write(path, trial, episodes=(), state="done", step=None, protocol=PROTOCOL, error=None, **tables):
    """`episodes` are (step, return) or (step, return, achievements); other tables are given whole."""
    with RunFolder.create(path).writer(trial) as writer:
        rows = [(row[0], row[1], 1, *row[2:]) for row in episodes]
        writer.append(
            "episodes", rows, ("step", "return", "length", "achievements")[: len(rows[0]) if rows else 0]
        )
        for name, table in tables.items():
            writer.append(name, table)
        writer.commit(
            state=state, step=trial.config["steps"] if step is None else step, protocol=protocol, error=error
        )


def level(trial, value, until=None):
    """A hundred evenly spaced episodes that all return `value`."""
    ends = np.arange(1, 101) * trial.config["steps"] // 100
    return [(int(end), value) for end in ends if until is None or end <= until]


def sweep(path, space_text, score):
    """Fills a folder with a space's trials. `score(config)` is each return, or None for pending."""
    file = path.with_suffix(".yaml")
    file.write_text(space_text)
    space = load_space(file)
    folder = RunFolder.create(path)
    folder.keep_space(space)
    folder.add(space.trials())
    for trial in space.trials():
        if (value := score(trial.config)) is not None:
            every = trial.config["eval_every"]
            due = range(every, trial.config["steps"] + 1, every) if every else []
            write(path, trial, level(trial, value), evaluations=[(step, 0, value) for step in due])
    return path


def report(out, *sources):
    """Runs the command, and gives its summary."""
    assert main(["report", *map(str, sources), "--out", str(out)]) == 0
    return json.loads((out / "summary.json").read_text())
