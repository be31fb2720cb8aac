"""Rewrites the tables at the end of docs/settings.md from the settings themselves."""

from collections import defaultdict
from pathlib import Path

from streamrl.agents.table import AGENTS, is_batched, settings_class
from streamrl.envs.families import FAMILIES
from streamrl.settings import Value
from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import Field, fields_of

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
MARK = "<!-- scripts/settings_tables.py writes the rest of this page. -->\n"


def value_in_words(value: Value) -> str:
    if isinstance(value, bool | str):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value // 10**6:,}M" if value and value % 10**6 == 0 else f"{value:,}"
    return (
        f"{value:g}"
        if not 0 < abs(value) < 0.01
        else f"{value:.2e}".replace("0e", "e").replace(".0e", "e").replace("e-0", "e-")
    )


def default_in_words(field: Field) -> str:
    others = (
        f"{value_in_words(v)} on {FAMILIES[name].title}"
        for name, v in field.by_family.items()
        if v != field.default
    )
    return ", ".join([value_in_words(field.default), *others])


def meaning(field: Field) -> str:
    unsaid = (
        field.words if not field.code and any(f"`{w}`" not in field.description for w in field.words) else ()
    )
    return field.description + (f" ({', '.join(f'`{word}`' for word in unsaid)})" if unsaid else "")


def table(title: str, classes: dict[str, dict[str, Field]]) -> str:
    rows = []
    for key in dict.fromkeys(key for fields in classes.values() for key in fields):
        having = {agent: fields[key] for agent, fields in classes.items() if key in fields}
        agents, meanings = defaultdict(list), defaultdict(list)
        for agent, field in having.items():
            agents[default_in_words(field)].append(f"`{agent}`")
            meanings[meaning(field)].append(f"`{agent}`")
        is_shared = len(agents) == 1 and len(having) == len(classes)
        defaults = "<br>".join(
            text if is_shared else f"{', '.join(names)}: {text}" for text, names in agents.items()
        )
        usual, *others = sorted(meanings, key=lambda text: -len(meanings[text]))
        described = "<br>".join([usual, *(f"{', '.join(meanings[text])}: {text}" for text in others)])
        share = " %" * any(field.share for field in having.values())
        rows.append(f"| `{key}`{share} | {described} | {defaults} |\n")
    return f"\n## {title}\n\n| Setting | Meaning | Default |\n|---|---|---|\n{''.join(rows)}"


def page() -> str:
    fields = {agent: fields_of(settings_class(agent)) for agent in AGENTS}
    common = {
        k: f for k, f in fields_of(TrialSettings).items() if all(own[k] == f for own in fields.values())
    }
    rest = {agent: {k: f for k, f in own.items() if k not in common} for agent, own in fields.items()}
    batched = {agent: own for agent, own in rest.items() if is_batched({"agent": agent})}
    return (
        PAGE.read_text().partition(MARK)[0]
        + MARK
        + table("Every trial", {"": common})
        + table("Streaming agents", {agent: own for agent, own in rest.items() if agent not in batched})
        + table("PPO and DQN", batched)
    )


if __name__ == "__main__":
    PAGE.write_text(page())
