"""Runs users' modules from the sources that were hashed, and never from what is on disk now."""

import hashlib
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, module_from_spec
from types import FrameType, ModuleType

from streamrl.errors import BadInput
from streamrl.seeds import GlobalRandom
from streamrl.user_code.sources import File, Sources, find_local, find_within


class _Importer:
    """The finder and loader of local modules. They keep their names, which pickles and entry points use."""

    serves_users_code = True

    def __init__(self) -> None:
        self.files: dict[str, File | None] = {}  # None for a package with no __init__.py
        self.seed = 0

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in self.files:
            _refuse_unhashed(name, sys._getframe(1))
            return None
        file, original = self.files[name], _original(name)
        # Data and compiled modules aren't kept, so they are looked for beside the original.
        origin = original.origin if original and original.origin else file and str(file.path)
        spec = ModuleSpec(name, self, origin=origin)  # type: ignore[arg-type]
        spec.has_location = file is not None
        if file is None or file.is_package:
            spec.submodule_search_locations = list((original and original.submodule_search_locations) or ())
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if file := self.files[module.__name__]:
            self.execute(file, module)

    def execute(self, file: File, module: ModuleType) -> None:
        if b"import torch" in file.source or b"from torch" in file.source:
            import torch  # noqa: F401  so that its generator is seeded too
        # Its own streams: it may seed the global ones, and a resumed trial imports it at another moment.
        own = int.from_bytes(hashlib.sha256(file.source).digest()[:4])
        with GlobalRandom(self.seed << 32 | own):
            warnings.filterwarnings("ignore", ".*Overriding environment")  # it registers them again
            exec(compile(decode_source(file.source), file.path, "exec"), vars(module))


_importer = _Importer()


def is_users(module: object) -> bool:
    return getattr(getattr(module, "__spec__", None), "loader", None) is _importer


def users_modules() -> list[ModuleType]:
    names = [*_importer.files, *(name for name in list(sys.modules) if name.startswith("streamrl_user_"))]
    return [sys.modules[name] for name in sorted(names) if is_users(sys.modules.get(name))]


def run(sources: Sources) -> ModuleType:
    """The module of the main file."""
    assert sources.main is not None
    serve(sources)
    name = f"streamrl_user_{sources.digest}"
    if name not in sys.modules:
        spec = ModuleSpec(name, _importer)  # type: ignore[arg-type]
        module = sys.modules[name] = module_from_spec(spec)
        module.__file__ = str(sources.main.path)
        if sources.package:
            spec.name = f"{sources.package}.{name}"
            module.__package__ = sources.package
        try:
            _importer.execute(sources.main, module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def serve(sources: Sources) -> None:
    """From now on, importing one of these modules runs this version of it."""
    if _importer not in sys.meta_path:
        sys.meta_path.insert(0, _importer)
    files = _files(sources)
    if any(_source(_importer.files.get(name, file)) != _source(file) for name, file in files.items()):
        _forget()  # any of them may have imported the other version
    _importer.files |= files
    for name in files:
        if name in sys.modules and not is_users(sys.modules[name]):  # imported earlier, who knows from what
            del sys.modules[name]


def start(all_sources: Sequence[Sources], seed: int) -> None:
    files: dict[str, File | None] = {}
    for name, file in (item for sources in all_sources for item in _files(sources).items()):
        if _source(first := files.setdefault(name, file)) != _source(file):
            paths = " and ".join(str(each.path) for each in (first, file) if each)
            raise BadInput(f"one trial imports two modules as {name}: {paths}. Rename one")
    _importer.seed = seed
    if all_sources:
        _forget()
        _importer.files.clear()
    for sources in all_sources:
        serve(sources)


def _files(sources: Sources) -> dict[str, File | None]:
    parents = {name.rsplit(".", up)[0] for name in sources.modules for up in range(name.count(".") + 1)}
    return {name: sources.modules.get(name) for name in parents}


def _source(file: File | None) -> tuple[str, bytes] | None:
    return (file.name, file.source) if file else None


def _forget() -> None:
    for module in users_modules():
        del sys.modules[module.__name__]


def _original(name: str) -> ModuleSpec | None:
    parent, _, _ = name.rpartition(".")
    if parent:
        return find_within(name, sys.modules[parent].__spec__)
    file = next(file for key, file in _importer.files.items() if file and key.partition(".")[0] == name)
    root = file.path.parents[file.name.count("/")]
    is_copy = root.parent.name == "code"
    return (find_local(name) if is_copy else None) or find_local(name, [root])


def _refuse_unhashed(name: str, frame: FrameType | None) -> None:
    """A local module that the source doesn't name could change, and the trial's id would not."""
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    if frame is None or getattr(frame.f_globals.get("__spec__"), "loader", None) is not _importer:
        return
    parent = sys.modules.get(name.rpartition(".")[0])
    if "." in name:
        spec = find_within(name, parent.__spec__) if parent and is_users(parent) else None
    else:
        spec = find_local(name)
    if spec and (spec.origin or ".py").endswith(".py"):
        raise ImportError(
            f"streamrl can't keep {name} with the trial, since reading the source didn't find it. Name it"
            " in an import statement, and put it beside the file or on PYTHONPATH",
            name=name,
        )
