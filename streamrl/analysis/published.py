"""Games as published score tables name them, and the doubts that such a table can raise."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from streamrl.analysis.identity import split_task
from streamrl.analysis.scales import family_name, reference, suite, task_title
from streamrl.envs.families import canonical_env
from streamrl.envs.family import squash
from streamrl.errors import BadInput, unknown

_ATARI = {squash(task_title(env)): env for env in suite("atari57")} | {
    "montezumasrevenge": "atari/montezuma_revenge",
    "upanddown": "atari/up_n_down",
    "jamesbond007": "atari/jamesbond",
    "robottank": "atari/robotank",
}
_MINATAR = {squash(task_title(env)): env for env in suite("minatar")}
_WITH_FAMILY = (
    {f"atari{name}": env for name, env in _ATARI.items()}
    | {form.format(name): env for name, env in _MINATAR.items() for form in ("minatar{}", "{}minatar")}
    | {"craftaxclassic": "craftax/classic"}
)
_VERSION = re.compile(r"(noframeskip|deterministic)?-v(\d+)$", re.IGNORECASE)
_MINATARS_REACH = 5  # times replay DQN's score; more than this on most games is taken for Atari's
_PONGS_MOST = 21
_HIGHEST_MEDIAN = 30  # normalised, over games. The best published on Atari-57 are near 20
_MINATARS_VERSION = re.compile(r"-v[01]$")


def task_named(game: str, bare: str) -> str:
    """A game under any of its usual spellings. With no family named, it is of the family `bare`."""
    game, arguments = split_task(game)
    name = squash(re.sub(r"(?i)^(gym/)?ale/|^gym/", "", _VERSION.sub("", game)))
    if env := (_WITH_FAMILY | (_MINATAR if bare == "minatar" else _ATARI)).get(name):
        return env + arguments
    if game.lower().startswith("gym/"):
        return canonical_env(game) + arguments
    if family_name(f"gym/{game}") != "gym":
        return f"gym/{game}{arguments}"
    from ale_py.roms import get_all_rom_ids  # slow to import

    for rom in (
        rom for rom in get_all_rom_ids() if bare == "atari" and squash(rom) == name.removeprefix("atari")
    ):
        return f"atari/{rom}{arguments}"
    names = {known.lower(): known for known in (*map(task_title, suite("atari57")), *suite("minatar"))}
    hint = f" A Gymnasium environment is written gym/{game}." if _VERSION.search(game) else ""
    raise BadInput(f"{unknown('game', game, [*names.values(), 'craftax/classic'])}{hint}")


def version_in(game: str, task: str) -> str:
    """An id's version, unless the task's name keeps it. ALE's differ in sticky actions and skipped frames."""
    found = None if _VERSION.search(split_task(task)[0]) else _VERSION.search(split_task(game)[0])
    if not found:
        return ""
    kind = {"noframeskip": "NoFrameskip-", "deterministic": "Deterministic-", "": ""}[
        (found[1] or "").lower()
    ]
    return f"{kind}v{found[2]}"


def is_outside_atari57(task: str) -> bool:
    return family_name(task) == "atari" and split_task(task)[0] not in _ATARI.values()


def check_games_are_ataris(path: Path, rows: pd.DataFrame, beside: Collection[str]) -> None:
    """MinAtar's games have the names of five of Atari's."""
    names = rows["game"].str.replace(_MINATARS_VERSION, "", regex=True).map(squash)
    bare = rows[names.isin(_ATARI)]
    best = bare["score"].groupby(names).max()
    if best.empty or not _MINATAR.keys() >= set(best.index):
        return
    is_small = [
        score <= _MINATARS_REACH * (reference(_MINATAR[name]) or (0, 0))[1] for name, score in best.items()
    ]
    if any(is_small) or len(best) == len(_MINATAR) or ("minatar" in beside and "atari" not in beside):
        game = bare["game"].iloc[0]
        raise BadInput(
            f"{path}: each of its games, such as {game}, is in both MinAtar and Atari. Name the column"
            f" minatar_game or atari_game, or write minatar/{game} or atari/{game}"
        )


def check_scores_are_raw(path: Path, rows: pd.DataFrame) -> None:
    for agent, own in rows.dropna(subset="score").groupby("agent"):
        if doubt := _why_not_raw(own):
            raise BadInput(
                f"{path}: the scores of {agent} look already normalised, since {doubt}. If so, name the"
                " column normalised_score (0 is a random policy, and 1 the reference). If not, name it"
                " raw_score"
            )


def check_scores_are_shares(path: Path, rows: pd.DataFrame) -> None:
    for agent, own in rows.groupby("agent"):
        medians = own.groupby("task")["score"].median()
        if len(medians) > 2 and medians.median() > _HIGHEST_MEDIAN:
            raise BadInput(
                f"{path}: the median of {agent} is {medians.median():.3g} times the reference. If these are"
                " percentages, name the column normalised_score_percent. If not, give raw scores"
            )


def _why_not_raw(rows: pd.DataFrame) -> str | None:
    if (rows["score"][rows["task"] == "atari/pong"].abs() > _PONGS_MOST).any():
        return f"Pong's is beyond {_PONGS_MOST}"
    if (rows["score"] % 1 == 0).all():
        return None
    medians = rows.groupby("task")["score"].median()
    bounds = {str(task): found for task in medians.index if (found := reference(str(task)))}
    # Only where a random policy earns several points can a score be too small.
    telling = [task for task, (random, _) in bounds.items() if random >= 4]
    largest = rows["score"].abs().groupby(rows["task"]).max()
    small = [task for task in telling if 0 < largest[task] < bounds[task][0] / 2]
    if len(small) > len(telling) / 2:
        task = max(small, key=bounds.__getitem__)
        return f"{task_title(task)} has {medians[task]:.3g} where a random policy gets {bounds[task][0]:.3g}"
    if (
        sum(one - zero > 25 for zero, one in bounds.values()) > 1
        and medians.between(-1, 3).all()
        and not telling
    ):
        return "every game's lies between −1 and 3"
    return None
