"""Final scores from elsewhere: a CSV with the columns agent, game, run and score, and optionally protocol."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

from streamrl.analysis.labels import grouped
from streamrl.analysis.results import Configuration, Outcome, Run
from streamrl.envs.games import SUITES, canonical_env, family, squash, title
from streamrl.errors import BadInput, unknown

_COLUMNS = ("agent", "game", "run", "score")
_MAX_MEGABYTES = 20
_LINES_ABOVE_HEADER = 20
_GAMES = {squash(title(env)): env for env in SUITES["atari57"]} | {
    "montezumasrevenge": "atari/montezuma_revenge",
    "upanddown": "atari/up_n_down",
    "jamesbond007": "atari/jamesbond",
    "robottank": "atari/robotank",
    "craftaxclassic": "craftax/classic",
}
_GAMES |= {"atari" + name: env for name, env in _GAMES.items()}
_GAMES |= {
    form.format(squash(title(env))): env for env in SUITES["minatar"] for form in ("minatar{}", "{}minatar")
}
_GYM_ID_PARTS = re.compile(r"^ale/|(noframeskip|deterministic)?-v\d+$", re.IGNORECASE)
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{groups} ']\d{{3}})+|\d*)(\{mark}\d*)?(e[+-]?\d+)?", re.IGNORECASE
    )
    for mark, groups in ((".", ","), (",", "."))
}


class _Row(NamedTuple):
    line: int
    agent: str
    game: str
    run: str
    score: str
    protocol: str = ""
    outcome: str = ""  # as a report's own table of scores has it


def read_scores(path: Path, minatar_beside: bool = False) -> list[Configuration]:
    """`minatar_beside` says that the report is on MinAtar, where a bare "Breakout" may not mean Atari's."""
    rows, delimiter = _rows(path)
    scores = _scores(path, rows, delimiter)
    if minatar_beside and {squash(row.game) for row in rows} <= {squash(title(e)) for e in SUITES["minatar"]}:
        game = rows[0].game
        raise BadInput(
            f"{path}: {game} is a game of both MinAtar and Atari; write minatar/{game} or atari/{game}"
        )
    spellings: dict[str, _Row] = {}
    seen: dict[tuple[str, ...], int] = {}
    runs: dict[tuple[str, str, str], list[Run]] = {}
    for row, score in zip(rows, scores, strict=True):
        where = f"{path}, line {row.line}"
        first = spellings.setdefault(unicodedata.normalize("NFKC", row.agent).casefold().rstrip("."), row)
        if first.agent != row.agent:
            raise BadInput(f"{where}: agent '{row.agent}' is spelled '{first.agent}' on line {first.line}")
        try:
            env = _env(row.game)
        except BadInput as error:
            raise BadInput(f"{where}: {error}") from None
        seed = re.sub(r"^0*(\d+?)([.,]0*)?$", r"\1", row.run)
        line = seen.setdefault((row.agent, row.protocol, env, seed), row.line)
        if line != row.line:
            raise BadInput(f"{where}: run {seed} of {row.agent} on {title(env)} is repeated from line {line}")
        outcome: Outcome = (
            "missing" if math.isnan(score) else "diverged" if row.outcome.lower() == "diverged" else "done"
        )
        run = Run(f"{path.name}:{row.line}", env, seed, outcome, score)
        runs.setdefault((row.agent, row.protocol, family(env)), []).append(run)
    return [
        Configuration(agent, found + _absent(found), [path.name], {"stated": protocol} if protocol else {})
        for (agent, protocol, _), found in runs.items()
    ]


def _rows(path: Path) -> tuple[list[_Row], str]:
    try:
        if path.stat().st_size > _MAX_MEGABYTES * 2**20:
            raise BadInput(
                f"{path} is larger than {_MAX_MEGABYTES} MB; give one row per run, not per episode"
            )
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    try:
        above, delimiter, header = _header(path, text)
        reader = csv.reader(
            io.StringIO(text).readlines()[above + 1 :], delimiter=delimiter, skipinitialspace=True
        )
        lines = [(above + 1 + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise BadInput(f"{path} is not a CSV file: {error}") from None
    places = {name: header.index(name) for name in (*_COLUMNS, "protocol", "outcome") if name in header}
    width = max(place for place, name in enumerate(header) if name) + 1
    rows = []
    for line, cells in ((line, cells) for line, cells in lines if any(cells)):
        if any(cells[width:]):
            raise BadInput(
                f"{path}, line {line} has more cells than the header; is a '{delimiter}' unquoted?"
            )
        row = _Row(line, **{name: (cells + [""] * width)[place] for name, place in places.items()})
        for name in ("agent", "game", "run"):
            if not getattr(row, name):
                raise BadInput(
                    f"{path}, line {line} has no {name}; every row under the header must be one run"
                )
        plain = {name: unicodedata.normalize("NFKC", getattr(row, name)) for name in ("game", "run", "score")}
        agent = " ".join(unicodedata.normalize("NFC", row.agent).split())
        if any(unicodedata.category(letter) == "Cc" for letter in agent):
            raise BadInput(f"{path}, line {line}: agent {agent!r} has a control character")
        rows.append(_Row(line, agent, protocol=row.protocol, outcome=row.outcome, **plain))
    if not rows:
        raise BadInput(f"{path} has no rows under its header")
    return rows, delimiter


def _header(path: Path, text: str) -> tuple[int, str, list[str]]:
    """The number of lines above the header, the separator, and the columns' names."""
    candidates = [
        (above, delimiter, [squash(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])])
        for above, line in enumerate(text.split("\n")[:_LINES_ABOVE_HEADER])
        for delimiter in ",;\t"
    ]
    above, delimiter, header = max(candidates, key=lambda found: len(set(found[2]) & set(_COLUMNS)))
    if lacking := [name for name in _COLUMNS if name not in header]:
        raise BadInput(f"{path} has no column {', '.join(lacking)}; a score CSV has {','.join(_COLUMNS)}")
    if twice := [name for name in _COLUMNS if header.count(name) > 1]:
        raise BadInput(f"{path} has two columns named {twice[0]}")
    return above, delimiter, header


def _scores(path: Path, rows: list[_Row], delimiter: str) -> list[float]:
    """The score column, all read with the one decimal mark that fits it. An empty cell is NaN."""
    readings = {mark: [_number(row.score, mark) for row in rows] for mark in _NUMBERS}
    usual, other = (",", ".") if delimiter == ";" else (".", ",")
    mark = min((usual, other), key=lambda mark: readings[mark].count(None))
    numbers = []
    for row, number in zip(rows, readings[mark], strict=True):
        if number is None:
            raise BadInput(
                f"{path}, line {row.line}: score '{row.score}' is not a finite number with the decimal mark"
                f" '{mark}' of the other rows. Leave the cell empty for a missing run"
            )
        numbers.append(number)
    if mark == usual and None not in readings[other]:
        for row in (row for row in rows if other in row.score):
            raise BadInput(
                f"{path}, line {row.line}: '{other}' in score '{row.score}' could mark decimals or thousands;"
                f" write decimals with '{usual}', and no thousands marks"
            )
    return numbers


def _number(text: str, mark: str) -> float | None:
    if not text:
        return math.nan
    text = text.replace("−", "-").replace("’", "'")
    if not (_NUMBERS[mark].fullmatch(text) and re.match(r"[^eE]*\d", text)):
        return None
    number = float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))
    return number if math.isfinite(number) else None


@cache
def _env(game: str) -> str:
    """A game under any of its usual spellings. With no family named, it is Atari's."""
    if game.lower().startswith("gym/"):
        return canonical_env(game)
    name = squash(_GYM_ID_PARTS.sub("", game))
    if name not in _GAMES:
        names = (*map(title, SUITES["atari57"]), *SUITES["minatar"], "craftax/classic")
        hint = f" A Gymnasium environment is written gym/{game}." if re.search(r"-v\d+$", game) else ""
        raise BadInput(f"{unknown('game', game, names)}{hint}")
    return _GAMES[name]


def _absent(runs: list[Run]) -> list[Run]:
    """Runs that most of an agent's games have, on the games that lack them."""
    by_game = {env: {run.seed for run in found} for env, found in grouped(runs, lambda run: run.env).items()}
    usual = [seed for seed, games in Counter(run.seed for run in runs).items() if games > len(by_game) / 2]
    return [
        Run("no row", env, seed, "missing")
        for env, seeds in by_game.items()
        for seed in usual
        if seed not in seeds and len(seeds) < len(usual)
    ]
