"""The Tune trainable for every agent: `streamrl sweep` runs it, and so can a `tune.Tuner` of your own."""

import ctypes
import faulthandler
import math
import os
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import ray
from ray import tune

from streamrl import heartbeat
from streamrl.errors import BadInput
from streamrl.records import Busy, RunFolder
from streamrl.records.files import is_gone
from streamrl.records.record import SETTINGS
from streamrl.spaces import resolve
from streamrl.sweep import failures, output
from streamrl.sweep.connection import NODE_LABEL, live_nodes
from streamrl.sweep.job import Job, TrialError, Worker
from streamrl.sweep.resources import Packing, Resources, placement
from streamrl.sweep.watchdog import watchdog
from streamrl.trial.loop import Trial, describe
from streamrl.trial.signals import STOP_SIGNALS, stop_on_signals

type Result = dict[str, object]


class Trainable(tune.Trainable):
    """Its config is a trial's settings, and `out`, the run folder that keeps its records and checkpoints.

    It reports each window of telemetry, with `score`: the mean return of the latest window that had an
    episode, and at the end the report's score. A trial that a scheduler stops is checkpointed, and any later
    Tuner or sweep carries it on.

    A sweep's config is a `job` instead. That reports only its start and end, so no trial waits on the driver.
    """

    @classmethod
    def default_resource_request(cls, config: Mapping[str, object]) -> tune.PlacementGroupFactory:
        job = _job(config)
        if not job.claim:
            job = replace(job, request=Packing(list(live_nodes().values())).request(job.spec.config))
        where = job.node or (job.avoid and f"!in({','.join(sorted(job.avoid))})")
        selector = [{NODE_LABEL: where}] if where else None
        return tune.PlacementGroupFactory([job.request.to_ray()], bundle_label_selector=selector)

    def setup(self, config: Mapping[str, object]) -> None:
        faulthandler.enable(2, all_threads=False, c_stack=False)
        assert self.trial_resources is not None
        granted = Resources.from_ray(self.trial_resources.required_resources)
        self._job = replace(_job(config), request=granted)
        self._stack = ExitStack()
        self._trial: Trial | None = None
        self._reported = 0  # the last step that Tune was told of
        self._noted_bytes = granted.memory
        self._recalled = False
        self._results = self._start_and_end() if self._job.claim else self._windows()

    def step(self) -> Result:
        """An error ends the worker too, since one such as CUDA's can spoil a process for good."""
        result: Result = {}
        while not result:  # an empty one says that the trial has begun, and is held to its own limit
            seconds = self._job.stall_seconds(has_begun=self._trial is not None)
            with watchdog(seconds, self._step, lambda: self._recalled, self._look_around):
                try:
                    result = next(self._results)
                except BaseException:
                    with self._stack:  # hands the error to the trial, which records it
                        raise
        return result

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, int]:
        if self._trial and not self._trial.finished:
            self._trial.checkpoint()
        return {"reported": self._reported}

    def load_checkpoint(self, checkpoint: dict[str, int] | str | None) -> None:
        assert isinstance(checkpoint, dict)
        self._reported = checkpoint["reported"]

    def reset_config(self, new_config: Mapping[str, object]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._stack.close()

    def _open(self, folder: RunFolder) -> Trial:
        """The trial, held to the cores and GPU that Tune gave it."""
        job = self._job
        with ExitStack() as stack:
            stack.enter_context(output.captured(self._job.path))
            stack.push(_print_error)
            trial = stack.enter_context(
                Trial(folder, job.spec, placement(job.spec.config, job.request), job.until)
            )
            self._stack.enter_context(stack.pop_all())
        self._trial = trial
        return trial

    def _start_and_end(self) -> Iterator[Result]:
        node = ray.get_runtime_context().get_node_id()
        yield {"worker": Worker(node, os.getpid(), failures.oom_kills())}
        paused = False
        self._look_around()
        with stop_on_signals() as signalled, _hearing_signals():
            try:
                with suppress(Busy), self._stack:  # the queue waits for the other writer
                    if not self._recalled:  # as it may have been while it waited for a worker
                        trial = self._open(RunFolder.open(self._job.out))
                        yield {}
                        paused = self._train(trial, signalled)
            except Exception as error:
                raise TrialError(describe(error)) from None
        yield {"done": True, "paused": paused, "unclaimed": self._recalled and not self._trial}

    def _train(self, trial: Trial, signalled: Callable[[], bool]) -> bool:
        """Gives whether it has paused at its rung."""
        trim_at = time.monotonic() + 5
        while not (trial.finished or trial.paused or self._recalled or signalled()):
            trial.advance()
            heartbeat.beat()
            if time.monotonic() > trim_at and sys.platform == "linux":
                ctypes.CDLL(None).malloc_trim(0)  # gives back what importing and compiling have freed
                trim_at = math.inf
        return trial.paused

    def _windows(self) -> Iterator[Result]:
        from streamrl.analysis.returns import final_score

        spec, folder = self._job.spec, RunFolder.create(self._job.out)
        folder.add([spec])
        while self._trial is None:
            try:
                self._open(folder)
            except Busy:
                heartbeat.beat()
                time.sleep(1)
        yield {}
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
            score = final_score(trial.record).value if done else score
            if window["step"] > self._reported or done:
                self._reported = window["step"]
                yield window | {"score": score, "id": spec.id, "state": state, "done": done}

    def _step(self) -> int:
        return self._trial.step if self._trial else 0

    def _look_around(self) -> None:
        """On the watchdog's thread, so it goes on while the trial hangs."""
        if self._job.claim:
            self._recalled |= is_gone(self._job.claim) or is_gone(self._job.path / SETTINGS)
        if self._trial:
            output.trim(self._job.path)
        memory = psutil.Process().memory_info()
        held = memory.rss - getattr(memory, "shared", 0)  # libraries' pages count once for the node
        if held > 1.25 * self._noted_bytes > 0:
            self._noted_bytes = held
            with suppress(OSError):
                os.write(
                    2, f"{failures.MEMORY_NOTE.format(held >> 20, self._job.request.memory >> 20)}\n".encode()
                )


def _job(config: Mapping[str, object]) -> Job:
    if isinstance(job := config.get("job"), Job):
        return job
    settings = dict(config)
    if "out" not in settings:
        raise BadInput("the config needs `out`, the run folder")
    with chdir(os.environ.get("TUNE_ORIG_WORKING_DIR", Path.cwd())):  # Tune moves workers elsewhere
        folder = RunFolder.preview(str(settings.pop("out")))
        return Job(folder.path, resolve(settings, folder.defaults), Resources())


def _print_error(kind: object, error: BaseException | None, trace: object) -> None:
    if isinstance(error, Exception) and not isinstance(error, Busy):
        with suppress(OSError):
            traceback.print_exception(error)


@contextmanager
def _hearing_signals() -> Iterator[None]:
    """Workers inherit Ray's deafness to the stop signals."""
    before = signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
