"""Listing and searching a board of 100,000 issues, against the same on a board that just fills a page."""

import random
from operator import methodcaller

from benchmarks.bench import Row
from benchmarks.growing import GROWTH, editing, side_by_side
from server.local import Client
from storage import automations, issues
from storage.issues import Author, Status, Voice

SMALL, LARGE = 200, 100_000
RARE = 25  # issues of the rare sort, spread over the whole board
AUTOMATIONS = """
[automations.busy]
command = ["true"]
[automations.rare]
command = ["true"]
"""
QUERIES = {
    "the newest": {},
    "by a rare status": {"status": "blocked"},
    "the open ones of a rare automation": {"status": "open", "name": "rare"},
    "by a common word": {"query": "report"},
    "by a common and a rare word": {"query": "report zeppelin"},
    "by a common word and a rare status": {"query": "report", "status": "blocked"},
    "by two common words that never meet": {"query": "even odd"},
}


def fill(watchbill, size):
    """Through the storage operations that runs use."""
    chance, author = random.Random(size), Author("busy", Voice.AGENT, "busy")
    with editing(watchbill) as tx:
        definition = automations.require(tx, "busy").definition
        for number in range(size):
            rare = number % (size // RARE) == 0
            issue = issues.insert(
                tx,
                project="default",
                automation="rare" if rare else "busy",
                definition=definition,
                kind="task",
                title=f"Review {number}",
                status=Status.BLOCKED if rare else Status.IN_REVIEW,
            )
            prose = " ".join(f"word{chance.randrange(20_000)}" for _ in range(30))
            parity = "odd" if number % 2 else "even"
            issues.add_comment(tx, issue.number, author, f"The {parity} report {'zeppelin' * rare}: {prose}")


async def measure(bench):
    with bench.watchbill(AUTOMATIONS) as small, bench.watchbill(AUTOMATIONS) as large:
        for watchbill, size in ((small, SMALL), (large, LARGE)):
            watchbill.start().stop()
            fill(watchbill, size)
            watchbill.start()
        calls = {f"a page, {name}": ("issues.page", query) for name, query in QUERIES.items()}
        calls |= {"one issue": ("issues.get", {"issue": 1}), "`list`": ("automations.every", {})}
        with Client(small.config) as few, Client(large.config) as many:
            for name, (method, arguments) in calls.items():
                call = methodcaller("call", method, **arguments)
                base, grown = await side_by_side((few, many), bench.samples(200), call)
                yield Row(f"{LARGE:,} issues: {name}", grown, "ms", GROWTH * base, f"{GROWTH} times {SMALL} issues")
