import pickle
import subprocess
import sys

import numpy as np
import pytest

import streamrl
from tests.agents.float64 import flat

OBS = np.linspace(-1, 1, 5, dtype=np.float32)


def one_update(rule, **settings):
    agent = streamrl.make_agent(rule, (5,), 2, hidden=19, **settings)
    before = flat(agent.network)
    delta = agent.learn(OBS, 1, 0.5, -OBS, False)
    return before, flat(agent.network) - before, delta, agent.telemetry()


def test_a_rule_sees_its_weights_settings_time_and_error_and_nothing_past_a_rows_end():
    class Probe(streamrl.Rule):
        shift: float = 0.25
        double: bool = False

        def measure(self, w, g):
            return 1.0

        def update(self, w, g):
            change = self.shift * self.t * self.delta + 100 / self.total - 0.5 * w
            if self.double:
                change = 2 * change
            return change

    before, change, delta, telemetry = one_update(Probe, shift=0.125, double=True)
    np.testing.assert_allclose(change, 2 * (0.125 * delta + 100 / len(before) - 0.5 * before), atol=1e-6)
    assert telemetry["update_norm"] == pytest.approx(np.linalg.norm(change), rel=1e-5)


def clip(x):
    return np.clip(x, -1e-3, 1e-3)


class Clipped(streamrl.Rule):
    traces = ("e",)

    def update(self, w, g, e):
        return clip(e + g), e + g


def test_a_rule_may_call_helpers_name_its_trace_and_be_pickled():
    agent = streamrl.make_agent(Clipped, (5,), 2)
    for terminated in (True, False):
        agent.learn(OBS, agent.q_values(OBS).argmax(), 0.0, OBS, terminated)
        telemetry = agent.telemetry()
        assert telemetry["max_update"] == pytest.approx(1e-3)
        assert telemetry["trace_norm"] == pytest.approx(telemetry["grad_norm"])
        agent = pickle.loads(pickle.dumps(agent))


class Branches(streamrl.Rule):
    def update(self, w, g):
        return 1.0 if g > 0 else 0.0


class Misspelled(streamrl.Rule):
    def update(self, w, g):
        return self.gama * g


class Forgetful(streamrl.Rule):
    def update(self, w, g, z):
        return z + g


class Unnamed(streamrl.Rule):
    def update(self, g, z):
        return g, z


class Remembers(streamrl.Rule):
    mean: float = 0.0

    def update(self, w, g):
        self.mean += self.delta
        return g


class Untyped(streamrl.Rule):
    gamma = 0.5

    def update(self, w, g):
        return g


class UnnamedTrace(streamrl.Rule):
    def update(self, w, g, e):
        return g, e


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Branches, r"(?s)test_own_rules.py, line \d+.*np.where"),
        (Misspelled, "unknown setting of Misspelled 'gama'. Did you mean 'gamma'"),
        (Forgetful, "must return: the change to w, z"),
        (Unnamed, "must take self, w, g"),
        (UnnamedTrace, "traces must name the state"),
        (Remembers, "can't assign to self.mean"),
        (Untyped, "`gamma: float = ...`"),
    ],
)
def test_a_faulty_rule_is_refused_with_its_cause(rule, message):
    with pytest.raises(streamrl.BadInput, match=message):
        one_update(rule)


def test_editing_a_rule_or_what_it_uses_never_reuses_a_kernel(tmp_path):
    (tmp_path / "constants.py").write_text("C = 1.0\n")
    script = tmp_path / "rule.py"
    script.write_text(
        "import constants, streamrl\n"
        "def helper(): return 1.0\n"
        "class Constant(streamrl.Rule):\n"
        "    def update(self, w, g): return helper() * constants.C\n"
        "for constants.C in constants.C, 3.0:\n"
        "    agent = streamrl.make_agent(Constant, (2,), 2)\n"
        "    agent.learn([0, 1], 0, 0, [1, 0], True)\n"
        "    print(agent.telemetry()['max_update'])\n"
    )

    def run():
        return subprocess.check_output([sys.executable, script], text=True).split()

    assert run() == ["1.0", "3.0"]
    script.write_text(script.read_text().replace("return 1.0", "return 2.0"))
    assert run() == ["2.0", "6.0"]
