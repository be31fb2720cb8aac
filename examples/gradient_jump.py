"""Update size after a jump in the gradient: Figure 1 of Ellis et al., "Adam on Local Time".

A gradient that has long been constant grows k times. Adam's update overshoots its step size for hundreds of
updates; Adam-Rel's stays near it or below. Lines are the paper's Equations 3 and 4; dots are measured.

    python examples/gradient_jump.py [OUT.png]
"""

import sys

import matplotlib.style
import numpy as np
import torch
from matplotlib.figure import Figure

import streamrl
from streamrl.analysis.figures.style import COLOURS, DPI, STYLE
from streamrl.analysis.theory import update_size

JUMPS = (1, 2, 5, 10, 100)
BETAS = (0.9, 0.999)
UPDATES_BEFORE, UPDATES_AFTER = 8000, 1000


def measure(reset):
    """The size of each update after the jump, with one weight, and so one column, for each k."""
    weights = torch.zeros(len(JUMPS), dtype=torch.float64)
    adam = streamrl.ResettableAdam([weights], lr=1.0, betas=BETAS, eps=1e-16, reset=reset)
    weights.grad = torch.ones_like(weights)
    for _ in range(UPDATES_BEFORE):
        adam.step()
    adam.objective_changed()
    weights.grad *= torch.tensor(JUMPS)
    path = [weights.tolist()]
    for _ in range(UPDATES_AFTER):
        adam.step()
        path.append(weights.tolist())
    return -np.diff(path, axis=0)


def main(out="gradient_jump.png"):
    t = np.arange(UPDATES_AFTER)
    dots = np.unique(np.geomspace(1, UPDATES_AFTER, 16).astype(int)) - 1
    with matplotlib.style.context(STYLE):
        figure = Figure((7, 2.7), layout="constrained")
        for ax, (name, reset) in zip(
            figure.subplots(1, 2), [("Adam", "none"), ("Adam-Rel", "rel")], strict=True
        ):
            measured = measure(reset)
            for k, sizes, colour in zip(JUMPS, measured.T, COLOURS, strict=False):
                ax.plot(t + 1, update_size(t, k, *BETAS, reset), color=colour, label=f"k = {k}")
                ax.plot(dots + 1, sizes[dots], "o", color=colour, markersize=2.5)
            ax.set(title=name, xscale="log", xlabel="Updates since the jump", ylabel="Update ÷ step size")
            ax.set_xticks([1, 10, 100, 1000], ["1", "10", "100", "1000"])
            ax.set_ylim(bottom=0)
            print(f"{name:8}  largest update: {measured.max():.2f} step sizes")
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=len(JUMPS))
        figure.savefig(out, dpi=DPI)
    print(f"Wrote {out}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
