"""`streamrl doctor`"""

import argparse
import socket
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="the folder to check; by default this one")
    parser.add_argument("--wandb", metavar="PROJECT", help="check that W&B is set up")
    parser.add_argument("--gpu", action="store_true", help="fail unless there is a GPU that works")
    parser.add_argument("--trials-per-gpu", type=int, metavar="N", help="check that a GPU admits that many")


def run(args: argparse.Namespace) -> int:
    from streamrl.launch.doctor import examine

    findings = list(examine(args.out, args.wandb, args.gpu, args.trials_per_gpu))
    rows = "".join(f"  {finding.check:<8}{finding.verdict:<9}{finding.text}\n" for finding in findings)
    print(f"doctor on {socket.gethostname()}\n{rows}", end="")  # in one piece: nodes share a log
    return int(any(finding.verdict == "FAILED" for finding in findings))
