import pytest

from streamrl.records import RunFolder
from streamrl.trial import loop
from tests.trial.scripted import Scripted


@pytest.fixture
def learner(monkeypatch):
    """The class of the trials' learners, for a test to change."""
    kind = type("Learner", (Scripted,), {})
    monkeypatch.setattr(loop, "make_learner", kind)
    return kind


@pytest.fixture
def folder(tmp_path, learner):
    return RunFolder.create(tmp_path / "run")
