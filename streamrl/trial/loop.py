"""The training loop. Opening a trial resumes it from whatever its folder holds."""

import math
import traceback
from contextlib import ExitStack, suppress
from dataclasses import asdict
from time import perf_counter
from types import TracebackType
from typing import Any, Self

from streamrl import user_code
from streamrl.errors import BadInput
from streamrl.records import Busy, RunFolder, TrialRecord
from streamrl.settings import Config
from streamrl.spaces import TrialSpec
from streamrl.trial import checkpoints
from streamrl.trial.history import History, Window
from streamrl.trial.learner import make_learner
from streamrl.trial.provenance import new_attempt

SLICE_SECONDS = 0.1  # of training between looks at the clock and at stop requests
PUBLISH_SECONDS = 2.0  # between updates of the tables and the record
LONG_EVALUATION_SECONDS = 10.0  # a stop request can't wait for a longer one, so a checkpoint goes first
PROFILES = 20  # per run


class Trial:
    """Within `with`, call `advance` until `finished`. Leaving earlier checkpoints; an error is recorded.

    `placement` is the `device` and `threads` that a scheduler granted.
    """

    _saved: tuple[int, bool]  # the last checkpoint's step, and whether an evaluation was due
    _published: tuple[float, int]  # the time and the step of the record's last update

    def __init__(
        self, folder: RunFolder, spec: TrialSpec, placement: Config | None = None, until: int | None = None
    ) -> None:
        self._folder = folder
        self._spec = spec
        self._config: dict[str, Any] = spec.config | (placement or {})
        self._until = until or math.inf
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

    def __exit__(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> None:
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
        overdue = perf_counter() + expected - self._saved_at > self._config["checkpoint_seconds"]
        if overdue or expected > LONG_EVALUATION_SECONDS:
            self.checkpoint()
        window = None
        if self._evaluation_due:
            self._evaluate()
        else:
            window = self._train()
        if self._ended and not self._evaluation_due:
            self._finish()
        elif perf_counter() - self._published[0] > PUBLISH_SECONDS:
            self._writer.update(**self._progress())
        return window

    def checkpoint(self) -> None:
        step, path = self._learner.step, self._writer.path
        if self._saved != (step, self._evaluation_due):
            progress = self._progress()
            self._writer.lock.check()
            for old in checkpoints.newest_first(path)[1:]:
                old.unlink()
            content = self._kept(progress) | {
                "learner": self._learner.state(),
                "window": asdict(self._history.window),
                "evaluation_due": self._evaluation_due,
            }
            checkpoints.save(checkpoints.path_for(path, step), content)
            self._writer.commit(**progress)
            self._saved = (step, self._evaluation_due)
        self._saved_at = perf_counter()

    @property
    def _ended(self) -> bool:
        return self._learner.diverged or self._learner.step >= self._config["steps"]

    def _train(self) -> dict[str, float] | None:
        steps, start = self._config["steps"], self._learner.step
        periods = (self._config["log_every"], -(-steps // PROFILES), self._config["eval_every"] or steps + 1)
        log_at, profile_at, evaluate_at = ((start // period + 1) * period for period in periods)
        began = perf_counter()
        episodes = self._learner.advance(
            min(start + self._slice_steps, log_at, profile_at, evaluate_at, steps, self._until)
        )
        seconds, step = perf_counter() - began, self._learner.step
        self._slice_steps = 1 + int(min(2 * self._slice_steps, (step - start) * SLICE_SECONDS / seconds))

        self._history.add_episodes(episodes, step - start, seconds)
        if step >= profile_at or self._ended:
            self._history.add_profile()
        self._evaluation_due = min(step, steps) >= evaluate_at and not self._learner.diverged
        return self._history.add_telemetry() if step >= log_at or self._ended else None

    def _evaluate(self) -> None:
        began = perf_counter()
        self._history.add_evaluation(self._learner.evaluate(self._config["eval_episodes"]))
        self._evaluation_seconds = perf_counter() - began
        self._evaluation_due = False

    def _progress(self) -> dict[str, Any]:
        """Writes the rows so far, and gives the record's fields that follow them."""
        self._history.flush()
        (then, start), now, step = self._published, perf_counter(), self._learner.step
        self._published = (now, step)
        speed = round((step - start) / (now - then), 1) if step > start else self.record.steps_per_second
        return {"step": step, "steps_per_second": speed}

    def _kept(self, changes: dict[str, Any]) -> dict[str, Any]:
        """Copies of the record and of the tables' ends, from which damaged ones are mended."""
        return {"record": self.record.to_json() | changes, "tables": self._writer.snapshot()}

    def _finish(self) -> None:
        ending = self._progress() | {"state": "diverged" if self._learner.diverged else "done"}
        self._writer.lock.check()
        checkpoints.save(self._writer.path / checkpoints.FINAL, self._learner.final() | self._kept(ending))
        checkpoints.drop_all(self._writer.path)
        self._writer.commit(**ending)

    def _recover_final(self) -> bool:
        """Ends a trial that was killed while it finished, or whose files have since been damaged."""
        final = checkpoints.load(self._writer.path / checkpoints.FINAL)
        if final is None or not self._writer.can_rewind(final["tables"]):
            return False
        self._writer.rewind(final["tables"])
        checkpoints.drop_all(self._writer.path)
        self._writer.commit(**final["record"])
        return True

    def _resume(self) -> None:
        """Starts from the newest checkpoint that is whole, or else from step 0."""
        writer, scratch = self._writer, self._writer.path / checkpoints.SCRATCH
        for path in checkpoints.newest_first(writer.path):
            saved = checkpoints.load(path)
            if saved is not None and writer.can_rewind(saved["tables"]):
                with suppress(EOFError), ExitStack() as stack:
                    self._learner = make_learner(self._config, scratch)
                    stack.callback(self._learner.close)
                    exact = self._learner.restore(saved["learner"])
                    self._stack.enter_context(stack.pop_all())
                    break
            path.unlink()
        else:
            checkpoints.drop_all(writer.path)
            saved = {"tables": {}, "window": {}, "evaluation_due": False, "record": {"attempts": []}}
            self._learner, exact = make_learner(self._config, scratch), True
            self._stack.callback(self._learner.close)

        step = self._learner.step
        attempts = [*(self.record.attempts or saved["record"]["attempts"]), new_attempt(step, exact)]
        writer.rewind(saved["tables"])
        writer.commit(
            state="running", step=step, error=None, protocol=self._learner.protocol, attempts=attempts
        )
        self._history = History(writer, self._learner, Window(**saved["window"]))
        self._evaluation_due = saved["evaluation_due"]
        self._saved, self._saved_at = (step, self._evaluation_due), perf_counter()
        self._published = (perf_counter(), step)

    def _record_failure(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, Exception) and not self.finished:
            with suppress(OSError, Busy):  # a full disk or a lost lock may be the failure itself
                self._writer.update(state="failed", error=describe(error))


def describe(error: Exception) -> str:
    """The cause on the first line; then the traceback, if it may be a bug."""
    if isinstance(error, BadInput):
        return str(error)
    return f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"
