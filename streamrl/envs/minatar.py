"""The five games of the `minatar` package."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from streamrl.envs.family import Family, squash
from streamrl.envs.task import Task

if TYPE_CHECKING:
    from streamrl.envs.game import Games

# A uniformly random policy (measured), and replay DQN at 5M steps (Young and Tian, 2019).
_SCORES = {
    "minatar/asterix": (0.48, 17.0),
    "minatar/breakout": (0.38, 10.0),
    "minatar/freeway": (0.36, 50.0),
    "minatar/seaquest": (0.09, 20.0),
    "minatar/space_invaders": (4.1, 44.0),
}


class MinAtarFamily(Family):
    name, title = "minatar", "MinAtar"
    envs = tuple(_SCORES)
    suites: ClassVar[Mapping[str, tuple[str, ...]]] = {"minatar": envs}
    reference_scores = _SCORES
    scale, scale_meaning = "DQN-normalised", "0 is a random policy, and 1 is replay DQN after 5M steps"
    probabilities: ClassVar[Mapping[str, float]] = {"sticky_actions": 0.1}
    game_bytes = 2**14

    def ours_for(self, foreign: str) -> str | None:
        """MinAtar's own ids are `MinAtar/Breakout-v1`, and gymnax's are `Breakout-MinAtar`."""
        game = re.fullmatch(r"minatar/(\w+?)(?:-v\d)?|(\w+)-minatar", foreign, re.I)
        wanted = game and squash("minatar" + (game[1] or game[2]))
        return next((env for env in self.envs if squash(env) == wanted), None)

    def observation_bytes(self, task: Task) -> int:
        return 1000

    def games(self, task: Task, seeds: Sequence[int], any_image: bool) -> Games:
        from streamrl.envs.game import Games
        from streamrl.envs.minatar_game import MinAtar

        return Games(partial(MinAtar, task.game, sticky=self.probability(task, "sticky_actions")), seeds)
