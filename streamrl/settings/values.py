"""Values as they were typed, and as a config holds them."""

from pathlib import Path

from streamrl.errors import BadInput

Value = bool | int | float | str
Config = dict[str, Value]

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Text(str):
    """A value that remembers how and where it was written."""

    path: Path | None = None
    line: int = 0
    quoted: bool = False


class Approximate(float):
    """A point of a range, which a whole-number setting rounds rather than refuses."""


class blaming:  # named like contextlib.suppress; a class, because it runs for every setting of every trial
    """Adds the file and line of `source`, if it has them, to BadInput raised in the body."""

    def __init__(self, source: object) -> None:
        self.source = source

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, BadInput) and isinstance(self.source, Text) and self.source.path:
            where = f"{self.source.path}, line"
            if not str(error).startswith(where):
                error.args = (f"{where} {self.source.line}: {error}",)


def folder_of(source: object) -> Path | None:
    return source.path.parent if isinstance(source, Text) and source.path else None


def written_like(text: str, source: object) -> Text:
    """`text`, from the same file and line as `source`."""
    made = Text(text)
    vars(made).update(getattr(source, "__dict__", {}))
    return made
