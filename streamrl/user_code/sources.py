"""A user's source files: the one that a setting names, and the local modules that it imports."""

import ast
import hashlib
import re
import sys
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Self

from streamrl.errors import BadInput

_ENTRY_POINT = re.compile(r"([\w.]+):[\w./-]+")  # as in gymnasium.register(entry_point=...) and make(...)


@dataclass(frozen=True)
class File:
    name: str  # its path within the copy, such as lab/constants.py
    path: Path  # where it was read
    source: bytes

    @classmethod
    def read(cls, name: str, path: Path) -> Self:
        try:
            source = path.read_bytes()
        except OSError as error:
            raise BadInput(f"can't read {path}: {error.strerror}") from None
        # One id, however it was saved.
        return cls(name, path, source.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))

    @property
    def module(self) -> str:
        return self.name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")

    @property
    def is_package(self) -> bool:
        return self.name.endswith("/__init__.py")


@dataclass(frozen=True)
class Sources:
    digest: str
    main: File | None  # None for `gym/MODULE:ID`
    modules: Mapping[str, File]

    @property
    def package(self) -> str:
        """The package that the main file's relative imports start from."""
        twins = (name for name, file in self.modules.items() if self.main and file.source == self.main.source)
        return max(twins, key=len, default="").rpartition(".")[0]

    def named(self, file: str | None) -> Self:
        """One source may be saved under two names."""
        return replace(self, main=replace(self.main, name=file)) if self.main and file else self

    def keep(self, folder: Path) -> None:
        is_whole = self.digest == digest_of(self.main, self.modules)  # the first release kept no imports
        for file in filter(None, (*(self.modules.values() if is_whole else ()), self.main)):
            target = folder / self.digest / file.name
            if not target.exists() or target.read_bytes() != file.source:
                target.parent.mkdir(parents=True, exist_ok=True)
                partial = target.with_name(uuid.uuid4().hex)
                partial.write_bytes(file.source)
                partial.replace(target)


def digest_of(main: File | None, modules: Mapping[str, File]) -> str:
    digest = hashlib.sha256(main.source if main else b"")
    for file in sorted(modules.values(), key=lambda file: file.name):
        if not (main and file.source == main.source and "/" not in file.name):
            digest.update(b"\0%s\0%s" % (file.name.encode(), file.source))
    return digest.hexdigest()[:12]


def of_file(path: Path) -> Sources:
    main = File.read(path.name, path)
    if re.fullmatch(r"[0-9a-f]{12}", path.parent.name) and (copy := of_copy(path.parent, path.name)):
        return copy
    return _with_imports(main)


def of_module(name: str, beside: Path | None) -> Sources:
    modules = _follow([name], [beside.absolute()] if beside else [])
    return Sources(digest_of(None, modules), None, modules)


def of_copy(folder: Path, main_name: str | None) -> Sources | None:
    """What `keep` wrote, unless it is missing or has been edited."""
    files = [File.read(path.relative_to(folder).as_posix(), path) for path in folder.rglob("*.py")]
    main = next((file for file in files if file.name == main_name), None)
    modules = {file.module: file for file in files}
    if digest_of(main, modules) != folder.name:
        return None
    if main and all(file.source == main.source and "/" not in file.name for file in files):
        return replace(_with_imports(main), digest=folder.name)  # the first release kept no imports
    return Sources(folder.name, main, modules)


def _with_imports(main: File) -> Sources:
    root, parents = main.path.parent, list[str]()
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, parents = root.parent, [root.name, *parents]
    names = _imports(main.source, ".".join(parents))
    if parents and names != _imports(main.source, ""):  # it has relative imports, so it needs its package
        names = (*names, ".".join([*parents, main.path.stem]))
    modules = _follow(names, [main.path.parent, root])
    return Sources(digest_of(main, modules), main, modules)


def _follow(names: Sequence[str], beside: list[Path]) -> dict[str, File]:
    """The local modules among `names`, their packages, and all that those import in turn."""
    found: dict[str, File] = {}
    specs: dict[str, ModuleSpec | None] = {}
    waiting = list(names)
    while waiting:
        parts = waiting.pop().split(".")
        for name in (".".join(parts[: end + 1]) for end in range(len(parts))):
            if name in specs:
                continue
            parent = specs.get(name.rpartition(".")[0])
            specs[name] = spec = find_within(name, parent) if "." in name else find_local(name, beside)
            if spec and spec.origin and spec.origin.endswith(".py"):
                is_package = spec.submodule_search_locations is not None
                file = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
                found[name] = File.read(file, Path(spec.origin))
                waiting += _imports(found[name].source, name if is_package else name.rpartition(".")[0])
    return found


def find_local(name: str, beside: Sequence[Path] = ()) -> ModuleSpec | None:
    """A top-level module that no installed library provides: beside the file, on the path, or here."""
    if not name or name in sys.stdlib_module_names or name in ("streamrl", "__main__"):
        return None
    PathFinder.invalidate_caches()  # the file may be a moment old
    finders = (finder for finder in sys.meta_path if not hasattr(finder, "serves_users_code"))
    usual = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
    if usual and _is_installed(usual):
        return None
    near, here = (_find_in(name, folders) for folders in (beside, [Path.cwd()]))
    candidates = [spec for spec in (near, usual, here) if spec]
    return min(candidates, key=lambda spec: spec.origin is None, default=None)  # a bare folder comes last


def find_within(name: str, parent: ModuleSpec | None) -> ModuleSpec | None:
    return _find_in(name, list(parent.submodule_search_locations or ())) if parent else None


def _find_in(name: str, folders: Sequence[Path | str]) -> ModuleSpec | None:
    # By its last name alone, since a namespace package would look for its parent in sys.modules.
    spec = PathFinder.find_spec(name.rpartition(".")[2], [str(folder) for folder in folders])
    if spec and spec.origin is None:
        bare = (Path(folder, spec.name) for folder in folders)
        spec.submodule_search_locations = [str(path) for path in bare if path.is_dir()]
    return spec


def _is_installed(spec: ModuleSpec) -> bool:
    places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
    return not places[0].exists() or any(
        {"site-packages", "dist-packages"} & set(place.parts) or _holds_libraries(place.parent)
        for place in places
    )


@cache
def _holds_libraries(folder: Path) -> bool:
    return any(folder.glob("*.dist-info"))


@cache
def _imports(source: bytes, package: str) -> tuple[str, ...]:
    """Every module that the source may import, wherever in it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError, ValueError:
        return ()  # running it reports that
    names = (name for node in ast.walk(tree) for name in _named_by(node))
    return tuple(
        resolve_name(name, package)
        for name in names
        if _levels(name) <= len(package.split(".")) * bool(package)
    )


def _named_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            yield from ("." * level + ".".join(filter(None, (module, alias.name))) for alias in aliases)
        case ast.Call(
            func=ast.Name(id=called) | ast.Attribute(attr=called), args=[ast.Constant(str(name)), *_]
        ):
            if called in ("import_module", "__import__"):
                yield name
        case ast.Constant(str(text)) if entry_point := _ENTRY_POINT.fullmatch(text):
            yield entry_point[1]


def _levels(name: str) -> int:
    return len(name) - len(name.lstrip("."))
