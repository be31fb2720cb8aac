"""`format-1/` is a run folder as the first release wrote it. Every later release must open it, unchanged."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from streamrl import load_final, user_code
from streamrl.cli.main import main
from streamrl.records import COLUMNS, RunFolder
from streamrl.spaces import load_space
from tests.trial.scripted import run

STATES = {
    "finished": "done",
    "batched": "done",
    "exploded": "diverged",
    "stopped": "interrupted",
    "waiting": "pending",
}


@pytest.fixture
def folder(tmp_path):
    return RunFolder.open(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "run"))


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_every_record_table_and_final_network_is_read(folder, capsys):
    assert main(["status", str(folder.path), "--json"]) == 0
    assert {t["variant"]: t["state"] for t in json.loads(capsys.readouterr().out)["trials"]} == STATES

    tables = list(folder.path.glob("trials/*/*.csv"))
    assert {path.stem for path in tables} == set(COLUMNS)
    for path in tables:
        read = folder.trial(path.parent.name).table(path.stem)
        for column in COLUMNS[path.stem]:
            stored = [float(row[column] or "nan") for row in rows(path)]
            assert read[column].tolist() == pytest.approx(stored, rel=0, abs=0, nan_ok=True)
    for record in (record for record in folder.trials() if record.finished):
        final = load_final(record.path)
        assert final["config"] == record.config and final["network"]

    assert main(["export", str(folder.path)]) == 0
    episodes = sum(len(rows(path)) for path in tables if path.stem == "episodes")
    assert len(capsys.readouterr().out.splitlines()) == 1 + episodes


def test_its_space_names_the_same_trials_and_they_carry_on(folder):
    user_code.search(folder.code)
    specs = load_space(*folder.path.glob("spaces/*")).trials(folder.defaults)
    before = {record.id: (record, record.csv("episodes")) for record in folder.trials()}
    assert {spec.id for spec in specs} == before.keys()

    for spec in specs:
        (old, episodes), new = before[spec.id], run(folder, spec)
        assert new.finished and new.csv("episodes").startswith(episodes)
        added = [(attempt["step"], attempt["exact"]) for attempt in new.attempts[len(old.attempts) :]]
        assert added == ([] if old.finished else [(old.checkpoint_step, True)])
