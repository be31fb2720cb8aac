"""Settings, state and randomness that users' code holds out of plain sight."""

import os
import random
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch
from gymnasium import spaces

from streamrl import BadInput, make_agent, user_code
from streamrl.agents.declaring import settings_of
from streamrl.engine import own_optimizer, snapshot
from streamrl.envs.gymnasium.layout import Layout
from streamrl.seeds import GlobalRandom

AGENTS = """
import functools, streamrl, torch
from streamrl.agents.stream_q import StreamQ
class Whole(streamrl.Agent):
    lr: float = 0.1
    width: int = 3
    decay: float = 0.5
    @functools.cached_property
    def size(self): return self.width
    @torch.no_grad()
    def act(self, obs): return self.size * self.decay
    def learn(self, *_): return dict(lr=0.1)
class Child(StreamQ):
    boost: float = 2.0
    def update(self, w, g, z): return super().update(w, g, z)
"""
COUNTERS = """
import collections, torch
n = 0
class Clock:
    def tick(self):
        global n
        n += 1
        return n
CLOCKS = collections.OrderedDict(a=[Clock()])
class Counter:
    @torch.no_grad()
    def step(self, seen=[]):
        seen.append(0)
        return len(seen), self.other(), CLOCKS["a"][0].tick()
    @classmethod
    def other(cls, *, seen=[]):
        seen.append(0)
        return len(seen)
"""


@pytest.fixture
def load(tmp_path):
    def loaded(code, name):
        (tmp_path / "mine.py").write_text(code)
        return user_code.load(f"{tmp_path / 'mine.py'}:{name}")

    return loaded


@pytest.mark.parametrize(("name", "unread"), [("Whole", "lr"), ("Child", "boost")])
def test_a_setting_that_is_never_read_is_refused(load, name, unread):
    cls = load(AGENTS, name)
    assert settings_of(cls, None, False).unread == (unread,)
    with pytest.raises(BadInput, match=f"{unread} has no effect"):
        make_agent(cls, (4,), 2, **{unread: 0.3})


def test_default_arguments_and_globals_behind_objects_are_checkpointed(load):
    counter = load(COUNTERS, "Counter")()
    assert counter.step() == (1, 1, 1)
    with snapshot.undone([counter], []):
        counter.step()
    assert counter.step() == (2, 2, 2)


def test_start_from_refuses_an_edited_optimiser(load):
    def made(code):
        return own_optimizer.make([torch.zeros(1)], SimpleNamespace(optimizer=load(code, "Mine"), lr=0.1))

    code = "import torch\nclass Mine(torch.optim.SGD): pass\n"
    state = own_optimizer.state_of(made(code))
    own_optimizer.start_from(made(code), state)
    with pytest.raises(BadInput, match="another version of Mine"):
        own_optimizer.start_from(made(code + "EDITED = 1\n"), state)


def test_numbas_generators_are_seeded_and_saved():
    draw = numba.njit(lambda: (np.random.normal(), random.random()))
    with GlobalRandom(1):
        expected = [draw(), draw()]
    with (first := GlobalRandom(1)):
        found = [draw()]
    with (second := GlobalRandom(2)):
        assert len({*draw(), *found[0]}) == 4
    second.restore(first.state())
    with second:
        assert [*found, draw()] == expected


def test_a_cubic_image_has_its_channels_last():
    image = np.zeros((10, 10, 10), bool)
    image[1, 2, 3] = True
    flat = Layout(spaces.Box(0, 1, image.shape, bool), (), any_image=False).flat(image)
    assert np.argwhere(flat.reshape(image.shape)).tolist() == [[3, 1, 2]]


@pytest.mark.slow
def test_train_runs_users_code_with_fixed_hashes(tmp_path):
    (tmp_path / "mine.py").write_text("import os, sys\nos._exit(40 + sys.flags.hash_randomization)\n")
    command = [
        sys.executable,
        "-m",
        "streamrl",
        "train",
        f"agent={tmp_path}/mine.py:A",
        "env=gym/CartPole-v1",
    ]
    env = os.environ | {"PYTHONHASHSEED": "random"}
    assert subprocess.run([*command, "--out", tmp_path / "run"], env=env).returncode == 40
