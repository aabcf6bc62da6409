"""Scans, detectors and the findings toolset."""

import json
from threading import Event

import pytest

from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.runs import scan as scanning
from scheduler.service import findings, issues, runs
from scheduler.service.caller import OWNER, Caller, Role
from scheduler.workspace import detection
from scheduler.workspace import items as reading
from tests.support.crews import items, results, scan, source, states
from tests.support.model import call, finish, hold, together
from tests.support.running import ASSISTANT, agent, run, settled, verdict
from tests.support.waiting import PATIENCE, eventually

ERRORS = "detectors = { errors = \"item.level == 'error'\" }"
MIXED = items("a", level="error") + items("b", level="warning") + items("c", level="info")


def tuner(model, *calls, keys=""):
    model.script("job", together(*calls), finish())
    return agent(model, keys=f'tools = ["findings.*"]\n{keys}')


def tune(condition, name="errors", **arguments):
    return call("findings__set_detector", source="logs", name=name, condition=condition, **arguments)


async def health(core):
    return (await findings.sources(core, OWNER))[0]


async def test_a_scan_knows_what_is_new_changed_and_gone(cores):
    async with cores.open(source()) as core:
        await scan(core, items("a", "b", "c", n=1))
        second = await scan(core, items("a", n=1) + items("b", "d", n=2))
        assert (second.outcome, second.output) == (
            "done",
            "3 open of 3 scanned: 1 new, 1 changed, 1 gone.\n- all: matched 3",
        )
        assert await states(core) == {"a": "unchanged", "b": "changed", "d": "new"}
        for state, key in {"new": "d", "changed": "b", "gone": "c"}.items():
            assert await states(core, state=state) == {key: state}

        assert verdict(await scan(core)) == ("succeeded", "nothing_found", "unchanged")
        await scan(core, items("c", n=1))
        assert await states(core) == {"c": "new"}
        assert set(await states(core, state="gone")) == {"a", "b", "d"}


async def test_only_compared_fields_make_a_change_yet_the_item_is_kept_current(cores):
    async with cores.open(source('compare = ["status"]')) as core:
        await scan(core, items("a", "b", status="open", seen=1))
        await scan(core, items("a", status="open", seen=2) + items("b", status="shut", seen=2))
        assert await states(core) == {"a": "unchanged", "b": "changed"}
        assert (await findings.get(core, OWNER, "logs", "a")).item["seen"] == 2

        await cores.edit(core, source('compare = ["status", "seen"]'))
        assert (await scan(core)).outcome == "nothing_found"


async def test_output_is_read_in_the_forms_that_programs_print(cores):
    forms = [
        '[{"id": 1, "x": "\u2028"}, {"id": 2}]',
        '\ufeff{"x": "\u2028", "id": 1}\r\n\r\n{"id": 2}\r\n',
        '{\n  "id": 1,\n  "x": "\\u2028"\n}\n{\n  "id": 2\n}',
        '[{"id": 1, "x": "\u2028"}][ ]\n[{"id": 2}]',
    ]
    async with cores.open(source()) as core:
        assert [(await scan(core, form)).outcome for form in forms] == ["done", *["nothing_found"] * 3]
        await cores.edit(core, source('items = "page.data"'))
        pages = ({"data": items(9), "page": {"data": found, "next": {}}} for found in (items(2), [], items(3)))
        await scan(core, "\n".join(json.dumps(page, indent=1) for page in pages))
        assert await states(core) == {"2": "unchanged", "3": "new"}
        await cores.edit(core, source('items = "[?keep]"'))
        await scan(core, '{"id": 4, "keep": true}\n{"id": 5}')
        assert await states(core) == {"4": "new"}


async def test_a_bad_scan_names_its_fault_and_changes_no_finding(cores, monkeypatch):
    monkeypatch.setattr(detection, "SLICE_ITEMS", 2)  # so that much is written before the fault is met
    monkeypatch.setattr(detection, "MAX_FINDINGS", 7)
    monkeypatch.setattr(scanning, "MAX_BYTES", 10**6)
    good = items("a", "x", "y", "z", n=2)
    lines = "".join(f"{json.dumps(each)}\n" for each in good)
    faults = {
        lines + "Warning: slow disk": "line 5, column 1, in 'Warning: slow disk'",
        json.dumps(good)[:-1]: "not JSON",
        lines + '{"name": "q"}': "Item 5 has no key at 'id'",
        lines + '{"id": " "}': "Item 5 has no key",
        lines + '{"id": "x"}': "Items 2 and 5 have the same key, 'x'",
        lines + "[" * 200_000: "nested too deeply",
        json.dumps(good + items(1, 2, 3, 4)): "more than 7 findings",
        " " * (10**6 + 1): "more than 1 MB",
    }
    async with cores.open(source()) as core:
        await scan(core, items("a", "b", n=1))
        before = (await findings.page(core, OWNER, "logs")).findings
        for printed, words in faults.items():
            failed = await scan(core, printed)
            assert failed.status == "failed"
            assert words in failed.message
            page = await findings.page(core, OWNER, "logs")
            assert (page.findings, page.source.health) == (before, "failing")

        await scan(core, items("a", n=1) + items("x"))
        assert await states(core) == {"a": "unchanged", "x": "new"}
        assert (await health(core)).health == "ok"


async def test_a_failed_scan_is_not_an_empty_one(cores):
    async with cores.open(source('items = "data"')) as core:
        await scan(core, {"data": items("a")})
        for printed in ('{"error": "rate limit"}', '{"data": null}', '{"data": []} {}', "[]", ""):
            assert "no list at 'data'" in (await scan(core, printed)).message
        assert "not JSON" in (await scan(core, '{"data": []')).message
        (cores.folder / "logs.json").unlink()
        assert (await scan(core)).reason == "command_failed"
        assert "logs.json" in (await health(core)).failure
        assert await states(core) == {"a": "new"}

        await scan(core, {"data": []})
        assert await states(core, state="gone") == {"a": "gone"}


async def test_silence_is_an_empty_scan_only_from_a_command_that_prints_lines(cores):
    async with cores.open(source()) as core:
        await scan(core, items("a"))
        assert "printed nothing" in (await scan(core, "\n")).message
        assert await states(core) == {"a": "new"}
        await scan(core, '{"id": "a"}')
        assert "1 gone" in (await scan(core, "")).output


async def test_a_scan_that_another_overtakes_gives_way(cores, monkeypatch):
    reached, released, read = Event(), Event(), reading.read

    def slowly(printed, *arguments):
        yield from read(printed, *arguments)
        if "slow" in printed:
            reached.set()
            released.wait(PATIENCE)

    monkeypatch.setattr(reading, "read", slowly)
    monkeypatch.setattr(detection, "SLICE_ITEMS", 1)
    async with cores.open(source(keys="overlap = true").replace('["cat", "logs.json"]', '["cat"]')) as core:
        slow = await runs.start(core, OWNER, "logs", '{"id": "slow"}')
        await eventually(reached.is_set)
        await run(core, "logs", context='{"id": "quick"}')
        released.set()
        assert verdict(await settled(core, slow)) == ("skipped", None, "superseded")
        assert await states(core) == {"quick": "new"}


async def test_a_dry_scan_reports_and_changes_nothing(cores):
    async with cores.open(source()) as core:
        await scan(core, items("a"))
        before = await findings.page(core, OWNER, "logs")
        assert "1 new, 0 changed, 1 gone" in (await scan(core, items("b"), dry_run=True)).output
        await scan(core, "nonsense", dry_run=True)
        assert await findings.page(core, OWNER, "logs") == before


async def test_a_scan_may_print_more_than_a_command_and_the_record_keeps_none_of_it(cores):
    async with cores.open(source()) as core:
        ended = await scan(core, '{"id": "needle"}' + " " * 21_000_000)
        assert results(ended) == [("applied", ended.output)]
        assert "needle" not in ended.output
        assert await states(core) == {"needle": "new"}


async def test_secrets_and_what_no_store_can_hold_are_removed_from_items(cores):
    (cores.folder / ".env").write_text("SHOP_TOKEN=very-secret-value\n")
    async with cores.open(source(ERRORS)) as core:
        await scan(core, '{"id": "a\\u0000", "level": "error", "t": "very-\\u0073ecret-value \\ud800", "n": NaN}')
        [found] = (await findings.page(core, OWNER, "logs")).findings
        assert found.item == {"id": "a\ufffd", "level": "error", "t": "[redacted] \ufffd", "n": None}
        assert "very" not in (await scan(core, "x" * 70 + "very-secret-value")).message


async def test_long_and_composite_keys_stay_apart(cores):
    async with cores.open(source().replace('"id"', '"[file, line]"')) as core:
        await scan(core, [{"file": "f" * 5_000, "line": line} for line in (1, 2)])
        assert [len(key) for key in await states(core)] == [300, 300]
        assert "no key" in (await scan(core, [{"file": "f"}])).message


async def test_a_detector_that_cannot_be_evaluated_is_counted_and_clears_nothing(cores):
    async with cores.open(source(ERRORS)) as core:
        await scan(core, MIXED)
        assert await states(core) == {"a": "new"}
        ended = await scan(core, items("a", "b", severity="error"))
        assert verdict(ended) == ("succeeded", "needs_decision", "detector_error")
        assert "could not be evaluated on 2" in ended.message
        assert "no field 'level'" in ended.message
        assert await states(core) == {"a": "changed"}
        assert (await health(core)).health == "degraded"


async def test_findings_come_in_pages_and_those_long_gone_are_dropped(cores):
    async with cores.open(source('detectors = { odd = "item.id % 2 == 1", Odd = "item.id == 2" }')) as core:
        await scan(core, items(1, 2, 3, 5))
        first = await findings.page(core, OWNER, "logs", detector="odd", limit=2)
        rest = await findings.page(core, OWNER, "logs", detector="odd", cursor=first.next_cursor)
        assert ([each.key for each in first.findings + rest.findings], rest.next_cursor) == (["1", "3", "5"], None)
        await scan(core, items(1, 2, 3))
        cores.clock.advance(31 * 86_400)
        await scan(core, items(1, 2))
        assert await states(core, state="gone") == {"3": "gone"}


async def test_an_agent_lists_reads_and_tries_within_its_project(cores, model):
    calls = (
        call("findings__list", source="logs"),
        call("findings__read", finding="logs/a"),
        call("findings__try_detector", source="logs", condition="item.level != 'info'"),
        call("findings__try_detector", source="logs", condition="item.nope == 1"),
        call("findings__try_detector", source="logs", condition="level = 1"),
        call("findings__list", source="other"),
        call("findings__sources"),
    )
    text = source(ERRORS) + source(keys='project = "far"', name="other") + "[projects.far]\n" + tuner(model, *calls)
    async with cores.open(text) as core:
        await scan(core, MIXED)
        listed, read, tried, undecided, malformed, foreign, sources = results(await run(core, "job"))
    line = '{"finding":"logs/a","change":"new","detectors":["errors"],"item":{"id":"a","level":"error"}}'
    assert listed == read == ("applied", line)
    assert 'Of 2 items that no detector matched, it matched 1.\n  {"id":"b"' in tried[1]
    assert "could not be evaluated on 2" in undecided[1]
    assert (malformed[0], foreign[0]) == ("failed", "failed")
    assert "detector errors: `item.level == 'error'` matched 1" in sources[1]
    assert "other" not in sources[1]


async def test_an_agent_adds_and_tunes_detectors_and_a_person_takes_that_back(cores, model):
    calls = tune("item.level == 'info'", replaces="item.level == 'error'"), tune("item.id == 'b'", "early")
    async with cores.open(source(ERRORS) + tuner(model, *calls)) as core:
        await run(core, "job")
        await scan(core, MIXED)
        assert set(await states(core)) == {"b", "c"}
        assert [each.set_by for each in (await health(core)).detectors] == ["job in r1"] * 2

        for name in ("logs/errors", "early"):
            await findings.reset_detector(core, OWNER, name)
        await scan(core)
        assert set(await states(core)) == {"a"}


async def test_an_agents_first_detector_hides_no_other_finding(cores, model):
    async with cores.open(source() + tuner(model, tune("item.id == 'b'"))) as core:
        await scan(core, MIXED)
        await run(core, "job")
        assert (await scan(core)).outcome == "nothing_found"
        assert (len(await states(core)), set(await states(core, detector="errors"))) == (3, {"b"})


async def test_an_agent_never_overwrites_a_persons_newer_change(cores, model):
    job = tuner(model)
    model.script("job", held := hold(tune("false", replaces="item.level == 'error'")), finish())
    async with cores.open(source(ERRORS) + job) as core:
        run_id = await runs.start(core, OWNER, "job")
        await model.asked("job")
        await cores.edit(core, source(ERRORS.replace("'error'", "'info'")) + job)
        held.release()
        [(decision, words)] = results(await settled(core, run_id))
        assert (decision, "is now `item.level == 'info'`" in words) == ("failed", True)

        # An edit after the agent's wins too, and undoing it does not bring the agent's back.
        await cores.edit(core, source(ERRORS) + job)
        assert results(await run(core, "job"))[0][0] == "applied"
        for level, key in (("warning", "b"), ("error", "a")):
            await cores.edit(core, source(ERRORS.replace("'error'", repr(level))) + job)
            await scan(core, MIXED)
            assert set(await states(core)) == {key}


async def test_a_change_to_what_is_observe_only_is_proposed(cores, model):
    case = call("board__open_issue", title="A", kind="case", findings=["logs/a"])
    text = source(ERRORS) + agent(model, keys='tools = ["findings.*", "board.*"]\nmode = "run_only"')
    model.script(
        "job", together(tune("false", replaces="item.level == 'error'"), tune("false", "more"), case), finish()
    )
    async with cores.open(text) as core:
        await scan(core, MIXED)
        await findings.observe_source(core, OWNER, "logs", True)
        assert [each for each, _ in results(await run(core, "job"))] == ["proposed"] * 3
        await findings.observe_source(core, OWNER, "logs", False)
        await findings.observe_detector(core, OWNER, "errors", True)
        assert [each for each, _ in results(await run(core, "job"))] == ["proposed", "applied", "proposed"]
        assert (await issues.page(core, OWNER)).issues == []


async def test_a_case_cannot_link_a_finding_that_does_not_exist(cores, model):
    model.script("job", call("board__open_issue", title="A", kind="case", findings=["logs/zz"]), finish())
    async with cores.open(source() + agent(model, keys='tools = ["board.*"]')) as core:
        await scan(core, MIXED)
        [(decision, words)] = results(await run(core, "job"))
    assert (decision, "'logs/zz'" in words) == ("failed", True)


async def test_findings_are_for_people_and_switches_for_admins(cores):
    async with cores.open(source(ERRORS) + source(ERRORS, "observe_only = true", "other")) as core:
        with pytest.raises(Forbidden):
            await findings.page(core, ASSISTANT, "logs")
        with pytest.raises(Forbidden):
            await findings.observe_source(core, Caller("person:1", "member", Role.MEMBER), "logs", True)
        with pytest.raises(Refusal, match="logs/errors, other/errors"):
            await findings.observe_detector(core, OWNER, "errors", True)
        with pytest.raises(NotFound, match="Did you mean 'errors'"):
            await findings.observe_detector(core, OWNER, "logs/eror", True)
        with pytest.raises(Refusal, match="in the configuration"):
            await findings.observe_source(core, OWNER, "other", False)
