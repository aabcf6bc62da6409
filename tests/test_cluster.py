"""Two nodes and three workers, on real PostgreSQL and Temporal servers."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.servers import Cluster, TemporalServer
from tests.support.waiting import alive, until

SLOTS = 4
TOKEN = "only-the-workers-know-this"
FILE = """
[automations.who]
command = 'echo "$WHO $TOKEN $(cat)"'
env = { WHO = "${WHO}", TOKEN = "${SITE_TOKEN}" }
runtime = "site"

[automations.here]
command = ["echo", "here"]

[automations.crowd]
command = "echo + >> crowd.log; while [ ! -e crowd.go ]; do sleep 0.02; done; echo - >> crowd.log"
runtime = "site"
overlap = true

[automations.long]
command = "echo $$ > long.pid; exec sleep 600"
runtime = "site"

[automations.careful]
command = "echo once >> careful.log; echo made"
approve = ["command"]
runtime = "site"

[automations.nowhere]
command = ["true"]
runtime = "moon"
overlap = true

[automations.hook]
command = ["cat"]
runtime = "site"
[automations.hook.webhook]
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    with TemporalServer() as temporal, Cluster(tmp_path_factory.mktemp("cluster"), postgres, temporal) as cluster:
        cluster.a, cluster.b = (cluster.member(name, FILE, f"slots = {SLOTS}") for name in "ab")
        with ThreadPoolExecutor() as pool:  # all at once, on an empty database
            starts = [pool.submit(node.start) for node in (cluster.a, cluster.b)]
            cluster.workers({"w1": ["site"], "w2": ["site"], "w3": ["site"]}, env={"SITE_TOKEN": TOKEN})
            for start in starts:
                start.result()
        yield cluster
        print(cluster.a.log, cluster.b.log)


def edit(cluster, node, text):
    node.configure(text, f"{cluster.settings}slots = {SLOTS}")


def lines(path):
    return path.read_text().split() if path.exists() else []


def test_a_run_started_on_one_node_is_executed_by_a_worker_with_its_own_secrets_and_awaited_on_the_other(cluster):
    run_id = cluster.a.call("runs.start", name="who", context="private-words")

    run = cluster.b.call("runs.get", run_id=run_id, wait_seconds=40)

    assert run["output"].split() in [[worker, "[redacted]", "private-words"] for worker in ("w1", "w2", "w3")]


def test_temporal_is_told_ids_and_nothing_else(cluster):
    run_id = cluster.a.run("who", context="private-words")["run_id"]
    [(name,)] = cluster.sql("SELECT name FROM cluster")

    history = cluster.temporal.ask("workflow", "show", "--workflow-id", f"{name}.{run_id}.1", "--detailed").stdout

    assert f"{name}.runtime.site" in history and "run_id" in history
    assert "private-words" not in history and "echo" not in history


def test_a_node_is_a_worker_for_the_default_runtime(cluster):
    assert cluster.b.run("here")["output"].strip() == "here"


def test_the_slots_hold_across_the_cluster(cluster):
    with ThreadPoolExecutor(8) as pool:
        started = list(pool.map(lambda node: node.call("runs.start", name="crowd"), [cluster.a, cluster.b] * 10))
    until(lambda: len(lines(cluster.folder / "crowd.log")) >= SLOTS)
    (cluster.folder / "crowd.go").touch()

    assert {cluster.a.wait(run_id)["status"] for run_id in started} == {"succeeded"}
    log = lines(cluster.folder / "crowd.log")
    assert log.count("+") == 20
    assert max(log[:end].count("+") - log[:end].count("-") for end in range(len(log))) == SLOTS


def test_each_occurrence_fires_once_though_both_nodes_keep_time(cluster):
    entry = '[automations.due{0}]\ncommand = "echo {0} >> due.log"\n'
    entry += 'schedule = {{ at = "2200-01-01", timezone = "UTC" }}\n'
    for node in (cluster.a, cluster.b):
        edit(cluster, node, FILE + "".join(entry.format(number) for number in range(10)))
    until(lambda: cluster.sql("SELECT COUNT(*) FROM automations WHERE name LIKE 'due%'") == [(10,)])

    cluster.sql("UPDATE automations SET next_due = EXTRACT(EPOCH FROM now()) + 0.2 WHERE name LIKE 'due%'")
    cluster.sql("NOTIFY watchbill, 'test\ntimetable'")
    until(lambda: cluster.sql("SELECT COUNT(finished_at) FROM runs WHERE automation LIKE 'due%'")[0][0] >= 10)

    assert sorted(lines(cluster.folder / "due.log")) == list("0123456789")
    assert cluster.sql("SELECT COUNT(*) FROM runs WHERE automation LIKE 'due%'") == [(10,)]


def test_cancelling_on_a_node_ends_the_processes_on_a_worker(cluster):
    run_id = cluster.a.call("runs.start", name="long")
    [pid] = until(lambda: lines(cluster.folder / "long.pid"))

    cluster.b.call("runs.cancel", run_id=run_id)

    assert cluster.a.wait(run_id)["status"] == "cancelled"
    assert not alive(int(pid))


def test_a_call_that_waits_on_one_node_is_approved_on_the_other_and_made_once(cluster):
    waiting = cluster.a.run("careful")
    assert waiting["status"] == "awaiting_input"

    cluster.b.call("approvals.decide", run_ids=[waiting["run_id"]], approve=True)

    assert cluster.a.wait(waiting["run_id"])["status"] == "succeeded"
    assert lines(cluster.folder / "careful.log") == ["once"]


def test_a_delivery_sent_to_both_nodes_is_one_run(cluster):
    url = cluster.a.call("webhooks.url", name="hook")["url"]
    urls = [url, url.replace(cluster.a.url, cluster.b.url)]

    with ThreadPoolExecutor() as pool, httpx2.Client(trust_env=False, headers={"Idempotency-Key": "1"}) as client:
        answers = list(pool.map(lambda each: client.post(each, json={"n": 1}).json(), urls))

    assert sorted(answer["status"] for answer in answers) == ["accepted", "duplicate"]
    [run_id] = {answer["run_id"] for answer in answers}
    assert json.loads(cluster.b.wait(run_id)["output"]) == {"n": 1}


def test_a_run_that_no_worker_has_taken_can_be_cancelled(cluster):
    run_id = cluster.a.call("runs.start", name="nowhere")

    cluster.b.call("runs.cancel", run_id=run_id)

    assert cluster.a.wait(run_id)["status"] == "cancelled"


def test_the_latest_file_is_in_force_and_the_other_node_shows_drift_without_fighting(cluster):
    def drift(node):
        return [each for each in node.call("health.status")["problems"] if "Another node" in each]

    edit(cluster, cluster.b, FILE)
    edit(cluster, cluster.a, FILE)
    cluster.b.call("doctor.examine")
    edit(cluster, cluster.a, FILE.replace('"echo", "here"', '"echo", "changed"'))

    assert "here" in until(lambda: drift(cluster.b))[0]
    cluster.b.call("doctor.examine")  # reads its file again
    assert cluster.b.call("automations.get", name="here")["drift"]
    assert cluster.b.run("here")["output"].strip() == "changed"
    assert not drift(cluster.a)

    assert cluster.b.call("editing.repair", name="here")["repaired"]
    assert cluster.b.run("here")["output"].strip() == "here"
    until(lambda: drift(cluster.a))

    edit(cluster, cluster.a, FILE)
    until(lambda: not drift(cluster.a) and not drift(cluster.b))


def test_backup_says_what_to_use_instead(cluster):
    assert "pg_dump" in cluster.a.cli("backup", "copy.db", status=2).stderr
