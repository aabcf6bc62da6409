import pytest

from scheduler.conditions import Condition, ConditionError, JsonPath

ITEM = {"draft": False, "count": 3, "share": 0.5, "title": "Crash", "labels": [{"name": "bug"}], "owner": None}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("item.draft == false", True),
        ("item.count > 2.5 && item.share < 1", True),
        ("item.owner == null", True),
        ("has(item.absent)", False),
        ("item.labels.exists(label, label.name == 'bug')", True),
        ("item.title.lowerAscii().startsWith('cr')", True),
        ("type(item.title) == string && size(item.labels) == 2", False),
        ("timestamp('2027-01-01T09:00:00Z').getHours() == 9", True),
    ],
)
def test_a_condition_is_true_or_false(source, expected):
    assert Condition.parse(source, ("item",)).holds(item=ITEM) is expected


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("item.count = 3", "Compare with =="),
        ("item.title == Crash", "put text in quotes"),
        ("item.title.startswith('C')", "no function 'startswith'"),
        ("true && " * 1000 + "true", "limit of 4000"),
    ],
    ids=["assignment", "unquoted", "function", "long"],
)
def test_a_condition_that_could_never_work_is_refused_with_a_cure(source, told):
    with pytest.raises(ConditionError, match=told):
        Condition.parse(source, ("item",))


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("item.absent == 1", "no field 'absent'"),
        ("item.count", "neither true nor false"),
        ("item.title > 1", "cannot be"),
    ],
)
def test_a_condition_that_cannot_be_evaluated_is_an_error_and_not_false(source, told):
    with pytest.raises(ConditionError, match=told):
        Condition.parse(source).holds(item=ITEM)


def test_a_path_finds_its_value_or_none():
    assert JsonPath.parse("labels[0].name").find(ITEM) == "bug"
    assert JsonPath.parse("absent.name").find(ITEM) is None


def test_a_path_that_cannot_be_read_or_followed_says_so():
    with pytest.raises(ConditionError, match="double quotes"):
        JsonPath.parse("headers.x-id")
    with pytest.raises(ConditionError, match="cannot be followed"):
        JsonPath.parse("length(absent)").find(ITEM)
