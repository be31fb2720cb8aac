"""The wandb client, set up to send a trial's record and nothing else, and to give up in bounded time."""

import os
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import psutil

from streamrl.records import TrialRecord
from streamrl.records.cuts import Cut
from streamrl.tracking import content
from streamrl.tracking.project import split_project

if TYPE_CHECKING:
    import wandb

TIMEOUT_SECONDS = 20

# These tie a process to one run of some other program's.
_FOREIGN = ("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_LAUNCH", "WANDB_RESUME", "WANDB_RUN_ID")


class NotLoggedIn(Exception):
    def __init__(self) -> None:
        super().__init__("not logged in; run `wandb login` or set WANDB_API_KEY")


@contextmanager
def session() -> Iterator[wandb.Settings]:
    """Starts the client in a temporary folder, and gives its settings. TERM and Ctrl-C end the process."""
    with TemporaryDirectory(prefix="streamrl-", ignore_cleanup_errors=True) as scratch, ExitStack() as undo:
        for number in (signal.SIGINT, signal.SIGTERM):
            undo.callback(signal.signal, number, signal.signal(number, partial(_abandon, scratch)))
        undo.callback(_restore_variables, dict(os.environ))
        for name in _FOREIGN:
            os.environ.pop(name, None)
        os.environ |= dict.fromkeys(("TMPDIR", "WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), scratch)
        os.environ |= {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
        import wandb  # only now, as it reads some of those on import

        undo.callback(wandb.teardown)
        yield wandb.setup(_settings()).settings


def _settings() -> wandb.Settings:
    import wandb

    return wandb.Settings(
        silent=True,
        console="off",
        symlink=False,
        reinit="create_new",
        ignore_globs=("*",),  # copies of the settings and summary, which would go to a second host
        # These would describe the process that mirrors and not the trial, and some ask a cloud's metadata.
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
        program="streamrl",
        disable_git=True,
        save_code=False,
        label_disable=True,
        sagemaker_disable=True,
        x_graphql_retry_max=2,  # a deleted run's refusal is retried too; we come back later anyway
        stop_fn=lambda: None,  # the Stop button would otherwise interrupt the mirror of every trial
        init_timeout=TIMEOUT_SECONDS,
        finish_timeout=TIMEOUT_SECONDS,
    )


def _restore_variables(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ |= before


def _abandon(scratch: str, number: int, _frame: object) -> None:
    """An orderly exit would wait for the server. Nothing is lost: the next sync sees what didn't arrive."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            child.kill()
            child.wait(5)
    # `exec` ends the other threads first, which would otherwise put folders back as they were removed.
    os.execv("/bin/sh", ["sh", "-c", 'rm -rf -- "$1"; exit "$2"', "sh", scratch, str(128 + number)])


def connect() -> wandb.Api:
    import wandb

    if not wandb.login(prompt=False, verify=False):
        raise NotLoggedIn
    return wandb.Api(timeout=TIMEOUT_SECONDS)


def start(record: TrialRecord, run_id: str, project: str, chosen: wandb.Settings) -> wandb.Run:
    import wandb

    chosen.entity, chosen.project = split_project(project)
    chosen.host = record.attempts[-1]["host"]
    try:
        return wandb.init(id=run_id, settings=chosen, **content.description(record))
    except Exception:
        # The client would otherwise hold the id as "in use", and so refuse every later try.
        library = wandb.setup()
        library.ensure_service().inform_finish(run_id)
        for folder in Path(library.settings.wandb_dir).glob(f"*-{run_id}"):
            shutil.rmtree(folder, ignore_errors=True)
        raise


def extend(run: wandb.Run, record: TrialRecord, cuts: Sequence[Cut]) -> int:
    """Logs the steps that the run lacks, and then the summary, which says how many rows there are."""
    rows = content.history(record)
    first = 0
    for index, (step, row) in enumerate(rows.items()):
        if step >= first:
            run.log(row, step=step, commit=True)
        if index == 0:
            first = run.step  # a resumed run says 0 until its first `log`, which it drops if it has that step
    run.summary.update(content.summary(record, rows, cuts))
    return len(rows)


def finish(run: wandb.Run, state: str) -> None:
    if state in ("interrupted", "running"):
        run.mark_preempting()
    run.finish(exit_code=0 if state in ("done", "diverged", "pruned") else 1)
    shutil.rmtree(Path(run.dir).parent, ignore_errors=True)


def explain(error: Exception) -> str:
    """The client's message on one line, without the key."""
    message = " ".join(str(error).split()) or type(error).__name__
    key = os.environ.get("WANDB_API_KEY", "").strip()
    return (message.replace(key, "[key]") if key else message)[:300]
