"""Making a user's torch optimiser, and saving the state that torch doesn't know of."""

import inspect
import io
import pickle
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_any, tree_map, tree_structure

from streamrl import user_code
from streamrl.engine.batched.device import copied
from streamrl.engine.batched.settings import BatchedSettings
from streamrl.errors import BadInput


def make(parameters: list[nn.Parameter], settings: BatchedSettings) -> torch.optim.Optimizer:
    own = {name: getattr(settings, name) for name in settings.own_settings}
    name = settings.optimizer.partition("@")[0]
    try:
        optimizer = user_code.load(settings.optimizer)(parameters, lr=settings.lr, **own)
    except ValueError as error:  # how torch's optimisers refuse an argument
        raise BadInput(f"{name}: {error}") from error
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise BadInput(f"{name} must give a torch.optim.Optimizer, not {type(optimizer).__name__}")
    try:
        inspect.signature(type(optimizer).step).bind(optimizer)
    except TypeError as error:
        raise BadInput(f"the step of {name} is called with no arguments, and is {error}") from None
    return optimizer


def state_of(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """`state_dict`, and the attributes that it leaves out, such as `self.t`."""
    torchs = vars(torch.optim.Optimizer([torch.zeros(())], {}))
    attributes = {
        name: value
        for name, value in vars(optimizer).items()
        if name not in torchs and tree_any(lambda leaf: _is_state(leaf, optimizer), value)
    }
    for name, value in (*attributes.items(), ("state", optimizer.state_dict())):
        if not _would_resume(value):
            raise BadInput(
                f"`{name}` of {type(optimizer).__name__} can't be checkpointed. Keep tensors and Python's"
                " numbers in self.state[parameter], or in lists, or in dicts with names for keys"
            )
    return copied({"state_dict": optimizer.state_dict(), "attributes": attributes})


def restore(optimizer: torch.optim.Optimizer, state: dict[str, Any], device: torch.device) -> None:
    optimizer.load_state_dict(copied(state["state_dict"]))
    for name, saved in copied(state["attributes"], device).items():
        current = getattr(optimizer, name, None)
        alike = tree_structure(current) == tree_structure(saved)
        setattr(optimizer, name, tree_map(_in_place, current, saved) if alike else saved)


def _is_state(leaf: object, owner: torch.optim.Optimizer) -> bool:
    if isinstance(leaf, torch.optim.Optimizer):  # a wrapped one, which its owner may well save
        return leaf.state is not owner.state and type(owner).state_dict is torch.optim.Optimizer.state_dict
    return type(leaf) is Tensor or isinstance(leaf, int | float | np.ndarray | np.generic)


def _would_resume(value: object) -> bool:
    file = io.BytesIO()
    try:
        torch.save(value, file)
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except pickle.PickleError, AttributeError, TypeError:
        return False
    # A parameter that is a key would come back as a copy, which finds nothing.
    return not tree_any(_has_tensor_keys, loaded, is_leaf=_has_tensor_keys)


def _has_tensor_keys(node: object) -> bool:
    return isinstance(node, dict) and any(isinstance(key, Tensor) for key in node)


def _in_place(current: Any, saved: Any) -> Any:
    """A tensor may share its memory with another, or with a weight."""
    if isinstance(current, Tensor) and isinstance(saved, Tensor) and current.shape == saved.shape:
        current.data.copy_(saved)
        return current
    return saved
