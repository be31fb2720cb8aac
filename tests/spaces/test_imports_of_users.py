"""A trial's id and its kept copy follow the local modules that a user's code imports."""

import hashlib
import random
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from streamrl import BadInput, user_code
from streamrl.records import RunFolder
from streamrl.seeds import GlobalRandom
from streamrl.spaces import resolve

ENV = """
import gymnasium
from kit.numbers import N
class Counter(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(N)
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def files(**sources):
        for name, source in sources.items():
            path = Path(name.replace("_", "/").replace("init", "__init__") + ".py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)

    return files


def elsewhere(tmp_path, monkeypatch):
    """As on a worker: the originals are gone, and nothing has been read."""
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("project")
    monkeypatch.setattr(user_code, "_known", {})
    user_code.search(tmp_path / "code")


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("main", "import kit.numbers\ndef f(): return kit.numbers.N"),
        ("main", "from kit import numbers\ndef f(): return numbers.N"),
        ("main", "from relay import N\ndef f(): return N"),
        ("main", "def f():\n    from kit.numbers import N\n    return N"),
        ("main", "import importlib\ndef f(): return importlib.import_module('kit.numbers').N"),
        ("main", "from bare.deep.leaf import N\ndef f(): return N"),
        ("kit/main", "from .numbers import N\ndef f(): return N"),
    ],
)
def test_each_version_has_its_id_and_runs_from_its_copy(write, tmp_path, monkeypatch, file, source):
    write(
        kit_init="", relay="from kit.numbers import *", bare_deep_leaf="from relay import N", **{file: source}
    )
    versions = []
    for n in (1, 2, 1):
        write(kit_numbers=f"N = {n}", kit_unused=f"M = {len(versions)}")
        versions.append(user_code.pin(f"{file}.py:f"))
        assert user_code.load(versions[-1])() == n
        user_code.keep({"agent": versions[-1]}, tmp_path / "code")
    assert versions[0] == versions[2] != versions[1]

    elsewhere(tmp_path, monkeypatch)
    for n, reference in enumerate(versions[:2], 1):
        user_code.start({"agent": reference}, 0)
        assert user_code.load(reference)() == n
        assert user_code.pin(user_code.kept_at(reference, "code")) == reference


def test_a_file_with_no_local_import_is_known_by_its_bytes(write):
    source = "import os, numpy, streamrl\ntry:\n    import absent\nexcept ImportError:\n    f = len\n"
    write(main=source, numpy="raise SystemExit")
    assert user_code.pin("main.py:f") == f"main.py:f@{hashlib.sha256(source.encode()).hexdigest()[:12]}"


def test_a_registered_environment_follows_its_module(write, tmp_path, monkeypatch):
    registers = "import gymnasium\ngymnasium.register('Counter-v0', entry_point='kit.world:Counter')"
    write(kit_init=registers, kit_world=ENV)
    specs = []
    for n in (3, 4):
        write(kit_numbers=f"N = {n}")
        specs.append(resolve({"agent": "stream_q", "env": "gym/kit:Counter-v0"}))
    RunFolder.create(tmp_path / "run").add(specs)
    (tmp_path / "run/code").rename(tmp_path / "code")
    elsewhere(tmp_path, monkeypatch)
    assert [gymnasium.make(user_code.gym_id(spec.config["env"])).action_space.n for spec in specs] == [3, 4]
    portable = user_code.kept_at(specs[0].config["env"], "code")
    assert resolve({"agent": "stream_q", "env": portable}).id == specs[0].id != specs[1].id


def test_an_import_that_reading_cannot_find_is_refused(write, monkeypatch):
    write(main="import importlib\nf = importlib.import_module('hid' + 'den').f", hidden="f = len")
    monkeypatch.syspath_prepend(".")
    with pytest.raises(BadInput, match="line 2: ImportError: streamrl can't keep hidden"):
        user_code.load("main.py:f")
    assert "hidden" not in sys.modules


def test_an_edited_copy_is_never_run(write, tmp_path, monkeypatch):
    write(main="from helper import f", helper="f = min")
    reference = user_code.pin("main.py:f")
    user_code.keep({"agent": reference}, tmp_path / "code")
    elsewhere(tmp_path, monkeypatch)
    next(tmp_path.glob("code/*/helper.py")).write_text("f = max")
    with pytest.raises(BadInput, match="no whole copy"):
        user_code.load(reference)


def test_each_trial_gets_its_modules_afresh_and_seeded(write):
    write(main="import numpy\nrng = numpy.random.default_rng()\ndef f(): return rng.random()")
    reference, drawn = user_code.pin("main.py:f"), []
    for seed in (0, 1, 0):
        user_code.start({"agent": reference}, seed)
        drawn.append(user_code.load(reference)())
    assert drawn[0] == drawn[2] != drawn[1]


def test_global_streams_are_private_and_go_on_where_they_stopped(write):
    write(main="import random\ndef f(): return random.Random().random()")
    unseeded = user_code.load("main.py:f")

    def draw():
        made = np.random.default_rng().random(), gymnasium.spaces.Discrete(10**9).sample(), unseeded()
        return random.random(), np.random.normal(), torch.rand(()).item(), *made

    with GlobalRandom(1):
        whole = [draw(), draw()]
    outside = random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    with (first := GlobalRandom(1)):
        parts = [draw()]
        with GlobalRandom(2):
            other = draw()
    (second := GlobalRandom(3)).restore(first.state())
    with second:
        parts.append(draw())
    assert parts == whole and not set(other) & set(whole[0])
    assert outside == (random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist())
