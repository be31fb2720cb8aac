"""The training loop. Opening a trial resumes it from whatever its folder holds."""

import sys
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from time import perf_counter
from types import TracebackType
from typing import Self, cast

from streamrl import user_code
from streamrl.envs.families import family_of
from streamrl.envs.random_policy import random_return_in
from streamrl.errors import BadInput
from streamrl.records import Busy, RunFolder, TrialRecord, archive
from streamrl.settings import Config
from streamrl.spaces import TrialSpec, task_of, typed
from streamrl.trial import checkpoints, longer
from streamrl.trial.checkpoints import Checkpoint
from streamrl.trial.history import History, Totals
from streamrl.trial.learner import evaluate, make_learner
from streamrl.trial.provenance import new_attempt
from streamrl.trial.resuming import begin

SLICE_SECONDS = 0.1  # of training between checks of the clock and of stop requests
PUBLISH_SECONDS = 2.0  # between updates of the tables and the record
LONG_EVALUATION_SECONDS = 10.0  # a stop request can't wait for a longer one, so a checkpoint goes first
PROFILES = 20  # per run


class Trial:
    """Within `with`, call `advance` until `finished` or `paused`. Leaving checkpoints; an error is recorded.

    `placement` is the `device` and `threads` that a scheduler granted. It trains no further than `until`.
    """

    _saved: tuple[int, bool] | None  # the last checkpoint's step, and whether an evaluation was due
    _published: tuple[float, int]  # the time and the step of the record's last update

    def __init__(
        self, folder: RunFolder, spec: TrialSpec, placement: Config | None = None, until: int | None = None
    ) -> None:
        self._folder = folder
        self._spec = spec
        self._config = spec.config | (placement or {})
        self._until = until or sys.maxsize
        self._slice_steps = 1
        self._evaluation_seconds = 0.0
        self._evaluation_due = False

    def __enter__(self) -> Self:
        user_code.search(self._folder.code)
        self._stack = ExitStack()
        with self._stack:
            self._writer = self._stack.enter_context(self._folder.writer(self._spec))
            self._stack.push(self._record_failure)
            if not self.finished and not self._recover_final():
                self._resume()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is not None:  # the learner may be half way through a step, so its state is not saved
            self._stack.__exit__(kind, error, trace)
            return
        with self._stack:
            if not self.finished:
                self.checkpoint()
                self._writer.update(state="interrupted")

    @property
    def record(self) -> TrialRecord:
        return self._writer.record

    @property
    def finished(self) -> bool:
        return self.record.finished

    @property
    def paused(self) -> bool:
        """Whether it has reached `until`, and played any evaluation that was due there."""
        return not self.finished and self.step >= self._until and not self._evaluation_due and not self._ended

    @property
    def step(self) -> int:
        return self.record.step if self.finished else self._learner.step

    def advance(self) -> dict[str, float] | None:
        """Does a short slice of training, or one evaluation. Gives the telemetry of a window that ends."""
        if self.paused:
            return None
        expected = self._evaluation_seconds if self._evaluation_due else SLICE_SECONDS
        overdue = perf_counter() + expected - self._saved_at > self._settings.checkpoint_seconds
        if overdue or expected > LONG_EVALUATION_SECONDS:
            self.checkpoint()
        window = None
        if self._evaluation_due:
            self._evaluate()
        elif not self._ended:
            window = self._train()
        if self._ended and not self._evaluation_due:
            window = self._finish() or window
        elif perf_counter() - self._published[0] > PUBLISH_SECONDS:
            self._writer.update(**self._progress())
        return window

    def checkpoint(self) -> None:
        step = self._learner.step
        if self._saved != (step, self._evaluation_due):
            progress = self._progress()
            archive.save(checkpoints.path_for(self._writer.path, step), self._state(progress))
            self._writer.commit(**progress)
            self._saved = (step, self._evaluation_due)
        self._saved_at = perf_counter()

    @property
    def _ended(self) -> bool:
        return self._learner.diverged or self._learner.step >= self._settings.steps

    def _train(self) -> dict[str, float] | None:
        settings, start = self._settings, self._learner.step
        steps = settings.steps
        periods = (settings.log_every, -(-steps // PROFILES), settings.eval_every or steps + 1)
        log_at, profile_at, evaluate_at = ((start // period + 1) * period for period in periods)
        goal = min(start + self._slice_steps, log_at, profile_at, evaluate_at, steps, self._until)
        with self._random:
            began = perf_counter()
            episodes = self._learner.advance(goal)
            seconds, step = perf_counter() - began, self._learner.step
        self._slice_steps = 1 + int(min(2 * self._slice_steps, (step - start) * SLICE_SECONDS / seconds))

        self._history.add_episodes(episodes, step - start, seconds)
        if step >= profile_at:
            self._history.add_profile()
        self._evaluation_due = min(step, steps) >= evaluate_at and not self._learner.diverged
        return self._history.add_telemetry() if step >= log_at else None

    def _evaluate(self) -> None:
        began, settings = perf_counter(), self._settings
        self._history.add_evaluation(evaluate(self._learner, settings.seed, settings.eval_episodes))
        self._evaluation_seconds = perf_counter() - began
        self._evaluation_due = False

    def _progress(self) -> dict[str, object]:
        """Writes the rows so far, and gives the record's fields that follow them."""
        self._history.flush()
        (then, start), now, step = self._published, perf_counter(), self._learner.step
        self._published = (now, step)
        speed = round((step - start) / (now - then), 1) if step > start else self.record.steps_per_second
        return {"step": step, "steps_per_second": speed, "attempt_seconds": round(now - self._began, 1)}

    def _copies(self, changes: Mapping[str, object]) -> dict[str, object]:
        """Of the record and of the tables' ends, from which damaged ones are repaired."""
        return {"record": {**self.record.to_json(), **changes}, "tables": self._writer.snapshot()}

    def _state(self, progress: Mapping[str, object]) -> Checkpoint:
        self._writer.lock.check()
        for old in checkpoints.newest_first(self._writer.path)[1:]:  # a learner keeps only two restorable
            old.unlink()
        state = self._copies(progress) | {
            "learner": self._learner.state(),
            "random": self._random.state(),
            "window": asdict(self._history.window),
            "evaluation_due": self._evaluation_due,
        }
        return cast(Checkpoint, state)

    def _finish(self) -> dict[str, float] | None:
        learner = self._learner
        is_of_use = not self._settings.follows_steps() or longer.has_a_past(self._config)
        if is_of_use and not learner.diverged and learner.exact:
            # Before the last window is cut short, as a longer run wouldn't cut it.
            longer.keep_end(self._folder, self.record, self._state(self._progress()))
        self._history.add_profile()  # of any periods since the last
        window = self._history.add_telemetry() if self._history.window.seconds else None
        ending = self._progress() | {"state": "diverged" if learner.diverged else "done"}
        task = task_of(self._config)
        if learner.diverged and not family_of(task.env).reference(task):  # it now scores as a random policy
            with suppress(Exception):  # the environment may be what broke
                ending["random_return"] = random_return_in(self._config)
        self._writer.lock.check()
        archive.save(self._writer.path / archive.FINAL, {**learner.final(), **self._copies(ending)})
        checkpoints.drop_all(self._writer.path)
        self._writer.commit(**ending)
        return window

    def _recover_final(self) -> bool:
        """Ends a trial that was killed while it finished, or whose files have since been damaged."""
        final = cast(archive.Final | None, archive.load(self._writer.path / archive.FINAL))
        if final is None or not self._writer.can_rewind(final["tables"]):
            return False
        self._writer.rewind(final["tables"])
        checkpoints.drop_all(self._writer.path)
        self._writer.commit(**final["record"])
        return True

    def _resume(self) -> None:
        writer = self._writer
        beginning = begin(self._folder, self._spec, writer, self._config, make_learner, self._until)
        self._learner, self._random, saved = beginning.learner, beginning.random, beginning.saved
        self._stack.callback(self._learner.close)
        self._settings = settings = typed(self._config)
        step, earlier = self._learner.step, saved["record"]["attempts"] if saved else []
        attempt = new_attempt(self._config, step, beginning.exact)
        self._evaluation_due = bool(saved and saved["evaluation_due"])
        self._saved = (step, self._evaluation_due)
        if shorter := beginning.shorter:
            self._evaluation_due, self._saved = longer.owes_evaluation(shorter, settings.eval_every), None
        attempts = [*(earlier if shorter else self.record.attempts or earlier), attempt]
        writer.rewind(saved["tables"] if saved else {})
        cleared: dict[str, object] = {"error": None, "cause": None, "attempt_seconds": 0}
        cleared |= (
            {"continued_from": [shorter.id, step]} if shorter else {} if saved else {"continued_from": None}
        )
        writer.commit(
            state="running", step=step, protocol=self._learner.protocol, attempts=attempts, **cleared
        )
        self._history = History(
            writer, self._learner, settings, Totals(**saved["window"]) if saved else Totals()
        )
        self._began = self._saved_at = perf_counter()
        self._published = (self._began, step)

    def _record_failure(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, Exception) and not self.finished:
            with suppress(OSError, Busy):  # a full disk or a lost lock may be the failure itself
                self._writer.update(state="failed", error=describe(error))


def describe(error: Exception) -> str:
    """The cause on the first line; then the traceback, if it may be a bug."""
    if isinstance(error, BadInput):
        return str(error)
    return f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"
