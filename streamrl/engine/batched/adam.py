"""Adam on local time."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, StateDict

from streamrl.errors import unknown

# What each policy zeroes in torch's state: t; or t, m and v (and AMSGrad's largest v).
_ZEROED = {"none": (), "rel": ("step",), "mr": ("step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")}


def forget[T](states: Iterable[dict[str, T]], reset: str) -> None:
    """Applies a reset policy to Adam's state for each weight. In place, as a CUDA graph holds addresses."""
    for state in states if _ZEROED[reset] else ():
        for name in state.keys() & _ZEROED[reset]:
            if isinstance(value := state[name], Tensor):
                value.zero_()
            else:
                state[name] = cast("T", 0)  # a subclass may count in Python


class ResettableAdam(torch.optim.Adam):
    """`torch.optim.Adam` that can be told when its objective changes (Ellis et al. 2024, Algorithm 1).

    The update is  lr · m / (1 - β₁ᵗ) / (sqrt(v / (1 - β₂ᵗ)) + ε).  On `objective_changed()`,

    - `reset="rel"` (Adam-Rel) sets t = 0, so that a jump in the gradient can't make the update overshoot;
    - `reset="mr"` (Adam-MR, Asadi et al. 2023) sets t = 0, m = 0 and v = 0;
    - `reset="none"` does nothing.

    The other arguments are torch's. The fused kernel is the default wherever it applies.
    """

    def __init__(self, params: ParamsT, *args: object, reset: str = "none", **options: object) -> None:
        if reset not in _ZEROED:
            raise unknown("reset", reset, _ZEROED)
        super().__init__(params, *args, **options)  # type: ignore[arg-type]
        self.defaults["reset"] = reset
        for group in self.param_groups:
            self._complete(group)

    def add_param_group(self, param_group: StateDict) -> None:
        super().add_param_group(param_group)
        if "reset" in self.defaults:
            self._complete(self.param_groups[-1])

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Also takes the state of a plain Adam. The reset policy stays this optimiser's own."""
        policies = [group["reset"] for group in self.param_groups]
        super().load_state_dict(state_dict)
        for group, policy in zip(self.param_groups, policies, strict=True):
            group["reset"] = policy

    @torch.no_grad()
    def objective_changed(self) -> None:
        """Call this after a new rollout, or a new target network."""
        for group in self.param_groups:
            forget((self.state.get(parameter, {}) for parameter in group["params"]), group["reset"])

    def _complete(self, group: StateDict) -> None:
        if group.setdefault("reset", self.defaults["reset"]) not in _ZEROED:
            raise unknown("reset", group["reset"], _ZEROED)
        if group["fused"] is None and group["foreach"] is None and not group["differentiable"]:
            group["fused"] = all(
                p.is_floating_point() and p.device.type in ("cpu", "cuda") for p in group["params"]
            )
