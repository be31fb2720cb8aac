"""A replay buffer that stores each frame once, and saves only what is new."""

import hashlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow

from streamrl import heartbeat
from streamrl.records.files import sync

_PIECE_BYTES = 2**26  # between heartbeats


class Segment(TypedDict):
    file: str
    rows: list[list[int]]  # the first and the end, of the frames and of the transitions
    digest: str


class ReplayState(TypedDict):
    segments: list[Segment]
    first: int
    stack: list[int]
    slots: NotRequired[int]
    lost: NotRequired[int]


class Ring:
    """The latest rows of an endless log. A row keeps its number when the ring wraps."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows
        self.end = self.lost = 0  # the rows before `lost` were gone by the time that the ring grew

    @property
    def oldest(self) -> int:
        return max(self.lost, self.end - len(self._rows))

    def __len__(self) -> int:
        return len(self._rows)

    def grow(self, size: int) -> None:
        shape = (size, *self._rows.shape[1:])
        if self.end <= len(self._rows) < size:  # no row moves, so gigabytes need no second copy
            self._rows.resize(shape, refcheck=False)
        elif len(self._rows) < size:
            self.lost, rows = self.oldest, np.empty(shape, self._rows.dtype)
            for number in range(self.lost, self.end):
                rows[number % size] = self[number]
            self._rows = rows

    def append(self, row: np.ndarray | tuple) -> int:
        self._rows[self.end % len(self._rows)] = row
        self.end += 1
        return self.end - 1

    def __getitem__(self, numbers: np.ndarray | int) -> np.ndarray:
        return self._rows.take(numbers % len(self._rows), axis=0)

    def memory(self, start: int, end: int) -> list[memoryview]:
        """The bytes that hold rows `start` to `end`: up to the wrap, and after it."""
        before = self._rows[start % len(self._rows) :][: end - start]
        after = self._rows[: end - start - len(before)]
        return [part.reshape(-1).view(np.uint8).data for part in (before, after) if len(part)]


class Replay:
    """A transition names its frames: all but the last are its observation, and all but the first the next.

    Each lost life or time-out takes one frame more than its transitions, and there is room for one in 16
    steps. Where they come faster, the room grows.
    """

    def __init__(self, capacity: int, obs: np.ndarray, frame_stack: int, folder: Path) -> None:
        self._frame_stack, self._folder = frame_stack, folder
        slots = capacity + capacity // 16 + 4 * frame_stack
        self._frames = Ring(np.empty((slots, obs.size // frame_stack), obs.dtype))
        fields = [
            ("frames", "<i8", (frame_stack + 1,)),
            ("action", "<i8"),
            ("reward", "<f4"),
            ("terminated", "?"),
        ]
        self._transitions = Ring(np.empty(capacity, fields))
        self._first = self._first_frame = 0  # the oldest that are needed
        self._stack: list[int] = []
        self._segments: list[Segment] = []  # the files of the last state
        self.start(obs)

    def __len__(self) -> int:
        return self._transitions.end - self._first

    def start(self, obs: np.ndarray) -> None:
        """Begins an episode. After a reset its frames repeat; after a lost life some are stored already."""
        stack: list[int] = []
        for frame in obs.reshape(self._frame_stack, -1):
            same = (n for n in (*stack, *self._stack[1:]) if np.array_equal(self._frames[n], frame))
            number = next(same, None)
            stack.append(self._frames.append(frame) if number is None else number)
        self._stack = stack
        self._make_room()

    def add(self, action: int, reward: float, next_obs: np.ndarray | None) -> None:
        """`next_obs` is None at a terminal, where no loss reads it."""
        if next_obs is None:
            self._transitions.append(([*self._stack, self._stack[-1]], action, reward, True))
        else:
            newest = self._frames.append(next_obs.reshape(self._frame_stack, -1)[-1])
            self._transitions.append(([*self._stack, newest], action, reward, False))
            self._stack = [*self._stack[1:], newest]
        self._make_room()

    def sample(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Frames, and columns of actions, rewards and terminal flags, of transitions drawn uniformly."""
        drawn = self._transitions[rng.integers(self._first, self._transitions.end, size)]
        return self._frames[drawn["frames"]], *(
            drawn[name][:, None].copy() for name in ("action", "reward", "terminated")
        )

    def _make_room(self) -> None:
        """So that the next observation overwrites no frame that a transition names."""
        self._first = max(self._first, self._transitions.oldest)
        wanted = self._frames.end + self._frame_stack
        if wanted - self._first_frame > len(self._frames):
            named = self._transitions[self._first]["frames"].tolist() if len(self) else self._stack
            self._first_frame = min(named)
            if wanted - self._first_frame > len(self._frames):
                self._frames.grow(len(self._frames) * 9 // 8 + self._frame_stack)

    def save(self) -> ReplayState:
        """Writes what is new to one more file. Files never change, so later steps can't spoil a state.

        The state before this one keeps its files too.
        """
        rings = self._frames, self._transitions
        saved = [end for _, end in self._segments[-1]["rows"]] if self._segments else [0, 0]
        rows = [[max(start, ring.oldest), ring.end] for start, ring in zip(saved, rings, strict=True)]
        earlier = self._segments
        if any(start < end for start, end in rows):
            self._segments = [
                segment
                for segment in (*earlier, self._write(rows))
                if any(end > ring.oldest for (_, end), ring in zip(segment["rows"], rings, strict=True))
            ]
        needed = {segment["file"] for segment in (*earlier, *self._segments)}
        for path in self._folder.glob("replay-*"):
            if path.name not in needed:
                path.unlink()
        return {
            "segments": self._segments,
            "first": self._first,
            "stack": self._stack,
            "slots": len(self._frames),
            "lost": self._frames.lost,
        }

    def restore(self, state: ReplayState) -> None:
        self._frames.grow(state.get("slots", 0))
        for segment in state["segments"]:
            self._read(segment)
        self._segments, self._first, self._stack = state["segments"], state["first"], state["stack"]
        (_, self._frames.end), (_, self._transitions.end) = self._segments[-1]["rows"]
        self._frames.lost, self._first_frame = state.get("lost", 0), 0
        self._make_room()

    def _memory(self, rows: list[list[int]]) -> Iterator[memoryview]:
        for part in (*self._frames.memory(*rows[0]), *self._transitions.memory(*rows[1])):
            for start in range(0, len(part), _PIECE_BYTES):
                heartbeat.beat()
                yield part[start : start + _PIECE_BYTES]

    def _write(self, rows: list[list[int]]) -> Segment:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"replay-{uuid.uuid4().hex}.zst"
        try:
            with pyarrow.output_stream(path, compression="zstd") as file:
                for part in self._memory(rows):
                    file.write(part)
            for written in (path, self._folder):
                sync(written)
        except OSError:
            path.unlink(missing_ok=True)  # a full disk needs the room back
            raise
        return {"file": path.name, "rows": rows, "digest": _digest(path)}

    def _read(self, segment: Segment) -> None:
        path = self._folder / segment["file"]
        if not path.exists() or _digest(path) != segment["digest"]:
            raise EOFError(f"{path} is missing or damaged")
        with pyarrow.input_stream(path, compression="zstd") as file:
            for part in self._memory(segment["rows"]):
                file.readinto(part)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
