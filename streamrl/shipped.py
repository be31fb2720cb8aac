"""Folders that sit at the top of the repository, and inside the package once it is a wheel."""

from pathlib import Path
from typing import Literal


def shipped(folder: Literal["tune_spaces", "cluster", "slurm"]) -> Path:
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
