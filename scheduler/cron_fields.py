"""The five fields of a cron expression, read with Debian cron's meaning. Zones play no part here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise, product

from scheduler.zones import ScheduleError

LONGEST = 1000
LAST = -1
MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MONTH_LENGTHS = ((31,), (28, 29), (31,), (30,), (31,), (30,), (31,), (31,), (30,), (31,), (30,), (31,))
TERM = re.compile(r"(?:\*|(?P<start>\w+)(?:-(?P<stop>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
NTH_WEEKDAY = re.compile(r"(\w+)#([1-5])|([0-7]|[a-z]{3})l|l([0-7])", re.ASCII)


@dataclass(frozen=True, eq=False)
class Field:
    """One position of an expression. A range may pass the end of a field that `wraps`, as fri-mon does."""

    label: str
    values: range
    allowed: str
    wraps: bool = False
    names: tuple[str, ...] = ()

    def number(self, word: str) -> int:
        if word.isdecimal() and (int(word) in self.values or (self is WEEKDAY and int(word) == 7)):
            return int(word)
        for value, name in zip(self.values, self.names, strict=False):
            if len(word) >= 3 and name.startswith(word):
                return value
        if word in ("r", "h"):
            raise ScheduleError(f"{word.upper()} is not cron syntax. Choose the {self.label}: {self.allowed}.")
        raise self.refusal(word)

    def refusal(self, text: str) -> ScheduleError:
        return ScheduleError(f"The {self.label} must be {self.allowed}, not {text[:40]!r}.")

    def expand(self, term: str) -> list[int]:
        """The values of one term of a list: `*`, `9`, `9-17`, or any of them with a step."""
        match = TERM.fullmatch(term)
        if match is None:
            raise self.refusal(term)
        low, size, step = self.values.start, len(self.values), int(match["step"] or 1)
        if not 1 <= step <= size:
            raise ScheduleError(
                f"A step must be at least 1 and, for the {self.label}, at most {size}, not {term[:40]!r}. "
                "It counts within its own field: every two hours is '0 */2 * * *'."
            )
        start = self.number(match["start"]) if match["start"] else low
        stop = start if match["start"] and not match["step"] else max(start, self.values[-1])
        if match["stop"]:
            stop = self.number(match["stop"])
        if stop < start:
            if not self.wraps:
                raise ScheduleError(f"The {self.label} range {term!r} runs backwards. Put the lower number first.")
            stop += size
        return [low + (value - low) % size for value in range(start, stop + 1, step)]

    def spell(self, values: tuple[int, ...]) -> str:
        """The values in plain numbers, which other libraries read just as we do."""
        if values == tuple(self.values):
            return "*"
        if self in (MINUTE, HOUR) and len(values) > 3:
            step = values[1] - values[0]
            if step > 1 and values == tuple(range(values[0], values[-1] + 1, step)):
                even = values[0] == 0 and values[-1] + step == len(self.values)
                return f"*/{step}" if even else f"{values[0]}-{values[-1]}/{step}"
        terms = []
        for _, pairs in groupby(enumerate(values), key=lambda pair: pair[1] - pair[0]):
            run = ["L" if value == LAST else str(value) for _, value in pairs]
            terms += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
        return ",".join(terms)


MINUTE = Field("minute", range(60), "0-59")
HOUR = Field("hour", range(24), "0-23", wraps=True)
DAY = Field("day of the month", range(1, 32), "1-31, or L for the last")
MONTH = Field(
    "month",
    range(1, 13),
    "1-12 or jan-dec",
    wraps=True,
    names=(
        *("january", "february", "march", "april", "may", "june"),
        *("july", "august", "september", "october", "november", "december"),
    ),
)
WEEKDAY = Field(
    "day of the week",
    range(7),
    "mon-sun or 0-7 (0 and 7 are Sunday)",
    wraps=True,
    names=("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"),
)


@dataclass(frozen=True, slots=True)
class Fields:
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[int, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...]
    nth_weekdays: tuple[tuple[int, int], ...]  # (1, 2) is the second Monday; `weekdays` is then empty
    either_day: bool  # a date needs only its day or its weekday to match, not both
    fixed_time: bool  # neither the minute nor the hour is starred, so it fires once whatever the clocks do

    @classmethod
    def read(cls, expression: str) -> "Fields":
        minute, hour, day, month, weekday = _split(expression)
        minutes, hours, days = values(MINUTE, minute), values(HOUR, hour), values(DAY, day)
        nth_weekdays = _nth_weekdays(weekday)
        if nth_weekdays and day != "*":
            raise ScheduleError(f"With {weekday[:40]!r} as the day of the week, the day of the month must be *.")
        weekdays = () if nth_weekdays else values(WEEKDAY, weekday)
        either_day = not day.startswith("*") and not weekday.startswith("*")
        if either_day and (set(days) >= set(DAY.values) or len(weekdays) == 7):
            days, weekdays, either_day = tuple(DAY.values), tuple(WEEKDAY.values), False
        fixed_time = not minute.startswith("*") and not hour.startswith("*")
        return cls(minutes, hours, days, values(MONTH, month), weekdays, nth_weekdays, either_day, fixed_time)

    def spell(self, last_weekday: str) -> str:
        """A plain expression for a library; `last_weekday` is its way to write the month's last Friday."""
        nth = [last_weekday.format(day) if n == LAST else f"{day}#{n}" for day, n in self.nth_weekdays]
        time = f"{MINUTE.spell(self.minutes)} {HOUR.spell(self.hours)}"
        weekday = ",".join(nth) or WEEKDAY.spell(self.weekdays)
        return f"{time} {DAY.spell(self.days)} {MONTH.spell(self.months)} {weekday}"

    def fires_on(self, month: int, day: int, weekday: int, month_length: int) -> bool:
        if month not in self.months:
            return False
        by_day = day in self.days or (day == month_length and LAST in self.days)
        by_weekday = (
            weekday in self.weekdays
            or (weekday, (day + 6) // 7) in self.nth_weekdays
            or (day + 7 > month_length and (weekday, LAST) in self.nth_weekdays)
        )
        return (by_day or by_weekday) if self.either_day else (by_day and by_weekday)

    def ever_fires(self) -> bool:
        return any(self._dates())

    def fires_a_minute_apart(self) -> bool:
        if _has_neighbours(self.minutes):
            return True
        if (self.minutes[0], self.minutes[-1]) != (0, 59):
            return False
        if _has_neighbours(self.hours):
            return True
        return (self.hours[0], self.hours[-1]) == (0, 23) and any(
            self.fires_on(month, day + 1, (weekday + 1) % 7, length)
            if day < length
            else self.fires_on(month % 12 + 1, 1, (weekday + 1) % 7, 31)
            for month, day, weekday, length in self._dates()
        )

    def _dates(self) -> Iterator[tuple[int, int, int, int]]:
        """Each kind of date that fires. Every date falls on every weekday in some year, so years need no search."""
        for month in self.months:
            for length in MONTH_LENGTHS[month - 1]:
                for day, weekday in product(range(1, length + 1), WEEKDAY.values):
                    if self.fires_on(month, day, weekday, length):
                        yield month, day, weekday, length


@lru_cache(maxsize=1024)
def values(field: Field, text: str) -> tuple[int, ...]:
    """The values that a field's text selects, in order."""
    if len(text) > LONGEST:
        raise field.refusal(text)
    found: set[int] = set()
    for term in map(str.strip, text.lower().replace("\N{EN DASH}", "-").split(",")):
        found.update([LAST] if field is DAY and term == "l" else field.expand(term))
    return tuple(sorted(found))


def _split(expression: str) -> list[str]:
    if len(expression) > LONGEST:
        raise ScheduleError(f"A cron expression may have at most {LONGEST:,} characters. Use ranges and steps.")
    text = ",".join(part.strip() for part in expression.lower().split(","))
    if text.startswith("@") and text not in MACROS:
        raise ScheduleError(f"{text[:40]!r} is not a recurring time. Use five fields, or one of {', '.join(MACROS)}.")
    fields = MACROS.get(text, text).split()
    if len(fields) != 5:
        cure = "Leave out seconds, years and commands" if len(fields) > 5 else "Write * for any"
        raise ScheduleError(
            "A cron expression needs exactly five fields (minute, hour, day of the month, month, day of the week), "
            f"not {len(fields)}. {cure}: '0 9 * * mon' is 09:00 every Monday."
        )
    return ["*" if field == "?" and position in (2, 4) else field for position, field in enumerate(fields)]


def _nth_weekdays(text: str) -> tuple[tuple[int, int], ...]:
    """Terms such as mon#2 (the month's second Monday) and 5L (its last Friday)."""
    terms = text.split(",")
    matches = [match for term in terms if (match := NTH_WEEKDAY.fullmatch(term))]
    if (matches or "#" in text) and len(matches) != len(terms):
        raise ScheduleError(
            f"{text[:40]!r} cannot be read as days of the week. Write mon#1 to mon#5 for a month's first to fifth "
            "Monday and 1L for its last, and do not list them with plain days."
        )
    return tuple(sorted({(WEEKDAY.number(m[1] or m[3] or m[4]) % 7, int(m[2] or LAST)) for m in matches}))


def _has_neighbours(ordered: tuple[int, ...]) -> bool:
    return any(after - before == 1 for before, after in pairwise(ordered))
