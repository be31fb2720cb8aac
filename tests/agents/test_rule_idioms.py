"""NumPy's and Python's idioms in a rule do what they do on arrays, or are refused."""

import numpy as np
import pytest

import streamrl
from streamrl.errors import BadInput
from tests.agents.test_own_rules import one_update


def accumulate(m, g):
    m *= 0.9
    m += g
    return 0.1 * m


class InPlaceInAHelper(streamrl.Rule):
    def update(self, w, g, z):
        return accumulate(z, g), z


class DecaysWeightsInPlace(streamrl.Rule):
    def update(self, w, g, z):
        w *= 0.99
        return g, z + g


class UsesOut(streamrl.Rule):
    def update(self, w, g, z):
        z = 0.9 * z
        np.maximum(z, g, out=z)
        return z, z


class StateInADict(streamrl.Rule):
    def __init__(self):
        self.memory = {"size": 1.0}

    def update(self, w, g, z):
        self.memory["size"] = 0.9 * self.memory["size"] + abs(self.delta)
        return g / self.memory["size"], z


class CountsInAList(streamrl.Rule):
    def __init__(self):
        self.seen = []

    def update(self, w, g, z):
        self.seen.append(1)
        return g * (len(self.seen) > 100), z


class OverwritesASetting(streamrl.Rule):
    def __init__(self):
        self.gamma = 0.9

    def update(self, w, g, z):
        return self.gamma * g, z


class ReadsAnOperationalSetting(streamrl.Rule):
    def update(self, w, g, z):
        return g / self.log_every, z


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (InPlaceInAHelper, "in place"),
        (DecaysWeightsInPlace, "in place"),
        (UsesOut, "options"),
        (StateInADict, "keeps state"),
        (CountsInAList, "keeps state"),
        (OverwritesASetting, "overwrites the setting gamma"),
        (ReadsAnOperationalSetting, "log_every"),
    ],
)
def test_what_a_kernel_would_drop_is_refused(rule, message):
    with pytest.raises(BadInput, match=message):
        one_update(rule)


def test_reductions_and_augmented_assignments_mean_what_they_do_on_arrays():
    class Idioms(streamrl.Rule):
        def __init__(self):
            self.error = lambda: self.delta

        def update(self, w, g):
            change = w / max(abs(w)) + min(w) + np.dot(self.error(), w)
            change *= 100 / np.sum(w**0)
            return change

    before, change, delta, _ = one_update(Idioms)
    rule = Idioms()
    rule.delta = delta
    np.testing.assert_allclose(change, rule.update(before, None), atol=1e-6)


def test_the_actor_can_have_its_own_network_settings():
    class Narrow(streamrl.Rule):
        objective = "actor_critic"
        actor_hidden: int = 7

        def update(self, w, g):
            return g

    networks = streamrl.make_agent(Narrow, (5,), 2, hidden=19).networks
    assert {role: len(next(net.parameters())) for role, net in networks.items()} == {"critic": 19, "actor": 7}
