"""Feeds Tune the trials that a folder lacks, until all have ended or a stop is asked for."""

import logging
import os
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.experimental import internal_kv
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.progress_reporter import TrialProgressCallback

from streamrl.records import Busy, RunFolder
from streamrl.spaces import TrialSpec
from streamrl.sweep.connection import live_nodes
from streamrl.sweep.environment import TUNE
from streamrl.sweep.queue import Queue
from streamrl.sweep.resources import Resources
from streamrl.sweep.trainable import open_trial
from streamrl.trial.loop import describe
from streamrl.trial.signals import STOP_SIGNALS, stop_on_signals

POLL_SECONDS = 0.5
ENDED_TRIALS_KEPT = 50


class SweepTrainable(tune.Trainable):
    """Runs a resolved trial to its end in one Tune step. The driver reads progress from the run folder."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["job"].request.to_ray()])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        spec: TrialSpec = self.config["job"].spec
        if internal_kv._internal_kv_exists(_stop_key()):  # it waited for a worker until after the stop
            return {"done": True, "failure": None}
        asked = time.monotonic()
        with stop_on_signals() as signalled:
            mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            try:
                with open_trial(self, RunFolder.open(self.config["out"]), spec) as trial:
                    while not trial.finished and not signalled():
                        if time.monotonic() - asked > POLL_SECONDS:
                            if internal_kv._internal_kv_exists(_stop_key()):
                                break
                            asked = time.monotonic()
                        trial.advance()
            except Busy:
                pass  # the queue waits for the other writer
            except Exception as error:
                return {"done": True, "failure": describe(error)}
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return {"done": True, "failure": None}


class _Feed(tune.search.Searcher):
    def __init__(self, queue: Queue, out: Path) -> None:
        super().__init__()
        self.stopping = False
        self._queue = queue
        self._out = out

    def suggest(self, trial_id: str) -> Any:
        if self.stopping or not self._queue.requests:
            return self.FINISHED
        job = self._queue.take()
        return job and {"out": str(self._out), "job": job}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """`_Settle` does this, since only a callback learns why a worker died."""

    def get_state(self) -> dict:
        return {}


class _Settle(TrialProgressCallback):
    """Takes the place of Tune's own progress callback, which would hold on to every trial."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def log_result(self, *_: Any, **__: Any) -> None:
        pass

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        self._queue.settle(trial.config["job"].spec.id, trial.last_result["failure"])

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        error = f"its worker died, perhaps for want of memory\n\n{trial.get_error()}"
        self._queue.settle(trial.config["job"].spec.id, error)


class _Scheduler(tune.schedulers.FIFOScheduler):
    """Lets go of the trials that Tune would hold on to."""

    def __init__(self, feed: _Feed) -> None:
        super().__init__()
        self._feed = feed

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        controller = tune_controller._tune_controller
        # The rest may be waiting for a lost node, or for cores that another job holds.
        if self._feed.stopping and not controller._running_trials:
            controller.request_stop_experiment()
        # Tune keeps each ended trial, at 50 KB and three folders apiece, and searches them at every step.
        if len(controller._stopped_trials) + len(controller._failed_trials) > ENDED_TRIALS_KEPT:
            ended = controller._stopped_trials | controller._failed_trials
            controller._trials[:] = [trial for trial in controller._trials if trial not in ended]
            for kept in (controller._stopped_trials, controller._failed_trials, controller._trials_to_cache):
                kept -= ended
            for trial in ended:
                for folder in (trial.path, trial.local_path, trial.storage.trial_working_directory):
                    shutil.rmtree(folder, ignore_errors=True)
        return super().choose_trial_to_run(tune_controller)


def run_queue(
    queue: Queue, out: Path, temp: Path, stop: Callable[[], bool], show: Callable[[], None]
) -> None:
    """Returns once every trial has ended, or has checkpointed after `stop` or the loss of its only node."""
    os.environ.update(TUNE)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # trials' errors are in their records
    feed = _Feed(queue, out)
    tuner = tune.Tuner(
        SweepTrainable,
        tune_config=tune.TuneConfig(
            search_alg=feed,
            scheduler=_Scheduler(feed),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.config["job"].spec.id,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            storage_path=str(temp / "tune"),
            verbose=0,
            callbacks=[_Settle(queue)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    # To count callbacks for its usage statistics, even when they are off, Tune imports wandb and MLflow.
    fit = mock.patch("ray.air._internal.usage.tag_callbacks", lambda callbacks: None)(tuner.fit)
    fitting = _in_background(fit)  # off the main thread, Tune leaves the signals alone
    while True:
        nodes = list(live_nodes().values())
        queue.capacity = sum(nodes, Resources())
        if not feed.stopping and (stop() or _stranded(queue.requests, nodes)):
            internal_kv._internal_kv_put(_stop_key(), b"")
            feed.stopping = True
        show()
        if wait([fitting], POLL_SECONDS).done:
            fitting.result()
            return


def _stop_key() -> str:
    """Tune can't interrupt a step, and kills a worker that is slow to save, so workers look for this key."""
    return f"streamrl-stop-{ray.get_runtime_context().get_job_id()}"


def _stranded(requests: Sequence[Resources], nodes: Sequence[Resources]) -> bool:
    return bool(requests) and not any(request.fits(node) for request in requests for node in nodes)


def _in_background(function: Callable[[], Any]) -> Future:
    """On a daemon thread, unlike an executor's, so that a second Ctrl-C needn't wait for it."""
    future: Future = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=call, daemon=True).start()
    return future
