import resource
import signal
from itertools import count

import psutil
import pytest

from scheduler.runs import dispatcher
from scheduler.service import health, issues, runs
from scheduler.service.caller import OWNER
from server.local import Refused
from tests.crashes import Harness
from tests.support.model import call, finish, hold, together
from tests.support.running import HELD, agent, decisions, run, settled, verdict
from tests.support.waiting import alive, eventually, until


def calls_of(ended):
    return [(step["tool"], step["decision"]) for step in ended["steps"] if step["kind"] == "call"]


def test_random_kills_during_mixed_work_lose_and_repeat_nothing(watchbill, model, connector):
    found = Harness(watchbill, model, connector, seed=7).run(kills=6)
    assert found["resumed"] and found["writes"]


def test_after_a_crash_each_run_continues_at_its_step(watchbill, model, connector):
    thinking = hold(finish("done", "Resumed."))
    model.script("asking", call("crm__write", text="made before"), thinking)
    model.script("reading", call("crm__read", text="again", before="never"), finish())
    model.script("writing", *[call("crm__write", text="in flight", after="never")] * 2, finish())
    text = connector.toml() + '[automations.command]\ncommand = "sleep 300 & echo $! >> pids; wait"\n'
    text += agent(
        model, name="asking", keys='tools = ["crm.*"]\ncommand = "echo ran >> ran; echo news"\ncommand_effect = "read"'
    )
    text += "".join(agent(model, name=name, keys='tools = ["crm.*"]') for name in ("reading", "writing"))
    watchbill.configure(text).start()
    ids = [watchbill.call("runs.start", name=name) for name in ("asking", "reading", "writing", "command")]
    pids = watchbill.folder / "pids"
    until(lambda: thinking.reached and len(connector.calls) == 3 and len(connector.writes) == 2)
    grandchild = int(until(lambda: pids.exists() and pids.read_text()))

    watchbill.kill()
    until(lambda: not any(map(alive, [grandchild, *connector.pids])))
    thinking.release()
    connector.release("never")
    watchbill.start()

    asking, reading, writing, command = map(watchbill.wait, ids)
    assert (asking["output"], [each.turn for each in model.requests("asking")]) == ("Resumed.", [0, 1, 1])
    assert model.requests("asking")[1].raw == model.requests("asking")[2].raw
    assert (watchbill.folder / "ran").read_text() == "ran\n"
    assert (reading["outcome"], calls_of(reading)) == ("done", [("crm.read", "applied")])
    assert writing["outcome"] == "needs_decision"
    assert calls_of(writing) == [("crm.write", "unknown"), ("crm.write", "blocked")]
    assert "may or may not" in model.requests("writing")[1].results[0]
    assert (command["reason"], len(pids.read_text().split())) == ("interrupted", 1)
    assert sorted(connector.writes) == ["in flight", "made before"]


def test_a_run_that_kills_the_daemon_is_resumed_three_times_and_no_more(watchbill):
    command = "echo once >> tries; until [ -e go ]; do sleep 0.01; done; kill -9 $PPID"
    watchbill.configure(f'[automations.job]\ncommand = "{command}"\ncommand_effect = "read"').start()
    run_id = watchbill.call("runs.start", name="job")
    (watchbill.folder / "go").touch()
    for _ in range(3):
        watchbill.process.wait()
        watchbill.process = watchbill.spawn("serve")
    watchbill.process.wait()
    assert watchbill.start().wait(run_id)["reason"] == "interrupted"
    assert len((watchbill.folder / "tries").read_text().split()) == 4


def test_a_stop_lets_the_call_in_flight_end_and_resumes_the_rest_later(watchbill, model, connector):
    model.script("job", call("crm__write", text="first", after="go"), call("crm__write", text="second"), finish())
    watchbill.configure(agent(model, connector)).start()
    running, queued = (watchbill.call("runs.start", name="job", context=word) for word in ("a", "b"))
    until(lambda: connector.writes)
    watchbill.process.send_signal(signal.SIGTERM)
    until(lambda: "topping" in watchbill.log)
    connector.release("go")
    assert (watchbill.process.wait(), connector.writes) == (0, ["first"])
    watchbill.start()
    assert calls_of(watchbill.wait(running)) == [("crm.write", "applied")] * 2
    assert watchbill.wait(queued)["outcome"] == "done"


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux, to limit another process's files")
def test_a_full_disk_refuses_new_work_and_loses_nothing_accepted(watchbill):
    watchbill.configure(f'[automations.slow]\ncommand = {HELD}\n[automations.echo]\ncommand = "cat"').start()
    accepted = watchbill.call("runs.start", name="slow")
    until(lambda: watchbill.call("runs.get", run_id=accepted, steps=True)["steps"])
    daemon = psutil.Process(watchbill.pid)
    daemon.rlimit(
        psutil.RLIMIT_FSIZE, ((watchbill.data_dir / "watchbill.db-wal").stat().st_size, resource.RLIM_INFINITY)
    )

    with pytest.raises(Refused, match="free space"):
        watchbill.call("runs.start", name="echo", context="refused")
    (watchbill.folder / "go").touch()
    until(lambda: "waits for the store" in watchbill.log)
    assert "free space" in watchbill.call("health.status")["problems"][0]
    assert watchbill.call("health.stalled")

    daemon.rlimit(psutil.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert watchbill.wait(accepted)["output"] == "go\n"
    assert watchbill.call("runs.page", name="echo")["runs"] == []
    assert watchbill.call("health.stalled") is None


async def test_a_stop_gives_up_on_a_call_that_outlasts_its_grace(cores, model, connector, monkeypatch):
    monkeypatch.setattr(dispatcher, "GRACE", 0)
    model.script("job", call("crm__write", text="slow", after="never"), finish())
    async with cores.open(agent(model, connector)) as core:
        run_id = await runs.start(core, OWNER, "job")
        await eventually(lambda: connector.writes)
    async with cores.open() as core:
        assert verdict(await settled(core, run_id)) == ("succeeded", "needs_decision", "unknown_write")
    assert connector.writes == ["slow"]


async def test_a_run_that_is_interrupted_within_any_of_its_commits_repeats_and_loses_nothing(
    cores, model, connector, monkeypatch
):
    def turns(text):
        write = call("crm__write", text=text)
        return call("crm__read"), together(write, call("board__open_issue", title=text, body="Why.")), finish()

    async with cores.open(agent(model, connector, 'mode = "run_only"', tools='["crm.*", "board.*"]')) as core:
        write, commits = core.store.database.write, 0

        async def interrupted_write(*arguments):
            nonlocal commits
            commits -= 1
            if commits == 0:
                core.executor.interrupt_all()
            return await write(*arguments)

        monkeypatch.setattr(core.store.database, "write", interrupted_write)
        for moment in count(2):
            model.script("job", *turns(f"at {moment}"))
            commits = moment
            ended = await run(core, "job")
            made = dict(decisions(ended))
            assert (made["crm.read"], made["board.open_issue"], len(decisions(ended))) == ("applied", "applied", 3)
            assert connector.writes.count(f"at {moment}") == (made["crm.write"] == "applied")
            assert ended.outcome == {"applied": "done", "unknown": "needs_decision"}[made["crm.write"]]
            assert [step.number for step in ended.steps] == list(range(1, len(ended.steps) + 1))
            assert len((await issues.page(core, OWNER)).issues) == moment - 1
            assert (await health.status(core, OWNER)).tokens_today == 330 * (moment - 1)
            if commits > 0:
                break
    assert moment > 6
