"""`streamrl dashboard DIR`"""

import argparse
import sys

from streamrl.cli.sync import add_destination as add_arguments

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    from streamrl.errors import BadInput
    from streamrl.records import RunFolder
    from streamrl.tracking import client
    from streamrl.tracking.project import choose_project, split_project

    folder = RunFolder.open(args.folder)
    entity, project = split_project(choose_project(folder.path, args.wandb))
    records = folder.trials()
    if not records:
        raise BadInput(f"{folder.path} has no trials yet")
    with client.session() as settings:
        from streamrl.tracking.dashboard import workspace

        if settings.mode not in ("online", "run", "shared"):
            raise BadInput(f"a dashboard lives on W&B's server, but W&B's mode is '{settings.mode}'")
        try:
            api = client.connect()
            view = workspace(records, entity or api.default_entity or "", project, folder.path.name).save()
            print(view.url)
        except Exception as error:  # the client's errors share no base class
            print(
                f"streamrl: no dashboard was made in project {project}: {client.explain(error)}\n"
                "If the project has no runs yet, `streamrl sync` creates it.",
                file=sys.stderr,
            )
            return 1
    return 0
