"""`streamrl bench`: time this machine."""

import json
import os
from argparse import ArgumentParser, Namespace
from itertools import product
from typing import TYPE_CHECKING

from streamrl.cli.running import say
from streamrl.errors import BadInput
from streamrl.sweep.environment import ONE_THREAD

if TYPE_CHECKING:
    from streamrl.spaces import TrialSpec

type Row = dict[str, float | str]

_INTERFACES = ("train", "sweep", "python", "eager")
_COLUMNS = ("train", "early", "late", "sweep", "python", "eager")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as agent=stream_q env=atari/qbert hidden=200")
    add("--seconds", type=float, default=1.5, help="length of each timed run (1.5)")
    add("--through", action="append", choices=_INTERFACES, help="time only this; may be repeated")
    add("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> int:
    if not 0 < args.seconds <= 86_400:
        raise BadInput(f"--seconds must be above 0 and at most a day, not {args.seconds}")
    os.environ.update(ONE_THREAD)
    specs, through = _trials(args.overrides, args.seconds), args.through or _INTERFACES

    from streamrl.agents.table import is_batched
    from streamrl.speed import bench

    rows = []
    for number, spec in enumerate(specs, 1):
        config = spec.config
        row: Row = {key: config.get(key, "") for key in ("agent", "env", "hidden")}
        say(f"Timing {number} of {len(specs)}: {config['agent']} on {config['env']}")
        if "train" in through:
            row |= bench.through_train(spec)
        if "python" in through and not is_batched(config):
            row["python"] = bench.through_python(config, args.seconds)
        if "eager" in through and config["agent"] == "stream_q":
            row["eager"] = bench.through_python(config, args.seconds, eager=True)
        rows.append(row)
    if "sweep" in through:
        speeds = bench.through_sweep(specs)
        rows = [row | {"sweep": speeds[spec.id]} for row, spec in zip(rows, specs, strict=True)]
    if args.json:
        print(json.dumps({"results": rows}))
    else:
        _print(rows)
    return 0


def _trials(overrides: list[str], seconds: float) -> list[TrialSpec]:
    """Each case, as long as takes about `seconds`. Probing it first also compiles its kernels."""
    from streamrl.agents.table import AGENTS
    from streamrl.spaces import parse_overrides, resolve
    from streamrl.speed.probe import measure
    from streamrl.trial.preflight import preflight

    given, cases, refusals = parse_overrides(overrides), {}, []
    forms: list[Row] = [{}, {"hidden": "match"}, {"learning_starts": 0}]
    for agent, env, extra in product(AGENTS, ["minatar/breakout", "atari/pong"], forms):
        case = {"agent": agent, "env": env} | extra | given
        try:
            spec = resolve(case)
        except BadInput as refusal:  # each agent is timed in the forms that it takes
            refusals.append(refusal)
            continue
        if "learning_starts" in case or "learning_starts" not in spec.config:
            cases[spec.id] = case, spec.config
    if not cases:
        raise refusals[0]
    preflight([config for _, config in cases.values()])
    say("Warming up.")
    return [
        resolve(
            {"steps": max(200, round(seconds / measure(config).seconds_per_step)), "log_every": "5%"} | case
        )
        for case, config in cases.values()
    ]


def _print(rows: list[Row]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from streamrl.trial.provenance import cpu_name

    timed = [name for name in _COLUMNS if any(name in row for row in rows)]
    columns = [
        Column("agent"),
        Column("env"),
        *(Column(name, justify="right") for name in ("hidden", *timed)),
    ]
    table = Table(*columns, title=f"Steps per second on one core of {cpu_name()}", box=box.SIMPLE_HEAD)
    for row in rows:
        speeds = (f"{row[name]:,.0f}" if name in row else "" for name in timed)
        table.add_row(*(str(row[key]) for key in ("agent", "env", "hidden")), *speeds)
    Console(width=120, markup=False).print(table)
