import pytest
import torch
from torch import nn
from torch.nn import functional

from streamrl.engine.batched.networks import actor_critic, q_network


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
        (35, (4, 84, 84), torch.uint8, 512, (4, 2, 1)),
        (1, (4, 84, 84), torch.uint8, 33, (4, 2, 1)),
        (3, (3, 40, 51), torch.uint8, 33, (4, 2, 1)),
        (64, (7, 10, 10), torch.bool, 128, (1,)),
        (130, (1345,), torch.float32, 255, ()),
    ],
)
def test_outputs_and_gradients_match_plain_float64_layers(batch, shape, dtype, hidden, strides):
    torch.manual_seed(0)
    network = q_network(shape, 5, hidden)
    obs = torch.randint(256 if dtype == torch.uint8 else 2, (batch, *shape)).to(dtype)
    with torch.no_grad():  # at a ReLU's kink rounding would decide a gradient, so keep most inputs from it
        for bias in list(network.parameters())[1::2]:
            bias.copy_(bias.sign())
    untouched, dy = obs.clone(), torch.randn(batch, 5)
    plain = [p.detach().double().contiguous().requires_grad_() for p in network.parameters()]
    found, expected = network(obs), plain_forward(plain, obs, strides)
    found.backward(dy)
    expected.backward(dy.double())
    for a, b in [
        (found, expected),
        *((p.grad, q.grad) for p, q in zip(network.parameters(), plain, strict=True)),
    ]:
        assert (a - b).norm() < 1e-4 * b.norm()
    assert torch.equal(obs, untouched)


def test_ppo_networks_have_the_papers_sizes_and_orthogonal_weights():
    atari, craftax = actor_critic((4, 84, 84), 6, 512), actor_critic((1345,), 17, 256)
    assert sum(p.numel() for p in atari.parameters()) == 8224 + 32_832 + 36_928 + 3137 * 512 + 513 * 7
    assert sum(p.numel() for p in craftax.parameters()) == 2 * (1346 * 256 + 257 * 256) + 257 * 18
    layers = [layer for layer in atari.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer, squared_gain in zip(layers, [2, 2, 2, 2, 1e-4, 1], strict=True):
        rows = layer.weight.flatten(1)
        torch.testing.assert_close(rows @ rows.T / squared_gain, torch.eye(len(rows)), atol=1e-4, rtol=0)
        assert not layer.bias.any()
