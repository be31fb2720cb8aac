"""Tune AQ(λ)'s step size under ASHA, in a Tuner of your own.

python examples/asha.py runs/asha [STEPS]
"""

from argparse import ArgumentParser

import streamrl
from streamrl.sweep.connection import connected

parser = ArgumentParser(description=__doc__)
parser.add_argument("out", help="the run folder")
parser.add_argument("steps", nargs="?", type=int, default=200_000)
args = parser.parse_args()
out, steps = args.out, args.steps

# A private Ray that makes no outside connection. A Ray that you start yourself works too.
with connected() as temp:
    from ray import tune

    results = tune.Tuner(
        streamrl.Trainable,
        param_space={
            "out": out,
            "agent": "adaptive_q",
            "env": "minatar/breakout",
            "steps": steps,
            "log_every": "10%",
            "lr": tune.grid_search([5e-4, 2e-3, 1e-4, 1e-6, 1e-7, 1.0]),
        },
        tune_config=tune.TuneConfig(
            metric="score",
            mode="max",
            scheduler=tune.schedulers.ASHAScheduler(
                time_attr="step", grace_period=steps // 5, max_t=steps, reduction_factor=2
            ),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(temp), verbose=0),
    ).fit()

    for result in results:
        print(f"lr={result.config['lr']:g} reached step {result.metrics['step']}")
    print(f"Best: lr={results.get_best_result().config['lr']:g}. See `streamrl status {out}`.")
