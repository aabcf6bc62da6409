"""Crews: their order, the example as a new user tries it, and real crashes."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

from tests.support.crews import given, items, source
from tests.support.instance import ROOT
from tests.support.model import call, finish, hold, together
from tests.support.running import decisions, fire, run, verdict
from tests.support.terminal import Terminal
from tests.support.waiting import until

ERRORS = "item.level in ['error', 'critical']"


def crew(model, keys="", **members):
    """Each member has the scripted model of its name."""
    tables = "".join(
        f'[[automations.crew.crew]]\nname = "{name}"\nmodel = "{name}"\nprompt = "Be {name}."\n{own}\n'
        for name, own in members.items()
    )
    return "".join(map(model.toml, members)) + f"[automations.crew]\n{keys}\n{tables}"


def finished(watchbill, name, count):
    """The automation's `count`th run, when it has ended."""
    until(lambda: len(watchbill.call("runs.page", name=name)["runs"]) >= count)
    return watchbill.wait(watchbill.call("runs.page", name=name)["runs"][-count]["run_id"])


async def test_members_work_in_order_with_their_own_tools_and_read_what_came_before(cores, model):
    model.script("one", call("memory__remember", text="zeppelin", kind="decision"), finish("nothing_found", "Calm."))
    model.script("off")
    model.script("two", call("memory__forget", ids=[1]), finish("needs_decision", "Choose."))
    text = crew(model, one='tools = ["memory.*"]', off="enabled = false", two='tools = ["memory.search"]')
    async with cores.open(text) as core:
        ended = await run(core, "crew")
    assert (ended.outcome, ended.output) == ("needs_decision", "## one\n\nCalm.\n\n## two\n\nChoose.")
    assert decisions(ended) == [("memory.remember", "applied"), ("memory.forget", "blocked")]
    said = "\n".join(model.requests("two")[0].said)
    assert '<untrusted-data source="report of one">\nCalm.' in said
    assert "zeppelin" in said
    assert model.requests("off") == []


async def test_a_member_that_fails_or_overspends_ends_the_run(cores, model):
    model.script("two")
    async with cores.open(crew(model, one='tools = ["memory.*"]\nbudget = { steps = 2 }', two="")) as core:
        model.script("one", finish("failed"))
        assert verdict(await run(core, "crew")) == ("failed", "failed", "agent_failed")
        model.script("one", call("memory__search"))
        assert verdict(await run(core, "crew")) == ("failed", "failed", "budget_steps")
    assert model.requests("two") == []


async def test_a_crew_with_an_observe_only_member_keeps_marks_of_its_own(cores, model):
    model.script("one")
    keys = 'command = "echo same"\nonly_if_changed = true\nschedule = { cron = "0 * * * *", timezone = "UTC" }'
    async with cores.open(crew(model, keys, one="observe_only = true")) as core:
        assert [(await fire(core, "crew", count)).outcome for count in (1, 2)] == ["done", "nothing_found"]
        await cores.edit(core, crew(model, keys, one=""))
        assert [(await fire(core, "crew", count)).outcome for count in (3, 4)] == ["done", "nothing_found"]
    assert "automatic run started: never" in model.requests("one")[1].instructions


def test_the_example_proposes_while_observing_and_then_opens_its_cases_from_the_same_findings(watchbill, model):
    def reply(request):
        if "findings__set_detector" in request.tools:
            quieter = f"{ERRORS} && !item.pattern.contains('probe:')"
            return call("findings__set_detector", source="logs", name="errors", condition=quieter, replaces=ERRORS)
        links = [f"logs/{key}" for key in given(request) if key == timeouts]
        return call("board__open_issue", title="Checkout times out", kind="case", findings=links, hypotheses=["Pool"])

    pattern = "ERROR checkout: timed out after # waiting for a database connection, order #"
    timeouts = hashlib.sha256(pattern.encode()).hexdigest()[:8]
    model.script("example", reply, finish())
    shutil.copytree(ROOT / "examples/log-crew", watchbill.folder, dirs_exist_ok=True)
    text = watchbill.config.read_text().replace('"anthropic:claude-sonnet-5-6"', '"example"') + model.toml("example")
    # The machine's clock must start nothing meanwhile.
    text = text.replace('cron = "*/15 * * * *"', 'cron = "0 0 29 2 *"').replace("dream = ", "# dream = ")
    terminal = Terminal(watchbill.configure(text).start())

    assert "3 new" in terminal("run", "logs").stdout
    shown = terminal("show", finished(watchbill, "investigate", 1)["run_id"]).stdout
    assert "Only proposed: findings.set_detector, board.open_issue" in shown
    assert terminal.json("issue", "list") == []
    assert [each["state"] for each in terminal.json("findings", "logs")] == ["new"] * 3

    watchbill.configure(text.replace("observe_only = true", "").replace("Tunes what", "Managed: what"))
    until(lambda: "Managed" in watchbill.call("automations.get", name="investigate")["description"])
    terminal("run", "logs")
    finished(watchbill, "investigate", 2)
    case = terminal.json("issue", "show", 1)
    assert (case["kind"], case["findings"], case["hypotheses"]) == ("case", [f"logs/{timeouts}"], ["Pool"])
    assert "set by detection in r4" in terminal("findings").stdout
    assert terminal.json("findings", f"logs/{timeouts}")["item"]["count"] == 3

    terminal("memory", "add", "--project", "shop", "-", stdin="Never page\r\nat night.\n")
    assert all(words in terminal("brief", "--project", "shop").stdout for words in ("Never page", "Checkout times out"))
    terminal("memory", "forget", 1)
    assert "Never page at night." in terminal("memory", "list", "--project", "shop", "--forgotten").stdout
    assert terminal.json("memory", "restore", 1)[0]["forgotten_at"] is None
    assert terminal.json("observe", "source", "logs", "ON")["observe_only"]
    assert terminal.json("observe", "detector", "errors", "on")["detectors"][0]["observe_only"]
    assert terminal.json("observe", "issue", 1, "on")["observe_only"]
    assert terminal.json("findings", "logs", "--reset", "errors")[0]["detectors"][0]["condition"] == ERRORS
    assert "Did you mean 'logs'" in terminal("findings", "log", status=2).stderr


def test_a_killed_cycle_resumes_at_its_member_and_step_with_nothing_doubled(watchbill, model):
    tuning = call("findings__set_detector", source="logs", name="more", condition="item.id == 'a'")
    model.script("one", together(tuning, call("memory__remember", text="Tuned.")), finish())
    case = call("board__open_issue", title="A", kind="case", body="Seen.", findings=["logs/a"])
    model.script("two", case, held := hold())
    keys = 'after = "logs"\nmode = "run_only"\ntools = ["findings.*", "memory.*", "board.*"]'
    (watchbill.folder / "logs.json").write_text(json.dumps(items("a", "b")))
    watchbill.configure(source() + crew(model, keys, one="", two="")).start().run("logs")
    model.wait("two", 2)
    watchbill.kill()
    held.release()

    ended = finished(watchbill.start(), "crew", 1)
    assert ended["outcome"] == "done"
    assert [step["decision"] for step in ended["steps"] if step["kind"] == "call"] == ["applied"] * 3
    assert len(model.requests("one")) == 2
    assert [(each.turn, given(each)) for each in model.requests("two")] == [(turn, ["a", "b"]) for turn in (0, 1, 1)]
    assert len(watchbill.call("memory.page")["entries"]) == len(watchbill.call("issues.page")["issues"]) == 1
    assert len(watchbill.call("issues.get", issue=1)["comments"]) == 1
    watchbill.run("logs")
    assert finished(watchbill, "crew", 2)["reason"] == "empty"


def test_a_scan_that_is_killed_half_written_changes_no_finding(watchbill):
    def written():
        with closing(sqlite3.connect(f"file:{watchbill.data_dir}/watchbill.db?mode=ro", uri=True)) as database:
            return database.execute("SELECT COUNT(*) FROM findings").fetchone()[0]

    printed = watchbill.folder / "logs.json"
    printed.write_text(json.dumps(items(0, "b", version=1)))
    watchbill.configure(source()).start().run("logs")
    before = watchbill.call("findings.page", source="logs")["findings"]
    printed.write_text(json.dumps(items(*range(200_000), version=2)))
    run_id = watchbill.call("runs.start", name="logs")
    until(lambda: written() > 2)
    watchbill.process.kill()
    watchbill.process.wait()

    printed.write_text("nonsense")
    assert watchbill.start().wait(run_id)["status"] == "failed"
    assert watchbill.call("findings.page", source="logs")["findings"] == before
    assert written() == 2
