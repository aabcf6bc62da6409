import pytest

from tests.support.stdio import ECHO, HELD, TASKS, modern
from tests.support.waiting import until

OTHERS = """
[automations.failing]
command = "exit 3"
expose = true

[automations.private]
command = ["true"]
"""


@pytest.fixture(scope="module")
def served(shared_watchbill):
    return shared_watchbill.configure(ECHO + HELD + OTHERS).start()


@pytest.fixture(scope="module")
def session(served):
    return modern(served, TASKS)


def ended(session, task_id):
    def poll():
        task = session.ask("tasks/get", {"taskId": task_id})["result"]
        return task["status"] != "working" and task

    return until(poll)


def test_the_extension_is_advertised(session):
    assert TASKS in session.ask("server/discover")["result"]["capabilities"]["extensions"]


def test_a_quick_run_needs_no_task(session):
    assert session.call("run_agent", agent="echo")["output"] == "hello"


def test_a_slow_run_becomes_a_task_that_another_connection_can_finish(served, session, tmp_path):
    task = session.result("run_agent", agent="held", context=str(tmp_path / "gate"))
    assert (task["resultType"], task["status"]) == ("task", "working")
    assert {"createdAt", "lastUpdatedAt", "ttlMs", "pollIntervalMs"} <= task.keys()
    assert "result" in session.ask("tasks/update", {"taskId": task["taskId"], "inputResponses": {}})

    (tmp_path / "gate").touch()
    done = ended(modern(served, TASKS), task["taskId"])

    assert done["status"] == "completed"
    assert done["result"]["structuredContent"]["output"].strip() == "released"
    assert "result" in session.ask("tasks/cancel", {"taskId": task["taskId"]})
    assert ended(session, task["taskId"])["status"] == "completed"


def test_cancelling_a_task_cancels_its_run(session, tmp_path):
    task_id = session.result("run_agent", agent="held", context=str(tmp_path / "gate"), wait_seconds=0)["taskId"]
    assert "result" in session.ask("tasks/cancel", {"taskId": task_id})
    assert ended(session, task_id)["status"] == "cancelled"
    assert session.call("get_run", run_id=task_id)["status"] == "cancelled"


def test_the_task_of_a_failed_run_says_that_it_failed(served, session):
    task = ended(session, served.run("failing")["run_id"])
    assert task["result"]["structuredContent"]["status"] == "failed"


def test_a_client_that_does_not_declare_tasks_gets_none(served, tmp_path):
    plain = modern(served)
    run = plain.call("run_agent", agent="held", context=str(tmp_path / "gate"), wait_seconds=0)
    (tmp_path / "gate").touch()
    assert "requiredCapabilities" in plain.ask("tasks/get", {"taskId": run["run_id"]})["error"]["data"]


@pytest.mark.parametrize("method", ["tasks/get", "tasks/update", "tasks/cancel"])
def test_a_hidden_run_is_an_unknown_task(served, session, method):
    for task_id in (served.run("private")["run_id"], "r999999", "nonsense"):
        assert session.ask(method, {"taskId": task_id})["error"]["code"] == -32602
