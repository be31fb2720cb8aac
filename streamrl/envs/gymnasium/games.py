"""Gymnasium environments that are made, saved and copied together, since they may share variables."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import TypedDict, cast

import gymnasium
import numpy as np

from streamrl.envs.game import Games
from streamrl.envs.gymnasium import snapshot
from streamrl.envs.gymnasium.game import GymGame
from streamrl.envs.gymnasium.making import creator, is_plain, layers, make
from streamrl.envs.gymnasium.rehearsal import rehearse
from streamrl.envs.gymnasium.rewinding import Rewinding
from streamrl.envs.gymnasium.shared import SharedState
from streamrl.envs.gymnasium.survey import survey
from streamrl.envs.task import Task
from streamrl.seeds import GlobalRandom


class _State(TypedDict, total=False):
    """Version 0.1 left it empty."""

    first_layout: bool
    snapshot: bytes
    rehearsal: list[int]  # empty if the snapshot is known not to be all
    handles: dict[snapshot.Attribute, str]


class GymGames(Games):
    members: list[GymGame]

    def __init__(self, task: Task, seeds: Sequence[int], any_image: bool, first_layout: bool = False) -> None:
        self._task, self._any_image, self._first_layout = task, any_image, first_layout
        self._start(seeds)

    @property
    def exact(self) -> bool:
        return self._steps_as_saved(self._state(), ())

    def for_evaluation(self, seed: int) -> Games:
        saved = self._snapshot(self.members[:1], emulators=False)  # an emulator is seeded only as it starts
        other = GymGames(self._task, [seed], self._any_image, self._first_layout)
        own = other._differing(self._handles)
        if own and self._is_apart_from(other, saved.data):
            own = set()
        game, rng, seeds = other.members[0], np.random.default_rng(seed), np.random.default_rng([seed, 1])
        if saved.whole and not own:
            game.seed = None  # a seeded reset may start the task over

        def load(data: bytes) -> None:
            for generator in other._load(data, own):
                snapshot.reseed(generator, int(seeds.integers(2**32)))
            game.env.unwrapped.np_random = rng

        load(saved.data)
        if not is_plain(game.env):
            game.rewinding = Rewinding(
                saved.data, lambda: other._snapshot([game], emulators=False).data, load
            )
        return other

    def state(self) -> list[object]:
        return [self._state()]

    def restore(self, states: Sequence[object], seeds: Sequence[int]) -> bool:
        state = cast(_State, states[0])
        self._first_layout = state.get("first_layout", True)
        self._lay_out()
        if state:
            data, own = state["snapshot"], self._differing(state["handles"])
            for kept in dict.fromkeys([frozenset(own), frozenset()]):
                if self._steps_as_saved(state, kept):
                    self._resumed(data, kept)
                    return True
            try:
                self._load(data, own)
            except Exception:  # as after a library's upgrade. New environments beat a lost trial
                self.close()
                self._start(seeds)
        for game, seed in zip(self.members, seeds, strict=True):
            game.seed = seed
        return False

    def close(self) -> None:
        self._shared.enter()
        try:
            for game in self.members:
                game.env.close()
        finally:
            self._shared.close()

    def _state(self) -> _State:
        data, whole = self._snapshot(self.members)
        rehearsal = rehearse(lambda: self.members) if whole else []
        first = self._first_layout
        return _State(first_layout=first, snapshot=data, rehearsal=rehearsal, handles=self._handles)

    def _start(self, seeds: Sequence[int]) -> None:
        found, name = survey(self._task), self._task.env.partition("@")[0]
        self._shared = SharedState([creator(self._task)])
        layout, self.members = found.layout(self._any_image), []
        for seed in seeds:
            game = GymGame(name, make(self._task), found.actions, layout, self._shared)
            game.seed = seed
            game.env.action_space.seed(seed)  # wrappers draw from it
            self.members.append(game)
        self._follow()
        self._handles = snapshot.handles(self.members[0].env)
        self._lay_out()

    def _lay_out(self) -> None:
        found = survey(self._task)
        layout, first = found.layout(self._any_image, self._first_layout), found.layout(self._any_image, True)
        protocol = dict(self._task.args) | {"library": "gymnasium", "version": gymnasium.__version__}
        if (layout.dtype, layout.images) != (
            first.dtype,
            first.images,
        ):  # not to be pooled with version 0.1's
            protocol["observations"] = f"{'x'.join(map(str, layout.shape))} {layout.dtype}"
        for game in self.members:
            game.lay_out(layout)
            game.protocol = protocol

    def _follow(self) -> None:
        used = [
            item for game in self.members[:1] for layer in layers(game.env) for item in (layer, vars(layer))
        ]
        self._shared.follow(used)

    def _snapshot(self, games: Sequence[GymGame], emulators: bool = True) -> snapshot.Snapshot:
        self._follow()
        return snapshot.save([game.env for game in games], self._shared, emulators)

    def _load(self, data: bytes, own: Collection[snapshot.Attribute]) -> list[snapshot.Generator]:
        self._shared.enter()
        with GlobalRandom(0):  # a generator draws a seed as it is unpickled
            envs, generators = snapshot.load(data, [game.env for game in self.members], self._shared, own)
        for game, env in zip(self.members, envs, strict=True):
            game.take(env)
        return generators

    def _resumed(self, data: bytes, own: Collection[snapshot.Attribute]) -> list[GymGame]:
        self._load(data, own)
        for game in self.members:
            game.seed = None
        return self.members

    def _steps_as_saved(self, state: _State, own: Collection[snapshot.Attribute]) -> bool:
        expected, copies = state["rehearsal"], partial(self._resumed, state["snapshot"], own)
        return bool(expected) and rehearse(copies, len(expected)) == expected

    def _differing(self, handles: dict[snapshot.Attribute, str]) -> set[snapshot.Attribute]:
        return {key for key, value in self._handles.items() if handles.get(key) != value}

    def _is_apart_from(self, other: GymGames, data: bytes) -> bool:
        """Whether a full copy can be played without moving these games, as one with their handle would."""

        def after_the_copy_has_played() -> list[GymGame]:
            game, rng = other._resumed(data, ())[0], np.random.default_rng(1)
            game.reset()
            game.step(game.random_action(rng))
            return self.members

        alone = rehearse(lambda: self.members, 32)
        return bool(alone) and rehearse(after_the_copy_has_played, 32) == alone
