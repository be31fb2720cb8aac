"""The file that fits a report's figures to a paper: labels, order, colours, smoothing and width."""

import re
from collections.abc import Collection, Hashable, Iterable
from pathlib import Path
from typing import Annotated

import yaml
from matplotlib.colors import is_color_like, to_hex
from matplotlib.mathtext import MathTextParser
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from streamrl.analysis.labels import pairs_text, value_text
from streamrl.analysis.markup import Name, markup_of
from streamrl.analysis.results import Configuration
from streamrl.analysis.scales import task_names, task_title
from streamrl.errors import BadInput, unknown

_SYMBOLS = {"lr": "η", "eps": "ε", "lam": "λ", "beta0": "β₀", "beta2": "β₂", "gamma": "γ", "kappa": "κ"}
_PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}


def _drawable(label: str) -> str:
    if re.search(r"[\x00-\x1f\x85]", label):
        raise ValueError("it has a control character; write backslashes inside 'single quotes'")
    if len(re.findall(r"(?<!\\)\$", label)) % 2:
        raise ValueError(r"a $ has no partner; write \$ for a dollar")
    try:
        MathTextParser("path").parse(label)
    except ValueError as error:
        raise ValueError(f"its mathematics can't be drawn: {str(error).strip().splitlines()[-1]}") from None
    return label


def _colour(name: str) -> str:
    if not is_color_like(name):
        raise ValueError(f"'{name}' is not a colour; write a name such as teal, or '#0072B2' with its quotes")
    return to_hex(name)


def _inches(width: str) -> float | str:
    found = re.fullmatch(r"([\d.]+) *(in|cm|mm|pt)", str(width))
    return float(found[1]) / _PER_INCH[found[2]] if found else width


class Style(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    labels: dict[str, Annotated[str, Field(min_length=1), AfterValidator(_drawable)]] = {}
    order: list[str] = []
    colours: dict[str, Annotated[str, AfterValidator(_colour)]] = {}
    smoothing: int = Field(default=1, ge=1, le=50)  # points of a curve in each moving mean
    width: Annotated[float, Field(ge=2, le=20), BeforeValidator(_inches)] | None = None  # inches

    @classmethod
    def read(cls, path: Path) -> Style:
        try:
            content = yaml.load(path.read_bytes(), _Loader) or {}
            if not isinstance(content, dict):
                raise BadInput(f"{path} must hold keys: {', '.join(cls.model_fields)}")
            content = {"colours" if key == "colors" else key: value for key, value in content.items()}
            for key in content.keys() - cls.model_fields.keys():
                raise unknown(f"key in {path}", key, cls.model_fields)
            return cls.model_validate({key: value for key, value in content.items() if value != ""})
        except OSError as error:
            raise BadInput(f"can't read {path}: {error.strerror}") from None
        except yaml.YAMLError as error:
            problem = " ".join(str(error).replace('in "<byte string>",', "on").split())
            hint = " Write backslashes inside 'single quotes'." if "escape" in str(error) else ""
            raise BadInput(f"{path}: {problem}.{hint}") from None
        except ValidationError as errors:
            first = errors.errors()[0]
            where = ": ".join(map(str, first["loc"]))
            raise BadInput(f"{path}: {where}: {first['msg'].removeprefix('Value error, ')}") from None

    def check(self, lines: Collection[str], others: Collection[str], is_filtered: bool) -> None:
        """Refuses a name that is not in the sources. `lines` are the methods and configurations."""

        def is_line(name: str) -> bool:  # a filter may have left a method's configuration out
            return name in lines or (is_filtered and name.startswith(tuple(f"{line} " for line in lines)))

        for name in (name for name in (*self.order, *self.colours) if not is_line(name)):
            raise unknown("method or configuration in the style file", name, sorted(lines))
        for name in (name for name in self.labels if not is_line(name) and name not in others):
            raise unknown("name in the style file's labels", name, sorted({*lines, *others}))

    @property
    def smoothing_note(self) -> str:
        return (
            f" Each run's curve is a moving mean over {self.smoothing} points." if self.smoothing > 1 else ""
        )

    def label(self, key: str, default: str | None = None) -> Name:
        return Name(self.labels.get(key) or markup_of(key if default is None else default))

    def name(self, c: Configuration) -> Name:
        """The configuration's own label, or else its method's followed by what tells it apart."""
        if c.label in self.labels or not self.labels:
            return self.label(c.label)
        method = self.label(c.method)
        pairs = [self._pair(key, value_text(c.settings[key])) for key in c.distinctions if key in c.settings]
        rest = c.label.removeprefix(f"{c.method} {pairs_text(c.settings, c.distinctions)}".strip())
        return Name(" ".join([method.markup, *pairs]) + markup_of(rest))

    def setting(self, key: str) -> Name:
        return self.label(key, f"{_SYMBOLS[key]} ({key})" if key in _SYMBOLS else key)

    def value(self, key: str, text: str) -> Name:
        return self.label(f"{key}={text}", text)

    def game(self, task: str) -> Name:
        return self.label(next((name for name in task_names(task) if name in self.labels), task_title(task)))

    def colour(self, c: Configuration) -> str | None:
        return next((self.colours[key] for key in _keys(c) if key in self.colours), None)

    def ordered(self, configurations: Iterable[Configuration]) -> list[Configuration]:
        """Those that `order` names come first. The others keep their order."""
        return sorted(configurations, key=self._place)

    def _place(self, c: Configuration) -> int:
        return next((self.order.index(key) for key in _keys(c) if key in self.order), len(self.order))

    def _pair(self, key: str, text: str) -> str:
        return self.labels.get(f"{key}={text}") or f"{self.label(key).markup}={markup_of(text)}"


def _keys(c: Configuration) -> tuple[str, ...]:
    return c.label, c.method


class _Loader(yaml.BaseLoader):
    """Every value stays text, so that a method named `no` or `1e-3` is found. A repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if keys.count(key.value) > 1:
                raise yaml.YAMLError(f"'{key.value}' is given twice, as on line {key.start_mark.line + 1}")
        return super().construct_mapping(node, deep)
