"""A network under its optimiser, through autograd. Each step is measured as in Figure 5 of Ellis et al."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from streamrl.engine import own_optimizer, snapshot
from streamrl.engine.batched.adam import ResettableAdam, forget
from streamrl.engine.batched.base_settings import BatchedSettings
from streamrl.engine.batched.device import copied
from streamrl.engine.diagnostics import dormant_share
from streamrl.errors import BadInput

type Loss = Callable[..., Sequence[Tensor]]

MOMENTS = ("exp_avg", "exp_avg_sq")


class Descent:
    """With the built-in Adam. `followers` are networks to checkpoint with this one, such as a target."""

    optimizer: torch.optim.Optimizer

    def __init__(
        self, network: nn.Module, settings: BatchedSettings, followers: Sequence[nn.Module], graphed: bool
    ) -> None:
        self.network, self.settings = network, settings
        self.parameters: list[Tensor] = [
            parameter for parameter in network.parameters() if parameter.requires_grad
        ]
        self._share = 1.0  # of the step size
        # A user's modules may hold more than their `state_dict`.
        users: list[nn.Module] = [] if settings.network == "default" else [network, *followers]
        self._modules = [module for each in users for module in each.modules()]
        self._weights = [parameter for each in users for parameter in each.parameters()]
        self._start(graphed)

    def _start(self, graphed: bool) -> None:
        settings, device = self.settings, self.parameters[0].device
        self.optimizer = ResettableAdam(
            self.parameters,
            lr=torch.tensor(settings.lr, device=device),  # a CUDA graph would keep a number for good
            betas=(settings.beta0, settings.beta2),
            eps=settings.eps,
            capturable=graphed,
        )
        self._before = [torch.empty_like(parameter) for parameter in self.parameters]
        self._moments = [
            {"step": torch.zeros((), device=device)} | {name: torch.zeros_like(p) for name in MOMENTS}
            for p in self.parameters
        ]
        self.optimizer.state.update(zip(self.parameters, self._moments, strict=True))

    @torch.no_grad()
    def outputs(self, obs: Tensor) -> Tensor:
        return self.network(obs)

    def step(self, loss: Loss, obs: Tensor, *data: Tensor) -> Tensor:
        """Descends the mean of the first column that `loss(outputs, *data)` gives.

        Gives each tensor's gradient norm before clipping, then its update's, the largest update, and the
        means of the loss's other columns.
        """
        if self._modules:  # a user's dropout or batch normalisation is in training mode for the loss alone
            self.network.train()
        losses, *measures = loss(self.network(obs), *(columns.float() for columns in data))
        if self._modules:
            self.network.eval()
        for parameter in self.parameters:
            parameter.grad = None
        losses.mean().backward()
        with torch.no_grad():
            gradients = [p.new_zeros(1) if p.grad is None else p.grad for p in self.parameters]
            grad_norms = torch.stack(torch._foreach_norm(gradients))
            if self.settings.max_grad_norm:
                nn.utils.clip_grads_with_norm_(
                    self.parameters, self.settings.max_grad_norm, grad_norms.norm()
                )
            torch._foreach_copy_(self._before, self.parameters)
        self.optimizer.step()
        with torch.no_grad():
            torch._foreach_sub_(self._before, self.parameters)
            update_norms = torch.stack(torch._foreach_norm(self._before))
            torch._foreach_abs_(self._before)
            largest = torch.stack(torch._foreach_max(self._before)).amax(0, keepdim=True)
            return torch.cat([grad_norms, update_norms, largest, torch.cat(measures, 1).mean(0)])

    @torch.no_grad()
    def diagnose(self, obs: Tensor) -> tuple[float, float]:
        """The norm of the weights, and the share of units that are dormant."""
        norms = torch.stack(torch._foreach_norm(self.parameters)).tolist()
        return math.hypot(*norms), dormant_share(lambda: self.network(obs))

    def objective_changed(self) -> None:
        forget(self._moments, self.settings.adam_reset)

    @property
    def step_size(self) -> float:
        return self.settings.lr * self._share

    def anneal(self, share: float) -> None:
        self._share = share
        self.optimizer.param_groups[0]["lr"].fill_(self.step_size)

    def state(self) -> dict[str, object]:
        """All but the weights. Adam's part is in torch's format."""
        users = snapshot.save(self._modules, self._weights) if self._modules else None
        return self.final() | {"share": self._share, "networks": users}

    def restore(self, state: Mapping[str, object]) -> bool:
        """Call it once the networks have their weights back. Gives whether nothing can have been lost."""
        self._load_moments(state)
        self._share = float(str(state.get("share", 1.0)))
        if isinstance(users := state.get("networks"), bytes):
            snapshot.restore(self._modules, self._weights, users)
        return users is not None or not self._modules

    def final(self) -> dict[str, object]:
        return {"state": copied(dict(enumerate(self._moments)))}

    def start_from(self, final: Mapping[str, object]) -> None:
        """Another kind of optimiser's state is of no use, and this one then starts fresh."""
        if "state" in final:
            self._load_moments(final)

    def _load_moments(self, state: Mapping[str, object]) -> None:
        """In place, as a fused step assumes the weights' layout, and a graph or a kernel holds addresses."""
        saved = state["state"]
        assert isinstance(saved, dict)
        for number, moments in saved.items():
            for name, tensor in self._moments[number].items():
                tensor.copy_(moments[name])


class OwnDescent(Descent):
    """With a user's optimiser."""

    def _start(self, graphed: bool) -> None:
        settings, name = self.settings, self.settings.optimizer.partition("@")[0]
        self.optimizer = own_optimizer.make(self.parameters, settings)
        self._before = [torch.empty_like(parameter) for parameter in self.parameters]
        if settings.adam_reset != "none" and not isinstance(self.optimizer, torch.optim.Adam):
            raise BadInput(
                f"adam_reset is for Adam and AdamW, and {name} gives a {type(self.optimizer).__name__}."
                " Give that an objective_changed() method instead"
            )
        self._anneals = own_optimizer.rehearse(self.optimizer, self._modules, self._weights)

    def objective_changed(self) -> None:
        if self.settings.adam_reset != "none":
            forget(self.optimizer.state.values(), self.settings.adam_reset)
        if hasattr(self.optimizer, "objective_changed"):
            self.optimizer.objective_changed()

    def anneal(self, share: float) -> None:
        if not self._anneals:
            raise BadInput(
                f"{self.settings.optimizer.partition('@')[0]} takes the same steps whatever `lr` its"
                " param_groups hold, or overwrites it as a scheduler does, so it can't be annealed."
                " Read lr from there, or set anneal_lr=false"
            )
        if self._share:
            own_optimizer.scale_step_size(self.optimizer, share / self._share)
        self._share = share

    def state(self) -> dict[str, object]:
        return own_optimizer.state_of(self.optimizer, self._modules, self._weights) | {"share": self._share}

    def restore(self, state: Mapping[str, object]) -> bool:
        self._share = float(str(state.get("share", 1.0)))
        return own_optimizer.restore(self.optimizer, state, self._modules, self._weights)

    def final(self) -> dict[str, object]:
        return own_optimizer.state_of(self.optimizer)

    def start_from(self, final: Mapping[str, object]) -> None:
        own_optimizer.start_from(self.optimizer, final)
