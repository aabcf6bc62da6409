"""When a schedule fires. Previews and real firings both ask `Cron`, so they cannot disagree."""

import re
from bisect import bisect_left, bisect_right
from calendar import monthrange
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from math import inf
from zoneinfo import ZoneInfo

from scheduler.cron_fields import DAY, HOUR, MONTH, WEEKDAY, Fields, values
from scheduler.zones import ScheduleError, instant, instants, zone

__all__ = ["Cron", "Quick", "ScheduleError", "quick_cron", "quick_form"]

SEARCH_YEARS = 50  # 29 February returns to a weekday after 40 years at most
PRESENT_RULES = datetime(2030, 1, 1, tzinfo=UTC).timestamp()  # a fixed date, so that parsing needs no clock
DAY_GROUPS = {"daily": "*", "weekdays": "mon-fri", "weekend": "sat-sun", "weekends": "sat-sun"}
TIME_OF_DAY = re.compile(r"(\d\d?)(?:[:.]([0-5]\d)(?::00)?)? *(?:([ap])\.?m\.?)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Cron:
    expression: str
    zone: ZoneInfo
    fields: Fields

    @staticmethod
    @lru_cache(maxsize=16384)
    def parse(expression: str, timezone: str) -> "Cron":
        fields = Fields.read(expression)
        cron = Cron(" ".join(expression.split()), zone(timezone), fields)
        if not fields.ever_fires():
            raise ScheduleError(
                f"{cron.expression!r} never fires: none of its months has such a day. Write L for a month's last day."
            )
        if fields.fires_a_minute_apart():
            raise ScheduleError(
                f"{cron.expression!r} can fire a minute after itself, and firings must be more than 60 seconds apart. "
                "Space its minutes out: '*/2 * * * *' is the most frequent schedule, '0 * * * *' is hourly."
            )
        if not fields.fixed_time and len(fields.months) == 1:
            cron.next_after(PRESENT_RULES)  # refuses one that lies wholly within the hour skipped each spring
        return cron

    def next_after(self, after: float) -> float:
        """The first firing strictly later than `after`."""
        soonest = inf
        for local in self._wall_times(after):
            firings = self._firings(local)
            soonest = min([soonest, *(firing for firing in firings if firing > after)])
            # The second pass of a repeated hour can still be beaten by the first pass of a later minute.
            if firings and firings[0] > after:
                return soonest
        raise ScheduleError(
            f"{self.expression!r} never fires in {self.zone.key}: the clocks skip its time. Choose another hour."
        )

    def missed(self, first: float, now: float) -> tuple[int, float]:
        """How many firings lie from `first` to `now`, both included, and the latest (`first` if there is none)."""
        seconds = [hour * 3600 + minute * 60 for hour in self.fields.hours for minute in self.fields.minutes]
        count, latest = 0, first
        unsteady: set[float] = set()  # a set, since all the times of a skipped hour fire as one
        for midnight in self._midnights(first, now):
            if self._is_steady(midnight):
                start = instant(midnight, self.zone)
                low, high = bisect_left(seconds, first - start), bisect_right(seconds, now - start)
                if low < high:
                    count, latest = count + high - low, start + seconds[high - 1]
            else:
                firings = (at for second in seconds for at in self._firings(midnight + timedelta(seconds=second)))
                unsteady.update(at for at in firings if first <= at <= now)
        return count + len(unsteady), max([latest, *unsteady])

    def describe(self) -> str:
        """The schedule in words, without its zone."""
        from cronsim.explain import explain

        words = explain(self.fields.spell(last_weekday="{}L"))
        if not self.fields.either_day:
            words = words.replace(" and on ", " if it's on ")
        # cronsim writes "21th".
        return re.sub(r"(?<=[2-5])([123])th", lambda match: ("1st", "2nd", "3rd")[int(match[1]) - 1], words)

    def _firings(self, local: datetime) -> tuple[float, ...]:
        """Debian's rule for clock changes: a fixed time fires exactly once, a starred one follows real time."""
        return (instant(local, self.zone),) if self.fields.fixed_time else instants(local, self.zone)

    def _wall_times(self, after: float) -> Iterator[datetime]:
        """Matching wall-clock times, from the earliest that the clocks can still show."""
        from croniter import croniter

        try:
            local = datetime.fromtimestamp(after, self.zone)
            start = local.replace(tzinfo=None) - timedelta(seconds=local.replace(fold=1).timestamp() - after)
            # croniter is given no zone: with one, it fires a daily job twice in a repeated hour.
            times = croniter(self.fields.spell(last_weekday="L{}"), start, day_or=self.fields.either_day)
            while (found := times.get_next(datetime)).year <= start.year + SEARCH_YEARS:
                yield found
        except (ValueError, OverflowError, OSError) as error:
            raise ScheduleError("That time is at the edge of the calendar. Choose one nearer to today.") from error

    def _midnights(self, first: float, now: float) -> Iterator[datetime]:
        """The start of each firing day, with one to spare at each end: a clock change can cross midnight."""
        start, end = (datetime.fromtimestamp(at, self.zone).toordinal() for at in (first, now))
        for day in map(date.fromordinal, range(start - 1, end + 2)):
            if self.fields.fires_on(day.month, day.day, day.isoweekday() % 7, monthrange(day.year, day.month)[1]):
                yield datetime.combine(day, time())

    def _is_steady(self, midnight: datetime) -> bool:
        """Whether the clocks are left alone from just before this day to just after it."""
        before, after = midnight - timedelta(minutes=1), (midnight + timedelta(days=1)).replace(fold=1)
        return self.zone.utcoffset(before) == self.zone.utcoffset(after)


@dataclass(frozen=True, slots=True)
class Quick:
    """A schedule as the builder shows it, such as ("mon", "fri"), "09:30", (9, 17)."""

    days: tuple[str, ...]
    time: str
    hours: tuple[int, ...]


def quick_cron(days: Iterable[str], time: str, hours: Iterable[int] = ()) -> str:
    """Fire at `time`, and at its minute of each of `hours`. No days means every day."""
    hour, minute = _time_of_day(time)
    chosen = sorted({hour, *hours})
    for each in chosen:
        if each not in HOUR.values:
            raise HOUR.refusal(str(each))
    terms = [DAY_GROUPS.get(day.strip().lower(), day) for day in days] or ["*"]
    weekdays = values(WEEKDAY, ",".join(terms))
    names = "*" if len(weekdays) == 7 else ",".join(_day_names(weekdays))
    return f"{minute} {','.join(map(str, chosen))} * * {names}"


def quick_form(expression: str) -> Quick | None:
    """The quick form that fires exactly as `expression` does, clock changes included, if there is one."""
    try:
        fields = Fields.read(expression)
    except ScheduleError:
        return None
    every_date = fields.days == tuple(DAY.values) and fields.months == tuple(MONTH.values)
    if not (every_date and fields.weekdays and fields.fixed_time and len(fields.minutes) == 1):
        return None
    return Quick(_day_names(fields.weekdays), f"{fields.hours[0]:02}:{fields.minutes[0]:02}", fields.hours)


def _day_names(weekdays: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(WEEKDAY.names[day][:3] for day in (1, 2, 3, 4, 5, 6, 0) if day in weekdays)


def _time_of_day(text: str) -> tuple[int, int]:
    match = TIME_OF_DAY.fullmatch(" ".join(text.lower().split()))
    if match is None or int(match[1]) not in (range(1, 13) if match[3] else HOUR.values):
        raise ScheduleError(f"{text[:40]!r} is not a time of day. Write one such as '09:00', '17:30' or '9am'.")
    hour = int(match[1]) % 12 + 12 * (match[3] == "p") if match[3] else int(match[1])
    return hour, int(match[2] or 0)
