import pytest
import torch
from torch import nn
from torch.nn import functional

from streamrl.engine.batched.base_settings import BatchedSettings
from streamrl.engine.batched.compiled import CompiledNetwork
from streamrl.engine.batched.layers import Dense
from streamrl.engine.batched.networks import Observations, torso
from tests.batched.helpers import learner, weights


def plain_forward(parameters, obs, strides):
    """The same layers in float64 and torch's default layout, with nothing fused or split."""
    x = obs.double() / 255 if obs.dtype == torch.uint8 else obs.double()
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))
    for layer, stride in zip(layers, strides, strict=False):
        x = functional.conv2d(x, *layer, stride).relu()
    x = x.movedim(1, -1).flatten(1)
    for layer in layers[len(strides) : -1]:
        x = functional.linear(x, *layer).relu()
    return functional.linear(x, *layers[-1])


@pytest.mark.parametrize(
    ("batch", "shape", "dtype", "hidden", "strides"),
    [
        (35, (4, 84, 84), torch.uint8, 48, (4, 2, 1)),
        (1, (4, 84, 84), torch.uint8, 33, (4, 2, 1)),
        (3, (3, 40, 51), torch.uint8, 33, (4, 2, 1)),
        (64, (7, 10, 10), torch.bool, 128, (1,)),
        (1, (4, 10, 10), torch.bool, 128, (1,)),
        (531, (3,), torch.float32, 7, ()),
        (130, (1345,), torch.float32, 255, ()),
    ],
)
def test_outputs_and_gradients_match_plain_float64_layers(batch, shape, dtype, hidden, strides):
    torch.manual_seed(0)
    observations = Observations(shape, dtype == torch.uint8)
    network = nn.Sequential(*torso(observations, BatchedSettings(hidden=hidden)), Dense(hidden, 5))
    obs = torch.randint(256 if dtype == torch.uint8 else 2, (batch, *shape)).to(dtype)
    with torch.no_grad():  # at a ReLU's kink rounding would decide a gradient, so keep most inputs from it
        for bias in list(network.parameters())[1::2]:
            bias.copy_(bias.sign())
    untouched, dy = obs.clone(), torch.randn(batch, 5)
    plain = [p.detach().double().contiguous().requires_grad_() for p in network.parameters()]
    found, expected = network(obs), plain_forward(plain, obs, strides)
    found.backward(dy)
    expected.backward(dy.double())
    pairs = [(found, expected), *((p.grad, q.grad) for p, q in zip(network.parameters(), plain, strict=True))]
    compiled = CompiledNetwork(network, observations)
    for _ in range(2):  # a pass leaves nothing behind for the next
        pairs.append((torch.tensor(compiled(obs.numpy())), expected))
        compiled.backward(dy.numpy())
    pairs += zip(compiled.views(compiled.gradients), (q.grad for q in plain), strict=True)
    for a, b in [*pairs, (network(obs), expected)]:
        assert (a - b).norm() < 1e-4 * b.norm()
    assert torch.equal(obs, untouched)


def test_ppo_networks_have_the_papers_sizes_and_orthogonal_weights():
    atari, craftax = (
        learner(f"agent=ppo num_envs=1 env={env}").network for env in ("atari/pong", "craftax/classic")
    )
    assert sum(p.numel() for p in atari.parameters()) == 8224 + 32_832 + 36_928 + 3137 * 512 + 513 * 7
    assert sum(p.numel() for p in craftax.parameters()) == 2 * (1346 * 256 + 257 * 256) + 257 * 18
    layers = [layer for layer in atari.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer, squared_gain in zip(layers, [2, 2, 2, 2, 1e-4, 1], strict=True):
        rows = layer.weight.flatten(1)
        torch.testing.assert_close(rows @ rows.T / squared_gain, torch.eye(len(rows)), atol=1e-4, rtol=0)
        assert not layer.bias.any()


@pytest.mark.parametrize(
    "line",
    [
        "agent=ppo env=minatar/breakout rollout_steps=8 adam_reset=rel",
        "agent=ppo env=gym/Pendulum-v1 rollout_steps=8 activation=tanh adam_reset=mr clip_value=true",
        "agent=dqn env=minatar/breakout learning_starts=50 target_every=40 adam_reset=rel max_grad_norm=0.01",
        "agent=dqn env=gym/CartPole-v1 learning_starts=50 target_update=polyak beta0=0.5 beta2=0.9",
    ],
)
def test_the_kernels_train_as_autograd_and_torchs_adam_do(line, monkeypatch):
    compiled = learner(f"{line} steps=192 eps=1e-3")
    monkeypatch.setattr("streamrl.engine.batched.compiled.covers", lambda network: False)
    plain = learner(f"{line} steps=192 eps=1e-3")
    assert type(compiled.model.descent) is not type(plain.model.descent)
    start = weights(plain.network)
    for each in (compiled, plain):
        each.advance(192)
    assert (weights(compiled.network) - weights(plain.network)).norm() < 1e-3 * (
        weights(plain.network) - start
    ).norm()
    assert compiled.telemetry() == pytest.approx(plain.telemetry(), rel=2e-3, abs=1e-6)


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "tanh", "gelu", "silu", "elu"])
def test_layer_norm_covers_a_whole_layer_and_precedes_the_activation(activation):
    dqn = learner("agent=dqn env=minatar/breakout layer_norm=true", activation=activation)
    obs, function = torch.rand(3, 4, 10, 10) < 0.3, getattr(functional, activation)
    conv, conv_bias, dense, dense_bias, head, head_bias = dqn.network.parameters()
    x = functional.conv2d(obs.float(), conv, conv_bias).movedim(1, -1).flatten(1)
    x = functional.linear(function(functional.layer_norm(x, [1024])), dense, dense_bias)
    expected = functional.linear(function(functional.layer_norm(x, [128])), head, head_bias)
    torch.testing.assert_close(dqn.model.descent.outputs(obs), expected)
