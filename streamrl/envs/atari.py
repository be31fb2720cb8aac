"""Atari: single games through ale-py, and pools through envpool.

`atari57.csv` has the random and human scores used by google-deepmind/dqn_zoo. `atari_subsets.csv` has the
regression coefficients of Aitchison et al. (2023), "Atari-5".
"""

import csv
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from streamrl.envs.family import Family, squash
from streamrl.envs.task import Task
from streamrl.errors import BadInput

if TYPE_CHECKING:
    from streamrl.envs.game import Games
    from streamrl.envs.pooled import Pool


def _table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text().splitlines()))


def _env(title: str) -> str:
    return "atari/" + re.sub(r"(?<=.)([A-Z])", r"_\1", title).lower()


def _envs(titles: str) -> tuple[str, ...]:
    return tuple(map(_env, titles.split()))


_SCORES = {_env(row["game"]): (float(row["random"]), float(row["human"])) for row in _table("atari57.csv")}

REGRESSIONS: dict[str, dict[str, float]] = {
    subset: {
        _env(row["game"]): float(row["coefficient"])
        for row in _table("atari_subsets.csv")
        if row["subset"] == subset
    }
    for subset in ("atari5", "atari10")
}

_ALE_ID = re.compile(r"(ale/|atari/)?(?P<game>\w+?)(NoFrameskip|Deterministic)?-v(?P<version>[045])", re.I)


class AtariFamily(Family):
    name, title = "atari", "Atari"
    envs = tuple(_SCORES)
    suites: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "atari5": tuple(REGRESSIONS["atari5"]),
        "atari5_star": _envs("Amidar BattleZone NameThisGame Phoenix Qbert"),
        "atari10": tuple(REGRESSIONS["atari10"]),
        "atari55": tuple(env for env in _SCORES if env not in _envs("Skiing Solaris")),
        "atari57": tuple(_SCORES),
        "asadi12": _envs(
            "Amidar Asterix BeamRider Breakout CrazyClimber DemonAttack Gopher Hero Kangaroo Phoenix Seaquest"
            " Zaxxon"
        ),
    }
    reference_scores = _SCORES
    scale, scale_meaning = "human-normalised", "0 is a random policy, and 1 is a human player"
    probabilities: ClassVar[Mapping[str, float]] = {"sticky_actions": 0.0}
    frame_stack, game_bytes = 4, 2**21

    def ours_for(self, foreign: str) -> str | None:
        if not (match := _ALE_ID.fullmatch(foreign)):
            return None
        sticky = "" if match["version"] == "4" else " env_args.sticky_actions=0.25"  # as ALE's v0 and v5 have
        for env in self.envs:
            if squash(env) == squash("atari" + match["game"]):
                return env + sticky
        if match[1] or match[3]:
            raise BadInput(
                f"'{foreign}' is outside Atari-57. ALE's own environment is env=gym/ale_py:{foreign}"
            )
        return None

    def observation_bytes(self, task: Task) -> int:
        return 4 * 84 * 84

    def games(self, task: Task, seeds: Sequence[int], any_image: bool) -> Games:
        from streamrl.envs.ale import Atari
        from streamrl.envs.game import Games

        return Games(partial(Atari, task.game, sticky=self.probability(task, "sticky_actions")), seeds)

    def pool(self, task: Task, seeds: Sequence[int], threads: int) -> Pool:
        from streamrl.envs.pooled_envpool import AtariPool

        name = f"{self.game_title(task.env)}-v5"
        return AtariPool(task, name, seeds, threads, self.probability(task, "sticky_actions"))
