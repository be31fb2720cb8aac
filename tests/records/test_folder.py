import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from streamrl import BadInput
from streamrl.records import RunFolder
from streamrl.spaces import resolve

SPEC = resolve({"agent": "stream_q", "env": "minatar/breakout"})


@pytest.fixture
def folder(tmp_path):
    return RunFolder.create(tmp_path / "run")


@pytest.mark.parametrize("name", ["thesis.tex", ".git"])
def test_a_folder_that_holds_something_else_is_refused_and_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(BadInput, match=name):
        RunFolder.create(tmp_path)
    with pytest.raises(BadInput, match="is a file"):
        RunFolder.create(tmp_path / name)
    with pytest.raises(BadInput, match="can't write"):
        RunFolder.create(tmp_path / name / "below")
    with pytest.raises(BadInput, match="not a run folder"):
        RunFolder.open(tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_a_folder_keeps_the_defaults_that_it_began_with(folder):
    folder.add([replace(SPEC, pins={"stream_q": {"minatar": {"lr": 0.125}}})])
    later = RunFolder.create(folder.path)
    later.add([SPEC])
    assert resolve({"agent": "stream_q", "env": "minatar/asterix"}, later.defaults).config["lr"] == 0.125


def test_a_later_format_is_refused(folder):
    (folder.path / "streamrl.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(BadInput, match="format 2"):
        RunFolder.create(folder.path)


@pytest.mark.parametrize("name", ["streamrl.json", f"trials/{SPEC.id}/settings.json"])
def test_damage_is_named_to_readers_and_mended_by_writers(folder, name):
    folder.add([SPEC])
    os.truncate(folder.path / name, 30)
    with pytest.raises(BadInput, match="damaged"):
        RunFolder.open(folder.path).trials()
    RunFolder.create(folder.path).add([SPEC])
    [record] = RunFolder.open(folder.path).trials()
    assert (record.state, record.config) == ("pending", SPEC.config)


def test_a_backup_beside_a_trial_is_no_second_trial(folder):
    folder.add([SPEC])
    path = folder.trial(SPEC.id).path
    shutil.copytree(path, path.with_suffix(".old"))
    assert [record.path for record in folder.trials()] == [path]


@pytest.mark.parametrize("method", [RunFolder.open, RunFolder.create])
def test_a_missing_slash_after_the_tilde_is_bad_input(method):
    with pytest.raises(BadInput, match="~runs/a"):
        method("~runs/a")


def test_numbers_come_back_to_the_last_bit(folder):
    rng = np.random.default_rng(0)
    scores = [*rng.normal(size=200) * 10.0 ** rng.integers(-300, 300, 200), np.nan, np.inf]
    with folder.writer(SPEC) as writer:
        writer.append("episodes", [(step, score, 1) for step, score in enumerate(scores)])
    np.testing.assert_array_equal(folder.trial(SPEC.id).table("episodes")["return"], scores)


@pytest.mark.parametrize("torn", [b"2,1", b"\0\0\0\n"])
def test_a_torn_row_is_not_read(folder, torn):
    with folder.writer(SPEC) as writer:
        writer.append("episodes", [(1, 5.0, 1)])
    with (writer.path / "episodes.csv").open("ab") as file:
        file.write(torn)
    assert folder.trial(SPEC.id).table("episodes").to_numpy().tolist() == [[1, 5, 1]]


def test_an_empty_table_has_its_columns(folder):
    folder.add([SPEC])
    table = folder.trial(SPEC.id).table("evaluations")
    assert table.empty and list(table) == ["step", "episode", "return"]
