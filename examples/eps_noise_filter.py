"""Adam's ε as a noise filter: Figure 5 of Gogianu et al., "Revisiting Adam for Streaming RL".

Two weights start at 1. One always has the gradient 0.1 w. The other's gradient has the same form, but either
changes sign at random or is zero 95% of the time. A small ε scales that unsteady gradient up to full-size
steps, so where a run ends depends on its luck. A large ε leaves it small.

    python examples/eps_noise_filter.py [OUT.png]
"""

import sys

import matplotlib.style
import numpy as np
import torch
from matplotlib.figure import Figure

from streamrl.analysis.figures.style import COLOURS, DPI, INK, STYLE

RUNS, STEPS, STEP_SIZE = 20, 60, 0.1
EPSILONS = {"1e-8": 1e-8, "0.3": 0.3}
PROBLEMS = {
    "Noisy": lambda rng: rng.choice([-1.0, 1.0], RUNS),
    "Sparse": lambda rng: rng.random(RUNS) < 0.05,
}


def descend(problem, eps):
    """Each run's path under Adam, as steps x runs x (unsteady weight, steady weight)."""
    rng = np.random.default_rng(0)
    weights = torch.ones(RUNS, 2, dtype=torch.float64)
    adam = torch.optim.Adam([weights], lr=STEP_SIZE, eps=eps)
    path = [weights.tolist()]
    for _ in range(STEPS):
        weights.grad = 0.1 * weights
        weights.grad[:, 0] *= torch.tensor(PROBLEMS[problem](rng))
        adam.step()
        path.append(weights.tolist())
    return np.array(path)


def main(out="eps_noise_filter.png"):
    with matplotlib.style.context(STYLE):
        figure = Figure((7, 2.8), layout="constrained")
        for ax, problem in zip(figure.subplots(1, 2, sharey=True), PROBLEMS, strict=True):
            for (name, eps), colour in zip(EPSILONS.items(), COLOURS[1::-1], strict=True):
                unsteady, steady = descend(problem, eps).transpose(2, 0, 1)
                ax.plot(unsteady, steady, color=colour, linewidth=0.7, alpha=0.6)
                ax.plot(unsteady[-1], steady[-1], "o", color=colour, markersize=3, label=f"End, ε = {name}")
                print(f"{problem:6} ε={name:4}  spread of the unsteady weight: {unsteady[-1].std():.2f}")
            ax.plot(1, 1, "s", color=INK, markersize=4, label="Start")
            ax.set(title=f"{problem} gradient", xlabel=f"Weight with the {problem.lower()} gradient")
        figure.axes[0].set_ylabel("Weight with the steady gradient")
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
        figure.savefig(out, dpi=DPI)
    print(f"Wrote {out}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
