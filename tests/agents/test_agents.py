import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import streamrl
from tests.agents.float64 import Float64Agent, assert_matches, flat, transitions

# Step sizes at which every layer moves by far more than float32's rounding.
AGENTS = {
    "stream_q": {},
    "adaptive_q": {"lr": 4.6e-4},
    "q_lambda": {"lr": 2e-5},
    "stream_dqn": {"lr": 3e-4, "eps": 0.01, "beta0": 0.999},
    "stream_c51": {"lr": 3e-4, "eps": 0.01, "beta0": 0.999},
    "stream_qr": {"lr": 1e-4, "eps": 0.01, "beta0": 0.999},
}
MINATAR, ATARI, VECTOR = (4, 10, 10), (4, 84, 84), (7,)


def make(name, shape, num_actions, **settings):
    return streamrl.make_agent(name, shape, num_actions, **AGENTS[name] | settings)


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize(
    ("shape", "hidden"),
    [(MINATAR, 128), ((7, 10, 10), 37), (ATARI, 67), ((3, 48, 40), 20), (VECTOR, 128), ((33,), 19)],
)
def test_matches_float64_autograd(name, shape, hidden):
    agent = make(name, shape, 5, hidden=hidden)
    assert agent.fused
    assert_matches(agent, shape, 5)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("stream_q", {"trace_reset": "episode", "kappa": 3.5, "lam": 0.95, "gamma": 0.9}),
        ("stream_q", {"lr": 1e-4, "kappa": 0.01}),
        ("adaptive_q", {"trace_reset": "watkins_and_variance"}),
        ("adaptive_q", {"trace_reset": "episode", "lam": 0.0}),
        ("stream_dqn", {"loss": "mse", "beta0": 0.9, "beta2": 0.99}),
        ("stream_dqn", {"adam_reset": "rel", "adam_reset_every": 5}),
        ("stream_c51", {"adam_reset": "mr", "adam_reset_every": 4}),
        ("stream_c51", {"atoms": 2, "v_min": -1, "v_max": 3}),
        ("stream_c51", {"atoms": 64, "v_min": -50, "v_max": 70, "gamma": 1}),
        ("stream_dqn", {"eps": 1e-4, "lr": 4.6e-5, "beta0": 0}),
        ("stream_c51", {"eps": 1e-4, "lr": 2.2e-4, "beta0": 0.9}),
        ("adaptive_q", {"layer_norm": False, "activation": "tanh", "sparsity": 0}),
        ("stream_qr", {"quantiles": 1}),
        ("stream_qr", {"quantiles": 33, "huber": 0.2, "gamma": 0}),
    ],
)
def test_every_setting_reaches_the_update(name, settings):
    assert_matches(make(name, VECTOR, 3, hidden=24, **settings), VECTOR, 3, count=30)


def random_stack(rng):
    shape = tuple(rng.integers([1, 12, 12], [5, 24, 24]).tolist())
    network = nn.Sequential()

    def activate():
        if rng.random() < 0.7:
            sides = network(torch.zeros(1, *shape)).shape[1:]
            network.append(norm := nn.LayerNorm(sides, 1e-5, rng.random() < 0.5, rng.random() < 0.7))
            for parameter in norm.parameters():
                nn.init.normal_(parameter, 0.5, 0.5)
        smooth = [nn.Tanh(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.ELU(0.7)]
        network.append([nn.ReLU(), nn.LeakyReLU(0.2), nn.Identity(), *smooth][rng.integers(8)])

    channels = shape[0]
    for largest in (8, 2)[: rng.integers(3)]:
        filters, kernel, stride = rng.integers([3, 1, 1], [11, largest + 1, 4]).tolist()
        network.append(
            nn.Conv2d(channels, filters, kernel, stride, int(rng.integers(3)), bias=rng.random() < 0.8)
        )
        channels = filters
        activate()
    network.append(nn.Flatten())
    network.append(
        nn.Linear(
            network(torch.zeros(1, *shape)).shape[1],
            hidden := int(rng.integers(8, 70)),
            bias=rng.random() < 0.8,
        )
    )
    activate()
    return shape, lambda _, outputs: nn.Sequential(network, nn.Linear(hidden, outputs))


@pytest.mark.parametrize("seed", range(30))
def test_any_plain_stack_of_layers_runs_fused(seed):
    torch.manual_seed(seed)
    shape, network = random_stack(np.random.default_rng(seed))
    agent = make("adaptive_q", shape, 4, network=network)
    assert agent.fused
    assert_matches(agent, shape, 4)


def frozen(layer):
    return layer.requires_grad_(False)


def hooked(layer):
    layer.register_forward_hook(lambda _, __, output: 2 * output)
    return layer


UNFUSED = {
    "sigmoid": lambda: [nn.Conv2d(4, 3, 3), nn.Sigmoid(), nn.Flatten(), nn.Linear(192, 8)],
    "circular": lambda: [
        nn.Conv2d(4, 3, 3, padding=1, padding_mode="circular"),
        nn.Flatten(),
        nn.Linear(300, 8),
    ],
    "norm_last": lambda: [
        nn.Flatten(),
        nn.Linear(400, 8),
        nn.ReLU(),
        nn.LayerNorm(8, elementwise_affine=False),
    ],
    "frozen": lambda: [nn.Flatten(), frozen(nn.Linear(400, 8))],
    "shared": lambda: [nn.Flatten(), nn.Linear(400, 8), *[nn.Linear(8, 8)] * 2],
    "hooked": lambda: [nn.Flatten(), hooked(nn.Linear(400, 8))],
}


@pytest.mark.parametrize(
    ("name", "layers"), [(n, "sigmoid") for n in AGENTS] + [("stream_q", k) for k in UNFUSED][1:]
)
def test_other_networks_train_through_autograd(name, layers):
    agent = make(
        name, MINATAR, 3, network=lambda _, outputs: nn.Sequential(*UNFUSED[layers](), nn.Linear(8, outputs))
    )
    assert not agent.fused
    assert_matches(agent, MINATAR, 3)


def test_a_norm_over_part_of_a_layer_is_not_taken_for_a_whole_one():
    layers = nn.Conv2d(4, 2, 3), nn.LayerNorm([8, 8], elementwise_affine=False), nn.Flatten()
    assert not make(
        "stream_q", MINATAR, 3, network=lambda _, n: nn.Sequential(*layers, nn.Linear(128, n))
    ).fused


@pytest.mark.parametrize("name", ["stream_q", "stream_c51"])
def test_telemetry_matches_the_update(name):
    agent = make(name, MINATAR, 3, hidden=37)
    reference, rows = Float64Agent(agent, 3), []
    for transition in transitions(agent, MINATAR, 3, 8):
        before, q = flat(reference.network), reference.q(transition[0])[transition[1]].item()
        delta = reference.learn(*transition)
        change = flat(reference.network) - before
        row = {"td_error": abs(delta), "q_value": q, "update_norm": np.linalg.norm(change)}
        row["grad_norm"] = np.sqrt(sum((w.grad**2).sum().item() for w in reference.weights))
        if name == "stream_q":
            row |= {"trace_norm": reference.trace_norm, "step_size": reference.step_size}
        else:
            moment = np.sqrt(sum((s["exp_avg"] ** 2).sum().item() for s in reference.adam.state.values()))
            row |= {"trace_norm": moment, "step_size": row["update_norm"] / moment}
            row["clipped_mass"] = reference.clipped_mass
        by_layer = np.split(change, np.cumsum([w.numel() for w in reference.weights])[1:-1:2])
        for k, layer in enumerate(("conv1", "dense1", "dense2")):
            row[f"update_norm/{layer}"] = np.linalg.norm(by_layer[k])
            row[f"grad_norm/{layer}"] = np.hypot(
                *(w.grad.norm().item() for w in reference.weights[2 * k :][:2])
            )
        rows.append(row | {"max_update": np.abs(change).max()})
        agent.learn(*transition)
    expected = {key: (max if key == "max_update" else np.mean)([row[key] for row in rows]) for key in rows[0]}
    found = agent.telemetry()
    assert found["weight_norm"] == pytest.approx(np.linalg.norm(flat(reference.network)), rel=1e-5)
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-3, abs=1e-6)
    empty = agent.telemetry()
    assert np.isnan([empty[key] for key in (*expected, "dormant_share")]).all()


def test_dormant_units_are_those_that_never_fire():
    agent = make("q_lambda", VECTOR, 3, hidden=20, layer_norm=False, activation="relu", lr=1e-9)
    first, second = agent.network[0], agent.network[2]
    with torch.no_grad():
        first.bias[:], second.bias[:] = 5, 5
        first.bias[:3], second.bias[:7] = -50, -50
    for transition in transitions(agent, VECTOR, 3, 8):
        agent.learn(*transition)
    assert agent.telemetry()["dormant_share"] == 10 / 40


def test_a_gradient_hook_is_obeyed_and_one_that_comes_too_late_is_refused():
    def masked(shape, outputs):
        network = nn.Sequential(nn.Linear(*shape, 8), nn.ReLU(), nn.Linear(8, outputs))
        network[0].weight.data[:, :3] = 0
        network[0].weight.register_hook(lambda gradient: gradient * (torch.arange(*shape) >= 3))
        return network

    agent = make("stream_q", VECTOR, 3, network=masked)
    before = agent.network[0].weight.clone()
    for transition in transitions(agent, VECTOR, 3, 8):
        agent.learn(*transition)
    assert (agent.network[0].weight != before).any(0).tolist() == [False] * 3 + [True] * 4

    agent = make("stream_q", VECTOR, 3)
    agent.network[0].weight.register_hook(lambda gradient: 0 * gradient)
    with pytest.raises(streamrl.BadInput, match="hooked"):
        agent.act(np.zeros(VECTOR))


def cpu_has(flag):
    info = Path("/proc/cpuinfo")
    return info.exists() and flag in info.read_text().split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "cpu", "features"),
    [("avx512vl", "skylake-avx512", "+avx,+avx512f"), ("avx2", "haswell", "+avx"), ("", "generic", "")],
)
def test_builds_for_other_cpus_agree(flag, cpu, features):
    if flag and not cpu_has(flag):
        pytest.skip(f"this CPU can't run {flag}")
    script = (
        "from tests.agents.test_agents import *\n"
        "assert_matches(make('adaptive_q', ATARI, 3, hidden=37, activation='gelu'), ATARI, 3)\n"
        "assert_matches(make('stream_c51', MINATAR, 3, hidden=37), MINATAR, 3)\n"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=Path(__file__).parents[2], check=True)
