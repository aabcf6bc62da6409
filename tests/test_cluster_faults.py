"""Workers that die, freeze or are cut off, and servers that restart."""

import signal
from types import SimpleNamespace

import httpx2
import pytest

from tests.support.model import call, finish
from tests.support.servers import Cable, Cluster, PostgresServer, TemporalServer
from tests.support.waiting import until

VICTIMS = ("killed", "frozen", "unplugged", "stopped")
NOWHERE = """
[automations.nowhere]
command = ["true"]
runtime = "moon"
[automations.late]
command = ["true"]
runtime = "moon"
patience = "1s"
[automations.late.webhook]
"""
PATIENT = """
[automations.slow]
command = "echo began >> $(cat).log; while [ ! -e go ]; do sleep 0.02; done; echo ended"
only_if_changed = true
[automations.quick]
command = ["cat"]
[automations.hook]
command = ["cat"]
[automations.hook.webhook]
"""


def deliver(url):
    return httpx2.post(url, json={"n": 1}, trust_env=False, timeout=40)


def decisions(run):
    return [step["decision"] for step in run["steps"] if step["tool"] == "crm.write"]


@pytest.fixture(scope="module")
def mishaps(tmp_path_factory, postgres, model, shared_connector):
    """Four workers are each struck between a run's second write and its answer. They share the wait for Temporal."""
    text = shared_connector.toml("crm") + NOWHERE
    for name in VICTIMS:
        writes = [{"text": f"{name} 1"}, {"text": f"{name} 2", "after": name}, {"text": f"{name} 3"}]
        model.script(name, *(call("crm__write", **each) for each in writes), finish())
        text += f'{model.toml(name)}\n[automations.{name}]\nprompt = "Write."\ntools = ["crm.write"]\n'
        text += f'model = "{name}"\nruntime = "{name}"\n'
    with (
        TemporalServer() as temporal,
        Cable(postgres.port) as cable,
        Cluster(tmp_path_factory.mktemp("cluster"), postgres, temporal) as cluster,
    ):
        node = cluster.member("node", text).start()
        runs = {"nowhere": node.call("runs.start", name="nowhere")}
        runs["late"] = deliver(node.call("webhooks.url", name="late")["url"]).json()["run_id"]
        workers = cluster.workers({name: [name] for name in VICTIMS}, ports={"unplugged": cable.port})
        runs |= {name: node.call("runs.start", name=name) for name in VICTIMS}
        until(lambda: len(shared_connector.writes) == 2 * len(VICTIMS))
        cluster.workers({"spare": VICTIMS})

        workers["killed"].kill()
        workers["frozen"].send_signal(signal.SIGSTOP)
        cable.plugged.clear()
        workers["stopped"].terminate()
        for name in VICTIMS:
            shared_connector.release(name)
        yield SimpleNamespace(cluster=cluster, node=node, runs=runs, workers=workers, cable=cable)
        print(node.log, *(cluster.printed(name).read_text() for name in (*VICTIMS, "spare")), sep="\n")


def writes_of(connector, name):
    return [text.removeprefix(f"{name} ") for text in connector.writes if text.startswith(name)]


def test_a_stopped_worker_finishes_its_call_and_leaves_the_rest_to_another(mishaps, shared_connector):
    run = mishaps.node.wait(mishaps.runs["stopped"])

    assert (run["outcome"], decisions(run)) == ("done", ["applied"] * 3)
    assert writes_of(shared_connector, "stopped") == ["1", "2", "3"]
    assert until(lambda: mishaps.workers["stopped"].poll() is not None) and mishaps.workers["stopped"].returncode == 0


def test_a_killed_workers_run_resumes_elsewhere_and_repeats_no_write(mishaps, shared_connector, model):
    run = mishaps.node.wait(mishaps.runs["killed"])

    assert (run["outcome"], decisions(run)) == ("needs_decision", ["applied", "unknown", "applied"])
    assert writes_of(shared_connector, "killed") == ["1", "2", "3"]
    assert len(model.requests("killed")) == 4


@pytest.mark.parametrize("name", ["frozen", "unplugged"])
def test_a_worker_that_comes_back_too_late_commits_nothing_and_makes_no_call(mishaps, shared_connector, model, name):
    run, worker = mishaps.node.wait(mishaps.runs[name]), mishaps.workers[name]
    assert decisions(run) == ["applied", "unknown", "applied"]

    worker.send_signal(signal.SIGCONT) if name == "frozen" else mishaps.cable.plugged.set()
    until(lambda: f"Run {run['run_id']} has left" in mishaps.cluster.printed(name).read_text())

    assert mishaps.node.wait(run["run_id"]) == run
    assert writes_of(shared_connector, name) == ["1", "2", "3"]
    assert len(model.requests(name)) == 4


def test_a_runtime_with_no_worker_fails_a_manual_run_and_skips_an_automatic_one_at_its_deadline(mishaps):
    manual, automatic = (mishaps.node.wait(mishaps.runs[name]) for name in ("nowhere", "late"))

    assert (manual["status"], manual["reason"]) == ("failed", "runtime_offline")
    assert "watchbill worker --runtime moon" in manual["message"]
    assert (automatic["status"], automatic["reason"]) == ("skipped", "runtime_offline")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A node with servers of its own, to restart."""
    with (
        PostgresServer() as postgres,
        TemporalServer() as temporal,
        Cluster(tmp_path_factory.mktemp("cluster"), postgres, temporal) as cluster,
    ):
        cluster.node = cluster.member("node", PATIENT).start()
        yield cluster
        print(cluster.node.log)


def begin_slow_run(cluster, name):
    (cluster.folder / "go").unlink(missing_ok=True)
    run_id = cluster.node.call("runs.start", name="slow", context=name)
    until((cluster.folder / f"{name}.log").exists)
    return run_id


def test_while_postgres_is_down_webhooks_get_503_and_a_result_waits_to_be_stored(own):
    url = own.node.call("webhooks.url", name="hook")["url"]
    run_id = begin_slow_run(own, "postgres")

    own.postgres.stop()
    (own.folder / "go").touch()
    assert deliver(url).status_code == 503
    until(lambda: f"Run {run_id} waits for the store" in own.node.log)
    own.postgres.start()

    accepted = until(lambda: (answer := deliver(url)).status_code == 200 and answer.json())
    assert own.node.wait(accepted["run_id"])["status"] == "succeeded"
    assert own.node.wait(run_id)["output"].strip() == "ended"
    assert (own.folder / "postgres.log").read_text() == "began\n"


def test_a_temporal_that_comes_back_empty_disturbs_no_running_command_and_gets_the_runs_it_missed(own):
    running = begin_slow_run(own, "temporal")

    own.temporal.stop()
    for file in own.temporal.folder.glob("state.db*"):
        file.unlink()
    missed = own.node.call("runs.start", name="quick", context="kept")
    until(lambda: "Temporal at" in str(own.node.call("health.status")["problems"]))
    own.temporal.start()

    assert own.node.wait(missed)["output"] == "kept"
    (own.folder / "go").touch()
    assert own.node.wait(running)["status"] == "succeeded"
    assert (own.folder / "temporal.log").read_text() == "began\n"


def test_a_crash_between_admitting_a_run_and_handing_it_over_loses_nothing(own):
    own.temporal.stop()
    run_id = own.node.call("runs.start", name="quick", context="kept")
    assert own.node.call("runs.get", run_id=run_id)["status"] == "running"
    own.node.kill()

    own.temporal.start()
    own.node.start()

    assert own.node.wait(run_id)["output"] == "kept"
