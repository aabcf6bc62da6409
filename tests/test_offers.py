import copy
import re
import socket
from functools import partial

import jsonschema
import pytest

from scheduler.config.secrets import Scrubber
from scheduler.config.values import Effect
from scheduler.tools import offers
from scheduler.tools.tool import Tool

PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
offer = partial(offers.offer, scrub=Scrubber())


def tool(name="git.git_log", schema=PATH):
    return Tool(name, "Shows the log.", schema, Effect.READ)


def offered(schema):
    return offer((tool(schema=schema),))["git__git_log"]


def test_a_tool_is_offered_with_a_required_rationale_and_its_own_schema_is_untouched():
    before = copy.deepcopy(PATH)
    shown = offered(PATH)
    assert (shown.name, shown.description) == ("git__git_log", "Shows the log.")
    assert shown.schema["required"] == ["rationale", "path"]
    assert shown.split({"path": "a", "rationale": "why"}) == ({"path": "a"}, "why")
    assert shown.split({"path": "a"}) == ({"path": "a"}, "")
    assert shown.tool.schema == before


def test_awkward_names_become_safe_and_distinct_in_any_order():
    names = ["a.b.c", "a.b_c", "a.b/c", "a.ünï", "a." + "x" * 126 + "1", "a." + "x" * 126 + "2", "a__b.c", "a.b__c"]
    tools = tuple(map(tool, names))
    offers = offer(tools)
    assert [shown.tool.name for shown in offers.values()] == names
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,46}", name) for name in offers)
    assert offer(tools[::-1]) == offers


def test_the_same_tools_are_not_prepared_twice():
    tools = (tool(),)
    assert offer(tools) is offer(tuple(t for t in tools))


def test_a_tool_with_a_rationale_of_its_own_keeps_it():
    shown = offered({"type": "object", "properties": {"rationale": {"type": "integer"}}})
    assert shown.schema["properties"]["rationale"] == {"type": "integer"}
    assert shown.split({"rationale": 7, "call_rationale": "why"}) == ({"rationale": 7}, "why")


@pytest.mark.parametrize(
    "schema",
    [
        PATH | {"additionalProperties": False},
        {"$ref": "#/$defs/a~1b", "$defs": {"a/b": PATH | {"additionalProperties": False}}},
        {"allOf": [PATH, {"properties": {"depth": {"type": "integer"}}}]},
        {"oneOf": [PATH | {"additionalProperties": False}, PATH | {"required": ["path", "depth"]}]},
    ],
    ids=["closed", "root reference", "allOf", "oneOf"],
)
def test_any_root_becomes_a_plain_object_that_takes_the_rationale(schema):
    shown = offered(schema)
    assert not shown.schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
    assert shown.schema["required"] == ["rationale", "path"]
    jsonschema.validate({"path": "a", "rationale": "why"}, shown.schema)
    assert shown.mistake({"path": "a"}) is None
    assert shown.mistake({"path": 1})


def test_an_argument_that_differs_between_choices_may_take_either_form():
    shown = offered({"anyOf": [{"properties": {"kind": {"const": kind}}} for kind in ("file", "folder")]})
    jsonschema.validate({"kind": "folder", "rationale": "why"}, shown.schema)


def test_a_root_that_refers_to_itself_is_still_offered():
    assert offered({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}}).schema["required"] == ["rationale"]


def test_a_mistake_names_its_place_and_is_short():
    shown = offered({"properties": {"files": {"items": {"type": "integer"}}}, "required": ["path"]})
    mistake = shown.mistake({"files": [1, "x" * 1_000_000]})
    assert re.fullmatch(r"files\.1: 'x+ \.\.\. x+' is not of type 'integer'; 'path' is a required property", mistake)
    assert len(mistake) < 400


def test_a_schema_is_read_in_the_dialect_that_it_names():
    pair = {"items": [{"type": "string"}, {"type": "integer"}]}
    shown = offered({"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"pair": pair}})
    assert shown.mistake({"pair": ["a", "b"]}) == "pair.1: 'b' is not of type 'integer'"


def test_a_reference_is_never_fetched_and_the_rest_is_still_checked():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        remote = {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"}
        shown = offered({"properties": {"far": remote, "near": {"type": "string"}}})
        assert shown.mistake({"far": 1, "near": 2}) == "near: 2 is not of type 'string'"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("odd", [{"pattern": r"^\p{L}+$"}, {"type": "text"}, {"$ref": "#/nowhere"}, 7])
def test_a_schema_that_cannot_be_evaluated_is_not_the_models_mistake(odd):
    assert offered({"properties": {"name": odd}}).mistake({"name": "Zoë"}) is None
