"""What a finished trial keeps."""

import os
from typing import Any

from streamrl.errors import BadInput
from streamrl.paths import expanded
from streamrl.trial import checkpoints


def load_final(trial_folder: str | os.PathLike[str]) -> dict[str, Any]:
    """A finished trial's `network` (a state dict), `normalisers` and `config`, from `DIR/trials/ID`."""
    path = expanded(trial_folder) / checkpoints.FINAL
    final = checkpoints.load(path)
    if final is None:
        reason = "is damaged" if path.exists() else "doesn't exist. Give a finished trial's DIR/trials/ID"
        raise BadInput(f"{path} {reason}")
    config = final["record"]["config"]
    return {"network": final["network"], "normalisers": final["normalisers"], "config": config}
