"""All that differs between a CPU and a GPU: the choice, the transfers and CUDA graphs."""

import ctypes
import gc
import platform
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from streamrl.errors import BadInput

_EAGER_CALLS = 3  # they create cuDNN's workspaces and the optimiser's state, which a capture must not


def choose_device(wanted: str) -> torch.device:
    """`auto` is the GPU if torch sees one. A GPU that doesn't work is an error, never a CPU run."""
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.device_count()):
        return torch.device("cpu")
    try:
        # A build without this card's kernels gets as far as its first convolution.
        weight = torch.ones(2, 2, 3, 3, device="cuda", requires_grad=True)
        functional.conv2d(torch.ones(1, 2, 8, 8, device="cuda"), weight).sum().backward()
        torch.cuda.synchronize()
    except (AssertionError, RuntimeError) as error:
        raise BadInput(
            f"device={wanted}, but torch {torch.__version__} can't use a GPU here: {str(error).strip()}."
            " `streamrl doctor` names the fix; device=cpu runs without one"
        ) from None
    return weight.device


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def keep_freed_memory() -> None:
    """glibc hands an update's tensors back to the kernel, and the next update faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 256 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)


def copied[T](state: T) -> T:
    """With its tensors on the host, in torch's usual layout."""
    layout = torch.contiguous_format
    return tree_map_only(Tensor, lambda t: t.detach().to("cpu", memory_format=layout, copy=True), state)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    staged = _staged(array, device)
    return staged.to(device, non_blocking=True) if device.type == "cuda" else staged


def _staged(array: np.ndarray, device: torch.device) -> Tensor:
    # Torch reuses a pinned block only once the copies that read it are done, so the host need not wait.
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


type Array = Tensor | np.ndarray  # the CPU's kernels take NumPy's, and autograd takes torch's
type Step = Callable[..., tuple[Array, ...]]


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)


def on_device(function: Step, device: torch.device, graphed: bool) -> Step:
    """`function` of tensors as a function of NumPy arrays, which a GPU replays as one CUDA graph."""
    if graphed:
        return Graphed(function, device)
    return lambda *arrays: function(*[upload(array, device) for array in arrays])


class Graphed:
    """Each call runs `function` exactly once: eagerly at first, and then by replay if it can be captured.

    Shapes must not change, and whatever else `function` reads must change in place only. A call overwrites
    the outputs of the one before.
    """

    def __init__(self, function: Step, device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []
        self._outputs: tuple[Array, ...] = ()
        self._calls = 0
        self.failure: str | None = None  # why the capture failed

    def __call__(self, *arrays: np.ndarray) -> tuple[Array, ...]:
        staged = [_staged(array, self._device) for array in arrays]
        self._inputs = self._inputs or [torch.empty_like(source, device=self._device) for source in staged]
        for fixed, source in zip(self._inputs, staged, strict=True):
            fixed.copy_(source, non_blocking=True)
        self._calls += 1
        if self._calls == _EAGER_CALLS + 1:
            self._capture()
        if self._calls <= _EAGER_CALLS or self.failure:
            return self._launch()
        self._graph.replay()
        return self._outputs

    def _capture(self) -> None:
        gc.collect()  # a dead graph that is freed during a capture ruins it (pytorch#161037)
        try:
            with (
                torch.cuda.stream(self._stream),  # torch leaves its stream current if a capture fails
                torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                self._outputs = self._function(*self._inputs)  # records the kernels, and runs none
        except RuntimeError as error:
            self.failure = str(error.__context__ or error).strip().partition("\n")[0] or repr(error)
            self._stream = torch.cuda.Stream(self._device)
            print(
                f"A CUDA graph could not be captured ({self.failure}). Training goes on with plain launches"
                " on the same GPU, which is slower.",
                file=sys.stderr,
            )

    def _launch(self) -> tuple[Array, ...]:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            outputs = self._function(*self._inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs


@contextmanager
def numerics(threads: int) -> Iterator[None]:
    """Torch's process-wide switches as training wants them, put back afterwards."""
    threads_before = torch.get_num_threads()
    flushed_before = torch.tensor(1e-40).mul(2).item() == 0  # torch has no getter
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # the moments of dead units decay into denormals, which are slow
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_flush_denormal(flushed_before)
        torch.set_num_threads(threads_before)


class RandomStream:
    """A private copy of torch's global generators, which initialisation and users' code draw from."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._generators = {"cpu": torch.default_generator}
        if device.type == "cuda":
            self._generators["cuda"] = torch.cuda.default_generators[device.index]
        self.states = {
            kind: torch.Generator(generator.device).manual_seed(seed).get_state()
            for kind, generator in self._generators.items()
        }

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        for kind, generator in self._generators.items():
            current = generator.get_state()
            generator.set_state(self.states[kind])
            self.states[kind] = current
