import json
import os
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from scheduler.cron import Cron, Quick, ScheduleError, quick_cron, quick_form
from scheduler.zones import instant, zone

CASES = json.loads((Path(__file__).parent / "data" / "cron.json").read_text())
NEW_YORK = "America/New_York"
WEEK = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
CLOCK_CHANGES = [
    (NEW_YORK, "2027-03-14"),
    (NEW_YORK, "2027-11-07"),
    ("Europe/Dublin", "2027-03-28"),  # its winter time is the exception, not its summer time
    ("Europe/Dublin", "2027-10-31"),
    ("Australia/Lord_Howe", "2027-04-03"),  # half an hour
    ("Australia/Lord_Howe", "2027-10-02"),
    ("Antarctica/Troll", "2027-03-28"),  # two hours
    ("Antarctica/Troll", "2027-10-31"),
    ("America/Santiago", "2027-04-04"),  # at midnight
    ("America/Santiago", "2027-09-05"),
    ("America/Havana", "2027-11-07"),
    ("America/Nuuk", "2027-03-28"),  # the gap ends on the next day
    ("America/St_Johns", "2006-10-29"),  # back into the day before
    ("Pacific/Apia", "2011-12-30"),  # a whole day skipped
]


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def at(text):
    return datetime.fromisoformat(text).timestamp()


def upcoming(cron, after, count):
    return [after := cron.next_after(after) for _ in range(count)]


def listed(values):
    return ",".join(map(str, sorted(values)))


def python(code, **environment):
    options = {"env": {"PATH": os.defpath, **environment}, "cwd": Path(__file__).parents[1], "text": True}
    return subprocess.check_output([sys.executable, "-c", code], **options).strip()


@pytest.mark.parametrize("case", [case for case in CASES if "next" in case], ids=lambda case: case["name"])
def test_a_schedule_fires_at_its_known_times(case):
    cron, expected = Cron.parse(case["cron"], case["timezone"]), [at(text) for text in case["next"]]
    assert upcoming(cron, at(case["after"]), len(expected)) == expected, case["why"]
    assert cron.missed(expected[0], expected[-1]) == (len(expected), expected[-1])


@pytest.mark.parametrize("case", [case for case in CASES if "error" in case], ids=lambda case: case["name"])
def test_a_known_bad_schedule_is_refused(case):
    with pytest.raises(ScheduleError, match=case["error"]):
        Cron.parse(case["cron"], case["timezone"])


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("0 9 * * Monday", "0 9 * * 1"),
        ("0 9 * * MON-FRI", "0 9 * * 1,2,3,4,5"),
        ("0 9 * * mon\N{EN DASH}fri", "0 9 * * 1-5"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 * * 0-7", "0 9 * * *"),
        ("0 9 * * 7", "0 9 * * 0"),
        ("0 9 * * 7-1", "0 9 * * 0,1"),
        ("00 09 * Sept Tues, Thurs", "0 9 * 9 2,4"),
        ("0\N{NO-BREAK SPACE}9 * * *\r\n", "0 9 * * *"),
        ("0 22-1 * nov-feb *", "0 0,1,22,23 * 1,2,11,12 *"),
        ("5/20 9 * * *", "5,25,45 9 * * *"),
        ("*/60 * * * *", "0 * * * *"),
        ("0 9 * * friL", "0 9 * * L5"),
        (" @Weekly ", "0 0 * * sun"),
    ],
)
def test_what_people_type_means_what_they_meant(typed, plain):
    assert upcoming(Cron.parse(typed, "UTC"), 1.8e9, 20) == upcoming(Cron.parse(plain, "UTC"), 1.8e9, 20)


@pytest.mark.parametrize(
    ("expression", "cure"),
    [
        ("", "'0 9 \\* \\* mon' is 09:00 every Monday"),
        ("0 0 9 * * ?", "Leave out seconds"),
        ("H 9 * * *", "Choose the minute"),
        ("0 9am * * *", "hour must be 0-23, not '9am'"),
        ("*/90 * * * *", "every two hours is"),
        ("30-10 9 * * *", "lower number first"),
        ("0 9 0 * *", "must be 1-31"),
        ("0 9 15W * *", "must be 1-31"),
        ("0 9 * * 8", "0 and 7 are Sunday"),
        ("0 9 * * mon#6", "mon#1 to mon#5"),
        ("0 9 * * mon#2,fri", "do not list them with plain days"),
        ("0 9 13 * mon#2", "day of the month must be \\*"),
        ("@every 5m", "one of @hourly"),
        ("0 9 31 apr,jun *", "never fires.*Write L"),
        ("*/30 2 * mar sun#2", "never fires in America/New_York.*another hour"),
        pytest.param("0," * 5000 + "0 9 * * *", "at most 1,000 characters", id="too long"),
    ],
)
def test_a_refusal_gives_the_cure(expression, cure):
    with pytest.raises(ScheduleError, match=cure):
        Cron.parse(expression, NEW_YORK)


@pytest.mark.parametrize(
    "expression",
    [
        "5,6 9 * * *",
        "0,59 9,10 * * *",
        "0,59 0,23 * * *",
        "0,59 0,23 * * sat,sun",
        "0,59 0,23 1,L * *",
        "0,59 0,23 1,31 dec,jan *",
        "0,59 0,23 1,28 feb,mar *",
        "0,59 0,23 13 * mon",
        "0,59 0,23 * * mon#1,tue#2",
    ],
)
def test_firings_a_minute_apart_are_refused(expression):
    with pytest.raises(ScheduleError, match="more than 60 seconds apart"):
        Cron.parse(expression, "UTC")


@pytest.mark.parametrize(
    "expression",
    ["*/2 * * * *", "0,59 9,11 * * *", "0,59 0,23 * * mon,wed", "0,59 0,23 1,31 jan *", "0,59 0,23 * * mon#1,tue#3"],
)
def test_firings_that_only_look_a_minute_apart_are_accepted(expression):
    times = upcoming(Cron.parse(expression, "UTC"), 1.8e9, 100)
    assert min(later - earlier for earlier, later in pairwise(times)) > 60


def test_an_evening_edit_does_not_skip_the_next_morning():
    assert Cron.parse("25 6 * * *", NEW_YORK).next_after(at("2027-01-04T22:37-05:00")) == at("2027-01-05T06:25-05:00")


def test_a_firing_a_moment_away_is_not_passed_over():
    due = at("2027-01-05T09:00Z")
    assert Cron.parse("0 9 * * *", "UTC").next_after(due - 0.001) == due


def test_the_rarest_schedule_is_still_found():
    assert Cron.parse("0 0 * feb mon#5", "UTC").next_after(at("2072-03-01T00:00Z")) == at("2112-02-29T00:00Z")


@pytest.mark.parametrize("after", [at("9999-12-31T12:00Z"), 1e18, -1e18, float("nan")])
def test_a_time_off_the_calendar_is_refused(after):
    with pytest.raises(ScheduleError, match="nearer to today"):
        Cron.parse("0 9 * * *", "UTC").next_after(after)


def test_downtime_is_counted_with_its_latest_firing():
    cron, first = Cron.parse("0 * * * *", NEW_YORK), at("2027-03-01T00:00Z")
    assert cron.missed(first, first + 499.5 * 3600) == (500, first + 499 * 3600)
    assert cron.missed(first, first) == (1, first)
    assert cron.missed(first + 1, first + 2) == (0, first + 1)
    assert cron.missed(first, first - 7200) == (0, first)


def test_ten_years_of_downtime_are_counted_exactly():
    first, now = at("2027-01-01T00:00Z"), at("2037-01-01T00:00Z")
    assert Cron.parse("*/2 * * * *", NEW_YORK).missed(first, now) == ((now - first) / 120 + 1, now)
    assert Cron.parse("30 2 * * *", NEW_YORK).missed(first, now) == (3653, at("2036-12-31T02:30-05:00"))


@cache
def minutes_around(timezone, day):
    """Each minute of four days, with what the clocks show."""
    start = int(at(f"{day}T00:00Z")) - 2 * 86400
    return [
        (t, datetime.fromtimestamp(t, zone(timezone)).replace(tzinfo=None)) for t in range(start, start + 345600, 60)
    ]


def watch_the_clock(ticks, matches, fixed_time):
    """Fire as a daemon that wakes each minute would: a fixed time is due when the clocks first reach or pass it."""
    reached, minute = ticks[0][1], timedelta(minutes=1)
    for t, shown in ticks[1:]:
        due = not fixed_time and matches(shown)
        while fixed_time and reached < shown:
            reached += minute
            due = due or matches(reached)
        if due:
            yield t


def field(size, steps, choices):
    starred = st.sampled_from(steps).map(lambda step: (f"*/{step}", set(range(0, size, step))))
    return starred | st.sets(st.sampled_from(choices), min_size=1).map(lambda values: (listed(values), values))


@pytest.mark.parametrize(("timezone", "day"), CLOCK_CHANGES)
@seeded(15)
@given(
    minute=field(60, [20, 30, 45], [0, 15, 30, 45, 58]),
    hour=field(24, [1, 2, 3], [0, 1, 2, 3, 12, 22, 23]),
    weekdays=st.sets(st.integers(1, 7), min_size=5),
    asked=st.lists(st.integers(-4 * 3600, 4 * 3600), min_size=3, max_size=3),
)
def test_firings_across_a_clock_change_match_watching_the_clock(timezone, day, minute, hour, weekdays, asked):
    def matches(shown):
        return shown.minute in minute[1] and shown.hour in hour[1] and shown.isoweekday() in weekdays

    ticks = minutes_around(timezone, day)
    change = next(t for (_, before), (t, shown) in pairwise(ticks) if (shown - before).total_seconds() != 60)
    expected = list(watch_the_clock(ticks, matches, fixed_time="*" not in minute[0] + hour[0]))
    cron = Cron.parse(f"{minute[0]} {hour[0]} * * {listed(weekdays)}", timezone)

    assert upcoming(cron, ticks[0][0], len(expected)) == expected
    for split in (change - 1, change, *(change + offset for offset in asked)):
        before, after = [t for t in expected if t <= split], [t for t in expected if t > split]
        assert cron.missed(ticks[1][0], split) == (len(before), max(before, default=ticks[1][0]))
        assert cron.missed(split + 1, ticks[-1][0]) == (len(after), max(after, default=split + 1))
        assert upcoming(cron, split, len(after[:1])) == after[:1]


@seeded(150)
@given(
    days=st.sampled_from([1, 2, 10, 30]) | st.sets(st.sampled_from(["1", "2", "15", "28", "29", "30", "31", "L"])),
    months=st.sets(st.integers(1, 12), min_size=1),
    weekdays=st.sampled_from([1, 2, 7]) | st.sets(st.integers(0, 6), min_size=1),
)
def test_firing_days_match_reading_the_calendar(days, months, weekdays):
    days = days or 1

    def matches(day):
        last = "L" if (day + timedelta(days=1)).day == 1 else ""
        by_day = (day.day - 1) % days == 0 if isinstance(days, int) else bool({str(day.day), last} & days)
        weekday = day.isoweekday() % 7
        by_weekday = weekday % weekdays == 0 if isinstance(weekdays, int) else weekday in weekdays
        either = isinstance(days, set) and isinstance(weekdays, set)
        return day.month in months and ((by_day or by_weekday) if either else (by_day and by_weekday))

    day_text, weekday_text = (f"*/{each}" if isinstance(each, int) else listed(each) for each in (days, weekdays))
    calendar = (date(2027, 1, 1) + timedelta(days=n) for n in range(731))
    expected = [at(f"{day}T09:00Z") for day in calendar if matches(day)]
    first, end = at("2027-01-01T00:00Z"), at("2029-01-01T00:00Z")
    try:
        cron = Cron.parse(f"0 9 {day_text} {listed(months)} {weekday_text}", "UTC")
    except ScheduleError:
        assert not expected
    else:
        assert upcoming(cron, first, len(expected[:60])) == expected[:60]
        assert cron.missed(first, end) == (len(expected), max(expected, default=first))


def test_numbered_and_last_weekdays_can_be_listed():
    cron = Cron.parse("0 0 * * sun#1,5L,7#5", "UTC")
    expected = [at(f"2027-{day}T00:00Z") for day in ("01-03", "01-29", "01-31", "02-07", "02-26", "03-07")]
    assert upcoming(cron, at("2027-01-01T00:00Z"), 6) == expected
    assert cron.missed(expected[0], expected[-1]) == (6, expected[-1])


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("@daily", "At 00:00 every day"),
        ("0 9 * * Monday-Friday", "At 09:00 on Monday through Friday"),
        ("0 9 * * sat-sun", "At 09:00 on Sunday and Saturday"),
        ("*/15 * * * *", "Every 15th minute of every hour"),
        ("0 9 31 * *", "At 09:00 on the 31st day of every month"),
        ("0 9 12 * fri", "At 09:00 on the 12th day of month and on Friday"),
        ("0 9 */31 * fri", "At 09:00 on the first day of month if it's on Friday"),
        ("0 9 1-31 * mon", "At 09:00 every day"),
        ("0 9 * * L5", "At 09:00 on the last Friday of the month"),
    ],
)
def test_a_schedule_is_put_into_words(expression, words):
    assert Cron.parse(expression, "UTC").describe() == words


@pytest.mark.parametrize(
    ("days", "time", "hours", "expression"),
    [
        (["mon"], "09:30", [12, 21], "30 9,12,21 * * mon"),
        (["Sunday", " Monday "], "9:00", [9], "0 9 * * mon,sun"),
        (["MON-WED, fri"], "9am", [], "0 9 * * mon,tue,wed,fri"),
        (["Weekends"], "5:45 p.m.", [], "45 17 * * sat,sun"),
        ([], "12am", [], "0 0 * * *"),
        (WEEK, "12 PM", [], "0 12 * * *"),
        (["daily"], "23:59:00", [], "59 23 * * *"),
    ],
)
def test_the_quick_form_makes_the_cron(days, time, hours, expression):
    assert quick_cron(days, time, hours) == expression


@pytest.mark.parametrize(
    ("days", "time", "hours", "cure"),
    [
        (["someday"], "9:00", [], "must be mon-sun"),
        ([""], "9:00", [], "must be mon-sun"),
        (["0 5"], "9:00", [], "must be mon-sun"),
        (["mon"], "9:00", [24], "hour must be 0-23"),
        *((["mon"], time, [], "such as '09:00'") for time in ("", "24:00", "9:60", "13pm", "0am", "9:00:30", "9:5")),
    ],
)
def test_a_bad_quick_form_is_refused(days, time, hours, cure):
    with pytest.raises(ScheduleError, match=cure):
        quick_cron(days, time, hours)


@seeded(60)
@given(st.sets(st.sampled_from(WEEK), min_size=1), st.times(), st.sets(st.integers(0, 23)))
def test_the_quick_form_survives_a_round_trip(days, time, hours):
    expression = quick_cron(days, f"{time:%H:%M}", hours)
    quick = quick_form(expression)
    chosen = tuple(sorted({time.hour, *hours}))
    assert quick == Quick(tuple(day for day in WEEK if day in days), f"{chosen[0]:02}:{time.minute:02}", chosen)
    assert quick_cron(quick.days, quick.time, quick.hours) == expression
    assert Cron.parse(expression, "UTC").missed(0, 7 * 86400 - 1)[0] == len(days) * len(chosen)


@pytest.mark.parametrize(
    "expression", ["0 * * * *", "0 */2 * * *", "0,30 9 * * *", "0 9 1 * *", "0 9 * jan *", "0 9 * * 1#2", "nonsense"]
)
def test_a_schedule_beyond_the_quick_form_has_none(expression):
    assert quick_form(expression) is None


PIECES = ["*", "?", "0", "1", "7", "31", "59", "60", "L", "W", "R", "mon", "feb", "-", "/", ",", "#", "²", "٣", "\0"]
TERMS = ["*", "*", "*/7", "2", "5", "1-5", "5-1", "7/2", "2,12", "L", "5L", "1#5", "?"]
SCRAPS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)


@seeded(250)
@given(
    st.lists(st.sampled_from(TERMS), min_size=4, max_size=4),
    st.integers(0, 4),
    st.sampled_from(TERMS) | SCRAPS | st.text("".join(PIECES) + "@:. \n\ud800", max_size=12),
)
def test_any_text_gives_a_working_schedule_or_a_schedule_error(terms, position, scrap):
    expression = " ".join([*terms[:position], scrap, *terms[position:]])
    quick_form(expression)
    for attempt in (lambda: zone(scrap), lambda: quick_cron([scrap], "9"), lambda: quick_cron([], scrap)):
        with suppress(ScheduleError):
            attempt()
    try:
        cron = Cron.parse(expression, NEW_YORK)
    except ScheduleError:
        return
    due = cron.next_after(1.8e9)
    assert cron.missed(1.8e9 + 1, due) == (1, due)
    assert cron.describe()


def test_a_zone_is_found_in_any_letter_case():
    assert zone(" america/NEW_YORK ").key == NEW_YORK


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("", "needs a timezone"),
        ("Europe/Berln", "Did you mean 'Europe/Berlin'"),
        ("New York", "Did you mean 'America/New_York'"),
        ("GMT+2", "Use a name such as"),
        ("../zones", "not an IANA timezone"),
        ("Europe", "not an IANA timezone"),
    ],
)
def test_a_missing_or_unknown_zone_is_never_taken_for_utc(name, cure):
    with pytest.raises(ScheduleError, match=cure):
        Cron.parse("0 9 * * *", name)


def test_the_systems_zone_files_are_ignored(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia" / "Tokyo").write_bytes(files("tzdata").joinpath("zoneinfo/UTC").read_bytes())
    code = "from scheduler.zones import *; print(datetime.fromtimestamp(0, zone('Asia/Tokyo')).hour)"
    assert python(code, PYTHONTZPATH=str(tmp_path)) == "9"


def test_the_machines_zone_follows_its_setting():
    assert python("from scheduler.zones import *; print(machine_zone().key)", TZ="Asia/Tokyo") == "Asia/Tokyo"


@pytest.mark.parametrize(
    ("local", "timezone", "expected"),
    [
        ("2027-03-23", "Asia/Shanghai", "2027-03-22T16:00"),
        ("2027-03-14T02:30:15.5", NEW_YORK, "2027-03-14T07:00"),
        ("2027-11-07T01:30", NEW_YORK, "2027-11-07T05:30"),
        ("2027-03-23T09:00+01:00", NEW_YORK, "2027-03-23T08:00"),
    ],
)
def test_a_one_shot_time_is_one_instant(local, timezone, expected):
    moment = instant(datetime.fromisoformat(local), zone(timezone))
    assert moment == datetime.fromisoformat(expected).replace(tzinfo=UTC).timestamp()


def test_reading_a_schedule_loads_no_cron_library():
    code = "import sys, scheduler.cron as c; c.Cron.parse('0 9 * * *', 'UTC'); print(*sys.modules)"
    assert not {"croniter", "cronsim", "tzlocal"} & set(python(code).split())
