"""For every agent in the table: each setting reaches the learner, and a stop changes nothing."""

import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrl import BadInput
from streamrl.agents.table import AGENTS, settings_class
from streamrl.records import RunFolder
from streamrl.settings import OPERATIONAL
from streamrl.settings.fields import fields_of
from streamrl.spaces import resolve
from streamrl.trial.learner import evaluate, make_learner, prepare
from streamrl.trial.loop import Trial
from tests.sweep.commands import outcome
from tests.trial.scripted import run

# A short run in which every setting is switched on, and every bound and clip is met.
BUSY = {
    **{"env": "gym/CartPole-v1", "steps": 256, "hidden": 16, "sparsity": 0.5, "max_episode_steps": 24},
    **{"eval_every": 256, "eval_episodes": 3, "eval_explore": 0.5, "explore_end": 0.5, "explore_steps": 100},
    **{"adam_reset": "rel", "adam_reset_every": 20, "target_every": 20, "target_update": "polyak"},
    **{"learning_starts": 16, "buffer_size": 64, "batch_size": 8, "max_grad_norm": 0.01},
    **{"num_envs": 2, "rollout_steps": 32, "ppo_clip": 0.001, "clip_value": True, "delta_clip": 0.5},
}


def busy(agent):
    fields = fields_of(settings_class(agent))
    return {"agent": agent} | {key: value for key, value in BUSY.items() if key in fields}


def fields_to_change(agent):
    fields = fields_of(settings_class(agent))
    return {k: fields[k] for k in resolve(busy(agent)).config if k not in OPERATIONAL and not fields[k].code}


def other_values(field, value):
    if field.kind is bool:
        return [not value]
    numbers = (
        []
        if isinstance(value, str)
        else [value // 2 if field.kind is int else value / 2, value + 1, value + 0.5]
    )
    if field.kind is float and numbers:
        numbers.append(value / 1e4)  # ObGD's bound cancels any step size that reaches it
    return numbers + [word for word in field.words if word != value]


def changes(agent, key):
    """The accepted trials that differ from the busy one in this setting alone."""
    base = resolve(busy(agent))
    for value in other_values(fields_to_change(agent)[key], base.config[key]):
        try:
            changed = resolve(base.config | {key: value})
        except BadInput:
            continue
        if changed.config != base.config:
            yield changed


@cache
def result(items):
    config = dict(items)
    with (
        tempfile.TemporaryDirectory() as scratch,
        prepare(config),
        closing(make_learner(config, Path(scratch))) as learner,
    ):
        episodes = learner.advance(config["steps"])
        assert not learner.diverged
        weights = [
            w.detach().numpy().tobytes() for net in learner.networks.values() for w in net.parameters()
        ]
        return episodes, weights, evaluate(learner, config["seed"], config["eval_episodes"])


def reaches_the_learner(agent, key):
    # The loop reads eval_every. One value that shows is enough: a bound may not be met at another.
    base = result(tuple(resolve(busy(agent)).config.items()))
    return key == "eval_every" or any(result(tuple(s.config.items())) != base for s in changes(agent, key))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(sorted(AGENTS)), st.data())
def test_an_id_follows_each_setting_and_not_how_it_is_given(agent, data):
    base, key = resolve(busy(agent)), data.draw(st.sampled_from(sorted(fields_to_change(agent))))
    ids = [spec.id for spec in changes(agent, key)]
    assert ids and base.id not in ids
    shuffled = data.draw(st.permutations([(key, str(value)) for key, value in base.config.items()]))
    assert resolve(dict(shuffled) | {"log_every": 3, "stall_seconds": 0}).id == base.id


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_each_setting_reaches_the_learner(agent):
    # Each value of these compiles kernels, so one agent of each engine stands for the rest.
    compiled = () if agent in ("stream_q", "ppo") else ("hidden", "layer_norm", "activation")
    keys = [key for key in fields_to_change(agent) if key not in compiled]
    assert [key for key in keys if not reaches_the_learner(agent, key)] == []


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
@settings(derandomize=True, deadline=None, max_examples=3)
@given(stops=st.sets(st.integers(1, 255), min_size=1, max_size=3), seed=st.integers(0, 9))
def test_stopping_at_any_step_changes_nothing(agent, stops, seed):
    spec = resolve(busy(agent) | {"seed": seed, "log_every": 50, "eval_every": 100, "eval_episodes": 1})
    with tempfile.TemporaryDirectory() as temporary:
        stopped, whole = (RunFolder.create(Path(temporary, name)) for name in ("stopped", "whole"))
        for stop in sorted(stops):
            with Trial(stopped, spec, until=stop) as trial:
                while not (trial.paused or trial.finished):
                    trial.advance()
        record = run(stopped, spec)
        assert outcome(record) == outcome(run(whole, spec)) and not record.inexact_resumes
