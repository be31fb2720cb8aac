"""A user's optimiser as version 0.1 saved it: its `state_dict`, and attributes with tensors or numbers."""

import warnings
from collections.abc import Iterable, Mapping

from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map, tree_map_only, tree_structure

from streamrl.engine.variables import outer_variables


def restore(optimizer: Optimizer, parts: Iterable[object], state: Mapping[str, object]) -> bool:
    """Gives whether that was all of its state. The step size stays as it is, to be annealed again."""
    device = optimizer.param_groups[0]["params"][0].device
    saved = tree_map_only(Tensor, lambda tensor: tensor.to(device, copy=True).contiguous(), dict(state))
    step_sizes = [group["lr"] for group in optimizer.param_groups]
    inner = [part for part in parts if isinstance(part, Optimizer)]
    shared = [part for part in inner if part.state is optimizer.state]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of the cast that is undone below
        optimizer.load_state_dict(saved["state_dict"])
    weights = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for number, entries in saved["state_dict"].get("state", {}).items():
        if isinstance(number, int) and weights[number] in optimizer.state:
            optimizer.state[weights[number]] = entries  # torch has cast them to the weights' type
    for part in shared:
        part.state, part.param_groups = optimizer.state, optimizer.param_groups
    for part in (optimizer, *inner):
        for group, step_size in zip(part.param_groups, step_sizes, strict=False):
            group["lr"] = step_size
    for name, value in saved["attributes"].items():
        current = getattr(optimizer, name, None)
        alike = tree_structure(current) == tree_structure(value)
        setattr(optimizer, name, tree_map(_in_place, current, value) if alike else value)
    unsaved = vars(optimizer).keys() - saved["attributes"].keys() - vars(Optimizer(weights, {})).keys()
    constants = all(isinstance(getattr(optimizer, name), str | None) for name in unsaved)
    return constants and not outer_variables([type(optimizer)])


def _in_place(current: object, saved: object) -> object:
    """A tensor may share its memory with another, or with a weight."""
    if isinstance(current, Tensor) and isinstance(saved, Tensor) and current.shape == saved.shape:
        current.data.copy_(saved)
        return current
    return saved
