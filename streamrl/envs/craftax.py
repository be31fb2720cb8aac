"""Craftax-Classic with symbolic observations, through envpool."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamrl.envs.family import Family, squash
from streamrl.envs.task import Task

if TYPE_CHECKING:
    from streamrl.envs.pooled import Pool

CRAFTAX_ACHIEVEMENTS = (
    *("collect_wood", "place_table", "eat_cow", "collect_sapling", "collect_drink", "make_wood_pickaxe"),
    *("make_wood_sword", "place_plant", "defeat_zombie", "collect_stone", "place_stone", "eat_plant"),
    *("defeat_skeleton", "make_stone_pickaxe", "make_stone_sword", "wake_up", "place_furnace"),
    *("collect_coal", "collect_iron", "collect_diamond", "make_iron_pickaxe", "make_iron_sword"),
)
_ID = "Craftax-Classic-Symbolic-v1"


class CraftaxFamily(Family):
    name, title = "craftax", "Craftax"
    envs = ("craftax/classic",)
    game_bytes = 2**17

    def game_title(self, env: str) -> str:
        return "Craftax-Classic"

    def ours_for(self, foreign: str) -> str | None:
        return self.envs[0] if squash(foreign) == squash(_ID) else None

    def observation_bytes(self, task: Task) -> int:
        return 4 * 1345

    def pool(self, task: Task, seeds: Sequence[int], threads: int) -> Pool:
        from streamrl.envs.pooled_envpool import CraftaxPool

        self.check(task)
        return CraftaxPool(task, _ID, seeds, threads)
