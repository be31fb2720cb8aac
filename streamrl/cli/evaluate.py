"""`streamrl evaluate`: play finished agents, and film them."""

import json
import os
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from streamrl.cli.output import closed_pipe_is_fine
from streamrl.cli.running import say
from streamrl.errors import BadInput
from streamrl.paths import absolute
from streamrl.sweep.environment import ONE_THREAD

if TYPE_CHECKING:
    from streamrl.records import TrialRecord


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="a run folder, or one trial's DIR/trials/ID")
    add("filters", nargs="*", metavar="KEY=VALUE", help="play only these trials, such as seed=0")
    add("--episodes", type=int, metavar="N", help="games for each agent (its eval_episodes, or 10)")
    add("--video", action="store_true", help="write a GIF of each agent's first game")
    add("--video-steps", type=int, metavar="N", help="the most steps that a GIF shows (1000)")
    add("--out", metavar="FOLDER", help="where the GIFs go (DIR/videos)")
    add("--json", action="store_true", help="print JSON, with each game's return")


def run(args: Namespace) -> int:
    os.environ.update(ONE_THREAD)
    for option, value in (("--episodes", args.episodes), ("--video-steps", args.video_steps)):
        if value is not None and value < 1:
            raise BadInput(f"{option} must be at least 1, not {value}")
    if not args.video and (args.out or args.video_steps):
        raise BadInput("--out and --video-steps have no effect without --video")
    records = _finished(absolute(args.folder), args.filters)
    videos = absolute(args.out) if args.out else records[0].path.parents[1] / "videos"
    played, status = [], 0
    with closed_pipe_is_fine():
        for record in records:
            try:
                returns, video = _play(record, args, videos)
            except BadInput as error:  # the others may still play
                say(f"streamrl: trial {record.id}: {error}")
                status = 2
                continue
            played.append({"id": record.id, "config": record.config, "returns": returns, "video": video})
            if not args.json:
                print(_line(record, returns, video), flush=True)
        if args.json:
            print(json.dumps({"trials": played}))
    return status


def _finished(path: Path, filters: list[str]) -> list[TrialRecord]:
    from streamrl.cli.filters import matching
    from streamrl.records import RunFolder

    if path.parent.name == "trials":
        records = [RunFolder.open(path.parents[1]).trial(path.name)]
    else:
        records = RunFolder.open(path).trials()
    records = matching(records, filters)
    done = [record for record in records if record.state == "done"]
    if not done:
        raise BadInput(f"no trial {'that matches ' * bool(filters)}in {path} is done, so no agent can play")
    if len(done) < len(records):
        say(f"Leaving out {len(records) - len(done):,} of {len(records):,} trials, which aren't done.")
    return done


def _play(record: TrialRecord, args: Namespace, videos: Path) -> tuple[list[float], str | None]:
    from streamrl.trial.final import load_agent
    from streamrl.trial.video import film

    with closing(load_agent(record.path)) as agent:
        video = videos / f"{record.id}.gif" if args.video else None
        if video:
            film(agent, video, args.video_steps or 1000)
        episodes = args.episodes or int(record.config.get("eval_episodes", 10))
        return agent.evaluate(episodes), str(video) if video else None


def _line(record: TrialRecord, returns: list[float], video: str | None) -> str:
    config, games = record.config, len(returns)
    error = f" ± {stdev(returns) / games**0.5:.2g} (standard error)" if games > 1 else ""
    names = (record.variant or config["agent"], config["env"])
    return (
        f"{record.id}  {'  '.join(str(name).partition('@')[0] for name in names)}  seed {config['seed']}"
        f"  mean return {fmean(returns):.4g}{error} in {games} game{'s' * (games != 1)}  {video or ''}"
    ).rstrip()
