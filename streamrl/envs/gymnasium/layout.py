"""How an observation of any space becomes one array: an image with its channels first, or else a vector.

Stacked frames, and the images in a Dict or a Tuple, are joined as channels. Each other number there gets a
channel of its own.
"""

import math
from collections.abc import Collection, Iterator
from functools import reduce
from operator import getitem
from typing import NamedTuple

import numpy as np
from gymnasium import Space, spaces

from streamrl.envs.families import FAMILY_BY_IMAGE

type Path = tuple[str | int, ...]
type Shape = tuple[int, ...]

_MOST_CHANNELS_OF_NUMBERS = 16  # more numbers than this are tiled over as few channels as hold them


class _Image(NamedTuple):
    path: Path
    given: Shape  # as frames, and then three axes
    channels_last: bool
    pixels: bool

    @property
    def shape(self) -> Shape:
        frames, a, b, c = self.given
        return (frames * c, a, b) if self.channels_last else (frames * a, b, c)

    def planes(self, obs: object) -> np.ndarray:
        frames = np.asarray(part(obs, self.path))
        axes = [length for length in frames.shape if length > 1]
        if len(axes) > 1 and axes != [length for length in self.given if length > 1]:
            raise ValueError("a reshape would scramble an image whose axes are not in the declared order")
        frames = frames.reshape(self.given)
        return (frames.transpose(0, 3, 1, 2) if self.channels_last else frames).reshape(self.shape)


class Layout:
    """`codes` are the parts that are declared as bytes but hold only small numbers. With `any_image`, an
    array of two or three axes keeps them whatever it holds. `first` gives the layout of version 0.1."""

    def __init__(self, space: Space, codes: Collection[Path], any_image: bool, first: bool = False) -> None:
        self._space = space
        found = (
            _first_image(path, leaf, any_image) if first else _image(path, leaf, any_image, path in codes)
            for path, leaf in leaves(space)
        )
        self.images = [image for image in found if image]
        paths = [image.path for image in self.images]
        self._others = [(path, leaf) for path, leaf in leaves(space) if path not in paths]
        self.shape = self._shape()
        pixels = all(leaf.dtype == np.uint8 for _, leaf in leaves(space))
        pixels = pixels and not self._others and all(image.pixels for image in self.images)
        self.dtype = np.dtype(np.uint8 if pixels else np.float32)
        self.bytes = math.prod(self.shape) * self.dtype.itemsize
        self.frame_dtype = self.dtype if pixels else np.dtype(np.float64)
        self._is_box = isinstance(space, spaces.Box)

    def flat(self, obs: object) -> np.ndarray:
        """A vector of `frame_dtype`."""
        if not self.images:
            return np.asarray(_numbers(self._space, obs), np.float64)
        if self._is_box:
            planes = self.images[0].planes(np.asarray(obs, dtype_of(self._space)))
            return self.from_channels_first(planes).ravel()
        return self._joined(obs).ravel()

    def from_channels_first(self, image: np.ndarray) -> np.ndarray:
        scaled = self._is_box and self.images[0].pixels and self.dtype != np.uint8
        return np.array(image / 255 if scaled else image, self.frame_dtype, order="C")

    def _shape(self) -> Shape:
        numbers = sum(spaces.flatdim(leaf) for _, leaf in self._others)
        if not self.images:
            return (numbers,)
        channels, heights, widths = zip(*(image.shape for image in self.images), strict=True)
        area = max(heights) * max(widths)
        extra = numbers if numbers <= _MOST_CHANNELS_OF_NUMBERS else math.ceil(numbers / area)
        return sum(channels) + extra, max(heights), max(widths)

    def _joined(self, obs: object) -> np.ndarray:
        joined, at = np.zeros(self.shape, self.frame_dtype), 0
        for image in self.images:
            channels, height, width = image.shape
            scaled = image.pixels and self.dtype != np.uint8  # a network scales only bytes
            joined[at : at + channels, :height, :width] = image.planes(obs) / (255 if scaled else 1)
            at += channels
        if self._others:
            numbers = np.concatenate([_numbers(leaf, part(obs, path)) for path, leaf in self._others])
            few = len(numbers) <= _MOST_CHANNELS_OF_NUMBERS
            joined[at:] = numbers[:, None, None] if few else np.resize(numbers, joined[at:].shape)
        return joined


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def part(obs: object, path: Path) -> object:
    return reduce(getitem, path, obs)  # type: ignore[arg-type]


def dtype_of(space: Space) -> np.dtype | None:
    """What to read its values as. A wrapper that scales whole numbers often leaves their space as it was."""
    return space.dtype if space.dtype is not None and space.dtype.kind == "f" else None


def _numbers(space: Space, obs: object) -> np.ndarray:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return np.concatenate([_numbers(leaf, part(obs, path)) for path, leaf in leaves(space)])
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.asarray(obs, dtype_of(space)).ravel()
    return np.asarray(spaces.flatten(space, obs))


def may_be_pixels(space: Space) -> bool:
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) > 1
        and (space.low.min(), space.high.min()) == (0, 255)
    )


def _image(path: Path, space: Space, any_image: bool, codes: bool) -> _Image | None:
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) not in (2, 3, 4):
        return None
    _, a, b, c = given = (1, 1, *space.shape)[-4:]
    channels_last = len(space.shape) > 2 and (a == b or (b != c and c < a))
    image = _Image(path, given, channels_last, may_be_pixels(space) and not codes)
    side = min(image.shape[1:])
    if any_image and not path and len(space.shape) < 4 and isinstance(space, spaces.Box):
        return image
    if len(space.shape) > 2:
        return image if side >= 3 else None
    # Two axes may as well be a stack of vectors, whose numbers are seldom whole or bounded as pixels are.
    is_picture = not isinstance(space, spaces.Box) or space.dtype.kind != "f" or _runs_from_zero(space)
    return image if side >= 32 or (b, c) in FAMILY_BY_IMAGE or (side >= 5 and is_picture) else None


def _runs_from_zero(space: spaces.Box) -> bool:
    return not space.low.any() and space.high.min() == space.high.max() and space.high.max() in (1, 255)


def _first_image(path: Path, space: Space, any_image: bool) -> _Image | None:
    if path or not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return None
    _, a, b, c = given = (1, 1, *space.shape)[-4:]
    channels_last = (b, c) not in FAMILY_BY_IMAGE and (
        (c in (1, 3, 4) and c < a) or (a, b) in FAMILY_BY_IMAGE
    )
    image = _Image(path, given, channels_last, space.dtype == np.uint8 and space.high.min() == 255)
    return image if any_image or image.shape[1:] in FAMILY_BY_IMAGE else None
