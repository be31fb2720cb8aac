"""A loopback stand-in for W&B's server: just the requests that the real client makes of it.

It appends whatever history arrives, where W&B would overwrite by line number, so a step sent twice shows.
"""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ENTITY = "lab"
KEY = "0123456789abcdef" * 2 + "01234567"


@dataclass
class Run:
    entity: str
    project: str
    id: str
    about: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    state: str = "running"
    shown_at: list = field(default_factory=list)  # when each row of the history begins to count

    @property
    def config(self):
        return {key: entry["value"] for key, entry in json.loads(self.about["config"]).items()}

    @property
    def steps(self):
        return [row["_step"] for row in self.history]

    def node(self):
        counted = self.history[: sum(at <= time.monotonic() for at in self.shown_at)]
        return {
            "id": f"{self.entity}/{self.project}/{self.id}",
            "name": self.id,
            "displayName": self.about.get("displayName"),
            "state": self.state,
            "config": self.about["config"],
            "wandbConfig": json.dumps(self.config["_wandb"]),
            "summaryMetrics": json.dumps(self.summary),
            "historyLineCount": len(counted),
            "historyTail": json.dumps([json.dumps(row) for row in counted[-1:]]),
            "logLineCount": 0,
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "project": {"id": "1", "name": self.project, "entity": {"id": "1", "name": self.entity}},
        }


class StandIn(ThreadingHTTPServer):
    """`fault(operation)` may give an HTTP status, "hang" or "drop", in place of the answer."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = {}
        self.deleted = set()
        self.views = {}
        self.requests = []
        self.lag = lambda: 0  # seconds until rows that arrive now are counted
        self.fault = lambda operation: None
        self.lock = threading.Lock()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # clients are killed mid-request

    def run_of(self, trial_id):
        (run,) = [run for run in list(self.runs.values()) if run.config["trial"] == trial_id]
        return run

    def delete(self, run):
        with self.lock:
            self.deleted.add((run.entity, run.project, run.id))
            del self.runs[run.entity, run.project, run.id]

    def stream(self, key, body):
        if key not in self.runs:
            return 404, {"error": "run not found"}
        run, files = self.runs[key], body.get("files") or {}
        run.history += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
        run.shown_at += [time.monotonic() + self.lag()] * (len(run.history) - len(run.shown_at))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            run.summary = json.loads(line)
        if body.get("preempting"):
            run.state = "preempted"
        if body.get("complete") and run.state != "preempted":
            run.state = "failed" if body["exitcode"] else "finished"
        return 200, {"exitcode": None, "limits": {}}

    def graphql(self, operation, query, given):
        entity = given.get("entity") or given.get("entityName") or ENTITY
        key = (entity, given.get("project"), given.get("name"))
        if operation == "UpsertBucket":
            key = tuple(given["id"].split("/")) if given.get("id") else key
            if key in self.deleted:
                message = f"run {key[2]} was previously created and deleted; try a new run id"
                return 409, {"errors": [{"message": message}]}
            run = self.runs.setdefault(key, Run(*key))
            run.about |= {name: value for name, value in given.items() if value is not None}
            run.state = "running" if given.get("groupName") else run.state
            data = {"upsertBucket": {"bucket": run.node(), "inserted": True}}
        elif operation == "RunResumeStatus":
            data = {"model": {"bucket": self.runs[key].node() if key in self.runs else None}}
        elif operation == "Runs":
            data = {"project": self._listing(key[:2], json.loads(given["filters"]))}
        elif operation == "UpsertView2":
            view = {"id": given.get("id") or str(len(self.views)), "name": given["name"]}
            self.views[view["id"]] = given
            data = {"upsertView": {"view": view, "inserted": True}}
        elif "viewer" in query:
            data = {"viewer": {"id": "1", "entity": ENTITY, "username": ENTITY, "flags": "{}"}}
        elif operation == "CreateRunFiles":
            data = {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": []}}
        else:
            data = {}
        return 200, {"data": data}

    def _listing(self, project, filters):
        if project not in {key[:2] for key in (*self.runs, *self.deleted)}:
            return None
        runs = [run for key, run in self.runs.items() if key[:2] == project]
        ((name, condition),) = filters.items()
        assert name == "name"
        edges = [{"node": run.node()} for run in runs if re.search(condition["$regex"], run.id)]
        return {"runCount": len(edges), "runs": {"edges": edges, "pageInfo": {"hasNextPage": False}}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        named = re.search(r"(?:query|mutation) (\w+)", body.get("query", ""))
        operation = named[1] if named else self.path.rpartition("/")[2]
        server.requests.append(operation)
        fault = server.fault(operation)
        if fault == "hang":
            server.closing.wait()
        if fault in ("hang", "drop"):
            return
        with server.lock:
            if fault:
                status, answer = fault, {"errors": [{"message": self.responses[fault][0]}]}
            elif operation == "file_stream":
                status, answer = server.stream(tuple(self.path.split("/")[2:5]), body)
            else:
                status, answer = server.graphql(operation, body["query"], body.get("variables") or {})
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if status == 429:
            self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
