"""Where a trial begins: at its newest whole checkpoint, at the end of a shorter trial, or at step 0."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.records import RunFolder, TrialRecord, TrialWriter, starts
from streamrl.records.spec import TrialSpec
from streamrl.seeds import GlobalRandom
from streamrl.settings import Config
from streamrl.trial import checkpoints, longer
from streamrl.trial.checkpoints import Checkpoint
from streamrl.trial.learner import Learner, prepare

type Maker = Callable[[Config, Path], Learner]


@dataclass(frozen=True)
class Beginning:
    learner: Learner
    random: GlobalRandom
    saved: Checkpoint | None = None
    exact: bool = True
    shorter: TrialRecord | None = None


def begin(
    folder: RunFolder, spec: TrialSpec, writer: TrialWriter, config: Config, make: Maker, until: int
) -> Beginning:
    def restored(saved: Checkpoint | None, shorter: TrialRecord | None = None) -> Beginning | None:
        if saved is None or not writer.can_rewind(saved["tables"]):
            return None
        random = prepare(config)
        with suppress(EOFError), ExitStack() as stack:
            with random:
                learner = make(config, writer.path / checkpoints.SCRATCH)
                stack.callback(learner.close)
                exact = learner.restore(saved["learner"])
            random.restore(saved.get("random", random.state()))
            if exact or not shorter:
                stack.pop_all()
                return Beginning(learner, random, saved, exact, shorter)
        return None

    for path in checkpoints.newest_first(writer.path):
        if beginning := restored(checkpoints.load(path)):
            return beginning
        path.unlink()
    checkpoints.drop_all(writer.path)
    if shorter := longer.shorter_trial(folder, spec, until):
        if beginning := restored(longer.borrow(shorter, writer.path), shorter):
            return beginning
        checkpoints.drop_all(writer.path)
    return from_step_0(config, writer.path / checkpoints.SCRATCH, make)


def from_step_0(config: Config, scratch: Path, make: Maker) -> Beginning:
    with prepare(config) as random, ExitStack() as stack:
        learner = make(config, scratch)
        stack.callback(learner.close)
        if "start_from" in config:
            source = str(config["start_from"])
            try:
                learner.start_from(starts.load(source))
            except BadInput as error:
                raise BadInput(f"can't start_from trial {source.partition('@')[0]}: {error}") from error
        stack.pop_all()
    return Beginning(learner, random)
