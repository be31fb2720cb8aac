"""One step of gradient descent, measured as in Figure 5 of Ellis et al."""

from typing import Any

import torch
from torch import Tensor, nn

from streamrl.engine.batched import own_optimizer
from streamrl.engine.batched.adam import ResettableAdam
from streamrl.engine.batched.device import copied
from streamrl.engine.batched.movement import Movement, OnePassMovement
from streamrl.engine.batched.settings import BatchedSettings

MEASURES = ("grad_norm", "update_norm", "max_update")


class Descent:
    def __init__(
        self, network: nn.Module, settings: BatchedSettings, device: torch.device, graphed: bool
    ) -> None:
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._max_grad_norm, self._device = settings.max_grad_norm, device
        self._is_adam = self._known_to_save = settings.optimizer == "adam"
        if self._is_adam:
            # A CUDA graph would keep a Python number for good, so the step size is a tensor.
            self._placement = {"lr": torch.tensor(settings.lr, device=device), "capturable": graphed}
            self.optimizer: torch.optim.Optimizer = ResettableAdam(
                self._parameters,
                betas=(settings.beta0, settings.beta2),
                eps=settings.eps,
                reset=settings.adam_reset,
                **self._placement,
            )
        else:
            self.optimizer = own_optimizer.make(self._parameters, settings)
        self._step_sizes = [float(group["lr"]) for group in self.optimizer.param_groups]
        one_pass = settings.built_in and device.type == "cpu" and not graphed
        self._movement = (OnePassMovement if one_pass else Movement)(self._parameters)

    def step(self, loss: Tensor) -> Tensor:
        """Returns the gradient's norm before clipping, the update's norm, and the largest update."""
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        norms = torch._foreach_norm([p.grad for p in self._parameters if p.grad is not None])
        grad_norm = torch.linalg.vector_norm(torch.stack(norms))
        if self._max_grad_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, self._max_grad_norm, grad_norm)
        moved = self._movement.during(self.optimizer.step)
        if not self._known_to_save:  # fail now, rather than at the first checkpoint
            self.state()
            self._known_to_save = True
        return torch.cat([grad_norm[None], moved])

    def objective_changed(self) -> None:
        if hasattr(self.optimizer, "objective_changed"):
            self.optimizer.objective_changed()

    def scale_step_size(self, share: float) -> None:
        for group, step_size in zip(self.optimizer.param_groups, self._step_sizes, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(step_size * share)
            else:
                group["lr"] = step_size * share

    def state(self) -> dict[str, Any]:
        return (
            copied(self.optimizer.state_dict()) if self._is_adam else own_optimizer.state_of(self.optimizer)
        )

    def restore(self, state: dict[str, Any]) -> None:
        """Call it once the network has its weights back."""
        if self._is_adam:
            self.optimizer.load_state_dict(copied(state))
            self.optimizer.param_groups[0].update(self._placement)  # the state may be another device's
        else:
            own_optimizer.restore(self.optimizer, state, self._device)
        self._movement = type(self._movement)(self._parameters)
