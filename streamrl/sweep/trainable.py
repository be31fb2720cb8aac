"""A Tune trainable for every agent, for use in your own `tune.Tuner`."""

import math
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Any

from ray import tune

from streamrl.errors import BadInput
from streamrl.records import Busy, RunFolder
from streamrl.spaces import TrialSpec, resolve
from streamrl.sweep.connection import live_nodes
from streamrl.sweep.resources import Packing, Resources, placement
from streamrl.trial.loop import Trial


class Trainable(tune.Trainable):
    """Its config is a trial's settings, and `out`, the run folder that keeps its records and checkpoints.

    It reports each window of telemetry, with `score`: the mean return of the latest window that had an
    episode. A trial that a scheduler stops is checkpointed, and any later Tuner or sweep carries it on.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        request = Packing(list(live_nodes().values())).request(_locate(config)[1].config)
        return tune.PlacementGroupFactory([request.to_ray()])

    def setup(self, config: dict[str, Any]) -> None:
        self._stack = ExitStack()
        self._trial: Trial | None = None
        self._reported = 0  # the last step that Tune was told of
        self._results = self._run(*_locate(config))

    def step(self) -> dict[str, Any]:
        try:
            result = next(self._results)
        except BaseException:
            with self._stack:  # hands the error to the trial, which records it
                raise
        self._reported = result["step"]
        return result

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, int]:
        if self._trial and not self._trial.finished:
            self._trial.checkpoint()
        return {"reported": self._reported}

    def load_checkpoint(self, checkpoint: Any) -> None:
        self._reported = checkpoint["reported"]

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._stack.close()

    def _run(self, folder: RunFolder, spec: TrialSpec) -> Iterator[dict[str, Any]]:
        while self._trial is None:
            try:
                self._trial = self._stack.enter_context(open_trial(self, RunFolder.create(folder.path), spec))
            except Busy:
                time.sleep(1)
        trial, score = self._trial, math.nan
        # What the folder already holds is reported first, so a scheduler sees the same history every time.
        windows = deque(trial.record.table("telemetry").to_dict("records"))
        while windows or not trial.finished:
            if not windows:
                windows += filter(None, [trial.advance()])
                continue
            window = windows.popleft()
            while window["step"] >= int(spec.config["steps"]) and not trial.finished:
                trial.advance()  # the last evaluation
            done = trial.finished and not windows
            state = trial.record.state if done else "running"
            score = window["mean_return"] if window["episodes"] else score
            if window["step"] > self._reported or done:
                yield (
                    window
                    | {"score": math.nan if state == "diverged" else score}
                    | {"id": spec.id, "state": state, "done": done}
                )


def open_trial(trainable: tune.Trainable, folder: RunFolder, spec: TrialSpec) -> Trial:
    """The trial, held to the cores and GPU that Tune gave the trainable."""
    assert trainable.trial_resources is not None
    granted = Resources.from_ray(trainable.trial_resources.required_resources)
    return Trial(folder, spec, placement(spec.config, granted))


def _locate(config: dict[str, Any]) -> tuple[RunFolder, TrialSpec]:
    settings = dict(config)
    if "out" not in settings:
        raise BadInput("the config needs `out`, the run folder")
    with chdir(os.environ.get("TUNE_ORIG_WORKING_DIR", Path.cwd())):  # Tune moves workers elsewhere
        folder = RunFolder.preview(settings.pop("out"))
        return folder, resolve(settings, folder.defaults)
