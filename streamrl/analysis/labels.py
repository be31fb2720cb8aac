"""Short names for configurations: the method, and only what tells them apart."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streamrl.analysis.identity import grouped
from streamrl.analysis.results import Configuration
from streamrl.analysis.scales import family_title
from streamrl.settings import Value


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 8) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def value_text(value: object) -> str:
    """A setting's value as a user would type it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and 0 < abs(value) < 1e-2:
        return np.format_float_scientific(value, precision=5, trim="-", exp_digits=1)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def value_order(value: Value) -> tuple[bool, Value]:
    """Sorts numbers before words, since a setting such as `hidden` takes both."""
    return isinstance(value, str), value


def steps_text(steps: float) -> str:
    size, suffix = next(
        unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k"), (1, "")) if max(steps, 1) >= unit[0]
    )
    return f"{steps / size:.4g}{suffix}"


def pairs_text(values: Mapping[str, object], keys: Iterable[str], separator: str = " ") -> str:
    return separator.join(f"{key}={value_text(values[key])}" for key in keys if key in values)


def swept(configurations: Sequence[Configuration]) -> list[str]:
    """The settings that take several values, less the step counts that only follow `steps`."""

    def follows_steps(key: str) -> bool:
        counts = [(c.settings[key], c.steps) for c in configurations if key in c.settings]
        if len({steps for _, steps in counts}) == 1 or not key.endswith(("_steps", "_every", "_starts")):
            return False
        shares = [float(count) / steps for count, steps in counts]
        return max(shares) - min(shares) < 1 / min(steps for _, steps in counts)  # shares are rounded up

    return [key for key in _differing([c.settings for c in configurations]) if not follows_steps(key)]


def assign_labels(configurations: Sequence[Configuration]) -> None:
    # A branch must not pass for a run from scratch, even where it is its method's only configuration.
    origin = ["start_from"] * (len({c.settings.get("start_from") for c in configurations}) > 1)
    for group in grouped(configurations, lambda c: (c.family, c.method)).values():
        keys = list(dict.fromkeys(swept(group) + origin))
        for c in group:
            c.distinctions = keys
            c.label = f"{c.method} {pairs_text(c.settings, keys)}".strip()
    for distinction in (_family, _source, _protocol, _algorithm, _any_setting):
        for alike in grouped(configurations, lambda c: c.label).values():
            marks = distinction(alike) if len(alike) > 1 else []
            if len(set(marks)) > 1:
                for c, mark in zip(alike, marks, strict=True):
                    c.label += f" ({mark})" if mark else ""
    seen: Counter[str] = Counter()
    for c in configurations:
        seen[c.label] += 1
        if seen[c.label] > 1:
            c.label += f" #{seen[c.label]}"


def _differing(rows: Sequence[Mapping[str, object]], absent_differs: bool = False) -> list[str]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return [
        key for key in keys if len({str(row.get(key)) for row in rows if absent_differs or key in row}) > 1
    ]


def _family(alike: Sequence[Configuration]) -> list[str]:
    return [family_title(c.runs[0].task) for c in alike]


def _source(alike: Sequence[Configuration]) -> list[str]:
    return ["" if c.settings else c.sources[0] for c in alike]


def _protocol(alike: Sequence[Configuration]) -> list[str]:
    keys = _differing([c.protocol for c in alike], absent_differs=True)
    return [pairs_text(c.protocol, keys).removeprefix("stated=") for c in alike]


def _algorithm(alike: Sequence[Configuration]) -> list[str]:
    return [f"algorithm={c.algorithm}" if c.algorithm else "" for c in alike]


def _any_setting(alike: Sequence[Configuration]) -> list[str]:
    keys = _differing([c.settings for c in alike], absent_differs=True)
    return [" ".join(f"{key}={c.settings[key]}" for key in keys if key in c.settings) for c in alike]
