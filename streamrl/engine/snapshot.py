"""All the state of users' objects as bytes, however they hold it, and its return to new objects like them.

`owners` and `kept` keep their identity. An owner's attributes are saved. What is kept, such as a weight, is
saved elsewhere, and is only referred to, as is any view of its memory.
"""

import io
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from streamrl.engine.graphs import cut, leaves_of
from streamrl.engine.variables import Variable, outer_variables
from streamrl.errors import BadInput
from streamrl.pickling import Pickler, assign

# Torch has no public way to list a tensor's hooks.
_ON_TENSORS = ("__dict__", "_backward_hooks", "_post_accumulate_grad_hooks")
_NOT_STATE = io.IOBase  # such as a log, which the new object has opened for itself
_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError)


def save(owners: Sequence[object], kept: Sequence[object]) -> bytes:
    """Also saves the hooks on kept tensors, and the globals and class attributes that the owners' code uses.

    Raises BadInput, with the attribute's name, for what can't be saved.
    """
    pickler = _Pickler(owners, kept)
    pickler.dump_attributes()
    pickler.dump([[getattr(item, name) for name in _ON_TENSORS] for item in kept if isinstance(item, Tensor)])
    done, known = set[tuple[int, str, str | None]](), -1
    while known < len(pickler.code):  # a variable may hold objects whose methods use other variables
        known = len(pickler.code)
        for variable in outer_variables([*map(type, owners), *pickler.code]):
            key = id(variable.holder), variable.name, variable.method
            if key not in done and not isinstance(variable.value, _NOT_STATE):
                done.add(key)
                pickler.dump_named(variable, f"`{variable.name}`")
    pickler.dump(RemovableHandle.next_id)
    return pickler.file.getvalue()


def restore(owners: Sequence[object], kept: Sequence[object], saved: bytes) -> None:
    unpickler = _Unpickler(saved, owners, kept)
    unpickler.load_attributes()
    tensors = [item for item in kept if isinstance(item, Tensor)]
    for tensor, values in zip(tensors, unpickler.load(), strict=True):
        for name, value in zip(_ON_TENSORS, values, strict=True):
            setattr(tensor, name, value)
    while isinstance(item := unpickler.load(), Variable):
        item.assign()
    RemovableHandle.next_id = max(RemovableHandle.next_id, item)  # or a new hook could replace a restored one


@contextmanager
def undone(owners: Sequence[object], kept: Sequence[object]) -> Iterator[None]:
    saved = save(owners, kept)
    try:
        yield
    finally:
        restore(owners, kept, saved)


def arrays_of(network: nn.Module) -> bytes:
    """Its tensors and arrays that aren't weights, such as a fixed projection, for other code to take."""
    found = {name: x.cpu() if isinstance(x, Tensor) else x for name, x in _arrays(network).items()}
    return save([SimpleNamespace(**found)], [])


def load_arrays(network: nn.Module, saved: bytes) -> None:
    restore([source := SimpleNamespace()], [], saved)
    for name, ours in _arrays(network).items():
        if type(theirs := getattr(source, name, ())) is type(ours) and np.shape(theirs) == ours.shape:
            ours.copy_(torch.as_tensor(theirs)) if isinstance(ours, Tensor) else np.copyto(ours, theirs)


def _arrays(network: nn.Module) -> dict[str, Tensor | np.ndarray]:
    plain = {f"{at}.{name}": x for at, part in network.named_modules() for name, x in vars(part).items()}
    return {
        name: x
        for name, x in (plain | dict(network.named_buffers())).items()
        if isinstance(x, Tensor | np.ndarray) and not getattr(x, "requires_grad", False)
    }


def attributes_of(network: nn.Module) -> bytes:
    """All of a network's own state but its weights: buffers, plain attributes and forward hooks."""
    pickler = _Pickler(list(network.modules()), list(network.parameters()))
    pickler.dump_attributes()
    return pickler.file.getvalue()


def load_attributes(network: nn.Module, saved: bytes) -> None:
    _Unpickler(saved, list(network.modules()), list(network.parameters())).load_attributes()


class _Pickler(Pickler):
    """Pickle alone would part a tensor's views from its memory, and an optimiser from its attributes."""

    def __init__(self, owners: Sequence[object], kept: Sequence[object]) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, protocol=4)
        self.code: list[type | FunctionType] = []
        self._owners, self._fixed = owners, _fixed(owners, kept)
        self._numbers = {id(item): number for number, item in enumerate(self._fixed)}
        self._memory = {
            _address(item): item for item in self._fixed if isinstance(item, torch.UntypedStorage)
        }
        self._device = _device_of(kept)

    def dump_attributes(self) -> None:
        for owner in self._owners:
            for name, value in vars(owner).items():
                if not isinstance(value, _NOT_STATE):
                    self.dump_named((name, value), f"`{name}` of {type(owner).__name__}")
            self.dump(None)

    def dump_named(self, value: object, name: str) -> None:
        try:
            self.dump(value)
        except _UNPICKLABLE as error:
            raise BadInput(f"{name} can't be checkpointed, so a resume would lose it: {error}") from None

    def persistent_id(self, item: object) -> int | tuple[int] | None:
        if isinstance(item, torch.device):
            return (0,) if item == self._device else None
        return self._numbers.get(id(item))

    def reducer_override(self, item: object) -> object:
        if isinstance(item, type | FunctionType):
            self.code.append(item)
        match item:
            case Tensor() if item.grad_fn:
                return cut, (item.detach(), leaves_of(item))
            case Tensor(layout=torch.strided) if type(item) in (Tensor, nn.Parameter) and item.numel():
                memory = self._memory.setdefault(_address(item.untyped_storage()), item.untyped_storage())
                view = (item.storage_offset(), tuple(item.shape), item.stride())
                state = {k: v for k in ("grad", *_ON_TENSORS) if (v := getattr(item, k)) is not None}
                made = type(item), memory, item.dtype, view, item.requires_grad
                return _tensor, made, state, None, None, assign
            case torch.UntypedStorage():
                content = torch.empty(0, dtype=torch.uint8, device=item.device).set_(item)
                return _storage, (content.cpu().numpy().copy(), item.device)
            case np.ndarray(base=Tensor() as base):
                return Tensor.numpy, (base,)
            case torch.optim.Optimizer():
                return object.__new__, (type(item),), vars(item), None, None, _update
        return super().reducer_override(item)


class _Unpickler(pickle.Unpickler):
    def __init__(self, saved: bytes, owners: Sequence[object], kept: Sequence[object]) -> None:
        super().__init__(io.BytesIO(saved))
        self._owners, self._fixed, self._device = owners, _fixed(owners, kept), _device_of(kept)

    def load_attributes(self) -> None:
        for owner in self._owners:
            unsaved = {name: value for name, value in vars(owner).items() if isinstance(value, _NOT_STATE)}
            saved = dict(iter(self.load, None))
            vars(owner).clear()
            vars(owner).update(saved | unsaved)

    def persistent_load(self, key: int | tuple[int]) -> object:
        return self._fixed[key] if isinstance(key, int) else self._device  # a trial may resume on another


def _fixed(owners: Sequence[object], kept: Sequence[object]) -> list[object]:
    memory = [item.untyped_storage() for item in kept if isinstance(item, Tensor)]
    return [*owners, *map(type, owners), *kept, *memory]


def _device_of(kept: Sequence[object]) -> torch.device:
    return next((item.device for item in kept if isinstance(item, Tensor)), torch.device("cpu"))


def _address(memory: torch.UntypedStorage) -> tuple[int, int]:
    return memory.data_ptr(), memory.nbytes()


# Checkpoints name the functions below.


def _tensor(
    kind: type,
    memory: torch.UntypedStorage,
    dtype: torch.dtype,
    view: tuple[int, tuple[int, ...], tuple[int, ...]],
    requires_grad: bool,
) -> Tensor:
    tensor = torch.empty(0, dtype=dtype, device=memory.device).set_(memory, *view)
    return (
        nn.Parameter(tensor, requires_grad) if kind is nn.Parameter else tensor.requires_grad_(requires_grad)
    )


def _storage(content: np.ndarray, device: torch.device) -> torch.UntypedStorage:
    return torch.tensor(content, device=device).untyped_storage()


def _update(item: object, attributes: dict[str, object]) -> None:
    vars(item).update(attributes)
