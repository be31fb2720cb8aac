"""A user's torch optimiser: making it, annealing it, evaluating under it, and saving all its state."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import Optimizer

from streamrl.engine import old_optimizer_state, snapshot
from streamrl.engine.optimizer_settings import Source, factory_of, name_of, settings_for
from streamrl.envs.reach import is_users
from streamrl.errors import BadInput
from streamrl.seeds import GlobalRandom

__all__ = [
    "evaluating",
    "make",
    "rehearse",
    "restore",
    "scale_step_size",
    "settings_for",
    "start_from",
    "state_of",
]

type State = dict[str, object]


class Settings(Protocol):
    """An instance of a class from `settings_for`."""

    @property
    def optimizer(self) -> Source: ...
    @property
    def lr(self) -> float: ...


# The weights that each optimiser was given, and the hyperparameters that it began with.
_origins: WeakKeyDictionary[Optimizer, tuple[list[Tensor], dict[str, str]]] = WeakKeyDictionary()


def make(parameters: Sequence[Tensor], settings: Settings) -> Optimizer:
    """The optimiser, in training mode. Raises BadInput unless it can step and be checkpointed."""
    own = {
        argument.name: argument.value(settings) for argument in getattr(settings, "optimizer_arguments", ())
    }
    name = name_of(settings.optimizer)
    try:
        optimizer = factory_of(settings.optimizer)(list(parameters), lr=settings.lr, **own)
    except ValueError as error:  # how torch's optimisers refuse an argument
        raise BadInput(f"{name}: {error}") from error
    if not (hasattr(optimizer, "param_groups") and hasattr(optimizer, "step")):
        raise BadInput(f"{name} must give a torch.optim.Optimizer, not {type(optimizer).__name__}")
    try:
        inspect.signature(type(optimizer).step).bind(optimizer)
    except TypeError as error:
        raise BadInput(f"the step of {name} is called with no arguments, and is {error}") from None
    _origins[optimizer] = list(parameters), {path: repr(at[key]) for path, at, key in _numbers(optimizer)}
    _set_mode(optimizer, "train")
    state_of(optimizer)
    return optimizer


def state_of(optimizer: Optimizer, others: Sequence[object] = (), kept: Sequence[Tensor] = ()) -> State:
    """Everything but the weights. `others` are objects to save with it, which may have `kept` weights too."""
    parameters, initial = _origins[optimizer]
    return {
        "snapshot": snapshot.save([optimizer, *others], [*parameters, *kept]),
        "class": f"{type(optimizer).__module__}.{type(optimizer).__qualname__}",
        "initial": initial,
    }


def restore(
    optimizer: Optimizer,
    state: Mapping[str, object],
    others: Sequence[object] = (),
    kept: Sequence[Tensor] = (),
) -> bool:
    """For a new optimiser, with the same `others` and `kept`, whose weights are back already.

    Gives whether `state` is known to be whole, which one of version 0.1 may not be.
    """
    if isinstance(saved := state.get("snapshot"), bytes):
        snapshot.restore([optimizer, *others], [*_origins[optimizer][0], *kept], saved)
        return True
    parts = [part for _, part in parts_of(optimizer)]
    return old_optimizer_state.restore(optimizer, parts, state) and not others


def rehearse(optimizer: Optimizer, others: Sequence[object] = (), kept: Sequence[Tensor] = ()) -> bool:
    """Tries a few steps and undoes them. Gives whether they follow `scale_step_size`.

    Raises BadInput if a checkpoint among them doesn't lead to the same weights again.
    """
    parameters = _origins[optimizer][0]

    def checkpoint() -> Callable[[], None]:
        saved = state_of(optimizer, others, kept)
        tensors = [(parameter.detach().clone(), parameter.grad) for parameter in parameters]

        def rewind() -> None:
            for parameter, (weights, gradient) in zip(parameters, tensors, strict=True):
                parameter.data.copy_(weights)
                parameter.grad = gradient
            restore(optimizer, saved, others, kept)

        return rewind

    def steps(then: Callable[[], None] = lambda: None) -> Tensor:
        with GlobalRandom(0), torch.enable_grad():
            for shift in (1.0, 2.5, 0.5):
                for parameter in parameters:
                    parameter.grad = None
                torch.stack(
                    [(parameter - shift).square().mean() for parameter in parameters]
                ).sum().backward()
                optimizer.step()
        step_sizes.append([float(group["lr"]) for group in _groups(optimizer)])
        reached = torch.cat([parameter.detach().flatten() for parameter in parameters]).nan_to_num()
        then()
        return reached

    step_sizes: list[list[float]] = []
    to_start = checkpoint()
    midway, to_midway = steps(), checkpoint()
    reached, again = steps(to_midway), steps(to_midway)
    scale_step_size(optimizer, 0.5)
    halved = steps(to_start)
    if reached.is_cpu and not torch.equal(reached, again):  # a GPU's sums need not repeat
        raise BadInput(
            f"{type(optimizer).__name__} takes other steps after a checkpoint is restored, so it has state or"
            " randomness that can't be saved. Keep its state in attributes, and seed from torch or NumPy"
        )
    lasts = all(
        half < whole or not whole for whole, half in zip(*step_sizes[-2:], strict=True)
    )  # a scheduler may undo it
    return lasts and (torch.equal(reached, midway) or not torch.equal(reached, halved))


def start_from(optimizer: Optimizer, state: Mapping[str, object]) -> None:
    """Takes over the state of an optimiser of the same class, under this one's settings. Another's is left.

    `state` is from within `evaluating`, as are the weights, which are loaded already.
    """
    fresh, earlier = state_of(optimizer), state.get("initial")
    theirs, name = str(state.get("class")), type(optimizer).__qualname__
    if theirs != fresh["class"] and theirs.startswith("streamrl_user_") and theirs.partition(".")[2] == name:
        raise BadInput(
            f"start_from holds the state of another version of {name}, whose file has changed since. Give"
            " optimizer= the copy in that run folder's code/, or rename the class to start it afresh"
        )
    if theirs != fresh["class"] or not isinstance(earlier, dict):
        return
    changed = {
        path: at[key]
        for path, at, key in _numbers(optimizer)
        if key == "lr" or earlier.get(path) != _origins[optimizer][1].get(path)
    }
    restore(optimizer, state)
    _set_mode(optimizer, "train")
    for path, at, key in _numbers(optimizer):
        at[key] = changed.get(path, at[key])


@contextmanager
def evaluating(optimizer: Optimizer) -> Iterator[None]:
    """Within it, the weights are those that a schedule-free optimiser evaluates. It changes no training."""
    if not _has_modes(optimizer):
        yield
        return
    parameters = _origins[optimizer][0]
    before = [parameter.detach().clone() for parameter in parameters]
    _set_mode(optimizer, "eval")
    try:
        yield
    finally:
        _set_mode(optimizer, "train")
        for parameter, weights in zip(parameters, before, strict=True):
            parameter.data.copy_(weights)  # there and back is not exact in float32


def scale_step_size(optimizer: Optimizer, factor: float) -> None:
    """Multiplies each group's `lr`, in any optimiser within this one too. What they did to it stays."""
    for group in _groups(optimizer):
        group["lr"] = group["lr"] * factor


def _groups(optimizer: Optimizer) -> list[dict]:
    groups = (group for _, part in parts_of(optimizer) for group in getattr(part, "param_groups", ()))
    return list({id(group): group for group in groups if "lr" in group}.values())


def parts_of(optimizer: object, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, object]]:
    """The optimiser, and the optimisers and the user's helpers that it holds, each with a path to it."""
    seen = set() if seen is None else seen
    seen.add(id(optimizer))
    yield path, optimizer
    for name, held in vars(optimizer).items():
        items = (
            held.values() if isinstance(held, dict) else held if isinstance(held, list | tuple) else [held]
        )
        for index, item in enumerate(items):
            is_part = hasattr(item, "param_groups") or is_users(type(item).__module__)
            if is_part and hasattr(item, "__dict__") and id(item) not in seen:
                yield from parts_of(item, f"{path}.{name}{index}", seen)


def _numbers(optimizer: Optimizer) -> Iterator[tuple[str, dict, str]]:
    """The path, dict and key of each plain value that may be a hyperparameter."""
    for path, part in parts_of(optimizer):
        places = [vars(part), getattr(part, "defaults", {}), *getattr(part, "param_groups", ())]
        for index, place in enumerate(places):
            for key, value in place.items():
                items = value if isinstance(value, tuple) else (value,)
                if all(isinstance(item, int | float | str | None) for item in items):
                    yield f"{path}/{index}/{key}", place, key


def _has_modes(optimizer: object) -> bool:
    return callable(getattr(optimizer, "train", None)) and callable(getattr(optimizer, "eval", None))


def _set_mode(optimizer: Optimizer, mode: str) -> None:
    if _has_modes(optimizer):
        getattr(optimizer, mode)()
