"""A network with its optimiser and any target network, on the device and by the means that suit them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from streamrl.engine import own_optimizer, snapshot
from streamrl.engine.batched import compiled, device
from streamrl.engine.batched.base_settings import BatchedSettings
from streamrl.engine.batched.compiled_descent import CompiledDescent
from streamrl.engine.batched.descent import Descent, OwnDescent
from streamrl.engine.batched.device import Array, RandomStream, Step, copied, numerics, on_host, upload
from streamrl.engine.batched.networks import Observations
from streamrl.errors import BadInput
from streamrl.seeds import GlobalRandom

type Weights = dict[str, Tensor]

_THREADS_HELP_FROM_WEIGHTS = 500_000  # the kernels use one core, and torch all that it is given


def weights_of(network: nn.Module) -> Weights:
    return copied(dict(network.state_dict()))


class Model:
    descent: Descent
    step: Callable[..., Array]
    target_outputs: Callable[..., Array]

    def __init__(
        self,
        make: Callable[[], nn.Module],
        observations: Observations,
        settings: BatchedSettings,
        target: bool,
    ) -> None:
        self.make, self._settings = make, settings
        self.device = device.choose_device(settings.device)
        # Users' code may branch on its data or count in Python, which a graph would silently freeze.
        self._graphed = settings.built_in and device.has_graphs(self.device)
        # Beside a GPU, torch's idle threads would spin on the cores that the environments need.
        self._threads = settings.threads if self.device.type == "cpu" else 1
        self._random_on = torch.device("cpu") if settings.built_in else self.device
        self.random = RandomStream(settings.seed, self._random_on)
        device.keep_freed_memory()
        with self.training():
            self.network = self._placed(make())
            self.target = self._twin() if target else None
            followers = [self.target] if self.target else []
            runners: list[Callable[..., Array]]
            if self._compiles():
                self.descent = CompiledDescent(self.network, settings, observations)
                runners = [compiled.CompiledNetwork(follower, observations) for follower in followers]
            else:
                kind = Descent if settings.optimizer == "adam" else OwnDescent
                self.descent = kind(self.network, settings, followers, self._graphed)
                runners = [torch.no_grad()(follower.__call__) for follower in followers]
        outputs = self.descent.outputs
        self.step = self.descent.step
        self.acting = self.on_device(lambda obs: (obs, outputs(obs)))
        if runners:
            self.target_outputs = runners[0]

    @contextmanager
    def training(self) -> Iterator[None]:
        with numerics(self._threads), self.random:
            yield

    @contextmanager
    def undisturbed(self, seed: int) -> Iterator[None]:
        """For any other use of the network. What a user's code counts or draws in it is undone."""
        if self._settings.built_in:
            with numerics(self._threads):
                yield
            return
        weights, state = weights_of(self.network), self.descent.state()
        try:
            with numerics(self._threads), GlobalRandom(seed), RandomStream(seed, self._random_on):
                yield
        finally:
            self.load_weights(weights, None)
            self.descent.restore(state)

    def evaluating(self) -> AbstractContextManager[None]:
        is_own = isinstance(self.descent, OwnDescent)
        return own_optimizer.evaluating(self.descent.optimizer) if is_own else nullcontext()

    def on_device(self, function: Step) -> Step:
        """`function` of tensors as a function of arrays of fixed shapes, which a GPU replays as a graph."""
        if isinstance(self.descent, CompiledDescent):
            return function
        return device.on_device(function, self.device, self._graphed)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """Of the kind that `on_device`'s functions are given."""
        array = np.zeros(shape, dtype)
        return array if isinstance(self.descent, CompiledDescent) else torch.from_numpy(array).to(self.device)

    def act(self, obs: np.ndarray) -> tuple[Array, np.ndarray]:
        """`obs` on the device, and its outputs. This is for the whole pool, and `outputs` for any rows."""
        uploaded, outputs = self.acting(obs)
        return uploaded, on_host(outputs)

    def outputs(self, obs: np.ndarray) -> np.ndarray:
        if isinstance(self.descent, CompiledDescent):
            return self.descent.outputs(obs)
        return on_host(self.descent.outputs(upload(obs, self.device)))

    def frozen(self) -> Callable[[np.ndarray], np.ndarray]:
        """`outputs` of a copy of the network, as it would be evaluated now."""
        with self.undisturbed(0), self.evaluating():
            twin = self._twin()

        @torch.no_grad()
        def outputs(obs: np.ndarray) -> np.ndarray:
            return on_host(twin(upload(obs, self.device)))

        return outputs

    @torch.no_grad()
    def blend_target(self, share: float) -> None:
        """Moves the target's weights that share of the way to the network's. All else is copied."""
        assert self.target is not None
        for target, source in zip(self.target.parameters(), self.network.parameters(), strict=True):
            target.lerp_(source, share) if share < 1 else target.copy_(source)
        if self._settings.network != "default":
            snapshot.load_attributes(self.target, snapshot.attributes_of(self.network))

    def diagnose(self, obs: Array) -> dict[str, float]:
        if isinstance(self.descent, CompiledDescent):
            with np.errstate(all="ignore"):  # the run may have diverged
                found = self.descent.diagnose(on_host(obs))
        else:
            with self.undisturbed(0):
                found = self.descent.diagnose(torch.as_tensor(obs, device=self.device))
        return dict(zip(("weight_norm", "dormant_share"), found, strict=True))

    def attributes(self) -> dict[str, bytes]:
        name = self._settings.network
        if name == "default":
            return {}
        return {name: snapshot.attributes_of(self.network), "arrays": snapshot.arrays_of(self.network)}

    def load_weights(self, weights: Weights, target: Weights | None) -> None:
        for network, saved in ((self.network, weights), (self.target, target)):
            if network is not None and saved is not None:
                # A user's module may have made or resized a buffer since. Its snapshot has those.
                ours = {key: getattr(value, "shape", None) for key, value in network.state_dict().items()}
                alike = {k: v for k, v in saved.items() if k in ours and ours[k] == getattr(v, "shape", None)}
                if lost := [name for name, _ in network.named_parameters() if name not in alike]:
                    found = f"shape {tuple(saved[lost[0]].shape)}" if lost[0] in saved else "no such weights"
                    raise BadInput(
                        f"the saved network doesn't fit this one: `{lost[0]}` has shape"
                        f" {tuple(ours[lost[0]] or ())} here, and {found} there"
                    )
                network.load_state_dict(alike, strict=False)

    def start_from(
        self, weights: Weights, optimizer: Mapping[str, object], attributes: Mapping[str, bytes]
    ) -> None:
        if (
            unused := weights.keys() - self.network.state_dict().keys()
        ) and self._settings.network not in attributes:
            raise BadInput(f"the saved network doesn't fit this one, which has no `{min(unused)}`")
        self.load_weights(weights, None)
        self.descent.start_from(optimizer)
        if self._settings.network in attributes:
            snapshot.load_attributes(self.network, attributes[self._settings.network])
        elif "arrays" in attributes:
            snapshot.load_arrays(self.network, attributes["arrays"])
        if self.target:
            self.blend_target(1.0)

    def _compiles(self) -> bool:
        is_small = sum(weights.numel() for weights in self.network.parameters()) < _THREADS_HELP_FROM_WEIGHTS
        on_a_core = self.device.type == "cpu" and not self._graphed and (self._threads == 1 or is_small)
        return self._settings.built_in and on_a_core and compiled.covers(self.network)

    def _placed(self, network: nn.Module) -> nn.Module:
        if self._settings.built_in and self.device.type == "cpu":  # a user's optimiser may take flat views
            network.to(memory_format=torch.channels_last)
        return network.to(self.device).eval()

    def _twin(self) -> nn.Module:
        """Made anew, as a deep copy would share a user's closures."""
        with RandomStream(self._settings.seed, self._random_on):
            twin = self._placed(self.make()).requires_grad_(False)
        for target, source in zip(twin.parameters(), self.network.parameters(), strict=True):
            target.copy_(source.detach())
        snapshot.load_attributes(twin, snapshot.attributes_of(self.network))
        return twin
