"""Imports run down the layers, and the commands that only read stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import streamrl
from streamrl.cli.main import COMMANDS

PACKAGE = Path(streamrl.__file__).parent
LAYERS = [
    *(
        "cli",
        "speed",
        "launch",
        "sweep",
        "tracking",
        "analysis",
        "trial",
        "spaces",
        "agents",
        "engine",
        "envs",
    ),
    *(
        "records",
        "settings",
        "user_code",
        "jit",
        "pickling",
        "seeds",
        "heartbeat",
        "shipped",
        "paths",
        "errors",
    ),
]


def layers_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [f"{prefix}{alias.name}".split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "streamrl" and name[1:] and name[1] in LAYERS)


def test_no_layer_imports_one_above_it():
    upward = {
        f"{path.relative_to(PACKAGE)} imports {other}"
        for path in PACKAGE.rglob("*.py")
        if not (layer := path.relative_to(PACKAGE).parts[0].removesuffix(".py")).startswith("__")
        for place in [LAYERS.index(layer)]
        for other in layers_imported_by(path)
        if LAYERS.index(other) < place
    }
    assert not upward


def test_help_and_status_import_neither_torch_nor_ray():
    commands = [["--help"], *([name, "--help"] for name in COMMANDS)]
    commands.append(["status", str(Path(__file__).parent / "records" / "format-1")])
    script = f"""
import contextlib, sys
from streamrl.cli.main import main
for words in {commands}:
    with contextlib.suppress(SystemExit):
        assert main(words) == 0
    assert not {{"torch", "ray"}} & sys.modules.keys(), words
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "5 trials" in done.stdout
