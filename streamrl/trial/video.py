"""A GIF of an agent's game."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from streamrl.envs.families import family_of
from streamrl.records.files import replacing
from streamrl.trial.final import TrainedAgent

_SMALLEST_SIDE = 320  # pixels; a smaller picture is enlarged by a whole factor
_STEP_MILLISECONDS = {"minatar": 100, "atari": 70, "craftax": 150}  # others take 30


class _Enough(Exception):
    pass


def film(agent: TrainedAgent, path: Path, steps: int) -> None:
    """The first `steps` of the game that its evaluation begins with."""
    frames: list[Image.Image] = []

    def add(frame: np.ndarray) -> None:
        image = Image.fromarray(frame).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
        factor = -(-_SMALLEST_SIDE // min(image.size))
        frames.append(image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST))
        if len(frames) == steps:
            raise _Enough

    with suppress(_Enough):
        agent.evaluate(1, add)
    path.parent.mkdir(parents=True, exist_ok=True)
    duration = _STEP_MILLISECONDS.get(family_of(str(agent.config["env"])).name, 30)
    with replacing(path, durable=False) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)
