"""Runs a queue on Ray Tune: a searcher feeds it the jobs, and a scheduler hears how each has ended."""

import logging
import os
import pickle
import signal
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from streamrl.sweep.environment import TUNE
from streamrl.sweep.failures import Failure
from streamrl.sweep.job import Job
from streamrl.sweep.supervisor import Supervisor
from streamrl.sweep.trainable import Result, Trainable

if TYPE_CHECKING:
    from ray.tune.execution.tune_controller import TuneController


class _Unsaved:
    """Tune pickles its searcher and scheduler, but the run folder is the only state."""

    def __getstate__(self) -> dict[str, object]:
        return {}


class _Feed(_Unsaved, tune.search.Searcher):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__()
        self._supervisor = supervisor
        self._on_usr1 = signal.getsignal(signal.SIGUSR1)

    def suggest(self, trial_id: str) -> dict[str, Job] | str | None:  # type: ignore[override]
        """Tune asks at every turn of its loop."""
        signal.signal(signal.SIGUSR1, self._on_usr1)  # Tune's own would end the run with nothing saved
        if job := self._supervisor.next_job():
            return {"job": job}
        return self.FINISHED if self._supervisor.is_over() else None

    def on_trial_complete(self, trial_id: str, result: Result | None = None, error: bool = False) -> None:
        """Left to the scheduler, which alone learns why a worker died."""


class _Scheduler(_Unsaved, tune.schedulers.FIFOScheduler):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__()
        self._supervisor = supervisor
        self._unstarted: set[TuneTrial] = set()

    def on_trial_add(self, tune_controller: TuneController, trial: TuneTrial) -> None:
        self._unstarted.add(trial)

    def choose_trial_to_run(self, tune_controller: TuneController) -> None:
        """Tune starts them all by itself. This takes back those that would wait in vain."""
        self._unstarted = {trial for trial in self._unstarted if trial.status == TuneTrial.PENDING}
        for trial in list(self._unstarted):
            # Tune can't sum up a trial that is stopped before it has given it a folder.
            if trial.relative_logdir and self._supervisor.waits_in_vain(trial.config["job"]):
                tune_controller.stop_trial(trial)

    def on_trial_remove(self, tune_controller: TuneController, trial: TuneTrial) -> None:
        self._supervisor.ended(trial.config["job"])

    def on_trial_result(self, tune_controller: TuneController, trial: TuneTrial, result: Result) -> str:
        self._supervisor.started(trial.config["job"], result["worker"])  # type: ignore[arg-type]
        return self.CONTINUE

    def on_trial_complete(self, tune_controller: TuneController, trial: TuneTrial, result: Result) -> None:
        unseen = result["unclaimed"] and not self._supervisor.stopping
        failure = Failure("error", f"{result['hostname']} doesn't see the run folder at the driver's path")
        self._supervisor.ended(trial.config["job"], failure if unseen else None, bool(result["paused"]))

    def on_trial_error(self, tune_controller: TuneController, trial: TuneTrial) -> None:
        text, pickled = Path(trial.error_file), trial.pickled_error_file
        error = pickle.loads(Path(pickled).read_bytes()) if pickled else RuntimeError(text.read_text())
        text.unlink()  # Tune would append to it
        self._supervisor.failed(trial.config["job"], error)


def run(supervisor: Supervisor, temp: Path) -> None:
    """Returns once nothing is left to do, or every trial has checkpointed after a stop."""
    os.environ.update(TUNE)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # trials' errors are in their records
    tuner = tune.Tuner(
        Trainable,
        tune_config=tune.TuneConfig(
            search_alg=_Feed(supervisor),
            scheduler=_Scheduler(supervisor),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.config["job"].spec.id,
            trial_dirname_creator=lambda trial: "trials",  # they keep nothing there, so one does for all
        ),
        run_config=tune.RunConfig(
            storage_path=str(temp / "tune"),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        # Ray prints a page of guesses whenever a worker dies. The record has the cause.
        with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            tuner.fit()
    finally:
        supervisor.queue.claims.release_all()
    if supervisor.error:
        raise supervisor.error
