"""Kills the real daemon at random moments during mixed work, then audits everything that it did.

python -m tests.crashes --kills 1000 --seed 1
"""

import argparse
import json
import random
import sqlite3
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from server.local import Client, DaemonError, Refused
from tests.support.connector import Connector
from tests.support.instance import Watchbill
from tests.support.model import ScriptedModel, call, finish
from tests.support.waiting import alive, until

SLOTS = 4
BACKLOG = 12
ISSUE_OF = {"succeeded": {"in_review", "done"}, "cancelled": {"cancelled"}}
FILE = """
[defaults]
model = "crew"

[automations.agent]
prompt = "Work."
tools = ["crm.read", "crm.write", "board.open_issue"]
overlap = true

[automations.watched]
prompt = "Work."
tools = ["crm.read", "crm.write", "board.open_issue"]
approve = ["crm.write"]

[automations.writer]
command = "sleep 300 & echo $WATCHBILL_RUN_ID >> commands.log; sleep 0.02; echo written"

[automations.reader]
command = "sleep 300 & sleep 0.02; cat"
command_effect = "read"

[automations.regular]
command = "echo $WATCHBILL_RUN_ID >> commands.log"
schedule = { cron = "*/2 * * * *", timezone = "UTC" }
"""
ONE_SHOT = """
[automations.once-{number}]
command = "echo $WATCHBILL_RUN_ID >> commands.log"
schedule = {{ at = "{at}", timezone = "UTC" }}
"""


def write(request):
    return call("crm__write", text=f"{request.said[0]} turn {request.turn}")


def open_issue(request):
    return call("board__open_issue", title=f"Opened by {request.said[0]}", body="Look at this.")


SCRIPT = (call("crm__read"), write, open_issue, write, finish())


class Harness:
    def __init__(self, watchbill, model, connector, seed):
        self.watchbill, self.model, self.connector = watchbill, model, connector
        self.random = random.Random(seed)
        self.accepted = {}  # run id: context
        self.orders = 0

    def run(self, kills):
        self.model.script("crew", *SCRIPT)
        began = time.time()
        self.one_shots = {f"once-{n}": round(began) + 3 + n for n in range(min(kills * 2, 600))}
        shots = (
            ONE_SHOT.format(number=name[5:], at=datetime.fromtimestamp(at, UTC).isoformat())
            for name, at in self.one_shots.items()
        )
        text = self.model.toml("crew") + self.connector.toml() + FILE + "".join(shots)
        self.watchbill.configure(text, server=f"slots = {SLOTS}\ndaily_budget = {{ tokens = 10_000_000_000 }}")
        self.watchbill.start()
        self.registered = time.time()
        for number in range(kills):
            self.live_and_die()
            if number + 1 < kills:
                self.restart()
        self.watchbill.start()
        self.drain()
        self.stopped = time.time() - 1
        self.watchbill.stop()
        return self.audit()

    def restart(self):
        """Some lives end during start-up and recovery."""
        self.watchbill.process = self.watchbill.spawn("serve", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def live_and_die(self):
        daemon, stop = self.watchbill.process, threading.Event()
        caller = threading.Thread(target=self.keep_busy, args=(random.Random(self.random.random()), stop))
        caller.start()
        if self.random.random() < 0.15:
            time.sleep(self.random.uniform(0, 1.0))
        else:
            seen = len(self.connector.calls)
            until(lambda: len(self.connector.calls) > seen or daemon.poll() is not None)
            time.sleep(self.random.uniform(0, 0.15))
        assert daemon.poll() is None, self.watchbill.log
        children = psutil.Process(daemon.pid).children(recursive=True)
        daemon.kill()
        daemon.wait()
        stop.set()
        caller.join()
        until(lambda: not any(alive(child.pid) for child in children) and not self.strays())

    def keep_busy(self, chance, stop):
        with Client(self.watchbill.config, start=False) as client:
            while not stop.wait(0.01):
                with suppress(DaemonError, Refused):
                    self.act(client, chance)

    def act(self, client, chance):
        for waiting in client.call("approvals.waiting"):
            approve = chance.random() < 0.8
            client.call("approvals.decide", run_ids=[waiting["run_id"]], approve=approve)
        status = client.call("health.status")
        if status["queued"] < BACKLOG:
            self.orders += 1
            name, context = chance.choice(["agent", "agent", "watched", "writer", "reader"]), f"order {self.orders}"
            run_id = client.call("runs.start", name=name, context=context)
            self.accepted[run_id] = context
            if chance.random() < 0.05:
                client.call("runs.cancel", run_id=chance.choice(list(self.accepted)[-BACKLOG:]))

    def drain(self):
        def quiet():
            waiting = [each["run_id"] for each in self.watchbill.call("approvals.waiting")]
            self.watchbill.call("approvals.decide", run_ids=waiting, approve=True)
            status = self.watchbill.call("health.status")
            return not (status["running"] or status["queued"] or status["awaiting_input"])

        until(quiet)
        # Every slot is still there.
        held = [self.watchbill.call("runs.start", name="agent", context=f"last {n}") for n in range(SLOTS)]
        assert [self.watchbill.wait(each)["outcome"] for each in held] == ["done"] * SLOTS
        until(quiet)

    def strays(self):
        folders = (str(self.watchbill.folder), str(self.connector.folder))
        return [each for each in psutil.process_iter(["cwd", "cmdline"]) if each.info["cwd"] in folders]

    def audit(self):
        with closing(sqlite3.connect(self.watchbill.data_dir / "watchbill.db")) as database:
            database.row_factory = sqlite3.Row
            assert [tuple(row) for row in database.execute("PRAGMA integrity_check")] == [("ok",)]
            assert not database.execute("PRAGMA foreign_key_check").fetchall()
            runs = {f"r{row['id']}": row for row in database.execute("SELECT * FROM runs")}
            contexts = database.execute("SELECT run_id, text FROM run_texts WHERE name = 'context'")
            contexts = {f"r{run_id}": text for run_id, text in contexts}
            calls = database.execute("SELECT * FROM steps WHERE kind = 'call'").fetchall()
            issues = {row["number"]: row for row in database.execute("SELECT * FROM issues")}
        self.audit_runs(runs, contexts, issues)
        self.audit_writes(runs, calls, issues)
        assert not self.strays()
        assert "Traceback" not in self.watchbill.log, self.watchbill.log
        return {
            "runs": len(runs),
            "accepted": len(self.accepted),
            "scheduled": sum(run["trigger"] == "schedule" for run in runs.values()),
            "resumed": sum(run["attempt"] > 1 for run in runs.values()),
            "endings": dict(Counter(run["reason"] or run["outcome"] or run["status"] for run in runs.values())),
            "calls": dict(Counter(step["decision"] for step in calls)),
            "writes": len(self.connector.writes),
        }

    def audit_runs(self, runs, contexts, issues):
        assert self.accepted.items() <= contexts.items()
        for run_id, run in runs.items():
            assert run["finished_at"] or (run["created_at"] > self.stopped and run["trigger"] == "schedule"), run_id
            assert run["reason"] in (None, "cancelled", "interrupted", "unknown_write", "empty"), dict(run)
            if run["automation"] in ("agent", "watched"):
                assert issues[run["issue"]]["status"] in ISSUE_OF.get(run["status"], {"blocked", "cancelled"})
                assert run["status"] != "succeeded" or run["steps"] == len(SCRIPT)
        fired = Counter((run["automation"], run["occurrence"]) for run in runs.values() if run["occurrence"])
        due = {(name, at) for name, at in self.one_shots.items() if self.registered < at < self.stopped}
        due |= {("regular", at) for at in range(int(self.registered) + 1, int(self.stopped)) if at % 120 == 0}
        assert due <= fired.keys()
        assert set(fired.values()) <= {1}

    def audit_writes(self, runs, calls, issues):
        def recorded(tool, decisions, named):
            writes = (step for step in calls if step["tool"] == tool and step["effect"] != "read")
            return {named(step) for step in writes if step["decision"] in decisions}

        def hold_together(made, tool, named):
            assert len(made) == len(set(made)), [each for each, count in Counter(made).items() if count > 1]
            assert recorded(tool, {"applied"}, named) <= set(made) <= recorded(tool, {"applied", "unknown"}, named)

        log = self.watchbill.folder / "commands.log"
        hold_together(log.read_text().split() if log.exists() else [], "command", lambda step: f"r{step['run_id']}")
        hold_together(self.connector.writes, "crm.write", lambda step: json.loads(step["arguments"])["text"])
        opened = [issue["title"] for issue in issues.values() if issue["title"].startswith("Opened by")]
        hold_together(opened, "board.open_issue", lambda step: json.loads(step["arguments"])["title"])
        for step in calls:
            assert step["decision"] not in ("waiting", "approved", "started")
            run = runs[f"r{step['run_id']}"]
            assert step["decision"] != "unknown" or run["outcome"] != "done"
            if run["automation"] == "watched" and step["tool"] == "crm.write" and step["decision"] == "applied":
                assert step["decided_by"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(record=False) as model:
        (Path(folder) / "connector").mkdir()
        with Watchbill(Path(folder)) as watchbill:
            found = Harness(watchbill, model, Connector(Path(folder) / "connector"), options.seed).run(options.kills)
    print(f"Every guarantee held over {options.kills:,} kills.\n{json.dumps(found, indent=2)}")


if __name__ == "__main__":
    main()
