"""The digest that keeps the results of different training code apart."""

import json
import shutil

import pytest

from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.trial import algorithm


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Edits a copy of the package, which the digest then reads."""
    copy = shutil.copytree(algorithm.PACKAGE, tmp_path / "streamrl", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(algorithm, "PACKAGE", copy)

    def forget():
        algorithm._read.cache_clear()
        algorithm._digest.cache_clear()

    def replace(file, old, new):
        source = (copy / file).read_text()
        assert old in source
        (copy / file).write_text(source.replace(old, new, 1))
        forget()

    yield replace
    forget()


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("seeds.py", "EXPLORATION = 2", "EXPLORATION = 20", {"stream_q", "dqn"}),
        ("settings/base.py", "step / steps", "(step / steps) ** 2", {"stream_q", "dqn"}),
        ("engine/batched/replay.py", "\nclass ", "\nX = 1\nclass ", {"dqn"}),
        ("agents/qrc.py", "\nclass ", "\nX = 1\nclass ", set()),
        ("agents/table.py", '"qrc":', '"new": "new:New", "qrc":', set()),
        ("seeds.py", '"""62 bits', '# A comment.\n\n    """Sixty-two bits', set()),
    ],
)
def test_it_follows_what_can_change_that_agents_result(edit, file, old, new, changed):
    before = {agent: algorithm.source_digest(agent) for agent in ("stream_q", "dqn")}
    edit(file, old, new)
    assert {agent for agent, digest in before.items() if algorithm.source_digest(agent) != digest} == changed


def test_train_says_that_the_code_has_changed(tmp_path, learner, edit, capsys):
    words = ["train", "agent=stream_q", "env=minatar/breakout", "steps=20", "--out", str(tmp_path / "run")]
    assert main([*words, "seed=0"]) == 0
    edit("seeds.py", "EXPLORATION = 2", "EXPLORATION = 20")
    assert "training code" not in capsys.readouterr().err
    assert main([*words, "seed=1"]) == 0
    assert "training code for stream_q" in capsys.readouterr().err
    assert len({record.algorithm for record in RunFolder.open(tmp_path / "run").trials()}) == 2


def test_the_list_of_unchanged_algorithms_is_of_todays_code():
    listed = json.loads(algorithm.UNCHANGED.read_text())
    stale = [
        case for case, (digest, _) in listed.items() if digest != algorithm.source_digest(case.split()[0])
    ]
    assert listed and not stale, "the training code has changed: run scripts/same_algorithm.py LAST_RELEASE"
