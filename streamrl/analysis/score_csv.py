"""Final scores from elsewhere: a CSV with the columns agent, game, run and score, and optionally protocol."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from streamrl.analysis import published
from streamrl.analysis.identity import grouped
from streamrl.analysis.results import Configuration, Outcome, Run
from streamrl.analysis.scales import family_name, reference, task_title
from streamrl.analysis.score_file import read_rows
from streamrl.errors import BadInput


def read_scores(path: Path, beside: Collection[str] = ()) -> list[Configuration]:
    """`beside` are the families in the report's run folders, which can put a bare "Breakout" in doubt."""
    rows, headers = read_rows(path)
    _check_agents(path, rows["agent"])
    tasks = {}
    for line, game in rows["game"].drop_duplicates().items():
        try:
            tasks[game] = published.task_named(game, "minatar" if "minatargame" in headers else "atari")
        except BadInput as error:
            raise BadInput(f"{path}, line {line}: {error}") from None
    rows["task"] = rows["game"].map(tasks)
    if headers & {"normalisedscorepercent", "normalizedscorepercent"}:
        rows["score"] = _raw(path, rows.assign(score=rows["score"] / 100))
    elif headers & {"normalisedscore", "normalizedscore"}:
        published.check_scores_are_shares(path, rows)
        rows["score"] = _raw(path, rows)
    elif not headers & {"rawscore", "outcome"}:  # a report's own table has outcomes
        published.check_scores_are_raw(path, rows)
    if not headers & {"atarigame", "minatargame"}:
        published.check_games_are_ataris(path, rows, beside)
    rows["protocol"] = _protocols(rows)
    rows["run"] = rows["run"].str.replace(r"^0*(\d+?)([.,]0*)?$", lambda found: found[1], regex=True)

    seen: dict[tuple[str, ...], int] = {}
    runs: dict[tuple[str, str, str], list[Run]] = {}
    columns = ["agent", "protocol", "task", "run", "score", "outcome"]
    for line, agent, protocol, task, seed, score, ended in rows[columns].itertuples(name=None):
        if (first := seen.setdefault((agent, protocol, task, seed), line)) != line:
            raise BadInput(
                f"{path}, line {line}: run {seed} of {agent} on {task_title(task)} is repeated"
                f" from line {first}"
            )
        outcome: Outcome = (
            "missing" if math.isnan(score) else "diverged" if ended.lower() == "diverged" else "done"
        )
        run = Run(
            f"{path.name}:{line}", task, seed, outcome, score, is_aside=published.is_outside_atari57(task)
        )
        runs.setdefault((agent, protocol, family_name(task)), []).append(run)
    return [
        Configuration(agent, found + _absent(found), [path.name], {"stated": protocol} if protocol else {})
        for (agent, protocol, _), found in runs.items()
    ]


def _check_agents(path: Path, agents: pd.Series) -> None:
    spellings: dict[str, tuple[object, str]] = {}
    for line, agent in agents.drop_duplicates().items():
        if any(unicodedata.category(letter) == "Cc" for letter in agent):
            raise BadInput(f"{path}, line {line}: agent {agent!r} has a control character")
        first_line, first = spellings.setdefault(_plain(agent), (line, agent))
        if first != agent:
            raise BadInput(f"{path}, line {line}: agent '{agent}' is spelled '{first}' on line {first_line}")


def _plain(text: str) -> str:
    """Without case, width, invisible characters or a last full stop."""
    visible = (
        letter for letter in unicodedata.normalize("NFKC", text) if unicodedata.category(letter) != "Cf"
    )
    return "".join(visible).casefold().rstrip(".")


def _protocols(rows: pd.DataFrame) -> pd.Series:
    """The protocol as stated, in one spelling, and the version in a game's id, such as ALE's v4 or v5."""
    spellings = grouped(sorted(set(rows["protocol"])), lambda text: re.sub(r"\s", "", _plain(text)))
    stated = rows["protocol"].map({text: alike[0] for alike in spellings.values() for text in alike})
    named = rows[["game", "task"]].drop_duplicates().itertuples(index=False)
    versions = rows["game"].map({game: published.version_in(game, task) for game, task in named})
    # Where an agent's ids agree, its games with plain names are taken to agree too.
    versions = versions.groupby([rows["agent"], stated, rows["task"].map(family_name)]).transform(
        lambda own: own.max() if len(set(own) - {""}) == 1 else own
    )
    return stated.where((stated == "") | (versions == ""), stated + ", ") + versions


def _raw(path: Path, rows: pd.DataFrame) -> pd.Series:
    bounds = {}
    for line, task in rows["task"].drop_duplicates().items():
        if (found := reference(task)) is None:
            raise BadInput(
                f"{path}, line {line}: {task_title(task)} has no reference scores, so give raw scores"
            )
        bounds[task] = found
    zero, one = (rows["task"].map({task: pair[end] for task, pair in bounds.items()}) for end in (0, 1))
    return zero + rows["score"] * (one - zero)


def _absent(runs: list[Run]) -> list[Run]:
    """Runs that most of an agent's games have, on the games that lack them."""
    by_game = grouped(runs, lambda run: run.task)
    usual = [seed for seed, games in Counter(run.seed for run in runs).items() if games > len(by_game) / 2]
    return [
        Run("no row", task, seed, "missing", is_aside=found[0].is_aside)
        for task, found in by_game.items()
        if len(found) < len(usual)
        for seed in sorted(set(usual) - {run.seed for run in found}, key=str)
    ]
