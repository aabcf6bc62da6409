"""Running, watching and deciding from the command line, against one daemon."""

import os
import pty
import signal
import subprocess

import pytest

from tests.support.instance import ROOT, Watchbill
from tests.support.model import call, finish, say, together
from tests.support.terminal import Terminal

AUTOMATIONS = """
[automations]
echo = { command = "cat", command_effect = "read" }
again = { command = "cat" }
fails = { command = "echo 'The disk is on fire.' >&2; exit 3" }
slow = { command = "sleep 300" }
daily = { command = "true", schedule = { cron = "0 9 1 1 *", timezone = "UTC" } }
agent = { prompt = "Mind the shop.", model = "m", tools = "crm.*" }
careful = { prompt = "Write.", model = "m", tools = "crm.write", approve = "crm.write" }
[automations.team]
model = "m"
crew = [
    { name = "scout", prompt = "Look.", tools = "crm.read" },
    { name = "judge", prompt = "Judge.", tools = "crm.read" },
]
"""
TRICKS = "[bold]x[/bold] \x1b]0;title\x07 \x1b[2J \x9b31m \rover \u202egnp"


@pytest.fixture(scope="module")
def config(model, shared_connector):
    return model.toml("m", usd_per_million="{ input = 100, output = 100 }") + shared_connector.toml() + AUTOMATIONS


@pytest.fixture(scope="module")
def watchbill(shared_watchbill, config):
    return shared_watchbill.configure(config).start()


@pytest.fixture
def cli(watchbill):
    return Terminal(watchbill)


def in_order(text, *parts):
    position = 0
    for part in parts:
        assert part in text[position:], text
        position = text.index(part, position) + len(part)


def test_a_runs_output_alone_goes_to_standard_output(cli):
    result = cli("run", "echo", "--context", "-", stdin="\ufeffZoë\nand more\n")
    assert result.stdout == "Zoë\nand more\n"
    assert "echo: succeeded" in result.stderr


def test_long_output_comes_whole(cli):
    text = "".join(f"line {number}\n" for number in range(30_000))
    run = cli.json("run", "echo", "--context", "-", stdin=text)
    assert run["output"] == text
    assert text in cli("show", run["run_id"]).stdout


def test_a_failed_run_exits_with_1_and_says_why(cli):
    assert "The disk is on fire." in cli("run", "fails", status=1).stderr
    assert cli.json("run", "fails", status=1)["status"] == "failed"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "ehco"], "echo"),
        (["run", "echo", "--context", "x" * 500_001], "500,000"),
        (["show", "r99999"], "r99999"),
        (["runs", "--status", "odd"], "succeeded"),
        (["rerun", "echo", "--status", "failed"], "--since"),
        (["rerun", "echo", "--status", "failed", "--since", "lately"], "such as 2h"),
        (["pause", "nobody"], "nobody"),
    ],
)
def test_a_refusal_is_one_message_and_exits_with_2(cli, arguments, cause):
    result = cli(*arguments, status=2)
    assert result.stdout == ""
    assert result.stderr.startswith("Error: ")
    assert cause in result.stderr


def test_text_from_a_run_cannot_act_on_the_terminal(cli, model):
    model.script("m", call("crm__read", text=TRICKS, rationale=TRICKS), finish("done", TRICKS))
    printed = cli("run", "agent").output + cli("show", cli.json("runs")[0]["run_id"], "--full").output
    assert r"[bold]x[/bold] \x1b]0;title\x07 \x1b[2J \x9b31m \rover \u202egnp" in printed
    assert not set(printed) & set("\x1b\x07\x9b\r\u202e")
    assert cli.json("run", "agent")["output"] == TRICKS


def test_show_tells_each_decision_with_its_reason_and_adds_up_the_record(cli, model):
    model.script(
        "m",
        together(say("First the orders."), call("crm__read", text="Three late orders.", rationale="See what is late.")),
        call("crm__write", text="Sorry!", rationale="Apologise."),
        call("crm__destroy"),
        finish("done", "I made 11 changes."),
    )
    run_id = cli.json("run", "agent", "--dry-run")["run_id"]
    story = cli("show", run_id).stdout
    in_order(story, f"{run_id} agent: succeeded (dry run", "First the orders.", "crm.read", "See what is late.")
    in_order(
        story, "applied", "Three late orders.", 'crm.write {"text": "Sorry!"}', "Apologise.", "proposed", "blocked"
    )
    in_order(story, "I made 11 changes.", "Sources read: crm.read", "Only proposed: crm.write", "Cost: $0.0440")
    assert "Mind the shop." not in story
    assert "Mind the shop." in cli("show", run_id, "--full").stdout


def test_show_says_which_member_of_a_crew_did_what(cli, model):
    model.script("m", call("crm__read"), finish())
    story = cli("show", cli.json("run", "team")["run_id"]).stdout
    in_order(story, "scout:", "crm.read", "finish", "judge:", "crm.read", "finish", "crm.read (2 times)")


def test_progress_is_live_and_ctrl_c_leaves_the_run_going(watchbill, model, shared_connector):
    model.script("m", call("crm__read", before="first"), call("crm__read", before="second"), finish())
    child = watchbill.spawn("run", "agent", stderr=subprocess.PIPE, text=True)
    assert any('"first"' in line for line in child.stderr)
    shared_connector.release("first")
    assert any("applied" in line for line in child.stderr)
    assert any('"second"' in line for line in child.stderr)
    child.send_signal(signal.SIGINT)
    farewell = child.stderr.read()
    assert child.wait() == 130

    shared_connector.release("second")
    (run,) = watchbill.call("runs.page", limit=1)["runs"]
    assert f"{run['run_id']} goes on" in farewell
    assert watchbill.wait(run["run_id"])["status"] == "succeeded"


def test_a_run_that_stays_queued_says_why_and_a_cancelled_one_exits_with_1(cli, watchbill):
    run_id = cli("run", "slow", "--no-wait").stdout.strip()
    child = watchbill.spawn("run", "slow", stderr=subprocess.PIPE, text=True)
    excuse = child.stderr.readline()
    (queued,) = cli.json("runs", "slow", "--status", "queued")
    assert excuse == f"{queued['message']}\n"
    cli("cancel", queued["run_id"])
    assert child.wait() == 1
    assert f"{run_id} slow: cancelled" in cli("cancel", run_id).stdout


def test_runs_are_listed_newest_first_and_across_pages(cli, watchbill):
    started = [watchbill.call("runs.start", name="again", dry_run=True) for _ in range(210)]
    watchbill.wait(started[-1])
    assert [run["run_id"] for run in cli.json("runs", "again", "--limit", 205)] == started[:4:-1]
    heading, row = cli("runs", "again", "--limit", 1).stdout.splitlines()
    in_order(heading, "RUN", "RESULT")
    in_order(row, started[-1], "skipped", "manual (dry)", "command_effect")


def test_rerun_takes_runs_or_a_choice_among_an_automations(cli, watchbill):
    first = cli.json("run", "again", "--context", "once more")
    (second,) = cli.json("rerun", first["run_id"])
    assert watchbill.wait(second["run_id"])["output"] == "once more"
    assert cli.json("rerun", "again", "--status", "succeeded", "--since", "2999-01-01") == []
    assert cli.json("rerun", "again", "--status", "succeeded", "--since", "1h") != []


def waiting_run(cli, model, text):
    model.script("m", call("crm__write", text=text), finish())
    return cli.json("run", "careful")["run_id"]


def test_approve_shows_the_whole_call_and_lets_it_through(cli, watchbill, model, shared_connector):
    text = "long " * 200 + "end"
    model.script("m", call("crm__write", text=text), finish())
    assert "watchbill approve r" in cli("run", "careful").stderr
    (run,) = cli.json("approve")
    assert text not in shared_connector.writes
    in_order(cli("approve", run["run_id"]).stdout, "crm.write", text, "The task needs it.", "Approved 1 call.")
    assert watchbill.wait(run["run_id"])["status"] == "succeeded"
    assert text in shared_connector.writes


def test_a_bulk_decision_is_confirmed_and_one_wrong_id_stops_it(cli, watchbill, model, shared_connector):
    waiting = [waiting_run(cli, model, "unwanted") for _ in range(2)]
    assert "--yes" in cli("approve", "--all", status=2).stderr
    assert "Nothing was decided" in cli("approve", *waiting, cli.json("run", "echo")["run_id"], status=2).stderr
    assert sorted(run["run_id"] for run in cli.json("deny", "--all", "--yes")) == sorted(waiting)
    assert [watchbill.wait(run_id)["status"] for run_id in waiting] == ["succeeded"] * 2
    assert "unwanted" not in shared_connector.writes
    assert "Nothing waits" in cli("deny").stdout


def test_a_yes_at_the_terminal_holds_only_for_the_call_that_was_shown(cli, watchbill, model, shared_connector):
    model.script("m", call("crm__write", text="shown"), call("crm__write", text="unseen"), finish())
    run_id = cli.json("run", "careful")["run_id"]
    keyboard, terminal = pty.openpty()
    child = watchbill.spawn("approve", run_id, stdin=terminal, stdout=subprocess.PIPE, text=True)
    assert any("shown" in line for line in child.stdout)
    cli("deny", run_id)
    assert watchbill.wait(run_id)["approval"]["arguments"] == {"text": "unseen"}
    os.write(keyboard, b"y\n")
    assert child.wait() == 1
    os.close(keyboard)
    os.close(terminal)
    assert cli.json("cancel", run_id)["status"] == "cancelled"
    assert "unseen" not in shared_connector.writes


def row_of(cli, name):
    return next(line for line in cli("list").stdout.splitlines() if line.startswith(f"{name} "))


def test_pause_and_resume_show_in_the_list(cli):
    cli("pause", "daily")
    assert "paused" in row_of(cli, "daily")
    assert "It next runs in" in cli("resume", "daily").stdout
    in_order(row_of(cli, "daily"), "0 9 1 1 *, next in", " on ")


def test_the_list_points_out_repeated_failures_and_unreviewed_results(cli, watchbill, model):
    model.script("m", finish())
    for name in ("fails", "fails", "agent"):
        watchbill.run(name)
    printed = cli("list").stdout
    assert "fails: Several runs ended in command_failed" in printed
    in_order(printed, "agent: ", "to review")
    assert "$0." in row_of(cli, "agent")


def test_list_and_status_show_drift(cli, watchbill, config):
    watchbill.configure(config.replace("slow = { command", "slow = { comand"))
    watchbill.until(lambda: "drift" in row_of(cli, "slow"))
    assert "automations.slow.comand" in cli("status").stdout
    found = cli.json("status")
    assert (found["pid"], found["url"]) == (watchbill.process.pid, watchbill.url)
    assert any("comand" in problem for problem in found["problems"])
    watchbill.configure(config)
    watchbill.until(lambda: not cli.json("status")["problems"])


def test_a_query_imports_nothing_heavy(watchbill):
    imports = watchbill.cli("runs", "echo", "--limit", "5", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert not modules & {"pydantic", "rich", "asyncio", "mcp", "storage", "scheduler.config", "scheduler.service"}


def test_the_example_works_at_once_with_no_key_and_stop_waits_for_the_daemon(tmp_path_factory):
    with Watchbill(tmp_path_factory.mktemp("example")) as fresh:
        cli = Terminal(fresh.configure((ROOT / "config.example.toml").read_text()))
        assert " free of " in cli("run", "disk-space").stdout
        first = cli.json("list")[0]
        assert (first["name"], first["exposed"], first["trigger"]["type"]) == ("disk-space", True, "schedule")
        assert "ANTHROPIC_API_KEY" in cli("run", "second-opinion", status=1).stderr
        assert cli.json("stop") == {"stopped": True}
        assert fresh.log.endswith("Stopped.\n")
