"""`own-code/run` is what the first release made of the project around it. Its ids ignored imports."""

import shutil
from pathlib import Path

import pytest

from streamrl import user_code
from streamrl.records import RunFolder
from streamrl.spaces import load_space
from streamrl.trial.final import load_agent
from tests.trial.scripted import run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "own-code", tmp_path / "project"))
    folder = RunFolder.open("run")
    user_code.search(folder.code)
    return folder


def trials(folder, space="space.yaml"):
    return load_space(space).trials(RunFolder.open(folder.path).defaults)


def test_the_same_command_and_the_kept_space_name_the_same_trials(folder):
    ids = {record.id for record in folder.trials()}
    assert len(ids) == 8
    for space in ("space.yaml", *folder.path.glob("spaces/*")):
        assert {spec.id for spec in trials(folder, space)} == ids


def test_from_then_on_an_edit_to_an_import_makes_new_trials(folder):
    assert folder.add(trials(folder)) == []
    Path("scales.py").write_text("SCALE = 0.25")
    Path("poles.py").write_text(Path("poles.py").read_text().replace("30", "20"))
    new = folder.trials(folder.add(trials(folder)))
    assert sorted(record.variant for record in new) == ["module", "module", "rule", "rule"]


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["rule", "module", "adamw", "sgd"])
def test_a_stopped_trial_resumes_and_a_finished_one_plays(folder, variant):
    done, stopped = (spec for spec in trials(folder) if spec.variant == variant)
    before = folder.trial(stopped.id)
    episodes, after = before.csv("episodes"), run(folder, stopped)
    assert after.state == "done" and after.csv("episodes").startswith(episodes)
    assert [attempt["step"] for attempt in after.attempts] == [0, 128]
    telemetry = after.table("telemetry")
    assert telemetry["step"].tolist() == [64, 128, 192, 256]
    assert telemetry["weight_norm"].isna().tolist() == [True, True, False, False]

    assert len(run(folder, done).attempts) == 1
    assert min(load_agent(folder.trial(done.id).path).evaluate(2)) >= 8  # no pole falls sooner
