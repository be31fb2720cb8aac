"""Layers that compute what torch's own do, in the order and with the library that a CPU does fastest."""

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.nn import functional

# MKL, which torch uses for dense layers, runs at half of oneDNN's speed on AMD's processors.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_ONEDNN_FROM_PRODUCTS = 2**22  # below this, oneDNN's cost per call outweighs its speed
PIXEL_SCALE = 1 / 255
_CACHED_PIXELS = 32 * 4 * 84 * 84  # images whose activations stay in a core's cache


def _product(left: Tensor, right: Tensor) -> Tensor:
    """left · rightᵀ. oneDNN repacks `right` on each call."""
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        product = _product(weight, x).t().contiguous() if 16 <= len(x) < len(weight) else _product(x, weight)
        return product.add_(bias)

    @staticmethod
    def backward(ctx: BackwardCFunction, dy: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, weight = ctx.saved_tensors  # type: ignore[misc]
        dx = _product(dy, weight.t()) if ctx.needs_input_grad[0] else None
        return dx, _product(dy.t(), x.t()), dy.sum(0)


class Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        large = len(x) * self.weight.numel() >= _ONEDNN_FROM_PRODUCTS
        if _ONEDNN and large and x.is_cpu and x.dtype == torch.float32:
            return _OneDNNLinear.apply(x.contiguous(), self.weight, self.bias)
        return super().forward(x)


def as_floats(obs: Tensor, pixels: bool) -> Tensor:
    """Observations as a network sees them: pixels are scaled to [0, 1]."""
    return obs * PIXEL_SCALE if pixels else obs.float()


def channels_last(images: Tensor) -> Tensor:
    if not images.is_cpu:
        return images  # in float32 a V100 is faster with channels first (pytorch#44943)
    if images.dtype != torch.uint8:
        return images.contiguous(memory_format=torch.channels_last)
    # The same transposition, ten times faster: this kernel is vectorised for bytes, and `contiguous` is not.
    count, channels, height, width = images.shape
    columns = images.reshape(count, 1, 1, -1).permute(0, 3, 1, 2)
    shuffled = functional.channel_shuffle(columns, channels)
    return shuffled.reshape(count, height, width, channels).permute(0, 3, 1, 2)


class Convolutions(nn.Sequential):
    """From raw images, channels first, to flat features, channels last."""

    def __init__(self, pixels: bool) -> None:
        super().__init__()
        self.pixels = pixels

    def forward(self, images: Tensor) -> Tensor:
        at_once = max(1, _CACHED_PIXELS * torch.get_num_threads() // images[0].numel())
        if not (images.is_cpu and torch.is_grad_enabled()) or len(images) <= at_once:
            return self._features(images)
        return torch.cat([self._features(part) for part in images.split(at_once)])

    def _features(self, images: Tensor) -> Tensor:
        return super().forward(as_floats(channels_last(images), self.pixels)).permute(0, 2, 3, 1).flatten(1)


class Vectors(nn.Module):
    def __init__(self, pixels: bool) -> None:
        super().__init__()
        self.pixels = pixels

    def forward(self, obs: Tensor) -> Tensor:
        return as_floats(obs, self.pixels).flatten(1)


class Constant(nn.Module):
    """Learned outputs that no input changes."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.bias.expand(len(x), -1)


class SideBySide(nn.ModuleList):
    """Separate networks on one input, with their outputs joined."""

    def forward(self, obs: Tensor) -> Tensor:
        return torch.cat([network(obs) for network in self], dim=1)
