"""Run folders with made-up histories, written by the real writers."""

import json

import numpy as np

from streamrl.cli.main import main
from streamrl.envs.families import REFERENCE_SCORES
from streamrl.records import RunFolder
from streamrl.spaces import load_space, resolve

PROTOCOL = {"library": "minatar", "version": "1.0.15"}
BREAKOUT, ASTERIX = "minatar/breakout", "minatar/asterix"


def spec(agent="stream_q", env=BREAKOUT, seed=0, steps=1000, variant="", **settings):
    return resolve({"agent": agent, "env": env, "seed": seed, "steps": steps, **settings}, variant=variant)


def write(path, trial, episodes=(), state="done", step=None, record=None, **tables):
    """`episodes` are (step, return) or (step, return, achievements), one after another.

    Other tables are given whole, or as a dictionary of columns. `record` has more fields of the record.
    """
    with RunFolder.create(path).writer(trial) as writer:
        lengths = np.diff([row[0] for row in episodes], prepend=0).tolist()
        rows = [(row[0], row[1], length, *row[2:]) for row, length in zip(episodes, lengths, strict=True)]
        writer.append(
            "episodes", rows, ("step", "return", "length", "achievements")[: len(rows[0]) if rows else 0]
        )
        for name, table in tables.items():
            if isinstance(table, dict):
                writer.append(name, list(zip(*table.values(), strict=True)), list(table))
            else:
                writer.append(name, table)
        fields = {"protocol": PROTOCOL, "attempts": [attempt()]} | (record or {})
        writer.commit(state=state, step=trial.config["steps"] if step is None else step, **fields)


def attempt(step=0, exact=True, code="a", day=1):
    return {
        "time": f"2027-01-0{day}",
        "host": "node",
        "step": step,
        "exact": exact,
        "versions": {"code": code},
    }


def raw(env, normalised):
    zero, one = REFERENCE_SCORES[env]
    return zero + normalised * (one - zero)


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
