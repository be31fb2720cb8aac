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
from typing import Any

import numpy as np

from streamrl import user_code
from streamrl.agents.interface import TRIAL_ONLY, make_agent
from streamrl.envs.games import family
from streamrl.envs.normalisers import RewardScaler
from streamrl.envs.play import Play
from streamrl.records import RunFolder
from streamrl.settings import Config
from streamrl.spaces import TrialSpec, typed
from streamrl.speed.eager import EagerStreamQ
from streamrl.trial.checkpoints import FINAL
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
    settings = typed(config)
    with closing(Play(settings, settings.seed)) as play:
        own = {key: value for key, value in config.items() if key not in {"agent", *TRIAL_ONLY}}
        agent: Any = make_agent(settings.agent, play.shape, play.game.num_actions, **own)
        if eager:
            agent = EagerStreamQ(settings, family(settings.env), play.shape, play.game.num_actions)
        obs, next_obs = np.zeros((2, *play.shape), np.float32)
        scale, steps, began = RewardScaler(settings.gamma), 0, time.process_time()
        play.begin(obs.ravel())
        while steps % 64 or time.process_time() - began < seconds:
            action = agent.act(obs)
            reward, terminated, truncated = play.step(action, obs.ravel(), next_obs.ravel())
            agent.learn(obs, action, scale(reward, terminated or truncated), next_obs, terminated, truncated)
            obs, next_obs, steps = next_obs, obs, steps + 1
            if play.over:
                play.begin(obs.ravel())
        return steps / (time.process_time() - began)
