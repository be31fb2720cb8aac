"""Steps per second on one core, through each interface that users call."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import cast

import numpy as np

from streamrl import user_code
from streamrl.agents.interface import TRIAL_ONLY, StreamingAgent, make_agent
from streamrl.agents.objective import NetworkSettings
from streamrl.agents.table import agent_class
from streamrl.envs.families import family_of
from streamrl.envs.normalisers import RewardScaler
from streamrl.envs.stream import Stream
from streamrl.envs.task import Task
from streamrl.records import RunFolder
from streamrl.records.archive import FINAL
from streamrl.settings import Config
from streamrl.spaces import TrialSpec, typed
from streamrl.speed.eager import EagerStreamQ
from streamrl.trial.loop import Trial


def through_train(spec: TrialSpec) -> dict[str, float]:
    """The whole trial as `train` runs it, records included, and then its first and last fifth alone."""
    with tempfile.TemporaryDirectory() as out:
        folder = RunFolder.create(out)
        folder.add([spec])
        with Trial(folder, spec) as trial:
            began = time.process_time()
            while not trial.finished:
                trial.advance()
            whole = trial.step / (time.process_time() - began)
        telemetry = trial.record.table("telemetry")
    steps = np.diff(telemetry["step"], prepend=0)
    seconds, fifth = steps / telemetry["steps_per_second"].to_numpy(), max(1, len(steps) // 5)
    parts = {"early": slice(fifth), "late": slice(-fifth, None)}
    return {"train": whole} | {name: steps[part].sum() / seconds[part].sum() for name, part in parts.items()}


def through_sweep(specs: Sequence[TrialSpec]) -> dict[str, float]:
    """By trial id: from a trial's first step to its last file, while the sweep keeps every core busy."""
    with tempfile.TemporaryDirectory() as folder:
        space, out = Path(folder, "space.yaml"), Path(folder, "runs")
        space.write_text(json.dumps({"variants": {spec.id: spec.config for spec in specs}}))
        for spec in specs:
            user_code.keep(spec.config, RunFolder.create(out).code)
        subprocess.run(
            [sys.executable, "-m", "streamrl", "sweep", space, "--out", out],
            stdout=subprocess.DEVNULL,
            check=True,
        )
        speeds = {}
        for record in RunFolder.open(out).trials():
            began = datetime.fromisoformat(record.attempts[0]["time"]).timestamp()
            speeds[record.id] = record.step / ((record.path / FINAL).stat().st_mtime - began)
    return speeds


def through_python(config: Config, seconds: float, eager: bool = False) -> float:
    """A user's own loop of `act` and `learn`, with the environment and its normalisers."""
    settings = cast(NetworkSettings, typed(config))
    with closing(Stream(Task.of(settings), settings.seed)) as stream:
        own = {k: value for k, value in config.items() if k.partition(".")[0] not in {"agent", *TRIAL_ONLY}}
        size, continuous = stream.actions
        counts = (None, (size,)) if continuous else (size, None)
        agent = make_agent(settings.agent, stream.shape, counts[0], action_shape=counts[1], **own)
        if eager:
            agent = cast(
                StreamingAgent, EagerStreamQ(settings, family_of(settings.env).name, stream.shape, size)
            )
        is_sarsa = getattr(agent_class(settings.agent), "objective", "") == "sarsa"
        obs, next_obs = np.zeros((2, *stream.shape), np.float32)
        scale, steps, began = RewardScaler(settings.gamma), 0, time.process_time()
        stream.begin(obs.ravel())
        chosen: dict[str, int] = {}
        while steps % 64 or time.process_time() - began < seconds:
            action = chosen["next_action"] if chosen else agent.act(obs)
            reward, terminated, truncated = stream.step(action, obs.ravel(), next_obs.ravel())
            if is_sarsa:
                chosen = {"next_action": int(agent.act(next_obs))}
            reward = scale(reward, terminated or truncated)
            agent.learn(obs, action, reward, next_obs, terminated, truncated, **chosen)
            obs, next_obs, steps = next_obs, obs, steps + 1
            if stream.over:
                stream.begin(obs.ravel())
                chosen = {}
        return steps / (time.process_time() - began)
