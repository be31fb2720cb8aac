"""Names, suites and reference scores. Data only.

`atari57.csv` has the random and human scores used by google-deepmind/dqn_zoo. `atari_subsets.csv` has the
regression coefficients of Aitchison et al. (2023), "Atari-5".
"""

import csv
import re
from pathlib import Path

from streamrl.errors import BadInput, unknown

FAMILIES = ("minatar", "atari", "craftax", "gym")
FAMILY_BY_IMAGE: dict[tuple[int, ...], str] = {(10, 10): "minatar", (84, 84): "atari"}


def squash(name: str) -> str:
    """A name without its case and punctuation, so that `Ms. Pac-Man` meets `ms_pacman`."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text().splitlines()))


def _atari(*titles: str) -> tuple[str, ...]:
    return tuple("atari/" + re.sub(r"(?<=.)([A-Z])", r"_\1", title).lower() for title in titles)


# A uniformly random policy (measured; see docs/agents.md), and replay DQN at 5M steps (Young and Tian, 2019).
_MINATAR_SCORES = {
    "minatar/asterix": (0.48, 17.0),
    "minatar/breakout": (0.38, 10.0),
    "minatar/freeway": (0.36, 50.0),
    "minatar/seaquest": (0.09, 20.0),
    "minatar/space_invaders": (4.1, 44.0),
}
_ATARI_SCORES = {
    _atari(row["game"])[0]: (float(row["random"]), float(row["human"])) for row in _table("atari57.csv")
}
REFERENCE_SCORES: dict[str, tuple[float, float]] = _MINATAR_SCORES | _ATARI_SCORES

REGRESSIONS: dict[str, dict[str, float]] = {
    subset: {
        _atari(row["game"])[0]: float(row["coefficient"])
        for row in _table("atari_subsets.csv")
        if row["subset"] == subset
    }
    for subset in ("atari5", "atari10")
}

SUITES: dict[str, tuple[str, ...]] = {
    "minatar": tuple(_MINATAR_SCORES),
    "atari5": tuple(REGRESSIONS["atari5"]),
    "atari5_star": _atari("Amidar", "BattleZone", "NameThisGame", "Phoenix", "Qbert"),
    "atari10": tuple(REGRESSIONS["atari10"]),
    "atari55": tuple(env for env in _ATARI_SCORES if env not in _atari("Skiing", "Solaris")),
    "atari57": tuple(_ATARI_SCORES),
    "asadi12": _atari(
        *("Amidar", "Asterix", "BeamRider", "Breakout", "CrazyClimber", "DemonAttack"),
        *("Gopher", "Hero", "Kangaroo", "Phoenix", "Seaquest", "Zaxxon"),
    ),
}

CRAFTAX_ACHIEVEMENTS = (
    *("collect_wood", "place_table", "eat_cow", "collect_sapling", "collect_drink", "make_wood_pickaxe"),
    *("make_wood_sword", "place_plant", "defeat_zombie", "collect_stone", "place_stone", "eat_plant"),
    *("defeat_skeleton", "make_stone_pickaxe", "make_stone_sword", "wake_up", "place_furnace"),
    *("collect_coal", "collect_iron", "collect_diamond", "make_iron_pickaxe", "make_iron_sword"),
)

_BY_SQUASHED = {squash(env): env for env in (*REFERENCE_SCORES, "craftax/classic")}


def canonical_env(name: str) -> str:
    prefix, slash, game = name.strip().partition("/")
    if prefix.lower() == "gym" and game:
        return f"gym/{game}"
    if slash and squash(name) in _BY_SQUASHED:
        return _BY_SQUASHED[squash(name)]
    if not slash:
        meant = [env for env in _BY_SQUASHED.values() if squash(env.partition("/")[2]) == squash(name)]
        if meant:
            raise BadInput(f"environment '{name}' needs its family: {' or '.join(meant)}")
        if re.search(r"-v\d+$", name):
            raise BadInput(f"environment '{name}' needs its family: gym/{name}")
    raise unknown("environment", name, _BY_SQUASHED.values())


def family(env: str) -> str:
    return env.partition("/")[0]


def title(env: str) -> str:
    """The game's name as papers print it."""
    kind, _, game = env.partition("/")
    if kind == "gym":
        return game
    return "Craftax-Classic" if kind == "craftax" else game.title().replace("_", "")
